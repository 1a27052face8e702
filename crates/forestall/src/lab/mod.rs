//! The commands that work from logs, and the flags that they share.

pub(crate) mod analyze;
