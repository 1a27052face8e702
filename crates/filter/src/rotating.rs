//! Two alternating filters, which remember recent keys in fixed memory.
//!
//! This is the one filter that forgets on purpose. Use it where forgetting costs only work, as in
//! admitting an object to a cache on its second hit.

use std::mem;

use crate::frame::{self, FrameKind};
use crate::{Error, KeyHash, SplitBlockFilter, Stats};

const KIND: FrameKind = FrameKind { magic: *b"FSRP", name: "rotating" };
/// Between a resize and the next rotation, the two filters differ in size.
const RESIZED: FrameKind = FrameKind { magic: *b"FSRR", ..KIND };

const DEFAULT_ROTATION_SHARE: f64 = 0.7;

/// A pair of split-block filters. Lookups ask both; inserts go to the primary.
///
/// When the primary holds 70% of its planned keys, the secondary is cleared and the two swap. So a
/// key outlives one rotation, and is forgotten at the second unless it is inserted again.
///
/// ```
/// use forestall_filter::RotatingFilter;
///
/// let mut seen = RotatingFilter::with_bits_per_key(100_000, 10.0)?;
/// assert!(!seen.insert(b"/logo.svg"), "a first hit");
/// assert!(seen.insert(b"/logo.svg"), "a second hit");
///
/// seen.rotate();
/// assert!(seen.may_contain(b"/logo.svg"));
/// seen.rotate();
/// assert!(!seen.may_contain(b"/logo.svg"));
/// # Ok::<(), forestall_filter::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct RotatingFilter {
    primary: SplitBlockFilter,
    secondary: SplitBlockFilter,
    planned_keys: u64,
    rotation_keys: u64,
    primary_keys: u64,
    rotations: u64,
}

impl RotatingFilter {
    /// Two filters, each planned for `keys` keys, that together never err at much over `rate`.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, or the filters are too large.
    pub fn with_capacity(keys: u64, rate: f64) -> Result<Self, Error> {
        crate::sizing::check_rate(rate)?;
        Self::pair(keys, || SplitBlockFilter::with_capacity(keys, rate / 2.0))
    }

    /// Two filters, each with `bits_per_key` bits for each of `keys` keys.
    ///
    /// # Errors
    ///
    /// If `bits_per_key` is not a positive number, or the filters are too large.
    pub fn with_bits_per_key(keys: u64, bits_per_key: f64) -> Result<Self, Error> {
        Self::pair(keys, || SplitBlockFilter::with_bits_per_key(keys, bits_per_key))
    }

    fn pair(keys: u64, make: impl Fn() -> Result<SplitBlockFilter, Error>) -> Result<Self, Error> {
        let pair = Self {
            primary: make()?,
            secondary: make()?,
            planned_keys: keys,
            rotation_keys: 0,
            primary_keys: 0,
            rotations: 0,
        };
        pair.rotating_at(DEFAULT_ROTATION_SHARE)
    }

    /// Rotates when the primary holds this share of its planned keys, in place of 0.7.
    ///
    /// # Errors
    ///
    /// Unless `share` is above 0 and at most 1.
    pub fn rotating_at(mut self, share: f64) -> Result<Self, Error> {
        if !(share > 0.0 && share <= 1.0) {
            return Err(Error::InvalidSetting(format!(
                "the share of keys at which to rotate must be above 0 and at most 1, not {share}"
            )));
        }
        let keys = (self.planned_keys as f64 * share).round() as u64;
        self.rotation_keys = keys.clamp(1, rotation_keys_max(&self.primary));
        Ok(self)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and carries on from there.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] or [`Error::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let is_resized = bytes.starts_with(&RESIZED.magic);
        let words = frame::read(if is_resized { RESIZED } else { KIND }, bytes)?;
        let Some((counts, bits)) = words.split_first_chunk() else {
            return Err(Error::damaged("its counts are missing"));
        };
        let [planned_keys, rotation_keys, primary_keys, rotations] = counts.map(u64::from_le_bytes);
        let halves = match bits {
            [length, bits @ ..] if is_resized => usize::try_from(u64::from_le_bytes(*length))
                .ok()
                .and_then(|length| bits.split_at_checked(length)),
            _ => Some(bits.split_at(bits.len() / 2)),
        };
        let (primary, secondary) = halves.ok_or_else(|| Error::damaged("its bits are missing"))?;
        let primary = SplitBlockFilter::from_words(primary)?;
        let secondary = SplitBlockFilter::from_words(secondary)?;
        if !(1..=rotation_keys_max(&primary)).contains(&rotation_keys) {
            return Err(Error::damaged(format!("it cannot rotate at {rotation_keys} keys")));
        }
        Ok(Self { primary, secondary, planned_keys, rotation_keys, primary_keys, rotations })
    }

    /// Both filters, their settings and their counts, with a version and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let counts = [self.planned_keys, self.rotation_keys, self.primary_keys, self.rotations];
        let is_resized = self.primary.size_bytes() != self.secondary.size_bytes();
        let primary_words = (self.primary.size_bytes() / size_of::<u64>()) as u64;
        let length = if is_resized { Some(primary_words) } else { None };
        let bits = self.primary.words().chain(self.secondary.words());
        let count = counts.len() + usize::from(is_resized) + self.size_bytes() / size_of::<u64>();
        let words = counts.into_iter().chain(length).chain(bits);
        frame::write(if is_resized { RESIZED } else { KIND }, count, words)
    }

    /// Records a key, and returns what [`may_contain`](Self::may_contain) would have said before.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> bool {
        self.insert_hash(KeyHash::new(key))
    }

    /// Like [`insert`](Self::insert), by hash.
    pub fn insert_hash(&mut self, hash: KeyHash) -> bool {
        if self.primary.test_and_insert(hash) {
            return true;
        }
        let seen = self.secondary.may_contain_hash(hash);
        self.primary_keys = self.primary_keys.saturating_add(1);
        if self.primary_keys >= self.rotation_keys {
            self.rotate();
        }
        seen
    }

    /// Returns `false` only if `key` has not been inserted since the rotation before last.
    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.may_contain_hash(KeyHash::new(key))
    }

    /// Looks a key up by its hash.
    #[inline]
    pub fn may_contain_hash(&self, hash: KeyHash) -> bool {
        self.primary.may_contain_hash(hash) || self.secondary.may_contain_hash(hash)
    }

    /// Clears the secondary and swaps the two, now.
    pub fn rotate(&mut self) {
        if self.secondary.size_bytes() != self.primary.size_bytes() {
            self.secondary = self.primary.clone();
        }
        self.secondary.clear();
        mem::swap(&mut self.primary, &mut self.secondary);
        self.primary_keys = 0;
        self.rotations = self.rotations.wrapping_add(1);
    }

    /// Plans for `keys` keys from now on, with `bits_per_key` bits for each.
    ///
    /// Just after a rotation, this forgets nothing. At any other time it rotates first. The
    /// secondary takes the new size at the next rotation.
    ///
    /// # Errors
    ///
    /// If `bits_per_key` is not a positive number, or the filter is too large. Nothing changes then.
    pub fn resize(&mut self, keys: u64, bits_per_key: f64) -> Result<(), Error> {
        let primary = SplitBlockFilter::with_bits_per_key(keys, bits_per_key)?;
        if self.primary_keys > 0 {
            self.rotate();
        }
        let share = self.rotation_keys as f64 / self.planned_keys.max(1) as f64;
        let rotation_keys = (keys as f64 * share.min(1.0)).round() as u64;
        self.rotation_keys = rotation_keys.clamp(1, rotation_keys_max(&primary));
        self.primary = primary;
        self.planned_keys = keys;
        Ok(())
    }

    /// How many rotations there have been, whether asked for or not.
    pub fn rotations(&self) -> u64 {
        self.rotations
    }

    /// The number of keys that each of the two filters was sized for.
    pub fn planned_keys(&self) -> u64 {
        self.planned_keys
    }

    /// The distinct keys inserted since the last rotation, less the few that were false positives.
    pub fn primary_keys(&self) -> u64 {
        self.primary_keys
    }

    /// The state of both filters together. A key that is in both counts twice.
    pub fn stats(&self) -> Stats {
        let a = self.primary.stats();
        let b = self.secondary.stats();
        let both_err = a.false_positive_rate * b.false_positive_rate;
        Stats {
            bits: a.bits + b.bits,
            fill: f64::midpoint(a.fill, b.fill),
            estimated_keys: a.estimated_keys.zip(b.estimated_keys).map(|(a, b)| a + b),
            false_positive_rate: a.false_positive_rate + b.false_positive_rate - both_err,
        }
    }

    /// The memory that both filters' bits take, in bytes.
    pub fn size_bytes(&self) -> usize {
        self.primary.size_bytes() + self.secondary.size_bytes()
    }
}

/// A key counts only if it sets a bit, so a primary that filled up would never rotate again.
///
/// A key sets at most eight bits. So no filter is full before it has counted a key for each byte.
fn rotation_keys_max(primary: &SplitBlockFilter) -> u64 {
    primary.size_bytes() as u64
}
