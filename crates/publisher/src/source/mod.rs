//! The sources of ids. A scan gives every committed id or fails: a row that it silently missed
//! would become a 404.

mod cassandra;
mod condition;
mod file;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod mysql;
mod postgres;
mod sqlite;
mod stamp;
mod url;
mod waiter;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use forestall_filter::KeyType;
use futures_util::future::BoxFuture;

use crate::set::Set;
use cassandra::Cassandra;
pub use condition::Condition;
pub use file::KeyReader;
use mysql::Mysql;
use postgres::Postgres;
use sqlite::Sqlite;
pub(crate) use stamp::FileStamp;
use url::ServerUrl;
pub(crate) use waiter::Waiter;

/// A file or a database's column.
pub struct Source {
    /// For messages. It has no password.
    name: String,
    kind: SourceKind,
}

enum SourceKind {
    File(PathBuf, KeyReader),
    Sqlite(Sqlite),
    Postgres(Arc<Postgres>),
    Mysql(Box<Mysql>),
    Cassandra(Box<Cassandra>),
}

/// A column of a database, as the user named it.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "the URL may hold a password")]
pub struct Database<'a> {
    /// Its scheme says which kind.
    pub url: &'a str,
    /// The table.
    pub table: &'a str,
    /// The column.
    pub column: &'a str,
    /// Which rows count, if not all.
    pub condition: Option<&'a Condition>,
    /// What the ids spell.
    pub key_type: KeyType,
    /// A file with the password, which otherwise comes from the environment.
    pub password_file: Option<&'a Path>,
    /// What relative paths are relative to.
    pub base: &'a Path,
}

/// Why a scan or a stream ended early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SourceError {
    /// A setting or a permission is wrong, and the operator must fix it.
    #[error("{0}")]
    Config(String),
    /// A retry may succeed.
    #[error("{0}")]
    Transient(String),
    /// The source has lost most of its ids. The operator must restore them, or confirm the loss.
    #[error("{0}")]
    Shrunk(String),
    #[error(
        "the database is always being written or locked, or its last writer has crashed; use WAL \
         mode, or open it with the application to recover it"
    )]
    ConcurrentWrite,
    #[error("the publisher is stopping, or has lost its stream")]
    Cancelled,
}

/// Options for one scan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScanOptions {
    pub(crate) is_watched: bool,
    /// The last scan held no lock, and a write interrupted it.
    pub(crate) last_met_write: bool,
}

/// Receives each id that a scan finds.
pub(crate) type IdSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), SourceError>;

impl Source {
    /// A file of ids, which `read` parses.
    pub fn file(path: PathBuf, read: KeyReader) -> Source {
        Source { name: path.display().to_string(), kind: SourceKind::File(path, read) }
    }

    /// A database. Nothing is connected to yet.
    pub fn database(database: Database<'_>) -> Result<Source, String> {
        let (scheme, rest) = database.url.trim().split_once("://").unwrap_or_default();
        let (name, kind) = match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => {
                let sqlite = Sqlite::new(rest, &database)?;
                (sqlite.path().display().to_string(), SourceKind::Sqlite(sqlite))
            }
            "postgres" | "postgresql" => {
                let url = ServerUrl::parse(scheme, rest)?;
                (url.name.clone(), SourceKind::Postgres(Arc::new(Postgres::new(url, &database)?)))
            }
            "mysql" | "mariadb" => {
                let url = ServerUrl::parse(scheme, rest)?;
                (url.name.clone(), SourceKind::Mysql(Box::new(Mysql::new(url, &database)?)))
            }
            "cassandra" => {
                let url = ServerUrl::parse(scheme, rest)?;
                (url.name.clone(), SourceKind::Cassandra(Box::new(Cassandra::new(url, &database)?)))
            }
            _ => {
                return Err("a source is a file's path, or a URL that starts with sqlite://, \
                            postgres://, mysql:// or cassandra://"
                    .to_owned());
            }
        };
        Ok(Source { name, kind })
    }

    /// Removes all that any release of the publisher has made in the database, and names each thing.
    pub async fn clean_up(&self) -> Result<Vec<String>, String> {
        match &self.kind {
            SourceKind::Postgres(postgres) => {
                postgres.clean_up().await.map_err(|why| format!("{self}: {why}"))
            }
            SourceKind::File(..)
            | SourceKind::Sqlite(_)
            | SourceKind::Mysql(_)
            | SourceKind::Cassandra(_) => Ok(Vec::new()),
        }
    }

    /// Whether it is of a kind that has a change stream.
    pub fn can_follow(&self) -> bool {
        matches!(self.kind, SourceKind::Postgres(_) | SourceKind::Mysql(_))
    }

    pub(crate) fn can_watch(&self) -> bool {
        matches!(self.kind, SourceKind::File(..) | SourceKind::Sqlite(_))
    }

    /// Its present state, if it can be watched and is there.
    pub(crate) fn stamp(&self) -> Option<FileStamp> {
        match &self.kind {
            SourceKind::File(path, _) => FileStamp::of(path).ok(),
            SourceKind::Sqlite(sqlite) => sqlite.stamp().ok(),
            SourceKind::Postgres(_) | SourceKind::Mysql(_) | SourceKind::Cassandra(_) => None,
        }
    }

    /// How long to wait before scanning a watched source that has just changed.
    pub(crate) fn settle_delay(&self, stamp: &FileStamp) -> Duration {
        if matches!(self.kind, SourceKind::File(..)) {
            file::settle_delay(stamp)
        } else {
            stamp.settles_in()
        }
    }

    /// Gives `take` every id that was committed before this call.
    pub(crate) fn scan(
        &self,
        waiter: &Waiter,
        options: ScanOptions,
        take: IdSink<'_>,
    ) -> Result<(), SourceError> {
        match &self.kind {
            SourceKind::File(path, read) => file::scan(path, read, take),
            SourceKind::Sqlite(sqlite) => sqlite.scan(options, take),
            SourceKind::Postgres(postgres) => waiter.wait(postgres.scan(take)),
            SourceKind::Mysql(mysql) => waiter.wait(mysql.scan(take)),
            SourceKind::Cassandra(cassandra) => waiter.wait(cassandra.scan(take)),
        }
    }

    /// Opens the change stream. The future feeds `set` with every later commit, until it fails.
    pub(crate) fn follow(
        &self,
        waiter: &Waiter,
        set: Arc<Set>,
    ) -> Result<BoxFuture<'static, SourceError>, SourceError> {
        match &self.kind {
            SourceKind::Postgres(postgres) => waiter.wait(postgres.follow(set)),
            SourceKind::Mysql(mysql) => waiter.wait(mysql.follow(set)),
            _ => Err(SourceError::Config("this source has no change stream".to_owned())),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.name).finish()
    }
}

/// A name as SQL and CQL quote it.
fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Finds the name as it was typed, or else in lower case, as SQL and CQL fold it.
fn find(what: &str, name: &str, known: Vec<String>) -> Result<String, SourceError> {
    let spellings = [name.trim_matches('"').to_owned(), name.to_ascii_lowercase()];
    let found = spellings.into_iter().find(|spelling| known.contains(spelling));
    found.ok_or_else(|| not_found(what, name, &known))
}

/// The error for a table or column that is not among `known`.
fn not_found(what: &str, name: &str, known: &[String]) -> SourceError {
    const LISTED_MAX: usize = 30;
    let more = if known.len() > LISTED_MAX { ", …" } else { "" };
    SourceError::Config(match known[..known.len().min(LISTED_MAX)].join(", ") {
        listed if listed.is_empty() => format!("there is no {what} {name:?}, nor any other"),
        listed => format!("there is no {what} {name:?}; set `{what}` to one of {listed}{more}"),
    })
}

/// The error for a column whose type does not suit the key type.
fn wrong_type(
    column: &str,
    kind: &str,
    key_type: KeyType,
    expected: Option<KeyType>,
) -> SourceError {
    SourceError::Config(match expected {
        Some(expected) => format!(
            "the column {column:?} is of type {kind}, so `key` must be {}, not {}",
            expected.name(),
            key_type.name()
        ),
        None => format!(
            "the column {column:?} is of type {kind}; name one that holds integers, UUIDs or text"
        ),
    })
}

/// The error for a text column that does not compare byte for byte.
fn not_bytewise(column: &str, because: &str) -> SourceError {
    SourceError::Config(format!(
        "the column {column:?} {because}, so the database would find rows by spellings that a \
         filter calls absent; name a column that compares byte for byte"
    ))
}
