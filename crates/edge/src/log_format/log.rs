//! One access log's settings.

use std::path::PathBuf;
use std::sync::Arc;

use super::format::Format;
use super::redaction::Redaction;

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) destination: Arc<LogDestination>,
    pub(crate) format: Arc<Format>,
    pub(crate) redaction: Redaction,
}

#[derive(Debug)]
pub(crate) struct LogDestination {
    /// A hash of the path, so it is the same after a reload.
    pub(crate) id: u64,
    /// `None` for standard output.
    pub(crate) path: Option<PathBuf>,
}
