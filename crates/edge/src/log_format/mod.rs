//! Turns a finished request into a line of text, for the access log and for `tail`. Nothing here
//! does I/O.

mod entry;
mod field;
mod format;
mod log;
mod redaction;

pub(crate) use entry::{Entry, UpstreamAttempt};
pub(crate) use format::{Format, Needs};
pub(crate) use log::{Log, LogDestination};
pub(crate) use redaction::Redaction;
