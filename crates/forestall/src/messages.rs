//! What a command tells its user, beside its results.

use std::fmt::Display;
use std::io::{self, Write};

use forestall_logs::text::Place;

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

/// Counts lines of one doubtful kind, to warn of them once.
#[derive(Default)]
pub(crate) struct Tally {
    first: Option<String>,
    count: u64,
}

impl Tally {
    pub(crate) fn count_if(&mut self, is_doubtful: bool, place: Place<'_>) {
        if is_doubtful {
            self.first.get_or_insert_with(|| place.to_string());
            self.count += 1;
        }
    }

    pub(crate) fn warn(self, message: &str) {
        match (self.first, self.count) {
            (None, _) => {}
            (Some(first), 1) => warn(format_args!("{first}: {message}")),
            (Some(first), count) => warn(format_args!("{first} and {} more: {message}", count - 1)),
        }
    }
}
