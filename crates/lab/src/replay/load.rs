//! Sends each request when it is due, however slow the replies.
//!
//! A closed-loop client slows down just when the cache struggles, which hides the problem
//! (coordinated omission). Here a request that finds every connection busy opens another. Past the
//! connection limit it queues, and that wait counts in its latency.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::Method;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::bodies::ObjectBody;
use super::client::{Client, Failure, Peer};
use super::origin::OriginLog;
use super::recorder::{Outcome, Recorder};
use super::{Plan, Settings};

/// Timers fire up to this late, which is not counted against the cache.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub(super) struct LoadGenerator {
    pub(super) plan: Arc<Plan>,
    pub(super) settings: Settings,
    pub(super) peer: Peer,
    pub(super) origin_log: Arc<OriginLog>,
    pub(super) recorder: Arc<Mutex<Recorder>>,
    pub(super) progress: Arc<AtomicU64>,
    pub(super) start: Instant,
    /// By object: the number of requests in flight.
    pub(super) in_flight: Vec<AtomicU32>,
}

/// Requests are released as they fall due, then taken by a connection, then finished.
#[derive(Default)]
struct Queue {
    released: usize,
    taken: usize,
    finished: usize,
    /// A stack, so that connections opened during a stall go unused after it.
    idle: Vec<Arc<Notify>>,
}

impl LoadGenerator {
    /// Returns once every request has had its reply, or run out of time.
    pub(super) async fn send(self) {
        let load = Arc::new(self);
        let queue = Arc::new(Mutex::new(Queue::default()));
        let mut connections = JoinSet::new();
        let mut released = 0;
        let requests = load.plan.trace.requests.len();
        while released < requests {
            let due = load.due(released);
            sleep_until(due).await;
            let now = Instant::now();
            let count =
                1 + (released + 1..requests).take_while(|&index| load.due(index) <= now).count();
            load.recorder.lock().release(count as u64, now - due);
            released += count;
            let mut state = queue.lock();
            state.released = released;
            for _ in 0..count {
                if let Some(connection) = state.idle.pop() {
                    connection.notify_one();
                } else if connections.len() < load.settings.connections {
                    connections.spawn(Arc::clone(&load).work(Arc::clone(&queue)));
                }
            }
        }
        while queue.lock().finished < requests {
            sleep(TIMER_SLACK).await;
        }
    }

    fn due(&self, index: usize) -> Instant {
        self.start + self.settings.schedule.due(&self.plan.trace, index)
    }

    async fn work(self: Arc<Self>, queue: Arc<Mutex<Queue>>) {
        let mut client = Client::new(self.peer.clone());
        let wake = Arc::new(Notify::new());
        loop {
            let Some(index) = queue.lock().take_or_park(&wake) else {
                wake.notified().await;
                continue;
            };
            self.exchange(&mut client, index).await;
            queue.lock().finished += 1;
            self.progress.fetch_add(1, Relaxed);
        }
    }

    async fn exchange(&self, client: &mut Client, index: usize) {
        let request = self.plan.trace.requests[index];
        let (method, body) = match request.is_head() {
            true => (Method::HEAD, ObjectBody::default()),
            false => (Method::GET, self.plan.body(request.object())),
        };
        let target = self.plan.target(request.object());
        let due = self.due(index);
        let now = Instant::now();
        let deadline = due + self.settings.timeout;
        let in_flight = &self.in_flight[request.object()];
        let was_overlapping = in_flight.fetch_add(1, Relaxed) > 0;
        let result = if now < deadline {
            timeout_at(deadline, client.check(method, &target, index.into(), body)).await.ok()
        } else {
            None
        };
        in_flight.fetch_sub(1, Relaxed);
        let late = || Err(Failure::NoReply("no whole reply within --timeout".to_owned()));
        let reply = Outcome {
            index,
            is_get: !request.is_head(),
            bytes: body.remaining(),
            latency: now.min(due + TIMER_SLACK).elapsed(),
            was_fetched: self.origin_log.was_fetched(index),
            was_overlapping,
            failure: result.unwrap_or_else(late).err().map(|failure| (target, failure)),
        };
        self.recorder.lock().record(reply);
    }
}

impl Queue {
    fn take_or_park(&mut self, wake: &Arc<Notify>) -> Option<usize> {
        if self.taken == self.released {
            self.idle.push(Arc::clone(wake));
            return None;
        }
        self.taken += 1;
        Some(self.taken - 1)
    }
}
