//! Answers a request from a stored response.

use std::hash::Hasher;
use std::io;
use std::ops::Range;

use async_stream::try_stream;
use bytes::Bytes;
use forestall_cache::{Detached, Found, PIECE_BYTES, Reader, Visit};
use forestall_policy::coding::Accepted;
use forestall_policy::conditional::Role;
use forestall_policy::{Reuse, Time, update};
use futures_util::{Stream, StreamExt};
use http::header::{ACCEPT_ENCODING, ACCEPT_RANGES, AGE};
use http::{HeaderMap, Method, StatusCode};
use twox_hash::XxHash64;

use super::{Trip, tier};
use crate::body::Body;
use crate::connection::Trust;
use crate::origin::Upload;
use crate::present::Presentation;
use crate::reply::{Outcome, Reply};

/// A range that starts further than this beyond what has arrived is quicker had from the origin.
const SEEK_BYTES_MAX: u64 = 2 * PIECE_BYTES;

impl Trip {
    /// `None` if the client had better ask the origin.
    pub(super) fn respond(&self, found: &Found, visit: Visit) -> Option<Reply> {
        match self.client.trust {
            Trust::Child => self.present(found, visit).map(|reply| tier::for_child(reply, found)),
            _ => self.present(found, visit),
        }
    }

    fn present(&self, found: &Found, visit: Visit) -> Option<Reply> {
        let view = Presentation::of(&self.query.request, found, Role::Cache);
        if let Some(reply) = view.unmet_by(found, visit) {
            return Some(reply);
        }
        if found.is_in_pieces() {
            return self.respond_in_pieces(&view, found, visit);
        }
        let whole = |reader: Reader, is_origins: bool| {
            if reader.is_complete() || !is_origins {
                return Body::Stored(reader);
            }
            let length = reader.remaining();
            Body::stream(self.clone().follow(reader, found.head.status), length)
        };
        let slice = |reader: &Reader, range: Range<u64>| {
            let is_far = !reader.is_complete()
                && visit == Visit::Again
                && range.start > reader.arrived() + SEEK_BYTES_MAX
                && found.head.headers().get(ACCEPT_RANGES).is_some_and(|unit| unit == "bytes");
            if is_far { None } else { reader.slice(range) }
        };
        view.stored(self.cache(), found, (visit, self.query.asked.no_transform), whole, slice)
    }

    /// Reads a body as it arrives. A client that is detached for lagging goes on with a fetch of
    /// its own, provided that this begins with the very bytes it already has.
    fn follow(
        self,
        mut shared: Reader,
        status: StatusCode,
    ) -> impl Stream<Item = io::Result<Bytes>> {
        try_stream! {
            let mut detached = None;
            while detached.is_none() && let Some(data) = shared.next().await {
                detached = data.as_ref().err().and_then(|e| e.get_ref()?.downcast_ref().copied());
                if detached.is_none() {
                    yield data?;
                }
            }
            drop(shared);
            if let Some(detached) = detached {
                let (first, mut rest) = Box::pin(self.catch_up(detached, status)).await?;
                yield first;
                while let Some(data) = rest.next().await {
                    yield data?;
                }
            }
        }
    }

    /// Fetches again, and reads as far as the client had come.
    async fn catch_up(
        &self,
        detached: Detached,
        status: StatusCode,
    ) -> io::Result<(Bytes, impl Stream<Item = io::Result<Bytes>> + Unpin + use<>)> {
        let adjust = |headers: &mut HeaderMap| {
            update::remove_conditions(headers);
            headers.insert(ACCEPT_ENCODING, Accepted::read(headers).to_header());
        };
        let sent = self.way().send(&self.query.request, &Method::GET, adjust, Upload::NONE).await;
        let answer = sent.map_err(io::Error::other)?;
        let changed = || io::Error::other("the response changed while a slow client read it");
        let (mut body, mut left) = (answer.body.into_bytes(), detached.position);
        let (mut digest, mut data) = (XxHash64::with_seed(0), Bytes::new());
        while left > 0 {
            data = body.next().await.ok_or_else(changed)??;
            let known = data.split_to(left.min(data.len() as u64) as usize);
            digest.write(&known);
            left -= known.len() as u64;
        }
        let is_same = answer.status == status && digest.finish() == detached.digest;
        if is_same { Ok((data, body)) } else { Err(changed()) }
    }
}

/// Labels a reply that no origin had a part in.
pub(super) fn as_hit(reply: Reply, found: &Found, reuse: Reuse, now: Time) -> Reply {
    let staleness = || now.since(found.head.freshness.expiry(found.soft_purged())).as_secs();
    let hit = |tier| match reuse {
        Reuse::Fresh => Outcome::Hit(tier),
        _ => Outcome::StaleHit(tier, staleness()),
    };
    let outcome = match reply.outcome {
        forwarded @ Outcome::Forwarded(_) => forwarded,
        // A file's pieces may lie in another tier than its head.
        Outcome::Hit(tier) => hit(tier),
        _ => hit(found.tier),
    };
    with_age(reply, found, now).because(outcome)
}

/// RFC 9111 §4
pub(super) fn with_age(mut reply: Reply, found: &Found, now: Time) -> Reply {
    reply.headers.insert(AGE, found.head.freshness.age(now).as_secs().into());
    reply
}

/// RFC 9111 §5.2.1.7
pub(super) fn not_cached() -> Reply {
    Reply::refuse(StatusCode::GATEWAY_TIMEOUT, "the request says only-if-cached, and this is not")
}
