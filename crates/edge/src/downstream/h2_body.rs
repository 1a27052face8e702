//! Reads and writes bodies on HTTP/2 streams.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use forestall_http1::Headers;
use futures_util::{StreamExt, stream};
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::context::InterimQueue;
use crate::message::{Body, Frame};
use crate::wire::BodyObserver;

/// A request's body. Its first read sends `100 Continue` to `continue_queue`, if there is one.
pub(super) fn receive(
    mut stream: RecvStream,
    length: Option<u64>,
    mut continue_queue: Option<Rc<InterimQueue>>,
) -> Body {
    let frames = stream::poll_fn(move |cx| {
        if let Some(queue) = continue_queue.take() {
            queue.push(StatusCode::CONTINUE, Headers::new());
        }
        poll_frame(&mut stream, cx).map_err(io::Error::other)
    });
    Body::Stream(frames.fuse().boxed_local(), length)
}

fn poll_frame(
    stream: &mut RecvStream,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame, h2::Error>>> {
    if let Some(data) = ready!(stream.poll_data(cx)?) {
        // This fails only once the stream has closed.
        let _ = stream.flow_control().release_capacity(data.len());
        return Poll::Ready(Some(Ok(Frame::Data(data))));
    }
    let trailers = ready!(stream.poll_trailers(cx))?;
    Poll::Ready(trailers.map(|map| {
        let mut trailers = Headers::from_iter(&map);
        trailers.remove_known(forestall_http1::NOT_IN_TRAILERS);
        Ok(Frame::Trailers(trailers))
    }))
}

/// Sends a response's body at the client's pace. After an error, the stream has been reset.
pub(super) async fn send(
    mut stream: SendStream<Bytes>,
    body: &mut Body,
    observer: &mut impl BodyObserver,
) -> Result<(), h2::Error> {
    loop {
        let next = poll_fn(|cx| {
            let next = body.poll_next_unpin(cx);
            observer.on_waiting(next.is_pending());
            match next {
                Poll::Ready(next) => Poll::Ready(Ok(next)),
                Poll::Pending => stream.poll_reset(cx).map(|reason| Err(h2::Error::from(reason?))),
            }
        });
        match next.await? {
            Some(Ok(Frame::Data(data))) => {
                wait_for_capacity(&mut stream).await?;
                observer.on_data(data.len());
                let is_last = body.is_empty();
                stream.send_data(data, is_last)?;
                if is_last {
                    return Ok(());
                }
            }
            Some(Ok(Frame::Trailers(trailers))) => {
                return stream.send_trailers(to_header_map(&trailers));
            }
            None if body.remaining().is_none() => return stream.send_data(Bytes::new(), true),
            None | Some(Err(_)) => {
                stream.send_reset(Reason::INTERNAL_ERROR);
                return Err(Reason::INTERNAL_ERROR.into());
            }
        }
    }
}

/// h2 buffers whatever it is given. Waiting for room first keeps that to one frame of ours.
async fn wait_for_capacity(stream: &mut SendStream<Bytes>) -> Result<(), h2::Error> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or(Reason::CANCEL)??;
    }
    Ok(())
}

/// The fields in h2's form, without those that HTTP/2 forbids (RFC 9113 §8.2.2).
pub(super) fn to_header_map(headers: &Headers) -> HeaderMap {
    use forestall_http1::KnownNames;
    use forestall_http1::name::{CONNECTION, KEEP_ALIVE, TE, TRANSFER_ENCODING, UPGRADE};
    const FORBIDDEN: KnownNames =
        KnownNames::of(&[CONNECTION, KEEP_ALIVE, TE, TRANSFER_ENCODING, UPGRADE]);

    let mut map = HeaderMap::with_capacity(headers.len());
    for (name, value) in headers.iter() {
        if !FORBIDDEN.contains(name) && !name.is("proxy-connection") {
            let value = HeaderValue::from_bytes(value).expect("it has no control characters");
            map.append(name.to_header_name(), value);
        }
    }
    map
}
