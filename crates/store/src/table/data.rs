//! A data block: sorted entries.
//!
//! Each key is stored as what it adds to the one before, except at a *restart*, where it is whole.
//! A search bisects the restarts and walks on from one.

use std::cmp::Ordering;
use std::ops::Range;

use super::Block;
use crate::codec::{self, CHECKSUM_BYTES, Decoder, Malformed, compare};
use crate::cursor::{Direction, Entry};

const WORD_BYTES: usize = size_of::<u32>();

/// A lookup walks half this many entries; a restart costs four bytes and the shared prefix.
const RESTART_EVERY: usize = 8;

/// A data block with at least one restart.
#[derive(Debug)]
pub(super) struct DataBlock {
    block: Block,
    entries_end: usize,
}

/// What a block holds for a key.
pub(super) enum Found<'a> {
    Value(&'a [u8]),
    Tombstone,
    Nothing,
}

/// An entry as it is stored.
struct EncodedEntry<'a> {
    shared: usize,
    suffix: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> EncodedEntry<'a> {
    #[inline(always)]
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            shared: decoder.length()?,
            suffix: decoder.string()?,
            value: decoder.optional()?,
        })
    }
}

impl DataBlock {
    #[inline]
    pub(super) fn parse(block: Block) -> Result<Self, Malformed> {
        let (rest, restarts) = block.body().split_last_chunk().ok_or(Malformed)?;
        let restart_bytes = (u32::from_le_bytes(*restarts) as usize).saturating_mul(WORD_BYTES);
        match rest.len().checked_sub(restart_bytes) {
            Some(entries_end @ 1..) if restart_bytes > 0 => Ok(Self { block, entries_end }),
            _ => Err(Malformed),
        }
    }

    /// Searches the block for `key`.
    #[inline]
    pub(super) fn find(&self, key: &[u8]) -> Result<Found<'_>, Malformed> {
        let mut decoder = self.decoder_at(self.restart_offset(self.restart_for(key)?))?;
        // How much of `key` the last entry matched. No key has to be put together: one that shares
        // more than this with the last entry differs from `key` where that did, and is less too.
        let mut matched = 0;
        while !decoder.0.is_empty() {
            let entry = EncodedEntry::decode(&mut decoder)?;
            if entry.shared <= matched {
                match compare(entry.suffix, &key[entry.shared..]) {
                    (more, Ordering::Less) => matched = entry.shared + more,
                    (_, Ordering::Equal) => {
                        return Ok(entry.value.map_or(Found::Tombstone, Found::Value));
                    }
                    (_, Ordering::Greater) => break,
                }
            }
        }
        Ok(Found::Nothing)
    }

    /// Checks that the restarts are in order from the first entry on, each on a whole key. A scan
    /// that goes forward never looks at them.
    pub(super) fn verify(&self) -> Result<(), Malformed> {
        let restarts = 0..self.restart_offsets().len();
        let mut restarts = restarts.map(|restart| self.restart_offset(restart)).peekable();
        let mut decoder = self.decoder_at(0)?;
        while let [first, ..] = *decoder.0 {
            let offset = self.entries_end - decoder.0.len();
            let is_restart = restarts.next_if_eq(&offset).is_some();
            if is_restart && first != 0 || !is_restart && offset == 0 {
                return Err(Malformed);
            }
            EncodedEntry::decode(&mut decoder)?;
        }
        if restarts.next().is_some() { Err(Malformed) } else { Ok(()) }
    }

    /// The last restart whose key is not greater than `key`, or else the first.
    #[inline]
    fn restart_for(&self, key: &[u8]) -> Result<usize, Malformed> {
        let mut low = 0;
        let mut count = self.restart_offsets().len();
        while count > 1 {
            let half = count / 2;
            let mut decoder = self.decoder_at(self.restart_offset(low + half) + 1)?;
            let is_past = compare(decoder.string()?, key).1.is_gt();
            low = std::hint::select_unpredictable(is_past, low, low + half);
            count -= half;
        }
        Ok(low)
    }

    #[inline]
    fn restart_offsets(&self) -> &[[u8; WORD_BYTES]] {
        let body = self.block.body();
        body[self.entries_end..body.len() - WORD_BYTES].as_chunks().0
    }

    #[inline]
    fn restart_offset(&self, restart: usize) -> usize {
        u32::from_le_bytes(self.restart_offsets()[restart]) as usize
    }

    #[inline]
    fn decoder_at(&self, offset: usize) -> Result<Decoder<'_>, Malformed> {
        self.block.body().get(offset..self.entries_end).map(Decoder).ok_or(Malformed)
    }
}

/// A position in a block: on an entry, or off either end.
#[derive(Debug)]
pub(super) struct DataCursor {
    data: DataBlock,
    /// The bytes of the current entry. Empty off the ends.
    at: Range<usize>,
    key: Vec<u8>,
    /// The value is the end of the entry.
    value_bytes: Option<usize>,
}

impl DataCursor {
    pub(super) fn new(data: DataBlock) -> Self {
        Self { data, at: 0..0, key: Vec::new(), value_bytes: None }
    }

    /// Changes to another block, one step in `direction` short of its entries.
    pub(super) fn enter(&mut self, data: DataBlock, direction: Direction) {
        let edge = if direction == Direction::Forward { 0 } else { data.entries_end };
        self.data = data;
        self.at = edge..edge;
        self.key.clear();
    }

    #[inline]
    pub(super) fn entry(&self) -> Option<Entry<'_>> {
        let value = |count| &self.data.block.body()[self.at.end - count..self.at.end];
        if self.at.is_empty() {
            None
        } else {
            Some(Entry { key: &self.key, value: self.value_bytes.map(value) })
        }
    }

    /// Moves to the first entry whose key is not less than `key`.
    pub(super) fn seek(&mut self, key: &[u8]) -> Result<(), Malformed> {
        let restart = if key.is_empty() { 0 } else { self.data.restart_for(key)? };
        self.restart(restart)?;
        while self.entry().is_some_and(|entry| entry.key < key) {
            self.next()?;
        }
        Ok(())
    }

    /// Moves on, and says whether that led to an entry.
    #[inline]
    pub(super) fn next(&mut self) -> Result<bool, Malformed> {
        let mut decoder = self.data.decoder_at(self.at.end)?;
        self.at.start = self.at.end;
        if decoder.0.is_empty() {
            return Ok(false);
        }
        let stored = EncodedEntry::decode(&mut decoder)?;
        if stored.shared > self.key.len() {
            return Err(Malformed);
        }
        self.key.truncate(stored.shared);
        self.key.extend_from_slice(stored.suffix);
        self.value_bytes = stored.value.map(<[u8]>::len);
        self.at.end = self.data.entries_end - decoder.0.len();
        Ok(true)
    }

    /// Moves back if there is an entry before this one, and says whether there was.
    pub(super) fn previous(&mut self) -> Result<bool, Malformed> {
        let target = self.at.start;
        let is_before = |offset: &[u8; 4]| (u32::from_le_bytes(*offset) as usize) < target;
        let before = self.data.restart_offsets().partition_point(is_before);
        let Some(restart) = before.checked_sub(1) else { return Ok(false) };
        self.restart(restart)?;
        while self.at.end < target {
            self.next()?;
        }
        if self.at.end == target && self.at.start < target { Ok(true) } else { Err(Malformed) }
    }

    fn restart(&mut self, restart: usize) -> Result<(), Malformed> {
        self.key.clear();
        self.at.end = self.data.restart_offset(restart);
        self.next().map(drop)
    }
}

#[derive(Debug, Default)]
pub(super) struct DataBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    entries: usize,
}

impl DataBuilder {
    pub(super) fn is_empty(&self) -> bool {
        self.entries == 0
    }

    pub(super) fn size(&self) -> u64 {
        (self.bytes.len() + (self.restarts.len() + 1) * WORD_BYTES + CHECKSUM_BYTES) as u64
    }

    /// Adds an entry whose key has `shared` bytes in common with the last one, and follows it.
    #[inline]
    pub(super) fn add(&mut self, entry: Entry<'_>, mut shared: usize) {
        if self.entries.is_multiple_of(RESTART_EVERY) {
            self.restarts.push(self.bytes.len() as u32);
            shared = 0;
        }
        self.entries += 1;
        codec::put_varint(&mut self.bytes, shared as u64);
        codec::put_string(&mut self.bytes, &entry.key[shared..]);
        codec::put_optional(&mut self.bytes, entry.value);
    }

    /// Appends the block to `out`, and starts an empty one.
    pub(super) fn finish(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        out.append(&mut self.bytes);
        let count = self.restarts.len() as u32;
        out.extend(self.restarts.drain(..).chain([count]).flat_map(u32::to_le_bytes));
        codec::append_checksum(out, start);
        self.entries = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_that_is_not_on_a_whole_key_fails_verification() {
        let mut builder = DataBuilder::default();
        let mut valid = Vec::new();
        (0..20).for_each(|n| builder.add(Entry { key: &[1, n], value: Some(b"\0\0") }, 1));
        builder.finish(&mut valid);
        valid.truncate(valid.len() - CHECKSUM_BYTES);
        for (restart, offset) in (0..3).flat_map(|restart| (0..=255).map(move |at| (restart, at))) {
            let mut bytes = valid.clone();
            bytes[valid.len() - (4 - restart) * WORD_BYTES] = offset;
            let is_valid = bytes == valid;
            codec::append_checksum(&mut bytes, 0);
            let data = Block::check(bytes.into()).and_then(DataBlock::parse).unwrap();
            assert_eq!(data.verify().is_ok(), is_valid, "restart {restart} at {offset}");
        }
    }

    #[test]
    fn nonsense_under_a_right_checksum_is_an_error_and_never_a_panic() {
        let mut rng = forestall_testing::random();
        let mut builder = DataBuilder::default();
        let mut valid = Vec::new();
        for n in 0..20 {
            builder
                .add(Entry { key: &[1, n], value: if n != 4 { Some(b"value") } else { None } }, 1);
        }
        builder.finish(&mut valid);

        let mut refused = 0;
        for _ in 0..5000 {
            let mut bytes = valid[..valid.len() - CHECKSUM_BYTES].to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                bytes[at] = if rng.bool() { rng.u8(..) } else { rng.u8(..4) };
            }
            codec::append_checksum(&mut bytes, 0);
            let key = [1, rng.u8(..21)];
            let read = |data: DataBlock| {
                data.find(&key)?;
                let mut cursor = DataCursor::new(data);
                cursor.seek(&key)?;
                while cursor.next()? {}
                while cursor.previous()? {
                    assert!(cursor.entry().is_some());
                }
                Ok(())
            };
            refused += usize::from(
                Block::check(bytes.into()).and_then(DataBlock::parse).and_then(read).is_err(),
            );
        }
        assert!(refused > 250);
    }
}
