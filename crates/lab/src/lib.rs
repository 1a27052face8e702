//! Shows operators, from their own logs, what a cache would save them.
//!
//! Internal to Forestall: only the commands built on it are a promise to users.

pub mod analyze;
pub mod replay;
pub mod report;
pub mod simulate;
