//! All that the edge holds for deployments: its stores, a bounded cache of their sites, and the
//! threads that talk to storage, so that no worker does.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_cache::Coalescer;
use forestall_metrics::Sample;
use forestall_policy::queues::{Hits, Queues};
use forestall_site::{Id, SiteName, Storage, TimeoutProfile};
use papaya::Guard;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};

use super::content::FetchResult;
use super::memory_budget::{MemoryBudget, Reservation};
use super::site::{Site, site_key};
use super::store::Store;
use crate::config::deployment::{self, Naming};
use crate::edge::Edge;
use crate::error::StartError;
use crate::throttle::Throttle;

const THREADS_MAX: usize = 4;

#[derive(Debug)]
pub(crate) struct Deployments {
    pub(crate) settings: deployment::Deployments,
    pub(super) stores: Vec<Arc<Store>>,
    /// A request takes this lock only if its site is not loaded.
    eviction_order: Mutex<EvictionOrder>,
    pub(super) budget: MemoryBudget,
    /// Lets requests for the same object share one read.
    pub(super) reads: Coalescer<FetchResult>,
    pub(super) counts: Counts,
    /// The storage threads. `None` on an edge that serves no deployment.
    runtime: Option<Runtime>,
    warnings: Throttle,
}

#[derive(Debug, Default)]
pub(super) struct Counts {
    pub(super) polls: AtomicU64,
    pub(super) failed_polls: AtomicU64,
    pub(super) listings: AtomicU64,
    pub(super) loads: AtomicU64,
}

/// The loaded sites, by their store's index and their key.
type EvictionOrder = Queues<(usize, Box<str>), QueuedSite>;

#[derive(Debug)]
struct QueuedSite(Arc<Site>);

impl AsRef<Hits> for QueuedSite {
    fn as_ref(&self) -> &Hits {
        &self.0.hits
    }
}

impl Deployments {
    pub(crate) fn new(settings: deployment::Deployments) -> Result<Deployments, StartError> {
        let mut stores = Vec::new();
        for url in &settings.stores {
            let storage = Storage::open(url, TimeoutProfile::Serving)
                .map_err(|error| StartError::Source(error.to_string()))?;
            stores.push(Arc::new(Store::new(storage)));
        }
        let runtime = if stores.is_empty() { None } else { Some(start_storage_threads()?) };
        Ok(Deployments {
            eviction_order: Mutex::new(Queues::new(settings.memory_bytes)),
            budget: MemoryBudget::new(settings.memory_bytes),
            settings,
            stores,
            reads: Coalescer::default(),
            counts: Counts::default(),
            runtime,
            warnings: Throttle::new(),
        })
    }

    pub(crate) fn describe(&self, source_index: usize) -> String {
        let source = &self.settings.sources[source_index];
        let store = self.stores[source.store].storage.url();
        if let Some(domain) = &source.preview_domain {
            return format!("the deployment in {store} that a host under {domain} names");
        }
        match &source.naming {
            Naming::Fixed(name) => format!("the site {name} in {store}"),
            Naming::Host => format!("the site in {store} that has the host's name"),
            Naming::Subdomain => format!("the site in {store} that has the host's first label"),
        }
    }

    pub(crate) fn samples(&self) -> Vec<Sample> {
        let Counts { polls, failed_polls, listings, loads } = &self.counts;
        let counter =
            |name, help, count: &AtomicU64| Sample::counter(name, help, count.load(Relaxed));
        let sites = self.stores.iter().map(|store| store.sites.len() as u64).sum();
        vec![
            counter("deployment_looks", "Looks at which deployment is live", polls),
            counter("deployment_look_errors", "Looks at a store that failed", failed_polls),
            counter("deployment_loads", "Times that a filter and rules were loaded", loads),
            counter(
                "site_listings",
                "Times that a store's sites, or a site's previews, were listed",
                listings,
            ),
            Sample::gauge("sites", "Deployed sites that are loaded", sites),
            Sample::gauge(
                "sites_bytes",
                "Bytes in sites' filters, rules and 404 pages, with loads under way",
                self.eviction_order.lock().bytes() + self.budget.bytes(),
            ),
        ]
    }

    /// How many loaded deployments have a filter that says "maybe" to everything.
    pub(crate) fn filters_unavailable(&self) -> usize {
        let lacks_filter = |site: &&Arc<Site>| {
            let state = site.state.load();
            state.active.as_ref().is_some_and(|active| active.live.filter_error().is_some())
        };
        self.stores
            .iter()
            .map(|store| store.sites.pin().values().filter(lacks_filter).count())
            .sum()
    }

    /// Adds a site that has not been polled yet, unless another request has just done so.
    pub(super) fn add_site(
        &self,
        store_index: usize,
        name: SiteName,
        is_configured: bool,
        preview: Option<Id>,
    ) -> Arc<Site> {
        let store = &self.stores[store_index];
        let key = (store_index, site_key(name.as_str(), preview.as_ref()));
        let mut order = self.eviction_order.lock();
        if let Some(QueuedSite(site)) = order.get_mut(&key) {
            return Arc::clone(site);
        }
        let site =
            Arc::new(Site::new(store.storage.site(name), store_index, is_configured, preview));
        order.insert(key, QueuedSite(Arc::clone(&site)), site.bytes());
        store.sites.pin().insert(site.key(), Arc::clone(&site));
        self.evict(&mut order);
        site
    }

    /// Counts a site's new size in place of its load's reservation. A site whose rules alone exceed
    /// [`Self::site_bytes_max`] counts as that much, since it must still be served.
    pub(super) fn resize(&self, site: &Site, reservation: Reservation<'_>) {
        let key = (site.store_index, site.key());
        let mut order = self.eviction_order.lock();
        drop(reservation);
        if order.get_mut(&key).is_some_and(|QueuedSite(queued)| std::ptr::eq(&**queued, site)) {
            order.resize(&key, site.bytes().min(self.site_bytes_max()));
            self.evict(&mut order);
        }
    }

    /// Evicts sites until the loads under way fit beside the rest.
    pub(super) fn make_room(&self) {
        self.evict(&mut self.eviction_order.lock());
    }

    fn evict(&self, order: &mut EvictionOrder) {
        order.set_bytes_max(self.settings.memory_bytes.saturating_sub(self.budget.bytes()));
        while let Some(QueuedSite(site)) = order.evict() {
            let sites = &self.stores[site.store_index].sites;
            let guard = sites.guard();
            sites.remove(&site.key(), &guard);
            // The map would free it only with a batch of others, and a filter is too large to wait.
            guard.flush();
        }
    }

    /// No one site may evict more than half of the others.
    pub(super) fn site_bytes_max(&self) -> u64 {
        self.settings.memory_bytes / 2
    }

    /// Runs a task on the storage threads. Until it ends, it keeps those threads and `edge` alive,
    /// so a reload does not cut it short.
    pub(super) fn spawn<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        edge: &Arc<Edge>,
        task: impl FnOnce(Arc<Edge>, Arc<Deployments>) -> F,
    ) {
        let Some(runtime) = &self.runtime else { return };
        let kept_alive = (Arc::clone(self), Arc::clone(edge));
        let task = task(Arc::clone(edge), Arc::clone(self));
        runtime.spawn(async move {
            task.await;
            drop(kept_alive);
        });
    }

    /// Logs a failure, at most once a second. A store that is down fails every request.
    pub(super) fn warn(&self, why: impl Display) {
        if self.warnings.allows() {
            tracing::warn!("{why}");
        }
    }
}

fn start_storage_threads() -> Result<Runtime, StartError> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("deployments").enable_all();
    builder.build().map_err(StartError::Thread)
}

impl Drop for Deployments {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
