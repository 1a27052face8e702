//! Reads a body for one client, whether it is complete or still arriving.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{FutureExt, Stream};
use tokio::task::JoinHandle;

use crate::FileRange;
use crate::body::{Body, ChunkSource};
use crate::sizes::CHUNK_BYTES;

/// A stream of some or all of a body's bytes.
#[derive(Debug)]
pub struct Reader {
    body: Arc<Body>,
    position: u64,
    /// `u64::MAX` while the length is unknown.
    end: u64,
    cursor: Option<usize>,
    disk_read: DiskRead,
}

/// The read of a chunk that was not in the page cache, while it runs on another thread.
#[derive(Debug, Default)]
struct DiskRead(Option<JoinHandle<io::Result<Bytes>>>);

impl Reader {
    /// `None` if the body is no longer kept, and its first bytes are gone.
    pub(crate) fn new(body: Arc<Body>) -> Option<Reader> {
        Reader::over(body, 0..u64::MAX)
    }

    fn over(body: Arc<Body>, range: Range<u64>) -> Option<Reader> {
        let mut cursor = None;
        if body.complete.get().is_none()
            && let Some(fill) = body.fill.lock().as_mut()
        {
            cursor = Some(fill.add_cursor(range.start)?);
        }
        let end = body.length().map_or(range.end, |length| length.min(range.end));
        Some(Reader { body, position: range.start, end, cursor, disk_read: DiskRead::default() })
    }

    /// Another reader, of `range` of the same body.
    pub fn slice(&self, range: Range<u64>) -> Option<Reader> {
        Reader::over(Arc::clone(&self.body), range)
    }

    /// How many bytes are left to read, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        if self.end == u64::MAX {
            return None;
        }
        Some(self.end.saturating_sub(self.position))
    }

    /// How many of the body's bytes have arrived.
    pub fn arrived(&self) -> u64 {
        self.body.written()
    }

    /// If the body lies in a memory file, hands over all the bytes that are left, and moves to the
    /// end. `None` if it does not, or none are left.
    #[inline]
    pub fn take_file_range(&mut self) -> Option<FileRange> {
        let body = self.body.memfd.as_ref()?;
        if self.position >= self.end {
            return None;
        }
        let range = body.file_range(self.position..self.end);
        self.position = self.end;
        Some(range)
    }

    /// All the bytes that are left, if they lie in memory in one piece. Unlike reading them, this
    /// changes no reference count that other threads share.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        let [only] = &self.body.complete.get()?[..] else { return None };
        only.get(usize::try_from(self.position).ok()?..usize::try_from(self.end).ok()?)
    }

    /// Whether all of the body's bytes have arrived.
    pub fn is_complete(&self) -> bool {
        self.body.complete.get().is_some() || self.body.on_disk.is_some()
    }
}

impl Stream for Reader {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.position >= this.end {
            return Poll::Ready(None);
        }
        let limit = (this.end - this.position).min(CHUNK_BYTES as u64) as usize;
        if let Some(cursor) = this.cursor
            && let Some(fill) = this.body.fill.lock().as_mut()
        {
            let next = ready!(fill.poll_read(cursor, limit, cx));
            if let Some(Ok(data)) = &next {
                this.position += data.len() as u64;
            }
            return Poll::Ready(next);
        }
        this.cursor = None;
        let index = (this.position / CHUNK_BYTES as u64) as usize;
        let offset = (this.position % CHUNK_BYTES as u64) as usize;
        let read;
        let chunk = match &this.body.on_disk {
            Some(chunks) => {
                read = ready!(this.disk_read.poll(chunks, index as u32, cx))?;
                Some(&read)
            }
            None => this.body.complete.get().expect("a body without a fill is complete").get(index),
        };
        let Some(chunk) = chunk else { return Poll::Ready(None) };
        if offset >= chunk.len() {
            return Poll::Ready(None);
        }
        let data = chunk.slice(offset..chunk.len().min(offset + limit));
        this.position += data.len() as u64;
        Poll::Ready(Some(Ok(data)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(cursor) = self.cursor
            && let Some(fill) = self.body.fill.lock().as_mut()
        {
            fill.remove_cursor(cursor);
        }
    }
}

impl DiskRead {
    fn poll(
        &mut self,
        source: &Arc<dyn ChunkSource>,
        index: u32,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Bytes>> {
        let task = match &mut self.0 {
            Some(task) => task,
            None => match source.try_read(index) {
                Some(result) => return Poll::Ready(result),
                None => self.0.insert(Arc::clone(source).spawn_read(index)),
            },
        };
        let result = ready!(task.poll_unpin(cx));
        self.0 = None;
        Poll::Ready(result?)
    }
}
