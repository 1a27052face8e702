//! Whether a server should get requests, as requests and health checks find it.
//!
//! This only orders the servers. When all of them are down they are tried all the same, so a
//! check that is wrong cannot take a site away.

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forestall_policy::Time;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Request, StatusCode};
use tokio::time::{sleep, timeout};

use super::Failure;
use super::server::Server;
use super::status::ProblemKind;
use crate::body::Body;
use crate::config::origins::HealthCheck;
use crate::connection::Client;

/// How long a server that has no check is left alone, before one request tries it again.
const REST: Duration = Duration::from_secs(5);
/// So many broken or late answers in a row take a server down. One refused connection does.
const FAILURES_MAX: u32 = 3;
/// So many checks in a row change the verdict.
const CHECKS_TO_TURN: u32 = 2;

#[derive(Debug)]
pub(super) struct Health {
    /// When a request may try it again, or 0 while it is up.
    down_until: AtomicU64,
    failures: AtomicU32,
    /// Only its checks can bring it back.
    is_checked: bool,
}

impl Health {
    pub(super) fn new(is_checked: bool) -> Health {
        Health { down_until: 0.into(), failures: 0.into(), is_checked }
    }

    fn is_up(&self) -> bool {
        self.down_until.load(Relaxed) == 0
    }

    pub(super) fn deserves_a_request(&self, now: Time) -> bool {
        self.down_until.load(Relaxed) <= now.0
    }

    /// While one request finds out whether it is back, the others stay away.
    pub(super) fn was_chosen(&self, now: Time) {
        if !self.is_up() {
            self.take_down(now);
        }
    }

    fn take_down(&self, now: Time) {
        let until = if self.is_checked { u64::MAX } else { (now + REST).0 };
        self.down_until.store(until, Relaxed);
    }
}

impl Server {
    /// Every worker comes here, so nothing is written while all is well.
    pub(super) fn answered(&self, status: StatusCode, client: &Client) {
        if self.health.failures.load(Relaxed) > 0 {
            self.health.failures.store(0, Relaxed);
        }
        if self.health.is_up() {
            self.clear_problem();
        } else if !self.health.is_checked {
            self.bring_up();
        }
        self.record_answer(status, client);
    }

    pub(super) fn failed(&self, failure: Failure, cause: impl Display, now: Time) {
        let failures = self.health.failures.fetch_add(1, Relaxed).saturating_add(1);
        let kind = if failure.is_before_sending() {
            ProblemKind::Unreachable
        } else if failures >= FAILURES_MAX {
            ProblemKind::Failing
        } else {
            ProblemKind::FailedRequest
        };
        if kind != ProblemKind::FailedRequest {
            self.health.take_down(now);
        }
        self.record_problem(kind, format!("{failure}: {cause}"));
    }

    fn bring_up(&self) {
        self.health.failures.store(0, Relaxed);
        self.health.down_until.store(0, Relaxed);
        self.clear_problem();
    }

    /// Runs until it is dropped.
    pub(super) async fn keep_checking(&self, check: &HealthCheck, host: HeaderValue) {
        let mut contrary = 0;
        loop {
            let verdict = timeout(check.timeout, self.check(check, &host)).await;
            let verdict = verdict.unwrap_or_else(|_| Err(io::Error::other("it took too long")));
            contrary = if verdict.is_ok() == self.health.is_up() { 0 } else { contrary + 1 };
            if contrary == CHECKS_TO_TURN {
                contrary = 0;
                match verdict {
                    Ok(()) => self.bring_up(),
                    Err(_) => self.health.take_down(Time(0)),
                }
            }
            match verdict {
                Ok(()) if self.health.is_up() => self.clear_problem(),
                Err(why) if !self.health.is_up() => {
                    let cause = format!("its health check failed: {why}");
                    self.record_problem(ProblemKind::Failing, cause);
                }
                _ => {}
            }
            sleep(check.every).await;
        }
    }

    async fn check(&self, check: &HealthCheck, host: &HeaderValue) -> io::Result<()> {
        let request = Request::get(check.path.clone())
            .header(HOST, host)
            .header(USER_AGENT, "forestall health check")
            .header(CONNECTION, "close");
        let request = request.body(Body::EMPTY).map_err(io::Error::other)?;
        let response = self.connect().await?.send_request(request).await;
        match response.map_err(io::Error::other)?.status() {
            status if status.is_success() || status.is_redirection() => Ok(()),
            status => Err(io::Error::other(format!("it answered {status}"))),
        }
    }
}
