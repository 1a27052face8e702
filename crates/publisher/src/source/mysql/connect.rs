//! Connects to the server as its URL says, and runs queries that have a time limit.

use std::time::Duration;

use forestall_setup::read_certificates;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Error, OptsBuilder, SslOpts, Value};
use rustls::RootCertStore;
use tokio::time::timeout;

use crate::source::url::{PASSWORD_ADVICE, ServerUrl, is_loopback, password};
use crate::source::{Database, SourceError};

pub(super) const URL_ADVICE: &str =
    "write mysql://USER@HOST:PORT/DATABASE, or mysql://USER@localhost/DATABASE?socket=PATH";
const PORT: u16 = 3306;
const TIMEOUT: Duration = Duration::from_secs(30);
/// The protocol's own limit. A binlog event may be larger than the server's `max_allowed_packet`.
const PACKET_BYTES_MAX: usize = 1 << 30;

/// Undoes each default of the server that would change what a query returns, or hold a lock after
/// it. Under `ANSI_QUOTES`, `"name"` in a set's `where` is a column, and never quietly a text.
const SETTINGS: &str = "
    SET NAMES utf8mb4, autocommit = 1, sql_mode = 'ANSI_QUOTES', sql_quote_show_create = 1,
        sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, wait_timeout = 28800";

pub(super) struct Connector {
    options: OptsBuilder,
    /// Whether a server without TLS will do.
    is_tls_optional: bool,
}

pub(super) struct Session {
    pub(super) connection: Conn,
    pub(super) is_mariadb: bool,
}

/// A row of a result. A column that is missing or null reads as empty.
pub(super) struct Row(mysql_async::Row);

impl Connector {
    pub(super) fn new(mut url: ServerUrl, database: &Database<'_>) -> Result<Connector, String> {
        let socket = url.take("socket").map(|path| database.base.join(path).display().to_string());
        let (host, port) = match &url.hosts[..] {
            [only] => only.clone(),
            [] if socket.is_some() => ("localhost".to_owned(), None),
            _ => return Err(URL_ADVICE.to_owned()),
        };
        let user = url.user.clone().ok_or(URL_ADVICE)?;
        let mode = url.take("ssl-mode").map(|mode| mode.to_ascii_uppercase());
        let authority = url.take("ssl-ca");
        url.finish("socket, ssl-mode and ssl-ca")?;

        let tls = match mode.as_deref() {
            Some("DISABLED") => None,
            None if is_loopback(&host) && authority.is_none() => None,
            Some("PREFERRED" | "REQUIRED") if authority.is_none() => {
                Some(SslOpts::default().with_danger_accept_invalid_certs(true))
            }
            None | Some("PREFERRED" | "REQUIRED" | "VERIFY_CA" | "VERIFY_IDENTITY") => {
                Some(verifying_tls(authority.as_deref(), database)?)
            }
            Some(_) => {
                let modes = "VERIFY_IDENTITY, VERIFY_CA, REQUIRED, PREFERRED or DISABLED";
                return Err(format!("`ssl-mode` must be {modes}"));
            }
        };
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(port.unwrap_or(PORT))
            .ssl_opts(if socket.is_some() { None } else { tls })
            .socket(socket)
            // Otherwise the driver would switch to the Unix socket that the server names, on this
            // machine.
            .prefer_socket(false)
            .max_allowed_packet(Some(PACKET_BYTES_MAX))
            .user(Some(user))
            .pass(password(database, Some("MYSQL_PWD"))?);
        let is_tls_optional = mode.as_deref() == Some("PREFERRED") && authority.is_none();
        Ok(Connector { options, is_tls_optional })
    }

    pub(super) async fn connect(&self) -> Result<Session, SourceError> {
        let connect = async {
            match Conn::new(self.options.clone()).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.is_tls_optional =>
                {
                    Conn::new(self.options.clone().ssl_opts(None)).await
                }
                outcome => outcome,
            }
        };
        let mut session = Session { connection: with_timeout(connect).await?, is_mariadb: false };
        session.query(SETTINGS).await?;
        let version = session.query("SELECT VERSION() AS version").await?;
        session.is_mariadb = version.iter().any(|row| row.text("version").contains("MariaDB"));
        let oldest = if session.is_mariadb { (10, 5, 9) } else { (8, 0, 22) };
        if session.connection.server_version() < oldest {
            let why = "this server is too old; upgrade it to MySQL 8.0.22 or MariaDB 10.5.9";
            return Err(SourceError::Config(why.to_owned()));
        }
        Ok(session)
    }
}

impl Session {
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Row>, SourceError> {
        let rows: Vec<mysql_async::Row> = with_timeout(self.connection.query(sql)).await?;
        Ok(rows.into_iter().map(Row).collect())
    }
}

impl Row {
    pub(super) fn bytes(&self, column: &str) -> &[u8] {
        let index = self.0.columns_ref().iter().position(|it| it.name_ref() == column.as_bytes());
        match index.and_then(|index| self.0.as_ref(index)) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }

    pub(super) fn text(&self, column: &str) -> String {
        String::from_utf8_lossy(self.bytes(column)).into_owned()
    }
}

/// Bytes as a literal that no `sql_mode` reads differently.
pub(super) fn hex_literal(bytes: &[u8]) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("X'{digits}'")
}

/// Runs a driver call with a timeout, and classifies its error.
pub(super) async fn with_timeout<T>(
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, SourceError> {
    match timeout(TIMEOUT, work).await {
        Ok(outcome) => outcome.map_err(classify_error),
        Err(_) => Err(SourceError::Transient(format!("the server was silent for {TIMEOUT:?}"))),
    }
}

/// Trusts the authority in the named file, or else the system's.
fn verifying_tls(authority: Option<&str>, database: &Database<'_>) -> Result<SslOpts, String> {
    let mut roots = match authority {
        Some(path) => read_certificates(&database.base.join(path))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    // The driver fails on any that it cannot parse.
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    if roots.is_empty() {
        return Err("no authority is trusted; name a PEM file with ?ssl-ca=".to_owned());
    }
    let roots = roots.iter().map(|root| root.to_vec().into()).collect();
    Ok(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots))
}

fn classify_error(error: Error) -> SourceError {
    let wrong = |what: &str, advice: &str| SourceError::Config(format!("{what}; {advice}"));
    match &error {
        Error::Server(server) => match server.code {
            1045 | 1698 => {
                wrong(&server.message, &format!("check the user, and {PASSWORD_ADVICE}"))
            }
            1044 | 1142 | 1143 => wrong(&server.message, "GRANT SELECT on the table to this user"),
            1227 => wrong(&server.message, "GRANT that to this user, ON *.*"),
            1054 | 1064 | 1267 => wrong(&server.message, "check `where`"),
            3159 => wrong(&server.message, "add ?ssl-mode=VERIFY_IDENTITY"),
            _ => SourceError::Transient(server.message.clone()),
        },
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            wrong("the server offers no TLS", "turn it on there, or add ?ssl-mode=DISABLED")
        }
        Error::Driver(DriverError::UnknownAuthPlugin { .. }) => wrong(
            &error.to_string(),
            "give the user caching_sha2_password or mysql_native_password",
        ),
        _ if error.to_string().contains("certificate") => wrong(
            &error.to_string(),
            "name the authority's PEM file with ?ssl-ca=, and the host as the certificate does",
        ),
        _ => SourceError::Transient(error.to_string()),
    }
}
