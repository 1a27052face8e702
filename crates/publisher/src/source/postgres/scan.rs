//! Reads every id from one snapshot, in short pages.
//!
//! An `ALTER TABLE` waits for whoever is reading, and all later queries wait behind it. So each page
//! runs in a savepoint that is rolled back, which frees its lock and keeps the snapshot.

use std::sync::Once;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::connect::Query;
use super::table::Table;
use crate::source::{IdSink, SourceError};

/// What a page aims to take. That leaves room for one that is several times slower.
const PAGE_TIME: Duration = Duration::from_millis(15);

/// Row-level security becomes an error instead of hiding rows. Each setting ends with the
/// transaction, so a connection pooler passes none on to the application.
const SETTINGS: &str = "
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN (
        'row_security', 'statement_timeout', 'transaction_timeout', 'lock_timeout',
        'idle_in_transaction_session_timeout', 'max_parallel_workers_per_gather', 'jit')";

/// Whether the table can be read by ranges of blocks, and how many its largest part has.
const BLOCKS: &str = "
    SELECT bool_and(relkind IN ('r', 'p')) AND has_column_privilege($2::text, 'ctid', 'SELECT')
               AND current_setting('server_version_num')::int >= 140000,
           max(pg_relation_size(oid)) / current_setting('block_size')::int
    FROM pg_class WHERE oid = ANY($1)";

/// A page's size, in blocks or in rows, which adapts to how long pages take.
struct PageSize {
    current: u64,
    max: u64,
}

/// Begins the scan's transaction, on the exported `snapshot` if there is one.
pub(super) async fn begin(client: &Client, snapshot: Option<&str>) -> Result<(), SourceError> {
    let adopt = snapshot.map(|name| format!("SET TRANSACTION SNAPSHOT {};", escape_literal(name)));
    let adopt = adopt.unwrap_or_default();
    let sql = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {adopt} {SETTINGS}");
    Ok(client.batch_execute(&sql).await?)
}

/// Gives `take` every id, and ends the transaction.
pub(super) async fn read(
    client: &Client,
    table: &Table,
    warning: &Once,
    take: IdSink<'_>,
) -> Result<(), SourceError> {
    let layout = Query::new(BLOCKS).oids(&table.relations).text(&table.name).one(client).await?;
    // Rows that fail the condition are read too, so that no page has to search far for its rows.
    let column = table.quoted_column();
    let select = table.select();
    if layout.get::<_, Option<bool>>(0) == Some(true) {
        by_blocks(client, &select, layout.get::<_, i64>(1) as u64, take).await?;
    } else if has_index(client, &select, &column).await? {
        by_keys(client, &select, &column, take).await?;
    } else {
        warning.call_once(|| {
            tracing::warn!(
                "{}: an ALTER TABLE must wait for a whole scan; index the column, or GRANT SELECT on \
                 the table",
                table.name
            );
        });
        in_one_statement(client, &select, take).await?;
    }
    Ok(client.batch_execute("COMMIT").await?)
}

/// In the order of the disk, and of every partition at once.
async fn by_blocks(
    client: &Client,
    select: &str,
    blocks: u64,
    take: IdSink<'_>,
) -> Result<(), SourceError> {
    // The planner may think that a small table is quicker read whole, for every page.
    client.batch_execute("SET LOCAL enable_seqscan = off").await?;
    let mut size = PageSize { current: 4, max: 1024 };
    let mut start = 0;
    // Even an empty table gets a page, since that checks the privileges.
    while start < blocks.max(1) {
        let end = (start + size.current).min(u32::MAX.into());
        let sql = format!("{select} WHERE ctid >= '({start},0)' AND ctid < '({end},0)'");
        page(client, &sql, &mut size, take).await?;
        start = end;
    }
    Ok(())
}

/// For a view, or a role that may read only the column.
async fn by_keys(
    client: &Client,
    select: &str,
    column: &str,
    take: IdSink<'_>,
) -> Result<(), SourceError> {
    let mut size = PageSize { current: 256, max: 50_000 };
    let mut condition = "IS NOT NULL".to_owned();
    loop {
        let limit = size.current;
        let sql =
            format!("{select} WHERE t.{column} {condition} ORDER BY t.{column} LIMIT {limit}");
        match page(client, &sql, &mut size, take).await? {
            Some(last) => condition = format!("> {}", escape_literal(&last)),
            None => return Ok(()),
        }
    }
}

/// Whether an index gives the ids in order. Without one, every page would sort the whole table.
async fn has_index(client: &Client, select: &str, column: &str) -> Result<bool, SourceError> {
    client.batch_execute("SET LOCAL enable_sort = off").await?;
    let plan =
        query_and_unlock(client, &format!("EXPLAIN {select} ORDER BY t.{column} LIMIT 1000"))
            .await?;
    let sorts = |line: &str| line.trim_start_matches([' ', '-', '>']).starts_with("Sort  (");
    Ok(!values(&plan).any(sorts))
}

async fn in_one_statement(
    client: &Client,
    select: &str,
    take: IdSink<'_>,
) -> Result<(), SourceError> {
    let messages = client.simple_query_raw(select).await?;
    let mut messages = std::pin::pin!(messages);
    while let Some(message) = messages.try_next().await? {
        matching_ids(&[message]).try_for_each(|id| take(id.as_bytes()))?;
    }
    Ok(())
}

/// Returns the page's last id. The lock is free before `take` sees the first, so a throttle never
/// holds it.
async fn page(
    client: &Client,
    sql: &str,
    size: &mut PageSize,
    take: IdSink<'_>,
) -> Result<Option<String>, SourceError> {
    let began = Instant::now();
    let rows = query_and_unlock(client, sql).await?;
    size.adjust(began.elapsed());
    matching_ids(&rows).try_for_each(|id| take(id.as_bytes()))?;
    Ok(values(&rows).last().map(str::to_owned))
}

/// Runs a query, and frees its locks in the same round trip.
async fn query_and_unlock(
    client: &Client,
    sql: &str,
) -> Result<Vec<SimpleQueryMessage>, SourceError> {
    let sql = format!("SAVEPOINT page; {sql}; ROLLBACK TO page; RELEASE page");
    Ok(client.simple_query(&sql).await?)
}

fn values(messages: &[SimpleQueryMessage]) -> impl Iterator<Item = &str> {
    messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    })
}

/// The ids of the rows that meet the condition.
fn matching_ids(messages: &[SimpleQueryMessage]) -> impl Iterator<Item = &str> {
    messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) if row.get(1) == Some("t") => row.get(0),
        _ => None,
    })
}

impl PageSize {
    fn adjust(&mut self, took: Duration) {
        if took < PAGE_TIME / 2 {
            self.current = (self.current * 2).min(self.max);
        } else if took > PAGE_TIME {
            self.current = self.current.div_ceil(2);
        }
    }
}
