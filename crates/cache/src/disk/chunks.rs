//! Reads a large body from the disk, a chunk at a time, so that a range reads only its own.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use tokio::task::JoinHandle;

use super::fault::Patience;
use super::index::Digest;
use super::object::{Extent, Object};
use super::segments::Segment;
use super::tier::{Tier, read_chunk};
use super::{Disk, Fault};
use crate::Key;
use crate::body::ChunkSource;
use crate::counts::Count;

/// Some of an object's chunks. It holds their files open, so eviction aborts no response.
#[derive(Debug)]
pub(crate) struct Chunks {
    disk: Arc<Disk>,
    key: Key,
    variant: Digest,
    object: u64,
    first: u32,
    extents: Vec<(Extent, Arc<Segment>)>,
}

impl Chunks {
    /// `None` unless the disk has every one of `wanted`.
    pub(super) fn pin(
        disk: &Arc<Disk>,
        tier: &Tier,
        (key, variant): (&Key, Digest),
        object: &Object,
        wanted: Range<u32>,
    ) -> Option<Chunks> {
        let extents = hold(tier, object, &wanted)?;
        let (disk, key) = (Arc::clone(disk), key.clone());
        Some(Chunks { disk, key, variant, object: object.id, first: wanted.start, extents })
    }

    /// Reads the chunk that is `index` after its first.
    pub(super) fn read(&self, index: u32, patience: Patience) -> Result<Bytes, Fault> {
        let chunk = self.first.saturating_add(index);
        let at = self.extents.partition_point(|(extent, _)| extent.chunks().end <= chunk);
        let (extent, segment) = self.extents.get(at).ok_or(Fault::Damaged)?;
        let spot = extent.spot_of(chunk, &self.key);
        let outcome = read_chunk(segment, spot, (&self.key, self.object, chunk), patience);
        match outcome {
            Ok(_) => _ = self.disk.counts.add(Count::DiskReads, 1),
            // A segment that was evicted long ago has been emptied on purpose.
            Err(Fault::Damaged) if segment.length.load(SeqCst) > 0 => {
                self.disk.heal(&self.key, self.variant, Some(self.object));
            }
            Err(_) => {}
        }
        outcome
    }
}

impl ChunkSource for Chunks {
    fn try_read(&self, index: u32) -> Option<io::Result<Bytes>> {
        match self.read(index, Patience::GiveUp) {
            Err(Fault::WouldBlock) => None,
            result => Some(result.map_err(io::Error::other)),
        }
    }

    fn spawn_read(self: Arc<Self>, index: u32) -> JoinHandle<io::Result<Bytes>> {
        let runtime = self.disk.blocking.clone();
        runtime.spawn_blocking(move || self.read(index, Patience::Wait).map_err(io::Error::other))
    }
}

/// The extents of `wanted` with their segments, if none is missing.
pub(super) fn hold(
    tier: &Tier,
    object: &Object,
    wanted: &Range<u32>,
) -> Option<Vec<(Extent, Arc<Segment>)>> {
    let (mut next, mut held) = (wanted.start, Vec::new());
    for extent in object.covering(wanted) {
        (extent.first <= next).then_some(())?;
        next = extent.chunks().end;
        held.push((*extent, tier.segments.holding(extent.spot)?));
    }
    (next >= wanted.end).then_some(held)
}
