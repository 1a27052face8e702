//! Follows a table's changes, and sends heartbeats through the database to learn how current it is.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_ids::protocol::clock;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;
use tokio_postgres::Client;

use super::Postgres;
use super::changes::{Change, Relation, decode};
use super::connect::{Query, TIMEOUT};
use super::replication::Replication;
use super::table::Table;
use crate::set::Set;
use crate::source::SourceError;
use crate::spelling::canonicalize;

const KEYS_PER_LOCK: usize = 1024;

/// A heartbeat. It waits for no standby.
const EMIT: &str = "
    SELECT set_config('synchronous_commit', 'local', true),
           pg_logical_emit_message(true, $1, $2)::text";

const SERVER: &str = "
    SELECT current_setting('server_version_num')::int, current_setting('wal_level'),
           current_setting('synchronous_standby_names'), current_setting('server_encoding')";

/// For each part of the table: what would keep it from being followed, and how the stream shows it.
const RELATIONS: &str = r#"
    SELECT c.oid::regclass::text,
        relkind IN ('r', 'p') AND relpersistence = 'p',
        attgenerated <> 'v',
        convert_to(format('"%s"."%s"', replace(nspname, '"', '""'), replace(relname, '"', '""')),
                   getdatabaseencoding()),
        convert_to(format('"%s"', replace(attname, '"', '""')), getdatabaseencoding()),
        EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND indisvalid
            AND attnum = ANY (indkey[0:indnkeyatts - 1])
            AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute ON attrelid = c.oid AND attname = $2 WHERE c.oid = ANY($1)"#;

/// The state of an open change stream.
struct ChangeStream {
    client: Client,
    table: Table,
    /// In the order of their names.
    relations: Vec<Relation>,
    /// Whether keys come in another encoding than UTF-8.
    needs_conversion: bool,
    slot: String,
    set: Arc<Set>,
}

impl Postgres {
    /// Opens the stream. The future feeds `set` with every later commit, until it fails.
    pub(in crate::source) async fn follow(
        &self,
        set: Arc<Set>,
    ) -> Result<BoxFuture<'static, SourceError>, SourceError> {
        let client = self.connector.client().await?;
        let encoding = check_server(&client).await?;
        let needs_conversion = !matches!(encoding.as_str(), "UTF8" | "SQL_ASCII");
        let table = Table::inspect(&client, self, true).await?;
        let relations = read_relations(&client, &table).await?;
        let mut replication = Replication::connect(&self.connector).await?;
        let slot = replication.start().await?;
        // An empty heartbeat is ignored. It checks that this user may send heartbeats.
        Query::new(EMIT).text(&slot).text("").one(&client).await?;
        self.is_followed.store(true, Relaxed);

        let stream = ChangeStream { client, table, relations, needs_conversion, slot, set };
        Ok(async move {
            let Err(error) = tokio::select! {
                ended = stream.send_heartbeats() => ended,
                ended = stream.read(&mut replication) => ended,
            };
            error
        }
        .boxed())
    }
}

type StreamEnd = Result<std::convert::Infallible, SourceError>;

impl ChangeStream {
    /// Commits arrive in order, so when a heartbeat comes back, so have all commits from before it
    /// was sent.
    async fn send_heartbeats(&self) -> StreamEnd {
        loop {
            let heartbeat = async {
                let sent = self.set.feed().send_heartbeat(clock::now());
                self.table.check_unchanged(&self.client).await?;
                Query::new(EMIT).text(&self.slot).text(&sent).one(&self.client).await
            };
            timeout(TIMEOUT, heartbeat).await.map_err(std::io::Error::from)??;
            self.set.await_next_check(self.set.heartbeat_interval()).await;
        }
    }

    async fn read(&self, replication: &mut Replication) -> StreamEnd {
        let mut keys = Vec::new();
        loop {
            let line = replication.next().await?;
            let mut heartbeat = None;
            match decode(&line, &self.relations).ok_or_else(|| self.table.changed())? {
                Change::Key(id) => {
                    keys.extend(self.canonical(id).await?);
                    if keys.len() < KEYS_PER_LOCK {
                        continue;
                    }
                }
                Change::Message(prefix, content) if prefix == self.slot.as_bytes() => {
                    heartbeat = Some(content);
                }
                Change::Commit => {}
                _ => continue,
            }
            if !keys.is_empty() {
                self.set.change(|feed, _| feed.add(&keys));
                keys.clear();
            }
            if let Some(sent) = heartbeat {
                self.set.change(|feed, now| feed.receive_heartbeat(sent, now));
                replication.acknowledge().await?;
            }
        }
    }

    /// `None` if it is not of the key type. No reader calls such an id absent, and a scan reports it.
    async fn canonical(&self, mut id: Vec<u8>) -> Result<Option<Vec<u8>>, SourceError> {
        if self.needs_conversion && !id.is_ascii() {
            let convert = Query::new("SELECT convert_from($1, getdatabaseencoding())").bytes(&id);
            id = convert.one(&self.client).await?.get::<_, String>(0).into_bytes();
        }
        Ok(canonicalize(self.set.settings.terms.key_type, &id).ok().map(Into::into))
    }
}

/// Returns the database's encoding.
async fn check_server(client: &Client) -> Result<String, SourceError> {
    let row = Query::new(SERVER).one(client).await?;
    let version: i32 = row.get(0);
    let wal_level: &str = row.get(1);
    let standbys: &str = row.get(2);
    let why = if version < 140_000 {
        "following needs PostgreSQL 14 or later; use the mode scan or strict"
    } else if wal_level != "logical" {
        "following needs wal_level = logical; set that, and restart the server"
    } else if standbys.contains('*') {
        "`synchronous_standby_names` has a *, so the server would take the publisher for a \
         standby that keeps its commits; list the standbys by name"
    } else {
        return Ok(row.get(3));
    };
    Err(SourceError::Config(why.to_owned()))
}

async fn read_relations(client: &Client, table: &Table) -> Result<Vec<Relation>, SourceError> {
    let mut relations = Vec::new();
    for row in Query::new(RELATIONS).oids(&table.relations).text(&table.column).all(client).await? {
        let name: &str = row.get(0);
        if !row.get::<_, bool>(1) {
            return Err(SourceError::Config(format!(
                "{name} is not a plain, logged table, so it streams nothing; use the mode scan"
            )));
        }
        if !row.get::<_, bool>(2) {
            return Err(SourceError::Config(format!(
                "the column {:?} is virtual, so it is not streamed; use the mode scan",
                table.column
            )));
        }
        relations.push(Relation {
            name: row.get(3),
            column: row.get(4),
            has_key_in_identity: row.get(5),
            has_condition: table.condition.is_some(),
        });
    }
    relations.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(relations)
}
