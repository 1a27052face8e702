//! Carries a response that is not stored from the origin to its one client.
//!
//! The origin is read a little ahead of the client, so a slow client does not hold an origin's
//! connection for an ordinary page. Beyond that the client sets the pace.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use bytes::Bytes;
use forestall_cache::Effort;
use forestall_policy::coding::{self, Accepted, Coding};
use forestall_policy::conditional::{Role, Validators, Verdict};
use forestall_policy::{Asked, credentials};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use http::header::{ETAG, RANGE, TRAILER};
use http::{HeaderValue, Method, StatusCode, Version};
use hyper::body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use crate::body::Body;
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::limits::Limit;
use crate::origin::{Answer, Download, Way};
use crate::reply::Reply;

const READ_AHEAD_BYTES: usize = (1 << 20) + (256 << 10);
/// What a frame counts for at least, so that a flood of tiny ones is bounded too.
const FRAME_BYTES_MIN: usize = 32;

type Item = io::Result<Frame<Bytes>>;

/// Takes a copy of each piece of a body as it passes, and then `None` for its end.
pub(super) type BodyCopy = mpsc::Sender<Option<Bytes>>;

pub(super) fn unstored(way: Way<'_>, request: &Inbound, answer: Answer) -> Reply {
    unstored_with_copy(way, request, answer, None)
}

pub(super) fn unstored_with_copy(
    way: Way<'_>,
    request: &Inbound,
    answer: Answer,
    copy: Option<BodyCopy>,
) -> Reply {
    let Answer { status, mut headers, body } = answer;
    // The origin knows its own tag, and the client the one that we gave it.
    if status == StatusCode::NOT_MODIFIED
        && let Verdict::NotModified(Some(tag)) =
            Validators::of(&headers).evaluate(&request.headers, Role::Cache)
    {
        headers.insert(ETAG, tag);
    }
    if request.method == Method::HEAD {
        return Reply::new(status, headers, Body::EMPTY);
    }
    let recipient = Recipient { client: way.client, is_stream: request.version == Version::HTTP_2 };
    let mut body = match copy {
        None => read_ahead(body, recipient),
        Some(copy) => {
            let (pump, piped) = pipe(body.remaining(), recipient);
            tokio::spawn(pump.run(copied(body, copy)));
            piped
        }
    };
    let recoder = way.client.edge().cache.recoder();
    if way.route.compress && coding::recodable(status, &headers) == Some(Coding::Identity) {
        coding::vary_by_coding(&mut headers);
        let to = Accepted::read(&request.headers).best(Coding::ALL);
        if to != Coding::Identity
            && !headers.contains_key(TRAILER)
            && !request.headers.contains_key(RANGE)
            && !Asked::read(&request.headers, &way.route.rules).no_transform
            && !could_leak_by_length(way, request)
            && !recoder.is_busy()
        {
            coding::describe_recoded(&mut headers, to);
            let (pump, recoded) = pipe(None, recipient);
            let consume = |output| pump.run(TryStreamExt::map_ok(output, Frame::data));
            recoder.spawn(body.into_bytes(), Coding::Identity, to, Effort::Passing, consume);
            body = recoded;
        }
    }
    Reply::new(status, headers, body)
}

/// BREACH: another site can make a member's browser ask for a page that shows text of its choosing
/// beside a secret, and guess the secret from the compressed length.
fn could_leak_by_length(way: Way<'_>, request: &Inbound) -> bool {
    let is_from_elsewhere = |site: &HeaderValue| site == "cross-site" || site == "same-site";
    request.headers.get("sec-fetch-site").is_some_and(is_from_elsewhere)
        && (credentials::has_any(&request.headers) || way.client.activity.logins.any())
}

/// The frames of `download`. Each is copied first, so the copy is whole by the time the client is.
fn copied(mut download: Download, copy: BodyCopy) -> impl Stream<Item = Item> {
    try_stream! {
        while let Some(frame) = download.try_next().await? {
            if let Some(data) = frame.data_ref() {
                // Whoever wanted the copy may have seen enough.
                let _ = copy.send(Some(data.clone())).await;
            }
            yield frame;
        }
        let _ = copy.send(None).await;
    }
}

/// Whom a body is for.
#[derive(Clone, Copy)]
struct Recipient<'a> {
    client: &'a Arc<Client>,
    /// One stream of many can stand still while its connection moves, so it needs a time-out of
    /// its own, or it would hold the origin's connection for ever.
    is_stream: bool,
}

fn read_ahead(mut download: Download, recipient: Recipient<'_>) -> Body {
    let length = download.remaining();
    // Most small bodies came with their head, and need no task.
    let first = match download.next().now_or_never() {
        Some(None) => return Body::EMPTY,
        Some(Some(Ok(frame))) if download.remaining() == Some(0) => {
            return Body::Full(frame.into_data().unwrap_or_default());
        }
        first => first.flatten(),
    };
    let (pump, body) = pipe(length, recipient);
    tokio::spawn(pump.run(stream::iter(first).chain(download)));
    body
}

/// The writing end of a body.
struct Pump {
    /// Each item holds its room until it is read.
    sender: mpsc::UnboundedSender<(Option<Item>, [Option<OwnedSemaphorePermit>; 2])>,
    client: Arc<Client>,
    patience: Duration,
}

fn pipe(length: Option<u64>, Recipient { client, is_stream }: Recipient<'_>) -> (Pump, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let frames = stream::poll_fn(move |cx| {
        receiver.poll_recv(cx).map(|next| match next {
            Some((item, _room)) => item,
            // Only an end that is announced is an end.
            None => Some(Err(io::Error::other("the response was given up"))),
        })
    });
    let patience = if is_stream { client.edge().limits.client_timeout } else { Duration::MAX };
    (
        Pump { sender, client: Arc::clone(client), patience },
        Body::Frames(frames.fuse().boxed(), length),
    )
}

impl Pump {
    /// Copies `source` until it ends or the client leaves.
    async fn run(self, source: impl Stream<Item = Item>) {
        let room = Arc::new(Semaphore::new(READ_AHEAD_BYTES));
        // With the worker's budget spent, one frame at a time still gets through.
        let last_resort = Arc::new(Semaphore::new(1));
        let copy = async {
            let mut source = pin!(source);
            loop {
                let item = source.next().await;
                let Some(Ok(frame)) = &item else {
                    return self.sender.send((item, [None, None])).ok();
                };
                let bytes = frame.data_ref().map_or(0, Bytes::len);
                let bytes = bytes.clamp(FRAME_BYTES_MIN, READ_AHEAD_BYTES) as u32;
                let own = self.wait_for(&room, bytes).await?;
                let budget = Arc::clone(&self.client.worker.read_ahead);
                let shared = match budget.try_acquire_many_owned(bytes) {
                    Ok(permit) => permit,
                    Err(_) => self.wait_for(&last_resort, 1).await?,
                };
                self.sender.send((item, [Some(own), Some(shared)])).ok()?;
            }
        };
        tokio::select! {
            _ = copy => {}
            () = self.sender.closed() => {}
        }
    }

    async fn wait_for(&self, room: &Arc<Semaphore>, count: u32) -> Option<OwnedSemaphorePermit> {
        let permit = timeout(self.patience, Arc::clone(room).acquire_many_owned(count)).await;
        permit.inspect_err(|_| self.client.broke(Limit::SlowReader)).ok()?.ok()
    }
}
