//! A message's body, wherever its bytes come from.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use forestall_cache::Reader;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body_util::BodyDataStream;
use hyper::body::{Frame, Incoming, SizeHint};

/// A request's body: as hyper gives it, or after some of it has been read ahead.
pub(crate) trait RequestBody:
    hyper::body::Body<Data = Bytes, Error: Error + Send + Sync> + Send + Unpin + 'static
{
}

impl RequestBody for Incoming {}
impl RequestBody for Body {}

pub(crate) enum Body {
    Full(Bytes),
    Stored(Reader),
    /// Frames, and how many bytes are left in them if that is known.
    Frames(BoxStream<'static, io::Result<Frame<Bytes>>>, Option<u64>),
}

impl Body {
    pub(crate) const EMPTY: Body = Body::Full(Bytes::new());

    pub(crate) fn stream(
        bytes: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        length: Option<u64>,
    ) -> Body {
        Body::Frames(bytes.map_ok(Frame::data).boxed(), length)
    }

    /// Its bytes, without any trailers.
    pub(crate) fn into_bytes(self) -> BodyDataStream<Body> {
        BodyDataStream::new(self)
    }

    pub(crate) fn remaining(&self) -> Option<u64> {
        match self {
            Body::Full(bytes) => Some(bytes.len() as u64),
            Body::Stored(reader) => reader.remaining(),
            Body::Frames(_, remaining) => *remaining,
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Body::Full(bytes) if bytes.is_empty() => Poll::Ready(None),
            Body::Full(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Body::Stored(reader) => reader.poll_next_unpin(cx).map_ok(Frame::data),
            Body::Frames(frames, remaining) => {
                let next = ready!(frames.poll_next_unpin(cx));
                if let (Some(Ok(frame)), Some(remaining)) = (&next, remaining) {
                    let length = frame.data_ref().map_or(0, Bytes::len);
                    *remaining = remaining.saturating_sub(length as u64);
                }
                Poll::Ready(next)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.remaining() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining().map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("remaining", &self.remaining()).finish_non_exhaustive()
    }
}
