//! Reads a large body from the disk a chunk at a time, so that a range reads only the chunks it
//! needs.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use tokio::task::JoinHandle;

use super::fault::ReadMode;
use super::index::VariantHash;
use super::object::{Extent, Object};
use super::segments::Segment;
use super::tier::{DiskTier, read_chunk};
use super::{Disk, Fault};
use crate::Key;
use crate::body::ChunkSource;
use crate::counters::Counter;

/// Some of an object's chunks. It holds their files open, so eviction aborts no response.
#[derive(Debug)]
pub(crate) struct Chunks {
    disk: Arc<Disk>,
    key: Key,
    variant: VariantHash,
    object: u64,
    first: u32,
    extents: Vec<(Extent, Arc<Segment>)>,
}

impl Chunks {
    /// `None` unless the disk has every one of `wanted`.
    pub(super) fn open(
        disk: &Arc<Disk>,
        tier: &DiskTier,
        key: &Key,
        variant: VariantHash,
        object: &Object,
        wanted: Range<u32>,
    ) -> Option<Chunks> {
        let extents = find_extents(tier, object, &wanted)?;
        let disk = Arc::clone(disk);
        let key = key.clone();
        Some(Chunks { disk, key, variant, object: object.id, first: wanted.start, extents })
    }

    /// Reads the chunk that is `index` after its first.
    pub(super) fn read(&self, index: u32, mode: ReadMode) -> Result<Bytes, Fault> {
        let chunk = self.first.saturating_add(index);
        let at = self.extents.partition_point(|(extent, _)| extent.chunks().end <= chunk);
        let (extent, segment) = self.extents.get(at).ok_or(Fault::Damaged)?;
        let location = extent.location_of(chunk, &self.key);
        let result = read_chunk(segment, location, &self.key, self.object, chunk, mode);
        match result {
            Ok(_) => _ = self.disk.counters.add(Counter::DiskReads, 1),
            // An empty segment is not damaged: it was truncated after its eviction.
            Err(Fault::Damaged) if segment.length.load(SeqCst) > 0 => {
                self.disk.remove_damaged(&self.key, self.variant, Some(self.object));
            }
            Err(_) => {}
        }
        result
    }
}

impl ChunkSource for Chunks {
    fn try_read(&self, index: u32) -> Option<io::Result<Bytes>> {
        match self.read(index, ReadMode::NonBlocking) {
            Err(Fault::WouldBlock) => None,
            result => Some(result.map_err(io::Error::other)),
        }
    }

    fn spawn_read(self: Arc<Self>, index: u32) -> JoinHandle<io::Result<Bytes>> {
        let runtime = self.disk.blocking.clone();
        runtime
            .spawn_blocking(move || self.read(index, ReadMode::Blocking).map_err(io::Error::other))
    }
}

/// The extents of `wanted` with their segments, if none is missing.
pub(super) fn find_extents(
    tier: &DiskTier,
    object: &Object,
    wanted: &Range<u32>,
) -> Option<Vec<(Extent, Arc<Segment>)>> {
    let mut next = wanted.start;
    let mut extents = Vec::new();
    for extent in object.covering(wanted) {
        if extent.first > next {
            return None;
        }
        next = extent.chunks().end;
        extents.push((*extent, tier.segments.containing(extent.location)?));
    }
    if next < wanted.end {
        return None;
    }
    Some(extents)
}
