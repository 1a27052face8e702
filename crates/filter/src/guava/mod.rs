//! The Bloom filter of Google's Guava, byte for byte.
//!
//! Java programs read these files with an unchanged `BloomFilter.readFrom`, so even the rounding
//! of sizes is Guava's. `spec/filters.md` describes the format.

mod hash;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use self::hash::{GuavaHash, GuavaKey, GuavaStrategy};
use crate::{Error, Stats, double_hashing, memory, sizing};

const HEADER_BYTES: usize = 6;

/// A filter that reads and writes the files of Guava's `BloomFilter`.
///
/// Inserts and lookups take `&self` and no lock. The format has no checksum, so a changed bit cannot
/// be noticed: where "absent" must be trusted, prefer a [`PortableFilter`](crate::PortableFilter).
///
/// ```
/// use forestall_filter::{GuavaFilter, GuavaKey};
///
/// // BloomFilter.create(Funnels.longFunnel(), 620_000, 0.03)
/// let filter = GuavaFilter::with_capacity(620_000, 0.03)?;
/// filter.insert(GuavaKey::Long(42));
///
/// let file = filter.to_bytes();
/// assert_eq!(file.len(), 565_638);
/// assert!(GuavaFilter::from_bytes(&file)?.may_contain(GuavaKey::Long(42)));
/// # Ok::<(), forestall_filter::Error>(())
/// ```
pub struct GuavaFilter {
    strategy: GuavaStrategy,
    probes: u8,
    /// Never empty. Bits are only ever set, so relaxed ordering is enough.
    words: Vec<AtomicU64>,
}

impl GuavaFilter {
    /// An empty filter, as `BloomFilter.create(funnel, keys, rate)` makes it.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, or the filter is too large.
    pub fn with_capacity(keys: u64, rate: f64) -> Result<Self, Error> {
        Self::with_strategy(keys, rate, GuavaStrategy::default())
    }

    /// Like [`with_capacity`](Self::with_capacity), with a choice of strategy.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, or the filter is too large.
    pub fn with_strategy(keys: u64, rate: f64, strategy: GuavaStrategy) -> Result<Self, Error> {
        // Guava throws where the size rounds down to nothing. One word is a file that it can read.
        let count = (sizing::ideal_bits(keys.max(1), rate)? as u64).div_ceil(64).max(1);
        let words = memory::allocate(count, AtomicU64::default)?;
        Ok(Self { strategy, probes: sizing::ideal_probes(rate), words })
    }

    /// Reads what `BloomFilter.writeTo` wrote.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] if the header is invalid or disagrees with the length, and
    /// [`Error::UnknownVersion`] for an unknown strategy.
    pub fn from_bytes(file: &[u8]) -> Result<Self, Error> {
        let Some((&[strategy, probes, count @ ..], body)) =
            file.split_first_chunk::<HEADER_BYTES>()
        else {
            return Err(Error::damaged("it is shorter than Guava's header of 6 bytes"));
        };
        let strategy = GuavaStrategy::from_byte(strategy)
            .ok_or_else(|| Error::UnknownVersion(format!("Guava strategy {strategy}")))?;
        let count = u64::from(u32::from_be_bytes(count));
        if probes == 0 || count == 0 {
            return Err(Error::damaged("its header gives it no probes or no bits"));
        }
        if body.len() as u64 != count * 8 {
            return Err(Error::damaged(format!(
                "it has {} bytes, but its header promises {}",
                file.len(),
                HEADER_BYTES as u64 + count * 8,
            )));
        }
        let mut words = memory::allocate(count, AtomicU64::default)?;
        for (word, stored) in words.iter_mut().zip(body.as_chunks().0) {
            *word.get_mut() = u64::from_be_bytes(*stored);
        }
        Ok(Self { strategy, probes, words })
    }

    /// What `BloomFilter.writeTo` would write.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut file = Vec::with_capacity(HEADER_BYTES + self.size_bytes());
        file.extend([self.strategy.to_byte(), self.probes]);
        file.extend((self.words.len() as u32).to_be_bytes());
        file.extend(self.words.iter().flat_map(|word| word.load(Relaxed).to_be_bytes()));
        file
    }

    /// Adds a key. Every lookup that starts after this returns says "maybe" to it.
    pub fn insert(&self, key: GuavaKey<'_>) {
        self.insert_hash(GuavaHash::new(key));
    }

    /// Adds a key by its hash.
    pub fn insert_hash(&self, hash: GuavaHash) {
        for (word, mask) in self.probe_targets(hash) {
            if word.load(Relaxed) & mask == 0 {
                word.fetch_or(mask, Relaxed);
            }
        }
    }

    /// Returns `false` only if `key` was never inserted with this funnel.
    pub fn may_contain(&self, key: GuavaKey<'_>) -> bool {
        self.may_contain_hash(GuavaHash::new(key))
    }

    /// Looks a key up by its hash.
    pub fn may_contain_hash(&self, hash: GuavaHash) -> bool {
        self.probe_targets(hash).all(|(word, mask)| word.load(Relaxed) & mask != 0)
    }

    /// Adds every key of `other`, as `putAll` does.
    ///
    /// # Errors
    ///
    /// [`Error::Incompatible`] unless both have the same size, probes and strategy.
    pub fn union_with(&self, other: &Self) -> Result<(), Error> {
        Error::check_equal("size", self.words.len(), other.words.len())?;
        Error::check_equal("probes", self.probes, other.probes)?;
        Error::check_equal("strategy", self.strategy, other.strategy)?;
        for (word, source) in self.words.iter().zip(&other.words) {
            word.fetch_or(source.load(Relaxed), Relaxed);
        }
        Ok(())
    }

    /// How the filter turns a hash into bits.
    pub fn strategy(&self) -> GuavaStrategy {
        self.strategy
    }

    /// The number of bits that a key sets.
    pub fn probes(&self) -> u8 {
        self.probes
    }

    /// The fill, and the count and rate that follow from it.
    ///
    /// For small filters the rate is higher than Guava's `expectedFpp`, and closer to the truth.
    pub fn stats(&self) -> Stats {
        let bits = self.strategy.reachable(self.bits());
        let words = &self.words[..(bits / 64) as usize];
        let bits_set = words.iter().map(|word| u64::from(word.load(Relaxed).count_ones())).sum();
        let passes = |h1, h2| self.may_contain_hash(GuavaHash::from_parts(h1, h2));
        double_hashing::correct(
            Stats::independent(bits, bits_set, self.probes),
            self.probes,
            passes,
        )
    }

    /// The memory that the bits take, in bytes.
    pub fn size_bytes(&self) -> usize {
        size_of_val(self.words.as_slice())
    }

    fn bits(&self) -> u64 {
        self.words.len() as u64 * 64
    }

    fn probe_targets(&self, hash: GuavaHash) -> impl Iterator<Item = (&AtomicU64, u64)> {
        (0..self.probes).map(move |i| {
            let bit = self.strategy.position(hash, i, self.bits());
            (&self.words[(bit / 64) as usize], 1 << (bit % 64))
        })
    }
}

impl Clone for GuavaFilter {
    fn clone(&self) -> Self {
        let words = self.words.iter().map(|word| AtomicU64::new(word.load(Relaxed))).collect();
        Self { words, ..*self }
    }
}

impl fmt::Debug for GuavaFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuavaFilter")
            .field("strategy", &self.strategy)
            .field("probes", &self.probes)
            .field("bits", &self.bits())
            .finish_non_exhaustive()
    }
}
