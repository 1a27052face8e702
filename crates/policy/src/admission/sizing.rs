//! How much admission remembers, which follows the number of objects on disk.

/// For each planned key, in each of the two filters. At a rotation a filter is 70% full, and has
/// about 0.6% false positives.
pub(super) const BITS_PER_KEY: f64 = 8.0;

/// With the filters, this makes 2.8 bytes a key.
const KEYS_PER_COUNT_WORD: u64 = 10;

/// About 14 KiB in all.
const KEYS_MIN: u64 = 4800;

/// The cache's own size.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sizing {
    pub(super) memory_bytes: u64,
    pub(super) disk_bytes: u64,
}

impl Sizing {
    /// The keys to plan for. A small or empty cache gets more than it has objects. A large one gets
    /// two for three, which keeps it under 2 bytes an object.
    pub(super) fn keys(self, objects: u64) -> u64 {
        let allowance = (self.memory_bytes / 1024).clamp(1 << 20, 8 << 20);
        (objects / 3 * 2).max(allowance).min(self.tier_bytes() / 256).max(KEYS_MIN)
    }

    /// The most that the filters and counts may ever take.
    pub(super) fn bytes_max(self) -> u64 {
        self.tier_bytes() / 80 + 3 * KEYS_MIN
    }

    /// The tier that admission guards.
    pub(super) fn tier_bytes(self) -> u64 {
        if self.disk_bytes > 0 { self.disk_bytes } else { self.memory_bytes }
    }

    /// How many recent disk hits to remember: about as many as memory holds objects.
    pub(super) fn recent_hits(self) -> usize {
        (self.memory_bytes.min(self.disk_bytes) / 8192).clamp(16, 1 << 18) as usize
    }
}

pub(super) fn count_words(keys: u64) -> u64 {
    keys.div_ceil(KEYS_PER_COUNT_WORD).max(1)
}

/// A resize blurs the counts, so it waits for a real change. Memory is promised for each object,
/// so it shrinks sooner than it grows.
pub(super) fn is_worth_resizing(planned_keys: u64, wanted_keys: u64) -> bool {
    !(0.95..=1.15).contains(&(wanted_keys as f64 / planned_keys as f64))
}
