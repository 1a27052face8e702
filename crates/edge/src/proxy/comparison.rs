//! Fetches a URL anonymously after a client with credentials got a response that claims to be
//! shareable, and compares the two.
//!
//! This is how visitors with cookies get hits, though none of their own responses is stored. A
//! comparison that is skipped or given up costs a miss, and the next such client starts another.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use bytes::Bytes;
use forestall_cache::{Effort, Flights, Found, Join, Lead, Recoder};
use forestall_policy::admission::Admit;
use forestall_policy::coding::Coding;
use forestall_policy::conditional::Validators;
use forestall_policy::range::Part;
use forestall_policy::{Comparison, Refusal, Variant};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, RANGE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::Trip;
use super::credentialed::{is_trouble, was_stored};
use super::fetch::{Fetch, Mode};
use super::recheck::RecheckLimit;
use super::relay::BodyCopy;
use crate::metrics::Counter;
use crate::origin::Answer;
use crate::reply::{Reason, Reply};

/// A body up to this size is read at the origin's pace, however slow its client is. A larger one
/// is fetched a second time only once it has been asked for twice.
const SMALL_BYTES_MAX: u64 = 1 << 20;
/// Comparisons of small bodies that may run at once.
const SMALL_MAX: usize = 64;
/// The same for large ones. These go at a client's pace, so they must not use up the others.
const LARGE_MAX: usize = 8;
/// How long a comparison may hold its place.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The comparisons under way.
#[derive(Debug)]
pub(crate) struct Comparisons {
    /// Each lasts from a credentialed request's miss until its comparison has ended.
    pub(super) flights: Flights<()>,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    pub(super) rechecks: RecheckLimit,
}

/// One comparison.
struct Task {
    /// The anonymous request.
    trip: Box<Trip>,
    /// The response that the client with credentials got.
    status: StatusCode,
    version: Version,
    coding: Option<Coding>,
    is_part: bool,
    /// The names of that client's credentials.
    names: u64,
    variant: Variant,
    /// What the cache had for the URL.
    stored: Option<Found>,
    /// `stored` is fresh, and fit for that client.
    stored_is_usable: bool,
    lead: Option<Lead<()>>,
    permit: OwnedSemaphorePermit,
}

/// What a head says of the bytes behind it.
struct Version {
    strong_etag: Option<Vec<u8>>,
    /// Of the whole body, if that is not compressed.
    length: Option<u64>,
}

/// What the anonymous response must have, beside the same status.
enum Expected {
    Digest(blake3::Hash),
    Version,
}

impl Default for Comparisons {
    fn default() -> Comparisons {
        Comparisons {
            flights: Flights::default(),
            small: Arc::new(Semaphore::new(SMALL_MAX)),
            large: Arc::new(Semaphore::new(LARGE_MAX)),
            rechecks: RecheckLimit::default(),
        }
    }
}

/// Starts a comparison for `answer`, unless one is under way or has just been made. The caller
/// must copy the answer's body to what this returns.
pub(super) fn start(
    trip: &Trip,
    answer: &Answer,
    vary: &[HeaderName],
    stored: Option<Found>,
    lead: Option<Lead<()>>,
) -> Option<BodyCopy> {
    let key = &trip.query.key;
    let comparisons = &trip.edge().comparisons;
    if trip.cache().comparison(key).is_some_and(|it| it.is_too_recent_to_repeat(trip.now()))
        || trip.query.last_refusal(trip.cache(), false) == Some(Refusal::TooLarge)
    {
        return None;
    }
    let stored_is_usable = stored.as_ref().is_some_and(|stored| {
        trip.now() < stored.head.freshness.expiry(stored.soft_purged())
            && trip.query.fits(trip.cache(), trip.route(), stored, trip.now()).is_ok()
    });
    let version = Version::of(&answer.headers, answer.body.remaining());
    let is_part = answer.status == StatusCode::PARTIAL_CONTENT;
    let stored_etag = stored.as_ref().and_then(|it| it.head.validators.origin_strong_etag());
    let is_costly = is_part || version.length > Some(SMALL_BYTES_MAX);
    if is_costly && stored_is_usable && stored_etag.is_some() && stored_etag == version.strong_etag
    {
        // The client insisted on the origin, and that has confirmed what is stored.
        return None;
    }
    let variant = Variant::new(&answer.headers, &trip.query.request.headers, true);
    let lead = lead.or_else(|| comparisons.lead(trip, &variant))?;
    let Ok(permit) = Arc::clone(&comparisons.small).try_acquire_owned() else {
        trip.client.count(Counter::ComparisonsSkipped);
        return None;
    };
    let task = Task {
        trip: trip.anonymous(vary.iter()),
        status: if is_part { StatusCode::OK } else { answer.status },
        version,
        coding: Coding::of(&answer.headers),
        is_part,
        names: trip.route().rules.credential_names(&trip.query.request.headers),
        variant,
        stored,
        stored_is_usable,
        lead: Some(lead),
        permit,
    };
    trip.note(None);
    let (copy, receiver) = mpsc::channel(4);
    let body = received(receiver, answer.body.remaining()).boxed();
    tokio::spawn(timeout(TIMEOUT, task.run(body)));
    Some(copy)
}

impl Comparisons {
    fn lead(&self, trip: &Trip, variant: &Variant) -> Option<Lead<()>> {
        match self.flights.join(&trip.query.key, variant) {
            Join::Lead(lead) => Some(lead),
            Join::Wait(_) => None,
        }
    }
}

impl Task {
    async fn run(mut self, body: BoxStream<'static, io::Result<Bytes>>) -> Option<()> {
        let expected = self.expect(body).await?;
        if self.lead.is_none() {
            self.lead = Some(self.trip.edge().comparisons.lead(&self.trip, &self.variant)?);
        }
        // Members who had a usable response keep it. No other may be given the new one just yet.
        if !self.stored_is_usable {
            self.update(|before| before.or(Some(Comparison::Pending)));
        }
        let mut reply = self.fetch().await;
        let status = match reply.status {
            StatusCode::PARTIAL_CONTENT => StatusCode::OK,
            status => status,
        };
        if !was_stored(&reply) {
            self.not_stored(&reply, status);
            return None;
        }
        let headers = std::mem::take(reply.headers.map());
        let version = Version::of(&headers, reply.body.remaining());
        let mut body = reply.body.into_bytes();
        if status != self.status {
            self.conclude(false);
        } else if let Expected::Digest(expected) = expected {
            let recoder = self.trip.cache().recoder();
            let found = digest(recoder, body, Coding::of(&headers)).await?;
            self.conclude(found == expected);
            return Some(());
        } else {
            self.conclude(self.version.is_same(&version));
        }
        // The rest of the download still counts against the limit.
        while body.try_next().await.ok()?.is_some() {}
        Some(())
    }

    /// Reads as much of the client's own response as is needed to compare it.
    async fn expect(
        &mut self,
        mut body: BoxStream<'static, io::Result<Bytes>>,
    ) -> Option<Expected> {
        let mut is_large = self.version.length.is_some_and(|length| length > SMALL_BYTES_MAX);
        let mut start = Vec::new();
        let mut bytes = 0;
        while !is_large
            && !self.is_part
            && let Some(data) = body.try_next().await.ok()?
        {
            bytes += data.len() as u64;
            is_large = bytes > SMALL_BYTES_MAX;
            start.push(Ok(data));
        }
        if (is_large || self.trip.route().admit == Admit::SecondHit) && !self.is_admitted(bytes) {
            return None;
        }
        if is_large {
            let permit = Arc::clone(&self.trip.edge().comparisons.large).try_acquire_owned();
            let skipped = |_: &_| self.trip.client.count(Counter::ComparisonsSkipped);
            self.permit = permit.inspect_err(skipped).ok()?;
        }
        if (is_large || self.is_part) && self.version.strong_etag.is_some() {
            return Some(Expected::Version);
        }
        if self.is_part {
            self.note(Refusal::Unjoinable);
            return None;
        }
        if is_large {
            // Nobody may be kept waiting for a slow client.
            self.lead = None;
        }
        let body = stream::iter(start).chain(body);
        digest(self.trip.cache().recoder(), body, self.coding).await.map(Expected::Digest)
    }

    fn is_admitted(&self, bytes_read: u64) -> bool {
        let bytes = self.version.length.unwrap_or(bytes_read);
        self.trip.route().admit == Admit::Always
            || self.lead.as_ref().is_some_and(Lead::has_waiters)
            || self.stored.is_some()
            || self.trip.cache().was_asked_for_before(&self.trip.query.key, bytes)
    }

    async fn fetch(&self) -> Reply {
        let mut trip = self.trip.clone();
        trip.client.count(Counter::AnonymousFetches);
        let is_too_large = self.version.length > Some(trip.cache().limits().object_bytes);
        let headers = &mut trip.query.request.headers;
        if self.is_part {
            // A range's ETag is that of the plain bytes.
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            if is_too_large {
                // It is kept in pieces, each fetched when it is wanted.
                headers.insert(RANGE, HeaderValue::from_static("bytes=0-0"));
            }
        }
        let lead = match trip.edge().flights.join(&trip.query.key, &self.variant) {
            Join::Lead(lead) => Some(lead),
            Join::Wait(_) => None,
        };
        let stale = self.stored.clone();
        Fetch { trip, reason: Reason::UriMiss, stale, mode: Mode::Comparison, lead }
            .run_boxed()
            .await
    }

    /// The anonymous response is not for the cache.
    fn not_stored(&mut self, reply: &Reply, status: StatusCode) {
        let refusal = self.trip.query.last_refusal(self.trip.cache(), false);
        let was_too_large = status == self.status
            && matches!(refusal, None | Some(Refusal::TooLarge | Refusal::NoRoom));
        let has_failed =
            reply.outcome.is_our_own() || (is_trouble(status) && self.stored.is_some());
        if !was_too_large && !has_failed {
            return self.conclude(false);
        }
        refusal.into_iter().for_each(|refusal| self.note(refusal));
        self.update(|before| before.filter(|&it| it != Comparison::Pending));
    }

    fn conclude(&mut self, is_same: bool) {
        let Trip { client, query, .. } = &*self.trip;
        let cache = self.trip.cache();
        let found = cache.lookup(&query.key, &query.request.headers).ok();
        if is_same {
            client.count(Counter::ComparisonsMatched);
            let expiry = found.map(|found| found.head.freshness.expiry(None)).unwrap_or_default();
            self.update(|before| {
                Some(Comparison::matched(before, self.status, self.names, expiry))
            });
        } else {
            client.count(Counter::ComparisonsDiffered);
            self.update(|_| Some(Comparison::personal(self.trip.now())));
            // The mark can be evicted, or lost in a restart, before the response is.
            found.iter().for_each(|found| cache.keep_for_anonymous(found));
        }
        self.lead = None;
    }

    fn update(&self, change: impl FnOnce(Option<Comparison>) -> Option<Comparison>) {
        self.trip.cache().update_comparison(&self.trip.query.key, change);
    }

    /// Tells later requests with credentials not to wait for each other.
    fn note(&self, refusal: Refusal) {
        self.trip.cache().note(&self.trip.query.key, true, Some(refusal));
    }
}

impl Version {
    fn of(headers: &HeaderMap, body_bytes: Option<u64>) -> Version {
        let length = Part::of(headers).map(|part| part.length).or(body_bytes);
        Version {
            strong_etag: Validators::of(headers).origin_strong_etag(),
            length: length.filter(|_| Coding::of(headers) == Some(Coding::Identity)),
        }
    }

    fn is_same(&self, other: &Version) -> bool {
        self.strong_etag == other.strong_etag
            && self.length.zip(other.length).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// The body that a [`BodyCopy`] was sent. It fails if its client left before the end.
fn received(
    mut receiver: mpsc::Receiver<Option<Bytes>>,
    mut remaining: Option<u64>,
) -> impl Stream<Item = io::Result<Bytes>> {
    let bytes = try_stream! {
        while remaining != Some(0) {
            let next = receiver.recv().await.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
            let Some(data) = next else { break };
            remaining = remaining.map(|bytes| bytes.saturating_sub(data.len() as u64));
            yield data;
        }
    };
    bytes.fuse()
}

/// A hash of the decoded body. One in a coding that we cannot read is hashed as it is.
async fn digest(
    recoder: &Recoder,
    body: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    coding: Option<Coding>,
) -> Option<blake3::Hash> {
    let (mut sender, result) = oneshot::channel();
    let coding = coding.unwrap_or(Coding::Identity);
    recoder.spawn(body, coding, Coding::Identity, Effort::Passing, async |plain| {
        let hash = plain.try_fold(blake3::Hasher::new(), async |mut hasher, data| {
            hasher.update(&data);
            Ok(hasher)
        });
        let hashed = tokio::select! {
            hashed = hash => hashed,
            // The comparison has timed out.
            () = sender.closed() => return,
        };
        if let Ok(hasher) = hashed {
            let _ = sender.send(hasher.finalize());
        }
    });
    result.await.ok()
}
