//! What the store has done and what it holds. Each figure is defined once, with its description.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

macro_rules! statistics {
    (
        gauges { $($gauge:ident: $gauge_help:literal,)* }
        counters { $($counter:ident, $variant:ident: $counter_help:literal,)* }
    ) => {
        /// A store's sizes now, and its counters since it was opened.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $(#[doc = $gauge_help] pub $gauge: u64,)*
            $(#[doc = $counter_help] pub $counter: u64,)*
        }

        impl Stats {
            /// The name, value and description of each figure that can rise and fall.
            pub fn gauges(&self) -> impl Iterator<Item = (&'static str, u64, &'static str)> + use<> {
                [$((stringify!($gauge), self.$gauge, $gauge_help)),*].into_iter()
            }

            /// The name, value and description of each figure that only rises.
            pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64, &'static str)> + use<> {
                [$((stringify!($counter), self.$counter, $counter_help)),*].into_iter()
            }
        }

        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Counter {
            $($variant,)*
        }

        const COUNTERS: usize = [$(Counter::$variant),*].len();

        impl Counters {
            /// The counters' totals, with every gauge at zero.
            pub(crate) fn totals(&self) -> Stats {
                Stats { $($counter: self.total(Counter::$variant),)* ..Stats::default() }
            }
        }
    };
}

statistics! {
    gauges {
        runs: "Sorted runs; a lookup considers one table in each.",
        tables: "Table files in those runs.",
        table_entries: "Entries in tables, with old versions and tombstones.",
        tombstones: "Deletes in tables that compaction has yet to drop.",
        memtable_entries: "Changes that are not in a table yet.",
        disk_bytes: "Bytes in all the store's files, even those half written or kept for a scan.",
        table_bytes: "Bytes in tables, with their filters and indexes.",
        index_bytes: "Bytes of the tables that are indexes.",
        filter_bytes: "Memory in tables' filters.",
        resident_index_bytes: "Memory in indexes that are not paged through the cache.",
        memtable_bytes: "Memory in memtables.",
        cache_bytes: "Memory in the block cache.",
        damaged_filters: "Tables whose filter is damaged, and so says \"maybe\" to every key.",
    }
    counters {
        gets, Gets: "Lookups of one key.",
        tables_skipped, TablesSkipped: "Tables that a lookup did not read, thanks to a filter.",
        false_positives, FalsePositives: "Tables read in vain because a filter said \"maybe\".",
        blocks_read, BlocksRead: "Data blocks that lookups and scans read from files.",
        index_blocks_read, IndexBlocksRead: "Index blocks that lookups and scans read from files.",
        cache_hits, CacheHits: "Data and index blocks found in the cache.",
        would_wait, WouldWait: "Lookups that gave up rather than wait for the disk.",
        batch_bytes, BatchBytes: "Bytes of keys and values, with their lengths, that were written.",
        written_bytes, WrittenBytes: "Bytes written to files: logs, tables and manifests.",
        log_syncs, LogSyncs: "Syncs of the log.",
        flushes, Flushes: "Memtables written as tables.",
        merges, Merges: "Merges of runs that were completed.",
        entries_dropped, EntriesDropped: "Entries that the hook called dead.",
        stalls, Stalls: "Times that writes had to wait for a flush or a merge.",
        stall_micros, StallMicros: "Microseconds of those waits.",
        background_errors, BackgroundErrors: "Flushes and merges that failed, to be tried again.",
        background_damage, BackgroundDamage: "Flushes and merges that met a damaged file, which no retry fixes.",
    }
}

const STRIPES: usize = 32;

/// Counters that threads can raise without fighting over a cache line.
#[derive(Debug, Default)]
pub(crate) struct Counters([Stripe; STRIPES]);

#[derive(Debug, Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; COUNTERS]);

impl Counters {
    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        let stripe = THREAD.with(|thread| thread % STRIPES);
        self.0[stripe].0[counter as usize].fetch_add(amount, Relaxed);
    }

    fn total(&self, counter: Counter) -> u64 {
        self.0.iter().map(|stripe| stripe.0[counter as usize].load(Relaxed)).sum()
    }
}
