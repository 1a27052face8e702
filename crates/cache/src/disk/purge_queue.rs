//! The purges that wait to be recorded on disk, and how far the recording has come.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::purges::PurgeRecord;

#[derive(Debug, Default)]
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
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PurgeProgress {
    pub(super) written: u64,
    pub(super) synced: u64,
    pub(super) status: TierStatus,
}

/// Purges are recorded only while the tier is open. Otherwise they wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TierStatus {
    #[default]
    NotOpened,
    Open,
    /// Another process may have it now.
    Released,
}

impl Purger {
    pub(super) fn status(&self) -> TierStatus {
        self.progress.borrow().status
    }

    /// The index that has just been opened has every purge up to `archived`. Returns the purges
    /// that have waited for it.
    pub(super) fn resume(&self, archived: u64) -> Vec<PurgeRecord> {
        self.written.fetch_max(archived, SeqCst);
        let mut waiting = self.waiting.lock();
        waiting.newest = waiting.newest.max(archived);
        std::mem::take(&mut waiting.records)
    }

    pub(super) fn open(&self) {
        self.notify(|waiting| waiting.is_closed = false);
        self.progress.send_modify(|progress| progress.status = TierStatus::Open);
    }

    /// With `is_synced`, all that was written would survive a power cut.
    pub(super) fn release(&self, is_synced: bool) {
        self.progress.send_modify(|progress| {
            progress.status = TierStatus::Released;
            if is_synced {
                progress.synced = progress.written;
            }
        });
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
