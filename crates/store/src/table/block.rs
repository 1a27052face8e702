//! A sorted, checksummed run of entries: the unit that is read and cached.
//!
//! Each key is stored as what it adds to the one before, except at a *restart*, where it is whole.
//! A search bisects the restarts and walks on from one. In an index every entry is a restart.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::codec::{self, CHECKSUM_BYTES, Decoder, Malformed, compare};
use crate::cursor::{Direction, Entry};

const WORD_BYTES: usize = size_of::<u32>();

/// A block whose checksum was right. It has at least one restart.
#[derive(Clone)]
pub(crate) struct Block {
    bytes: Arc<[u8]>,
    entries_end: u32,
    restarts: u32,
}

/// An entry as it is stored.
struct Stored<'a> {
    shared: usize,
    suffix: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Stored<'a> {
    #[inline]
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            shared: decoder.length()?,
            suffix: decoder.string()?,
            value: decoder.optional()?,
        })
    }
}

impl Block {
    #[inline]
    pub(super) fn parse(bytes: Arc<[u8]>) -> Result<Self, Malformed> {
        let (body, restarts) = codec::unseal(&bytes)?.split_last_chunk().ok_or(Malformed)?;
        let restarts = u32::from_le_bytes(*restarts);
        let entries_end = (body.len() as u64).checked_sub(u64::from(restarts) * WORD_BYTES as u64);
        match entries_end.map(u32::try_from) {
            Some(Ok(entries_end @ 1..)) if restarts > 0 => {
                Ok(Self { bytes, entries_end, restarts })
            }
            _ => Err(Malformed),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub(super) fn restarts(&self) -> usize {
        self.restarts as usize
    }

    /// The entry for `key`: `Some(None)` is a tombstone.
    #[inline]
    pub(super) fn find(&self, key: &[u8]) -> Result<Option<Option<&[u8]>>, Malformed> {
        let mut decoder = self.decoder_at(self.restart_offset(self.restart_for(key)?))?;
        // How much of `key` the last entry matched. No key has to be put together: one that shares
        // more than this with the last entry differs from `key` where that did, and is less too.
        let mut matched = 0;
        while !decoder.0.is_empty() {
            let entry = Stored::decode(&mut decoder)?;
            if entry.shared <= matched {
                match compare(entry.suffix, &key[entry.shared..]) {
                    (more, Ordering::Less) => matched = entry.shared + more,
                    (_, Ordering::Equal) => return Ok(Some(entry.value)),
                    (_, Ordering::Greater) => break,
                }
            }
        }
        Ok(None)
    }

    /// The last restart whose key is not greater than `key`, or else the first.
    #[inline]
    pub(super) fn restart_for(&self, key: &[u8]) -> Result<usize, Malformed> {
        let (mut low, mut count) = (0, self.restarts());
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
    pub(super) fn restart_entry(&self, restart: usize) -> Result<Entry<'_>, Malformed> {
        let stored = Stored::decode(&mut self.decoder_at(self.restart_offset(restart))?)?;
        Ok(Entry { key: stored.suffix, value: stored.value })
    }

    #[inline]
    fn restart_offsets(&self) -> &[[u8; WORD_BYTES]] {
        let end = self.bytes.len() - CHECKSUM_BYTES - WORD_BYTES;
        self.bytes[self.entries_end as usize..end].as_chunks().0
    }

    #[inline]
    fn restart_offset(&self, restart: usize) -> usize {
        u32::from_le_bytes(self.restart_offsets()[restart]) as usize
    }

    #[inline]
    fn decoder_at(&self, offset: usize) -> Result<Decoder<'_>, Malformed> {
        self.bytes.get(offset..self.entries_end as usize).map(Decoder).ok_or(Malformed)
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({} bytes)", self.bytes.len())
    }
}

/// A place in a block: on an entry, or off either end.
#[derive(Debug)]
pub(super) struct BlockCursor {
    block: Block,
    /// The bytes of the current entry. Empty off the ends.
    at: Range<usize>,
    key: Vec<u8>,
    /// The value is the end of the entry.
    value_bytes: Option<usize>,
}

impl BlockCursor {
    pub(super) fn new(block: Block) -> Self {
        Self { block, at: 0..0, key: Vec::new(), value_bytes: None }
    }

    /// Changes to another block, one step in `direction` short of its entries.
    pub(super) fn enter(&mut self, block: Block, direction: Direction) {
        let edge = if direction == Direction::Forward { 0 } else { block.entries_end as usize };
        (self.block, self.at) = (block, edge..edge);
        self.key.clear();
    }

    #[inline]
    pub(super) fn entry(&self) -> Option<Entry<'_>> {
        let value = |count| &self.block.bytes[self.at.end - count..self.at.end];
        (!self.at.is_empty()).then(|| Entry { key: &self.key, value: self.value_bytes.map(value) })
    }

    /// Moves to the first entry whose key is not less than `key`.
    pub(super) fn seek(&mut self, key: &[u8]) -> Result<(), Malformed> {
        let restart = if key.is_empty() { 0 } else { self.block.restart_for(key)? };
        self.restart(restart)?;
        while self.entry().is_some_and(|entry| entry.key < key) {
            self.next()?;
        }
        Ok(())
    }

    /// Moves on, and says whether that led to an entry.
    #[inline]
    pub(super) fn next(&mut self) -> Result<bool, Malformed> {
        let mut decoder = self.block.decoder_at(self.at.end)?;
        self.at.start = self.at.end;
        if decoder.0.is_empty() {
            return Ok(false);
        }
        let stored = Stored::decode(&mut decoder)?;
        if stored.shared > self.key.len() {
            return Err(Malformed);
        }
        self.key.truncate(stored.shared);
        self.key.extend_from_slice(stored.suffix);
        self.value_bytes = stored.value.map(<[u8]>::len);
        self.at.end = self.block.entries_end as usize - decoder.0.len();
        Ok(true)
    }

    /// Moves back if there is an entry before this one, and says whether there was.
    pub(super) fn previous(&mut self) -> Result<bool, Malformed> {
        let target = self.at.start;
        let is_before = |offset: &[u8; 4]| (u32::from_le_bytes(*offset) as usize) < target;
        let before = self.block.restart_offsets().partition_point(is_before);
        let Some(restart) = before.checked_sub(1) else { return Ok(false) };
        self.restart(restart)?;
        while self.at.end < target {
            self.next()?;
        }
        if self.at.end == target && self.at.start < target { Ok(true) } else { Err(Malformed) }
    }

    fn restart(&mut self, restart: usize) -> Result<(), Malformed> {
        self.key.clear();
        self.at.end = self.block.restart_offset(restart);
        self.next().map(drop)
    }
}

#[derive(Debug)]
pub(super) struct BlockBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    restart_every: usize,
    entries: usize,
}

impl BlockBuilder {
    pub(super) fn new(restart_every: usize) -> Self {
        Self { bytes: Vec::new(), restarts: Vec::new(), restart_every, entries: 0 }
    }

    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    pub(super) fn size(&self) -> u64 {
        (self.bytes.len() + (self.restarts.len() + 1) * WORD_BYTES + CHECKSUM_BYTES) as u64
    }

    /// Adds an entry whose key has `shared` bytes in common with the last one, and follows it.
    #[inline]
    pub(super) fn add(&mut self, entry: Entry<'_>, mut shared: usize) {
        if self.entries == self.restarts.len() * self.restart_every {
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
        codec::seal(out, start);
        self.entries = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nonsense_under_a_right_checksum_is_an_error_and_never_a_panic() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut builder, mut sound) = (BlockBuilder::new(3), Vec::new());
        for n in 0..10 {
            builder.add(Entry { key: &[1, n], value: (n != 4).then_some(b"value") }, 1);
        }
        builder.finish(&mut sound);

        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = sound[..sound.len() - CHECKSUM_BYTES].to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                bytes[at] = if rng.bool() { rng.u8(..) } else { rng.u8(..4) };
            }
            codec::seal(&mut bytes, 0);
            let key = [1, rng.u8(..11)];
            let read = |block: Block| {
                block.find(&key)?;
                let mut cursor = BlockCursor::new(block);
                cursor.seek(&key)?;
                while cursor.next()? {}
                while cursor.previous()? {
                    assert!(cursor.entry().is_some());
                }
                Ok(())
            };
            refused += usize::from(Block::parse(bytes.into()).and_then(read).is_err());
        }
        assert!(refused > 1000);
    }
}
