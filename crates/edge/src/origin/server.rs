//! One of an origin's servers, and how a connection to it is opened.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use forestall_tcp::Tcp;
use forestall_tls::ClientBuilder;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use twox_hash::XxHash3_64;

use super::health::Health;
use super::pool::{Pool, Sender};
use super::status::Status;
use crate::StartError;
use crate::config::OriginUrl;
use crate::config::origins::OriginSettings;

/// Room for a great many tags. It also bounds what one read of a body takes.
const HEAD_BYTES_MAX: usize = 256 << 10;
const HEADERS_MAX: usize = 256;
/// How long an address may stay silent while its name has others to try.
const ADDRESS_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Debug)]
pub(super) struct Server {
    pub(super) url: OriginUrl,
    pub(super) is_backup: bool,
    /// The same on every edge, so that all of them hash a URL to one server.
    pub(super) seed: u64,
    pub(super) health: Health,
    pub(super) status: Status,
    /// One for each worker.
    pub(super) pools: Box<[Arc<Pool>]>,
    pub(super) tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// What its name last stood for, which serves while it cannot be resolved.
    pub(super) addresses: Mutex<Vec<SocketAddr>>,
}

impl Server {
    pub(super) fn new(
        url: &OriginUrl,
        is_backup: bool,
        settings: &OriginSettings,
        workers: usize,
    ) -> Result<Server, StartError> {
        let secure = |host: &String| {
            // Certificates seldom name an address.
            let chosen = settings.host.as_ref().filter(|_| host.parse::<IpAddr>().is_ok());
            let name = chosen.map_or(host.as_str(), |chosen| chosen.name()).to_owned();
            let name = ServerName::try_from(name).map_err(|error| error.to_string())?;
            Ok((tls_config(settings.ca.clone())?, name))
        };
        let tls = match url {
            OriginUrl::Tcp { is_secure: true, host, .. } => {
                Some(secure(host).map_err(|why| StartError::Tls(url.to_string(), why))?)
            }
            _ => None,
        };
        Ok(Server {
            url: url.clone(),
            is_backup,
            seed: XxHash3_64::oneshot(url.to_string().as_bytes()),
            health: Health::new(settings.health.is_some()),
            status: Status::default(),
            pools: (0..workers).map(|_| Arc::default()).collect(),
            tls,
            addresses: Mutex::default(),
        })
    }

    pub(super) async fn connect(&self) -> io::Result<Sender> {
        if let OriginUrl::Unix(path) = &self.url {
            return handshake(UnixStream::connect(path).await?).await;
        }
        let stream = Tcp::new(connect_to_any(self.resolve().await?).await?.into_std()?)?;
        match &self.tls {
            None => handshake(stream).await,
            Some((config, name)) => {
                let connector = TlsConnector::from(Arc::clone(config));
                handshake(connector.connect(name.clone(), stream).await?).await
            }
        }
    }

    /// Its addresses, those of the preferred family first.
    pub(super) async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let OriginUrl::Tcp { host, port, .. } = &self.url else { return Ok(Vec::new()) };
        let (found, mut known) = (lookup_host((host.as_str(), *port)).await, self.addresses.lock());
        match found {
            Ok(found) => *known = found.collect(),
            Err(error) if known.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(known.clone())
    }
}

/// Begins anywhere in the preferred family, so that a name's addresses share the load.
async fn connect_to_any(mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let preferred = addresses.first().map(SocketAddr::is_ipv4);
    fastrand::shuffle(&mut addresses);
    addresses.sort_by_key(|address| Some(address.is_ipv4()) != preferred);
    let last = addresses.pop().ok_or_else(|| io::Error::other("its name has no address"))?;
    for address in addresses {
        if let Ok(Ok(stream)) = timeout(ADDRESS_PATIENCE, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<Sender> {
    let mut builder = http1::Builder::new();
    // One buffer costs less than a list of them.
    builder.writev(false).max_buf_size(HEAD_BYTES_MAX).max_headers(HEADERS_MAX);
    // RFC 9112 §5.1 and §5.2 ask a proxy to mend these two.
    builder.allow_spaces_after_header_name_in_responses(true);
    builder.allow_obsolete_multiline_headers_in_responses(true);
    let (sender, connection) =
        builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // Its errors reach whoever waits for the response or its body.
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Trusts the certificates in `ca`, or else the system's.
fn tls_config(ca: Option<Vec<CertificateDer<'static>>>) -> Result<Arc<ClientConfig>, String> {
    let config = ClientBuilder::new(ca).alpn(&[b"http/1.1"]).build();
    config.map(Arc::new).map_err(|error| format!("{error}, or set `origin_ca` on the route"))
}
