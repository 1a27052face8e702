//! The purges that wait to be recorded on disk, and how far the recording has come.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::purges::Noted;

#[derive(Debug)]
pub(super) struct Purger {
    pub(super) waiting: Mutex<Waiting>,
    arrived: Condvar,
    pub(super) progress: watch::Sender<Recorded>,
    pub(super) written: AtomicU64,
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    pub(super) notes: Vec<Noted>,
    /// The newest purge, even if its note was dropped with the tier.
    pub(super) newest: u64,
    pub(super) wants_sync: bool,
    is_called: bool,
    pub(super) is_closed: bool,
}

/// The newest purge that survives the death of the process, and a power cut.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recorded {
    pub(super) written: u64,
    pub(super) synced: u64,
}

impl Purger {
    pub(super) fn new(newest: u64) -> Purger {
        Purger {
            waiting: Mutex::new(Waiting { newest, ..Waiting::default() }),
            arrived: Condvar::new(),
            progress: watch::Sender::new(Recorded { written: newest, synced: newest }),
            written: newest.into(),
        }
    }

    /// The index has every purge up to this one that any of its objects needs.
    pub(super) fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    pub(super) fn wake(&self) {
        self.call(|_| {});
    }

    pub(super) fn close(&self) {
        self.call(|waiting| waiting.is_closed = true);
    }

    pub(super) fn call(&self, change: impl FnOnce(&mut Waiting)) {
        let mut waiting = self.waiting.lock();
        change(&mut waiting);
        waiting.is_called = true;
        self.arrived.notify_one();
    }

    pub(super) fn take(&self, timeout: Duration) -> Waiting {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while_for(&mut waiting, |waiting| !waiting.is_called, timeout);
        let next = Waiting { newest: waiting.newest, ..Waiting::default() };
        std::mem::replace(&mut waiting, next)
    }
}
