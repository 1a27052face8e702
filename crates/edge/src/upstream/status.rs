//! What the operator is told of a server: in the log, the metrics and `explain`.
//!
//! Nothing here decides which server gets a request. That is `health`'s job, so looking at the
//! status never moves traffic.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use forestall_policy::Time;
use http::StatusCode;
use parking_lot::Mutex;

use super::failure::Failure;
use crate::metrics::{Counter, Counters};
use crate::throttle::Throttle;

#[derive(Debug, Default)]
pub(super) struct Status {
    /// The server's, for messages.
    url: String,
    /// What last went wrong, until the server is seen to work again.
    problem: Mutex<Option<Problem>>,
    /// Whether there is one. It spares requests the lock.
    has_problem: AtomicBool,
    /// When it last answered or was probed, in Unix milliseconds. 0 asks for a probe.
    pub(super) last_seen: AtomicU64,
    /// Its latest answers that were all 5xx.
    pub(super) consecutive_5xx: AtomicU64,
}

#[derive(Clone, Debug)]
struct Problem {
    kind: ProblemKind,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProblemKind {
    /// A request failed, but the server still counts as up.
    FailedRequest,
    /// It takes no connections.
    Unreachable,
    /// It fails its requests or its checks, which a connection that works does not disprove.
    Failing,
}

impl Status {
    pub(super) fn new(url: String) -> Status {
        Status { url, ..Status::default() }
    }

    pub(super) fn is_up(&self) -> bool {
        self.problem.lock().as_ref().is_none_or(|problem| !problem.is_outage())
    }

    pub(super) fn kind(&self) -> Option<ProblemKind> {
        self.problem.lock().as_ref().map(|problem| problem.kind)
    }
}

impl Problem {
    fn is_outage(&self) -> bool {
        self.kind != ProblemKind::FailedRequest
    }
}

impl Status {
    /// Every worker calls this, so while all is well it writes only once a second.
    pub(super) fn record_response(&self, status: StatusCode, now: Time, counters: &Counters) {
        let second = now.floor().0;
        if self.last_seen.load(Relaxed) != second {
            self.last_seen.store(second, Relaxed);
        }
        if status.is_server_error() {
            static LOG: Throttle = Throttle::new();
            self.consecutive_5xx.fetch_add(1, Relaxed);
            counters.count(Counter::OriginErrors);
            counters.count(Counter::Origin5xx);
            if LOG.allows() {
                tracing::warn!("{}: the origin answered {status}; see its own log", self.url);
            }
        } else if self.consecutive_5xx.load(Relaxed) > 0 {
            self.consecutive_5xx.store(0, Relaxed);
        }
    }

    pub(super) fn record_problem(&self, kind: ProblemKind, cause: String) {
        let new = Problem { kind, cause };
        let mut problem = self.problem.lock();
        let was_down = problem.as_ref().is_some_and(Problem::is_outage);
        if was_down && !new.is_outage() {
            return;
        }
        if !new.is_outage() {
            // The server may just have stopped.
            self.last_seen.store(0, Relaxed);
        }
        *problem = Some(new.clone());
        self.has_problem.store(true, Relaxed);
        drop(problem);
        if new.is_outage() && !was_down {
            tracing::warn!("{} is down: {}", self.url, new.cause);
        }
    }

    pub(super) fn clear_problem(&self) {
        if !self.has_problem.load(Relaxed) {
            return;
        }
        let mut problem = self.problem.lock();
        let old = problem.take();
        self.has_problem.store(false, Relaxed);
        drop(problem);
        if old.is_some_and(|old| old.is_outage()) {
            self.consecutive_5xx.store(0, Relaxed);
            tracing::info!("{} is up again", self.url);
        }
    }

    /// Takes the result of an attempt to connect.
    pub(super) fn record_probe(&self, result: &Result<(), String>) {
        match result {
            Err(cause) => {
                let cause = format!("{}: {cause}", Failure::Unreachable);
                self.record_problem(ProblemKind::Unreachable, cause);
            }
            Ok(()) if self.kind() == Some(ProblemKind::Unreachable) => self.clear_problem(),
            Ok(()) => {}
        }
    }

    /// What is wrong with it, in words.
    pub(super) fn describe_problem(&self) -> Option<String> {
        if let Some(problem) = &*self.problem.lock() {
            return Some(format!("{}: {}", self.url, problem.cause));
        }
        match self.consecutive_5xx.load(Relaxed) {
            0 => None,
            1 => Some(format!("{}: its last answer was a 5xx", self.url)),
            count => Some(format!("{}: its last {count} answers were 5xx", self.url)),
        }
    }
}
