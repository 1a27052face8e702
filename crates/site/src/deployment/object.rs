//! Objects: bytes that are stored under their hash, and compressed copies beside them.

use std::cell::RefCell;
use std::fmt;
use std::io::{Read, Write};

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress, Status};
use forestall_policy::coding::Coding;
use serde::{Deserialize, Serialize};

use crate::storage::{SiteStore, StorageError, blocking};

pub(crate) const OBJECTS: &str = "objects";
/// The codings that text is stored in, with the suffixes of their keys.
pub(crate) const COPIES: [(Coding, &str); 2] = [(Coding::Brotli, ".br"), (Coding::Gzip, ".gz")];
pub(super) const MISMATCH: &str = "it does not match its hash; deploy with --repair";
/// Checking less than this takes less time than handing it to another thread.
const INLINE_BYTES_MAX: u64 = 64 << 10;

/// The BLAKE3 hash of an object's plain bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Hash(pub(crate) [u8; 32]);

/// Enough to read an object and check it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// Its name.
    pub hash: Hash,
    /// The length of its plain bytes.
    pub length: u64,
}

impl Hash {
    /// In lower-case hexadecimal.
    pub fn to_hex(self) -> impl std::ops::Deref<Target = str> {
        blake3::Hash::from_bytes(self.0).to_hex()
    }

    /// Where its copy in `coding` is stored.
    pub(crate) fn key(self, coding: Coding) -> String {
        let suffix = COPIES.iter().find(|copy| copy.0 == coding).map_or("", |copy| copy.1);
        let hex = self.to_hex();
        format!("{OBJECTS}/{}/{}{suffix}", &hex[..2], &*hex)
    }

    /// The reverse of [`Self::key`], for any coding.
    pub(crate) fn of_key(key: &str) -> Option<Hash> {
        let hex = key.rsplit('/').next()?.split('.').next()?;
        blake3::Hash::from_hex(hex).ok().map(Hash::from)
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Hash {
        Hash(hash.into())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_hex())
    }
}

impl Serialize for Hash {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&self.to_hex())
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Hash, D::Error> {
        let hash = blake3::Hash::from_hex(String::deserialize(input)?);
        hash.map(Hash::from).map_err(serde::de::Error::custom)
    }
}

impl Object {
    pub(crate) fn of(bytes: &[u8]) -> Object {
        Object { hash: blake3::hash(bytes).into(), length: bytes.len() as u64 }
    }

    /// Its plain bytes, if `copy` is this object in `coding`.
    pub fn decode(self, copy: &Bytes, coding: Coding) -> Option<Bytes> {
        let decoder: Box<dyn Read> = match coding {
            Coding::Brotli => Box::new(brotli::Decompressor::new(&copy[..], 32 << 10)),
            Coding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(&copy[..])),
            _ => return if Object::of(copy) == self { Some(copy.clone()) } else { None },
        };
        let mut plain = Vec::new();
        decoder.take(self.length.saturating_add(1)).read_to_end(&mut plain).ok()?;
        if Object::of(&plain) == self { Some(plain.into()) } else { None }
    }
}

/// How much time compression may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    Best,
    /// Only gzip, at a low level. At that speed Brotli would be no smaller.
    Fast,
}

/// `None` if `effort` does not allow for that coding.
pub(crate) fn compress(plain: &[u8], coding: Coding, effort: Effort) -> Option<Vec<u8>> {
    const TO_MEMORY: &str = "writing to memory cannot fail";
    match (effort, coding) {
        (Effort::Fast, Coding::Gzip) => return fast_gzip(plain),
        (Effort::Fast, _) => return None,
        (Effort::Best, Coding::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::best());
            return Some(
                encoder.write_all(plain).and_then(|()| encoder.finish()).expect(TO_MEMORY),
            );
        }
        (Effort::Best, _) => {}
    }
    // Level 9 clears 32 MB of tables for each file, which pays only for large ones.
    let quality = if plain.len() < 128 << 10 { 6 } else { 9 };
    let lgwin = (plain.len().max(1).ilog2() as i32 + 1).clamp(17, 22);
    let parameters = brotli::enc::BrotliEncoderParams {
        quality,
        lgwin,
        size_hint: plain.len(),
        ..Default::default()
    };
    let mut copy = Vec::new();
    brotli::BrotliCompress(&mut &*plain, &mut copy, &parameters).expect(TO_MEMORY);
    Some(copy)
}

/// `None` if the copy would be longer than `plain`.
fn fast_gzip(plain: &[u8]) -> Option<Vec<u8>> {
    thread_local! {
        /// A new one allocates and clears some 300 KB, which is far more than a small file has.
        static ENCODER: RefCell<Compress> = RefCell::new(Compress::new_gzip(Compression::new(2), 15));
    }
    let mut copy = Vec::with_capacity(plain.len());
    let status = ENCODER.with_borrow_mut(|encoder| {
        encoder.reset();
        encoder.compress_vec(plain, &mut copy, FlushCompress::Finish)
    });
    if matches!(status, Ok(Status::StreamEnd)) { Some(copy) } else { None }
}

impl SiteStore {
    /// An object's copy in `coding`, checked against its hash.
    pub async fn object(&self, object: Object, coding: Coding) -> Result<Bytes, StorageError> {
        let check = move |copy: &Bytes| object.decode(copy, coding).is_some();
        // A copy is stored only if it is the shorter.
        self.get_checked(&object.hash.key(coding), object.length, check).await
    }

    pub(super) async fn get_checked(
        &self,
        key: &str,
        bytes_max: u64,
        is_valid: impl FnOnce(&Bytes) -> bool + Send + 'static,
    ) -> Result<Bytes, StorageError> {
        let bytes = self.get(key, bytes_max).await.map_err(|error| match error {
            StorageError::TooLarge(..) => self.damaged(key, MISMATCH),
            other => other,
        })?;
        self.check(key, bytes, bytes_max, is_valid).await
    }

    /// Returns `bytes` if they are valid. `plain_length` says how much work that is to find out.
    pub(super) async fn check(
        &self,
        key: &str,
        bytes: Bytes,
        plain_length: u64,
        is_valid: impl FnOnce(&Bytes) -> bool + Send + 'static,
    ) -> Result<Bytes, StorageError> {
        let check = move || if is_valid(&bytes) { Some(bytes) } else { None };
        let checked = if plain_length > INLINE_BYTES_MAX { blocking(check).await } else { check() };
        checked.ok_or_else(|| self.damaged(key, MISMATCH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_does_not_compress_leaves_the_encoder_fit_for_the_next() {
        let text = "some words ".repeat(500).into_bytes();
        let mut noise = vec![0; 100_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);

        for _ in 0..2 {
            let copy = fast_gzip(&text).unwrap().into();
            assert!(Object::of(&text).decode(&copy, Coding::Gzip).is_some());
            assert_eq!(fast_gzip(&noise), None);
        }
    }
}
