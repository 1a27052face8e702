//! A column of an SQLite database, read by one statement, and so from one snapshot.
//!
//! A database with no write-ahead log is read without a lock, and the scan is dropped if the file
//! changed meanwhile. A lock would keep writers out, and a connection in WAL mode would leave files
//! of our user's that lock the application out.

mod files;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use forestall_filter::KeyType;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::url::decode;
use super::{
    Condition, Database, FileStamp, IdSink, ScanOptions, SourceError, not_bytewise, not_found,
    quote, wrong_type,
};
use crate::spelling::uuid_text;
use files::Files;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Sqlite {
    files: Files,
    table: String,
    column: String,
    condition: Option<Condition>,
    key_type: KeyType,
    journal_warning: Once,
}

impl Sqlite {
    /// `rest` is the URL after its `://`.
    pub(super) fn new(rest: &str, database: &Database<'_>) -> Result<Sqlite, String> {
        if rest.is_empty() || rest.contains('?') {
            return Err("write sqlite:///absolute/path, with no query".to_owned());
        }
        Ok(Sqlite {
            files: Files::new(database.base.join(decode(rest)?)),
            table: database.table.to_owned(),
            column: database.column.to_owned(),
            condition: database.condition.cloned(),
            key_type: database.key_type,
            journal_warning: Once::new(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.files.path
    }

    pub(super) fn stamp(&self) -> io::Result<FileStamp> {
        self.files.stamp()
    }

    pub(super) fn scan(&self, options: ScanOptions, take: IdSink<'_>) -> Result<(), SourceError> {
        let unreadable = |error| {
            let advice = "check the path, and that this user may use the file and its folder";
            SourceError::Config(format!("{error}; {advice}"))
        };
        if self.files.has_wal() {
            let _lock =
                self.files.keep_wal().map_err(unreadable)?.ok_or(SourceError::ConcurrentWrite)?;
            return self.read("mode=ro", options, take);
        }
        // A watched set can go without claims while writes continue. Any other set needs its scan
        // to finish, so it takes a lock.
        if options.last_met_write
            && !options.is_watched
            && !self.files.is_in_wal_mode().map_err(unreadable)?
        {
            self.journal_warning.call_once(|| {
                let path = self.path().display();
                let advice = "PRAGMA journal_mode=WAL ends that";
                tracing::warn!("{path}: writers may wait for scans; {advice}");
            });
            return self.read("mode=ro", options, take);
        }
        let stamp = || FileStamp::of(self.path()).map_err(unreadable);
        let before = stamp()?;
        std::thread::sleep(before.settles_in());
        if self.files.has_wal() || self.files.has_hot_journal() {
            return Err(SourceError::ConcurrentWrite);
        }
        let outcome = self.read("immutable=1", options, take);
        if stamp()? == before { outcome } else { Err(SourceError::ConcurrentWrite) }
    }

    /// `parameter` is one of SQLite's URI parameters.
    fn read(
        &self,
        parameter: &str,
        options: ScanOptions,
        take: IdSink<'_>,
    ) -> Result<(), SourceError> {
        let connection = self.open(parameter)?;
        let is_view =
            "SELECT 1 FROM sqlite_schema WHERE type = 'view' AND name = ?1 COLLATE NOCASE";
        if options.is_watched && connection.prepare(is_view)?.exists([&self.table])? {
            let why = "a view may gain rows by the time alone, which no check of the file shows; \
                       name its table and a `where`, or set `staleness`";
            return Err(SourceError::Config(why.to_owned()));
        }
        // Otherwise a misspelled column in quotes would be a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, self.condition.is_none())?;
        let condition = Condition::sql(self.condition.as_ref());
        let mut statement = connection.prepare(&format!("{} WHERE {condition}", self.select()))?;
        let mut rows = statement.query([])?;
        let mut number = Vec::new();
        while let Some(row) = rows.next()? {
            number.clear();
            match row.get_ref(0)? {
                ValueRef::Null => continue,
                ValueRef::Text(text) => take(text)?,
                ValueRef::Blob(bytes) => match bytes.try_into() {
                    Ok(bytes) if self.key_type == KeyType::Uuid => take(&uuid_text(bytes))?,
                    _ => take(bytes)?,
                },
                ValueRef::Integer(value) => drop(write!(number, "{value}")),
                ValueRef::Real(value) => drop(write!(number, "{value}")),
            }
            if !number.is_empty() {
                take(&number)?;
            }
        }
        Ok(())
    }

    /// With the table's name, since SQLite takes a lone unknown name in quotes for a string.
    fn select(&self) -> String {
        format!("SELECT t.{} FROM {} AS t", quote(&self.column), quote(&self.table))
    }

    /// Opens the file anew, since it may have been replaced, and checks the column.
    fn open(&self, parameter: &str) -> Result<Connection, SourceError> {
        let path = percent_encode(self.path().as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(format!("file:{path}?{parameter}"), flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch("BEGIN")?;
        let texts = |sql: &str, parameters: &[&dyn rusqlite::ToSql]| {
            connection.prepare(sql)?.query_map(parameters, |row| row.get(0))?.collect()
        };
        let columns: rusqlite::Result<Vec<String>> =
            texts("SELECT name FROM pragma_table_xinfo(?1)", &[&self.table]);
        let columns = columns?;
        if columns.is_empty() {
            let sql = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') ORDER BY 1";
            return Err(not_found("table", &self.table, &texts(sql, &[])?));
        }
        if connection.prepare(&self.select()).is_err() {
            return Err(not_found("column", &self.column, &columns));
        }
        if self.key_type == KeyType::Text {
            let sql = "SELECT type FROM pragma_table_xinfo(?1) WHERE name = ?2 COLLATE NOCASE";
            let declared = texts(sql, &[&self.table, &self.column])?.pop();
            self.check_text(&connection, &declared.unwrap_or("INTEGER".to_owned()))?;
        }
        Ok(connection)
    }

    fn check_text(&self, connection: &Connection, declared: &str) -> Result<(), SourceError> {
        // A column of numeric affinity finds 42 by the text `042`.
        let upper = declared.to_ascii_uppercase();
        let keeps_text = ["CHAR", "CLOB", "TEXT", "BLOB"].iter().any(|part| upper.contains(part));
        if upper.contains("INT") {
            return Err(wrong_type(&self.column, declared, KeyType::Text, Some(KeyType::Int)));
        }
        if !(keeps_text || upper.is_empty()) {
            let because = format!("is of type {declared}, which turns text into numbers");
            return Err(not_bytewise(&self.column, &because));
        }
        // A compound's rows are compared by the collation of its first part, even in a view.
        let sql = format!(
            "SELECT count(*) FROM ({} WHERE 0 UNION VALUES ('a'), ('A'), ('a '))",
            self.select()
        );
        match connection.query_row(&sql, [], |row| row.get::<_, i64>(0)) {
            Ok(3) => Ok(()),
            _ => Err(not_bytewise(&self.column, "has a collation other than BINARY")),
        }
    }
}

impl From<rusqlite::Error> for SourceError {
    fn from(error: rusqlite::Error) -> SourceError {
        if let rusqlite::Error::SqlInputError { msg, .. } = &error {
            return SourceError::Config(format!("`where`: {msg}"));
        }
        match error.sqlite_error_code() {
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                SourceError::Config(format!(
                    "{error}; check the path, and that this user may use the file and its folder"
                ))
            }
            Some(ErrorCode::NotADatabase) => {
                SourceError::Config(format!("{error}; name a file of ids by its path alone"))
            }
            Some(ErrorCode::Unknown | ErrorCode::DatabaseCorrupt) => {
                SourceError::Config(error.to_string())
            }
            _ => SourceError::Transient(error.to_string()),
        }
    }
}
