//! The flags that say which logs to read, and how.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use forestall_lab::report::Value;
use forestall_logs::{Exclude, LogFormat, Logs, Mapping, Options, Summary};

use super::Progress;
use crate::messages::{print_status, warn};

#[derive(Debug, clap::Args)]
pub(super) struct LogFlags {
    /// Files, folders or - for standard input; plain, gzip, zstd, xz, bzip2 or zip
    #[arg(value_name = "LOG", required = true)]
    pub(super) paths: Vec<PathBuf>,

    /// An edge's log format, an nginx log_format string or a format's name, where detection is not enough
    #[arg(long, value_name = "FORMAT", help_heading = HEADING)]
    log_format: Option<LogFormat>,

    /// Say which key or column holds a field, as in url=resource; repeatable
    #[arg(long, value_name = "FIELD=NAME", value_delimiter = ',', help_heading = HEADING)]
    field: Vec<Mapping>,

    /// Leave out a path and all below it; * stands for any text; repeatable
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    exclude: Vec<Exclude>,

    /// Count the same path under different hosts as one URL
    #[arg(long, help_heading = HEADING)]
    ignore_host: bool,
}

const HEADING: &str = "Reading logs";

impl LogFlags {
    pub(super) fn options(&self) -> Options {
        Options {
            format: self.log_format.clone(),
            fields: self.field.clone(),
            exclude: self.exclude.clone(),
            ignore_host: self.ignore_host,
        }
    }

    /// The logs, and a bar that follows their reading.
    pub(super) fn open(&self) -> Result<(Logs, Progress)> {
        let logs = Logs::open(&self.paths, &self.options())?;
        let read = logs.bytes_read();
        let position = move || read.load(Ordering::Relaxed);
        let progress = Progress::follow_bytes("Reading", logs.stored_bytes(), position);
        Ok((logs, progress))
    }
}

/// Tells the user what could not be read.
pub(super) fn warn_about(summary: &Summary) {
    summary.warnings.iter().for_each(warn);
    if summary.malformed > 0 {
        let count = Value::count(summary.malformed);
        let lines = Value::count(summary.lines);
        warn(format_args!("malformed lines were left out: {count} of {lines}"));
        for example in &summary.malformed_examples {
            print_status(format_args!(
                "  {}, line {}: {}",
                example.file, example.line, example.text
            ));
        }
    }
    if summary.untimed > 0 {
        warn(format_args!(
            "requests with no time that can be read: {}; name its key or column with \
             --field time=NAME, and write it as in 2024-05-12T09:30:00Z or as seconds since 1970",
            Value::count(summary.untimed),
        ));
    }
}
