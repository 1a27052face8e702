//! `forestall store`: reads and writes a `forestall-store` folder.
//!
//! A command that writes has synced by the time it succeeds. One that only reads changes no file,
//! so it is safe on a damaged store and on a full disk.

mod field;
mod load;
mod read;
mod records;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use forestall_store::{Batch, Options, Store};

use crate::exit::{CommandResult, UsageError};
use crate::messages::warn;

/// Every later command reads the whole log, so a longer one is turned into a table.
const LEFT_IN_LOG_BYTES_MAX: u64 = 64 << 10;

#[derive(Debug, Args)]
pub(crate) struct StoreArgs {
    /// The store's folder, which put and load make if it is missing (required)
    #[arg(long, global = true, display_order = 0)]
    dir: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Set a key to a value
    #[command(allow_negative_numbers = true)]
    Put {
        /// The key, taken as it is
        key: OsString,
        /// The value, taken as it is
        value: OsString,
    },
    /// Print a key's value, or exit 1 if it has none
    Get(read::Get),
    /// Remove a key, if it is there
    #[command(allow_negative_numbers = true)]
    Delete {
        /// The key, taken as it is
        key: OsString,
    },
    /// Print a key, a tab and a value on each line, in the order of the keys' bytes
    #[command(after_help = field::HELP)]
    Scan(read::Scan),
    /// Store the records of a file that has a key, a tab and a value on each line
    #[command(after_help = field::HELP)]
    Load(load::LoadArgs),
    /// Read every file, and check checksums, order, indexes and filters
    Verify,
    /// Show what the store holds, and the space that it takes
    Stats {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Rewrite the store without old values and deleted keys, and with new filters
    Compact,
}

pub(crate) fn run(arguments: StoreArgs) -> CommandResult {
    let no_folder = || UsageError("name the store's folder with --dir DIR".into());
    let dir = &arguments.dir.ok_or_else(no_folder)?;
    show_library_warnings();
    match arguments.command {
        Command::Get(get) => return read::get(dir, &get),
        Command::Scan(scan) => read::scan(dir, &scan)?,
        Command::Verify => read::verify(dir)?,
        Command::Stats { json } => read::stats(dir, json)?,
        Command::Load(load) => load::run(dir, &load)?,
        Command::Put { key, value } => {
            write(Store::open(dir)?, Batch::new().put(key.as_bytes(), value.as_bytes()))?;
        }
        Command::Delete { key } => write(open_existing(dir)?, Batch::new().delete(key.as_bytes()))?,
        Command::Compact => {
            let store = open_existing(dir)?;
            store.compact()?;
            store.close()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Opens a store to write, but makes none: a mistyped folder must not pass for an empty store.
fn open_existing(dir: &Path) -> Result<Store> {
    Options::new().read_only(true).filters(false).open(dir)?.close()?;
    Ok(Store::open(dir)?)
}

fn write(store: Store, batch: &Batch) -> Result<()> {
    store.write(batch)?;
    finish_writing(store)
}

/// Syncs, and lets compaction catch up, since no process stays behind to do that.
fn finish_writing(store: Store) -> Result<()> {
    store.sync()?;
    let is_long = store.stats().memtable_bytes > LEFT_IN_LOG_BYTES_MAX;
    let flushed = if is_long { store.flush() } else { Ok(()) };
    if let Err(error) = flushed.and_then(|()| store.wait_for_compaction()) {
        warn(format_args!("the change is stored, but compaction has stopped: {error}"));
    }
    Ok(store.close()?)
}

/// The library logs what it works around, such as a torn log or a damaged filter.
fn show_library_warnings() {
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false);
    // This fails only if logs already have somewhere to go.
    let _ = logs.log_internal_errors(false).try_init();
}
