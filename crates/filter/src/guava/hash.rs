//! From a key to its bits, as Guava does it.

/// A key, with the Guava funnel that turns it into bytes.
///
/// Guava's files do not record their funnel. Asking with the wrong one says "absent" to members,
/// so every call names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuavaKey<'a> {
    /// `Funnels.stringFunnel(UTF_8)`.
    Utf8(&'a str),
    /// `Funnels.unencodedCharsFunnel()`.
    UnencodedChars(&'a str),
    /// `Funnels.longFunnel()`.
    Long(i64),
    /// `Funnels.integerFunnel()`.
    Int(i32),
    /// `Funnels.byteArrayFunnel()`, or the bytes that a funnel of your own puts in its sink.
    Bytes(&'a [u8]),
}

/// A key's 128-bit MurmurHash3, good for every [`GuavaFilter`](super::GuavaFilter).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GuavaHash {
    h1: u64,
    h2: u64,
}

impl GuavaHash {
    /// Hashes a key.
    pub fn new(key: GuavaKey<'_>) -> Self {
        let murmur = |bytes: &[u8]| murmur3::murmur3_x64_128_of_slice(bytes, 0);
        let hash = match key {
            GuavaKey::Utf8(text) => murmur(text.as_bytes()),
            GuavaKey::UnencodedChars(text) => {
                murmur(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>())
            }
            GuavaKey::Long(number) => murmur(&number.to_le_bytes()),
            GuavaKey::Int(number) => murmur(&number.to_le_bytes()),
            GuavaKey::Bytes(bytes) => murmur(bytes),
        };
        Self { h1: hash as u64, h2: (hash >> 64) as u64 }
    }

    /// Rebuilds a hash from what [`parts`](Self::parts) returned.
    pub const fn from_parts(h1: u64, h2: u64) -> Self {
        Self { h1, h2 }
    }

    /// The hash's low and high halves.
    pub const fn parts(self) -> (u64, u64) {
        (self.h1, self.h2)
    }
}

/// How Guava turns a hash into bits. A file records which it uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GuavaStrategy {
    /// `MURMUR128_MITZ_32`, found in old files. It can reach only 2^31 bits.
    Mitz32,
    /// `MURMUR128_MITZ_64`, which `BloomFilter.create` uses.
    #[default]
    Mitz64,
}

impl GuavaStrategy {
    /// Guava's name for the strategy.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Mitz32 => "MURMUR128_MITZ_32",
            Self::Mitz64 => "MURMUR128_MITZ_64",
        }
    }

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Mitz32, Self::Mitz64].into_iter().find(|strategy| strategy.to_byte() == byte)
    }

    pub(super) fn to_byte(self) -> u8 {
        match self {
            Self::Mitz32 => 0,
            Self::Mitz64 => 1,
        }
    }

    /// How many of a filter's bits a probe can land on.
    pub(super) fn reachable(self, bits: u64) -> u64 {
        match self {
            Self::Mitz32 => bits.min(1 << 31),
            Self::Mitz64 => bits,
        }
    }

    /// Where probe `i`, counted from 0, lands.
    #[inline]
    pub(super) fn position(self, GuavaHash { h1, h2 }: GuavaHash, i: u8, bits: u64) -> u64 {
        match self {
            Self::Mitz32 => {
                let stride = ((h1 >> 32) as i32).wrapping_mul(i32::from(i) + 1);
                let sum = (h1 as i32).wrapping_add(stride);
                (if sum < 0 { !sum } else { sum }) as u64 % bits
            }
            Self::Mitz64 => (h1.wrapping_add(h2.wrapping_mul(i.into())) & (u64::MAX >> 1)) % bits,
        }
    }
}
