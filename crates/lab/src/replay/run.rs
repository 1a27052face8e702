//! Sends the whole log to one cache.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper::{Method, Uri};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::timeout;

use super::client::{CacheUrl, Client, Peer};
use super::edge::Metrics;
use super::load::LoadGenerator;
use super::origin::{Origin, PROBE};
use super::recorder::{Failures, Latency, Recorder};
use super::sampler::{CounterSnapshot, Sample, Sampler, fell_behind_at};
use super::system::{MachineUsage, ProcessUsage};
use super::{Error, Plan, Settings, WARMUP};
use crate::simulate::{Policy, Tiers, hit_ratio_of};

/// What one cache did with the whole log, from empty.
#[derive(Debug, Clone, Serialize)]
pub(super) struct ReplayRun {
    /// The policy, or else the target.
    pub(super) name: String,
    pub(super) policy: Option<Policy>,
    #[serde(flatten)]
    pub(super) tiers: Option<Tiers>,
    pub(super) requests: u64,
    pub(super) seconds: f64,
    #[serde(flatten)]
    pub(super) failures: Failures,
    pub(super) hit_ratio: f64,
    /// Without the first fifth of the requests.
    pub(super) warm_hit_ratio: f64,
    pub(super) byte_hit_ratio: f64,
    pub(super) origin_requests: u64,
    pub(super) origin_bytes: u64,
    /// Requests that reached the origin without their number.
    pub(super) stray_requests: u64,
    /// Objects that were served and never fetched, so the cache had them before.
    pub(super) objects_cached_before: u64,
    /// Requests that left while another for the same object was unanswered.
    pub(super) overlapping_requests: u64,
    pub(super) latency_ms: Option<Latency>,
    /// The longest that the replay itself was late in sending.
    pub(super) lag_ms: f64,
    /// In requests a second.
    pub(super) fell_behind_at: Option<f64>,
    /// From the edge's metrics, or else from the kernel.
    pub(super) disk_bytes_written: Option<u64>,
    pub(super) metrics: Option<Metrics>,
    /// Its memory is the peak over all samples.
    pub(super) process: Option<ProcessUsage>,
    pub(super) machine: Option<MachineUsage>,
    pub(super) predicted: Option<Prediction>,
    pub(super) timeline: Vec<Sample>,
}

/// What `simulate` says of the same requests and sizes.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Prediction {
    pub(super) hit_ratio: f64,
    pub(super) disk_bytes_written: u64,
}

/// A cache that is ready, with the origin behind it.
pub(super) struct Testbed<'a> {
    pub(super) plan: &'a Arc<Plan>,
    pub(super) settings: &'a Settings,
    pub(super) origin: &'a Origin,
    pub(super) peer: Peer,
    pub(super) pid: Option<u32>,
    /// On the file system that the cache writes to.
    pub(super) folder: Option<&'a Path>,
    /// How long the cache may take to write what it has admitted.
    pub(super) settle_time: Duration,
}

/// Connects to a cache, once.
pub(super) async fn connect(url: &CacheUrl, connect_timeout: Duration) -> Result<Peer, Error> {
    let peer =
        timeout(connect_timeout, Peer::connect(url)).await.unwrap_or_else(|late| Err(late.into()));
    peer.map_err(|why| Error::Unreachable(url.to_string(), why))
}

impl Testbed<'_> {
    /// Checks that one request reaches the built-in origin. Otherwise the whole log might be sent
    /// to a real origin.
    pub(super) async fn probe(&self, url: &CacheUrl) -> Result<(), Error> {
        let path = format!("/forestall-replay-probe-{:016x}", fastrand::u64(..));
        let path: Uri = path.parse().expect("letters and digits make a path");
        let mut client = Client::new(self.peer.clone());
        let reply = client.send(Method::GET, &path, HeaderValue::from_static(PROBE));
        let reply = timeout(self.settings.timeout, reply).await;
        let origin_log = &self.origin.origin_log;
        let outcome = match reply {
            _ if origin_log.probe.load(Relaxed) => return Ok(()),
            _ if origin_log.unnumbered.load(Relaxed) > 0 => {
                return Err(Error::Stripped(url.to_string()));
            }
            Ok(Ok(response)) => format!("status {}", response.status()),
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => "no reply within --timeout".to_owned(),
        };
        Err(Error::NotInFront { url: url.to_string(), origin: self.origin.address, outcome })
    }

    pub(super) async fn run(&self, name: String, progress: &Arc<AtomicU64>) -> ReplayRun {
        let Self { plan, settings, pid, .. } = *self;
        let origin_log = &self.origin.origin_log;
        let recorder = Arc::new(Mutex::new(Recorder::new(plan.trace.index_after(WARMUP))));
        self.flush().await;
        let first = CounterSnapshot::now(origin_log, pid);
        let seconds = settings.schedule.seconds;
        let sampler =
            Sampler::start(first, seconds, Arc::clone(&recorder), Arc::clone(origin_log), pid);
        let load = LoadGenerator {
            plan: Arc::clone(plan),
            settings: settings.clone(),
            peer: self.peer.clone(),
            origin_log: Arc::clone(origin_log),
            recorder: Arc::clone(&recorder),
            progress: Arc::clone(progress),
            start: first.time.into(),
            in_flight: plan.trace.sizes.iter().map(|_| 0.into()).collect(),
        };
        let mut sending = tokio::task::JoinSet::new();
        sending.spawn(load.send());
        sending.join_all().await;
        let seconds = first.time.elapsed().as_secs_f64();
        let timeline = sampler.finish();
        let busy = CounterSnapshot::now(origin_log, pid).machine_since(&first);
        tokio::time::sleep(self.settle_time).await;
        self.flush().await;
        let last = CounterSnapshot::now(origin_log, pid);

        let memory = timeline.iter().filter_map(|sample| Some(sample.process?.memory_bytes)).max();
        let process = last.process_since(&first).zip(memory);
        let process =
            process.map(|(process, memory_bytes)| ProcessUsage { memory_bytes, ..process });
        // CPU shares cover only the time under load. Disk operations also cover the writes that
        // came after it.
        let machine = busy.zip(last.machine_since(&first)).map(|(busy, all)| MachineUsage {
            disk_reads: all.disk_reads,
            disk_writes: all.disk_writes,
            ..busy
        });
        let recorder = recorder.lock();
        let origin_bytes = origin_log.bytes.load(Relaxed);
        ReplayRun {
            name,
            policy: None,
            tiers: None,
            requests: recorder.all.due,
            seconds,
            failures: recorder.failures.clone(),
            hit_ratio: recorder.all.hits as f64 / recorder.all.gets as f64,
            warm_hit_ratio: recorder.warm_hits as f64 / recorder.warm_gets as f64,
            byte_hit_ratio: hit_ratio_of(origin_bytes, recorder.all.bytes),
            origin_requests: origin_log.requests.load(Relaxed),
            origin_bytes,
            stray_requests: origin_log.unnumbered.load(Relaxed),
            objects_cached_before: if recorder.failures.count() == 0 {
                self.never_fetched()
            } else {
                0
            },
            overlapping_requests: recorder.overlapping,
            latency_ms: recorder.all.latency(),
            lag_ms: recorder.all.lag.as_secs_f64() * 1e3,
            fell_behind_at: fell_behind_at(&timeline, settings.origin_delay),
            disk_bytes_written: process.and_then(|process| Some(process.io?.disk_bytes_written)),
            metrics: None,
            process,
            machine,
            predicted: None,
            timeline,
        }
    }

    fn never_fetched(&self) -> u64 {
        let trace = &self.plan.trace;
        let mut was_fetched = vec![false; trace.sizes.len()];
        for (at, request) in trace.requests.iter().enumerate() {
            was_fetched[request.object()] |= self.origin.origin_log.was_fetched(at);
        }
        trace.facts.objects - was_fetched.iter().filter(|&&was| was).count() as u64
    }

    /// Syncs the file system, so that each run's writes are counted in that run.
    async fn flush(&self) {
        #[cfg(target_os = "linux")]
        if let Some(folder) = self.folder.and_then(|folder| std::fs::File::open(folder).ok()) {
            // If this fails, only the count of the machine's disk operations is off.
            let _ = tokio::task::spawn_blocking(|| rustix::fs::syncfs(folder)).await;
        }
    }
}
