//! A request's body on its way to the origin.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Failure;
use crate::body::{Body, RequestBody};
use crate::connection::Client;
use crate::strip::strip_headers;

/// An idempotent request with a body up to this size is held whole, so that it can be repeated.
const REPEATABLE_BYTES_MAX: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) enum Upload {
    Whole(Bytes),
    /// The body, until it has been sent once.
    Streamed(Mutex<Option<Body>>, Arc<Mutex<Progress>>),
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    moved: Option<Instant>,
    awaits_client: bool,
    is_broken: bool,
}

impl Upload {
    pub(crate) const NONE: Upload = Upload::Whole(Bytes::new());

    pub(crate) async fn new(
        mut body: impl RequestBody,
        is_idempotent: bool,
        client: &Client,
        route: usize,
    ) -> Result<Upload, Failure> {
        let (length, edge) = (body.size_hint().exact(), Arc::clone(client.edge()));
        if body.is_end_stream() {
            return Ok(Upload::NONE);
        }
        if is_idempotent && length.is_some_and(|length| length <= REPEATABLE_BYTES_MAX) {
            let whole = timeout(edge.client_timeout, body.collect()).await;
            let whole = whole.map_err(|_| Failure::ClientStalled)?;
            return Ok(Upload::Whole(whole.map_err(|_| Failure::ClientBroke)?.to_bytes()));
        }
        let progress = Arc::<Mutex<Progress>>::default();
        let noted = Arc::clone(&progress);
        let frames = stream::poll_fn(move |cx| {
            let mut next = Pin::new(&mut body).poll_frame(cx).map_err(io::Error::other);
            let mut progress = noted.lock();
            progress.awaits_client = next.is_pending();
            match &mut next {
                Poll::Ready(Some(Ok(frame))) => {
                    progress.moved = Some(Instant::now());
                    if let Some(trailers) = frame.trailers_mut() {
                        strip_headers(&edge.entry_strip, trailers);
                        strip_headers(&edge.routes[route].request_strip, trailers);
                    }
                }
                Poll::Ready(Some(Err(_))) => progress.is_broken = true,
                _ => {}
            }
            next
        });
        Ok(Upload::Streamed(Mutex::new(Some(Body::Frames(frames.boxed(), length))), progress))
    }

    /// The body for one attempt. Only the first gets one that is not repeatable.
    pub(super) fn body(&mut self) -> Body {
        match self {
            Upload::Whole(bytes) => Body::Full(bytes.clone()),
            Upload::Streamed(body, _) => body.get_mut().take().expect("it is sent only once"),
        }
    }

    pub(super) fn is_repeatable(&self) -> bool {
        matches!(self, Upload::Whole(_))
    }

    pub(super) fn last_progress(&self) -> Option<Instant> {
        self.progress(|progress| progress.moved)
    }

    pub(super) fn awaits_client(&self) -> bool {
        self.progress(|progress| progress.awaits_client)
    }

    pub(super) fn is_broken(&self) -> bool {
        self.progress(|progress| progress.is_broken)
    }

    fn progress<T: Default>(&self, read: impl FnOnce(&Progress) -> T) -> T {
        match self {
            Upload::Whole(_) => T::default(),
            Upload::Streamed(_, progress) => read(&progress.lock()),
        }
    }
}
