//! Where each byte of a body lies.
//!
//! ```text
//! 0            disk_end     start                              written
//! | disk tier  |  dropped   | parts: spool files and memory | tail |
//! ```

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::buffers::SpoolFile;
use crate::file_io::{FileRange, ReadError, ReadMode};
use crate::memfd::MemfdBody;
use crate::sizes::{CHUNK_BYTES, SMALL_READ_BYTES};

/// A frame of this size is kept as it is. Smaller ones are copied together, since each may hold a
/// much larger read buffer.
const UNCOPIED_BYTES_MIN: usize = 32 << 10;

#[derive(Debug, Default)]
pub(crate) struct Parts {
    disk: Option<Arc<dyn ChunkSource>>,
    disk_end: u64,
    /// Each with the offset of its first byte. There are no gaps between them.
    parts: VecDeque<(u64, Data)>,
    tail: Vec<u8>,
    written: u64,
}

/// Consecutive bytes of a body.
#[derive(Debug)]
pub(crate) enum Data {
    Memory(Bytes),
    /// The same bytes, in a memory file and in its mapping.
    Memfd(Bytes, Arc<MemfdBody>),
    /// This range of a spool file.
    Spool(Arc<SpoolFile>, Range<u64>),
}

/// Where some wanted bytes lie. They may be fewer than were wanted.
pub(super) enum Located {
    Memory(Bytes),
    Memfd(Bytes, FileRange),
    Spool(Arc<SpoolFile>, Range<u64>),
    /// This range of the body, which lies within one chunk.
    Disk(Arc<dyn ChunkSource>, Range<u64>),
    Dropped,
}

/// A checksum for each block of a verified chunk. With them, a reader that takes the chunk in small
/// parts can verify each part without reading the rest again.
pub(crate) type BlockChecksums = [u32; CHUNK_BYTES / SMALL_READ_BYTES];

/// Verified bytes of a body.
#[derive(Debug)]
pub(crate) struct ChunkRead {
    pub(crate) data: Bytes,
    /// To be passed to the next reads from the same chunk.
    pub(crate) checksums: Option<BlockChecksums>,
}

/// Reads a body that is in the disk tier.
pub(crate) trait ChunkSource: Debug + Send + Sync {
    /// `range` lies within one chunk.
    fn read(
        &self,
        range: Range<u64>,
        checksums: Option<&BlockChecksums>,
        mode: ReadMode,
    ) -> Result<ChunkRead, ReadError>;

    /// Where reads that block are made.
    fn runtime(&self) -> &Handle;
}

impl Parts {
    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// The first byte that a reader at `position` needs from outside the disk tier. `None` if that
    /// has been dropped.
    pub(super) fn needed_from(&self, position: u64) -> Option<u64> {
        Some(position.max(self.disk_end)).filter(|&needed| needed >= self.start())
    }

    /// `wanted` must begin before [`Self::written`].
    pub(super) fn locate(&self, wanted: Range<u64>) -> Located {
        if let Some(disk) = &self.disk
            && wanted.start < self.disk_end
        {
            let chunk_end = (wanted.start + 1).next_multiple_of(CHUNK_BYTES as u64);
            let end = wanted.end.min(chunk_end).min(self.disk_end);
            return Located::Disk(Arc::clone(disk), wanted.start..end);
        }
        let tail_start = self.tail_start();
        if wanted.start >= tail_start {
            let end = wanted.end.min(self.written);
            let range = (wanted.start - tail_start) as usize..(end - tail_start) as usize;
            return Located::Memory(Bytes::copy_from_slice(&self.tail[range]));
        }
        match self.parts.partition_point(|(start, _)| *start <= wanted.start).checked_sub(1) {
            Some(at) => {
                let (start, data) = &self.parts[at];
                data.locate(wanted.start - start..wanted.end - start)
            }
            None => Located::Dropped,
        }
    }

    /// Copies `data` into chunks of exactly [`CHUNK_BYTES`], as the cache stores them.
    pub(super) fn append_in_chunks(&mut self, mut data: &[u8], declared_length: Option<u64>) {
        while !data.is_empty() {
            if self.tail.is_empty()
                && let Some(length) = declared_length
            {
                let left = length.saturating_sub(self.written);
                self.tail.reserve_exact(left.min(CHUNK_BYTES as u64) as usize);
            }
            let (now, later) = data.split_at(data.len().min(CHUNK_BYTES - self.tail.len()));
            self.tail.extend_from_slice(now);
            self.written += now.len() as u64;
            if self.tail.len() == CHUNK_BYTES {
                self.finish_tail();
            }
            data = later;
        }
    }

    /// Adds `data` without a copy, unless it is small.
    pub(super) fn append(&mut self, data: Bytes) {
        if data.len() >= UNCOPIED_BYTES_MIN {
            return self.push(Data::Memory(data));
        }
        self.tail.extend_from_slice(&data);
        self.written += data.len() as u64;
        if self.tail.len() >= UNCOPIED_BYTES_MIN {
            self.finish_tail();
        }
    }

    pub(super) fn push(&mut self, data: Data) {
        self.finish_tail();
        let start = self.written;
        self.written += data.len();
        self.parts.push_back((start, data));
    }

    pub(super) fn finish_tail(&mut self) {
        let start = self.tail_start();
        let tail = std::mem::take(&mut self.tail);
        if !tail.is_empty() {
            // Spare capacity would not count against the memory limit.
            let is_exact = tail.capacity() == tail.len();
            let bytes = if is_exact { tail.into() } else { Bytes::copy_from_slice(&tail) };
            self.parts.push_back((start, Data::Memory(bytes)));
        }
    }

    /// The disk tier has the bytes before `end`, so they are read from there.
    pub(crate) fn set_on_disk(&mut self, chunks: Arc<dyn ChunkSource>, end: u64) {
        self.disk = Some(chunks);
        self.disk_end = end;
        self.written = self.written.max(end);
        self.drop_before(end);
    }

    /// Drops the parts that end at or before `position`.
    pub(super) fn drop_before(&mut self, position: u64) {
        while self.parts.front().is_some_and(|(start, data)| start + data.len() <= position) {
            self.parts.pop_front();
        }
        if position >= self.written {
            self.tail = Vec::new();
        }
    }

    /// The memory that it takes.
    pub(super) fn memory_bytes(&self) -> u64 {
        self.memory_bytes_after(0) + (self.tail.capacity() - self.tail.len()) as u64
    }

    /// The bytes in the parts that are in memory and end after `position`.
    pub(super) fn memory_bytes_after(&self, position: u64) -> u64 {
        let parts = self.parts.iter().filter(|(start, data)| start + data.len() > position);
        let in_memory = parts.filter_map(|(_, data)| data.in_memory());
        (in_memory.map(Bytes::len).sum::<usize>() + self.tail.len()) as u64
    }

    pub(super) fn spool_bytes(&self) -> u64 {
        let spooled = self.parts.iter().filter(|(_, data)| data.in_memory().is_none());
        spooled.map(|(_, data)| data.len()).sum()
    }

    /// All of it in chunks, if it is in memory and was added by [`Self::append_in_chunks`].
    pub(super) fn chunks(&self) -> Option<Vec<Bytes>> {
        if self.start() > 0 {
            return None;
        }
        let mut chunks = Vec::new();
        for (_, data) in &self.parts {
            let bytes = data.in_memory()?;
            chunks.extend(bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)));
        }
        Some(chunks)
    }

    /// The first consecutive parts that are in memory and end after `position`, up to about
    /// `bytes_max`, and where they begin.
    pub(super) fn next_to_spool(&mut self, position: u64, bytes_max: u64) -> (u64, Vec<Bytes>) {
        self.finish_tail();
        let is_wanted = |(start, data): &(u64, Data)| {
            start + data.len() > position && data.in_memory().is_some()
        };
        let mut run = self.parts.iter().skip_while(|part| !is_wanted(part)).peekable();
        let first = run.peek().map_or(self.written, |(start, _)| *start);
        let run = run.take_while(|(start, _)| *start < first + bytes_max);
        (first, run.map_while(|(_, data)| data.in_memory().cloned()).collect())
    }

    /// `range` of the body is now in `file`, from `offset` on. That frees its memory.
    pub(super) fn set_spooled(&mut self, range: Range<u64>, file: &Arc<SpoolFile>, offset: u64) {
        for (start, mut data) in std::mem::take(&mut self.parts) {
            if range.contains(&start) && data.in_memory().is_some() {
                let in_file = offset + (start - range.start);
                data = Data::Spool(Arc::clone(file), in_file..in_file + data.len());
            }
            match (self.parts.back_mut(), &data) {
                (Some((_, Data::Spool(last_file, last))), Data::Spool(file, next))
                    if Arc::ptr_eq(last_file, file) && last.end == next.start =>
                {
                    last.end = next.end;
                }
                _ => self.parts.push_back((start, data)),
            }
        }
    }

    /// The spool file that was written last, unless all of it has been dropped.
    pub(super) fn last_spool_file(&self) -> Option<Arc<SpoolFile>> {
        self.parts.iter().rev().find_map(|(_, data)| match data {
            Data::Spool(file, _) => Some(Arc::clone(file)),
            _ => None,
        })
    }

    fn start(&self) -> u64 {
        self.parts.front().map_or(self.tail_start(), |(start, _)| *start)
    }

    fn tail_start(&self) -> u64 {
        self.written - self.tail.len() as u64
    }
}

impl Data {
    pub(super) fn len(&self) -> u64 {
        match self {
            Data::Memory(bytes) | Data::Memfd(bytes, _) => bytes.len() as u64,
            Data::Spool(_, range) => range.end - range.start,
        }
    }

    #[inline]
    pub(super) fn in_memory(&self) -> Option<&Bytes> {
        match self {
            Data::Memory(bytes) | Data::Memfd(bytes, _) => Some(bytes),
            Data::Spool(..) => None,
        }
    }

    /// As much of `wanted` as it has. The offsets count from its own first byte.
    pub(super) fn locate(&self, wanted: Range<u64>) -> Located {
        let Range { start, end } = wanted.start..wanted.end.min(self.len());
        match self {
            Data::Memory(bytes) => Located::Memory(bytes.slice(start as usize..end as usize)),
            Data::Memfd(bytes, memfd) => Located::Memfd(
                bytes.slice(start as usize..end as usize),
                memfd.file_range(start..end),
            ),
            Data::Spool(file, range) => {
                Located::Spool(Arc::clone(file), range.start + start..range.start + end)
            }
        }
    }
}
