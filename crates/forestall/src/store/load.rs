//! `forestall store load`: stores a key, a tab and a value from each line.
//!
//! A put destroys the value before it, so a file is checked to its end before anything is written.
//! A pipe cannot be read twice: its records are stored as they come, up to the first bad line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use encoding_rs::Encoding;
use forestall_store::{Batch, KEY_BYTES_MAX, Store, VALUE_BYTES_MAX};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::{field, finish_writing};
use crate::filter::input::{Input, is_standard_stream};
use crate::filter::keys::lines::Lines;
use crate::filter::keys::{Place, Tally, parse_encoding};
use crate::filter::tell;

/// Records go to the log in batches of about this size, each with one system call.
const BATCH_BYTES: usize = 64 << 10;

/// Room for any line that `scan` prints.
const LINE_BYTES_MAX: usize = (KEY_BYTES_MAX + VALUE_BYTES_MAX + 2) * field::GROWTH_MAX;

#[derive(Debug, Args)]
pub(super) struct Arguments {
    /// The file, or - for standard input; gzip is read as it is
    file: PathBuf,

    /// The first line holds names, not a record
    #[arg(long)]
    header: bool,

    /// Drop white space around each key and value
    #[arg(long)]
    trim: bool,

    /// The text's encoding, such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

pub(super) fn run(dir: &Path, arguments: &Arguments) -> Result<()> {
    let path = &arguments.file;
    // On some systems, each open of `/dev/stdin` goes on where the last one stopped.
    let is_stream = is_standard_stream(path) || path.starts_with("/dev");
    if !is_stream && path.is_file() {
        let checked = for_each_record(arguments, "checking", |_, _| Ok(()));
        checked.map_err(|error| anyhow!("{error:#}; nothing was loaded"))?;
    }

    let mut loader = Loader { dir, store: None, batch: Batch::new(), stored: 0 };
    let read = for_each_record(arguments, "loading", |key, value| loader.add(key, value));
    if let (Err(error), None) = (&read, &loader.store) {
        bail!("{error:#}; nothing was loaded");
    }
    let written = loader.write_batch();
    let stored = count(loader.stored);
    let doubts = read.and_then(|doubts| written.map(|()| doubts));
    let doubts = doubts.map_err(|error| anyhow!("{error:#}; stopped after loading {stored}"))?;
    finish_writing(loader.store.expect("a write has opened the store"))?;
    doubts.warn();
    tell(format_args!("{}: loaded {stored}", dir.display()));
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
        let (outcome, records) = (store.write(&self.batch), self.batch.len() as u64);
        self.batch.clear();
        outcome?;
        self.stored += records;
        Ok(())
    }
}

/// Calls `take` with each key and value. Blank lines are not records.
fn for_each_record(
    arguments: &Arguments,
    activity: &str,
    mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Doubts> {
    let style =
        ProgressStyle::with_template(&format!("{activity}: {{bytes}} ({{bytes_per_sec}})"))?;
    let progress = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let input = Input::open(&arguments.file)?.through(move |bytes| progress.wrap_read(bytes));
    let name = input.name.clone();
    let mut lines = Lines::new(input, &name, arguments.encoding)?.with_limit(LINE_BYTES_MAX);

    let (mut doubts, mut awaits_header) = (Doubts::default(), arguments.header);
    while let Some((line, place)) = lines.next()? {
        if line.trim_start().is_empty() {
            continue;
        }
        let (key, value) = split(line, arguments.trim).with_context(|| place.to_string())?;
        if std::mem::take(&mut awaits_header) {
            doubts.header = Some(format!("{place}: skipped the header {key:?}, {value:?}"));
            continue;
        }
        doubts.note(key, value, place);
        let read = |text, what, bytes_max| {
            let bytes = field::read(text).with_context(|| place.to_string())?;
            let found = bytes.len();
            ensure!(
                found <= bytes_max,
                "{place}: the {what} has {found} bytes; the most is {bytes_max}"
            );
            Ok(bytes)
        };
        take(&read(key, "key", KEY_BYTES_MAX)?, &read(value, "value", VALUE_BYTES_MAX)?)?;
    }
    Ok(doubts)
}

fn split(line: &str, trim: bool) -> Result<(&str, &str)> {
    let Some((key, value)) = line.split_once('\t') else {
        bail!("there is no tab; write a key, a tab and a value on each line");
    };
    ensure!(!key.trim_start().is_empty(), "there is no key before the tab; an empty key is $''");
    Ok(if trim { (key.trim(), value.trim()) } else { (key, value) })
}

/// Lines that are loaded as they stand, though a spreadsheet or an editor may have changed them.
#[derive(Default)]
struct Doubts {
    /// A title above the header shows here and nowhere else.
    header: Option<String>,
    padded: Tally,
    quoted: Tally,
    wide: Tally,
}

impl Doubts {
    fn note(&mut self, key: &str, value: &str, place: Place<'_>) {
        let is_padded = |text: &str| text.trim().len() < text.len();
        // A value in plain quotes may well be JSON, but doubled ones are a spreadsheet's.
        let is_quoted =
            key.starts_with('"') || value.starts_with('"') && value[1..].contains("\"\"");
        self.padded.count_if(is_padded(key) || is_padded(value), place);
        self.quoted.count_if(is_quoted, place);
        self.wide.count_if(value.trim().contains('\t'), place);
    }

    fn warn(self) {
        self.header.into_iter().for_each(tell);
        self.padded.warn("white space around the key or value was kept; --trim drops it");
        self.quoted.warn("double quotes were kept; if they are not data, export without quoting");
        self.wide.warn("there are more than two columns, and all but the first are the value");
    }
}

fn count(records: u64) -> String {
    format!("{} record{}", HumanCount(records), if records == 1 { "" } else { "s" })
}
