//! What the operator is told of a server: in the log, the metrics and `explain`.
//!
//! Nothing here decides which server gets a request. That is `health`'s job, so looking at the
//! status never moves traffic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use forestall_metrics::Sample;
use http::StatusCode;
use parking_lot::Mutex;

use super::server::Server;
use super::{Failure, Origin};
use crate::connection::Client;
use crate::metrics::Counter;
use crate::throttle::Throttle;

#[derive(Debug, Default)]
pub(super) struct Status {
    /// What last went wrong, until the server is seen to work again.
    problem: Mutex<Option<Problem>>,
    /// Whether there is one. It spares requests the lock.
    has_problem: AtomicBool,
    /// When it last answered or was probed, in Unix milliseconds. 0 asks for a probe.
    pub(super) last_seen: AtomicU64,
    /// Its latest answers that were all 5xx.
    consecutive_5xx: AtomicU64,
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
    pub(super) fn is_up(&self) -> bool {
        self.problem.lock().as_ref().is_none_or(|problem| !problem.is_outage())
    }

    fn kind(&self) -> Option<ProblemKind> {
        self.problem.lock().as_ref().map(|problem| problem.kind)
    }
}

impl Problem {
    fn is_outage(&self) -> bool {
        self.kind != ProblemKind::FailedRequest
    }
}

impl Server {
    /// Every worker comes here, so while all is well it writes only once a second.
    pub(super) fn record_answer(&self, status: StatusCode, client: &Client) {
        let second = client.edge().clock.now().floor().0;
        if self.status.last_seen.load(Relaxed) != second {
            self.status.last_seen.store(second, Relaxed);
        }
        if status.is_server_error() {
            static LOG: Throttle = Throttle::new();
            self.status.consecutive_5xx.fetch_add(1, Relaxed);
            client.count(Counter::OriginErrors);
            client.count(Counter::Origin5xx);
            if LOG.allows() {
                tracing::warn!("{}: the origin answered {status}; see its own log", self.url);
            }
        } else if self.status.consecutive_5xx.load(Relaxed) > 0 {
            self.status.consecutive_5xx.store(0, Relaxed);
        }
    }

    pub(super) fn record_problem(&self, kind: ProblemKind, cause: String) {
        let new = Problem { kind, cause };
        let mut problem = self.status.problem.lock();
        let was_down = problem.as_ref().is_some_and(Problem::is_outage);
        if was_down && !new.is_outage() {
            return;
        }
        if !new.is_outage() {
            // The server may just have stopped.
            self.status.last_seen.store(0, Relaxed);
        }
        *problem = Some(new.clone());
        self.status.has_problem.store(true, Relaxed);
        drop(problem);
        if new.is_outage() && !was_down {
            tracing::warn!("{} is down: {}", self.url, new.cause);
        }
    }

    pub(super) fn clear_problem(&self) {
        if !self.status.has_problem.load(Relaxed) {
            return;
        }
        let mut problem = self.status.problem.lock();
        let old = problem.take();
        self.status.has_problem.store(false, Relaxed);
        drop(problem);
        if old.is_some_and(|old| old.is_outage()) {
            self.status.consecutive_5xx.store(0, Relaxed);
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
            Ok(()) if self.status.kind() == Some(ProblemKind::Unreachable) => self.clear_problem(),
            Ok(()) => {}
        }
    }

    /// What is wrong with it, in words.
    fn describe_problem(&self) -> Option<String> {
        if let Some(problem) = &*self.status.problem.lock() {
            return Some(format!("{}: {}", self.url, problem.cause));
        }
        match self.status.consecutive_5xx.load(Relaxed) {
            0 => None,
            1 => Some(format!("{}: its last answer was a 5xx", self.url)),
            count => Some(format!("{}: its last {count} answers were 5xx", self.url)),
        }
    }
}

impl Origin {
    /// A line for each server that has a problem.
    pub(crate) fn problems(&self) -> Vec<String> {
        self.servers.iter().filter_map(Server::describe_problem).collect()
    }

    /// Why a request would fail, if none of the servers is well: "is unreachable", or the like.
    pub(crate) fn outage(&self) -> Option<&'static str> {
        let kinds: Vec<_> = self.servers.iter().map(|server| server.status.kind()).collect();
        if kinds.iter().all(|&kind| kind == Some(ProblemKind::Unreachable)) {
            Some("is unreachable")
        } else if self.servers.iter().all(|server| !server.status.is_up()) {
            Some("is down")
        } else if kinds.iter().all(Option::is_some) {
            Some("failed when it was last asked")
        } else {
            None
        }
    }
}

/// A server that several origins have is listed once.
pub(crate) fn samples(origins: &[Arc<Origin>]) -> Vec<Sample> {
    let mut by_url = BTreeMap::<_, Vec<_>>::new();
    for server in origins.iter().flat_map(|origin| &origin.servers) {
        by_url.entry(server.url.to_string()).or_default().push(server);
    }
    let mut samples = Vec::new();
    for (url, servers) in by_url {
        let is_up = servers.iter().all(|server| server.status.is_up());
        let pools = servers.iter().flat_map(|server| &server.pools);
        let active = pools.map(|pool| u64::from(pool.active.load(Relaxed))).sum();
        let errors = servers.iter().map(|server| server.status.consecutive_5xx.load(Relaxed));
        let of_server = [
            Sample::gauge("origin_up", "1 while a server is up", is_up.into()),
            Sample::gauge("origin_requests_active", "Open requests to a server", active),
            Sample::gauge(
                "origin_consecutive_5xx",
                "How many of a server's latest answers in a row were 5xx",
                errors.max().unwrap_or(0),
            ),
        ];
        samples.extend(of_server.map(|sample| sample.labelled("origin", &url)));
    }
    samples
}
