//! Sums values by key, exactly, in bounded memory.
//!
//! Each worker has groups of its own, parted by the key's hash. When they outgrow their budget,
//! they are written out and start afresh. At the end the workers take one part at a time, and add
//! up its pieces from everybody. A part that is itself too large is parted again by other bits.

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem};

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::Error;
use super::spill::{Extent, Spill};
use crate::cores::on_each;

pub(super) const PARTS: usize = 256;
/// Parts are chosen by the hash's bits from here up. The hash table uses the lowest and highest.
const FIRST_PART_BIT: u32 = 24;
const LAST_PART_BIT: u32 = 48;
/// With less, the empty tables alone would fill the budget.
const BUDGET_BYTES_MIN: usize = 512 << 10;

/// A value that can be added up in any order. Its default adds nothing.
pub(super) trait Sum: Copy + Default + Send {
    fn add(&mut self, other: &Self);

    /// All of it, for writing out and reading back.
    fn numbers(&mut self) -> impl IntoIterator<Item = &mut u64>;
}

impl Sum for u64 {
    fn add(&mut self, other: &Self) {
        *self += other;
    }

    fn numbers(&mut self) -> impl IntoIterator<Item = &mut u64> {
        [self]
    }
}

/// What all the groups of one analysis share.
#[derive(Debug)]
pub(super) struct Room {
    pub(super) folder: PathBuf,
    /// Seeded at random, since clients choose the keys.
    hasher: RandomState,
    pub(super) spilled_bytes: AtomicU64,
}

/// One worker's sums.
pub(super) struct Groups<'a, S> {
    room: &'a Room,
    tables: Vec<Table<S>>,
    bytes: usize,
    budget: usize,
    part_bit: u32,
    spill: Option<Spill>,
    extents: Vec<Vec<Extent>>,
}

#[derive(Default)]
struct Table<S> {
    index: HashTable<u32>,
    entries: Vec<Entry<S>>,
    keys: Vec<u8>,
}

struct Entry<S> {
    hash: u64,
    key_start: usize,
    key_end: usize,
    sum: S,
}

/// Everybody's pieces of one part.
#[derive(Default)]
struct Part<S> {
    tables: Vec<Table<S>>,
    extents: Vec<Extent>,
}

impl Room {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, hasher: RandomState::default(), spilled_bytes: AtomicU64::new(0) }
    }

    fn blame(&self, error: io::Error) -> Error {
        Error::Spill { folder: self.folder.clone(), error }
    }
}

impl<'a, S: Sum> Groups<'a, S> {
    pub(super) fn new(room: &'a Room, budget: usize) -> Self {
        Self {
            room,
            tables: (0..PARTS).map(|_| Table::default()).collect(),
            bytes: 0,
            budget: budget.max(BUDGET_BYTES_MIN),
            part_bit: FIRST_PART_BIT,
            spill: None,
            extents: vec![Vec::new(); PARTS],
        }
    }

    #[inline]
    pub(super) fn add(&mut self, key: &[u8], sum: &S) -> Result<(), Error> {
        let hash = self.room.hasher.hash_one(key);
        self.bytes += self.tables[(hash >> self.part_bit) as usize % PARTS].add(hash, key, sum);
        if self.bytes > self.budget { self.write_out() } else { Ok(()) }
    }

    #[cold]
    fn write_out(&mut self) -> Result<(), Error> {
        let room = self.room;
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill::new(&room.folder).map_err(|error| room.blame(error))?),
        };
        for (table, extents) in self.tables.iter_mut().zip(&mut self.extents) {
            let table = mem::take(table);
            if !table.entries.is_empty() {
                let extent = spill.write(table.iter()).map_err(|error| room.blame(error))?;
                room.spilled_bytes.fetch_add(extent.len(), Ordering::Relaxed);
                extents.push(extent);
            }
        }
        self.bytes = 0;
        Ok(())
    }

    /// Shows each key and its whole sum to one of the workers, each of which may use `budget`
    /// bytes more. Counts the parts in `done`.
    pub(super) fn visit<W: Send>(
        all: Vec<Self>,
        budget: usize,
        workers: &mut [W],
        done: &AtomicU64,
        visit: impl Fn(&mut W, &[u8], &S) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let Some(room) = all.first().map(|groups| groups.room) else { return Ok(()) };
        let parts = Mutex::new(Self::into_parts(all));
        on_each(workers, |worker| {
            loop {
                let Some(part) = parts.lock().pop() else { return Ok(()) };
                let mut visit = |key: &[u8], sum: &S| visit(worker, key, sum);
                let result = part.add_up(room, budget, FIRST_PART_BIT, &mut visit);
                result.inspect_err(|_| parts.lock().clear())?;
                done.fetch_add(1, Ordering::Relaxed);
            }
        })
    }

    fn into_parts(all: impl IntoIterator<Item = Self>) -> Vec<Part<S>> {
        let mut parts: Vec<Part<S>> = (0..PARTS).map(|_| Part::default()).collect();
        for Self { tables, extents, .. } in all {
            for ((part, table), extents) in parts.iter_mut().zip(tables).zip(extents) {
                part.tables.push(table);
                part.extents.extend(extents);
            }
        }
        parts
    }
}

impl<S: Sum> Part<S> {
    fn add_up(
        mut self,
        room: &Room,
        budget: usize,
        part_bit: u32,
        visit: &mut impl FnMut(&[u8], &S) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut whole = self.tables.pop().unwrap_or_default();
        let mut finer: Option<Groups<'_, S>> = None;
        let mut add = |key: &[u8], sum: &S| {
            if let Some(finer) = &mut finer {
                return finer.add(key, sum);
            }
            let has_grown = whole.add(room.hasher.hash_one(key), key, sum) > 0;
            let is_large = whole.bytes() > budget.max(BUDGET_BYTES_MIN) / 2;
            if has_grown && is_large && part_bit < LAST_PART_BIT {
                let part_bit = part_bit + PARTS.ilog2();
                let finer = finer.insert(Groups { part_bit, ..Groups::new(room, budget / 2) });
                mem::take(&mut whole).iter().try_for_each(|(key, sum)| finer.add(key, sum))?;
            }
            Ok(())
        };
        for table in self.tables {
            table.iter().try_for_each(|(key, sum)| add(key, sum))?;
        }
        for extent in self.extents {
            extent.read(&mut add).map_err(|error| room.blame(error))??;
        }
        let Some(finer) = finer else {
            return whole.iter().try_for_each(|(key, sum)| visit(key, sum));
        };
        let part_bit = finer.part_bit;
        let mut parts = Groups::into_parts([finer]).into_iter();
        parts.try_for_each(|part| part.add_up(room, budget, part_bit, visit))
    }
}

impl<S: Sum> Table<S> {
    /// Returns how many bytes the table grew by.
    #[inline]
    fn add(&mut self, hash: u64, key: &[u8], sum: &S) -> usize {
        let Self { index, entries, keys } = self;
        let is_key = |&at: &u32| {
            let entry = &entries[at as usize];
            entry.hash == hash && keys[entry.key_start..entry.key_end] == *key
        };
        if let Some(&at) = index.find(hash, is_key) {
            entries[at as usize].sum.add(sum);
            return 0;
        }
        let before = self.bytes();
        let Self { index, entries, keys } = self;
        index.insert_unique(hash, entries.len() as u32, |&at| entries[at as usize].hash);
        let key_start = keys.len();
        keys.extend_from_slice(key);
        entries.push(Entry { hash, key_start, key_end: keys.len(), sum: *sum });
        self.bytes() - before
    }

    fn bytes(&self) -> usize {
        self.index.allocation_size()
            + self.entries.capacity() * size_of::<Entry<S>>()
            + self.keys.capacity()
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &S)> {
        self.entries.iter().map(|entry| (&self.keys[entry.key_start..entry.key_end], &entry.sum))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn sums_are_exact_even_when_one_part_outgrows_the_budget() {
        let folder = tempfile::tempdir().unwrap();
        let room = Room::new(folder.path().to_owned());
        let is_in_first_part = |key: &Vec<u8>| {
            ((room.hasher.hash_one(&key[..]) >> FIRST_PART_BIT) as usize).is_multiple_of(PARTS)
        };
        let key = |number: u32| [&number.to_le_bytes()[..], &[b'x'; 2000]].concat();
        let keys: Vec<_> = (0..).map(key).filter(is_in_first_part).take(400).collect();
        let mut all = vec![Groups::new(&room, 0), Groups::new(&room, 0)];
        for round in 0..3 {
            for (count, key) in (0..).zip(&keys) {
                all[round % 2].add(key, &count).unwrap();
            }
        }
        let spilled_at_first = room.spilled_bytes.load(Ordering::Relaxed);

        let mut seen = [HashMap::new()];
        let note = |seen: &mut HashMap<_, _>, key: &[u8], sum: &u64| {
            assert_eq!(seen.insert(key.to_vec(), *sum), None);
            Ok(())
        };
        Groups::visit(all, 0, &mut seen, &AtomicU64::new(0), note).unwrap();
        assert!(seen[0] == keys.into_iter().zip((0..).step_by(3)).collect());
        assert!(spilled_at_first > 0);
        assert!(room.spilled_bytes.load(Ordering::Relaxed) > spilled_at_first);
    }
}
