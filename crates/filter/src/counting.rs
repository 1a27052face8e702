//! A filter with a small counter in place of each bit, for sets that shrink.
//!
//! A counter that overflowed, or that was lowered past a key it still stands for, would turn a
//! member into "absent". So a counter that reaches its maximum stays there permanently.

use std::fmt;

use crate::frame::{self, FrameKind};
use crate::key_hash::mixed_sequence;
use crate::{Error, KeyHash, Stats, memory, sizing};

const KIND: FrameKind = FrameKind { magic: *b"FSCT", name: "counting" };

const COUNTER_BITS: u64 = 4;
const COUNTERS_PER_WORD: u64 = 64 / COUNTER_BITS;
const SATURATED: u64 = (1 << COUNTER_BITS) - 1;

/// A Bloom filter from which keys can be removed, at four times the memory.
///
/// It counts repeats: a key inserted twice stays until it is removed twice.
///
/// ```
/// use forestall_filter::CountingFilter;
///
/// let mut sessions = CountingFilter::with_capacity(1_000, 0.001)?;
/// sessions.insert(b"ada");
/// sessions.insert(b"grace");
///
/// sessions.remove(b"ada");
/// assert!(!sessions.may_contain(b"ada"));
/// assert!(sessions.may_contain(b"grace"));
/// # Ok::<(), forestall_filter::Error>(())
/// ```
#[derive(Clone)]
pub struct CountingFilter {
    probes: u8,
    /// Never empty.
    words: Vec<u64>,
}

impl CountingFilter {
    /// An empty filter that has a false-positive rate of about `rate` while it holds `keys` keys.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, or the filter is too large.
    pub fn with_capacity(keys: u64, rate: f64) -> Result<Self, Error> {
        let counters = sizing::ideal_bits(keys.max(1), rate)?.ceil();
        let bits = sizing::check_bits(counters * COUNTER_BITS as f64)? as u64;
        let words = memory::allocate(bits.div_ceil(64).max(1), || 0)?;
        Ok(Self { probes: sizing::ideal_probes(rate), words })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] or [`Error::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let [probes, words @ ..] = frame::read(KIND, bytes)? else {
            return Err(Error::damaged("its number of probes is missing"));
        };
        match u8::try_from(u64::from_le_bytes(*probes)) {
            Ok(probes @ 1..) if !words.is_empty() => {
                Ok(Self { probes, words: words.iter().copied().map(u64::from_le_bytes).collect() })
            }
            _ => Err(Error::damaged("it has no counters, or not 1 to 255 probes")),
        }
    }

    /// The counters, with a version and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = std::iter::once(self.probes.into()).chain(self.words.iter().copied());
        frame::write(KIND, 1 + self.words.len(), words)
    }

    /// Adds a key.
    pub fn insert(&mut self, key: &[u8]) {
        self.insert_hash(KeyHash::new(key));
    }

    /// Adds a key by its hash.
    pub fn insert_hash(&mut self, hash: KeyHash) {
        for counter in self.positions(hash) {
            self.set(counter, (self.get(counter) + 1).min(SATURATED));
        }
    }

    /// Removes a key that was inserted. That never loses another key.
    ///
    /// Returns `false`, and changes nothing, if the key is certainly absent. But a filter cannot
    /// tell a false positive from a member, and **removing a key that is not a member can lose
    /// one that is**. Remove only what you know you inserted.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        self.remove_hash(KeyHash::new(key))
    }

    /// Like [`remove`](Self::remove), by hash.
    pub fn remove_hash(&mut self, hash: KeyHash) -> bool {
        if !self.may_contain_hash(hash) {
            return false;
        }
        for counter in self.positions(hash) {
            if let count @ 1..SATURATED = self.get(counter) {
                self.set(counter, count - 1);
            }
        }
        true
    }

    /// Returns `false` only if `key` is not in the set.
    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.may_contain_hash(KeyHash::new(key))
    }

    /// Looks a key up by its hash.
    pub fn may_contain_hash(&self, hash: KeyHash) -> bool {
        self.positions(hash).all(|counter| self.get(counter) != 0)
    }

    /// Adds every key of `other`. A key that was in both then counts twice.
    ///
    /// # Errors
    ///
    /// [`Error::Incompatible`] unless both have the same size and probes.
    pub fn union_with(&mut self, other: &Self) -> Result<(), Error> {
        Error::check_equal("size", self.words.len(), other.words.len())?;
        Error::check_equal("probes", self.probes, other.probes)?;
        for counter in 0..self.counters() {
            self.set(counter, (self.get(counter) + other.get(counter)).min(SATURATED));
        }
        Ok(())
    }

    /// The share of counters in use, and the count and rate that follow from it.
    pub fn stats(&self) -> Stats {
        let in_use = (0..self.counters()).filter(|&counter| self.get(counter) != 0).count();
        Stats::independent(self.counters(), in_use as u64, self.probes)
    }

    /// The memory that the counters take, in bytes.
    pub fn size_bytes(&self) -> usize {
        size_of_val(self.words.as_slice())
    }

    fn counters(&self) -> u64 {
        self.words.len() as u64 * COUNTERS_PER_WORD
    }

    /// Each probe is mixed anew, so small filters escape the faults of double hashing.
    fn positions(&self, hash: KeyHash) -> impl Iterator<Item = u64> + use<> {
        let counters = u128::from(self.counters());
        let scale = move |mixed| ((u128::from(mixed) * counters) >> 64) as u64;
        mixed_sequence(hash.to_u64()).take(self.probes.into()).map(scale)
    }

    fn get(&self, counter: u64) -> u64 {
        let (word, shift) = locate(counter);
        (self.words[word] >> shift) & SATURATED
    }

    fn set(&mut self, counter: u64, count: u64) {
        let (word, shift) = locate(counter);
        self.words[word] = (self.words[word] & !(SATURATED << shift)) | (count << shift);
    }
}

fn locate(counter: u64) -> (usize, u64) {
    ((counter / COUNTERS_PER_WORD) as usize, counter % COUNTERS_PER_WORD * COUNTER_BITS)
}

impl fmt::Debug for CountingFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountingFilter")
            .field("probes", &self.probes)
            .field("counters", &self.counters())
            .finish_non_exhaustive()
    }
}
