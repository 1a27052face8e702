//! Follows a table's changes, and sends heartbeats through the database to learn how current it is.

use std::sync::Arc;
use std::time::Duration;

use forestall_ids::protocol::clock;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::Postgres;
use super::changes::{Change, Decoder};
use super::connect::PATIENCE;
use super::replication::Replication;
use super::table::Table;
use crate::set::Set;
use crate::source::{SourceError, quote};
use crate::spelling::spell;

const BEATS_PER_BOUND: u32 = 8;
const BEAT_PAUSE_MAX: Duration = Duration::from_secs(1);
const KEYS_PER_LOCK: usize = 1024;

const SERVER: &str = "
    SELECT current_setting('server_version_num')::int, current_setting('wal_level'),
           current_setting('synchronous_standby_names')";

/// What would keep each part of the table from being followed.
const PARTS: &str = "
    SELECT c.oid::regclass::text,
        relkind IN ('r', 'p') AND relpersistence = 'p',
        attgenerated = '',
        relkind = 'p' OR relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND indisvalid
            AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attname = $2 WHERE c.oid = ANY($1)";

/// The parts whose inserts and updates the publication does not carry whole, under their own names.
const UNPUBLISHED: &str = "
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY($1) AND relkind = 'r' AND NOT EXISTS (
        SELECT FROM pg_publication_tables t JOIN pg_publication p USING (pubname)
        WHERE pubname = $2 AND schemaname = nspname AND tablename = relname
          AND pubinsert AND pubupdate AND to_jsonb(t) ->> 'rowfilter' IS NULL
          AND coalesce(to_jsonb(t) -> 'attnames' ? $3, true))";

impl Postgres {
    /// Opens the stream. The future feeds `set` with every later commit, until it fails.
    pub(in crate::source) async fn follow(
        &self,
        set: Arc<Set>,
    ) -> Result<BoxFuture<'static, SourceError>, SourceError> {
        let client = self.server.client().await?;
        check_server(&client).await?;
        let table = Table::inspect(&client, self).await?;
        check_parts(&client, &table).await?;
        // Before publishing, so that a user who may not replicate leaves nothing behind.
        let mut replication = Replication::connect(&self.server).await?;
        publish(&client, &table).await?;

        // Publishing changed the shape that heartbeats compare with.
        let table = Table::inspect(&client, self).await?;
        check_parts(&client, &table).await?;
        if let Some(part) = unpublished(&client, &table).await?.first() {
            return Err(SourceError::Wrong(format!(
                "the publication {} leaves out changes to {part}; drop it, and it is made anew",
                table.publication
            )));
        }
        let slot = replication.start(&table.publication).await?;
        let pause = (set.feed().staleness() / BEATS_PER_BOUND).min(BEAT_PAUSE_MAX);
        Ok(async move {
            let Err(error) = tokio::select! {
                ended = beat(&client, &table, &slot, &set, pause) => ended,
                ended = read(&mut replication, &table, &slot, &set) => ended,
            };
            error
        }
        .boxed())
    }
}

type Ended = Result<std::convert::Infallible, SourceError>;

/// Commits arrive in order, so when a heartbeat comes back, all before its sending have come too.
async fn beat(client: &Client, table: &Table, slot: &str, set: &Set, pause: Duration) -> Ended {
    const EMIT: &str = "SELECT pg_logical_emit_message(true, $1::text, $2::text)::text";
    loop {
        let beat = async {
            let sent = set.feed().send_heartbeat(clock::now());
            table.check_unchanged(client).await?;
            Ok::<_, SourceError>(client.execute(EMIT, &[&slot, &sent]).await?)
        };
        timeout(PATIENCE, beat).await.map_err(std::io::Error::from)??;
        sleep(pause).await;
    }
}

async fn read(replication: &mut Replication, table: &Table, slot: &str, set: &Set) -> Ended {
    let (mut decoder, mut keys) = (Decoder::new(&table.relations, &table.column), Vec::new());
    loop {
        let change = decoder.decode(replication.next().await?).ok_or_else(|| table.changed())?;
        let mut heartbeat = None;
        match change {
            Change::Key(id) => {
                let key = spell(set.settings.terms.key_type, &id).map_err(SourceError::Wrong)?;
                keys.push(key.into_owned());
                if keys.len() < KEYS_PER_LOCK {
                    continue;
                }
            }
            Change::Message { prefix, content } if prefix == slot => heartbeat = Some(content),
            Change::Commit => {}
            _ => continue,
        }
        if !keys.is_empty() {
            set.change(|feed, _| feed.add(&keys));
            keys.clear();
        }
        if let Some(sent) = heartbeat {
            set.feed().receive_heartbeat(&sent, clock::now());
            replication.acknowledge().await?;
        }
    }
}

async fn check_server(client: &Client) -> Result<(), SourceError> {
    let row = client.query_one(SERVER, &[]).await?;
    let (version, wal_level, standbys): (i32, &str, &str) = (row.get(0), row.get(1), row.get(2));
    let why = if version < 140_000 {
        "following needs PostgreSQL 14 or later; use the mode scan or strict"
    } else if wal_level != "logical" {
        "following needs wal_level = logical; set that, and restart the server"
    } else if standbys.contains('*') {
        "`synchronous_standby_names` has a *, so the server would take the publisher for a \
         standby that keeps its commits; list the standbys by name"
    } else {
        return Ok(());
    };
    Err(SourceError::Wrong(why.to_owned()))
}

async fn check_parts(client: &Client, table: &Table) -> Result<(), SourceError> {
    for row in client.query(PARTS, &[&table.relations, &table.column]).await? {
        let (part, column): (&str, _) = (row.get(0), &table.column);
        return Err(SourceError::Wrong(match (row.get(1), row.get(2), row.get(3)) {
            (true, true, true) => continue,
            (false, _, _) => {
                format!(
                    "{part} is not a plain, logged table, so it streams nothing; use the mode scan"
                )
            }
            (_, false, _) => {
                format!(
                    "the column {column:?} is generated, so it is not streamed; use the mode scan"
                )
            }
            (_, _, false) => format!(
                "{part} has no replica identity, so publishing it would make its updates fail; \
                 give it a primary key, or run ALTER TABLE {part} REPLICA IDENTITY FULL"
            ),
        }));
    }
    Ok(())
}

async fn unpublished(client: &Client, table: &Table) -> Result<Vec<String>, SourceError> {
    let Table { relations, publication, column, .. } = table;
    let rows = client.query(UNPUBLISHED, &[relations, publication, column]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// Makes the publication, or adds what it lacks, such as a table that took the old one's name.
async fn publish(client: &Client, table: &Table) -> Result<(), SourceError> {
    const EXISTS: &str = "SELECT FROM pg_publication WHERE pubname = $1";
    let (publication, name) = (quote(&table.publication), &table.name);
    let sql = if client.query_opt(EXISTS, &[&table.publication]).await?.is_none() {
        format!(
            "CREATE PUBLICATION {publication} FOR TABLE {name} WITH (publish = 'insert, update')"
        )
    } else {
        let parts = unpublished(client, table).await?;
        if parts.is_empty() {
            return Ok(());
        }
        format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {}", parts.join(", ONLY "))
    };
    let Err(error) = client.batch_execute(&sql).await else { return Ok(()) };
    match error.as_db_error().map(|error| (error.code().code(), error.message())) {
        Some(("42501", message)) => {
            Err(SourceError::Wrong(format!("{message}; have the table's owner run: {sql}")))
        }
        // Another publisher was first, or the table is there with a filter, which is checked next.
        Some(("42710" | "23505", _)) => Ok(()),
        _ => Err(error.into()),
    }
}
