//! One of an origin's servers, and how a connection to it is opened.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forestall_policy::Time;
use forestall_tcp::Tcp;
use forestall_tls::ClientBuilder;
use http::StatusCode;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use twox_hash::XxHash3_64;

use super::failure::Failure;
use super::health::Health;
use super::pool::SharedState;
use super::status::{ProblemKind, Status};
use crate::config::origins::OriginSettings;
use crate::config::{OriginUrl, Protocol, ServerAddress};
use crate::error::StartError;
use crate::metrics::{CoarseHistogram, Counters};
use crate::wire::{Socket, Stream};

/// So many bad or late responses in a row mark a server as down. One refused connection does too.
const FAILURES_MAX: u32 = 3;
/// How long an address may stay silent while its name has others to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Debug)]
pub(super) struct Server {
    pub(super) url: OriginUrl,
    pub(super) is_backup: bool,
    /// The same on every edge, so that all of them agree on a URL's server and on a sticky cookie's.
    pub(super) id: u64,
    pub(super) weight: u64,
    pub(super) health: Health,
    pub(super) status: Status,
    /// One for each worker.
    pub(super) pool_states: Box<[Arc<SharedState>]>,
    /// The times to its responses' heads, also one for each worker.
    pub(super) latencies: Box<[CoarseHistogram]>,
    pub(super) tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// What its name last resolved to. These are used while it cannot be resolved.
    pub(super) addresses: Mutex<Vec<SocketAddr>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Primary { weight: u16 },
    Backup,
}

impl Server {
    pub(super) fn new(
        url: &OriginUrl,
        role: Role,
        settings: &OriginSettings,
        tls_config: Option<&Arc<ClientConfig>>,
        workers: usize,
    ) -> Result<Server, StartError> {
        let secure = |host: &String| {
            // Certificates seldom name an address.
            let chosen = settings.host.as_ref().filter(|_| host.parse::<IpAddr>().is_ok());
            let name = chosen.map_or(host.as_str(), |chosen| chosen.name()).to_owned();
            let name = ServerName::try_from(name).map_err(|error| error.to_string())?;
            Ok((Arc::clone(tls_config.ok_or("no certificate is trusted")?), name))
        };
        let tls = match &url.address {
            ServerAddress::Tcp { is_secure: true, host, .. } => {
                Some(secure(host).map_err(|why| StartError::Tls(url.to_string(), why))?)
            }
            _ => None,
        };
        Ok(Server {
            url: url.clone(),
            is_backup: role == Role::Backup,
            weight: if let Role::Primary { weight } = role { weight.into() } else { 1 },
            id: XxHash3_64::oneshot(url.to_string().as_bytes()),
            health: Health::new(settings.health.is_some()),
            status: Status::new(url.to_string()),
            pool_states: (0..workers).map(|_| Arc::default()).collect(),
            latencies: (0..workers).map(|_| CoarseHistogram::default()).collect(),
            tls,
            addresses: Mutex::default(),
        })
    }

    pub(super) async fn connect(&self) -> io::Result<Socket> {
        let stream = if let ServerAddress::Unix(path) = &self.url.address {
            Stream::Unix(Tcp::connect_unix(path)?)
        } else {
            let stream = Box::pin(self.connect_tcp()).await?;
            match &self.tls {
                None => Stream::Plain(stream),
                Some((config, name)) => {
                    let connector = TlsConnector::from(Arc::clone(config));
                    let stream = Box::pin(connector.connect(name.clone(), stream)).await?;
                    Stream::Tls(Box::new(stream.into()))
                }
            }
        };
        let mut socket = Socket::new(stream, Rc::default());
        // FastCGI connections are short, and a normal close would tie up a port for a minute.
        socket.resets_on_drop = self.url.protocol == Protocol::FastCgi;
        Ok(socket)
    }

    /// FastCGI and uWSGI connect for each request, so they ask DNS only if the last answer fails.
    async fn connect_tcp(&self) -> io::Result<Tcp> {
        if self.url.protocol != Protocol::Http {
            let known = self.addresses.lock().clone();
            if let Ok(stream) = connect_to_any(known).await {
                return Ok(stream);
            }
        }
        connect_to_any(self.resolve().await?).await
    }

    /// Weighted rendezvous hashing: a server that comes or goes moves only its own share of the requests.
    pub(super) fn rank_for(&self, affinity: u64) -> u64 {
        let hash = XxHash3_64::oneshot_with_seed(self.id, &affinity.to_le_bytes());
        let uniform = (hash >> 11) as f64 / (1u64 << 53) as f64;
        // The bits of positive numbers are in the same order as the numbers.
        (-(-uniform).ln_1p() / self.weight as f64).to_bits()
    }

    #[inline]
    pub(super) fn record_response(&self, status: StatusCode, now: Time, counters: &Counters) {
        self.health.count_success();
        if !self.health.is_up() && !self.health.has_check {
            self.health.mark_up();
        }
        if self.health.is_up() {
            self.status.clear_problem();
        }
        self.status.record_response(status, now, counters);
    }

    pub(super) fn record_failure(&self, failure: Failure, cause: impl Display, now: Time) {
        let failures = self.health.count_failure();
        let kind = if failure.is_before_sending() {
            ProblemKind::Unreachable
        } else if failures >= FAILURES_MAX {
            ProblemKind::Failing
        } else {
            ProblemKind::FailedRequest
        };
        if kind != ProblemKind::FailedRequest {
            self.health.mark_down(now);
        }
        self.status.record_problem(kind, format!("{failure}: {cause}"));
    }

    /// Its addresses, those of the preferred family first. If they have changed, the pooled
    /// connections are retired.
    pub(super) async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let ServerAddress::Tcp { host, port, .. } = &self.url.address else {
            return Ok(Vec::new());
        };
        let found = lookup_host((host.as_str(), *port)).await;
        let mut known = self.addresses.lock();
        match found {
            Ok(found) => {
                let before = std::mem::replace(&mut *known, found.collect());
                let is_same = before.len() == known.len()
                    && before.iter().all(|address| known.contains(address));
                if !before.is_empty() && !is_same {
                    for pool in &self.pool_states {
                        pool.generation.fetch_add(1, Relaxed);
                    }
                }
            }
            Err(error) if known.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(known.clone())
    }
}

/// Begins anywhere in the preferred family, so that a name's addresses share the load.
async fn connect_to_any(mut addresses: Vec<SocketAddr>) -> io::Result<Tcp> {
    let preferred = addresses.first().map(SocketAddr::is_ipv4);
    fastrand::shuffle(&mut addresses);
    addresses.sort_by_key(|address| Some(address.is_ipv4()) != preferred);
    let last = addresses.pop().ok_or_else(|| io::Error::other("its name has no address"))?;
    for address in addresses {
        if let Ok(Ok(stream)) = timeout(ADDRESS_TIMEOUT, Tcp::connect(address)).await {
            return Ok(stream);
        }
    }
    Tcp::connect(last).await
}

/// Trusts the certificates in `ca`, or else the system's.
pub(super) fn tls_config(
    ca: Option<Vec<CertificateDer<'static>>>,
) -> Result<Arc<ClientConfig>, String> {
    let config = ClientBuilder::new(ca).alpn(&[b"http/1.1"]).build();
    config.map(Arc::new).map_err(|error| format!("{error}, or set `origin_ca` on the route"))
}
