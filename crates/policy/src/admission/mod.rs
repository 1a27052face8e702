//! Decides whether a response has earned its place, as a state machine over hashes and sizes.
//!
//! Most URLs are asked for once. Two rotating filters remember first requests, so that only a
//! second one reaches the disk. Later requests are counted, and once the disk is full the counts
//! decide what is worth an eviction, and what is written again when its segment goes.
//! Being wrong costs a needless write or a miss, never a wrong answer.

mod bar;
mod counts;
mod sizing;
mod stored;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use forestall_filter::{KeyHash, RotatingFilter};
use parking_lot::Mutex;

use self::bar::Bar;
use self::counts::Counts;
use self::sizing::{BITS_PER_KEY, Sizing};

/// The counts need a longer memory than the plain rule: the filters rotate after this many disks'
/// worth of misses, unless their keys run out first.
const DISKS_PER_ROTATION: u64 = 4;
/// And no object counts for more than this part of a disk, or one download would wipe them.
const OBJECTS_PER_DISK_MIN: u64 = 32;

/// What is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Admit {
    /// A first hit waits in memory. A second earns the disk, and a full disk may ask for more.
    #[default]
    Probation,
    /// Nothing is stored until it is asked for again.
    SecondHit,
    /// Everything.
    Always,
}

/// Where a response may be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tiers {
    /// It is served and forgotten.
    Neither,
    /// In memory alone.
    Memory,
    /// In memory, and on disk if there is one.
    Both,
}

/// The filters' state.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stats {
    /// How often the two have swapped.
    pub rotations: u64,
    /// The share of its planned keys that the primary holds.
    pub fill: f64,
}

/// One cache's memory of what was asked for. A `hash` is a well-mixed hash of the cache key.
///
/// Hits take no lock. Misses and evictions take a short one.
#[derive(Debug)]
pub struct Admission {
    sizing: Sizing,
    history: Mutex<History>,
    /// Of every request but the first.
    counts: ArcSwap<Counts>,
    bar: Bar,
    /// A few bits of each recent disk hit's hash, in the place that other bits choose.
    recent_hits: Box<[AtomicU16]>,
    objects: AtomicU64,
}

#[derive(Debug)]
struct History {
    seen: RotatingFilter,
    /// What the keys in the primary filter stand for.
    recorded_bytes: u64,
    /// What was written again, less what was dropped, and never below 0.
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
            bar: Bar::default(),
            recent_hits: (0..sizing.recent_hits()).map(|_| AtomicU16::new(0)).collect(),
            objects: AtomicU64::new(0),
        }
    }

    /// Records a miss, and says where its response may go. `bytes` is 0 if unknown.
    ///
    /// `is_second` says that the caller knows of another request: one joined the fetch, or the
    /// response replaces a stored one.
    pub fn miss(&self, admit: Admit, hash: u64, bytes: u64, is_second: bool) -> Tiers {
        let is_second = self.record(admit, hash, bytes) || is_second;
        let count = if is_second { self.counts.load().add(hash) } else { 0 };
        match admit {
            Admit::Always => Tiers::Both,
            Admit::SecondHit if is_second => Tiers::Both,
            Admit::SecondHit => Tiers::Neither,
            Admit::Probation if is_second && self.bar.admits(count, bytes) => Tiers::Both,
            Admit::Probation => Tiers::Memory,
        }
    }

    /// Counts a hit in either tier.
    pub fn hit(&self, hash: u64) {
        self.counts.load().add(hash);
    }

    /// After [`Self::hit`]: whether an object that is only in memory has now earned the disk.
    pub fn promote(&self, admit: Admit, hash: u64, bytes: u64) -> bool {
        admit != Admit::Probation || self.bar.admits(self.counts.load().get(hash), bytes)
    }

    /// Whether a disk hit should be copied to memory.
    ///
    /// A copy costs time, and pushes out a first hit that has no other home. So a full memory
    /// takes only what was read from disk a moment ago too.
    pub fn copies_to_memory(&self, hash: u64, bytes: u64, memory_is_full: bool) -> bool {
        if bytes > self.sizing.memory_bytes {
            return false;
        }
        let place = &self.recent_hits[(hash >> 16) as usize % self.recent_hits.len()];
        let was_recent = place.load(Relaxed) == hash as u16;
        place.store(hash as u16, Relaxed);
        was_recent || !memory_is_full
    }

    /// Whether an object in the segment being evicted has earned another write. Ask once for each
    /// live object. Over time at most half of the bytes have, so eviction always makes room.
    pub fn keep(&self, hash: u64, bytes: u64) -> bool {
        self.keep_part(hash, bytes, bytes)
    }

    /// As [`Self::keep`], for an object of `bytes` that has only `part_bytes` in the segment.
    pub fn keep_part(&self, hash: u64, bytes: u64, part_bytes: u64) -> bool {
        let history = &mut *self.history.lock();
        let disk_bytes = self.sizing.disk_bytes.max(1);
        let count = self.counts.load().get(hash);
        // At least a byte, or empty objects could go round for ever.
        let charge = part_bytes.max(1);
        let has_earned = self.bar.keeps(count, bytes, charge as f64 / disk_bytes as f64);
        let is_kept = has_earned && history.kept_bytes < disk_bytes / 2;
        history.kept_bytes = match is_kept {
            true => history.kept_bytes.saturating_add(charge),
            false => history.kept_bytes.saturating_sub(charge),
        };
        is_kept
    }

    /// Says how many objects are on disk. The filters follow that at their next rotation.
    pub fn fit(&self, objects: u64) {
        self.objects.store(objects, Relaxed);
        let mean = if objects == 0 { 0.0 } else { self.sizing.disk_bytes as f64 / objects as f64 };
        self.bar.mean_bytes.set(mean);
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
        let (keys, rotations) = (history.seen.primary_keys(), history.seen.rotations());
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

    /// A rotation is the one clock: everything that is remembered fades by it.
    fn age(&self, history: &mut History) {
        history.recorded_bytes = 0;
        self.bar.decay();
        self.counts.load().halve();
        let keys = self.sizing.keys(self.objects.load(Relaxed));
        // Without memory for larger filters, the present ones still serve.
        if sizing::is_worth_resizing(history.seen.planned_keys(), keys)
            && history.seen.resize(keys, BITS_PER_KEY).is_ok()
        {
            self.counts.store(Arc::new(self.counts.load().stretched(sizing::count_words(keys))));
        }
    }
}

impl History {
    fn new(seen: RotatingFilter, recorded_bytes: u64) -> Self {
        Self { seen, recorded_bytes, kept_bytes: 0 }
    }
}
