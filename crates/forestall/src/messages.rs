//! What a command tells its user, beside its results.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line to standard error. If that is closed, the work is still worth finishing.
pub(crate) fn tell(message: impl Display) {
    // In one write, so that no log line from another thread can split it.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

pub(crate) fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}
