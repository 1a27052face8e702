//! Checks that a server has every committed row, and that its binlog records each.

use std::collections::HashMap;

use super::connect::Session;
use crate::source::SourceError;

/// A variable, the value that following needs if the server has the variable, and how to get it.
const BINLOG_SETTINGS: [(&str, &str, &str); 5] = [
    ("log_bin", "ON", "start the server with --log-bin"),
    ("binlog_format", "ROW", SET_GLOBAL),
    ("binlog_row_image", "FULL", SET_GLOBAL),
    ("log_bin_compress", "OFF", SET_GLOBAL),
    ("binlog_transaction_compression", "OFF", SET_GLOBAL),
];
const SET_GLOBAL: &str = "set that on the server, and let the application reconnect";

/// A position in the binlog. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BinlogPosition {
    /// The number that ends the file's name.
    pub(super) file: u64,
    pub(super) offset: u64,
}

impl BinlogPosition {
    pub(super) fn new(file_name: &str, offset: u64) -> Option<BinlogPosition> {
        Some(BinlogPosition { file: file_name.rsplit_once('.')?.1.parse().ok()?, offset })
    }
}

/// Refuses a replica, whether it is running or not.
pub(super) async fn check_primary(session: &mut Session) -> Result<(), SourceError> {
    const READ_ONLY: &str =
        "SELECT 1 FROM DUAL WHERE @@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only";
    let sources = if session.is_mariadb { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
    let why = if !session.query(sources).await?.is_empty() {
        "this server is a replica, which may lack committed rows; name the primary, or run RESET \
         REPLICA ALL if this has become it"
    } else if !session.query(READ_ONLY).await?.is_empty() {
        "this server is read-only, so it may be a replica that lacks committed rows; name the \
         primary"
    } else {
        return Ok(());
    };
    Err(SourceError::Config(why.to_owned()))
}

/// Refuses a cluster that takes writes on several nodes.
pub(super) async fn check_standalone(session: &mut Session) -> Result<(), SourceError> {
    let names = ["wsrep_on", "group_replication_single_primary_mode"];
    let found = variables(session, &names).await?;
    let is = |name: &str, value: &str| found.get(name).is_some_and(|found| found == value);
    if is("wsrep_on", "ON") || is("group_replication_single_primary_mode", "OFF") {
        let why = "this server is one of several primaries, so it may lack rows that another has \
                   committed; name a server that takes every write";
        return Err(SourceError::Config(why.to_owned()));
    }
    Ok(())
}

/// Checks the defaults. A session that overrides one is noticed in the stream.
pub(super) async fn check_binlog(session: &mut Session) -> Result<(), SourceError> {
    let found = variables(session, &BINLOG_SETTINGS.map(|(name, ..)| name)).await?;
    for (name, needed, advice) in BINLOG_SETTINGS {
        if found.get(name).is_some_and(|value| value != needed) {
            return Err(SourceError::Config(format!(
                "following needs {name} = {needed}; {advice}"
            )));
        }
    }
    Ok(())
}

/// The name of the binlog's newest file, and its end. Every acknowledged commit is before that.
pub(super) async fn binlog_end(
    session: &mut Session,
) -> Result<(String, BinlogPosition), SourceError> {
    let has_old_name = session.is_mariadb || session.connection.server_version() < (8, 2, 0);
    let sql = if has_old_name { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
    let rows = session.query(sql).await?;
    let unreadable = || SourceError::Transient(format!("{sql} gives no position"));
    let row = rows.first().ok_or_else(unreadable)?;
    // DDL is filtered by the session's default database, whichever table it changes.
    if !row.bytes("Binlog_Do_DB").is_empty() || !row.bytes("Binlog_Ignore_DB").is_empty() {
        let why = "the binlog leaves out some databases, which can hide a change to any table; \
                   start the server without binlog-do-db and binlog-ignore-db";
        return Err(SourceError::Config(why.to_owned()));
    }
    let file_name = row.text("File");
    let offset = row.text("Position").parse().map_err(|_| unreadable())?;
    let position = BinlogPosition::new(&file_name, offset).ok_or_else(unreadable)?;
    Ok((file_name, position))
}

/// Those of the named global variables that this server has.
pub(super) async fn variables(
    session: &mut Session,
    names: &[&str],
) -> Result<HashMap<String, String>, SourceError> {
    let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{}')", names.join("', '"));
    let rows = session.query(&sql).await?;
    Ok(rows.iter().map(|row| (row.text("Variable_name"), row.text("Value"))).collect())
}
