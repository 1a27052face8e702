//! Scans a database for its ids, serves them as a filter, and keeps that true.
//! **Internal:** this API may change in any release.
