//! All that the edge holds for deployments: its stores, a bounded cache of their sites, and the
//! threads that talk to storage, so that no worker does.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_cache::Flights;
use forestall_metrics::Sample;
use forestall_policy::queues::{Hits, Queues};
use forestall_site::{Gating, Patience, SiteName, Storage};
use http::StatusCode;
use papaya::Guard;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};

use super::objects::Landing;
use super::room::{Lease, Room};
use super::site::Site;
use super::store::{Presence, Store};
use super::{no_deployment, outline};
use crate::StartError;
use crate::config::deployment::{self, Naming};
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::present::site::host_name;
use crate::reply::Reply;
use crate::throttle::Throttle;

const THREADS_MAX: usize = 4;

#[derive(Debug)]
pub(crate) struct Deployments {
    pub(super) settings: deployment::Deployments,
    pub(super) stores: Vec<Arc<Store>>,
    /// The order in which sites leave. No request waits for this lock unless its site is new.
    held: Mutex<Queues<(usize, SiteName), Held>>,
    pub(super) room: Room,
    pub(super) reads: Flights<Landing>,
    /// `None` on an edge that serves no deployment.
    runtime: Option<Runtime>,
    warnings: Throttle,
    pub(super) looks: AtomicU64,
    pub(super) failed_looks: AtomicU64,
    pub(super) listings: AtomicU64,
    pub(super) loads: AtomicU64,
}

#[derive(Debug)]
struct Held(Arc<Site>);

impl AsRef<Hits> for Held {
    fn as_ref(&self) -> &Hits {
        &self.0.hits
    }
}

impl Deployments {
    pub(crate) fn new(settings: deployment::Deployments) -> Result<Deployments, StartError> {
        let open = |url| {
            Storage::open(url, Patience::Serving).map(|storage| Arc::new(Store::new(storage)))
        };
        let stores = settings.stores.iter().map(open).collect::<Result<Vec<_>, _>>();
        let stores = stores.map_err(|error| StartError::Source(error.to_string()))?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("deployments").enable_all();
        let runtime = (!stores.is_empty()).then(|| builder.build()).transpose();
        Ok(Deployments {
            held: Mutex::new(Queues::new(settings.memory_bytes)),
            room: Room::new(settings.memory_bytes),
            settings,
            stores,
            reads: Flights::default(),
            runtime: runtime.map_err(StartError::Thread)?,
            warnings: Throttle::new(),
            looks: AtomicU64::default(),
            failed_looks: AtomicU64::default(),
            listings: AtomicU64::default(),
            loads: AtomicU64::default(),
        })
    }

    pub(crate) fn describe(&self, at: usize) -> String {
        let source = &self.settings.sources[at];
        let store = self.stores[source.store].storage.url();
        match &source.naming {
            Naming::Fixed(name) => format!("the site {name} in {store}"),
            Naming::Host => format!("the site in {store} that has the host's name"),
            Naming::Subdomain => format!("the site in {store} that has the host's first label"),
        }
    }

    pub(crate) fn samples(&self) -> Vec<Sample> {
        let counter =
            |name, help, count: &AtomicU64| Sample::counter(name, help, count.load(Relaxed));
        let sites = self.stores.iter().map(|store| store.sites.len() as u64).sum();
        vec![
            counter("deployment_looks", "Looks at which deployment is live", &self.looks),
            counter("deployment_look_errors", "Looks at a store that failed", &self.failed_looks),
            counter("deployment_loads", "Times that a filter and rules were loaded", &self.loads),
            counter("site_listings", "Times that a store's sites were listed", &self.listings),
            Sample::gauge("sites", "Deployed sites that are loaded", sites),
            Sample::gauge(
                "sites_bytes",
                "Bytes in sites' filters and rules, with loads under way",
                self.held.lock().bytes() + self.room.bytes(),
            ),
        ]
    }

    /// How many loaded deployments have a filter that says "maybe" to everything.
    pub(crate) fn filters_unavailable(&self) -> usize {
        let lacks_filter = |site: &&Arc<Site>| {
            site.known.load().view.as_ref().is_some_and(|view| view.live.filter_trouble().is_some())
        };
        self.stores
            .iter()
            .map(|store| store.sites.pin().values().filter(lacks_filter).count())
            .sum()
    }

    /// The store and the name of the site that a request is for.
    pub(super) fn place<'a>(
        &'a self,
        at: usize,
        request: &'a Inbound,
    ) -> (&'a Arc<Store>, &'a str) {
        let source = &self.settings.sources[at];
        let name = match &source.naming {
            Naming::Fixed(name) => name.as_str(),
            Naming::Host => host_name(request),
            Naming::Subdomain => host_name(request).split('.').next().unwrap_or_default(),
        };
        (&self.stores[source.store], name)
    }

    /// The site that a request is for, or else its answer.
    pub(super) async fn site(
        &self,
        edge: &Arc<Edge>,
        at: usize,
        request: &Inbound,
    ) -> Result<Arc<Site>, Box<Reply>> {
        let (source, (store, name)) = (&self.settings.sources[at], self.place(at, request));
        if let Some(site) = store.sites.pin().get(name) {
            return Ok(Arc::clone(site));
        }
        let presence = match (&source.naming, store.presence(name, edge.clock.now())) {
            (Naming::Fixed(name), _) => Presence::Listed(name.clone()),
            (_, Some(presence)) => presence,
            (_, None) => store.presence_after_listing(edge, name).await,
        };
        let name = match presence {
            Presence::Listed(name) => name,
            Presence::Absent => {
                return Err(Reply::refuse(
                    StatusCode::NOT_FOUND,
                    "no site is deployed for this host",
                )
                .into());
            }
            // Only a site that this edge has served has an outline.
            Presence::Unknown => match name.parse().map(|name| store.storage.site(name)) {
                Ok(site) if outline::find(edge, &site).await.is_some() => site.name().clone(),
                _ => return Err(no_deployment(false).into()),
            },
        };
        Ok(self.admit(source.store, name, matches!(source.naming, Naming::Fixed(_))))
    }

    fn admit(&self, at: usize, name: SiteName, is_named: bool) -> Arc<Site> {
        let (store, mut held) = (&self.stores[at], self.held.lock());
        let key = (at, name.clone());
        if let Some(Held(site)) = held.get_mut(&key) {
            return Arc::clone(site);
        }
        let site = Arc::new(Site::new(store.storage.site(name.clone()), at, is_named));
        held.insert(key, Held(Arc::clone(&site)), site.bytes());
        store.sites.pin().insert(name, Arc::clone(&site));
        self.evict(&mut held);
        site
    }

    /// Notes a site's new size in place of its load's. One whose rules alone are over its share
    /// must still stay.
    pub(super) fn resize(&self, site: &Site, lease: Lease<'_>) {
        let (key, mut held) = ((site.store_index, site.store.name().clone()), self.held.lock());
        drop(lease);
        if held.get_mut(&key).is_some_and(|Held(ours)| std::ptr::eq(&**ours, site)) {
            held.resize(&key, site.bytes().min(self.share()));
            self.evict(&mut held);
        }
    }

    /// Evicts sites until the loads under way fit beside the rest.
    pub(super) fn make_room(&self) {
        self.evict(&mut self.held.lock());
    }

    fn evict(&self, held: &mut Queues<(usize, SiteName), Held>) {
        held.set_bytes_max(self.settings.memory_bytes.saturating_sub(self.room.bytes()));
        while let Some(Held(site)) = held.evict() {
            let sites = &self.stores[site.store_index].sites;
            let guard = sites.guard();
            sites.remove(site.store.name(), &guard);
            // The map would free it only with a batch of others, and a filter is too large to wait.
            guard.flush();
        }
    }

    /// No one site may push out more than half of the others.
    fn share(&self) -> u64 {
        self.settings.memory_bytes / 2
    }

    pub(super) fn gating(&self, edge: &Edge) -> Gating {
        Gating { open: edge.filters.then_some(self.settings.open_gate), bytes_max: self.share() }
    }

    /// Runs what talks to storage.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Some(runtime) = &self.runtime {
            runtime.spawn(work);
        }
    }

    /// Logs a failure, unless one has just been. A store that is down fails every request.
    pub(super) fn warn(&self, why: impl Display) {
        if self.warnings.allows() {
            tracing::warn!("{why}");
        }
    }
}

impl Drop for Deployments {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
