//! What admission and the disk tier count, each defined once with its description.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Counter { $($variant),* }

        const COUNTERS: &[(&str, &str)] = &[$(($name, $help)),*];
    };
}

counters! {
    Admissions "admissions" "Responses that earned a place: on disk, or with none in memory",
    Refusals "admission_refusals" "Responses with no place earned at their fetch",
    RefusedBytes "admission_refused_bytes" "Bytes not written at a fetch, for want of a place",
    CheckedBytes "admission_judged_bytes" "Bytes of all fetched responses that admission judged",
    DiskWrittenBytes "disk_written_bytes" "Bytes written to the disk tier, with its index",
    DiskWrites "disk_writes" "Responses, pieces and refreshed heads written to disk",
    DiskRewrites "disk_rewrites" "Responses written again as their segment was evicted",
    DiskReads "disk_reads" "Heads and chunks read from the disk tier",
    DiskDroppedFills "disk_dropped_fills" "Fills dropped for a slow or full disk, or the budget",
    DiskEvictedSegments "disk_evicted_segments" "Segments that made way for others",
    DiskDamage "disk_damage" "Times that something read from the disk was damaged",
    DiskErrors "disk_errors" "Times that the disk failed a write, or had no room",
    DiskDiscards "disk_discards" "Times that the whole disk tier was discarded",
}

#[derive(Debug, Default)]
pub(crate) struct Counters([AtomicU64; COUNTERS.len()]);

impl Counters {
    /// Returns the new total.
    pub(crate) fn add(&self, count: Counter, amount: u64) -> u64 {
        self.0[count as usize].fetch_add(amount, Relaxed) + amount
    }

    pub(crate) fn get(&self, count: Counter) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    /// Counts the admission decision for a fetched response. An empty one counts as a byte, since
    /// it changed the filters too.
    pub(crate) fn count_admission(&self, is_admitted: bool, bytes: u64) {
        self.add(if is_admitted { Counter::Admissions } else { Counter::Refusals }, 1);
        self.add_bytes(is_admitted, bytes.max(1));
    }

    /// Counts the bytes of a response that admission has checked, once they are known.
    pub(crate) fn add_bytes(&self, is_admitted: bool, bytes: u64) {
        self.add(Counter::CheckedBytes, bytes);
        self.add(Counter::RefusedBytes, if is_admitted { 0 } else { bytes });
    }

    /// Each one's name, description and total.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        COUNTERS.iter().zip(&self.0).map(|(&(name, help), total)| (name, help, total.load(Relaxed)))
    }
}
