//! An origin's servers, as all workers share them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_metrics::Sample;
use futures_util::future::{OptionFuture, join, join_all};
use rustls::ClientConfig;
use tokio::time::sleep;
use twox_hash::XxHash3_64;

use super::health_check;
use super::server::{Role, Server, tls_config};
use super::status::ProblemKind;
use crate::config::OriginUrl;
use crate::config::origins::{Balance, OriginSettings};
use crate::error::StartError;
use crate::message::Request;
use crate::metrics::CoarseHistogram;
use crate::queue::Queue;

/// Later servers share one histogram of latency, whose `origin` is `other`.
const SERVERS_TIMED_MAX: usize = 200;

/// Kept through a reload that leaves its settings as they are.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) settings: OriginSettings,
    pub(super) servers: Vec<Server>,
    /// Present if it has `max_connections`.
    pub(super) queue: Option<Arc<Queue>>,
    /// It follows redirects, or its server is each request's host.
    pub(super) reaches_other_hosts: bool,
    /// Present if any server or other host may need it.
    tls_config: Option<Arc<ClientConfig>>,
}

impl Origin {
    pub(crate) fn new(settings: OriginSettings, workers: usize) -> Result<Origin, StartError> {
        let config = || tls_config(settings.ca.clone());
        let secure = settings.servers.iter().chain(&settings.backups).find(|url| url.is_secure());
        let tls_config = match secure {
            Some(url) => Some(config().map_err(|why| StartError::Tls(url.to_string(), why))?),
            None if !settings.follow_redirects.is_empty() => config().ok(),
            None => None,
        };
        Origin::with_tls_config(settings, tls_config, workers)
    }

    fn with_tls_config(
        settings: OriginSettings,
        tls_config: Option<Arc<ClientConfig>>,
        workers: usize,
    ) -> Result<Origin, StartError> {
        let weights = settings.weights.iter().copied().chain(std::iter::repeat(1));
        let primaries = settings.servers.iter().zip(weights.map(|weight| Role::Primary { weight }));
        let mut servers = Vec::new();
        for (url, role) in primaries.chain(settings.backups.iter().map(|url| (url, Role::Backup))) {
            if !url.is_request_host() {
                servers.push(Server::new(url, role, &settings, tls_config.as_ref(), workers)?);
            }
        }
        Ok(Origin {
            reaches_other_hosts: servers.is_empty() || !settings.follow_redirects.is_empty(),
            queue: settings.queue.map(Queue::new),
            servers,
            tls_config,
            settings,
        })
    }

    /// An origin for one worker, with one server that this one has led to.
    pub(super) fn for_other_host(&self, server: OriginUrl) -> Result<Origin, StartError> {
        Origin::with_tls_config(
            OriginSettings::of_servers(vec![server]),
            self.tls_config.clone(),
            1,
        )
    }

    /// The hash by which a request picks its server. `None` if the least loaded one is taken.
    pub(super) fn affinity(&self, client_address: &str, request: &Request) -> Option<u64> {
        let hash = |seed, text: &str| XxHash3_64::oneshot_with_seed(seed, text.as_bytes());
        match self.settings.balance {
            Balance::LeastLoaded => None,
            Balance::ClientHash => Some(hash(0, client_address)),
            Balance::UrlHash => {
                Some(hash(hash(0, &request.authority), request.client_target().as_str()))
            }
        }
    }

    /// Checks the servers' health and resolves their names, until it is dropped.
    pub(crate) async fn monitor(self: Arc<Self>) {
        let OriginSettings { health, host, .. } = &self.settings;
        let tasks = self.servers.iter().map(|server| {
            let host = host
                .as_ref()
                .map_or_else(|| server.url.host_header(), |host| host.value().to_owned());
            let checks = health.as_ref().map(|check| health_check::run(server, check, host));
            join(OptionFuture::from(checks), self.follow_name(server))
        });
        join_all(tasks).await;
    }

    /// Each new HTTP connection resolves the name. This notices a change while only pooled ones are
    /// used, or the last answer, which might otherwise go on for ever.
    async fn follow_name(&self, server: &Server) {
        while server.url.has_name() {
            // A failure shows when a connection is opened.
            let _ = server.resolve().await;
            sleep(self.settings.resolve_every).await;
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |server: &Server| {
            format!("{}{}", server.url, if server.status.is_up() { "" } else { " (down)" })
        };
        if let Some(name) = &self.settings.name {
            write!(f, "{name}: ")?;
        }
        if self.servers.is_empty() {
            return self.settings.servers[0].fmt(f);
        }
        f.write_str(&self.servers.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}

impl Origin {
    /// A line for each server that has a problem.
    pub(crate) fn problems(&self) -> Vec<String> {
        self.servers.iter().filter_map(|server| server.status.describe_problem()).collect()
    }

    /// Why a request would fail, if no server is working: "is unreachable", or the like.
    pub(crate) fn outage(&self) -> Option<&'static str> {
        let kinds: Vec<_> = self.servers.iter().map(|server| server.status.kind()).collect();
        if kinds.is_empty() {
            None
        } else if kinds.iter().all(|&kind| kind == Some(ProblemKind::Unreachable)) {
            Some("is unreachable")
        } else if self.servers.iter().all(|server| !server.status.is_up()) {
            Some("is down")
        } else if kinds.iter().all(Option::is_some) {
            Some("failed when it was last asked")
        } else {
            None
        }
    }
}

/// A server that several origins have is listed once.
pub(crate) fn samples(origins: &[Arc<Origin>]) -> Vec<Sample> {
    let mut by_url = BTreeMap::<_, Vec<_>>::new();
    for server in origins.iter().flat_map(|origin| &origin.servers) {
        by_url.entry(server.url.to_string()).or_default().push(server);
    }
    let mut samples = Vec::new();
    let mut latencies = BTreeMap::<_, Vec<_>>::new();
    for (index, (url, servers)) in by_url.iter().enumerate() {
        let label = if index < SERVERS_TIMED_MAX { url } else { "other" };
        latencies.entry(label).or_default().extend(servers.iter().flat_map(|it| &it.latencies));
    }
    for (label, histograms) in latencies {
        let help = "The time from the start of an attempt to a server's response head, or timeout";
        let sample = CoarseHistogram::sample("origin_duration_seconds", help, &histograms);
        samples.push(sample.labelled("origin", label));
    }
    for (url, servers) in by_url {
        let is_up = servers.iter().all(|server| server.status.is_up());
        let pools = servers.iter().flat_map(|server| &server.pool_states);
        let active = pools.map(|pool| u64::from(pool.active.load(Relaxed))).sum();
        let errors = servers.iter().map(|server| server.status.consecutive_5xx.load(Relaxed));
        let of_server = [
            Sample::gauge("origin_up", "1 while a server is up", is_up.into()),
            Sample::gauge("origin_requests_active", "Open requests to a server", active),
            Sample::gauge(
                "origin_consecutive_5xx",
                "How many of a server's latest answers in a row were 5xx",
                errors.max().unwrap_or(0),
            ),
        ];
        samples.extend(of_server.map(|sample| sample.labelled("origin", &url)));
    }
    let waiting = origins.iter().flat_map(|origin| &origin.queue).map(|queue| queue.waiting());
    let help = "Requests that wait for an origin's `max_connections`";
    samples.push(Sample::gauge("origin_requests_queued", help, waiting.sum::<usize>() as u64));
    samples
}
