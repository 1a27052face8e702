//! How a set's last sync ended, and for how long a failed one suspends the filter.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Debug, Default)]
pub(super) struct SyncState {
    /// Locked for as long as a sync runs.
    pub(super) last: tokio::sync::Mutex<LastSync>,
    /// After a failed sync, our own filter may lack a row until then.
    suspended_until: Mutex<Option<Instant>>,
    /// Whether `suspended_until` is set. Requests read this, so they take no lock.
    is_suspended: AtomicBool,
}

#[derive(Debug, Default)]
pub(super) struct LastSync {
    pub(super) started: Option<Instant>,
    pub(super) result: SyncResult,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum SyncResult {
    #[default]
    Succeeded,
    /// A publisher refused, or the connection to it failed.
    Failed,
    TimedOut,
}

impl SyncState {
    #[inline]
    pub(super) fn is_filter_suspended(&self) -> bool {
        self.is_suspended.load(Relaxed)
    }

    pub(super) fn suspend_filter(&self, duration: Duration) {
        let mut until = self.suspended_until.lock();
        *until = Some(Instant::now() + duration);
        self.is_suspended.store(true, Relaxed);
    }

    pub(super) fn resume_filter_if_due(&self) {
        let mut until = self.suspended_until.lock();
        if until.is_some_and(|until| until <= Instant::now()) {
            *until = None;
            self.is_suspended.store(false, Relaxed);
        }
    }
}
