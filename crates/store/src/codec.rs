//! The pieces that every file is made of: integers, strings and checksums. See `spec/store.md`.
//!
//! Decoding never trusts a length: bad bytes give [`Malformed`], not a panic.

use std::cmp::Ordering;
use std::path::Path;

use crate::{Error, Result};

/// The format version that this release writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 1;

pub(crate) const CHECKSUM_BYTES: usize = 4;

/// Bytes that do not parse. The caller knows the file and offset, and makes the error.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

/// Consumes a slice from the front.
#[derive(Clone, Debug)]
pub(crate) struct Decoder<'a>(pub(crate) &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*bytes))
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, Malformed> {
        Ok(u64::from(self.u32()?) | u64::from(self.u32()?) << 32)
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Result<u64, Malformed> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(u64::from(*byte));
        }
        let mut number = 0;
        let mut shift = 0;
        while shift < u64::BITS {
            let byte = *self.0.split_off_first().ok_or(Malformed)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Malformed)
    }

    #[inline(always)]
    pub(crate) fn length(&mut self) -> Result<usize, Malformed> {
        self.varint()?.try_into().map_err(|_| Malformed)
    }

    #[inline(always)]
    pub(crate) fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.length()?;
        self.take(length)
    }

    /// Reads what [`put_optional`] wrote.
    #[inline(always)]
    pub(crate) fn optional(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.length()?.checked_sub(1).map(|length| self.take(length)).transpose()
    }
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(crate) fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    put_varint(out, string.len() as u64);
    out.extend_from_slice(string);
}

/// Writes a value, or with `None` a tombstone.
#[inline]
pub(crate) fn put_optional(out: &mut Vec<u8>, value: Option<&[u8]>) {
    put_varint(out, value.map_or(0, |value| value.len() as u64 + 1));
    out.extend_from_slice(value.unwrap_or_default());
}

#[inline]
pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Appends the checksum of `out[start..]`.
pub(crate) fn append_checksum(out: &mut Vec<u8>, start: usize) {
    let sum = checksum(&out[start..]);
    out.extend_from_slice(&sum.to_le_bytes());
}

/// Checks and removes what [`append_checksum`] appended.
#[inline]
pub(crate) fn verify_checksum(bytes: &[u8]) -> Result<&[u8], Malformed> {
    let (body, sum) = bytes.split_last_chunk().ok_or(Malformed)?;
    if checksum(body) == u32::from_le_bytes(*sum) { Ok(body) } else { Err(Malformed) }
}

pub(crate) fn check_version(path: &Path, found: u32) -> Result<()> {
    if found > VERSION { Err(Error::TooNew { path: path.to_owned(), found }) } else { Ok(()) }
}

/// The length of the prefix that two keys share, and their order.
///
/// Keys are short and usually differ early, where this beats a call to `memcmp`.
#[inline]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> (usize, Ordering) {
    let mut shared = 0;
    for (x, y) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        let x = u64::from_be_bytes(*x);
        let y = u64::from_be_bytes(*y);
        if x != y {
            return (shared + (x ^ y).leading_zeros() as usize / 8, x.cmp(&y));
        }
        shared += 8;
    }
    for (x, y) in a[shared..].iter().zip(&b[shared..]) {
        if x != y {
            return (shared, x.cmp(y));
        }
        shared += 1;
    }
    (shared, a.len().cmp(&b.len()))
}

/// The least key that is greater than `key`.
pub(crate) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_crc32c() {
        assert_eq!(checksum(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn varints_round_trip_and_refuse_to_run_on() {
        for number in (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            put_varint(&mut bytes, number);
            assert_eq!(Decoder(&bytes).varint(), Ok(number));
            assert_eq!(Decoder(&bytes[..bytes.len() - 1]).varint(), Err(Malformed));
        }
        assert_eq!(Decoder(&[0xff; 20]).varint(), Err(Malformed));
    }

    #[test]
    fn keys_compare_as_slices_do() {
        let keys: Vec<Vec<u8>> = (0..20)
            .flat_map(|length| [0, 7, 255].map(|last| [vec![7; length], vec![last]].concat()))
            .chain([Vec::new()])
            .collect();
        for a in &keys {
            for b in &keys {
                let shared = a.iter().zip(b).take_while(|(x, y)| x == y).count();
                assert_eq!(compare(a, b), (shared, a.cmp(b)));
            }
        }
    }
}
