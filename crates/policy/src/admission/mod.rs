//! Decides whether to admit a response to the cache, as a state machine over hashes and sizes.
//!
//! Most URLs are requested once. Two rotating filters remember first requests, so that only a
//! second one reaches the disk. Later requests are counted, and once the disk is full the counts
//! decide what is worth an eviction, and what is rewritten when its segment is evicted. Being wrong
//! costs a needless write or a miss, never a wrong answer.

mod counts;
mod sizing;
mod stored;
mod threshold;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use forestall_filter::{KeyHash, RotatingFilter};
use parking_lot::Mutex;

use self::counts::Counts;
use self::sizing::{BITS_PER_KEY, Sizing};
use self::threshold::Threshold;

/// The filters rotate after this many disks' worth of misses, or sooner if they fill. `second-hit`
/// uses one disk's worth, but the counts need a longer history.
const DISKS_PER_ROTATION: u64 = 4;
/// An object counts for at most one in this many parts of a disk, or one large download would
/// rotate the filters.
const OBJECTS_PER_DISK_MIN: u64 = 32;

/// What is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Admit {
    /// A first hit is stored in memory. A second admits it to disk, but a full disk may require
    /// more.
    #[default]
    Probation,
    /// Nothing is stored until it is requested again.
    SecondHit,
    /// Everything.
    Always,
}

/// Where a response may be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tiers {
    /// It is served, and not stored.
    Neither,
    /// In memory alone.
    Memory,
    /// In memory, and on disk if there is one.
    Both,
}

/// The filters' state.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stats {
    /// How often the two filters have rotated.
    pub rotations: u64,
    /// The share of its planned keys that the primary holds.
    pub fill: f64,
}

/// One cache's history of requests. A `hash` is a well-mixed hash of the cache key.
///
/// Hits take no lock. Misses and evictions take a short one.
#[derive(Debug)]
pub struct Admission {
    sizing: Sizing,
    history: Mutex<History>,
    /// Counts every request for a key but the first.
    counts: ArcSwap<Counts>,
    threshold: Threshold,
    /// A few bits of each recent disk hit's hash, in a slot that other bits choose.
    recent_hits: Box<[AtomicU16]>,
    objects: AtomicU64,
}

#[derive(Debug)]
struct History {
    seen: RotatingFilter,
    /// The weighted size of the objects whose keys are in the primary filter.
    recorded_bytes: u64,
    /// The bytes rewritten at evictions, less those dropped, and never below 0.
    kept_bytes: u64,
}

impl Admission {
    /// For tiers of these sizes. The disk's may be 0.
    pub fn new(memory_bytes: u64, disk_bytes: u64) -> Self {
        let sizing = Sizing { memory_bytes, disk_bytes };
        let keys = sizing.keys(0);
        let seen = RotatingFilter::with_bits_per_key(keys, BITS_PER_KEY);
        Self {
            sizing,
            history: Mutex::new(History::new(seen.expect("16 MiB at most can be had"), 0)),
            counts: ArcSwap::from_pointee(Counts::new((0..sizing::count_words(keys)).map(|_| 0))),
            threshold: Threshold::default(),
            recent_hits: (0..sizing.recent_hits()).map(|_| AtomicU16::new(0)).collect(),
            objects: AtomicU64::new(0),
        }
    }

    /// Records a miss, and says where its response may go. `bytes` is 0 if unknown.
    ///
    /// `is_repeat_request` says that the caller knows of another request: one joined the fetch, or
    /// the response replaces a stored one.
    pub fn miss(&self, admit: Admit, hash: u64, bytes: u64, is_repeat_request: bool) -> Tiers {
        let is_repeat_request = self.record(admit, hash, bytes) || is_repeat_request;
        let count = if is_repeat_request { self.counts.load().add(hash) } else { 0 };
        match admit {
            Admit::Always => Tiers::Both,
            Admit::SecondHit if is_repeat_request => Tiers::Both,
            Admit::SecondHit => Tiers::Neither,
            Admit::Probation if is_repeat_request && self.threshold.admits(count, bytes) => {
                Tiers::Both
            }
            Admit::Probation => Tiers::Memory,
        }
    }

    /// Counts a hit in either tier.
    pub fn hit(&self, hash: u64) {
        self.counts.load().add(hash);
    }

    /// After [`Self::hit`]: whether an object that is only in memory is now admitted to disk.
    pub fn promote(&self, admit: Admit, hash: u64, bytes: u64) -> bool {
        admit != Admit::Probation || self.threshold.admits(self.counts.load().get(hash), bytes)
    }

    /// Whether a disk hit should be copied to memory.
    ///
    /// A copy costs time, and evicts a first hit that is not on disk. So a full memory takes only
    /// what was also read from disk a moment ago.
    pub fn copies_to_memory(&self, hash: u64, bytes: u64, memory_is_full: bool) -> bool {
        if bytes > self.sizing.memory_bytes {
            return false;
        }
        let slot = &self.recent_hits[(hash >> 16) as usize % self.recent_hits.len()];
        let was_recent = slot.load(Relaxed) == hash as u16;
        slot.store(hash as u16, Relaxed);
        was_recent || !memory_is_full
    }

    /// Whether to rewrite an object in the segment being evicted. Ask once for each live object.
    /// Over time at most half of the bytes are rewritten, so eviction always frees space.
    pub fn keep(&self, hash: u64, bytes: u64) -> bool {
        self.keep_part(hash, bytes, bytes)
    }

    /// As [`Self::keep`], for an object of `bytes` that has only `part_bytes` in the segment.
    pub fn keep_part(&self, hash: u64, bytes: u64, part_bytes: u64) -> bool {
        let history = &mut *self.history.lock();
        let disk_bytes = self.sizing.disk_bytes.max(1);
        let count = self.counts.load().get(hash);
        // At least a byte, or empty objects could be rewritten for ever.
        let charge = part_bytes.max(1);
        let is_popular =
            self.threshold.should_rewrite(count, bytes, charge as f64 / disk_bytes as f64);
        let is_kept = is_popular && history.kept_bytes < disk_bytes / 2;
        if is_kept {
            history.kept_bytes = history.kept_bytes.saturating_add(charge);
        } else {
            history.kept_bytes = history.kept_bytes.saturating_sub(charge);
        }
        is_kept
    }

    /// Says how many objects are on disk. The filters follow that at their next rotation.
    pub fn fit(&self, objects: u64) {
        self.objects.store(objects, Relaxed);
        let mean = if objects == 0 { 0.0 } else { self.sizing.disk_bytes as f64 / objects as f64 };
        self.threshold.mean_bytes.set(mean);
    }

    /// The memory that all this takes, and about the length of [`Self::to_bytes`].
    pub fn size_bytes(&self) -> u64 {
        let counts = self.counts.load().words().len() * size_of::<u64>();
        (self.history.lock().seen.size_bytes() + counts + size_of_val(&*self.recent_hits)) as u64
    }

    /// The filters' state.
    pub fn stats(&self) -> Stats {
        let seen = &self.history.lock().seen;
        let fill = seen.primary_keys() as f64 / seen.planned_keys().max(1) as f64;
        Stats { rotations: seen.rotations(), fill }
    }

    /// Puts a key in the filters, and says whether it was there.
    fn record(&self, admit: Admit, hash: u64, bytes: u64) -> bool {
        let history = &mut *self.history.lock();
        let keys = history.seen.primary_keys();
        let rotations = history.seen.rotations();
        let was_seen = history.seen.insert_hash(KeyHash::from_u64(hash));
        if history.seen.primary_keys() > keys {
            let tier_bytes = self.sizing.tier_bytes();
            let weight = match admit {
                Admit::SecondHit => bytes,
                _ => bytes.min(tier_bytes / OBJECTS_PER_DISK_MIN) / DISKS_PER_ROTATION,
            };
            history.recorded_bytes = history.recorded_bytes.saturating_add(weight);
            if history.recorded_bytes >= tier_bytes {
                history.seen.rotate();
            }
        }
        if history.seen.rotations() != rotations {
            self.age(history);
        }
        was_seen
    }

    /// Ages the counts and the threshold after a rotation, and resizes the filters.
    fn age(&self, history: &mut History) {
        history.recorded_bytes = 0;
        self.threshold.decay();
        self.counts.load().halve();
        let keys = self.sizing.keys(self.objects.load(Relaxed));
        // Without memory for larger filters, the present ones still serve.
        if sizing::is_worth_resizing(history.seen.planned_keys(), keys)
            && history.seen.resize(keys, BITS_PER_KEY).is_ok()
        {
            self.counts.store(Arc::new(self.counts.load().resized(sizing::count_words(keys))));
        }
    }
}

impl History {
    fn new(seen: RotatingFilter, recorded_bytes: u64) -> Self {
        Self { seen, recorded_bytes, kept_bytes: 0 }
    }
}
