//! Replays a log against a real cache, faster than real time, with a built-in origin that generates
//! each object.
//!
//! ```text
//! load ──GET, HEAD──▶ the cache ──misses──▶ origin
//!   └─▶ recorder ◀── sampler ──▶ /proc
//! ```

mod bodies;
mod client;
mod edge;
mod load;
mod origin;
mod plan;
mod recorder;
mod report;
mod run;
mod sampler;
mod schedule;
mod system;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;

use self::edge::EdgeProcess;
use self::origin::Origin;
use self::run::{Prediction, ReplayRun, Testbed, connect};
use crate::simulate::{self, Policy, Size, Tiers, TraceStats};
use forestall_logs::Summary;

pub use client::CacheUrl;
pub use plan::Plan;
pub use schedule::{Pace, Schedule};

/// What `warm_hit_ratio` leaves out, as `simulate` does by default.
const WARMUP: f64 = 0.2;

/// An edge writes an admitted object within this time.
const EDGE_SETTLE_TIME: Duration = Duration::from_secs(2);

/// How requests are sent.
#[derive(Debug, Clone)]
pub struct Settings {
    /// When each request is due.
    pub schedule: Schedule,
    /// The most connections to the cache.
    pub connections: usize,
    /// A request fails if its reply is not whole this long after it was due.
    pub timeout: Duration,
    /// How long the origin takes to answer.
    pub origin_delay: Duration,
    /// Where edges keep their disk tiers, or where the target does.
    pub cache_dir: Option<PathBuf>,
}

/// Which caches to replay against.
#[derive(Debug, Clone)]
pub enum Caches {
    /// A cache that is already running.
    Target(Target),
    /// A new edge for each policy, one after the other.
    Compare(Edges),
}

/// A running cache, whose origin is the built-in one.
#[derive(Debug, Clone)]
pub struct Target {
    /// Where it listens.
    pub url: CacheUrl,
    /// Where the built-in origin listens.
    pub origin: SocketAddr,
    /// Its process id. It is found automatically if the cache listens on loopback.
    pub pid: Option<u32>,
    /// Whether to check first that a request reaches the built-in origin.
    pub probe: bool,
}

/// The edges to start.
#[derive(Debug, Clone)]
pub struct Edges {
    /// The `forestall` binary.
    pub program: PathBuf,
    /// Only policies that the server has.
    pub policies: Vec<Policy>,
    /// The tier sizes of each edge.
    pub tiers: Tiers,
    /// Threads for each.
    pub workers: Option<NonZeroUsize>,
}

/// Why a replay did not run to its end.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error("the built-in origin cannot listen on {0}: {1}; choose another with --origin-listen")]
    Origin(SocketAddr, io::Error),
    #[error("cannot connect to {0}: {1}; start the cache first")]
    Unreachable(String, io::Error),
    #[error(
        "a trial request to {url} did not reach the built-in origin ({outcome}), so the log was \
         not sent; make http://{origin} the cache's origin, or name the one it has with \
         --origin-listen (--no-probe sends regardless)"
    )]
    NotInFront { url: String, origin: SocketAddr, outcome: String },
    #[error("{0} drops the Forestall-Replay request header; let it pass to the origin")]
    Stripped(String),
    #[error("no process has the id {0} in /proc; correct --pid, or leave it out")]
    NoProcess(u32),
    #[error("cannot use the folder {}: {}; choose another with --cache-dir", .0.display(), .1)]
    Folder(PathBuf, io::Error),
    #[error("the edge under test {0}")]
    Edge(String),
}

/// What was measured. It serialises as `replay --json`.
#[derive(Debug, Serialize)]
pub struct Replay {
    logs: Summary,
    trace: TraceStats,
    speed: Option<f64>,
    ramp: f64,
    planned_seconds: f64,
    runs: Vec<ReplayRun>,
}

impl Replay {
    /// Sends the log to each cache in turn, counting ended requests in `progress`.
    ///
    /// Dropping the future stops all that it started. Poll it on a thread that outlives it, as
    /// the edges end with the thread that starts them.
    pub async fn run(
        plan: Plan,
        caches: &Caches,
        settings: &Settings,
        progress: &Arc<AtomicU64>,
    ) -> Result<Self, Error> {
        if let Some(folder) = &settings.cache_dir {
            folder.read_dir().map_err(|why| Error::Folder(folder.clone(), why))?;
        }
        let connections = settings.connections.min(connections_allowed());
        let settings = &Settings { connections, ..settings.clone() };
        let plan = Arc::new(plan);
        let mut runs = Vec::new();
        match caches {
            Caches::Target(target) => runs.push(target.run(&plan, settings, progress).await?),
            Caches::Compare(edges) => {
                for &policy in &edges.policies {
                    runs.push(edges.run(policy, &plan, settings, progress).await?);
                }
            }
        }
        let Schedule { speed, ramp, seconds: planned_seconds, .. } = settings.schedule;
        let logs = plan.logs.clone();
        let trace = plan.trace.facts.clone();
        Ok(Self { logs, trace, speed, ramp, planned_seconds, runs })
    }

    /// Whether every request had the right reply.
    pub fn all_succeeded(&self) -> bool {
        self.runs.iter().all(|run| run.failures.count() == 0)
    }
}

impl Target {
    async fn run(
        &self,
        plan: &Arc<Plan>,
        settings: &Settings,
        progress: &Arc<AtomicU64>,
    ) -> Result<ReplayRun, Error> {
        if let Some(pid) = self.pid
            && system::process_usage(pid).is_none()
        {
            return Err(Error::NoProcess(pid));
        }
        // Connect before the origin listens, so that the origin cannot be mistaken for the cache.
        let peer = connect(&self.url, settings.timeout).await?;
        let origin = &Origin::start(self.origin, plan, settings.origin_delay)?;
        let pid = self.pid.or_else(|| system::listener_at(peer.address));
        let folder = settings.cache_dir.as_deref();
        let testbed =
            Testbed { plan, settings, origin, peer, pid, folder, settle_time: Duration::ZERO };
        if self.probe {
            testbed.probe(&self.url).await?;
        }
        Ok(testbed.run(self.url.to_string(), progress).await)
    }
}

impl Edges {
    async fn run(
        &self,
        policy: Policy,
        plan: &Arc<Plan>,
        settings: &Settings,
        progress: &Arc<AtomicU64>,
    ) -> Result<ReplayRun, Error> {
        let origin = &Origin::start((Ipv4Addr::LOCALHOST, 0).into(), plan, settings.origin_delay)?;
        let folder = settings.cache_dir.clone().unwrap_or_else(default_folder);
        let mut edge = EdgeProcess::start(self, policy, origin.address, &folder)?;
        let ports = edge.ports().await?;
        let peer = connect(&ports.listen, settings.timeout).await?;
        let pid = Some(edge.pid());
        let folder = Some(folder.as_path());
        let testbed =
            Testbed { plan, settings, origin, peer, pid, folder, settle_time: EDGE_SETTLE_TIME };
        let run = testbed.run(policy.to_string(), progress).await;
        edge.check_alive()?;
        let metrics = ports.metrics().await?;
        Ok(ReplayRun {
            policy: Some(policy),
            tiers: Some(self.tiers),
            disk_bytes_written: Some(metrics.disk_bytes_written),
            metrics: Some(metrics),
            predicted: Some(self.predict(policy, plan)),
            ..run
        })
    }

    fn predict(&self, policy: Policy, plan: &Plan) -> Prediction {
        let options = simulate::Options {
            policies: vec![policy],
            disks: vec![Size::Bytes(self.tiers.disk_bytes)],
            memory: Some(Size::Bytes(self.tiers.memory_bytes)),
            warmup: 0.0,
            bookkeeping: Some(true),
        };
        let run = simulate::run_all(&plan.trace, &options, &AtomicU64::new(0)).remove(0);
        Prediction { hit_ratio: run.hit_ratio, disk_bytes_written: run.disk_bytes_written }
    }
}

/// `/tmp` is often a tmpfs, where a disk tier would do no disk I/O.
fn default_folder() -> PathBuf {
    let on_disk = PathBuf::from("/var/tmp");
    if std::env::var_os("TMPDIR").is_none() && on_disk.is_dir() {
        on_disk
    } else {
        std::env::temp_dir()
    }
}

/// Raises the limit on open files as far as it goes. Each request may need one for the cache and
/// one for the origin.
fn connections_allowed() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(files.saturating_sub(64) / 2).unwrap_or(usize::MAX).max(1)
}
