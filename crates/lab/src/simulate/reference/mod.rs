//! Published policies, to compare the server's with.
//!
//! They are ideal: they spend no byte on keys or indexes, and their disks can evict any object.

mod belady;
mod lists;
mod lru;
mod s3_fifo;
mod w_tinylfu;

pub(super) use belady::{Belady, next_uses};
pub(super) use lru::Lru;
pub(super) use s3_fifo::S3Fifo;
pub(super) use w_tinylfu::WTinyLfu;

use super::Tiers;
use super::run::{DiskOps, Usage};

/// Maps a policy's two regions onto the tiers: the entry region to memory, and the main region to
/// disk. A single tier holds both.
#[derive(Debug, Clone, Copy)]
struct Layout {
    entry_bytes: u64,
    main_bytes: u64,
    tiers: Tiers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Region {
    Entry,
    Main,
}

impl Layout {
    /// With a single tier, the entry region gets `1 / divisor` of it.
    fn new(tiers: Tiers, divisor: u64) -> Self {
        let total = tiers.memory_bytes + tiers.disk_bytes;
        let has_both = tiers.memory_bytes > 0 && tiers.disk_bytes > 0;
        let entry_bytes = if has_both { tiers.memory_bytes } else { total / divisor };
        Self { entry_bytes, main_bytes: total - entry_bytes, tiers }
    }

    fn is_on_disk(self, region: Region) -> bool {
        match region {
            Region::Entry => self.tiers.memory_bytes == 0,
            Region::Main => self.tiers.disk_bytes > 0,
        }
    }

    fn read(self, region: Region, disk: &mut DiskOps) {
        disk.reads += u64::from(self.is_on_disk(region));
    }

    /// Counts a fetched object's arrival in a region.
    fn fill(self, region: Region, bytes: u64, disk: &mut DiskOps) {
        if self.is_on_disk(region) {
            disk.write(bytes);
        }
    }

    /// Counts an object's move from the entry region to the main one.
    fn promote(self, bytes: u64, disk: &mut DiskOps) {
        if !self.is_on_disk(Region::Entry) {
            self.fill(Region::Main, bytes, disk);
        }
    }

    /// One region may borrow what the other leaves free, but no tier holds more than its size.
    fn usage(self, entry_bytes: u64, main_bytes: u64) -> Usage {
        let total = entry_bytes + main_bytes;
        let overflow = total.saturating_sub(self.tiers.disk_bytes);
        let memory_bytes = entry_bytes.max(overflow).min(self.tiers.memory_bytes);
        Usage { memory_bytes, disk_bytes: total - memory_bytes, filter_bytes: 0 }
    }
}
