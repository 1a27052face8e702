//! How many requests earn a place on a full disk.
//!
//! A write to a full disk evicts something, so it pays only if the newcomer is wanted more than
//! what it displaces. Evicted segments show what that is: the bar rises while many of their
//! objects would clear it, and falls while few would. So steady traffic gets a strict disk that is
//! seldom written, and traffic whose favourites fade gets one that takes every second hit.
//!
//! `docs/performance/admission.md` has the measurements behind the numbers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::counts::COUNT_MAX;

/// The share of evicted bytes that clear a settled bar.
const CLEARING_SHARE: f64 = 0.4;
/// How quickly the bar moves, for each disk's worth of evictions.
const GAIN: f64 = 8.0;
/// The lowest bar while the disk evicts.
const HEIGHT_MIN: f64 = 1.0;
/// What a rotation leaves of the bar. A bar that stopped all writes would never hear of an
/// eviction again.
const DECAY: f64 = 0.7;
/// A larger object displaces more, but saves the origin more too. So the bar grows only with this
/// power of size, and at most this many times.
const WEIGHT_POWER: f64 = 0.75;
const WEIGHT_MAX: f64 = 8.0;
/// Writing an object again must pay better than writing it first, as it had its chance.
const KEEPING_FACTOR: f64 = 1.5;
const KEEPING_COUNT_MIN: u8 = 2;

/// Read without a lock, and changed under the admission's.
#[derive(Debug, Default)]
pub(super) struct Bar {
    /// The count that an object of the mean size needs. It is 0 until the disk first evicts.
    pub(super) height: Float,
    /// Of the objects on a full disk, or 0 if that is unknown.
    pub(super) mean_bytes: Float,
}

impl Bar {
    /// Whether an object that was asked for again `count` times may be written.
    pub(super) fn admits(&self, count: u8, bytes: u64) -> bool {
        let height = self.height.get();
        height == 0.0 || clears(count.max(1), height * self.weight(bytes))
    }

    /// Learns from an evicted object, which is `share` of the disk, and says whether it has
    /// earned another round.
    pub(super) fn keeps(&self, count: u8, bytes: u64, share: f64) -> bool {
        let height = self.height.get().max(HEIGHT_MIN);
        let needed = height * self.weight(bytes);
        let error = f64::from(clears(count, needed)) - CLEARING_SHARE;
        let moved = height * (GAIN * share.min(1.0) * error).exp();
        self.height.set(moved.clamp(HEIGHT_MIN, COUNT_MAX.into()));
        count >= KEEPING_COUNT_MIN && clears(count, KEEPING_FACTOR * needed)
    }

    pub(super) fn decay(&self) {
        self.height.set(self.height.get() * DECAY);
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

/// A full counter clears any bar, since it can show no more.
fn clears(count: u8, needed: f64) -> bool {
    count == COUNT_MAX || f64::from(count) >= needed
}

#[derive(Debug, Default)]
pub(super) struct Float(AtomicU64);

impl Float {
    pub(super) fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    pub(super) fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }
}
