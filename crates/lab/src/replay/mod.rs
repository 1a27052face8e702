//! Sends a log to a real cache.
