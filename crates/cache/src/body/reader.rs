//! Reads a body at one client's pace, wherever its bytes lie.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{FutureExt, Stream};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::parts::{BlockChecksums, ChunkRead, Located};
use super::small::Small;
use super::{Body, BodyKind, DiskWrite, Retention, State, lost};
use crate::file_io::{FileRange, ReadError, ReadMode, read_exact};
use crate::sizes::{CHUNK_BYTES, SMALL_READ_BYTES};

/// A stream of some or all of a body's bytes.
#[derive(Debug)]
pub struct Reader {
    body: Arc<Body>,
    position: u64,
    /// `u64::MAX` while the length is unknown.
    end: u64,
    /// `None` for a body that is read without a lock.
    cursor: Option<usize>,
    /// Only a reader of files needs it.
    files: Option<Box<FileReads>>,
}

#[derive(Debug, Default)]
struct FileReads {
    /// The read of bytes that were not in the page cache, while it runs on another thread.
    running: Option<JoinHandle<Result<ChunkRead, ReadError>>>,
    /// The chunk on disk that was verified last, if only a part of it was taken.
    verified: Option<(u64, BlockChecksums)>,
}

impl Reader {
    /// `None` if the body has failed, or its first bytes are gone.
    #[inline]
    pub(crate) fn new(body: Arc<Body>) -> Option<Reader> {
        Reader::over(body, 0..u64::MAX)
    }

    /// The reader that passes a shared body to the disk tier. It ends only once the body is complete.
    pub(crate) fn for_disk(body: Arc<Body>) -> Option<Reader> {
        let cursor = body.with_state(|state| {
            let cursor = state.add_cursor(0)?;
            state.set_disk_write(DiskWrite::Running(cursor));
            Some(cursor)
        })??;
        Some(Reader { body, position: 0, end: u64::MAX, cursor: Some(cursor), files: None })
    }

    #[inline]
    fn over(body: Arc<Body>, range: Range<u64>) -> Option<Reader> {
        let mut cursor = None;
        if body.small.get().is_none()
            && let Some(added) = body.with_state(|state| state.add_cursor(range.start))
        {
            cursor = Some(added?);
        }
        let end = body.length().map_or(range.end, |length| length.min(range.end));
        Some(Reader { body, position: range.start, end, cursor, files: None })
    }

    /// Another reader, of `range` of the same body.
    pub fn slice(&self, range: Range<u64>) -> Option<Reader> {
        Reader::over(Arc::clone(&self.body), range)
    }

    /// The offset in the body of the next byte.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// How many bytes are left to read, if that is known.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        if self.end == u64::MAX {
            return None;
        }
        Some(self.end.saturating_sub(self.position))
    }

    /// How many bytes the origin has sent, if it is still sending this body.
    pub fn download_progress(&self) -> Option<u64> {
        let is_downloading = self.body.kind == BodyKind::Original && !self.body.is_complete();
        if is_downloading { Some(self.body.written()) } else { None }
    }

    /// Whether it could fail with an error for which [`is_lost`](super::is_lost) holds.
    #[inline]
    pub fn may_be_lost(&self) -> bool {
        self.cursor.is_some()
    }

    /// Whether the memory tier holds all of its body.
    pub fn is_in_memory(&self) -> bool {
        let is_in_memory = |state: &mut State| {
            state.retention == Retention::Cached && state.parts.memory_bytes() > 0
        };
        self.body.is_complete() && self.body.with_state(is_in_memory).unwrap_or(true)
    }

    /// All the bytes that are left, if they lie in memory in one piece. Unlike reading them, this
    /// changes no reference count that other threads share.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        let Small::Memory(bytes) = self.body.small.get()? else { return None };
        bytes.get(usize::try_from(self.position).ok()?..usize::try_from(self.end).ok()?)
    }

    /// The next bytes, if they can be sent from a file now. Call [`Self::advance`] for those that
    /// are sent, and do not keep the range while the client stalls.
    pub fn file_range(&mut self) -> Option<FileRange> {
        if self.files.as_ref().is_some_and(|files| files.running.is_some()) {
            return None;
        }
        let Poll::Ready(Some(Ok(located))) = self.locate(FileRange::BYTES_MAX, None) else {
            return None;
        };
        match located {
            Located::Memfd(_, range) => Some(range),
            Located::Spool(file, range) => {
                FileRange::if_cached(file, range.start, (range.end - range.start) as usize)
            }
            // Bytes from the disk tier are sent from the copy that was verified.
            Located::Disk(..) | Located::Memory(_) | Located::Dropped => None,
        }
    }

    /// Moves past `bytes` that have been sent.
    pub fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        if let Some(cursor) = self.cursor {
            self.body.with_state(|state| state.move_cursor(cursor, self.position));
        }
    }

    /// The next bytes: no more than `bytes_max`, or than an earlier call that is still pending
    /// asked for.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        bytes_max: usize,
    ) -> Poll<Option<io::Result<Bytes>>> {
        let read = loop {
            if let Some(files) = &mut self.files
                && let Some(task) = &mut files.running
            {
                let result = ready!(task.poll_unpin(cx));
                files.running = None;
                break result.unwrap_or(Err(ReadError::Lost)).map(|read| self.keep_checksums(read));
            }
            let Some(located) = ready!(self.locate(bytes_max as u64, Some(cx))?) else {
                return Poll::Ready(None);
            };
            match self.read(located, bytes_max) {
                Err(ReadError::WouldBlock) => {}
                result => break result,
            }
        };
        let data = read.map_err(|_| lost())?;
        self.advance(data.len());
        Poll::Ready(Some(Ok(data)))
    }

    /// Where the next bytes lie. If they have not arrived, `cx` is woken when they do.
    fn locate(
        &self,
        bytes_max: u64,
        cx: Option<&Context<'_>>,
    ) -> Poll<Option<io::Result<Located>>> {
        if self.position >= self.end {
            return Poll::Ready(None);
        }
        let wanted = self.position..self.end.min(self.position + bytes_max);
        let in_state = |state: &mut State| match &state.end {
            _ if wanted.start < state.parts.written() => {
                Poll::Ready(Some(Ok(state.parts.locate(wanted.clone()))))
            }
            Some(Ok(())) => Poll::Ready(None),
            Some(Err(e)) => Poll::Ready(Some(Err(io::Error::new(e.kind(), Arc::clone(e))))),
            None => {
                if let (Some(cursor), Some(cx)) = (self.cursor, cx) {
                    state.cursors[cursor].waker = Some(cx.waker().clone());
                }
                Poll::Pending
            }
        };
        if let Some(result) = self.cursor.and_then(|_| self.body.with_state(in_state)) {
            return result;
        }
        let small = self.body.small.get().expect("a body without a state is small");
        Poll::Ready(if wanted.start < small.len() { Some(Ok(small.locate(wanted))) } else { None })
    }

    /// If the read would block, it is started on another thread.
    fn read(&mut self, located: Located, bytes_max: usize) -> Result<Bytes, ReadError> {
        match located {
            // Memory is short, and a slice would keep its whole chunk after an eviction.
            Located::Memory(data) | Located::Memfd(data, _)
                if bytes_max <= SMALL_READ_BYTES && self.cursor.is_some() =>
            {
                Ok(Bytes::copy_from_slice(&data))
            }
            Located::Memory(data) | Located::Memfd(data, _) => Ok(data),
            Located::Spool(file, range) => {
                let runtime = file.runtime().clone();
                self.read_file(&runtime, move |mode| {
                    let mut buffer = vec![0; (range.end - range.start) as usize];
                    read_exact(file.file(), &mut buffer, range.start, mode)?;
                    Ok(ChunkRead { data: buffer.into(), checksums: None })
                })
            }
            Located::Disk(chunks, range) => {
                let runtime = chunks.runtime().clone();
                let checksums = self.checksums();
                self.read_file(&runtime, move |mode| {
                    chunks.read(range.clone(), checksums.as_ref(), mode)
                })
            }
            Located::Dropped => Err(ReadError::Lost),
        }
    }

    fn read_file(
        &mut self,
        runtime: &Handle,
        read: impl Fn(ReadMode) -> Result<ChunkRead, ReadError> + Send + 'static,
    ) -> Result<Bytes, ReadError> {
        let result = read(ReadMode::NonBlocking);
        if matches!(result, Err(ReadError::WouldBlock)) {
            let task = runtime.spawn_blocking(move || read(ReadMode::Blocking));
            self.files.get_or_insert_default().running = Some(task);
        }
        result.map(|read| self.keep_checksums(read))
    }

    /// Those of the chunk at this reader's position.
    fn checksums(&self) -> Option<BlockChecksums> {
        let (chunk, checksums) = self.files.as_ref()?.verified?;
        if chunk == self.chunk() { Some(checksums) } else { None }
    }

    fn keep_checksums(&mut self, read: ChunkRead) -> Bytes {
        if let Some(checksums) = read.checksums {
            self.files.get_or_insert_default().verified = Some((self.chunk(), checksums));
        }
        read.data
    }

    fn chunk(&self) -> u64 {
        self.position / CHUNK_BYTES as u64
    }
}

impl Stream for Reader {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_read(cx, CHUNK_BYTES)
    }
}

impl Drop for Reader {
    #[inline]
    fn drop(&mut self) {
        if let Some(cursor) = self.cursor {
            self.body.with_state(|state| state.remove_cursor(cursor));
        }
    }
}
