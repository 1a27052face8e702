//! Remembers when each name in a folder last changed, so that a change evicts only what it concerns.
//!
//! Names share a fixed number of slots by their hash. A collision costs one needless read.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use foldhash::quality::RandomState;
use memchr::memchr_iter;

use super::filter::stem;
use crate::path::nfc;
use crate::uncompressed_name;

const TIMES_MIN: u64 = 512;
const TIMES_MAX: u64 = 1 << 17;
const PENDING_SLOTS: usize = 256;

/// Times are in nanoseconds since the folder was opened.
#[derive(Debug)]
pub(super) struct ChangeTimes {
    hasher: RandomState,
    latest: AtomicU64,
    times: Box<[AtomicU64]>,
}

/// The names that have changed and have not been examined yet. Any of them may be a folder, or a
/// link to one, whose files are neither in the filter nor watched.
#[derive(Debug)]
pub(super) struct Pending {
    hasher: RandomState,
    total: AtomicU32,
    counts: [AtomicU32; PENDING_SLOTS],
}

#[derive(Clone, Copy, Hash)]
enum Scope {
    File,
    Below,
}

impl ChangeTimes {
    pub(super) fn for_files(count: u64) -> ChangeTimes {
        let slots = count.saturating_mul(4).clamp(TIMES_MIN, TIMES_MAX).next_power_of_two();
        ChangeTimes {
            hasher: RandomState::default(),
            latest: AtomicU64::new(0),
            times: (0..slots).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub(super) fn record_file(&self, name: &[u8], now: u64) {
        self.slot(Scope::File, family(&nfc(name))).fetch_max(now, SeqCst);
        self.latest.fetch_max(now, SeqCst);
    }

    /// Records a change of `name`, and of all that is or was below it.
    pub(super) fn record_tree(&self, name: &[u8], now: u64) {
        self.slot(Scope::Below, &nfc(name)).fetch_max(now, SeqCst);
        self.record_file(name, now);
    }

    /// Whether what `path` stands for may have changed at `time` or later.
    #[inline]
    pub(super) fn has_changed_since(&self, path: &[u8], time: u64) -> bool {
        if self.latest.load(SeqCst) < time {
            return false;
        }
        let path = nfc(path);
        self.slot(Scope::File, family(&path)).load(SeqCst) >= time
            || prefixes(&path).any(|prefix| self.slot(Scope::Below, prefix).load(SeqCst) >= time)
    }

    fn slot(&self, scope: Scope, name: &[u8]) -> &AtomicU64 {
        &self.times[self.hasher.hash_one((scope, name)) as usize & (self.times.len() - 1)]
    }
}

impl Pending {
    pub(super) fn new() -> Pending {
        Pending {
            hasher: RandomState::default(),
            total: AtomicU32::new(0),
            counts: [const { AtomicU32::new(0) }; PENDING_SLOTS],
        }
    }

    pub(super) fn add(&self, name: &[u8]) {
        self.slot(&nfc(name)).fetch_add(1, SeqCst);
        self.total.fetch_add(1, SeqCst);
    }

    pub(super) fn remove(&self, name: &[u8]) {
        self.slot(&nfc(name)).fetch_sub(1, SeqCst);
        self.total.fetch_sub(1, SeqCst);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.total.load(SeqCst) == 0
    }

    /// Whether `path` may stand for one of the names, or for something below one.
    #[inline]
    pub(super) fn covers(&self, path: &[u8]) -> bool {
        !self.is_empty() && prefixes(&nfc(path)).any(|prefix| self.slot(prefix).load(SeqCst) > 0)
    }

    fn slot(&self, name: &[u8]) -> &AtomicU32 {
        &self.counts[self.hasher.hash_one(family(name)) as usize % PENDING_SLOTS]
    }
}

/// The same for a path, for every name that it may stand for, and for their compressed siblings.
fn family(mut name: &[u8]) -> &[u8] {
    while let Some(rest) = uncompressed_name(stem(name)) {
        name = rest;
    }
    stem(name)
}

/// `/a` and `/a/b` for `/a/b`.
fn prefixes(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr_iter(b'/', path).skip(1).map(|end| &path[..end]).chain([path])
}
