//! How the tiers spend their bytes. The cache is built to these figures, and `simulate` counts by
//! them.

/// The smallest disk tier.
pub const DISK_BYTES_MIN: u64 = 2 << 20;

/// What a resident of memory costs beyond its own bytes: its place in the index and in the queues,
/// and the allocator's rounding. A response is two residents, its head and its body.
pub const RESIDENT_OVERHEAD_BYTES: u64 = 384;

/// Admission's state is saved whenever it has judged this many times its own size since the last time.
pub const ADMISSION_SAVE_SHARE: u64 = 256;

/// The size of a segment, which is evicted whole.
pub fn segment_bytes(disk_bytes: u64) -> u64 {
    (disk_bytes / 64).clamp(32 << 10, 1 << 30)
}

/// The largest object that the disk takes.
pub fn disk_object_bytes_max(disk_bytes: u64) -> u64 {
    disk_bytes / 4
}

/// The largest object that memory takes, unless the configuration says otherwise.
pub fn memory_object_bytes_max(memory_bytes: u64) -> u64 {
    (memory_bytes / 8).min(256 << 20)
}

/// What the disk's index has for its logs and for compaction, beyond twice its size.
pub fn index_spare_bytes(disk_bytes: u64) -> u64 {
    (disk_bytes / 32).clamp(1 << 20, 64 << 20)
}
