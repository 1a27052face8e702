//! Finds the entries in memory by their key's hash, without a lock.
//!
//! Nearly every hash has one entry, and the first map holds just a pointer to that. For a hash with
//! several, that pointer is empty and the second map has the list. A writer fills the new place before
//! it empties the old, so a reader that finds both empty only has to look again.
//!
//! The maps free their values late, so a value is emptied as it is removed. Otherwise it would keep
//! evicted bodies in memory.

use std::slice;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::entry::Entry;

/// The memory that a map takes for one entry or marker: up to 32 bytes in nodes, and its table's
/// slots of nine bytes. When keys come and go, the table may be only a quarter full.
pub(crate) const INDEXED_BYTES: u64 = 32 + 4 * 9;

type Map<T> = papaya::HashMap<u64, ArcSwapOption<T>, foldhash::fast::RandomState>;

#[derive(Debug, Default)]
pub(crate) struct Index {
    /// It has every hash.
    only: Map<Entry>,
    several: Map<Vec<Arc<Entry>>>,
}

impl Index {
    /// Calls `read` with the entries under `hash`, the newest first, if there are any.
    #[inline]
    pub(crate) fn read<T>(&self, hash: u64, read: impl FnOnce(&[Arc<Entry>]) -> T) -> Option<T> {
        let only = self.only.pin();
        loop {
            if let Some(entry) = &*only.get(&hash)?.load() {
                return Some(read(slice::from_ref(entry)));
            }
            if let Some(cell) = self.several.pin().get(&hash)
                && let Some(entries) = &*cell.load()
            {
                return Some(read(entries));
            }
        }
    }

    pub(crate) fn for_each(&self, mut action: impl FnMut(&[Arc<Entry>])) {
        for &hash in self.only.pin().keys() {
            self.read(hash, &mut action);
        }
    }

    /// Changes the entries under `hash`. The caller must keep other writers out.
    pub(crate) fn change(&self, hash: u64, change: impl FnOnce(&mut Vec<Arc<Entry>>)) {
        let mut entries = self.read(hash, <[_]>::to_vec).unwrap_or_default();
        change(&mut entries);
        match entries.len() {
            0 => {
                remove(&self.only, hash);
                remove(&self.several, hash);
            }
            1 => {
                set(&self.only, hash, entries.pop());
                remove(&self.several, hash);
            }
            _ => {
                set(&self.several, hash, Some(Arc::new(entries)));
                set(&self.only, hash, None);
            }
        }
    }
}

fn set<T: Send + Sync>(map: &Map<T>, hash: u64, value: Option<Arc<T>>) {
    let map = map.pin();
    match map.get(&hash) {
        Some(cell) => cell.store(value),
        None => _ = map.insert(hash, ArcSwapOption::new(value)),
    }
}

fn remove<T: Send + Sync>(map: &Map<T>, hash: u64) {
    if let Some(cell) = map.pin().remove(&hash) {
        cell.store(None);
    }
}
