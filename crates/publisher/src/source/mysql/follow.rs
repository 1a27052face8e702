//! Follows the binlog as a replica would, and asks the server for its end to learn how current it is.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use forestall_ids::protocol::clock;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use mysql_async::binlog::events::Event;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use tokio::sync::watch;

use super::Mysql;
use super::connect::{Session, with_timeout};
use super::events::{BinlogDecoder, unreadable};
use super::server::{self, BinlogPosition};
use super::table::Table;
use crate::set::Set;
use crate::source::SourceError;
use crate::spelling::canonicalize;

/// The server ends the stream of any other reader with our server id. Ours is made of this and the
/// connection's id, so no two publishers share one, and it is far from those that replicas are given.
const SERVER_ID_PREFIX: u32 = 0xF000_0000;

/// With an event each second, either side notices that the other has gone. The capability makes
/// MariaDB send its own events as they are.
const STREAM_SETTINGS: &str = "
    SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000,
        @mariadb_slave_capability = 4";

type StreamEnd = Result<Infallible, SourceError>;

impl Mysql {
    /// Opens the stream. The future feeds `set` with every later commit, until it fails.
    pub(in crate::source) async fn follow(
        &self,
        set: Arc<Set>,
    ) -> Result<BoxFuture<'static, SourceError>, SourceError> {
        let mut session = self.connector.connect().await?;
        server::check_standalone(&mut session).await?;
        server::check_primary(&mut session).await?;
        server::check_binlog(&mut session).await?;
        // Before the table is inspected, so that any later change to it is in the stream.
        let (file_name, position) = server::binlog_end(&mut session).await?;
        let table = Table::inspect(&mut session, self).await?;
        table.check_followable(&mut session, self.condition.as_ref()).await?;
        let folding = server::variables(&mut session, &["lower_case_table_names"]).await?;
        let folds_names = folding.values().any(|value| value != "0");
        let decoder = BinlogDecoder { table, folds_names, position };
        let stream = open_stream(self.connector.connect().await?, &file_name, position).await?;

        let (applied, watched) = watch::channel(position);
        let following = async move {
            let Err(error) = tokio::select! {
                ended = send_heartbeats(session, watched, &set) => ended,
                ended = read(stream, decoder, applied, &set) => ended,
            };
            error
        };
        // The driver panics on some malformed events. That must end the stream like any error.
        let caught = AssertUnwindSafe(following).catch_unwind();
        Ok(caught
            .map(|ended| ended.unwrap_or_else(|_| unreadable("an event is malformed")))
            .boxed())
    }
}

async fn open_stream(
    mut session: Session,
    file_name: &str,
    position: BinlogPosition,
) -> Result<BinlogStream, SourceError> {
    if u32::try_from(position.offset).is_err() {
        return Err(unreadable("its file is past 4 GiB, and has yet to be rotated"));
    }
    session.query(STREAM_SETTINGS).await?;
    let request = BinlogStreamRequest::new(SERVER_ID_PREFIX | session.connection.id())
        .with_filename(file_name.as_bytes())
        .with_pos(position.offset);
    let open = async {
        let mut stream = with_timeout(session.connection.get_binlog_stream(request)).await?;
        // The first event only repeats the position, but a refusal comes in its place.
        next_event(&mut stream).await?;
        Ok(stream)
    };
    open.await.map_err(|error| match error {
        // The server words this as it does a wrong password, though we have just logged in.
        SourceError::Config(_) => SourceError::Config(
            "this user may not read the binlog; GRANT REPLICATION SLAVE ON *.* to it".to_owned(),
        ),
        other => other,
    })
}

/// Asks for the binlog's end. Once the stream is applied up to there, it has every commit from
/// before the query.
async fn send_heartbeats(
    mut session: Session,
    mut applied: watch::Receiver<BinlogPosition>,
    set: &Set,
) -> StreamEnd {
    loop {
        let sent = set.feed().send_heartbeat(clock::now());
        let applied_before = *applied.borrow();
        let (_, end) = server::binlog_end(&mut session).await?;
        if end < applied_before {
            return Err(SourceError::Transient("the binlog was reset".to_owned()));
        }
        // A server that has become a replica gets rows that its own binlog may lack.
        server::check_primary(&mut session).await?;
        applied.wait_for(|applied| *applied >= end).await.map_err(|_| SourceError::Cancelled)?;
        set.change(|feed, now| feed.receive_heartbeat(sent.as_bytes(), now));
        set.await_next_check(set.heartbeat_interval()).await;
    }
}

async fn read(
    mut stream: BinlogStream,
    mut decoder: BinlogDecoder,
    applied: watch::Sender<BinlogPosition>,
    set: &Set,
) -> StreamEnd {
    loop {
        let event = next_event(&mut stream).await?;
        let ids = decoder.decode(&event, &stream)?;
        if !ids.is_empty() {
            // No reader calls an id of another type absent, and a scan reports it.
            let keys =
                ids.iter().filter_map(|id| canonicalize(set.settings.terms.key_type, id).ok());
            let keys: Vec<_> = keys.collect();
            set.change(|feed, _| feed.add(&keys));
        }
        applied.send_replace(decoder.position);
        // A backlog is decoded from memory, which would keep the runtime's other tasks waiting.
        tokio::task::coop::consume_budget().await;
    }
}

async fn next_event(stream: &mut BinlogStream) -> Result<Event, SourceError> {
    let event = with_timeout(stream.try_next()).await?;
    event.ok_or_else(|| SourceError::Transient("the server ended the binlog stream".to_owned()))
}
