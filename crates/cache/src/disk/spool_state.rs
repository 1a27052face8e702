//! The state that a spooling fetch shares with the writer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::object::Object;
use crate::counts::{Count, Counts};
use crate::entry::Entry;

/// The bodies that are being spooled, by the key's hash. A key has one at most.
#[derive(Debug, Default)]
pub(super) struct Spools(pub(super) Mutex<HashMap<u64, Arc<Spooled>>>);

/// One body that is being spooled.
#[derive(Debug)]
pub(super) struct Spooled {
    pub(super) entry: Arc<Entry>,
    /// What has been written. `None` while the writer adds to it, and once it is cancelled.
    pub(super) object: Mutex<Option<Object>>,
    is_cancelled: AtomicBool,
    counts: Arc<Counts>,
}

impl Spools {
    /// Cancels the spooling of a response that `newer` replaces.
    pub(super) fn cancel_others(&self, hash: u64, newer: &Entry) {
        if let Some(spooled) = self.0.lock().get(&hash)
            && spooled.entry.id != newer.id
        {
            spooled.give_up();
        }
    }
}

impl Spooled {
    pub(super) fn new(entry: &Arc<Entry>, object: Object, counts: &Arc<Counts>) -> Spooled {
        Spooled {
            entry: Arc::clone(entry),
            object: Mutex::new(Some(object)),
            is_cancelled: AtomicBool::new(false),
            counts: Arc::clone(counts),
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    pub(super) fn give_up(&self) {
        let mut object = self.object.lock();
        *object = None;
        if !self.is_cancelled.swap(true, SeqCst) {
            self.counts.add(Count::DiskDroppedFills, 1);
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
