//! An index block: where each of some neighbouring blocks is, and the keys that separate them.
//!
//! A search should touch little memory. So the prefix that the separators share is stored once, the
//! next three bytes of each lie in one array of integers, and the rest is read only to break a tie.

use super::summary::Extent;
use crate::codec::{self, Decoder, Malformed, compare};

type Word = [u8; 4];

/// How many bytes of a separator its head holds.
const HEAD_BYTES: usize = 3;

/// An index of `n` children, which has `n - 1` separators. Separator `i` is greater than every key
/// in child `i`, and not greater than any in the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Index<'a> {
    start: u64,
    prefix: &'a [u8],
    heads: &'a [Word],
    tail_ends: &'a [Word],
    child_ends: &'a [Word],
    tails: &'a [u8],
}

impl<'a> Index<'a> {
    #[inline]
    pub(super) fn parse(block: &'a [u8]) -> Result<Self, Malformed> {
        let mut decoder = Decoder(block);
        let start = decoder.u64()?;
        let separators = decoder.u32()? as usize;
        let prefix = decoder.string()?;
        let mut words = |count: usize| Ok(decoder.take(count.saturating_mul(4))?.as_chunks().0);
        let heads = words(separators)?;
        let tail_ends = words(separators)?;
        let child_ends = words(heads.len() + 1)?;
        Ok(Self { start, prefix, heads, tail_ends, child_ends, tails: decoder.0 })
    }

    pub(super) fn children(self) -> usize {
        self.child_ends.len()
    }

    /// The only child that could hold `key`.
    #[inline]
    pub(super) fn slot_for(self, key: &[u8]) -> Result<usize, Malformed> {
        let (shared, order) = compare(key, self.prefix);
        if shared < self.prefix.len() {
            return Ok(if order.is_lt() { 0 } else { self.heads.len() });
        }
        let (head, tail) = split(&key[shared..]);
        let mut low = self.heads.partition_point(|word| u32::from_le_bytes(*word) < head);
        let is_tie = |word: &Word| u32::from_le_bytes(*word) == head;
        if self.heads.get(low).is_some_and(is_tie) {
            let mut high = low + self.heads[low..].partition_point(is_tie);
            while low < high {
                let middle = low.midpoint(high);
                let (from, to) = bounds(self.tail_ends, middle);
                if self.tails.get(from as usize..to as usize).ok_or(Malformed)? <= tail {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
        }
        Ok(low)
    }

    #[inline]
    pub(super) fn child(self, slot: usize, file_bytes: u64) -> Result<Extent, Malformed> {
        let (from, to) = bounds(self.child_ends, slot);
        let size = to.checked_sub(from).ok_or(Malformed)?;
        Extent::within(self.start.saturating_add(from.into()), size.into(), file_bytes)
    }
}

/// The start and end of an item, from the ends of all.
#[inline]
fn bounds(ends: &[Word], item: usize) -> (u32, u32) {
    let start = item.checked_sub(1).map_or(0, |before| u32::from_le_bytes(ends[before]));
    (start, u32::from_le_bytes(ends[item]))
}

/// A head and a tail that together sort as `bytes` does. The head ends in the count of its bytes,
/// which keeps `a` below `a\0`.
#[inline]
fn split(bytes: &[u8]) -> (u32, &[u8]) {
    match *bytes {
        [] => (0, bytes),
        [a] => (u32::from_be_bytes([a, 0, 0, 1]), &[]),
        [a, b] => (u32::from_be_bytes([a, b, 0, 2]), &[]),
        [a, b, c, ..] => (u32::from_be_bytes([a, b, c, 3]), &bytes[HEAD_BYTES..]),
    }
}

#[derive(Debug, Default)]
pub(super) struct IndexBuilder {
    /// Each child's separator from the one before it, and its size.
    children: Vec<(Vec<u8>, u32)>,
    separator_bytes: usize,
    span: u64,
}

impl IndexBuilder {
    pub(super) fn children(&self) -> usize {
        self.children.len()
    }

    /// The bytes of all the children. The caller keeps this under 4 GiB.
    pub(super) fn span(&self) -> u64 {
        self.span
    }

    /// About the size that the block would have.
    pub(super) fn size(&self) -> u64 {
        let inline = self.children.len() * (self.prefix().len() + HEAD_BYTES);
        (self.children.len() * 3 * size_of::<Word>() + self.separator_bytes.saturating_sub(inline))
            as u64
    }

    /// Lists the block that follows the last one in the file.
    pub(super) fn add(&mut self, separator: Vec<u8>, size: u64) {
        self.separator_bytes += separator.len();
        self.span += size;
        self.children.push((separator, size as u32));
    }

    /// Appends the block to `out`, given where its first child starts, and returns that child's
    /// separator, which is the parent's to keep.
    pub(super) fn finish(mut self, start: u64, out: &mut Vec<u8>) -> Vec<u8> {
        let block_start = out.len();
        let prefix = self.prefix();
        let parts = self.children[1..].iter().map(|(key, _)| split(&key[prefix.len()..]));
        out.extend_from_slice(&start.to_le_bytes());
        out.extend_from_slice(&(parts.len() as u32).to_le_bytes());
        codec::put_string(out, prefix);
        out.extend(parts.clone().flat_map(|(head, _)| head.to_le_bytes()));
        put_ends(out, parts.clone().map(|(_, tail)| tail.len() as u32));
        put_ends(out, self.children.iter().map(|&(_, size)| size));
        out.extend(parts.flat_map(|(_, tail)| tail));
        codec::append_checksum(out, block_start);
        self.children.swap_remove(0).0
    }

    fn prefix(&self) -> &[u8] {
        match self.children.get(1).zip(self.children.last()) {
            Some(((first, _), (last, _))) => &first[..compare(first, last).0],
            None => &[],
        }
    }
}

fn put_ends(out: &mut Vec<u8>, sizes: impl Iterator<Item = u32>) {
    let mut end = 0;
    for size in sizes {
        end += size;
        out.extend_from_slice(&end.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_agrees_with_a_plain_one_and_survives_nonsense() {
        let rng = &mut forestall_testing::random();
        let random_key = |rng: &mut fastrand::Rng, prefix: usize| -> Vec<u8> {
            let rest: Vec<_> = (0..rng.usize(..7)).map(|_| rng.u8(..3)).collect();
            [vec![1; prefix], rest].concat()
        };
        for _ in 0..300 {
            let prefix = rng.usize(..3);
            let mut keys: Vec<_> = (0..rng.usize(1..40)).map(|_| random_key(rng, prefix)).collect();
            keys.sort();
            keys.dedup();
            let mut builder = IndexBuilder::default();
            let mut bytes = Vec::new();
            keys.iter().for_each(|key| builder.add(key.clone(), 10));
            assert_eq!(builder.finish(500, &mut bytes), keys[0]);

            for _ in 0..30 {
                let key = random_key(rng, prefix / 2);
                let slot = keys[1..].partition_point(|separator| *separator <= key);
                let index = Index::parse(codec::verify_checksum(&bytes).unwrap()).unwrap();
                assert_eq!(index.slot_for(&key), Ok(slot));
                let expected = Extent { offset: 500 + 10 * slot as u64, size: 10 };
                assert_eq!(index.child(slot, 1000), Ok(expected));

                let mut garbled = bytes.clone();
                garbled[rng.usize(..bytes.len())] = rng.u8(..);
                let found = Index::parse(&garbled).and_then(|i| i.child(i.slot_for(&key)?, 1000));
                assert!(found.ok().is_none_or(|child| child.offset + child.size <= 1000));
            }
        }
    }
}
