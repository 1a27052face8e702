//! Objects: bytes that are stored under their hash, and compressed copies beside them.

use std::fmt;
use std::io::{Read, Write};

use bytes::Bytes;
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

pub(crate) fn compress(plain: &[u8], coding: Coding) -> Vec<u8> {
    const TO_MEMORY: &str = "writing to memory cannot fail";
    if coding == Coding::Gzip {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        return encoder.write_all(plain).and_then(|()| encoder.finish()).expect(TO_MEMORY);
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
    copy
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
        let damaged = || self.damaged(key, MISMATCH);
        let bytes = self.get(key, bytes_max).await.map_err(|error| match error {
            StorageError::TooLarge(..) => damaged(),
            other => other,
        })?;
        let check = move || if is_valid(&bytes) { Some(bytes) } else { None };
        let checked = if bytes_max > INLINE_BYTES_MAX { blocking(check).await } else { check() };
        checked.ok_or_else(damaged)
    }
}
