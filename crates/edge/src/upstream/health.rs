//! Whether a server should get requests, as requests and health checks find it.
//!
//! This only orders the servers. When all of them are down they are tried all the same, so a
//! wrong health check cannot take a site down.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forestall_policy::Time;

/// How long a failed server without a health check is avoided, before one request tries it again.
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Health {
    /// When a request may try it again, or 0 while it is up.
    down_until: AtomicU64,
    /// Requests that have failed in a row.
    failures: AtomicU32,
    /// It has a health check, and only that can mark it as up again.
    pub(super) has_check: bool,
}

impl Health {
    pub(super) fn new(has_check: bool) -> Health {
        Health { down_until: 0.into(), failures: 0.into(), has_check }
    }

    pub(super) fn is_up(&self) -> bool {
        self.down_until.load(Relaxed) == 0
    }

    /// Whether it is up, or due to be tried again.
    pub(super) fn is_available(&self, now: Time) -> bool {
        self.down_until.load(Relaxed) <= now.0
    }

    /// While one request finds out whether it is back, the others stay away.
    pub(super) fn was_chosen(&self, now: Time) {
        if !self.is_up() {
            self.mark_down(now);
        }
    }

    pub(super) fn mark_down(&self, now: Time) {
        let until = if self.has_check { u64::MAX } else { (now + RETRY_AFTER).0 };
        self.down_until.store(until, Relaxed);
    }

    pub(super) fn mark_up(&self) {
        self.failures.store(0, Relaxed);
        self.down_until.store(0, Relaxed);
    }

    /// Every worker calls this, so nothing is written while all is well.
    pub(super) fn count_success(&self) {
        if self.failures.load(Relaxed) > 0 {
            self.failures.store(0, Relaxed);
        }
    }

    /// Returns how many requests have failed in a row.
    pub(super) fn count_failure(&self) -> u32 {
        self.failures.fetch_add(1, Relaxed).saturating_add(1)
    }
}
