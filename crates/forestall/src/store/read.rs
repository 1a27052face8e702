//! The commands that only read: `get`, `scan`, `verify` and `stats`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use forestall_store::{Options, Store};

use super::field;
use crate::exit::CommandResult;
use crate::messages::print_status;

const CANNOT_PRINT: &str = "cannot write to standard output";

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Get {
    /// The key, taken as it is
    key: OsString,

    /// Print the value with no line feed after it
    #[arg(long, short)]
    no_newline: bool,

    /// Show on standard error the tables that filters skipped and the blocks that were read
    #[arg(long)]
    counters: bool,

    /// Whether to ask the Bloom filters, which never changes the answer
    #[arg(long, value_name = "SWITCH", value_parser = ["on", "off"], default_value = "on")]
    filters: String,
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Scan {
    /// Only keys that start with this
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["from", "below"])]
    prefix: Option<OsString>,

    /// Only this key and later ones
    #[arg(long, value_name = "KEY")]
    from: Option<OsString>,

    /// Only keys before this one
    #[arg(long, value_name = "KEY")]
    below: Option<OsString>,

    /// Start with the last key
    #[arg(long)]
    reverse: bool,
}

pub(super) fn get(dir: &Path, arguments: &Get) -> CommandResult {
    let store = Options::new().read_only(true).filters(arguments.filters == "on").open(dir)?;
    let value = store.get(arguments.key.as_bytes())?;
    if arguments.counters {
        let stats = store.stats();
        print_status(format_args!(
            "tables_skipped {}, false_positives {}, index_blocks_read {}, blocks_read {}",
            stats.tables_skipped, stats.false_positives, stats.index_blocks_read, stats.blocks_read,
        ));
    }
    let Some(mut value) = value else {
        print_status(format_args!("{}: there is no key {:?}", dir.display(), arguments.key));
        return Ok(ExitCode::FAILURE);
    };
    if !arguments.no_newline {
        value.push(b'\n');
    }
    print(value)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn scan(dir: &Path, arguments: &Scan) -> Result<()> {
    let store = open_for_scan(dir)?;
    let from = arguments.from.as_ref().map(|key| Bound::Included(key.as_bytes()));
    let below = arguments.below.as_ref().map(|key| Bound::Excluded(key.as_bytes()));
    let range = (from.unwrap_or(Bound::Unbounded), below.unwrap_or(Bound::Unbounded));
    let mut records = match &arguments.prefix {
        Some(prefix) => store.prefix(prefix.as_bytes()),
        None => store.range::<&[u8]>(range),
    };
    // The scan keeps its files open, so a slow reader of the output need not keep writers out.
    store.close()?;

    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    while let Some(record) = if arguments.reverse { records.next_back() } else { records.next() } {
        let (key, value) = record?;
        field::write_record(&mut out, &key, &value).context(CANNOT_PRINT)?;
    }
    out.flush().context(CANNOT_PRINT)
}

pub(super) fn verify(dir: &Path) -> Result<()> {
    let store = open_for_scan(dir)?;
    store.verify()?;
    let stats = store.stats();
    let entries = stats.table_entries + stats.memtable_entries;
    let bytes = stats.disk_bytes;
    print(format!("ok: tables {}, entries {entries}, bytes {bytes}\n", stats.tables))
}

pub(super) fn stats(dir: &Path, as_json: bool) -> Result<()> {
    // The counters start again with each open, so here they would all be zero.
    let figures = Options::new().read_only(true).open(dir)?.stats().gauges();
    if as_json {
        let object = figures.map(|(name, value, _)| (name.to_owned(), value.into())).collect();
        print(format!("{:#}\n", serde_json::Value::Object(object)))
    } else {
        let line = |(name, value, description)| format!("{name:<20} {value:>13}  {description}\n");
        print(figures.map(line).collect::<String>())
    }
}

fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush()).context(CANNOT_PRINT)
}

/// A full scan uses no filter, and reads no block twice.
fn open_for_scan(dir: &Path) -> Result<Store> {
    Ok(Options::new().read_only(true).filters(false).cache_bytes(0).open(dir)?)
}
