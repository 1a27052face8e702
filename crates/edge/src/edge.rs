//! The settings and the state that every step may use. The handlers' own state is in `services`.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use forestall_cache::{Cache, CachedResponse, Clock};
use forestall_fleet::Fleet;
use forestall_metrics::Sample;
use forestall_policy::Time;
use forestall_tls::server::Acceptor;
use rustix::process::{Resource, getrlimit};

use crate::cache_folders::CacheFolders;
use crate::config::clients::Clients;
use crate::config::drain::DrainSettings;
use crate::config::limits::Limits;
use crate::config::log::LogSettings;
use crate::config::origins::QueueSettings;
use crate::config::{PurgeSettings, Settings};
use crate::error::StartError;
use crate::lifecycle::Lifecycle;
use crate::message::StripList;
use crate::metrics::LimitCounts;
use crate::queue::Queue;
use crate::route::{ClientCounts, Router};
use crate::tail::Tail;
use crate::unanswered_writes::UnansweredWrites;

const CONNECTIONS_MAX: u64 = 100_000;

/// One configuration, without its routes. A request keeps the one under which it began, and may be
/// a stream that lasts for days. So nothing here may grow with the number of sites.
#[derive(Debug)]
pub(crate) struct Edge {
    router: Weak<Router>,
    /// What is stripped from every request as it arrives.
    pub(crate) strip_on_arrival: StripList,
    pub(crate) purge: PurgeSettings,
    pub(crate) admin_hosts: Vec<String>,
    /// Whether the path and id filters are on.
    pub(crate) filters: bool,
    pub(crate) clients: Clients,
    pub(crate) limits: Limits,
    pub(crate) connections_max: usize,
    pub(crate) health_path: Option<String>,
    pub(crate) has_tls: bool,
    /// Some site has a rule that needs a client certificate.
    pub(crate) asks_for_certificates: bool,
    /// Some origin is a tier of parent edges.
    pub(crate) has_parents: bool,
    /// The port that requests without TLS are redirected to, if they are.
    pub(crate) redirect_port: Option<u16>,
    pub(crate) log: LogSettings,
    pub(crate) drain: DrainSettings,
    is_retired: AtomicBool,
    pub(crate) process: Arc<ProcessState>,
}

/// What no reload changes. An [`Edge`] dereferences to it.
#[derive(Debug)]
pub(crate) struct ProcessState {
    /// The first address that it listened on.
    pub(crate) address: SocketAddr,
    /// A random number that tells this process from every other edge.
    pub(crate) id: u64,
    pub(crate) workers: usize,
    pub(crate) io_uring: bool,
    pub(crate) cache: Arc<Cache>,
    pub(crate) cache_folders: Arc<CacheFolders>,
    pub(crate) unanswered_writes: UnansweredWrites,
    pub(crate) clock: Clock,
    pub(crate) fleet: Option<Arc<Fleet>>,
    pub(crate) tls: Acceptor,
    pub(crate) limit_counts: LimitCounts,
    /// The addresses that it listens on now: first without TLS, and then with.
    pub(crate) listeners: ArcSwap<[Vec<SocketAddr>; 2]>,
    /// The routes of the newest configuration.
    pub(crate) newest_router: ArcSwap<Router>,
    /// For `limits.client_connections`.
    pub(crate) client_connections: Arc<ClientCounts>,
    /// Clients take turns at this slow work.
    pub(crate) password_queue: Arc<Queue>,
    pub(crate) listing_queue: Arc<Queue>,
    pub(crate) lifecycle: Lifecycle,
    pub(crate) tail: Arc<Tail>,
    reloads: AtomicU64,
    reload_failures: AtomicU64,
    last_reload_failed: AtomicBool,
    certificate_failures: AtomicU64,
}

impl Edge {
    pub(crate) fn new(
        settings: Settings,
        router: &Arc<Router>,
        process: &Arc<ProcessState>,
        tls_port: Option<u16>,
        has_parents: bool,
    ) -> Result<Edge, StartError> {
        // The last quarter is for origins, files and the cache.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4 * 3;
        let tls = settings.tls;
        Ok(Edge {
            strip_on_arrival: StripList::for_arriving_requests(
                &[settings.strip, settings.identity_headers].concat(),
            )?,
            router: Arc::downgrade(router),
            purge: settings.purge,
            admin_hosts: settings.admin_hosts,
            filters: settings.filters,
            clients: settings.clients,
            connections_max: (settings.limits.connections)
                .unwrap_or(descriptors.min(CONNECTIONS_MAX) as usize),
            limits: settings.limits,
            health_path: settings.health_path,
            has_tls: tls_port.is_some(),
            asks_for_certificates: router.sites.iter().any(|it| it.certificate_request.is_some()),
            has_parents,
            redirect_port: if tls.redirects { tls.redirect_port.or(tls_port) } else { None },
            log: settings.log,
            drain: settings.drain,
            is_retired: false.into(),
            process: Arc::clone(process),
        })
    }

    /// Tells connections to take the new configuration with their next request.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Release);
    }

    /// Whether a reload has replaced it.
    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Acquire)
    }

    /// Whether a purge that has not reached this edge might cover the response.
    pub(crate) fn may_have_missed_purge(&self, cached: &CachedResponse, now: Time) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| !fleet.may_serve(&cached.head.freshness, now))
    }

    /// Its own routes while any request may still be routed by them, and after that the newest.
    pub(crate) fn router(&self) -> Arc<Router> {
        self.router.upgrade().unwrap_or_else(|| self.newest_router.load_full())
    }
}

/// Takes half of the cores at most.
fn slow_work_queue(workers: usize) -> Arc<Queue> {
    let max_connections = workers.div_ceil(2);
    Queue::new(QueueSettings { max_connections, length: 1000, timeout: Duration::from_secs(30) })
}

impl std::ops::Deref for Edge {
    type Target = ProcessState;

    fn deref(&self) -> &ProcessState {
        &self.process
    }
}

impl ProcessState {
    pub(crate) fn new(
        settings: &Settings,
        address: SocketAddr,
        cache: Arc<Cache>,
        cache_folders: CacheFolders,
        clock: Clock,
    ) -> Result<Arc<ProcessState>, StartError> {
        cache.budget().set_spool_limits(settings.limits.spool);
        let state_dir = settings.cache.state_dir.as_deref();
        let fleet = |it| {
            let name = crate::config::fleet::edge_name(&it, address);
            Arc::new(Fleet::new(it, name, state_dir, Arc::clone(&cache), clock.clone()))
        };
        Ok(Arc::new(ProcessState {
            address,
            id: fastrand::u64(..),
            workers: settings.workers,
            io_uring: settings.io_uring,
            fleet: settings.fleet.clone().map(fleet),
            tls: Acceptor::new()?,
            cache,
            cache_folders: Arc::new(cache_folders),
            unanswered_writes: UnansweredWrites::default(),
            clock,
            limit_counts: LimitCounts::default(),
            listeners: ArcSwap::default(),
            newest_router: ArcSwap::default(),
            client_connections: Arc::default(),
            password_queue: slow_work_queue(settings.workers),
            listing_queue: slow_work_queue(settings.workers),
            lifecycle: Lifecycle::default(),
            tail: Arc::default(),
            reloads: 0.into(),
            reload_failures: 0.into(),
            last_reload_failed: false.into(),
            certificate_failures: 0.into(),
        }))
    }

    pub(crate) fn count_reload(&self, has_worked: bool) {
        let count = if has_worked { &self.reloads } else { &self.reload_failures };
        count.fetch_add(1, Relaxed);
        self.last_reload_failed.store(!has_worked, Relaxed);
    }

    pub(crate) fn count_certificate_failure(&self) {
        self.certificate_failures.fetch_add(1, Relaxed);
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = Sample> {
        let counts = [
            ("reloads", "Times that new settings were taken", &self.reloads),
            ("reload_failures", "Times that new settings were refused", &self.reload_failures),
            ("certificate_failures", "ACME orders that failed", &self.certificate_failures),
        ];
        let last_reload = Sample::gauge(
            "last_reload_failed",
            "1 from a reload that failed until one that works",
            self.last_reload_failed.load(Relaxed).into(),
        );
        let expiries = self.tls.certificates.expiry_times().into_iter().map(|(name, seconds)| {
            let help = "When a certificate expires, in Unix time";
            Sample::gauge("certificate_expiry_seconds", help, seconds).labelled("name", &name)
        });
        (counts.into_iter())
            .map(|(name, help, count)| Sample::counter(name, help, count.load(Relaxed)))
            .chain([last_reload])
            .chain(self.limit_counts.samples())
            .chain(expiries)
            .chain(self.fleet.iter().flat_map(|fleet| fleet.samples()))
    }
}
