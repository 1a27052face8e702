//! Chooses admission's setting from the traffic, and forecasts other sizes of cache.
//!
//! A sample of the keys runs through small simulations: one for each setting, and one of LRU. The
//! real cache takes the setting that has cost least lately. Large objects are sampled more often
//! and weighted less, since a few of them can be most of the origin's bytes.

mod change;
mod cost;
mod forecast;
mod lru;
mod sample;
mod simulation;
mod trials;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use self::lru::Lru;
use self::sample::Known;
use self::trials::{PROBATION_PERCENTS, Trials};
use super::counts::COUNT_MAX;
use super::rule::{Candidate, DiskRule, RULES};
use super::{Admit, Sizing};
use crate::layout;
use crate::queues::PROBATION_PERCENT_DEFAULT;

pub use cost::Comparison;
pub use forecast::{Forecast, Tier};
pub use sample::Lifetime;

/// The largest tier usually holds between this many sampled objects and twice as many.
const SAMPLED_OBJECTS: u64 = 4096;
/// The mean size follows about this many misses.
const MEAN_MISSES: u64 = 4096;
/// The slots for popular keys that were just simulated.
const POPULAR_SLOTS: usize = 1024;
/// A popular key is simulated again after this many misses.
const MISSES_PER_MARK: u64 = 16;

/// What tuning chooses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Setting {
    /// The share of memory in which new objects wait for a hit.
    pub probation_percent: u8,
    /// What the disk asks of an object.
    pub rule: DiskRule,
}

/// The present setting, and the evidence for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// What was chosen.
    pub setting: Setting,
    /// How often it has changed.
    pub changes: u64,
    /// `None` until the sample has had enough misses.
    pub beside_lru: Option<Comparison>,
    /// For each tier, at half, twice and four times its size.
    pub forecasts: Vec<Forecast>,
}

#[derive(Debug)]
pub(super) struct Tuner {
    sizing: Sizing,
    /// A packed [`Setting`].
    setting: AtomicU32,
    /// An object's chance of being sampled is in proportion to its size.
    chance_per_byte: f64,
    /// Near the mean size. Smaller objects are sampled as if they had this size.
    floor_bytes: AtomicU64,
    /// The floor is lowered whenever small objects make the simulations outgrow their memory.
    floor_shift: AtomicU32,
    /// The mean size of recent misses, and how many it covers. A race loses a miss, which is harmless.
    /// It is the bits of an `f64`, since one miss moves a small mean by less than a byte.
    mean_bytes: AtomicU64,
    mean_misses: AtomicU64,
    /// Popular keys that were just hits in every simulation, each mixed with the count of misses.
    /// Until some more misses have moved the simulations on, their hits pass without the lock.
    popular: Box<[AtomicU64]>,
    /// The sampled requests that missed in some simulation.
    misses: AtomicU64,
    trials: Mutex<Trials>,
}

/// A hit or a miss in the real cache.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    pub(super) admit: Admit,
    pub(super) hash: u64,
    pub(super) bytes: u64,
    /// The recent requests before this one.
    pub(super) repeats: u8,
    /// Only a miss has one.
    pub(super) lifetime: Option<Lifetime>,
}

/// A request for a sampled object.
#[derive(Debug, Clone, Copy)]
struct SampledRequest {
    hash: u64,
    admit: Admit,
    candidate: Candidate,
    /// At least 1.
    bytes: u64,
    draw: Draw,
    /// How many objects it stands for.
    weight: f64,
    /// What the sample knows of its object.
    object: Known,
}

/// Decides whether an object is in a sample. Each request for it has the same result.
#[derive(Debug, Clone, Copy)]
pub(super) struct Draw {
    /// From 0 to 1, by the object's hash.
    random: f64,
    /// Its chance of being sampled. Above 1 for a large object.
    chance: f64,
}

impl Draw {
    /// How many objects it stands for, or `None` if it is not sampled. With a `thinning` above 1,
    /// the sample is so many times smaller.
    fn weight(self, thinning: f64) -> Option<f64> {
        if self.random * thinning < self.chance {
            Some((thinning / self.chance).max(1.0))
        } else {
            None
        }
    }
}

impl Tuner {
    pub(super) fn new(sizing: Sizing) -> Self {
        Self {
            sizing,
            setting: Setting::INITIAL.pack().into(),
            chance_per_byte: SAMPLED_OBJECTS as f64 / sizing.largest_tier_bytes() as f64,
            floor_bytes: 1.into(),
            floor_shift: 0.into(),
            mean_bytes: 1_f64.to_bits().into(),
            mean_misses: 0.into(),
            popular: (0..POPULAR_SLOTS).map(|_| AtomicU64::new(0)).collect(),
            misses: 0.into(),
            trials: Mutex::new(Trials::new(sizing, Setting::INITIAL)),
        }
    }

    pub(super) fn setting(&self) -> Setting {
        Setting::unpack(self.setting.load(Relaxed))
    }

    pub(super) fn mean_bytes(&self) -> u64 {
        f64::from_bits(self.mean_bytes.load(Relaxed)).round() as u64
    }

    /// Starts from the nearest setting to one that was saved.
    pub(super) fn resume(&self, saved: Setting, mean_bytes: u64, is_disk_full: bool) {
        let mut trials = Trials::new(self.sizing, saved.nearest());
        if is_disk_full {
            trials.hold();
        }
        self.setting.store(trials.setting().pack(), Relaxed);
        *self.trials.lock() = trials;
        if mean_bytes > 1 {
            self.mean_misses.store(MEAN_MISSES, Relaxed);
            self.set_mean(mean_bytes as f64);
        }
    }

    /// Moves the mean size towards a fetched object's.
    fn record_size(&self, bytes: u64) {
        let misses = (self.mean_misses.load(Relaxed) + 1).min(MEAN_MISSES);
        self.mean_misses.store(misses, Relaxed);
        let bytes = bytes.min(self.sizing.counted_bytes_max()) as f64;
        let mean = f64::from_bits(self.mean_bytes.load(Relaxed));
        self.set_mean(mean + (bytes - mean) / misses as f64);
    }

    /// `None` unless the object is in the sample.
    pub(super) fn draw(&self, hash: u64, bytes: u64) -> Option<Draw> {
        // Mixed again, since the filters and counts choose their slots by the hash's top bits.
        let mixed = (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        let random = f64::from(mixed) / (1_u64 << 32) as f64;
        let bytes = bytes.max(self.floor_bytes.load(Relaxed) >> self.floor_shift.load(Relaxed));
        let chance = (bytes as f64 + self.sizing.overhead_bytes() as f64) * self.chance_per_byte;
        if random < chance { Some(Draw { random, chance }) } else { None }
    }

    /// Simulates a hit on a sampled object, unless that would have to wait.
    pub(super) fn hit(&self, request: Request, draw: Draw) {
        let slot = &self.popular[request.hash as usize % POPULAR_SLOTS];
        let mark = request.hash ^ (self.misses.load(Relaxed) / MISSES_PER_MARK);
        if slot.load(Relaxed) == mark {
            return;
        }
        let Some(mut trials) = self.trials.try_lock() else { return };
        if self.simulate(&mut trials, request, draw) && request.repeats == COUNT_MAX {
            slot.store(mark, Relaxed);
        }
    }

    /// Simulates a miss, if the object is in the sample.
    pub(super) fn miss(&self, request: Request) {
        self.record_size(request.bytes);
        if let Some(draw) = self.draw(request.hash, request.bytes) {
            self.simulate(&mut self.trials.lock(), request, draw);
        }
    }

    pub(super) fn report(&self) -> Report {
        let trials = self.trials.lock();
        Report {
            setting: trials.setting(),
            changes: trials.changes,
            beside_lru: trials.beside_lru(),
            forecasts: trials.forecasts(),
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.trials.lock().size_bytes() + size_of_val(&*self.popular)
    }

    /// Says whether it was a hit in every simulation.
    fn simulate(&self, trials: &mut Trials, request: Request, draw: Draw) -> bool {
        let Request { admit, hash, bytes, repeats, lifetime } = request;
        let weight = draw.weight(1.0).unwrap_or(1.0);
        let object = trials.find(hash, weight, lifetime);
        let is_hit_everywhere = trials.request(SampledRequest {
            hash,
            admit,
            candidate: Candidate::new(repeats, Some(bytes), self.mean_bytes()),
            bytes: bytes.max(1),
            draw,
            weight,
            object,
        });
        if !is_hit_everywhere {
            self.misses.fetch_add(1, Relaxed);
        }
        // Every hit reads these, so they are written only when they change.
        store_if_changed(&self.setting, trials.setting().pack());
        store_if_changed(&self.floor_shift, (2 * trials.overflows).min(63));
        is_hit_everywhere
    }

    /// A new floor changes the sample, so it waits until the mean has moved by a third.
    fn set_mean(&self, mean: f64) {
        self.mean_bytes.store(mean.max(1.0).to_bits(), Relaxed);
        let mean_bytes = self.mean_bytes();
        let floor_bytes = self.floor_bytes.load(Relaxed);
        if mean_bytes.abs_diff(floor_bytes) > mean_bytes.max(floor_bytes) / 3 {
            self.floor_bytes.store(mean_bytes, Relaxed);
        }
    }
}

fn store_if_changed(cell: &AtomicU32, value: u32) {
    if cell.load(Relaxed) != value {
        cell.store(value, Relaxed);
    }
}

impl SampledRequest {
    /// What the objects that it stands for take in a tier.
    fn space(&self, overhead_bytes: u64) -> u64 {
        (self.bytes.saturating_add(overhead_bytes) as f64 * self.weight) as u64
    }
}

impl Setting {
    pub(super) const INITIAL: Self =
        Self { probation_percent: PROBATION_PERCENT_DEFAULT, rule: DiskRule::SECOND_HIT };

    pub(super) fn pack(self) -> u32 {
        let DiskRule { requests, weighs_size, rewrite_percent } = self.rule;
        u32::from_le_bytes([self.probation_percent, requests, weighs_size.into(), rewrite_percent])
    }

    pub(super) fn unpack(packed: u32) -> Self {
        let [probation_percent, requests, weighs_size, rewrite_percent] = packed.to_le_bytes();
        let rule = DiskRule { requests, weighs_size: weighs_size != 0, rewrite_percent };
        Self { probation_percent, rule }
    }

    /// Of the settings that are simulated. Another release may have saved one that is not.
    fn nearest(self) -> Self {
        let distance = |rule: &DiskRule| {
            (
                rule.requests.abs_diff(self.rule.requests),
                rule.weighs_size != self.rule.weighs_size,
                rule.rewrite_percent.abs_diff(self.rule.rewrite_percent),
            )
        };
        let rule = RULES.into_iter().min_by_key(distance);
        let percent =
            PROBATION_PERCENTS.into_iter().min_by_key(|it| it.abs_diff(self.probation_percent));
        Self {
            rule: rule.unwrap_or(self.rule),
            probation_percent: percent.unwrap_or(self.probation_percent),
        }
    }
}

impl Sizing {
    /// LRU in the tier that admission guards.
    fn lru(self) -> Lru {
        let object_bytes_max = if self.disk_bytes > 0 {
            layout::disk_object_bytes_max(self.disk_bytes)
        } else {
            layout::memory_object_bytes_max(self.memory_bytes)
        };
        Lru::new(self.tier_bytes(), object_bytes_max, self.overhead_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_size_follows_objects_of_a_few_hundred_bytes() {
        let tuner = Tuner::new(Sizing::new(64 << 20, 1 << 30));

        for bytes in [1500, 200] {
            (0..10 * MEAN_MISSES).for_each(|_| tuner.record_size(bytes));
            assert_eq!(tuner.mean_bytes(), bytes);
        }
    }
}
