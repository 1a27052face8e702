//! One set's options, which have the same names as flags and in a `[sets.NAME]` table.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::Error;
use clap::ValueEnum;
use forestall_edge::config::Timeout;
use forestall_filter::KeyType;
use forestall_publisher::feed::Terms;
use forestall_publisher::{Condition, Database, SetSettings, Source};
use serde::Deserialize;

use super::lookalikes;
use crate::filter::{Key, keys};
use forestall_logs::text::{Input, is_standard_stream};
use forestall_logs::text::{parse_delimiter, parse_encoding};

/// Each key is also a flag of `ids publish`, which then holds for every set.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "The set", about = None, long_about = None)]
#[allow(rustdoc::bare_urls, reason = "this is the command's help")]
pub(super) struct SetOptions {
    /// A file of ids, sqlite:///absolute/path, postgres://USER@HOST/DB, mysql://USER@HOST/DB or
    /// cassandra://HOST/KEYSPACE
    #[arg(long, value_name = "URL")]
    source: Option<String>,
    /// The database's table
    #[arg(long)]
    table: Option<String>,
    /// The ids' column; in a CSV or TSV file, its name or its number from 1
    #[arg(long)]
    column: Option<String>,
    /// Only the rows that meet this count, such as "deleted_at IS NULL"
    #[arg(long, value_name = "SQL")]
    r#where: Option<String>,
    /// What the ids spell: text, int or uuid
    #[arg(long, value_name = "TYPE")]
    key: Option<Key>,
    /// Read the database's password from this file, not from FORESTALL_SOURCE_PASSWORD
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// How the set is kept true: scan, follow or strict [default: follow for PostgreSQL or MySQL without
    /// a staleness, and otherwise scan]
    #[arg(long)]
    mode: Option<Mode>,
    /// The share of absent ids that may pass; 0.01 is 1% [default: 0.001]
    #[arg(long, value_name = "P")]
    rate: Option<f64>,
    /// The pause between scans [default: 60s]
    #[arg(long, value_name = "DURATION")]
    every: Option<Timeout>,
    /// The longest that a reader may trust one reply [default: 2s]
    #[arg(long, value_name = "DURATION")]
    lease: Option<Timeout>,
    /// The longest that a new row may be called absent [default: 2s; a database server that is
    /// only scanned needs it set]
    #[arg(long, value_name = "DURATION")]
    staleness: Option<Timeout>,
    /// Read at most this many rows a second
    #[arg(long, value_name = "ROWS")]
    throttle: Option<NonZeroU64>,
    /// Also serve the set in Guava's format, for this funnel: utf8, chars, long or int
    #[arg(long, value_name = "FUNNEL", num_args = 0..=1, default_missing_value = "utf8")]
    guava: Option<String>,
    /// The most readers that writers wait for [default: 256]
    #[arg(long, value_name = "N")]
    max_readers: Option<usize>,
    /// The most ids in open tickets, past which no claims are given [default: 100000]
    #[arg(long, value_name = "N")]
    max_tickets: Option<NonZeroUsize>,

    /// The file's first row holds names; implied when --column is a name
    #[arg(long, help_heading = "Reading a file")]
    header: bool,
    /// What separates columns: one character, or "tab" [default: found from the first rows]
    #[arg(long, value_name = "CHAR", help_heading = "Reading a file")]
    delimiter: Option<String>,
    /// The text's encoding, such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", help_heading = "Reading a file")]
    encoding: Option<String>,
    /// Drop white space around each id
    #[arg(long, help_heading = "Reading a file")]
    trim: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// Scan again and again, and a file or SQLite whenever it changes
    Scan,
    /// Follow the database's change stream; a new row may be called absent for a moment
    Follow,
    /// Every writer announces before it commits; no row is ever called absent
    Strict,
}

impl SetOptions {
    /// These options, with `table`'s for those that are not set.
    pub(super) fn merged_over(&self, table: &SetOptions) -> SetOptions {
        macro_rules! either {
            ($($field:ident)*) => {
                SetOptions {
                    $($field: self.$field.clone().or(table.$field.clone()),)*
                    header: self.header || table.header,
                    trim: self.trim || table.trim,
                }
            };
        }
        let mut options = either!(
            source table column r#where key password_file mode rate every lease staleness throttle guava
            max_readers max_tickets delimiter encoding
        );
        // A flag's path is relative to where we run, and not to the file.
        if let Some(path) = &self.password_file {
            options.password_file = std::path::absolute(path).ok();
        }
        options
    }

    /// Checks the options. Their paths are relative to `base`.
    pub(super) fn settings(&self, name: String, base: &Path) -> Result<SetSettings, String> {
        let mut terms = Terms::new(self.key.ok_or("set `key` to text, int or uuid")?.into());
        terms.mode = match self.mode {
            None | Some(Mode::Scan) => forestall_ids::Mode::Scan,
            Some(Mode::Follow) => forestall_ids::Mode::Follow,
            Some(Mode::Strict) => forestall_ids::Mode::Strict,
        };
        terms.rate = self.rate.unwrap_or(terms.rate);
        terms.every = self.every.map_or(terms.every, |time| time.0);
        terms.lease = self.lease.map_or(terms.lease, |time| time.0);
        terms.staleness = self.staleness.map(|time| time.0);
        terms.limits.readers = self.max_readers.unwrap_or(terms.limits.readers);
        terms.limits.tickets = self.max_tickets.map_or(terms.limits.tickets, usize::from);
        let source = self.source.as_deref().ok_or("set `source` to a file or a database's URL")?;
        let source = match source.strip_prefix("file://") {
            None if source.contains("://") => self.database(source, &terms, base)?,
            None if source.contains("password=") => return Err("write the source as a URL".into()),
            path => self.file(Path::new(path.unwrap_or(source)), terms.key_type, base)?,
        };
        let guava = self.guava.as_deref().map(str::parse).transpose()?;
        let is_following_optional =
            self.mode.is_none() && self.staleness.is_none() && source.can_follow();
        if is_following_optional {
            terms.mode = forestall_ids::Mode::Follow;
        }
        let throttle = self.throttle;
        let settings = SetSettings { name, source, terms, is_following_optional, throttle, guava };
        settings.check().map(|()| settings)
    }

    fn database(&self, url: &str, terms: &Terms, base: &Path) -> Result<Source, String> {
        if self.header || self.trim || self.delimiter.is_some() || self.encoding.is_some() {
            return Err("`header`, `delimiter`, `encoding` and `trim` are for files".to_owned());
        }
        let named = self.table.as_deref().zip(self.column.as_deref());
        let (table, column) = named.ok_or(
            "a database needs a `table` and a `column`, as in --table products --column id",
        )?;
        let key_type = terms.key_type;
        let password_file = self.password_file.as_deref();
        let condition = self.r#where.as_deref().map(Condition::parse).transpose()?;
        let condition = condition.as_ref();
        Source::database(Database { url, table, column, condition, key_type, password_file, base })
    }

    fn file(&self, path: &Path, key_type: KeyType, base: &Path) -> Result<Source, String> {
        if is_standard_stream(path) {
            return Err("each scan reads the source anew, so it cannot be standard input".into());
        }
        if self.table.is_some() || self.r#where.is_some() || self.password_file.is_some() {
            return Err(
                "a file has no table, `where` or password; for SQLite, write sqlite:///path".into(),
            );
        }
        if self.column.is_none() && (self.header || self.delimiter.is_some()) {
            return Err("`header` and `delimiter` need a `column`".to_owned());
        }
        let for_key = |key: &'static str| move |why: &str| format!("`{key}`: {why}");
        let options = keys::Options {
            column: self
                .column
                .as_deref()
                .map(str::parse)
                .transpose()
                .map_err(for_key("column"))?,
            header: self.header,
            delimiter: self
                .delimiter
                .as_deref()
                .map(parse_delimiter)
                .transpose()
                .map_err(for_key("delimiter"))?,
            encoding: self
                .encoding
                .as_deref()
                .map(parse_encoding)
                .transpose()
                .map_err(for_key("encoding"))?,
            trim: self.trim,
        };
        let is_text = key_type == KeyType::Text;
        let read = move |path: &Path, take: &mut dyn FnMut(&str) -> Result<(), String>| {
            let read = Input::open(path).and_then(|input| {
                keys::for_each(input, &options, !is_text, |key, location| {
                    let checked = if is_text { lookalikes::check(key) } else { Ok(()) };
                    checked
                        .and_then(|()| take(key))
                        .map_err(|why| Error::msg(format!("{location}: {why}")))
                })
            });
            read.map_err(|error| format!("{error:#}"))
        };
        Ok(Source::file(base.join(path), Box::new(read)))
    }
}
