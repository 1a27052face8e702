//! Lets a part of a large file be checked without the rest.
//!
//! BLAKE3 hashes a tree, and each mebibyte of a file is one subtree. The list of their hashes is
//! stored beside the file. It needs no hash of its own, since merging its hashes gives the file's.

use std::io::{self, Read};

use blake3::hazmat::{HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};
use bytes::Bytes;
use forestall_policy::coding::Coding;

use super::object::{Hash, MISMATCH, Object};
use crate::storage::{SiteStore, StorageError, blocking};

/// A plain file over this size is read in parts of this size.
pub const PART_BYTES: u64 = 1 << 20;

/// The hash of one part, as a subtree.
pub type PartHash = [u8; 32];

impl Object {
    /// Where the hashes of its parts are stored.
    pub(crate) fn parts_key(self) -> String {
        self.hash.key(Coding::Identity) + ".parts"
    }

    /// The length of that list.
    pub(crate) fn parts_bytes(self) -> u64 {
        self.length.div_ceil(PART_BYTES) * size_of::<PartHash>() as u64
    }

    /// Makes that list. `None` if `plain` is not this object.
    pub(crate) fn hash_parts(self, mut plain: impl Read) -> io::Result<Option<Vec<u8>>> {
        let mut list = Vec::new();
        let mut part = Vec::with_capacity(PART_BYTES as usize);
        for at in 0..self.length.div_ceil(PART_BYTES) {
            part.clear();
            if plain.by_ref().take(PART_BYTES).read_to_end(&mut part)? == 0 {
                return Ok(None);
            }
            list.extend(hash_part(at, &part));
        }
        Ok(if self.matches_part_hashes(&list) { Some(list) } else { None })
    }

    fn matches_part_hashes(self, list: &[u8]) -> bool {
        let root = halves(list.as_chunks().0).map(|[a, b]| merge_subtrees_root(&a, &b, Mode::Hash));
        list.len() as u64 == self.parts_bytes() && root.map(Hash::from) == Some(self.hash)
    }
}

/// `bytes` is not empty, and no longer than a part.
fn hash_part(at: u64, bytes: &[u8]) -> PartHash {
    blake3::Hasher::new().set_input_offset(at * PART_BYTES).update(bytes).finalize_non_root()
}

/// The hashes of the two subtrees over `parts`, unless they are fewer than two.
fn halves(parts: &[PartHash]) -> Option<[PartHash; 2]> {
    let (left, right) = parts.split_at(1 << parts.len().checked_sub(1)?.checked_ilog2()?);
    let merge = |[a, b]: [PartHash; 2]| merge_subtrees_non_root(&a, &b, Mode::Hash);
    Some([left, right].map(|half| halves(half).map_or(half[0], merge)))
}

impl SiteStore {
    /// The hashes of a large object's parts, end to end, checked against its own.
    pub async fn part_hashes(&self, object: Object) -> Result<Bytes, StorageError> {
        let check = move |list: &Bytes| object.matches_part_hashes(list);
        self.get_checked(&object.parts_key(), object.parts_bytes(), check).await
    }

    /// The part that begins `at` mebibytes in. Without `hash`, only its length is checked.
    pub async fn part(
        &self,
        object: Object,
        at: u64,
        hash: Option<PartHash>,
    ) -> Result<Bytes, StorageError> {
        let key = object.hash.key(Coding::Identity);
        let range = at * PART_BYTES..object.length.min((at + 1) * PART_BYTES);
        let bytes = self.get_range(&key, range.clone()).await?;
        if bytes.is_empty() || range.start + bytes.len() as u64 != range.end {
            return Err(self.damaged(&key, "it is cut short; deploy with --repair"));
        }
        let check = move || {
            let is_valid = hash.is_none_or(|hash| hash == hash_part(at, &bytes));
            if is_valid { Some(bytes) } else { None }
        };
        blocking(check).await.ok_or_else(|| self.damaged(&key, MISMATCH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_add_up_to_the_file_and_to_no_other() {
        let mut bytes = vec![0; 5 << 20];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for length in [(1 << 20) + 1, 2 << 20, 3 << 20, (4 << 20) - 1, (4 << 20) + 1025] {
            let plain = &bytes[..length];
            let object = Object::of(&bytes[..length]);
            let list = object.hash_parts(plain).unwrap().unwrap();

            for other in [&bytes[1..=length], &plain[..length - 1], &[]] {
                assert_eq!(object.hash_parts(other).unwrap(), None);
            }
            // The root's two children add up to it as well.
            let upper = halves(list.as_chunks().0).unwrap().concat();
            assert_eq!(object.matches_part_hashes(&upper), upper == list);
        }
    }
}
