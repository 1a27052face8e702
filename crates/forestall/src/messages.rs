//! Status lines and warnings, on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use forestall_logs::text::LineLocation;
use tracing::Level;

use crate::logging;

/// Writes a line to standard error. If that is closed, the work is still worth finishing.
pub(crate) fn print_status(message: impl Display) {
    print_at(Level::INFO, message);
}

/// The same with a level, by which a server filters its messages, and which their JSON form has.
pub(crate) fn print_at(level: Level, message: impl Display) {
    if let Some(line) = logging::format_line(level, message) {
        // In one write, so that no log line from another thread can split it.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

/// As in "1 file" and "2,000 files".
pub(crate) fn pluralize(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn warn(message: impl Display) {
    print_at(Level::WARN, format_args!("warning: {message}"));
}

/// Counts the lines that deserve one warning, so that it is printed once.
#[derive(Default)]
pub(crate) struct LineWarning {
    first: Option<String>,
    count: u64,
}

impl LineWarning {
    pub(crate) fn count_if(&mut self, applies: bool, location: LineLocation<'_>) {
        if applies {
            self.first.get_or_insert_with(|| location.to_string());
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
