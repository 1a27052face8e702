//! A body that many clients read while one fetch writes it.
//!
//! While the cache holds a body, its fetch runs at the origin's pace and every byte is kept. Once
//! it is stream-only (it outgrew the limit, or was evicted), only a sliding window is kept: the
//! fastest reader sets the pace, and one that lags too far is cut off, so that it does not slow
//! the others.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::hash::Hasher;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use forestall_policy::queues::Hits;
use parking_lot::Mutex;
use slab::Slab;
use tokio::task::JoinHandle;
use twox_hash::XxHash64;

use crate::memfd::MemfdBody;
use crate::sizes::CHUNK_BYTES;

/// How far a stream-only body's fetch runs ahead of its fastest reader.
const READ_AHEAD_BYTES: u64 = 1 << 20;
/// How far a stream-only body's reader may fall behind the fastest.
const LAG_BYTES_MAX: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct Body {
    pub(crate) id: u64,
    pub(crate) hits: Hits,
    /// We transcoded it, so it is not what the origin sent.
    pub(crate) is_transcoded: bool,
    pub(crate) declared_length: Option<u64>,
    /// Set once every byte has arrived and is kept. From then on readers take no lock.
    pub(crate) complete: OnceLock<Box<[Bytes]>>,
    /// `None` exactly when `complete` or `on_disk` is set.
    pub(crate) fill: Mutex<Option<Box<FillState>>>,
    /// The file that `complete` points into, if it has been moved to one.
    pub(crate) memfd: Option<Arc<MemfdBody>>,
    /// Set if its bytes are read from the disk, and take no memory.
    pub(crate) on_disk: Option<Arc<dyn ChunkSource>>,
    /// For a piece: it is admitted to the disk.
    pub(crate) is_admitted: AtomicBool,
    /// Hits so far, up to the one that moves it to a memory file.
    pub(crate) hits_towards_memfd: AtomicU8,
    allocated: AllocatedBytes,
}

/// Where a body's bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BodyKind {
    /// The origin's response, as it is fetched.
    Original,
    /// Our conversion of it to another content coding.
    Transcoded,
    /// The origin's bytes again, decompressed from our own copy or read from the disk.
    Restored,
    /// One piece of a large file.
    Piece,
}

/// Reads the chunks of a body that is on disk.
pub(crate) trait ChunkSource: Debug + Send + Sync {
    /// Reads from the page cache alone. `None` if the read would block.
    fn try_read(&self, index: u32) -> Option<io::Result<Bytes>>;

    /// Reads on a thread that may block.
    fn spawn_read(self: Arc<Self>, index: u32) -> JoinHandle<io::Result<Bytes>>;
}

/// A body that is still arriving.
#[derive(Debug, Default)]
pub(crate) struct FillState {
    /// The offset of the first chunk that has not been dropped.
    window_start: u64,
    chunks: VecDeque<Bytes>,
    tail: Vec<u8>,
    end: Option<Result<(), Arc<io::Error>>>,
    is_stream_only: bool,
    pub(crate) cursors: Slab<Cursor>,
    writer: Option<Waker>,
    /// The hash of every byte before `window_start`.
    dropped_bytes_hash: XxHash64,
}

/// One reader's position in a body that is still arriving.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    pub(crate) position: u64,
    waker: Option<Waker>,
    lagged: Option<Lagged>,
}

/// The error of a reader that lagged too far. It can go on from a fetch of its own, if that
/// begins with the same bytes.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the client fell too far behind a shared fetch")]
pub struct Lagged {
    /// How many bytes it has read.
    pub position: u64,
    /// Their XXH64, with a seed of 0.
    pub digest: u64,
}

/// This body's part of the total bytes in all bodies, evicted or not.
#[derive(Debug)]
struct AllocatedBytes {
    ours: AtomicU64,
    all: Arc<AtomicU64>,
}

impl AllocatedBytes {
    fn set(&self, bytes: u64) {
        let before = self.ours.swap(bytes, Relaxed);
        self.all.fetch_add(bytes.wrapping_sub(before), Relaxed);
    }
}

impl Drop for AllocatedBytes {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Body {
    pub(crate) fn new(
        length: Option<u64>,
        kind: BodyKind,
        allocated: &Arc<AtomicU64>,
    ) -> Arc<Body> {
        let is_transcoded = kind == BodyKind::Transcoded;
        Arc::new(Body {
            fill: Mutex::new(Some(Box::default())),
            ..Body::empty(length, is_transcoded, allocated)
        })
    }

    /// A complete body of one chunk at most.
    pub(crate) fn of(data: Bytes, is_transcoded: bool, allocated: &Arc<AtomicU64>) -> Arc<Body> {
        let body = Body::empty(Some(data.len() as u64), is_transcoded, allocated);
        body.allocated.set(data.len() as u64);
        Arc::new(Body { complete: OnceLock::from(Box::from([data])), ..body })
    }

    pub(crate) fn on_disk(
        chunks: Arc<dyn ChunkSource>,
        length: u64,
        is_transcoded: bool,
        allocated: &Arc<AtomicU64>,
    ) -> Arc<Body> {
        Arc::new(Body {
            on_disk: Some(chunks),
            ..Body::empty(Some(length), is_transcoded, allocated)
        })
    }

    fn empty(length: Option<u64>, is_transcoded: bool, allocated: &Arc<AtomicU64>) -> Body {
        Body {
            id: crate::id::next_id(),
            hits: Hits::default(),
            is_transcoded,
            declared_length: length,
            complete: OnceLock::new(),
            fill: Mutex::new(None),
            memfd: None,
            on_disk: None,
            is_admitted: AtomicBool::new(false),
            hits_towards_memfd: AtomicU8::new(0),
            allocated: AllocatedBytes { ours: AtomicU64::new(0), all: Arc::clone(allocated) },
        }
    }

    /// The same complete body, under the same id, with its bytes in `chunks` of a memory file.
    pub(crate) fn moved_to(&self, memfd: Arc<MemfdBody>, chunks: Box<[Bytes]>) -> Arc<Body> {
        let body = Body::empty(self.declared_length, self.is_transcoded, &self.allocated.all);
        body.hits.record();
        body.allocated.set(self.written());
        Arc::new(Body { id: self.id, complete: chunks.into(), memfd: Some(memfd), ..body })
    }

    /// Its length, if that was declared or all has arrived.
    pub(crate) fn length(&self) -> Option<u64> {
        if self.declared_length.is_none() && self.complete.get().is_some() {
            return Some(self.allocated.ours.load(Relaxed));
        }
        self.declared_length
    }

    /// How many bytes have arrived.
    pub(crate) fn written(&self) -> u64 {
        match self.fill.lock().as_ref() {
            Some(fill) => fill.written(),
            None => self.declared_length.unwrap_or_else(|| self.allocated.ours.load(Relaxed)),
        }
    }

    /// The bytes so far, unless the first of them are gone.
    pub(crate) fn so_far(&self) -> Option<Vec<Bytes>> {
        let guard = self.fill.lock();
        let fill = guard.as_ref()?;
        if fill.window_start > 0 {
            return None;
        }
        Some(fill.chunks.iter().cloned().chain([Bytes::copy_from_slice(&fill.tail)]).collect())
    }

    pub(crate) fn append(&self, mut data: &[u8]) {
        let mut guard = self.fill.lock();
        let Some(fill) = guard.as_mut() else { return };
        while !data.is_empty() {
            if fill.tail.is_empty()
                && let Some(length) = self.declared_length
            {
                let left = length.saturating_sub(fill.written());
                fill.tail.reserve_exact(left.min(CHUNK_BYTES as u64) as usize);
            }
            let (now, later) = data.split_at(data.len().min(CHUNK_BYTES - fill.tail.len()));
            fill.tail.extend_from_slice(now);
            if fill.tail.len() == CHUNK_BYTES {
                fill.finish_chunk();
            }
            data = later;
        }
        fill.trim();
        self.allocated.set(fill.written() - fill.window_start);
        fill.wake_readers();
    }

    /// Ends the body, with success or an error. A second call changes nothing.
    pub(crate) fn end(&self, result: io::Result<()>) {
        let mut guard = self.fill.lock();
        let Some(fill) = guard.as_mut() else { return };
        if fill.end.is_some() {
            return;
        }
        fill.wake_readers();
        if result.is_ok() && fill.window_start == 0 {
            fill.finish_chunk();
            let _ = self.complete.set(fill.chunks.drain(..).collect());
            *guard = None;
        } else {
            fill.end = Some(result.map_err(Arc::new));
        }
    }

    pub(crate) fn has_readers(&self) -> bool {
        self.fill.lock().as_ref().is_some_and(|fill| !fill.cursors.is_empty())
    }

    pub(crate) fn is_stream_only(&self) -> bool {
        self.fill.lock().as_ref().is_some_and(|fill| fill.is_stream_only)
    }

    /// Switches to a sliding window: the cache does not keep this body, so chunks are dropped once
    /// they are read.
    pub(crate) fn set_stream_only(&self) {
        if let Some(fill) = self.fill.lock().as_mut() {
            fill.is_stream_only = true;
        }
    }

    /// Waits until more bytes are wanted. `false` means that they never will be.
    pub(crate) fn poll_wanted(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut guard = self.fill.lock();
        let Some(fill) = guard.as_mut() else { return Poll::Ready(false) };
        match fill.fastest() {
            _ if !fill.is_stream_only => Poll::Ready(true),
            None => Poll::Ready(false),
            Some(fastest) if fill.written() < fastest + READ_AHEAD_BYTES => Poll::Ready(true),
            Some(_) => {
                fill.writer = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl FillState {
    pub(crate) fn written(&self) -> u64 {
        self.window_start + (self.chunks.len() * CHUNK_BYTES + self.tail.len()) as u64
    }

    /// Adds a cursor at `position`, unless those bytes have been dropped.
    pub(crate) fn add_cursor(&mut self, position: u64) -> Option<usize> {
        if position < self.window_start {
            return None;
        }
        Some(self.cursors.insert(Cursor { position, ..Cursor::default() }))
    }

    pub(crate) fn remove_cursor(&mut self, cursor: usize) {
        self.cursors.remove(cursor);
        self.wake_writer();
    }

    /// The next bytes for `cursor`, at most `limit` of them.
    pub(crate) fn poll_read(
        &mut self,
        cursor: usize,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Bytes>>> {
        let Cursor { position, lagged, .. } = self.cursors[cursor];
        if let Some(lagged) = lagged {
            return Poll::Ready(Some(Err(io::Error::other(lagged))));
        }
        if position >= self.written() {
            return match &self.end {
                Some(Ok(())) => Poll::Ready(None),
                Some(Err(e)) => Poll::Ready(Some(Err(io::Error::new(e.kind(), Arc::clone(e))))),
                None => {
                    self.cursors[cursor].waker = Some(cx.waker().clone());
                    Poll::Pending
                }
            };
        }
        let offset = (position % CHUNK_BYTES as u64) as usize;
        let data = match self
            .chunks
            .get(((position - self.window_start) / CHUNK_BYTES as u64) as usize)
        {
            Some(chunk) => chunk.slice(offset..chunk.len().min(offset + limit)),
            None => Bytes::copy_from_slice(&self.tail[offset..self.tail.len().min(offset + limit)]),
        };
        self.cursors[cursor].position += data.len() as u64;
        self.wake_writer();
        Poll::Ready(Some(Ok(data)))
    }

    fn finish_chunk(&mut self) {
        let tail = std::mem::take(&mut self.tail);
        if !tail.is_empty() {
            // Spare capacity would not count against the memory limit.
            let exact = tail.capacity() == tail.len();
            self.chunks.push_back(if exact { tail.into() } else { Bytes::copy_from_slice(&tail) });
        }
    }

    fn fastest(&self) -> Option<u64> {
        self.positions().max()
    }

    fn positions(&self) -> impl Iterator<Item = u64> {
        let active = self.cursors.iter().filter(|(_, cursor)| cursor.lagged.is_none());
        active.map(|(_, cursor)| cursor.position)
    }

    /// For a stream-only body, drops chunks that every reader has passed, and cuts off readers more
    /// than `LAG_BYTES_MAX` behind.
    fn trim(&mut self) {
        if !self.is_stream_only {
            return;
        }
        // With no reader left, only the disk can want the rest.
        let fastest = self.fastest().unwrap_or(self.written());
        let slowest = self.positions().min().unwrap_or(fastest);
        let keep_from = slowest.max(fastest.saturating_sub(LAG_BYTES_MAX));
        while self.window_start + CHUNK_BYTES as u64 <= keep_from
            && let Some(chunk) = self.chunks.pop_front()
        {
            let next = self.window_start + CHUNK_BYTES as u64;
            for (_, cursor) in &mut self.cursors {
                if cursor.lagged.is_none() && cursor.position < next {
                    let mut digest = self.dropped_bytes_hash.clone();
                    digest.write(&chunk[..(cursor.position - self.window_start) as usize]);
                    cursor.lagged =
                        Some(Lagged { position: cursor.position, digest: digest.finish() });
                }
            }
            self.dropped_bytes_hash.write(&chunk);
            self.window_start = next;
        }
    }

    fn wake_readers(&mut self) {
        self.cursors.iter_mut().filter_map(|(_, cursor)| cursor.waker.take()).for_each(Waker::wake);
    }

    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}
