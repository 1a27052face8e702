//! Published policies, to set the server's beside.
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
use super::run::{DiskWork, Usage};

/// Lays a policy's two parts over the tiers: the part for newcomers in memory, and the main part
/// on disk. With only one tier, that holds both.
#[derive(Debug, Clone, Copy)]
struct Parts {
    entry_bytes: u64,
    main_bytes: u64,
    tiers: Tiers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Entry,
    Main,
}

impl Parts {
    /// A lone tier gives newcomers one part in `divisor`.
    fn new(tiers: Tiers, divisor: u64) -> Self {
        let total = tiers.memory_bytes + tiers.disk_bytes;
        let has_both = tiers.memory_bytes > 0 && tiers.disk_bytes > 0;
        let entry_bytes = if has_both { tiers.memory_bytes } else { total / divisor };
        Self { entry_bytes, main_bytes: total - entry_bytes, tiers }
    }

    fn is_on_disk(self, part: Part) -> bool {
        match part {
            Part::Entry => self.tiers.memory_bytes == 0,
            Part::Main => self.tiers.disk_bytes > 0,
        }
    }

    fn read(self, part: Part, disk: &mut DiskWork) {
        disk.reads += u64::from(self.is_on_disk(part));
    }

    /// Counts a fetched object's arrival in a part.
    fn fill(self, part: Part, bytes: u64, disk: &mut DiskWork) {
        if self.is_on_disk(part) {
            disk.write(bytes);
        }
    }

    /// Counts a newcomer's move to the main part.
    fn promote(self, bytes: u64, disk: &mut DiskWork) {
        if !self.is_on_disk(Part::Entry) {
            self.fill(Part::Main, bytes, disk);
        }
    }

    /// One part may borrow what the other leaves free, but no tier holds more than its size.
    fn usage(self, entry_bytes: u64, main_bytes: u64) -> Usage {
        let total = entry_bytes + main_bytes;
        let spilt = total.saturating_sub(self.tiers.disk_bytes);
        let memory_bytes = entry_bytes.max(spilt).min(self.tiers.memory_bytes);
        Usage { memory_bytes, disk_bytes: total - memory_bytes, filter_bytes: 0 }
    }
}
