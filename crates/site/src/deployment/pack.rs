//! Packs: objects that hold many small files, each followed by its compressed copies.
//!
//! A file's entry in the index says where it lies, so it takes one ranged read. What that brings is
//! checked against the file's own hash, and the rest of the pack is never needed.

use std::ops::Range;

use bytes::Bytes;
use forestall_policy::coding::Coding;

use super::index::File;
use super::object::Hash;
use crate::storage::{SiteStore, StorageError};

/// Where in a pack a file lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PackLocation {
    pub(crate) pack: Hash,
    pub(crate) offset: u32,
    /// 0 if there is no such copy.
    pub(crate) brotli_length: u32,
    pub(crate) gzip_length: u32,
}

impl PackLocation {
    pub(super) fn encode(self, output: &mut Vec<u8>) {
        let numbers = [self.offset, self.brotli_length, self.gzip_length];
        output.extend(self.pack.0);
        output.extend(numbers.map(u32::to_le_bytes).as_flattened());
    }

    /// Also returns the bytes that follow it.
    pub(super) fn decode(bytes: &[u8]) -> Option<(PackLocation, &[u8])> {
        let (pack, rest) = bytes.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (brotli_length, rest) = rest.split_first_chunk()?;
        let (gzip_length, rest) = rest.split_first_chunk()?;
        let location = PackLocation {
            pack: Hash(*pack),
            offset: u32::from_le_bytes(*offset),
            brotli_length: u32::from_le_bytes(*brotli_length),
            gzip_length: u32::from_le_bytes(*gzip_length),
        };
        Some((location, rest))
    }

    fn range(self, plain_length: u64, coding: Coding) -> Range<u64> {
        let plain = u64::from(self.offset);
        let brotli = plain.saturating_add(plain_length);
        let gzip = brotli.saturating_add(self.brotli_length.into());
        match coding {
            Coding::Brotli => brotli..gzip,
            Coding::Gzip => gzip..gzip.saturating_add(self.gzip_length.into()),
            Coding::Identity | Coding::Zstd => plain..brotli,
        }
    }
}

impl SiteStore {
    /// A file's copy in `coding`, checked against its hash. It takes one read.
    pub async fn file(&self, file: File, coding: Coding) -> Result<Bytes, StorageError> {
        let object = file.object;
        let Some(location) = file.packed else { return self.object(object, coding).await };
        let key = location.pack.key(Coding::Identity);
        let range = location.range(object.length, coding);
        // No store takes an empty range.
        let bytes =
            if range.is_empty() { Bytes::new() } else { self.get_range(&key, range).await? };
        let is_valid = move |copy: &Bytes| object.decode(copy, coding).is_some();
        self.check(&key, bytes, object.length, is_valid).await
    }
}
