//! The state that a spooling fetch shares with the writer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::object::Object;
use crate::counters::{Counter, Counters};
use crate::entry::Entry;

/// The bodies that are being spooled, by the key's hash. A key has one at most.
#[derive(Debug, Default)]
pub(super) struct Spools(pub(super) Mutex<HashMap<u64, Arc<SpoolState>>>);

/// One body that is being spooled.
#[derive(Debug)]
pub(super) struct SpoolState {
    pub(super) entry: Arc<Entry>,
    /// What has been written. `None` while the writer adds to it, and once it is cancelled.
    pub(super) object: Mutex<Option<Object>>,
    is_cancelled: AtomicBool,
    counters: Arc<Counters>,
}

impl Spools {
    /// Cancels the spooling of a response that `newer` replaces.
    pub(super) fn cancel_others(&self, hash: u64, newer: &Entry) {
        if let Some(spool) = self.0.lock().get(&hash)
            && spool.entry.id != newer.id
        {
            spool.cancel();
        }
    }
}

impl SpoolState {
    pub(super) fn new(entry: &Arc<Entry>, object: Object, counters: &Arc<Counters>) -> SpoolState {
        SpoolState {
            entry: Arc::clone(entry),
            object: Mutex::new(Some(object)),
            is_cancelled: AtomicBool::new(false),
            counters: Arc::clone(counters),
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    pub(super) fn cancel(&self) {
        let mut object = self.object.lock();
        *object = None;
        if !self.is_cancelled.swap(true, SeqCst) {
            self.counters.add(Counter::DiskDroppedFills, 1);
        }
    }

    /// Puts back the object that the writer took out, unless it was cancelled meanwhile.
    pub(super) fn resume(&self, written: Object) {
        let mut object = self.object.lock();
        if !self.is_cancelled() {
            *object = Some(written);
        }
    }
}
