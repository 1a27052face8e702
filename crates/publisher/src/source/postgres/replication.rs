//! A replication connection, which `tokio-postgres` cannot make. Its slots are temporary, so the
//! server keeps no WAL for a publisher that has died.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use forestall_ids::protocol::random;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::connect::{Connector, Socket, TIMEOUT, classify_error, needs_password};
use crate::source::SourceError;

/// A server that is decoding a large transaction still sends a keepalive twice a minute.
const SILENCE_MAX: Duration = Duration::from_secs(90);
const READ_BYTES: usize = 64 << 10;
const COPY_BOTH_RESPONSE: u8 = b'W';

pub(super) struct Replication {
    socket: Box<dyn Socket>,
    input: BytesMut,
    output: BytesMut,
    /// How far into the WAL the stream has come.
    position: u64,
}

/// A message from the server.
enum Received {
    Message(Message),
    /// `CopyBothResponse`, for which the library has no type.
    StreamStart,
}

impl Replication {
    pub(super) async fn connect(connector: &Connector) -> Result<Replication, SourceError> {
        let mut replication = Replication::over(connector.host().socket().await?);
        timeout(TIMEOUT, replication.log_in(connector)).await.map_err(io::Error::from)??;
        // Making a slot takes a transaction. Servers before 17 refuse this setting at the note.
        replication.send("SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'").await?;
        while !matches!(replication.receive().await?, Received::Message(Message::ReadyForQuery(_)))
        {
        }
        Ok(replication)
    }

    pub(super) fn over(socket: Box<dyn Socket>) -> Replication {
        Replication { socket, input: BytesMut::new(), output: BytesMut::new(), position: 0 }
    }

    async fn log_in(&mut self, connector: &Connector) -> Result<(), SourceError> {
        let parameters = [
            ("user", connector.options.user.as_str()),
            ("database", &connector.options.database),
            ("replication", "database"),
            // Never the user's, which `synchronous_standby_names` might list.
            ("application_name", "forestall"),
            ("client_encoding", "UTF8"),
            // The plugin must quote names as we do when we look for them.
            ("quote_all_identifiers", "on"),
            ("statement_timeout", "0"),
            ("idle_in_transaction_session_timeout", "0"),
        ];
        frontend::startup_message(parameters, &mut self.output)?;
        let password =
            || connector.host().password.as_deref().map(str::as_bytes).ok_or_else(needs_password);
        let mut scram = None;
        loop {
            self.flush().await?;
            let Received::Message(message) = self.receive().await? else { continue };
            match (message, &mut scram) {
                (Message::AuthenticationCleartextPassword, None) => {
                    frontend::password_message(password()?, &mut self.output)?;
                }
                (Message::AuthenticationMd5Password(body), None) => {
                    let hash =
                        md5_hash(connector.options.user.as_bytes(), password()?, body.salt());
                    frontend::password_message(hash.as_bytes(), &mut self.output)?;
                }
                (Message::AuthenticationSasl(_), None) => {
                    let first =
                        scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    frontend::sasl_initial_response(
                        SCRAM_SHA_256,
                        first.message(),
                        &mut self.output,
                    )?;
                }
                (Message::AuthenticationSaslContinue(body), Some(scram)) => {
                    scram.update(body.data())?;
                    frontend::sasl_response(scram.message(), &mut self.output)?;
                }
                (Message::AuthenticationSaslFinal(body), Some(scram)) => {
                    scram.finish(body.data())?
                }
                (Message::ReadyForQuery(_), _) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Names a snapshot that can be adopted until this connection is next used or closed.
    /// Like every new slot, it waits for the transactions that are open.
    pub(super) async fn export_snapshot(&mut self) -> Result<String, SourceError> {
        let (_, row) = self.create_slot("EXPORT_SNAPSHOT").await?;
        row.into_iter()
            .nth(2)
            .ok_or_else(|| SourceError::Transient("the slot has no snapshot".into()))
    }

    /// Starts to stream the commits from now on, and returns the slot's name.
    pub(super) async fn start(&mut self) -> Result<String, SourceError> {
        let (slot, _) = self.create_slot("NOEXPORT_SNAPSHOT").await?;
        let options = r#""include-xids" '0', "skip-empty-xacts" '1'"#;
        self.send(&format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")).await?;
        while !matches!(self.receive().await?, Received::StreamStart) {}
        Ok(slot)
    }

    async fn create_slot(&mut self, option: &str) -> Result<(String, Vec<String>), SourceError> {
        let slot = format!("forestall_{:016x}", random());
        self.send(&format!(
            "CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL test_decoding {option}"
        ))
        .await?;
        let mut row = Vec::new();
        loop {
            let Ok(message) = timeout(TIMEOUT, self.receive()).await else {
                tracing::warn!("a new slot waits for a long transaction; see pg_stat_activity");
                continue;
            };
            match message? {
                Received::Message(Message::DataRow(body)) => {
                    let text = |range| String::from_utf8_lossy(&body.buffer()[range]).into_owned();
                    row = body.ranges().map(|range| Ok(text(range.unwrap_or(0..0)))).collect()?;
                }
                Received::Message(Message::ReadyForQuery(_)) => return Ok((slot, row)),
                _ => {}
            }
        }
    }

    /// The plugin's next line.
    pub(super) async fn next(&mut self) -> Result<Bytes, SourceError> {
        loop {
            let message = timeout(SILENCE_MAX, self.receive()).await.map_err(io::Error::from)??;
            let mut data = match message {
                Received::Message(Message::CopyData(body)) => body.into_bytes(),
                Received::Message(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => {
                    continue;
                }
                _ => {
                    return Err(SourceError::Transient(
                        "the server ended the change stream".into(),
                    ));
                }
            };
            match data[..] {
                // Its position, the WAL's end and the time come before the message.
                [b'w', ..] if data.len() > 25 => {
                    self.position = self.position.max((&data[1..]).get_u64());
                    return Ok(data.split_off(25));
                }
                [b'k', .., wants_reply] if data.len() == 18 => {
                    self.position = self.position.max((&data[1..]).get_u64());
                    if wants_reply == 1 {
                        self.acknowledge().await?;
                    }
                }
                _ => {
                    return Err(SourceError::Transient(
                        "the change stream is not understood".into(),
                    ));
                }
            }
        }
    }

    /// Lets the server drop the WAL that we have seen.
    pub(super) async fn acknowledge(&mut self) -> Result<(), SourceError> {
        let mut status = vec![b'r'];
        // The written, flushed and applied positions; then a zero timestamp, and no reply
        // requested.
        for field in [self.position, self.position, self.position, 0] {
            status.put_u64(field);
        }
        status.push(0);
        frontend::CopyData::new(&status[..])?.write(&mut self.output);
        self.flush().await
    }

    /// Sends Terminate, so that the server logs no unexpected disconnect.
    pub(super) async fn close(mut self) {
        frontend::terminate(&mut self.output);
        let _ = self.flush().await;
    }

    async fn send(&mut self, command: &str) -> Result<(), SourceError> {
        frontend::query(command, &mut self.output)?;
        self.flush().await
    }

    async fn flush(&mut self) -> Result<(), SourceError> {
        self.socket.write_all_buf(&mut self.output).await?;
        Ok(self.socket.flush().await?)
    }

    /// Reads the next message. An `ErrorResponse` becomes an error.
    async fn receive(&mut self) -> Result<Received, SourceError> {
        loop {
            match Header::parse(&self.input)? {
                Some(header) if header.tag() == COPY_BOTH_RESPONSE => {
                    if self.input.len() > header.len() as usize {
                        self.input.advance(1 + header.len() as usize);
                        return Ok(Received::StreamStart);
                    }
                }
                _ => match Message::parse(&mut self.input)? {
                    Some(Message::ErrorResponse(body)) => return Err(server_error(&body)?),
                    Some(message) => return Ok(Received::Message(message)),
                    None => {}
                },
            }
            self.input.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(SourceError::Transient(
                    "the server closed the change stream".to_owned(),
                ));
            }
        }
    }
}

fn server_error(body: &ErrorResponseBody) -> io::Result<SourceError> {
    let field = |kind: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == kind))?;
        io::Result::Ok(found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()))
    };
    Ok(classify_error(&field(b'C')?.unwrap_or_default(), &field(b'M')?.unwrap_or_default()))
}
