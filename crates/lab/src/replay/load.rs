//! Sends each request when it is due, however slow the replies.
//!
//! A client that waits for one reply before the next request eases off just when the cache
//! struggles, and hides it. Here a request that finds every connection busy opens another. Past
//! the limit it waits its turn, and that wait is part of its latency.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::Method;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::bodies::Body;
use super::client::{Client, Fault, Peer};
use super::ledger::{Ledger, Reply};
use super::origin::Seen;
use super::{Plan, Settings};

/// Timers fire up to this late, which is no delay of the cache's making.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub(super) struct Load {
    pub(super) plan: Arc<Plan>,
    pub(super) settings: Settings,
    pub(super) peer: Peer,
    pub(super) seen: Arc<Seen>,
    pub(super) ledger: Arc<Mutex<Ledger>>,
    pub(super) progress: Arc<AtomicU64>,
    pub(super) start: Instant,
    /// By object: the requests that have left and not ended.
    pub(super) under_way: Vec<AtomicU32>,
}

/// Steps are released as they fall due, then taken by a connection, then finished.
#[derive(Default)]
struct Queue {
    released: usize,
    taken: usize,
    finished: usize,
    /// The last to finish goes first, so that those opened in a stall fall out of use after it.
    idle: Vec<Arc<Notify>>,
}

impl Load {
    /// Returns once every request has had its reply, or run out of time.
    pub(super) async fn send(self) {
        let load = Arc::new(self);
        let queue = Arc::new(Mutex::new(Queue::default()));
        let mut connections = JoinSet::new();
        let (mut released, steps) = (0, load.plan.trace.steps.len());
        while released < steps {
            let due = load.due(released);
            sleep_until(due).await;
            let now = Instant::now();
            let count = 1 + (released + 1..steps).take_while(|&step| load.due(step) <= now).count();
            load.ledger.lock().release(count as u64, now - due);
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
        while queue.lock().finished < steps {
            sleep(TIMER_SLACK).await;
        }
    }

    fn due(&self, step: usize) -> Instant {
        self.start + self.settings.schedule.due(&self.plan.trace, step)
    }

    async fn work(self: Arc<Self>, queue: Arc<Mutex<Queue>>) {
        let (mut client, wake) = (Client::new(self.peer.clone()), Arc::new(Notify::new()));
        loop {
            let Some(step) = queue.lock().take_or_rest(&wake) else {
                wake.notified().await;
                continue;
            };
            self.exchange(&mut client, step).await;
            queue.lock().finished += 1;
            self.progress.fetch_add(1, Relaxed);
        }
    }

    async fn exchange(&self, client: &mut Client, step: usize) {
        let request = self.plan.trace.steps[step];
        let (method, body) = match request.is_head() {
            true => (Method::HEAD, Body::default()),
            false => (Method::GET, self.plan.body(request.object())),
        };
        let target = self.plan.target(request.object());
        let (due, now) = (self.due(step), Instant::now());
        let deadline = due + self.settings.timeout;
        let under_way = &self.under_way[request.object()];
        let was_overlapping = under_way.fetch_add(1, Relaxed) > 0;
        let result = if now < deadline {
            timeout_at(deadline, client.check(method, &target, step.into(), body)).await.ok()
        } else {
            None
        };
        under_way.fetch_sub(1, Relaxed);
        let late = || Err(Fault::NoReply("no whole reply within --timeout".to_owned()));
        let reply = Reply {
            step,
            is_get: !request.is_head(),
            bytes: body.left(),
            latency: now.min(due + TIMER_SLACK).elapsed(),
            was_fetched: self.seen.was_fetched(step),
            was_overlapping,
            fault: result.unwrap_or_else(late).err().map(|fault| (target, fault)),
        };
        self.ledger.lock().record(reply);
    }
}

impl Queue {
    fn take_or_rest(&mut self, wake: &Arc<Notify>) -> Option<usize> {
        if self.taken == self.released {
            self.idle.push(Arc::clone(wake));
            return None;
        }
        self.taken += 1;
        Some(self.taken - 1)
    }
}
