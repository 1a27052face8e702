//! The envelope of a stored in-process filter: what it is, its version and its checksum.
//!
//! ```text
//! | magic: 4 bytes | version: u32 | words: u64 … | XXH64 of all before it: u64 |
//! ```
//!
//! Numbers are little-endian. `spec/filters.md` gives each filter's words.

use twox_hash::XxHash64;

use crate::Error;

const VERSION: u32 = 1;

/// Which filter a frame holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FrameKind {
    pub(crate) magic: [u8; 4],
    pub(crate) name: &'static str,
}

/// A stored `u64`.
pub(crate) type Word = [u8; 8];

pub(crate) fn write(
    kind: FrameKind,
    word_count: usize,
    words: impl Iterator<Item = u64>,
) -> Vec<u8> {
    let mut bytes = Vec::with_capacity((word_count + 2) * size_of::<Word>());
    bytes.extend_from_slice(&kind.magic);
    bytes.extend_from_slice(&VERSION.to_le_bytes());
    words.for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()));
    let checksum = XxHash64::oneshot(0, &bytes);
    bytes.extend_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Checks a frame, and returns its words.
pub(crate) fn read(kind: FrameKind, bytes: &[u8]) -> Result<&[Word], Error> {
    let ([head, words @ .., checksum], []) = bytes.as_chunks::<8>() else {
        return Err(Error::damaged(format!("it is cut short or padded, at {} bytes", bytes.len())));
    };
    let [magic @ .., a, b, c, d] = *head;
    if magic != kind.magic {
        return Err(Error::damaged(format!("it does not start as a {} filter does", kind.name)));
    }
    let version = u32::from_le_bytes([a, b, c, d]);
    if version != VERSION {
        return Err(Error::UnknownVersion(version.to_string()));
    }
    if XxHash64::oneshot(0, &bytes[..bytes.len() - 8]) != u64::from_le_bytes(*checksum) {
        return Err(Error::damaged("its checksum does not match"));
    }
    Ok(words)
}
