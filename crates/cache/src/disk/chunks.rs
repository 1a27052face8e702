//! Reads a large body from the disk a chunk at a time, so that a range reads only the chunks it
//! needs.
//!
//! Only bytes that were verified in our own memory are handed out. `sendfile` would send whatever
//! the file holds when the client gets round to reading, which may be long after the check.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::{Bytes, BytesMut};
use tokio::runtime::Handle;

use super::Disk;
use super::index::VariantHash;
use super::object::Object;
use super::open_extents::OpenExtents;
use super::record::{HEADER_BYTES, Record, RecordLocation, checksum};
use super::segments::Segment;
use super::tier::DiskTier;
use crate::Key;
use crate::body::{BlockChecksums, ChunkRead, ChunkSource};
use crate::counters::Counter;
use crate::file_io::{ReadError, ReadMode, read_exact};
use crate::sizes::{CHUNK_BYTES, SMALL_READ_BYTES};

thread_local! {
    /// The buffer of this thread's last read. It is used again once its client has let go of it.
    static LAST_BUFFER: Cell<Bytes> = const { Cell::new(Bytes::new()) };
}

/// Some of an object's chunks. It holds their files open, so they outlast their eviction until
/// those of all slow clients take a quarter of the disk.
#[derive(Debug)]
pub(crate) struct Chunks {
    disk: Arc<Disk>,
    key: Key,
    variant: VariantHash,
    object: u64,
    first: u32,
    /// Damage has been found, and counted.
    is_damaged: AtomicBool,
    pub(super) extents: Arc<OpenExtents>,
}

/// One chunk's record.
struct Chunk {
    number: u32,
    segment: Arc<Segment>,
    location: RecordLocation,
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
        let extents = OpenExtents::new(tier, object, &wanted)?.into();
        let first = wanted.start;
        Some(Chunks { first, extents, ..Chunks::empty(disk, key, variant, object.id) })
    }

    /// For an object that is about to be written.
    pub(super) fn empty(disk: &Arc<Disk>, key: &Key, variant: VariantHash, object: u64) -> Chunks {
        let disk = Arc::clone(disk);
        Chunks {
            disk,
            key: key.clone(),
            variant,
            object,
            first: 0,
            is_damaged: false.into(),
            extents: Arc::default(),
        }
    }

    /// Reads and verifies the whole chunk that has the byte at `position`.
    pub(super) fn read_whole(&self, position: u64, mode: ReadMode) -> Result<Bytes, ReadError> {
        let chunk = self.find(position)?;
        let mut record = vec![0; chunk.location.bytes as usize];
        let length = self.verify(&chunk, &mut record, mode)?.len();
        Ok(Bytes::from(record).slice(chunk.location.bytes as usize - length..))
    }

    fn find(&self, position: u64) -> Result<Chunk, ReadError> {
        let index = u32::try_from(position / CHUNK_BYTES as u64).unwrap_or(u32::MAX);
        let number = self.first.saturating_add(index);
        let (extent, segment) = self.extents.find(number).ok_or(ReadError::Lost)?;
        let location = extent.location_of(number, &self.key);
        // A segment is truncated if slow clients keep too many after their eviction.
        if location.end() > segment.length.load(SeqCst) {
            return Err(ReadError::Lost);
        }
        Ok(Chunk { number, segment, location })
    }

    /// Reads a chunk's record into `buffer`, and returns its data. A damaged object is removed.
    fn verify<'a>(
        &self,
        chunk: &Chunk,
        buffer: &'a mut [u8],
        mode: ReadMode,
    ) -> Result<&'a [u8], ReadError> {
        let read = read_exact(&chunk.segment.file, buffer, chunk.location.offset.into(), mode);
        let result = read.and_then(|()| {
            Record::chunk_data(buffer, self.key.as_bytes(), self.object, chunk.number)
                .ok_or(ReadError::Lost)
        });
        match result {
            Ok(_) => _ = self.disk.counters.add(Counter::DiskReads, 1),
            Err(ReadError::Lost)
                if chunk.segment.length.load(SeqCst) > 0 && !self.is_damaged.swap(true, SeqCst) =>
            {
                self.disk.remove_damaged(&self.key, self.variant, Some(self.object));
            }
            Err(_) => {}
        }
        result
    }

    /// Like [`Self::read_whole`], for bytes that are dropped once they have been sent.
    fn read_to_send(&self, chunk: &Chunk, mode: ReadMode) -> Result<Bytes, ReadError> {
        let record_bytes = chunk.location.bytes as usize;
        let mut buffer = match LAST_BUFFER.take().try_into_mut() {
            Ok(buffer) if buffer.capacity() >= record_bytes => buffer,
            _ => BytesMut::zeroed(record_bytes),
        };
        buffer.resize(buffer.len().max(record_bytes), 0);
        let length = self.verify(chunk, &mut buffer[..record_bytes], mode).map(<[u8]>::len);
        let buffer = buffer.freeze();
        let data = length.map(|length| buffer.slice(record_bytes - length..record_bytes));
        LAST_BUFFER.set(buffer);
        data
    }

    /// Reads the blocks that hold `wanted`, a range of the chunk's data. `None` if one of them has
    /// changed since the chunk was verified.
    fn read_blocks(
        &self,
        chunk: &Chunk,
        wanted: &Range<usize>,
        checksums: &BlockChecksums,
        mode: ReadMode,
    ) -> Result<Option<Bytes>, ReadError> {
        // Only a small body shares a record with its head, and that is never read in ranges.
        let data_offset = HEADER_BYTES + self.key.as_bytes().len();
        let data_bytes = (chunk.location.bytes as usize).saturating_sub(data_offset);
        if wanted.end > data_bytes {
            return Err(ReadError::Lost);
        }
        let first_block = wanted.start / SMALL_READ_BYTES;
        let start = first_block * SMALL_READ_BYTES;
        let end = wanted.end.next_multiple_of(SMALL_READ_BYTES).min(data_bytes);
        let mut buffer = vec![0; end - start];
        let offset = u64::from(chunk.location.offset) + (data_offset + start) as u64;
        read_exact(&chunk.segment.file, &mut buffer, offset, mode)?;

        let mut blocks = buffer.chunks(SMALL_READ_BYTES).zip(&checksums[first_block..]);
        if blocks.any(|(block, &expected)| checksum(block) != expected) {
            return Ok(None);
        }
        Ok(Some(Bytes::from(buffer).slice(wanted.start - start..wanted.end - start)))
    }
}

impl ChunkSource for Chunks {
    fn read(
        &self,
        range: Range<u64>,
        checksums: Option<&BlockChecksums>,
        mode: ReadMode,
    ) -> Result<ChunkRead, ReadError> {
        let chunk = self.find(range.start)?;
        let start = (range.start % CHUNK_BYTES as u64) as usize;
        let wanted = start..start + (range.end - range.start) as usize;
        if let Some(checksums) = checksums
            && let Some(data) = self.read_blocks(&chunk, &wanted, checksums, mode)?
        {
            return Ok(ChunkRead { data, checksums: None });
        }

        let whole = self.read_to_send(&chunk, mode)?;
        let part = whole.get(wanted.clone()).ok_or(ReadError::Lost)?;
        // A small slice would keep the whole buffer while its client stalls.
        let is_small = part.len() <= CHUNK_BYTES / 2;
        let data = if is_small { Bytes::copy_from_slice(part) } else { whole.slice_ref(part) };
        let mut checksums = None;
        if wanted.end < whole.len() {
            let checksums = checksums.insert(BlockChecksums::default());
            for (slot, block) in checksums.iter_mut().zip(whole.chunks(SMALL_READ_BYTES)) {
                *slot = checksum(block);
            }
        }
        Ok(ChunkRead { data, checksums })
    }

    fn runtime(&self) -> &Handle {
        &self.disk.blocking
    }
}
