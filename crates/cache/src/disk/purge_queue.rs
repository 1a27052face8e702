//! The purges that wait to be recorded on disk, and how far the recording has come.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::purges::PurgeRecord;

#[derive(Debug)]
pub(super) struct Purger {
    pub(super) waiting: Mutex<PendingPurges>,
    arrived: Condvar,
    pub(super) progress: watch::Sender<PurgeProgress>,
    pub(super) written: AtomicU64,
}

#[derive(Debug, Default)]
pub(super) struct PendingPurges {
    pub(super) records: Vec<PurgeRecord>,
    /// The newest purge, even if its record was dropped with the tier.
    pub(super) newest: u64,
    pub(super) wants_sync: bool,
    is_notified: bool,
    pub(super) is_closed: bool,
}

/// The newest purge that would survive the death of the process, and the newest that would survive
/// a power cut.
#[derive(Clone, Copy, Debug)]
pub(super) struct PurgeProgress {
    pub(super) written: u64,
    pub(super) synced: u64,
}

impl Purger {
    pub(super) fn new(newest: u64) -> Purger {
        Purger {
            waiting: Mutex::new(PendingPurges { newest, ..PendingPurges::default() }),
            arrived: Condvar::new(),
            progress: watch::Sender::new(PurgeProgress { written: newest, synced: newest }),
            written: newest.into(),
        }
    }

    /// The index has every purge up to this one that any of its objects needs.
    pub(super) fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    pub(super) fn wake(&self) {
        self.notify(|_| {});
    }

    pub(super) fn close(&self) {
        self.notify(|waiting| waiting.is_closed = true);
    }

    pub(super) fn notify(&self, change: impl FnOnce(&mut PendingPurges)) {
        let mut waiting = self.waiting.lock();
        change(&mut waiting);
        waiting.is_notified = true;
        self.arrived.notify_one();
    }

    pub(super) fn take(&self, timeout: Duration) -> PendingPurges {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while_for(&mut waiting, |waiting| !waiting.is_notified, timeout);
        let next = PendingPurges { newest: waiting.newest, ..PendingPurges::default() };
        std::mem::replace(&mut waiting, next)
    }
}
