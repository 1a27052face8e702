//! How many requests an object needs to be admitted to a full disk.
//!
//! A write to a full disk evicts something, so it pays only if the new object is more popular than
//! what it displaces. Evicted segments show how popular that is: the threshold rises while many of
//! their objects would pass it, and falls while few would. So steady traffic gets a high threshold
//! and few writes, and traffic whose popular objects change gets one that admits every second hit.
//!
//! `docs/performance/admission.md` has the measurements behind the numbers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::counts::COUNT_MAX;

/// The share of evicted bytes that pass the threshold once it is stable.
const PASSING_SHARE: f64 = 0.4;
/// How quickly the threshold moves, for each disk's worth of evictions.
const GAIN: f64 = 8.0;
/// The lowest threshold while the disk evicts.
const LEVEL_MIN: f64 = 1.0;
/// Each rotation multiplies the threshold by this. Otherwise one that stopped all writes would see
/// no more evictions, and never fall.
const DECAY: f64 = 0.7;
/// A larger object displaces more, but saves the origin more too. So the threshold grows only with
/// this power of size, and at most this many times.
const WEIGHT_POWER: f64 = 0.75;
const WEIGHT_MAX: f64 = 8.0;
/// A rewrite needs this many times the requests of a first write, since the object has had its
/// chance.
const REWRITE_FACTOR: f64 = 1.5;
const REWRITE_COUNT_MIN: u8 = 2;

/// Read without a lock, and changed under the lock on the history.
#[derive(Debug, Default)]
pub(super) struct Threshold {
    /// The count that an object of the mean size needs. It is 0 until the disk first evicts.
    pub(super) level: AtomicF64,
    /// The mean size of the objects on a full disk, or 0 if that is unknown.
    pub(super) mean_bytes: AtomicF64,
}

impl Threshold {
    /// Whether an object may be written, after `count` requests beyond the first.
    pub(super) fn admits(&self, count: u8, bytes: u64) -> bool {
        let level = self.level.get();
        level == 0.0 || passes(count.max(1), level * self.weight(bytes))
    }

    /// Adjusts to an evicted object, which is `share` of the disk, and says whether to rewrite it.
    pub(super) fn should_rewrite(&self, count: u8, bytes: u64, share: f64) -> bool {
        let level = self.level.get().max(LEVEL_MIN);
        let needed = level * self.weight(bytes);
        let error = f64::from(passes(count, needed)) - PASSING_SHARE;
        let moved = level * (GAIN * share.min(1.0) * error).exp();
        self.level.set(moved.clamp(LEVEL_MIN, COUNT_MAX.into()));
        count >= REWRITE_COUNT_MIN && passes(count, REWRITE_FACTOR * needed)
    }

    pub(super) fn decay(&self) {
        self.level.set(self.level.get() * DECAY);
    }

    fn weight(&self, bytes: u64) -> f64 {
        match self.mean_bytes.get() {
            mean if mean > 0.0 && bytes > 0 => {
                (bytes as f64 / mean).powf(WEIGHT_POWER).min(WEIGHT_MAX)
            }
            _ => 1.0,
        }
    }
}

/// A saturated counter passes any threshold.
fn passes(count: u8, needed: f64) -> bool {
    count == COUNT_MAX || f64::from(count) >= needed
}

#[derive(Debug, Default)]
pub(super) struct AtomicF64(AtomicU64);

impl AtomicF64 {
    pub(super) fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    pub(super) fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }
}
