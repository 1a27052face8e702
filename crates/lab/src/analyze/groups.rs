//! Sums values by key, exactly, in bounded memory.
//!
//! One large hash table would miss the processor's caches on every key, which took most of the
//! time. So a worker only appends each value to one of many parts, chosen by the key's hash. At
//! the end the workers take one part at a time, and add up everybody's records of it in a table
//! that is small and reused. A part that is still too large is parted again by other bits.
//!
//! The keys that come first, most of which are popular, are added up at once in a small table.
//! A part that has grown much is added up early, so that memory follows the keys and not the
//! values. Past the budget, all parts are written out and start afresh.

use std::hash::{BuildHasher, Hasher};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem};

use foldhash::quality::RandomState;
use parking_lot::Mutex;

use super::Error;
use super::records::{self, Records};
use super::spill::{Chain, Spill};
use super::table::{Sum, Table};
use forestall_logs::threads::on_each;

/// Each part takes a few lines of the processor's cache while values are added. So a small log gets
/// few parts, and a large one enough that a part's table still fits there.
pub(super) const PARTS_MAX: usize = 1024;
const PARTS_MIN: usize = 128;
const TEXT_BYTES_A_PART: u64 = 2 << 20;
/// Parts are chosen by the hash's bits from here up. The table uses the lowest and the highest.
const FIRST_PART_BIT: u32 = 24;
const LAST_PART_BIT: u32 = 44;
const BUDGET_BYTES_MIN: usize = 2 << 20;
/// The small table's keys and bytes. It starts afresh now and then, since popularity fades.
const POPULAR_KEYS: usize = 1 << 11;
const POPULAR_BYTES: usize = 384 << 10;
const POPULAR_MISSES_MAX: usize = 1 << 19;
/// A part is first added up early at its share of this, and then whenever it has grown so many times.
const EARLY_BYTES: usize = 64 << 20;
const EARLY_GROWTH: usize = 4;

/// What all the groups of one analysis share.
#[derive(Debug)]
pub(super) struct Room {
    folder: PathBuf,
    /// A power of two.
    parts: usize,
    /// Seeded at random, since clients choose the keys.
    hasher: RandomState,
    pub(super) spilled_bytes: AtomicU64,
}

/// One worker's values.
pub(super) struct Groups<'a, S> {
    room: &'a Room,
    popular: Table<S>,
    misses: usize,
    pieces: Vec<Piece>,
    /// For adding up early.
    table: Table<S>,
    /// In the pieces' records.
    bytes: usize,
    budget: usize,
    part_bit: u32,
    spill: Option<Spill>,
}

/// One worker's records of a part.
#[derive(Default)]
struct Piece {
    records: Records,
    on_disk: Option<Chain>,
    /// What the records took when they were last added up.
    added_up_bytes: usize,
}

/// Everybody's.
#[derive(Default)]
struct Part(Vec<Piece>);

impl Room {
    /// For about `text_bytes` of logs, if that is known.
    pub(super) fn new(folder: PathBuf, text_bytes: Option<u64>) -> Self {
        let parts = text_bytes.unwrap_or(u64::MAX) / TEXT_BYTES_A_PART;
        let parts = (parts.clamp(PARTS_MIN as u64, PARTS_MAX as u64) as usize).next_power_of_two();
        Self { folder, parts, hasher: RandomState::default(), spilled_bytes: AtomicU64::new(0) }
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }

    fn blame(&self, error: io::Error) -> Error {
        Error::Spill { folder: self.folder.clone(), error }
    }
}

impl<'a, S: Sum> Groups<'a, S> {
    pub(super) fn new(room: &'a Room, budget: usize) -> Self {
        Self {
            room,
            popular: Table::default(),
            misses: 0,
            pieces: (0..room.parts).map(|_| Piece::default()).collect(),
            table: Table::default(),
            bytes: 0,
            budget: budget.max(BUDGET_BYTES_MIN),
            part_bit: FIRST_PART_BIT,
            spill: None,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, key: &[u8], sum: &S) -> Result<(), Error> {
        let hash = self.room.hash(key);
        if self.popular.add_if_present(hash, key, sum) {
            return Ok(());
        }
        if self.popular.len() < POPULAR_KEYS && self.popular.bytes() < POPULAR_BYTES {
            self.popular.insert(hash, key, sum);
            return Ok(());
        }
        self.misses += 1;
        if self.misses == POPULAR_MISSES_MAX {
            self.empty_popular()?;
        }
        self.append(hash, key, sum)
    }

    fn empty_popular(&mut self) -> Result<(), Error> {
        self.misses = 0;
        let popular = mem::take(&mut self.popular);
        popular.iter().try_for_each(|(key, sum)| self.append(self.room.hash(key), key, sum))
    }

    #[inline]
    fn append(&mut self, hash: u64, key: &[u8], sum: &S) -> Result<(), Error> {
        let index = (hash >> self.part_bit) as usize & (self.pieces.len() - 1);
        match self.pieces[index].records.push(key, sum) {
            0 => Ok(()),
            bytes => self.keep_budget(index, bytes),
        }
    }

    /// Follows a piece's growth by so many bytes.
    fn keep_budget(&mut self, index: usize, bytes: usize) -> Result<(), Error> {
        let piece = &mut self.pieces[index];
        let (size, least) =
            (piece.records.bytes(), EARLY_BYTES.min(self.budget / 2) / self.room.parts);
        self.bytes += bytes;
        if size > least.max(piece.added_up_bytes * EARLY_GROWTH) && size < self.budget / 16 {
            piece.add_up_early(self.room, &mut self.table);
            self.bytes = self.bytes - size + piece.records.bytes();
        }
        if self.bytes + self.table.bytes() > self.budget { self.write_out() } else { Ok(()) }
    }

    fn write_out(&mut self) -> Result<(), Error> {
        let room = self.room;
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill::new(&room.folder).map_err(|error| room.blame(error))?),
        };
        for piece in &mut self.pieces {
            let blocks = mem::take(&mut piece.records).into_blocks();
            spill.write(blocks, &mut piece.on_disk).map_err(|error| room.blame(error))?;
            // If adding up early did not pay, wait a few rounds before trying it again.
            piece.added_up_bytes = piece.added_up_bytes / 5 * 4;
        }
        self.bytes = 0;
        self.table = Table::default();
        Ok(())
    }

    /// Ends the adding, and returns how many bytes stay in memory: none, once any are on disk.
    pub(super) fn close(&mut self) -> Result<usize, Error> {
        self.empty_popular()?;
        if self.spill.is_some() {
            self.write_out()?;
        }
        if let Some(spill) = self.spill.take() {
            let len = spill.finish().map_err(|error| self.room.blame(error))?;
            self.room.spilled_bytes.fetch_add(len, Ordering::Relaxed);
        }
        self.table = Table::default();
        Ok(self.bytes)
    }

    /// Shows each key and its whole sum to one of the workers, each of which may use `budget`
    /// bytes more. Counts up to [`PARTS_MAX`] in `done`.
    pub(super) fn visit<W: Send>(
        all: Vec<Self>,
        budget: usize,
        workers: &mut [W],
        done: &AtomicU64,
        visit: impl Fn(&mut W, &[u8], &S) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let Some(room) = all.first().map(|groups| groups.room) else { return Ok(()) };
        let (parts, budget) =
            (Mutex::new(Self::into_parts(room, all)?), budget.max(BUDGET_BYTES_MIN));
        on_each(workers, |worker| {
            let mut table = Table::default();
            loop {
                let Some(part) = parts.lock().pop() else { return Ok(()) };
                let mut visit = |key: &[u8], sum: &S| visit(worker, key, sum);
                let result = part.add_up(room, &mut table, budget, FIRST_PART_BIT, &mut visit);
                result.inspect_err(|_| parts.lock().clear())?;
                done.fetch_add((PARTS_MAX / room.parts) as u64, Ordering::Relaxed);
            }
        })
    }

    fn into_parts(room: &Room, all: impl IntoIterator<Item = Self>) -> Result<Vec<Part>, Error> {
        let mut joined: Vec<_> = (0..room.parts).map(|_| Part::default()).collect();
        for mut groups in all {
            groups.close()?;
            joined.iter_mut().zip(groups.pieces).for_each(|(part, piece)| part.0.push(piece));
        }
        Ok(joined)
    }
}

impl Piece {
    /// Leaves one record in memory for each key.
    fn add_up_early<S: Sum>(&mut self, room: &Room, table: &mut Table<S>) {
        for block in mem::take(&mut self.records).into_blocks() {
            records::read(&block).for_each(|(key, sum)| table.add(room.hash(key), key, &sum));
        }
        table.iter().for_each(|(key, sum)| _ = self.records.push(key, sum));
        self.added_up_bytes = self.records.bytes();
        table.clear();
    }

    fn into_blocks(self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        self.records.into_blocks().map(Ok).chain(self.on_disk.into_iter().flatten())
    }
}

impl Part {
    fn add_up<S: Sum>(
        self,
        room: &Room,
        table: &mut Table<S>,
        budget: usize,
        part_bit: u32,
        visit: &mut impl FnMut(&[u8], &S) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut finer: Option<Groups<'_, S>> = None;
        for block in self.0.into_iter().flat_map(Piece::into_blocks) {
            let block = block.map_err(|error| room.blame(error))?;
            if let Some(finer) = &mut finer {
                records::read(&block).try_for_each(|(key, sum)| finer.add(key, &sum))?;
                continue;
            }
            records::read(&block).for_each(|(key, sum)| table.add(room.hash(key), key, &sum));
            if table.bytes() > budget && part_bit < LAST_PART_BIT {
                let part_bit = part_bit + room.parts.ilog2();
                let finer = finer.insert(Groups { part_bit, ..Groups::new(room, budget / 2) });
                mem::take(table).iter().try_for_each(|(key, sum)| finer.add(key, sum))?;
            }
        }
        let Some(finer) = finer else {
            table.iter().try_for_each(|(key, sum)| visit(key, sum))?;
            table.clear();
            return Ok(());
        };
        let part_bit = finer.part_bit;
        let mut parts = Groups::into_parts(room, [finer])?.into_iter();
        parts.try_for_each(|part| part.add_up(room, table, budget, part_bit, visit))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn sums(all: Vec<Groups<'_, u64>>) -> HashMap<Vec<u8>, u64> {
        let mut seen = [HashMap::new()];
        let note = |seen: &mut HashMap<_, _>, key: &[u8], sum: &u64| {
            assert_eq!(seen.insert(key.to_vec(), *sum), None);
            Ok(())
        };
        Groups::visit(all, 0, &mut seen, &AtomicU64::new(0), note).unwrap();
        mem::take(&mut seen[0])
    }

    #[test]
    fn sums_are_exact_even_when_one_part_outgrows_the_budget() {
        let folder = tempfile::tempdir().unwrap();
        let room = Room::new(folder.path().to_owned(), None);
        let is_in_first_part =
            |key: &Vec<u8>| ((room.hash(key) >> FIRST_PART_BIT) as usize).is_multiple_of(PARTS_MAX);
        let key = |number: u32| [&number.to_le_bytes()[..], &[b'x'; 4000]].concat();
        let keys: Vec<_> = (0..).map(key).filter(is_in_first_part).take(800).collect();
        let mut all = vec![Groups::new(&room, 0), Groups::new(&room, 0)];
        for round in 0..3 {
            for (count, key) in (0..).zip(&keys) {
                all[round % 2].add(key, &count).unwrap();
            }
        }
        all.iter_mut().for_each(|groups| _ = groups.close().unwrap());
        let spilled_at_first = room.spilled_bytes.load(Ordering::Relaxed);

        assert!(sums(all) == keys.into_iter().zip((0..).step_by(3)).collect());
        assert!(spilled_at_first > 0);
        assert!(room.spilled_bytes.load(Ordering::Relaxed) > spilled_at_first);
    }

    #[test]
    fn many_values_of_few_keys_need_no_disk() {
        let room = Room::new("/nonexistent".into(), None);
        let mut groups = Groups::new(&room, 4 << 20);
        for index in 0..600_000u64 {
            groups.add(&(index % 5_000).to_le_bytes(), &(1 << 40)).unwrap();
        }
        let sums = sums(vec![groups]);
        assert!(sums.len() == 5_000 && sums.values().all(|&sum| sum == 120 << 40));
    }
}
