//! Reads access logs and cache traces, whatever their format and packing.

use std::path::PathBuf;

/// How to read logs, where detection is not enough.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Leaves a logged host out of the URL.
    pub ignore_host: bool,
}

/// Logs that are ready to be read.
#[derive(Debug)]
pub struct Logs;

impl Logs {
    /// Finds the files. `-` is standard input.
    pub fn open(_paths: &[PathBuf], _options: &Options) -> Result<Self, Error> {
        Ok(Self)
    }

    /// Merges the files by time. Each file's requests keep the order in which they were logged.
    pub fn in_order(self) -> Result<Requests, Error> {
        Ok(Requests)
    }
}

/// The requests of all files, merged by time.
#[derive(Debug)]
pub struct Requests;

impl Requests {
    /// The next request.
    pub fn read(&mut self) -> Result<Option<Request<'_>>, Error> {
        Ok(None)
    }

    /// Says what was read, or that a file was mostly unreadable.
    pub fn finish(self) -> Result<Summary, Error> {
        Ok(Summary::default())
    }
}

/// One logged request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request<'a> {
    /// Milliseconds since 1970, if the log says. A trace's times are taken as seconds.
    pub time_ms: Option<i64>,
    /// A trace's requests are all `GET`.
    pub method: Method,
    /// A trace's requests are all 200.
    pub status: u16,
    /// The size of the response, as logged.
    pub bytes: u64,
    /// What was asked for.
    pub object: Object<'a>,
}

/// What a request names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Object<'a> {
    /// A URL in an access log.
    Url {
        /// In lower case. Empty if none is logged, or if hosts are ignored.
        host: &'a [u8],
        /// The path and query as logged, undecoded.
        target: &'a [u8],
    },
    /// A number in a trace.
    Id(u64),
}

impl Object<'_> {
    /// A trace's id as it is, or a 64-bit hash of the URL.
    pub fn id(&self) -> u64 {
        0
    }
}

/// The methods that a cache tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// `GET`.
    Get,
    /// `HEAD`.
    Head,
    /// Any other.
    Other,
}

/// What was read.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct Summary {
    /// Every line, headers included.
    pub lines: u64,
    /// Lines that are neither headers nor requests.
    pub malformed: u64,
    /// Requests, apart from those excluded.
    pub requests: u64,
}

/// Why logs could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {}
