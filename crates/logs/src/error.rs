//! Why logs could not be read.

use std::io;

/// Why logs could not be read. Names and logged text in it are safe to print.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An I/O error.
    #[error("cannot read {name}: {error}")]
    Io {
        /// The file.
        name: String,
        /// The cause.
        error: io::Error,
    },
    /// A file is in no known log format.
    #[error("cannot read {name}: {reason}")]
    Unreadable {
        /// The file.
        name: String,
        /// What was tried, and what to do.
        reason: String,
    },
}

impl Error {
    pub(super) fn io(name: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io { name: name.to_owned(), error }
    }

    pub(super) fn unreadable(name: &str, reason: impl Into<String>) -> Self {
        Self::Unreadable { name: name.to_owned(), reason: reason.into() }
    }
}
