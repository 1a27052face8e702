//! Reads keys from files as people save them: one to a line, or in a column of a table.

mod table;

use anyhow::Result;
use clap::Args;
use forestall_logs::text::Encoding;
use unicode_normalization::is_nfc;

use self::table::Column;
use crate::messages::LineWarning;
use crate::messages::warn;
use forestall_logs::text::Input;
use forestall_logs::text::Lines;
use forestall_logs::text::{LineLocation, parse_delimiter, parse_encoding};

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading keys")]
pub(crate) struct Options {
    /// Take keys from this column of a CSV or TSV file: its name, or its number from 1
    #[arg(long, value_name = "NAME|N")]
    pub(crate) column: Option<Column>,

    /// The first row holds names, not keys; implied when --column is a name
    #[arg(long, requires = "column")]
    pub(crate) header: bool,

    /// What separates columns: one character, or "tab" [default: found from the first rows]
    #[arg(long, requires = "column", value_name = "CHAR", value_parser = parse_delimiter)]
    pub(crate) delimiter: Option<u8>,

    /// The text's encoding, such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub(crate) encoding: Option<&'static Encoding>,

    /// Drop white space around each key
    #[arg(long)]
    pub(crate) trim: bool,
}

/// Calls `take` with each key. Blank lines and empty cells are not keys.
///
/// `trim` is for keys that cannot hold white space, such as numbers.
pub(crate) fn for_each(
    input: Input<'_>,
    options: &Options,
    trim: bool,
    mut take: impl FnMut(&str, LineLocation<'_>) -> Result<()>,
) -> Result<()> {
    let name = input.name.clone();
    let lines = Lines::new(input, &name, options.encoding)?;
    let mut padded = LineWarning::default();
    let mut decomposed = LineWarning::default();
    let mut take_key = |text: &str, location: LineLocation<'_>| {
        let trimmed = text.trim();
        if trimmed.is_empty() {
            return Ok(());
        }
        let key = if trim || options.trim { trimmed } else { text };
        padded.count_if(trimmed.len() < key.len(), location);
        decomposed.count_if(!key.is_ascii() && !is_nfc(key), location);
        take(key, location)
    };
    match &options.column {
        Some(column) => table::for_each(lines, column, options, &mut take_key)?,
        None => each_line(lines, &mut take_key)?,
    }
    padded.warn("white space around the key was kept as part of it; --trim drops it");
    decomposed.warn(
        "the key is not in Unicode's composed form (NFC), and matches only this same spelling",
    );
    Ok(())
}

fn each_line(
    mut lines: Lines<'_>,
    mut take: impl FnMut(&str, LineLocation<'_>) -> Result<()>,
) -> Result<()> {
    let name = lines.name().to_ascii_lowercase();
    if [".csv", ".tsv"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending)) {
        warn(format_args!("{}: each whole line is a key; --column picks a column", lines.name()));
    }
    while let Some((line, location)) = lines.next_line()? {
        take(line, location)?;
    }
    Ok(())
}
