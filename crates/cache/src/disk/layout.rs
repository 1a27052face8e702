//! How the cap is divided among the segments, the index and the reserve.

use forestall_policy::layout;

use super::DiskSettings;

#[derive(Debug)]
pub(super) struct DiskLayout {
    pub(super) bytes_max: u64,
    pub(super) segment_bytes: u64,
    pub(super) object_bytes_max: u64,
    /// Space for the index's logs and for compaction, beyond twice its size.
    pub(super) index_spare_bytes: u64,
    pub(super) index_bytes_max: u64,
    /// Enough for the index to write its memtables out, on a file system that is full.
    pub(super) reserve_bytes: u64,
    /// The index's block cache.
    pub(super) cache_bytes: u64,
    pub(super) write_budget: Option<u64>,
}

impl DiskLayout {
    pub(super) fn new(settings: &DiskSettings, memory_bytes: u64) -> DiskLayout {
        // On a file system that is smaller than the cap, the parts are in proportion to that.
        let bytes =
            settings.bytes_max.min(settings.folder.size_bytes().max(layout::DISK_BYTES_MIN));
        let index_spare_bytes = layout::index_spare_bytes(bytes);
        DiskLayout {
            bytes_max: settings.bytes_max,
            segment_bytes: layout::segment_bytes(bytes),
            object_bytes_max: layout::disk_object_bytes_max(bytes)
                .min(settings.write_budget.unwrap_or(u64::MAX)),
            index_spare_bytes,
            index_bytes_max: (bytes / 2).max(index_spare_bytes),
            reserve_bytes: index_spare_bytes / 4,
            cache_bytes: (memory_bytes / 16).clamp(8 << 20, 256 << 20).min(bytes / 16),
            write_budget: settings.write_budget,
        }
    }
}
