//! A request's body on its way to the origin.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use http::header::EXPECT;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Failure;
use crate::body::{Body, RequestBody};
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::limits::{Limit, PROGRESS_BYTES};
use crate::strip::strip_headers;

/// An idempotent request with a body up to this size is held whole, so that it can be repeated.
const REPEATABLE_BYTES_MAX: u64 = 64 << 10;
/// An origin need not answer `Expect`, so its silence counts as consent (RFC 9110 §10.1.1).
const CONTINUE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) enum Upload {
    Whole(Bytes),
    Streamed(Box<Streamed>),
}

#[derive(Debug)]
pub(crate) struct Streamed {
    /// Until it has been sent once.
    body: Mutex<Option<Body>>,
    progress: Arc<Mutex<Progress>>,
    /// Told when the origin wants the body, if the client waits to hear that.
    consent: Option<Arc<Notify>>,
}

#[derive(Debug, Default)]
struct Progress {
    moved: Option<Instant>,
    awaits_client: bool,
    failure: Option<Failure>,
}

impl Upload {
    pub(crate) const NONE: Upload = Upload::Whole(Bytes::new());

    pub(crate) async fn new(
        body: impl RequestBody,
        request: &Inbound,
        client: &Arc<Client>,
        route: usize,
    ) -> Result<Upload, Failure> {
        let length = body.size_hint().exact();
        if body.is_end_stream() {
            return Ok(Upload::NONE);
        }
        if request.method.is_idempotent()
            && !request.expects_continue
            && length.is_some_and(|length| length <= REPEATABLE_BYTES_MAX)
        {
            let whole = timeout(client.edge().limits.client_timeout, body.collect()).await;
            let whole = whole.inspect_err(|_| client.broke(Limit::SlowWriter));
            let whole = whole.map_err(|_| Failure::ClientStalled)?;
            return Ok(Upload::Whole(whole.map_err(|_| Failure::ClientBroke)?.to_bytes()));
        }
        let progress = Arc::<Mutex<Progress>>::default();
        let frames = watch(body, Arc::clone(client), route, Arc::clone(&progress));
        let consent = request.expects_continue.then(Arc::<Notify>::default);
        // It is the first read of the body that makes hyper tell the client to continue.
        let frames = match consent.clone() {
            None => frames.boxed(),
            Some(consent) => async move {
                let _ = timeout(CONTINUE_PATIENCE, consent.notified()).await;
                frames
            }
            .flatten_stream()
            .boxed(),
        };
        let body = Mutex::new(Some(Body::Frames(frames, length)));
        Ok(Upload::Streamed(Box::new(Streamed { body, progress, consent })))
    }

    /// The body for one attempt. Only the first gets one that is not repeatable.
    pub(super) fn body(&mut self) -> Body {
        match self {
            Upload::Whole(bytes) => Body::Full(bytes.clone()),
            Upload::Streamed(it) => it.body.get_mut().take().expect("it is sent only once"),
        }
    }

    /// Passes the client's `Expect` on.
    pub(super) fn prepare(&self, mut request: Request<Body>) -> Request<Body> {
        if let Upload::Streamed(streamed) = self
            && let Some(consent) = streamed.consent.clone()
        {
            request.headers_mut().insert(EXPECT, HeaderValue::from_static("100-continue"));
            hyper::ext::on_informational(&mut request, move |interim| {
                if interim.status() == StatusCode::CONTINUE {
                    consent.notify_one();
                }
            });
        }
        request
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

    /// What the client did wrong, if anything.
    pub(super) fn failure(&self) -> Option<Failure> {
        self.progress(|progress| progress.failure)
    }

    fn progress<T: Default>(&self, read: impl FnOnce(&Progress) -> T) -> T {
        match self {
            Upload::Whole(_) => T::default(),
            Upload::Streamed(streamed) => read(&streamed.progress.lock()),
        }
    }
}

/// The body's frames, held to the route's limit and stripped, with their `progress` noted.
fn watch(
    mut body: impl RequestBody,
    client: Arc<Client>,
    route: usize,
    progress: Arc<Mutex<Progress>>,
) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
    let (mut bytes, mut credited) = (0, 0);
    stream::poll_fn(move |cx| {
        let mut next = Pin::new(&mut body).poll_frame(cx).map_err(io::Error::other);
        let (mut progress, route) = (progress.lock(), &client.edge().routes[route]);
        progress.awaits_client = next.is_pending();
        match &mut next {
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Some(Err(_))) => progress.failure = Some(Failure::ClientBroke),
            Poll::Ready(Some(Ok(frame))) => {
                bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
                if let Some(trailers) = frame.trailers_mut() {
                    strip_headers(&client.edge().entry_strip, trailers);
                    strip_headers(&route.request_strip, trailers);
                    route.remove_forgeries(&client.edge().entry_strip, trailers);
                }
            }
            Poll::Ready(None) => {}
        }
        if bytes > route.body_bytes_max {
            client.broke(Limit::Body);
            progress.failure = Some(Failure::TooLarge);
            return Poll::Ready(Some(Err(io::Error::other(Failure::TooLarge))));
        }
        let is_over = matches!(next, Poll::Ready(None)) || body.is_end_stream();
        if is_over || bytes - credited >= PROGRESS_BYTES {
            (progress.moved, credited) = (Some(Instant::now()), bytes);
        }
        next
    })
}
