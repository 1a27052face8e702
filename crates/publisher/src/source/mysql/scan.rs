//! Reads every id in short pages: ranges of the column's index that leave no gap between them.
//!
//! Each query is a transaction of its own, so no lock or snapshot outlasts it. A key that exists
//! throughout the scan is in one of the ranges, and is found there.
//!
//! A commit is in the binlog before other sessions can see it, and for long if it waits for a
//! replica or is a prepared XA transaction. The stream may be past it already, so the scan must
//! find it. Each range is therefore read twice: uncommitted, and then committed. The first read
//! misses such a key only if a later transaction is removing it. That one had to wait for the
//! commit, so the second read finds the key unless the removal has committed too.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::connect::Session;
use super::table::Table;
use crate::source::{IdSink, SourceError, quote};

/// The target time for one query. It leaves room for one that is several times slower.
const QUERY_TIME: Duration = Duration::from_millis(15);
const PAGE_ROWS_FIRST: u32 = 256;
const PAGE_ROWS_MAX: u32 = 16_384;

/// Gives `take` the id of every row that meets `condition`.
pub(super) async fn read(
    session: &mut Session,
    table: &Table,
    condition: &str,
    take: IdSink<'_>,
) -> Result<(), SourceError> {
    let column = format!("{table}.{}", quote(&table.column));
    // MariaDB's query cache would answer both reads of a range alike.
    let select = format!(
        "/*M! SQL_NO_CACHE */ {column} AS id FROM {table} FORCE INDEX ({})",
        quote(&table.index)
    );
    let mut page_rows = PAGE_ROWS_FIRST;
    let mut after = format!("{column} IS NOT NULL");
    loop {
        // Without the condition, which could make one page pass over any number of rows.
        let sql = format!("SELECT {select} WHERE {after} ORDER BY {column} LIMIT {page_rows}, 1");
        let end = match session.query(&sql).await?.first() {
            Some(row) => Some(table.storage.literal(row.bytes("id")).ok_or_else(|| {
                SourceError::Transient(format!("{table} was altered during the scan"))
            })?),
            None => None,
        };
        let up_to = end.as_ref().map_or("TRUE".to_owned(), |end| format!("{column} <= {end}"));
        let sql = format!("SELECT DISTINCT {select} WHERE {after} AND {up_to} AND {condition}");
        let (values, slowest) = read_twice(session, &sql).await?;
        // No lock is held by now, so a throttle keeps nobody waiting.
        for id in values.iter().flat_map(|value| table.storage.scanned_ids(value)) {
            take(&id)?;
        }

        let Some(end) = end else { return Ok(()) };
        let next = format!("{column} > {end}");
        if next == after {
            return Err(SourceError::Config(format!(
                "the index {:?} does not give its keys in order; rebuild it with ALTER TABLE \
                 {table} FORCE",
                table.index
            )));
        }
        after = next;
        if slowest < QUERY_TIME / 2 {
            page_rows = (page_rows * 2).min(PAGE_ROWS_MAX);
        } else if slowest > QUERY_TIME {
            page_rows = page_rows.div_ceil(2);
        }
    }
}

/// The values that either read found, and the time that the slower took.
async fn read_twice(
    session: &mut Session,
    sql: &str,
) -> Result<(HashSet<Vec<u8>>, Duration), SourceError> {
    let mut values = HashSet::new();
    let mut slowest = Duration::ZERO;
    for level in ["READ UNCOMMITTED", "READ COMMITTED"] {
        session.query(&format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}")).await?;
        let began = Instant::now();
        let rows = session.query(sql).await?;
        slowest = slowest.max(began.elapsed());
        values.extend(rows.iter().map(|row| row.bytes("id").to_vec()));
    }
    Ok((values, slowest))
}
