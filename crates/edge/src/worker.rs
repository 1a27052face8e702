//! One thread with a runtime of its own, which serves the connections that it is handed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::access_log::LogBuffer;
use crate::connection::{self, Activity, Arrival};
use crate::edge::Current;
use crate::limits::Limit;
use crate::metrics::Counters;

const READ_AHEAD_BYTES: usize = 64 << 20;
/// At a stop, how long a new connection has to send its first request.
const FIRST_REQUEST_PATIENCE: Duration = Duration::from_secs(1);

/// What one worker has to itself.
#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) index: usize,
    pub(crate) current: Arc<Current>,
    pub(crate) counters: Counters,
    /// The bytes that its responses may together be ahead of their clients.
    pub(crate) read_ahead: Arc<Semaphore>,
    pub(crate) log: Arc<LogBuffer>,
    /// Connections that it was handed and has not finished with.
    pub(crate) connections: AtomicUsize,
    /// Connections or file descriptors are running out, so some that are idle must go.
    pub(crate) must_make_room: AtomicBool,
    /// Its sockets are on io_uring.
    pub(crate) has_ring: AtomicBool,
}

/// Keeps a connection counted until it ends, however it ends.
#[derive(Debug)]
pub(crate) struct Counted(Arc<Worker>);

impl Counted {
    pub(crate) fn new(worker: &Arc<Worker>) -> Counted {
        worker.connections.fetch_add(1, Relaxed);
        Counted(Arc::clone(worker))
    }

    pub(crate) fn worker(&self) -> &Arc<Worker> {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Worker {
    pub(crate) fn new(index: usize, current: Arc<Current>, log: Arc<LogBuffer>) -> Worker {
        Worker {
            index,
            current,
            counters: Counters::default(),
            read_ahead: Arc::new(Semaphore::new(READ_AHEAD_BYTES)),
            log,
            connections: AtomicUsize::new(0),
            must_make_room: AtomicBool::new(false),
            has_ring: AtomicBool::new(false),
        }
    }

    /// Serves until `accepted` closes, then lets the requests under way finish.
    pub(crate) async fn run(self: Arc<Self>, mut accepted: Receiver<Arrival>) {
        self.choose_sockets();
        let mut open: Vec<Weak<Activity>> = Vec::new();
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                next = accepted.recv() => match next {
                    Some(connection) => open.push(adopt(connection)),
                    None => break,
                },
                _ = seconds.tick() => self.tick(&mut open),
            }
        }
        self.drain(open).await;
    }

    /// io_uring only saves work, so a system without it is no error.
    fn choose_sockets(&self) {
        if self.current.edge().lasting.io_uring {
            let started = forestall_tcp::start_ring();
            let started =
                started.inspect_err(|why| tracing::debug!("no io_uring, so epoll: {why}"));
            self.has_ring.store(started.is_ok(), Relaxed);
        }
    }

    fn tick(&self, open: &mut Vec<Weak<Activity>>) {
        let edge = self.current.edge();
        let (must_make_room, mut idle) = (self.must_make_room.swap(false, Relaxed), Vec::new());
        open.retain(|activity| {
            let Some(activity) = activity.upgrade() else { return false };
            if let Some(limit) = activity.tick(&edge.limits) {
                edge.lasting.refusals.count(limit);
            } else if must_make_room && let Some(seconds) = activity.idle_seconds() {
                idle.push((std::cmp::Reverse(seconds), activity));
            }
            true
        });
        idle.sort_unstable_by_key(|(seconds, _)| *seconds);
        for (_, activity) in idle.iter().take(open.len().div_ceil(4)) {
            edge.lasting.refusals.count(Limit::Connections);
            activity.close();
        }
        edge.origins.iter().for_each(|origin| origin.prune(self.index));
    }

    async fn drain(&self, mut open: Vec<Weak<Activity>>) {
        let (began, patience) = (Instant::now(), self.current.edge().limits.drain_timeout);
        while self.connections.load(Relaxed) > 0 && began.elapsed() < patience {
            open.retain(|activity| match activity.upgrade() {
                Some(activity) if activity.has_asked() => {
                    activity.finish();
                    false
                }
                Some(activity) if began.elapsed() >= FIRST_REQUEST_PATIENCE => {
                    activity.close();
                    false
                }
                waiting => waiting.is_some(),
            });
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn adopt(arrival: Arrival) -> Weak<Activity> {
    let activity = Arc::<Activity>::default();
    let watched = Arc::downgrade(&activity);
    tokio::spawn(connection::serve(activity, arrival));
    watched
}
