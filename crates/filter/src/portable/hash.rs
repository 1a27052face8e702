//! From a key to its bits.

use twox_hash::XxHash64;

/// A key's two hashes under one seed.
///
/// They are all that a filter needs of a key, so they can be sent in its place. A hash only means
/// something to filters with the seed that it was made with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortableHash {
    h1: u64,
    h2: u64,
}

impl PortableHash {
    /// Hashes `key` for filters with this seed.
    #[inline]
    pub fn new(key: &[u8], seed: u64) -> Self {
        Self::first_half(key, seed).completed(key, seed)
    }

    /// Good for the first position only.
    #[inline]
    pub(super) fn first_half(key: &[u8], seed: u64) -> Self {
        Self { h1: XxHash64::oneshot(seed, key), h2: 0 }
    }

    #[inline]
    pub(super) fn completed(self, key: &[u8], seed: u64) -> Self {
        Self { h2: XxHash64::oneshot(seed.wrapping_add(1), key), ..self }
    }

    /// Rebuilds a hash from what [`parts`](Self::parts) returned.
    pub const fn from_parts(h1: u64, h2: u64) -> Self {
        Self { h1, h2 }
    }

    /// The format's `h1` and `h2`.
    pub const fn parts(self) -> (u64, u64) {
        (self.h1, self.h2)
    }

    /// The bits that the key probes.
    #[inline]
    pub(super) fn positions(self, bits: u64, probes: u8) -> impl Iterator<Item = u64> {
        (0..u64::from(probes)).map(move |i| self.h1.wrapping_add(i.wrapping_mul(self.h2)) % bits)
    }
}
