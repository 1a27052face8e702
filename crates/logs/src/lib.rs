//! Reads users' files: access logs and cache traces here, key lists and tables in [`text`].
//! **Internal:** this API may change in any release.
//!
//! A file is decompressed and cut into chunks of whole lines (`stream`). Each chunk carries all
//! that is needed to parse it (`envelopes`, `formats`), so chunks may go to any core in any
//! order (`parallel`), or be merged by time (`merge`). A mistake here makes every later figure
//! wrong, so lines that cannot be parsed are counted and shown, and what was parsed is checked for
//! sense (`sanity`).

mod batch;
mod compression;
mod document;
mod envelopes;
mod error;
mod exclude;
mod format_text;
mod formats;
mod merge;
mod parallel;
mod printable;
mod request;
mod sanity;
pub mod simd;
mod sources;
mod split;
mod stream;
mod summary;
pub mod text;
pub mod threads;
mod time;
mod zip;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use batch::Batch;
pub use compression::{Compression, Decompressor};
pub use error::Error;
pub use exclude::Exclude;
pub use format_text::FormatText;
pub use formats::{LogFormat, Mapping};
pub use merge::Requests;
pub use printable::{excerpt, printable};
pub use request::{Method, Object, Request};
use sources::Source;
pub use summary::FileSummaries;
pub use summary::{Malformed, Summary};

/// How to read logs, where detection is not enough.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The format of every file, in place of detection.
    pub format: Option<LogFormat>,
    /// Unusual names of keys, columns or variables.
    pub fields: Vec<Mapping>,
    /// Paths to leave out.
    pub exclude: Vec<Exclude>,
    /// Leaves a logged host out of the URL.
    pub ignore_host: bool,
}

/// Logs that are ready to be read, once.
#[derive(Debug)]
pub struct Logs {
    sources: Vec<Source>,
    options: Options,
    warnings: Vec<String>,
    bytes_read: Arc<AtomicU64>,
}

impl Logs {
    /// Lists the files, including those in folders and zip archives. `-` is standard input.
    pub fn open(paths: &[PathBuf], options: &Options) -> Result<Self, Error> {
        let (sources, warnings) = sources::find(paths)?;
        Ok(Self { sources, options: options.clone(), warnings, bytes_read: Arc::default() })
    }

    /// The size of the files as they are stored, unless one is a pipe.
    pub fn stored_bytes(&self) -> Option<u64> {
        self.sources.iter().map(Source::stored_bytes).sum()
    }

    /// How many of the stored bytes have been read so far.
    pub fn bytes_read(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.bytes_read)
    }

    /// Merges the files by time. Each file's requests keep the order in which they were logged.
    pub fn in_order(self) -> Result<Requests, Error> {
        Requests::new(self)
    }
}
