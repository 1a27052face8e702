//! The memtables and runs that make up the store at one moment, and the path of a read.
//!
//! A view never changes; a flush or a merge publishes a new one. Tables therefore need no sequence
//! numbers: a reader that holds a view holds the files that it lists.

use std::sync::Arc;

use crate::cache::BlockCache;
use crate::cursor::{Cursor, MergingCursor, SeekStart};
use crate::lookup::{LookupKey, ReadMode, TryGet};
use crate::memtable::Memtable;
use crate::run::Run;
use crate::stats::Counter;
use crate::table::{Table, TableLookup};
use crate::{Result, Stats};

#[derive(Clone, Debug)]
pub(crate) struct View {
    /// The memtable that takes writes.
    pub(crate) active: Arc<Memtable>,
    /// Full memtables that wait for their flush, newest first.
    pub(crate) frozen: Vec<Arc<Memtable>>,
    /// Newest first.
    pub(crate) runs: Vec<Run>,
    pub(crate) cache: Arc<BlockCache>,
}

impl View {
    /// Looks a key up in the memtables and then the runs, newest first. `sequence` is the active
    /// memtable's.
    #[inline]
    pub(crate) fn get(&self, key: &[u8], sequence: u64, mode: ReadMode) -> Result<TryGet> {
        let counters = &self.cache.counters;
        counters.add(Counter::Gets, 1);
        let probe = LookupKey::new(key);
        let in_frozen = || self.frozen.iter().find_map(|memtable| memtable.get(probe, u64::MAX));
        if let Some(entry) = self.active.get(probe, sequence).or_else(in_frozen) {
            return Ok(TryGet::Ready(entry.value.map(<[u8]>::to_vec)));
        }

        let mut skipped = 0;
        let mut result = TryGet::Ready(None);
        for run in &self.runs {
            let table = run.table_for(key);
            if !table.may_contain(probe.hash) {
                skipped += 1;
            } else if run.covers(table, key) {
                result = match table.get(key, &self.cache, mode)? {
                    TableLookup::Value(value) => TryGet::Ready(Some(value)),
                    TableLookup::Tombstone => TryGet::Ready(None),
                    TableLookup::WouldWait => TryGet::WouldWait,
                    TableLookup::Nothing => {
                        counters.add(Counter::FalsePositives, table.has_filter().into());
                        continue;
                    }
                };
                break;
            }
        }
        counters.add(Counter::TablesSkipped, skipped);
        if matches!(result, TryGet::WouldWait) {
            counters.add(Counter::WouldWait, 1);
        }
        Ok(result)
    }

    /// Walks the newest entry of every key, tombstones included.
    pub(crate) fn cursor(&self, start: SeekStart<'_>, sequence: u64) -> Result<MergingCursor> {
        let mut sources: Vec<Box<dyn Cursor>> = vec![Box::new(self.active.cursor(start, sequence))];
        for memtable in &self.frozen {
            sources.push(Box::new(memtable.cursor(start, u64::MAX)));
        }
        for run in &self.runs {
            sources.push(run.cursor(start, Some(&self.cache))?);
        }
        MergingCursor::new(sources, start.direction())
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.runs.iter().flat_map(|run| run.tables.iter())
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.cache.counters.totals();
        stats.runs = self.runs.len() as u64;
        stats.cache_bytes = self.cache.used_bytes();
        for memtable in self.frozen.iter().chain([&self.active]) {
            stats.memtable_entries += memtable.entries();
            stats.memtable_bytes += memtable.bytes();
        }
        for table in self.tables() {
            stats.tables += 1;
            stats.table_entries += table.summary.entries;
            stats.tombstones += table.summary.tombstones;
            stats.table_bytes += table.size();
            stats.index_bytes += table.summary.index_bytes;
            stats.filter_bytes += table.filter_bytes();
            stats.resident_index_bytes += table.resident_index_bytes();
            stats.damaged_filters += u64::from(table.filter_is_damaged);
        }
        stats
    }
}
