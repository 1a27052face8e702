//! What a worker thread runs: it accepts connections, serves them, and enforces their timeouts.
//!
//! Every worker listens on the same sockets, and serves what it accepts. It passes a connection on
//! only if another worker has clearly fewer.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forestall_tcp::Listener;
use futures_util::future::join_all;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep};

use super::listeners::Port;
use super::memory_pressure::ConnectionMemory;
use crate::context::Activity;
use crate::downstream::{Accepted, WorkerPipeline, pause_after_accept_error, serve_connection};
use crate::edge::ProcessState;
use crate::metrics::Limit;
use crate::services::Current;
use crate::worker::{ConnectionSlot, Worker};

/// At a stop, how long a new connection has to send its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// After a takeover, a connection is closed at the tick after it has been idle for so long. One
/// that has had no request yet may be in a slow handshake.
const REPLACED_IDLE_SECONDS: u32 = 1;
const REPLACED_FIRST_REQUEST_SECONDS: u32 = 10;

/// Each worker, and the channel for passing it a connection. `limits.connections` bounds those.
pub(super) type Workers = Arc<[(Arc<Worker>, UnboundedSender<Accepted>)]>;

/// What a worker thread is started with.
pub(super) struct WorkerSetup {
    pub(super) index: usize,
    pub(super) workers: Workers,
    pub(super) current: Arc<Current>,
    /// The ports to listen on. The worker stops when this closes.
    pub(super) ports: watch::Receiver<Vec<Arc<Port>>>,
    pub(super) passed_on: UnboundedReceiver<Accepted>,
}

/// A task that accepts on a port. Dropping this makes it serve what it has accepted, and end.
struct Accepting {
    port: Arc<Port>,
    _stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

struct WorkerLoop {
    process: Arc<ProcessState>,
    pipelines: Rc<WorkerPipeline>,
    workers: Workers,
    connections: RefCell<Vec<Weak<Activity>>>,
    memory: ConnectionMemory,
}

/// Serves until the edge stops, and then lets the requests under way finish.
pub(super) async fn run(setup: WorkerSetup) {
    let WorkerSetup { index, workers, current, mut ports, mut passed_on } = setup;
    let worker = Arc::clone(&workers[index].0);
    if current.load().edge.io_uring {
        // io_uring only saves work, so a system without it is no error.
        match forestall_tcp::start_ring() {
            Ok(()) => worker.has_ring.store(true, Relaxed),
            Err(why) => tracing::debug!("no io_uring, so epoll: {why}"),
        }
    }
    let process = Arc::clone(&current.load().edge.process);
    let pipelines = Rc::new(WorkerPipeline::new(worker, current));
    let this = Rc::new(WorkerLoop {
        process,
        pipelines,
        workers,
        connections: RefCell::default(),
        memory: ConnectionMemory::default(),
    });

    let mut listening = Vec::new();
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            changed = ports.changed() => match changed {
                Ok(()) => {
                    this.listen_on(&ports.borrow_and_update(), &mut listening);
                    this.update_keep_alive();
                }
                Err(_) => break,
            },
            Some(accepted) = passed_on.recv() => this.serve(accepted),
            _ = seconds.tick() => this.tick(),
        }
    }
    let tasks: Vec<_> = listening.into_iter().map(|accepting| accepting.task).collect();
    join_all(tasks).await;
    passed_on.close();
    while let Some(accepted) = passed_on.recv().await {
        this.serve(accepted);
    }
    this.finish_after_takeover(&mut seconds).await;
    this.drain().await;
}

impl WorkerLoop {
    /// Makes `listening` have one accepting task for each of `ports`.
    fn listen_on(self: &Rc<Self>, ports: &[Arc<Port>], listening: &mut Vec<Accepting>) {
        listening.retain(|old| ports.iter().any(|port| Arc::ptr_eq(port, &old.port)));
        for port in ports {
            if !listening.iter().any(|old| Arc::ptr_eq(port, &old.port)) {
                let (stop, stopped) = oneshot::channel();
                let task = spawn_local(Rc::clone(self).accept_from(Arc::clone(port), stopped));
                listening.push(Accepting { port: Arc::clone(port), _stop: stop, task });
            }
        }
    }

    async fn accept_from(self: Rc<Self>, port: Arc<Port>, stopped: oneshot::Receiver<()>) {
        let mut listener = None;
        tokio::select! {
            biased;
            _ = stopped => {}
            () = self.keep_accepting(&port, &mut listener) => {}
        }
        for (stream, peer) in listener.map(Listener::close).unwrap_or_default() {
            self.admit(&port, stream, peer);
        }
    }

    /// It never returns, and leaves its listener in `slot` when it is dropped.
    async fn keep_accepting(&self, port: &Port, slot: &mut Option<Listener>) {
        let process = &self.process;
        if let Some(fleet) = &process.fleet {
            fleet.ready().await;
        }
        let listener = loop {
            match Listener::new(&port.socket) {
                Ok(listener) => break slot.insert(listener),
                Err(error) => pause_after_accept_error(&error).await,
            }
        };
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => self.admit(port, stream, peer),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    process.limit_counts.count(Limit::Descriptors);
                    self.close_idle_everywhere();
                    pause_after_accept_error(&error).await;
                }
            }
        }
    }

    fn update_keep_alive(&self) {
        let is_allowed = self.process.lifecycle.allows_keep_alive();
        for activity in self.connections.borrow().iter().filter_map(Weak::upgrade) {
            activity.set_keep_alive(is_allowed);
        }
    }

    /// Serves a new connection here, passes it to a less busy worker, or closes it at the limit.
    fn admit(&self, port: &Port, stream: TcpStream, peer: SocketAddr) {
        let load = |worker: &Worker| worker.connections.load(Relaxed);
        let pipeline = self.pipelines.latest();
        let edge = &pipeline.services.edge;
        let total: usize = self.workers.iter().map(|(worker, _)| load(worker)).sum();
        if total >= edge.connections_max - edge.connections_max / 10 {
            self.close_idle_everywhere();
        }
        if total >= edge.connections_max {
            return edge.limit_counts.count(Limit::Connections);
        }
        let Ok(local) = port.local_address(&stream) else { return };

        let own = &self.pipelines.worker;
        let slot = ConnectionSlot::new(own);
        let is_tls = port.is_tls.load(Relaxed);
        let mut accepted = Accepted { stream, peer, local, is_tls, slot };
        if let Some((other, channel)) = self.workers.iter().min_by_key(|(worker, _)| load(worker))
            && load(own) > load(other) + load(other) / 8 + 2
        {
            accepted.slot = ConnectionSlot::new(other);
            // It fails only if that worker is stopping.
            let Err(unsent) = channel.send(accepted) else { return };
            accepted = Accepted { slot: ConnectionSlot::new(own), ..unsent.0 };
        }
        self.serve(accepted);
    }

    fn serve(&self, accepted: Accepted) {
        let activity = Rc::<Activity>::default();
        activity.set_keep_alive(self.process.lifecycle.allows_keep_alive());
        self.connections.borrow_mut().push(Rc::downgrade(&activity));
        // Boxed, or tokio would copy the large future several times.
        spawn_local(Box::pin(serve_connection(Rc::clone(&self.pipelines), activity, accepted)));
    }

    fn close_idle_everywhere(&self) {
        for (worker, _) in self.workers.iter() {
            worker.must_close_idle.store(true, Relaxed);
        }
    }

    /// Runs once a second. Closes stalled connections and, if asked to, the longest idle quarter.
    fn tick(&self) {
        let pipeline = self.pipelines.latest();
        let edge = &pipeline.services.edge;
        let must_close_idle = self.pipelines.worker.must_close_idle.swap(false, Relaxed);
        let mut connections = self.connections.borrow_mut();
        let mut idle = Vec::new();
        let mut memory_bytes = 0;
        let is_replaced = edge.lifecycle.is_replaced();
        connections.retain(|activity| {
            let Some(activity) = activity.upgrade() else { return false };
            memory_bytes += activity.memory_bytes();
            if is_replaced {
                close_if_left_idle(&activity);
            }
            if let Some(limit) = activity.tick(&edge.limits) {
                edge.limit_counts.count(limit);
            } else if must_close_idle && let Some(seconds) = activity.idle_seconds() {
                idle.push((Reverse(seconds), activity));
            }
            true
        });
        idle.sort_unstable_by_key(|(seconds, _)| *seconds);
        for (_, activity) in idle.iter().take(connections.len().div_ceil(4)) {
            edge.limit_counts.count(Limit::Connections);
            activity.close();
        }
        if self.memory.enforce(edge, memory_bytes, &connections) {
            self.pipelines.worker.must_close_idle.store(true, Relaxed);
        }
        edge.cache.budget().set_spool_limits(edge.limits.spool);
        pipeline.upstreams().for_each(|upstream| upstream.prune());
    }

    /// Serves the connections that a takeover has left with us, until they end or the process is
    /// told to stop.
    async fn finish_after_takeover(&self, seconds: &mut Interval) {
        let began = Instant::now();
        let timeout = self.pipelines.latest().services.edge.drain.takeover_timeout;
        while self.pipelines.worker.connections.load(Relaxed) > 0
            && !self.process.lifecycle.is_stopping()
            && began.elapsed() < timeout
        {
            tokio::select! {
                _ = seconds.tick() => self.tick(),
                () = sleep(Duration::from_millis(100)) => {}
            }
        }
    }

    /// Closes each connection once it is idle, for at most `drain_timeout`.
    async fn drain(&self) {
        let began = Instant::now();
        let timeout = self.pipelines.latest().services.edge.drain.timeout;
        while self.pipelines.worker.connections.load(Relaxed) > 0 && began.elapsed() < timeout {
            self.connections.borrow_mut().retain(|activity| match activity.upgrade() {
                Some(activity) if activity.has_had_request() => {
                    activity.finish();
                    false
                }
                Some(activity) if began.elapsed() >= FIRST_REQUEST_TIMEOUT => {
                    activity.close();
                    false
                }
                waiting => waiting.is_some(),
            });
            sleep(Duration::from_millis(5)).await;
        }
    }
}

/// After a takeover, a connection that brings no further request must not keep the process.
fn close_if_left_idle(activity: &Activity) {
    let idle_seconds = activity.idle_seconds().unwrap_or(0);
    if activity.has_had_request() && idle_seconds >= REPLACED_IDLE_SECONDS {
        activity.finish();
    } else if idle_seconds >= REPLACED_FIRST_REQUEST_SECONDS {
        activity.close();
    }
}
