//! What a command tells its user, beside its results.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line to standard error. If that is closed, the work is still worth finishing.
pub(crate) fn tell(message: impl Display) {
    // In one write, so that no log line from another thread can split it.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// As in "1 file" and "2,000 files".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}
