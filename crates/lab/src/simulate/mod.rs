//! Runs cache policies over a log.
