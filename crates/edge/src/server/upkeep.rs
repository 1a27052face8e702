//! The chores that run on the control thread, beside the workers.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use forestall_cache::Cache;
use forestall_tls::server::{Acme, watch_files};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;

use crate::edge::{Edge, Lasting};
use crate::gate;

/// Work that ends when this is dropped.
#[derive(Debug)]
pub(super) struct Task(JoinHandle<()>);

impl Task {
    pub(super) fn spawn(on: &Handle, work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(on.spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts the chores of one configuration.
pub(super) fn start(edge: &Arc<Edge>, control: &Handle) -> Vec<Task> {
    let certificates = Arc::clone(&edge.lasting.tls.certificates);
    let files = watch_files(edge.certificate_files.clone(), certificates);
    let origins = edge.origins.iter().map(|it| Task::spawn(control, Arc::clone(it).look_after()));
    let others = [
        Task::spawn(control, files),
        Task::spawn(control, gate::upkeep(Arc::clone(edge))),
        Task::spawn(control, forget_clients(Arc::clone(edge))),
    ];
    origins.chain(others).collect()
}

/// Orders and renews certificates until it is dropped.
pub(super) async fn run_acme(acme: Acme, lasting: Arc<Lasting>) {
    let now = || UNIX_EPOCH + Duration::from_millis(lasting.clock.now().0);
    acme.run(&lasting.tls.certificates, now, || lasting.count_certificate_failure()).await;
}

/// Frees a configuration that a reload has replaced, once its last request is over. That can mean
/// waiting for threads, which no worker may do.
pub(super) async fn retire(edge: Arc<Edge>) {
    while Arc::strong_count(&edge) > 1 {
        sleep(Duration::from_millis(200)).await;
    }
    let _ = spawn_blocking(|| drop(edge)).await;
}

/// Frees what purges have covered. Unless records are about to be forgotten, that may take a
/// fiftieth of one core's time.
pub(super) async fn sweep(cache: Arc<Cache>) {
    let mut rested = Instant::now();
    loop {
        sleep(Duration::from_millis(100)).await;
        if cache.sweep_due().is_some_and(|urgent| urgent || Instant::now() >= rested) {
            let (began, cache) = (Instant::now(), Arc::clone(&cache));
            let _ = spawn_blocking(move || cache.sweep()).await;
            rested = Instant::now() + began.elapsed() * 50;
        }
    }
}

async fn forget_clients(edge: Arc<Edge>) {
    let mut rates: Vec<_> = edge.routes.iter().filter_map(|route| route.rate.as_ref()).collect();
    rates.sort_by_key(|rate| Arc::as_ptr(rate));
    rates.dedup_by(|a, b| Arc::ptr_eq(a, b));
    while !rates.is_empty() {
        sleep(Duration::from_secs(2)).await;
        rates.iter().for_each(|rate| rate.prune(edge.clock.now()));
    }
}
