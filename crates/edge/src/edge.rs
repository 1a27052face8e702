//! What all workers share: one configuration at work, and what outlasts it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use forestall_cache::{Cache, Flights, Found, Scope};
use forestall_fleet::Fleet;
use forestall_headers::NameSet;
use forestall_metrics::Sample;
use forestall_policy::Time;
use forestall_site::RequestPath;
use forestall_tls::server::{Acceptor, AcmeSettings, CertificateFiles};
use rustix::process::{Resource, getrlimit};

use crate::cache_folders::CacheFolders;
use crate::config::clients::Clients;
use crate::config::limits::Limits;
use crate::config::{LogFormat, LogTarget, PurgeSettings, Settings, deployment, ids};
use crate::connection::Protocols;
use crate::deployed::Deployments;
use crate::folder::ServedFolder;
use crate::gate::Sets;
use crate::limits::Refusals;
use crate::local::Fixed;
use crate::origin::Origin;
use crate::proxy::{Comparisons, Landing};
use crate::route::{Route, Router};
use crate::writes::Unanswered;
use crate::{Clock, StartError, strip};

const CONNECTIONS_MAX: u64 = 100_000;

/// One configuration at work. A request keeps the one under which it began.
#[derive(Debug)]
pub(crate) struct Edge {
    pub(crate) router: Router,
    pub(crate) routes: Vec<Route>,
    pub(crate) origins: Vec<Arc<Origin>>,
    pub(crate) folders: Vec<Arc<ServedFolder>>,
    pub(crate) fixed: Vec<Fixed>,
    pub(crate) deployments: Arc<Deployments>,
    pub(crate) sets: Arc<Sets>,
    /// What those two were made from.
    sources: (deployment::Deployments, Vec<ids::SetSettings>),
    pub(crate) entry_strip: NameSet,
    pub(crate) purge: PurgeSettings,
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) filters: bool,
    pub(crate) clients: Clients,
    pub(crate) limits: Limits,
    pub(crate) connections_max: usize,
    pub(crate) protocols: Arc<Protocols>,
    pub(crate) health_path: Option<String>,
    pub(crate) has_tls: bool,
    /// Where requests without TLS are sent, if they are.
    pub(crate) redirect_port: Option<u16>,
    pub(crate) certificate_files: Vec<CertificateFiles>,
    pub(crate) acme: Option<AcmeSettings>,
    pub(crate) access_log: LogTarget,
    pub(crate) log_format: LogFormat,
    pub(crate) flights: Flights<Landing>,
    pub(crate) comparisons: Comparisons,
    is_retired: AtomicBool,
    pub(crate) lasting: Arc<Lasting>,
}

/// What no reload changes. An [`Edge`] offers these fields as its own.
#[derive(Debug)]
pub(crate) struct Lasting {
    /// The first address that it listened on.
    pub(crate) address: SocketAddr,
    /// Tells this process from every other edge.
    pub(crate) id: u64,
    pub(crate) workers: usize,
    pub(crate) io_uring: bool,
    pub(crate) cache: Arc<Cache>,
    pub(crate) cache_folders: Arc<CacheFolders>,
    pub(crate) unanswered: Unanswered,
    pub(crate) clock: Clock,
    pub(crate) fleet: Option<Arc<Fleet>>,
    pub(crate) tls: Acceptor,
    pub(crate) refusals: Refusals,
    reloads: AtomicU64,
    reload_failures: AtomicU64,
    last_reload_failed: AtomicBool,
    certificate_failures: AtomicU64,
}

/// The edge as it is configured now.
#[derive(Debug)]
pub(crate) struct Current(ArcSwap<Edge>);

impl Edge {
    /// Whatever has the same settings as in the edge `before` is taken over from that.
    pub(crate) fn new(
        mut settings: Settings,
        lasting: &Arc<Lasting>,
        tls_port: Option<u16>,
        before: Option<&Edge>,
    ) -> Result<Edge, StartError> {
        let (workers, tls) = (lasting.workers, settings.tls);
        let folders = settings.folders.into_iter().map(|new| {
            let old = before.and_then(|old| old.folders.iter().find(|it| it.settings == new));
            kept_or(old, || ServedFolder::open(new))
        });
        let origins = settings.origins.into_iter().map(|new| {
            let old = before.and_then(|old| old.origins.iter().find(|it| it.settings == new));
            kept_or(old, || Origin::new(new, workers))
        });
        let old_rates = || before.iter().flat_map(|old| &old.routes).flat_map(|route| &route.rate);
        for rate in settings.routes.iter_mut().flat_map(|route| &mut route.rate) {
            *rate = Arc::clone(old_rates().find(|old| old.is_like(rate)).unwrap_or(rate));
        }
        let sources = (settings.deployments, settings.sets);
        let deployments =
            before.filter(|old| old.sources.0 == sources.0).map(|old| &old.deployments);
        let sets = before.filter(|old| old.sources.1 == sources.1).map(|old| &old.sets);
        // The rest are for origins, files and the cache.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4 * 3;
        Ok(Edge {
            folders: folders.collect::<Result<_, _>>()?,
            origins: origins.collect::<Result<_, _>>()?,
            deployments: kept_or(deployments, || Deployments::new(sources.0.clone()))?,
            sets: kept_or(sets, || Sets::new(sources.1.clone(), workers))?,
            sources,
            entry_strip: strip::on_entry(&settings.strip)?,
            router: settings.router,
            routes: settings.routes,
            fixed: settings.fixed,
            purge: settings.purge,
            admin_hosts: settings.admin_hosts,
            filters: settings.filters,
            clients: settings.clients,
            connections_max: (settings.limits.connections)
                .unwrap_or(descriptors.min(CONNECTIONS_MAX) as usize),
            protocols: Arc::new(Protocols::new(&settings.limits)),
            limits: settings.limits,
            health_path: settings.health_path,
            has_tls: tls_port.is_some(),
            redirect_port: tls.redirect_port.or(tls_port).filter(|_| tls.redirects),
            certificate_files: tls.files,
            acme: tls.acme,
            access_log: settings.access_log,
            log_format: settings.log_format,
            flights: Flights::default(),
            comparisons: Comparisons::default(),
            is_retired: false.into(),
            lasting: Arc::clone(lasting),
        })
    }

    /// Whether a reload has put another in its place.
    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Acquire)
    }

    /// `false` if a purge that has not reached this edge might cover the response.
    pub(crate) fn vouches_for(&self, found: &Found, now: Time) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.may_serve(&found.head.freshness, now))
    }

    /// What to purge for one URL: its target as each route that could serve it would key it.
    pub(crate) fn scopes_of_url(&self, authority: Option<&str>, target: &str) -> Vec<Scope> {
        let mut targets = Vec::new();
        // Routes differ only in what they keep of a query.
        if let Some(Ok(path)) = target.split_once('?').map(|(path, _)| RequestPath::parse(path)) {
            let routes = match authority {
                Some(host) => {
                    Vec::from_iter(self.router.find(host.to_ascii_lowercase().as_bytes(), &path))
                }
                None => self.router.find_on_every_site(&path),
            };
            targets.extend(routes.into_iter().map(|at| self.routes[at].rules.target(target)));
        }
        if targets.is_empty() {
            targets.push(target.into());
        }
        targets.sort();
        targets.dedup();
        let authority = authority.map(str::to_owned);
        let scope = |target| Scope::Url { authority: authority.clone(), target };
        targets.into_iter().map(String::from).map(scope).collect()
    }
}

impl std::ops::Deref for Edge {
    type Target = Lasting;

    fn deref(&self) -> &Lasting {
        &self.lasting
    }
}

impl Lasting {
    pub(crate) fn new(
        settings: &Settings,
        address: SocketAddr,
        cache: Arc<Cache>,
        cache_folders: CacheFolders,
        clock: Clock,
    ) -> Result<Arc<Lasting>, StartError> {
        let state_dir = settings.cache.state_dir.as_deref();
        let fleet = |it| {
            let name = crate::config::fleet::edge_name(&it, address);
            Arc::new(Fleet::new(it, name, state_dir, Arc::clone(&cache), clock.clone()))
        };
        Ok(Arc::new(Lasting {
            address,
            id: fastrand::u64(..),
            workers: settings.workers,
            io_uring: settings.io_uring,
            fleet: settings.fleet.clone().map(fleet),
            tls: Acceptor::new()?,
            cache,
            cache_folders: Arc::new(cache_folders),
            unanswered: Unanswered::default(),
            clock,
            refusals: Refusals::default(),
            reloads: 0.into(),
            reload_failures: 0.into(),
            last_reload_failed: false.into(),
            certificate_failures: 0.into(),
        }))
    }

    pub(crate) fn count_reload(&self, has_worked: bool) {
        if has_worked { &self.reloads } else { &self.reload_failures }.fetch_add(1, Relaxed);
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
            .chain(self.refusals.samples())
            .chain(expiries)
            .chain(self.fleet.iter().flat_map(|fleet| fleet.samples()))
    }
}

impl Current {
    pub(crate) fn new(edge: Edge) -> Current {
        Current(ArcSwap::from_pointee(edge))
    }

    pub(crate) fn edge(&self) -> Arc<Edge> {
        self.0.load_full()
    }

    /// Each connection takes the new one with its next request.
    pub(crate) fn replace(&self, edge: Edge) {
        self.0.swap(Arc::new(edge)).is_retired.store(true, Release);
    }
}

fn kept_or<T, E>(old: Option<&Arc<T>>, new: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
    old.map_or_else(|| new().map(Arc::new), |old| Ok(Arc::clone(old)))
}
