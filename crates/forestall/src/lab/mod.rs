//! The commands that work from logs, and the flags that they share.

pub(crate) mod analyze;
pub(crate) mod replay;
pub(crate) mod simulate;
