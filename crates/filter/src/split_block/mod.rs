//! The split-block filter: one cache miss and a few vector instructions for each lookup.
//!
//! A key picks one 256-bit block, and one bit in each of its eight lanes. That costs a little more
//! memory than scattering the bits would.

mod batch;
mod block;
mod kernel;
mod rate;

cfg_select! {
    all(target_arch = "x86_64", target_pointer_width = "64", not(miri)) => {
        mod avx2;
        use avx2 as vector;
    }
    all(target_arch = "aarch64", target_endian = "little", not(miri)) => {
        mod neon;
        use neon as vector;
    }
    _ => {
        mod no_vectors;
        use no_vectors as vector;
    }
}

use std::fmt;

use self::block::{BLOCK_BITS, BLOCK_WORDS, Block};
use self::kernel::Kernel;
use crate::frame::{self, FrameKind, Word};
use crate::{Error, KeyHash, Stats, memory, sizing};

const KIND: FrameKind = FrameKind { magic: *b"FSSB", name: "split-block" };

/// The fastest filter here, for use within one program. It runs on AVX2 or NEON where it finds
/// them, and gives the same bits without.
///
/// Inserts and lookups take `&self` and no lock. With `&mut self`, [`Extend`] inserts faster.
///
/// ```
/// use forestall_filter::{KeyHash, SplitBlockFilter};
///
/// let mut tables = Vec::new();
/// for keys in [["ant", "bee"], ["cat", "dog"]] {
///     let mut filter = SplitBlockFilter::with_bits_per_key(2, 10.0)?;
///     filter.extend(keys.map(|key| KeyHash::new(key.as_bytes())));
///     tables.push(SplitBlockFilter::from_bytes(&filter.to_bytes())?);
/// }
///
/// let cat = KeyHash::new(b"cat");
/// assert_eq!(tables.iter().position(|filter| filter.may_contain_hash(cat)), Some(1));
/// # Ok::<(), forestall_filter::Error>(())
/// ```
pub struct SplitBlockFilter {
    /// Never empty.
    blocks: Vec<Block>,
    kernel: Kernel,
}

impl SplitBlockFilter {
    /// An empty filter that has a false-positive rate of about `rate` once it holds `keys` keys.
    ///
    /// It takes 10.5 bits a key for 1%, 17 for 0.1% and 26 for 0.01%. Below that, a
    /// [`PortableFilter`](crate::PortableFilter) is smaller.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, or the filter is too large.
    pub fn with_capacity(keys: u64, rate: f64) -> Result<Self, Error> {
        sizing::check_rate(rate)?;
        Self::with_bits(keys.max(1) as f64 * rate::bits_per_key(rate))
    }

    /// An empty filter with `bits_per_key` bits for each of `keys` keys, rounded up to 32 bytes.
    ///
    /// # Errors
    ///
    /// If `bits_per_key` is not a positive number, or the filter is too large.
    pub fn with_bits_per_key(keys: u64, bits_per_key: f64) -> Result<Self, Error> {
        if !(bits_per_key.is_finite() && bits_per_key > 0.0) {
            return Err(Error::InvalidSetting(format!(
                "bits per key must be a positive number, such as 10, not {bits_per_key}"
            )));
        }
        Self::with_bits(keys as f64 * bits_per_key)
    }

    fn with_bits(bits: f64) -> Result<Self, Error> {
        let count = (sizing::check_bits(bits)?.ceil() as u64).div_ceil(BLOCK_BITS).max(1);
        Ok(Self { blocks: memory::allocate(count, Block::default)?, kernel: Kernel::detect() })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, on any processor.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] or [`Error::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::from_words(frame::read(KIND, bytes)?)
    }

    /// The bits, with 16 bytes more for a version and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame::write(KIND, self.blocks.len() * BLOCK_WORDS, self.words())
    }

    /// Adds a key. Every lookup that starts after this returns says "maybe" to it.
    #[inline]
    pub fn insert(&self, key: &[u8]) {
        self.insert_hash(KeyHash::new(key));
    }

    /// Adds a key by its hash.
    #[inline]
    pub fn insert_hash(&self, hash: KeyHash) {
        self.block(hash).set_shared(block::mask(hash));
    }

    /// Returns `false` only if `key` was never inserted.
    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.may_contain_hash(KeyHash::new(key))
    }

    /// Looks a key up by its hash.
    #[inline]
    pub fn may_contain_hash(&self, hash: KeyHash) -> bool {
        self.kernel.contains(self.block(hash), hash)
    }

    /// Looks up many keys, fetching memory ahead. It pays once the filter outgrows the CPU's cache.
    ///
    /// # Panics
    ///
    /// If `keys` and `answers` differ in length.
    pub fn may_contain_batch(&self, keys: &[impl AsRef<[u8]>], answers: &mut [bool]) {
        self.kernel.contains_batch(&self.blocks, keys, |key| KeyHash::new(key.as_ref()), answers);
    }

    /// Like [`may_contain_batch`](Self::may_contain_batch), by hash.
    ///
    /// # Panics
    ///
    /// If `hashes` and `answers` differ in length.
    pub fn may_contain_hash_batch(&self, hashes: &[KeyHash], answers: &mut [bool]) {
        self.kernel.contains_batch(&self.blocks, hashes, |&hash| hash, answers);
    }

    /// Adds every key of `other`.
    ///
    /// # Errors
    ///
    /// [`Error::Incompatible`] unless both have the same size.
    pub fn union_with(&self, other: &Self) -> Result<(), Error> {
        Error::check_equal("size", self.blocks.len(), other.blocks.len())?;
        for (block, source) in self.blocks.iter().zip(&other.blocks) {
            block.set_shared(source.words());
        }
        Ok(())
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        self.blocks.fill_with(Block::default);
    }

    /// The fill, and the count and rate that follow from it.
    pub fn stats(&self) -> Stats {
        rate::stats(&self.blocks)
    }

    /// The memory that the bits take, in bytes.
    pub fn size_bytes(&self) -> usize {
        size_of_val(self.blocks.as_slice())
    }

    /// The same filter without vector instructions, to measure or check them against. Outside the
    /// semver promise.
    #[cfg(feature = "scalar-reference")]
    #[doc(hidden)]
    #[must_use]
    pub fn into_scalar(self) -> Self {
        Self { kernel: Kernel::SCALAR, ..self }
    }

    /// Inserts without atomic writes, and returns what a lookup would have said before.
    #[inline]
    pub(crate) fn test_and_insert(&mut self, hash: KeyHash) -> bool {
        let index = Block::index(hash, self.blocks.len());
        self.kernel.insert(&mut self.blocks[index], hash)
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = u64> {
        self.blocks.iter().flat_map(Block::words)
    }

    pub(crate) fn from_words(words: &[Word]) -> Result<Self, Error> {
        let (stored @ [_, ..], []) = words.as_chunks::<BLOCK_WORDS>() else {
            return Err(Error::damaged("it does not hold a whole number of blocks"));
        };
        let mut filter = Self::with_bits(stored.len() as f64 * BLOCK_BITS as f64)?;
        for (block, words) in filter.blocks.iter_mut().zip(stored) {
            *block = Block::from_words(words.map(u64::from_le_bytes));
        }
        Ok(filter)
    }

    #[inline]
    fn block(&self, hash: KeyHash) -> &Block {
        &self.blocks[Block::index(hash, self.blocks.len())]
    }
}

impl Extend<KeyHash> for SplitBlockFilter {
    fn extend<I: IntoIterator<Item = KeyHash>>(&mut self, hashes: I) {
        for hash in hashes {
            self.test_and_insert(hash);
        }
    }
}

impl Clone for SplitBlockFilter {
    fn clone(&self) -> Self {
        let blocks = self.blocks.iter().map(|block| Block::from_words(block.words())).collect();
        Self { blocks, kernel: self.kernel }
    }
}

impl fmt::Debug for SplitBlockFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SplitBlockFilter")
            .field("size_bytes", &self.size_bytes())
            .field("instruction_set", &self.kernel.name())
            .finish_non_exhaustive()
    }
}
