//! The hash that the in-process filters share.

use twox_hash::XxHash3_64;

/// A key's hash, good for every split-block, rotating and counting filter, whatever its size.
///
/// Hashing costs more than probing, so hash a key once to ask many filters about it.
///
/// The hash is XXH3 with no seed, and will not change: stored filters depend on it. Someone who
/// chooses keys can therefore choose false positives. If that matters, hash with a secret and use
/// [`from_u64`](Self::from_u64).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(u64);

impl KeyHash {
    /// Hashes a key.
    #[inline]
    pub fn new(key: &[u8]) -> Self {
        Self(XxHash3_64::oneshot(key))
    }

    /// Uses a hash that the caller already has. All 64 bits must be well mixed: a counter is not.
    #[inline]
    pub const fn from_u64(hash: u64) -> Self {
        Self(hash)
    }

    /// The hash as a number.
    #[inline]
    pub const fn to_u64(self) -> u64 {
        self.0
    }
}

/// An endless run of well-mixed numbers that `seed` determines: SplitMix64.
#[inline]
pub(crate) fn mixed_sequence(seed: u64) -> impl Iterator<Item = u64> {
    (1_u64..).map(move |step| {
        let mixed = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    })
}
