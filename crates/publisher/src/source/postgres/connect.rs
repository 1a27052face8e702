//! Connects to a PostgreSQL server, and classifies its errors.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls, Row};
use tokio_rustls::TlsConnector;

use super::options::{Host, Options};
use crate::source::url::{PASSWORD_ADVICE, ServerUrl};
use crate::source::{Database, SourceError};

pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Connector {
    pub(super) options: Options,
    /// The host at which the last session was opened.
    primary: AtomicUsize,
}

/// A statement and its parameters, sent in one round trip and under no name.
pub(super) struct Query<'a> {
    sql: &'a str,
    parameters: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
}

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Connector {
    pub(super) fn new(url: ServerUrl, database: &Database<'_>) -> Result<Connector, String> {
        Ok(Connector { options: Options::new(url, database)?, primary: AtomicUsize::new(0) })
    }

    /// The host that the last [`client`](Self::client) led to.
    pub(super) fn host(&self) -> &Host {
        &self.options.hosts[self.primary.load(Relaxed)]
    }

    /// An ordinary session with the primary, which ends when the client is dropped. It may lead
    /// through a pooler, so no setting or prepared statement may outlast a transaction.
    pub(super) async fn client(&self) -> Result<Client, SourceError> {
        let hosts = &self.options.hosts;
        let first = self.primary.load(Relaxed);
        let mut failures = Vec::new();
        for at in (first..hosts.len()).chain(0..first) {
            match self.client_at(&hosts[at]).await {
                Ok(client) => {
                    self.primary.store(at, Relaxed);
                    return Ok(client);
                }
                Err(error) => failures.push(error),
            }
        }
        // A configuration error is more useful than another host being unreachable.
        let misconfigured =
            failures.iter().position(|error| matches!(error, SourceError::Config(_)));
        Err(failures.swap_remove(misconfigured.unwrap_or(0)))
    }

    async fn client_at(&self, host: &Host) -> Result<Client, SourceError> {
        let Options { user, database, application_name, settings, hosts } = &self.options;
        let mut config = Config::new();
        config.user(user).dbname(database).application_name(application_name);
        if let Some(password) = &host.password {
            config.password(password);
        }
        if let Some(settings) = settings {
            config.options(settings);
        }
        // The socket is secured already.
        let session = config.ssl_mode(SslMode::Disable).connect_raw(host.socket().await?, NoTls);
        let (client, connection) = timeout(TIMEOUT, session).await.map_err(io::Error::from)??;
        tokio::spawn(connection);
        if !Query::new("SELECT pg_is_in_recovery()").one(&client).await?.get::<_, bool>(0) {
            return Ok(client);
        }
        let why = "this server is a standby, which may lack committed rows; name the primary";
        if hosts.len() == 1 {
            Err(SourceError::Config(why.to_owned()))
        } else {
            Err(SourceError::Transient(why.to_owned()))
        }
    }
}

impl Host {
    /// A new connection, with TLS if it is configured.
    pub(super) async fn socket(&self) -> Result<Box<dyn Socket>, SourceError> {
        timeout(TIMEOUT, self.dial()).await.map_err(io::Error::from)?
    }

    async fn dial(&self) -> Result<Box<dyn Socket>, SourceError> {
        if self.name.starts_with('/') {
            let path = format!("{}/.s.PGSQL.{}", self.name, self.port);
            return Ok(Box::new(UnixStream::connect(path).await?));
        }
        let address = self.address.as_deref().unwrap_or(&self.name);
        let mut stream = TcpStream::connect((address, self.port)).await?;
        stream.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(TIMEOUT).with_interval(TIMEOUT / 3);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let mut request = bytes::BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        stream.write_all(&request).await?;
        if stream.read_u8().await? != b'S' {
            if self.is_tls_optional {
                return Ok(Box::new(stream));
            }
            let why = "the server has no TLS; turn it on there, or add ?sslmode=disable";
            return Err(SourceError::Config(why.to_owned()));
        }
        let name = self.name.clone().try_into().map_err(io::Error::other)?;
        match TlsConnector::from(Arc::clone(tls)).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(SourceError::Config(format!(
                    "{error}; check the host, and name its authority's file with ?sslrootcert="
                )))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl<'a> Query<'a> {
    pub(super) fn new(sql: &'a str) -> Query<'a> {
        Query { sql, parameters: Vec::new() }
    }

    pub(super) fn text(mut self, text: &'a str) -> Query<'a> {
        self.parameters.push((Box::new(text), Type::TEXT));
        self
    }

    pub(super) fn bytes(mut self, bytes: &'a [u8]) -> Query<'a> {
        self.parameters.push((Box::new(bytes), Type::BYTEA));
        self
    }

    pub(super) fn oids(mut self, oids: &'a [u32]) -> Query<'a> {
        self.parameters.push((Box::new(oids), Type::OID_ARRAY));
        self
    }

    pub(super) async fn all(self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        let parameters = self.parameters.iter();
        let parameters: Vec<_> = parameters
            .map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()))
            .collect();
        client.query_typed(self.sql, &parameters).await
    }

    pub(super) async fn one(self, client: &Client) -> Result<Row, SourceError> {
        let row = self.all(client).await?.pop();
        row.ok_or_else(|| {
            SourceError::Transient("the catalog changed while it was read".to_owned())
        })
    }
}

/// Classifies a server's error by its SQLSTATE, and adds what to do.
pub(super) fn classify_error(code: &str, message: &str) -> SourceError {
    let advice = match code {
        "28P01" => PASSWORD_ADVICE,
        "28000" => "check the user, and pg_hba.conf",
        "3D000" => "check the URL's path",
        "42501" if message.contains("row-level security") => {
            "a scan must see every row, so run ALTER ROLE … BYPASSRLS for this user"
        }
        "42501" if message.contains("replication") || message.contains("WAL sender") => {
            "run ALTER ROLE … REPLICATION for this user"
        }
        "42501" if message.contains("pg_logical_emit_message") => {
            "following needs it, so GRANT this user EXECUTE on that function"
        }
        "42501" => "GRANT this user USAGE on the schema, and SELECT on the column",
        "58P01" if message.contains("test_decoding") => {
            "following needs this plugin, which is in PostgreSQL's contrib package"
        }
        "53400" => {
            let advice = "each followed set needs two of `max_replication_slots`";
            return SourceError::Transient(format!("{message}; {advice}"));
        }
        _ => return SourceError::Transient(message.to_owned()),
    };
    SourceError::Config(format!("{message}; {advice}"))
}

pub(super) fn needs_password() -> SourceError {
    SourceError::Config(format!("the server wants a password; {PASSWORD_ADVICE}"))
}

impl From<tokio_postgres::Error> for SourceError {
    fn from(error: tokio_postgres::Error) -> SourceError {
        match (error.as_db_error(), error.source().map(ToString::to_string)) {
            (Some(error), _) => classify_error(error.code().code(), error.message()),
            (None, Some(cause)) if cause == "password missing" => needs_password(),
            (None, Some(cause)) => SourceError::Transient(format!("{error}: {cause}")),
            (None, None) => SourceError::Transient(error.to_string()),
        }
    }
}

impl From<io::Error> for SourceError {
    fn from(error: io::Error) -> SourceError {
        SourceError::Transient(error.to_string())
    }
}
