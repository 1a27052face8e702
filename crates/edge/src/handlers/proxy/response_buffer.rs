//! A bounded buffer between the origin and a client, for a body that is not stored, like nginx's
//! `proxy_buffering`.
//!
//! An ordinary page fits in the buffer, so a slow client does not tie up a connection to the
//! origin. Once the buffer is full, the origin is read at the client's speed.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use http::Version;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::context::Context;
use crate::edge::ProcessState;
use crate::message::{Frame, Request};
use crate::metrics::Limit;

/// The size of one response's buffer.
const BUFFER_BYTES: usize = (1 << 20) + (256 << 10);
/// A frame counts as at least this large, which bounds the number of tiny frames too.
const FRAME_BYTES_MIN: usize = 32;

/// A body's frames, which any thread may read.
pub(super) type Frames = BoxStream<'static, io::Result<Frame>>;

/// The writing end of a buffer. It is `Send`, since compression writes from another thread.
pub(super) struct BufferWriter {
    sender: mpsc::UnboundedSender<Buffered>,
    /// The bytes that all of this worker's buffers together may still take.
    worker_budget: Arc<Semaphore>,
    /// How long to wait for the client to make room.
    client_timeout: Duration,
    process: Arc<ProcessState>,
}

/// One item in the buffer.
struct Buffered {
    /// `None` marks the end of the body.
    item: Option<io::Result<Frame>>,
    /// The room that it takes in this buffer and in the worker's budget, until it has been read.
    _permits: Option<[OwnedSemaphorePermit; 2]>,
}

/// Starts a task that reads `source` into a new buffer. Returns the buffer's reading end.
pub(super) fn spawn(
    cx: &Context,
    request: &Request,
    source: impl Stream<Item = io::Result<Frame>> + 'static,
) -> Frames {
    let (writer, frames) = buffer(cx, request);
    spawn_local(writer.write_all(source));
    frames
}

/// Both ends of a new buffer for the response to `request`.
pub(super) fn buffer(cx: &Context, request: &Request) -> (BufferWriter, Frames) {
    let (sender, mut receiver) = mpsc::unbounded_channel::<Buffered>();
    let frames = stream::poll_fn(move |task| {
        receiver.poll_recv(task).map(|next| match next {
            Some(buffered) => buffered.item,
            // The writer was dropped before the end. A truncated body must not look complete.
            None => Some(Err(io::Error::other("the response was given up"))),
        })
    });
    // A stalled HTTP/1 client hits its connection's timeout. But one HTTP/2 stream can stall while
    // its connection stays active, and would then hold the origin's connection for ever.
    let client_timeout = match request.version {
        Version::HTTP_2 => cx.edge().limits.client_timeout,
        _ => Duration::MAX,
    };
    let writer = BufferWriter {
        sender,
        worker_budget: Arc::clone(&cx.client.worker.response_buffer_budget),
        client_timeout,
        process: Arc::clone(&cx.edge().process),
    };
    (writer, frames.fuse().boxed())
}

impl BufferWriter {
    /// Copies `source` into the buffer, until it ends or the client leaves or times out.
    pub(super) async fn write_all(self, source: impl Stream<Item = io::Result<Frame>>) {
        tokio::select! {
            () = self.copy_frames(source) => {}
            () = self.sender.closed() => {}
        }
    }

    async fn copy_frames(&self, source: impl Stream<Item = io::Result<Frame>>) {
        let buffer_room = Arc::new(Semaphore::new(BUFFER_BYTES));
        // When the worker's budget is used up, one frame at a time may still pass.
        let single_frame = Arc::new(Semaphore::new(1));
        let mut source = pin!(source);
        loop {
            let item = source.next().await;
            let Some(Ok(frame)) = &item else {
                // The end of the body, or an error.
                let _ = self.sender.send(Buffered { item, _permits: None });
                return;
            };
            let bytes = frame.data().map_or(0, Bytes::len);
            let bytes = bytes.clamp(FRAME_BYTES_MIN, BUFFER_BYTES) as u32;
            let Some(buffer_permit) = self.acquire(&buffer_room, bytes).await else { return };
            let worker_permit = match Arc::clone(&self.worker_budget).try_acquire_many_owned(bytes)
            {
                Ok(permit) => Some(permit),
                Err(_) => self.acquire(&single_frame, 1).await,
            };
            let Some(worker_permit) = worker_permit else { return };
            let buffered = Buffered { item, _permits: Some([buffer_permit, worker_permit]) };
            if self.sender.send(buffered).is_err() {
                return;
            }
        }
    }

    /// Waits until the client has read enough to free `count` permits. `None` if it times out.
    async fn acquire(&self, room: &Arc<Semaphore>, count: u32) -> Option<OwnedSemaphorePermit> {
        match timeout(self.client_timeout, Arc::clone(room).acquire_many_owned(count)).await {
            Ok(permit) => permit.ok(),
            Err(_timed_out) => {
                self.process.limit_counts.count(Limit::SlowReader);
                None
            }
        }
    }
}
