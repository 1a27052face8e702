//! A column of a PostgreSQL table: scanned, and followed through a temporary logical slot.

mod changes;
mod cleanup;
mod connect;
mod follow;
#[cfg(feature = "fuzzing")]
pub(super) mod fuzzing;
mod options;
mod replication;
mod scan;
mod table;

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use forestall_filter::KeyType;
use tokio_postgres::Client;

use super::url::ServerUrl;
use super::{Condition, Database, IdSink, SourceError};
use crate::feed::OpenTransactions;
use connect::{Connector, Query};
use replication::Replication;
use table::Table;

const TRANSACTION_POLL_INTERVAL: Duration = Duration::from_millis(20);
const TRANSACTION_WARNING: Duration = Duration::from_secs(10);

pub(super) struct Postgres {
    connector: Connector,
    table: String,
    column: String,
    condition: Option<Condition>,
    key_type: KeyType,
    is_followed: AtomicBool,
    long_lock_warning: Once,
    publication_warning: Once,
}

impl Postgres {
    pub(super) fn new(url: ServerUrl, database: &Database<'_>) -> Result<Postgres, String> {
        Ok(Postgres {
            connector: Connector::new(url, database)?,
            table: database.table.to_owned(),
            column: database.column.to_owned(),
            condition: database.condition.cloned(),
            key_type: database.key_type,
            is_followed: AtomicBool::new(false),
            long_lock_warning: Once::new(),
            publication_warning: Once::new(),
        })
    }

    pub(super) async fn scan(&self, take: IdSink<'_>) -> Result<(), SourceError> {
        let client = self.connector.client().await?;
        let is_followed = self.is_followed.load(Relaxed);
        let table = Table::inspect(&client, self, is_followed).await?;
        self.drop_old_publication(&client, &table).await?;
        if is_followed {
            // A commit that waits for a standby is streamed before a plain snapshot can see it.
            // A new slot's snapshot sees all that was streamed before the slot was made.
            let mut replication = Replication::connect(&self.connector).await?;
            scan::begin(&client, Some(&replication.export_snapshot().await?)).await?;
            replication.close().await;
        } else {
            await_transactions(&client, &table).await?;
            scan::begin(&client, None).await?;
        }
        scan::read(&client, &table, &self.long_lock_warning, take).await?;
        // A table that was rewritten after the snapshot scans as empty.
        table.check_unchanged(&client).await
    }

    async fn drop_old_publication(
        &self,
        client: &Client,
        table: &Table,
    ) -> Result<(), SourceError> {
        match cleanup::drop_publications(client, &table.relations).await {
            Ok(names) => {
                names.iter().for_each(|name| tracing::info!("dropped the publication {name}"))
            }
            Err(SourceError::Config(why)) => self.publication_warning.call_once(|| {
                tracing::warn!("an earlier release's publication can make updates fail: {why}");
            }),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Removes all that any release has made in the database, and says what that was.
    pub(super) async fn clean_up(&self) -> Result<Vec<String>, SourceError> {
        let names = cleanup::drop_publications(&self.connector.client().await?, &[]).await?;
        Ok(names.iter().map(|name| format!("the publication {name}")).collect())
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
        let rows = Query::new(WRITERS).oids(&table.relations).all(client).await?;
        let writers = rows.iter().map(|row| (row.get(0), row.get(1)));
        Ok::<Vec<(String, Option<i32>)>, SourceError>(writers.collect())
    };
    let mut open = OpenTransactions::new(writers().await?);
    let mut warn_at = Some(Instant::now() + TRANSACTION_WARNING);
    while let Some((_, pid)) = open.awaited() {
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            let whose = pid.map_or("a prepared one".to_owned(), |pid| format!("process {pid}"));
            tracing::warn!("{}: the scan waits for an open transaction: {whose}", table.name);
        }
        tokio::time::sleep(TRANSACTION_POLL_INTERVAL).await;
        open.update(&writers().await?);
    }
    Ok(())
}
