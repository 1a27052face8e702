//! A column of a PostgreSQL table: scanned, and followed through a temporary logical slot.

mod changes;
mod connect;
mod follow;
#[cfg(feature = "fuzzing")]
pub(super) mod fuzzing;
mod replication;
mod table;

use std::pin::pin;
use std::time::{Duration, Instant};

use forestall_filter::KeyType;
use forestall_ids::Mode;
use futures_util::TryStreamExt;
use tokio_postgres::Client;

use super::url::ServerUrl;
use super::{Database, SourceError, Take};
use crate::feed::Transactions;
use connect::Server;
use replication::Replication;
use table::Table;

const TRANSACTION_LOOK: Duration = Duration::from_millis(20);
const TRANSACTION_WARNING: Duration = Duration::from_secs(10);

pub(super) struct Postgres {
    server: Server,
    table: String,
    column: String,
    key_type: KeyType,
    is_followed: bool,
}

impl Postgres {
    pub(super) fn new(url: ServerUrl, database: &Database<'_>) -> Result<Postgres, String> {
        Ok(Postgres {
            server: Server::new(url, database)?,
            table: database.table.to_owned(),
            column: database.column.to_owned(),
            key_type: database.key_type,
            is_followed: database.mode == Mode::Follow,
        })
    }

    pub(super) async fn count(&self) -> Result<u64, SourceError> {
        let client = self.server.client().await?;
        let table = Table::inspect(&client, self).await?;
        let sql = format!("SELECT count({}) FROM {}", table.quoted_column(), table.name);
        Ok(client.query_one(&sql, &[]).await?.get::<_, i64>(0) as u64)
    }

    pub(super) async fn scan(&self, take: Take<'_>) -> Result<(), SourceError> {
        let client = self.server.client().await?;
        let table = Table::inspect(&client, self).await?;
        if self.is_followed {
            // A commit that waits for a standby is streamed before a plain snapshot can see it.
            // A new slot's snapshot sees all that was streamed before the slot was made.
            let mut replication = Replication::connect(&self.server).await?;
            let snapshot = replication.export_snapshot().await?.replace('\'', "''");
            let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
            client
                .batch_execute(&format!("{begin}; SET TRANSACTION SNAPSHOT '{snapshot}'"))
                .await?;
            replication.close().await;
        } else {
            await_transactions(&client, &table).await?;
        }
        let sql = format!("SELECT {}::text FROM {}", table.quoted_column(), table.name);
        let mut rows = pin!(client.query_raw(&sql, [0; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            if let Some(id) = row.try_get::<_, Option<&str>>(0)? {
                take(id.as_bytes())?;
            }
        }
        if self.is_followed {
            client.batch_execute("COMMIT").await?;
        }
        // A table that was rewritten after the snapshot scans as empty.
        table.check_unchanged(&client).await
    }
}

/// Waits for the transactions that are writing to the table now, as `CREATE INDEX CONCURRENTLY`
/// does. Those that only touch other tables delay nothing.
async fn await_transactions(client: &Client, table: &Table) -> Result<(), SourceError> {
    const WRITERS: &str = "
        SELECT DISTINCT virtualtransaction, pid FROM pg_locks
        WHERE mode = 'RowExclusiveLock' AND granted AND relation = ANY($1)
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let writers = async || {
        let rows = client.query(WRITERS, &[&table.relations]).await?;
        let writers = rows.iter().map(|row| (row.get(0), row.get(1)));
        Ok::<Vec<(String, Option<i32>)>, SourceError>(writers.collect())
    };
    let mut open = Transactions::new(writers().await?);
    let mut warn_at = Some(Instant::now() + TRANSACTION_WARNING);
    while let Some((_, pid)) = open.awaited() {
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            let whose = pid.map_or("a prepared one".to_owned(), |pid| format!("process {pid}"));
            tracing::warn!("{}: the scan waits for an open transaction: {whose}", table.name);
        }
        tokio::time::sleep(TRANSACTION_LOOK).await;
        open.look(&writers().await?);
    }
    Ok(())
}
