//! `forestall store load`: stores a key, a tab and a value from each line.
//!
//! A put destroys the value before it, so a file is checked to its end before anything is written.
//! A pipe cannot be read twice: its records are stored as they come, up to the first bad line.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use forestall_store::{Batch, Store};

use super::{finish_writing, records};
use crate::messages::{pluralize, print_status};
use forestall_logs::text::is_standard_stream;

/// Records go to the log in batches of about this size, each with one system call.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Debug, Args)]
pub(super) struct LoadArgs {
    /// The file, or - for standard input; it may be compressed
    file: PathBuf,

    #[command(flatten)]
    input_options: records::Options,
}

pub(super) fn run(dir: &Path, arguments: &LoadArgs) -> Result<()> {
    let LoadArgs { file: path, input_options } = arguments;
    // On some systems, each open of `/dev/stdin` goes on where the last one stopped.
    let is_stream = is_standard_stream(path) || path.starts_with("/dev");
    if !is_stream && path.is_file() {
        let checked = records::for_each(path, input_options, "checking", |_, _| Ok(()));
        checked.map_err(|error| anyhow!("{error:#}; nothing was loaded"))?;
    }

    let mut loader = Loader { dir, store: None, batch: Batch::new(), stored: 0 };
    let read =
        records::for_each(path, input_options, "loading", |key, value| loader.add(key, value));
    if let Err(error) = &read
        && loader.store.is_none()
    {
        bail!("{error:#}; nothing was loaded");
    }
    let written = loader.write_batch();
    let stored = pluralize(loader.stored, "record");
    let warnings = read.and_then(|warnings| written.map(|()| warnings));
    let warnings =
        warnings.map_err(|error| anyhow!("{error:#}; stopped after loading {stored}"))?;
    finish_writing(loader.store.expect("a write has opened the store"))?;
    warnings.warn();
    print_status(format_args!("loaded {stored}"));
    Ok(())
}

struct Loader<'a> {
    dir: &'a Path,
    /// Opened for the first record, so that unreadable input leaves no new folder behind.
    store: Option<Store>,
    batch: Batch,
    stored: u64,
}

impl Loader<'_> {
    fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.batch.put(key, value);
        let is_due = self.store.is_none() || self.batch.size_bytes() >= BATCH_BYTES;
        if is_due { self.write_batch() } else { Ok(()) }
    }

    fn write_batch(&mut self) -> Result<()> {
        let store = match &self.store {
            Some(store) => store,
            None => self.store.insert(Store::open(self.dir)?),
        };
        let outcome = store.write(&self.batch);
        let records = self.batch.len() as u64;
        self.batch.clear();
        outcome?;
        self.stored += records;
        Ok(())
    }
}
