//! One block of a split-block filter, in plain Rust. The vector kernels must match it bit for bit.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::KeyHash;

pub(super) const LANES: usize = 8;
pub(super) const LANE_BITS: u64 = 32;
pub(super) const BLOCK_BITS: u64 = LANES as u64 * LANE_BITS;
pub(super) const BLOCK_WORDS: usize = 4;

/// One odd multiplier per lane: those of Parquet's split-block filter.
pub(super) const SALTS: [u32; LANES] = [
    0x47b6_137b,
    0x4497_4d91,
    0x8824_ad5b,
    0xa2b7_289d,
    0x7054_95c7,
    0x2df1_424b,
    0x9efc_4947,
    0x5c6b_fb31,
];

/// The top five bits of a salted hash choose a lane's bit.
pub(super) const LANE_SHIFT: i32 = 27;

/// Eight 32-bit lanes, two to a word with the even lane low. A key sets one bit in each.
///
/// The alignment keeps a block within one cache line. Through a shared reference bits are only ever
/// set, so relaxed ordering is enough, and a lookup needs no single view of all four words.
#[derive(Debug, Default)]
#[repr(C, align(32))]
pub(super) struct Block([AtomicU64; BLOCK_WORDS]);

impl Block {
    /// Which of `count` blocks a hash belongs to. The high half decides; the low half picks bits.
    #[inline]
    pub(super) fn index(hash: KeyHash, count: usize) -> usize {
        (((hash.to_u64() >> 32) * count as u64) >> 32) as usize
    }

    pub(super) fn from_words(words: [u64; BLOCK_WORDS]) -> Self {
        Self(words.map(AtomicU64::new))
    }

    #[inline]
    pub(super) fn words(&self) -> [u64; BLOCK_WORDS] {
        self.0.each_ref().map(|word| word.load(Relaxed))
    }

    /// Out of line, so that the vector path beside it stays small enough to inline everywhere.
    #[inline(never)]
    pub(super) fn contains(&self, hash: KeyHash) -> bool {
        // No early exit: half of all bits are set, so the branch could not be predicted.
        self.words()
            .into_iter()
            .zip(mask(hash))
            .fold(0, |missing, (word, mask)| missing | mask & !word)
            == 0
    }

    /// Sets bits while other threads may be reading or setting them too.
    #[inline]
    pub(super) fn set_shared(&self, masks: [u64; BLOCK_WORDS]) {
        for (word, mask) in self.0.iter().zip(masks) {
            // A write that changes nothing would still take the line from every other core.
            if mask & !word.load(Relaxed) != 0 {
                word.fetch_or(mask, Relaxed);
            }
        }
    }

    /// Inserts without atomic writes, and returns whether the block had the hash already.
    #[inline(never)]
    pub(super) fn insert(&mut self, hash: KeyHash) -> bool {
        let mut missing = 0;
        for (word, mask) in self.0.iter_mut().map(AtomicU64::get_mut).zip(mask(hash)) {
            missing |= mask & !*word;
            *word |= mask;
        }
        missing == 0
    }

    /// How many bits each lane has set.
    pub(super) fn lane_ones(&self) -> [u32; LANES] {
        let words = self.words();
        array::from_fn(|lane| ((words[lane / 2] >> (lane % 2 * 32)) as u32).count_ones())
    }
}

/// The eight bits that a hash sets.
#[inline]
pub(super) fn mask(hash: KeyHash) -> [u64; BLOCK_WORDS] {
    let low = hash.to_u64() as u32;
    let bit = |lane: usize| 1_u64 << (low.wrapping_mul(SALTS[lane]) >> LANE_SHIFT);
    array::from_fn(|word| bit(2 * word) | bit(2 * word + 1) << LANE_BITS)
}
