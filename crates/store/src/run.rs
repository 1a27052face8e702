//! A sorted run: tables whose key ranges do not overlap, so that a lookup considers only one.

use std::sync::Arc;

use crate::Result;
use crate::cache::BlockCache;
use crate::codec::compare;
use crate::cursor::{Cursor, Direction, Entry, SeekStart};
use crate::lookup::LookupKey;
use crate::table::{Table, TableCursor};

#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// Names the run while the store is open. It is not stored.
    pub(crate) id: u64,
    /// Keys below this have been merged into another run, and their entries here do not count.
    /// That lets a merge give back its inputs a table at a time.
    pub(crate) floor: Arc<[u8]>,
    /// In key order, and never empty.
    pub(crate) tables: Arc<[Arc<Table>]>,
}

impl Run {
    /// A run with no floor, unless there are no tables.
    pub(crate) fn new(id: u64, tables: Vec<Arc<Table>>) -> Option<Self> {
        if tables.is_empty() {
            None
        } else {
            Some(Self { id, floor: Arc::default(), tables: tables.into() })
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.tables.iter().map(|table| table.size()).sum()
    }

    /// The only table that could hold `key`.
    #[inline]
    pub(crate) fn table_for(&self, key: &[u8]) -> &Table {
        &self.tables[self.slot_for(key)]
    }

    /// Whether `key` is in the range of `table`, one of this run's, and not below the floor.
    #[inline]
    pub(crate) fn covers(&self, table: &Table, key: &[u8]) -> bool {
        table.covers(key) && compare(&self.floor, key).1.is_le()
    }

    /// `false` only if the run has no entry for the key. Reads nothing.
    pub(crate) fn may_contain(&self, probe: LookupKey<'_>) -> bool {
        let table = self.table_for(probe.key);
        table.may_contain(probe.hash) && self.covers(table, probe.key)
    }

    /// What is left once every key below `floor` has been merged away.
    pub(crate) fn above(&self, floor: &Arc<[u8]>) -> Option<Self> {
        let floor = Arc::clone(floor.max(&self.floor));
        let left = self.tables.iter().filter(|table| table.summary.last_key[..] >= floor[..]);
        Some(Self { floor: Arc::clone(&floor), ..Self::new(self.id, left.cloned().collect())? })
    }

    pub(crate) fn cursor(
        &self,
        start: SeekStart<'_>,
        cache: Option<&Arc<BlockCache>>,
    ) -> Result<Box<dyn Cursor>> {
        let start = match start {
            SeekStart::From(key) => SeekStart::From(key.max(&self.floor)),
            below => below,
        };
        let slot = match start {
            SeekStart::From(key) | SeekStart::Below(Some(key)) => self.slot_for(key),
            SeekStart::Below(None) => self.tables.len() - 1,
        };
        let table = TableCursor::new(Arc::clone(&self.tables[slot]), start, cache.cloned())?;
        let run = self.clone();
        let cache = cache.cloned();
        let direction = start.direction();
        let mut cursor = RunCursor { run, cache, direction, slot, table: Some(table) };
        cursor.settle()?;
        Ok(Box::new(cursor))
    }

    /// The first table that ends at or after `key`, or else the last.
    #[inline]
    fn slot_for(&self, key: &[u8]) -> usize {
        let all_but_last = &self.tables[..self.tables.len() - 1];
        all_but_last.partition_point(|table| compare(&table.summary.last_key, key).1.is_lt())
    }
}

struct RunCursor {
    run: Run,
    cache: Option<Arc<BlockCache>>,
    direction: Direction,
    slot: usize,
    table: Option<TableCursor>,
}

impl RunCursor {
    /// Passes to the next table if this one is used up, and stops at the floor.
    #[inline]
    fn settle(&mut self) -> Result<()> {
        while self.table.as_ref().is_some_and(|table| table.entry().is_none()) {
            self.table = None;
            if let Some(slot) = self.direction.step(self.slot, self.run.tables.len()) {
                let start = match self.direction {
                    Direction::Forward => SeekStart::From(b""),
                    Direction::Backward => SeekStart::Below(None),
                };
                let table = Arc::clone(&self.run.tables[slot]);
                self.table = Some(TableCursor::new(table, start, self.cache.clone())?);
                self.slot = slot;
            }
        }
        if self.direction == Direction::Backward
            && self.entry().is_some_and(|entry| *entry.key < *self.run.floor)
        {
            self.table = None;
        }
        Ok(())
    }
}

impl Cursor for RunCursor {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        self.table.as_ref()?.entry()
    }

    fn advance(&mut self) -> Result<()> {
        self.table.as_mut().map_or(Ok(()), TableCursor::advance)?;
        self.settle()
    }
}
