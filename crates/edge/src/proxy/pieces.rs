//! Large files that are asked for in ranges, and so are fetched and kept piece by piece.
//!
//! Pieces are joined only under one strong validator (RFC 9111 §3.4). If the file changes between
//! two of them the response is aborted, and what was stored goes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_stream::try_stream;
use forestall_cache::{Filler, Found, PIECE_BYTES, Reader, Visit, piece_range};
use forestall_policy::coding::Coding;
use forestall_policy::conditional::Validators;
use forestall_policy::range::{self, Part, Spec};
use forestall_policy::{Refusal, Timing, judge};
use futures_util::StreamExt;
use http::header::{
    ACCEPT_ENCODING, CONTENT_RANGE, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::Trip;
use super::fetch::{Fetch, Moment};
use crate::body::Body;
use crate::inbound::Inbound;
use crate::origin::{Answer, Upload};
use crate::present::{Presentation, in_ranges};
use crate::reply::{Forward, Reason, Reply};

/// The piece to fetch first for a request with ranges. The last bytes of a file can be found only
/// once its length is known, which any piece tells.
pub(super) fn first_wanted(request: &Inbound) -> Option<u64> {
    let specs = range::requested(&request.headers).filter(|_| request.method == Method::GET)?;
    Some(match specs[0] {
        Spec::Span(first, _) => first.min(1 << 62) / PIECE_BYTES,
        Spec::Suffix(_) => 0,
    })
}

pub(super) fn ask_for(index: u64, headers: &mut HeaderMap) {
    headers.insert(RANGE, range::to_header(&piece_range(index, u64::MAX)));
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

/// The file's length, if `answer` is exactly piece `index` of it.
fn length_from_piece(index: u64, answer: &Answer) -> Option<u64> {
    let part = Part::of(&answer.headers)?;
    let is_piece = answer.status == StatusCode::PARTIAL_CONTENT
        && part.range == piece_range(index, part.length)
        && answer.body.remaining().is_none_or(|bytes| bytes == part.range.end - part.range.start)
        && Coding::of(&answer.headers) == Some(Coding::Identity);
    is_piece.then_some(part.length)
}

impl Fetch {
    /// Handles the answer to a request for one piece of a file that is not stored.
    pub(super) async fn first_piece(mut self, index: u64, mut answer: Answer, at: Moment) -> Reply {
        let Some(length) = length_from_piece(index, &answer) else {
            if answer.status == StatusCode::PARTIAL_CONTENT {
                self.refused(Refusal::Unjoinable, answer.status);
            }
            return self.or_pass(None).await;
        };
        answer.headers.remove(CONTENT_RANGE);
        answer.status = StatusCode::OK;
        let cache = Arc::clone(self.trip.cache());
        let judged = match self.judge(answer.status, &answer.headers, at) {
            Ok(judged) => judged,
            Err(refusal) => {
                self.refused(refusal, answer.status);
                return self.or_pass(None).await;
            }
        };
        if length <= PIECE_BYTES.min(cache.limits().object_bytes)
            && answer.body.remaining().is_some()
        {
            let reply = self.whole(answer, at);
            return self.or_pass(reply).await;
        }
        if Validators::of(&answer.headers).for_if_range().is_none() {
            // Nothing would tell two versions' pieces apart, so only the whole can be kept.
            self.refused(Refusal::Unjoinable, answer.status);
            if length <= cache.limits().object_bytes {
                self.trip.refresh(None);
            }
            return self.or_pass(None).await;
        }
        let (draft, unshared) = self.draft(answer.status, answer.headers, judged, None);
        let reply = match cache.store_in_pieces(&self.trip.query.key, draft, length) {
            Ok(found) => {
                if let Some((_, Some(filler))) = cache.open_piece(&found, index, Visit::First) {
                    tokio::spawn(filler.fill_from(answer.body.into_bytes()));
                }
                self.admitted(&found, unshared, None)
            }
            Err(refusal) => {
                self.refused(refusal, answer.status);
                None
            }
        };
        self.or_pass(reply).await
    }
}

impl Trip {
    pub(super) fn respond_in_pieces(
        &self,
        view: &Presentation<'_>,
        found: &Found,
        visit: Visit,
    ) -> Option<Reply> {
        let length = found.length()?;
        let ranges = view.specs().and_then(|specs| range::resolve(&specs, length));
        let is_here = self.query.request.method == Method::HEAD
            || match &ranges {
                Some(ranges) => ranges.iter().all(|range| found.has_pieces(range)),
                None => found.has_pieces(&(0..length)),
            };
        if !is_here && (self.query.asked.only_if_cached || self.query.asked.no_store) {
            return None;
        }
        let (trip, headers) = (Arc::new(self.clone()), found.head.headers());
        let read = |range| Arc::clone(&trip).read_pieces(found.clone(), range, visit);
        let reply = match ranges {
            Some(ranges) => in_ranges(headers, length, ranges, |range| Some(read(range)))?,
            None => Reply::new(view.status, headers, read(0..length)),
        };
        let partial = Forward { stored: true, ..Reason::Partial.into() };
        Some(if is_here { reply } else { reply.because(partial) })
    }

    fn read_pieces(self: Arc<Self>, found: Found, range: Range<u64>, visit: Visit) -> Body {
        let length = range.end - range.start;
        let bytes = try_stream! {
            let (first, end) = (range.start / PIECE_BYTES, range.end.div_ceil(PIECE_BYTES));
            let mut next = Some(self.open_piece(&found, first, &range, visit)?);
            for following in first + 1.. {
                let Some(mut piece) = next.take() else { break };
                // One piece ahead, so that the origin's latency is paid once.
                if following < end {
                    next = Some(self.open_piece(&found, following, &range, visit)?);
                }
                while let Some(data) = piece.next().await {
                    yield data?;
                }
            }
        };
        Body::stream(bytes, Some(length))
    }

    /// Reads what piece `index` has of `range`, and starts its fetch if nobody has.
    fn open_piece(
        self: &Arc<Self>,
        found: &Found,
        index: u64,
        range: &Range<u64>,
        visit: Visit,
    ) -> io::Result<Reader> {
        let gone = || io::Error::other("a piece left the cache as it was opened");
        let (reader, filler) = self.cache().open_piece(found, index, visit).ok_or_else(gone)?;
        let start = index * PIECE_BYTES;
        let wanted = reader.slice(range.start.saturating_sub(start)..range.end - start);
        if let Some(filler) = filler {
            tokio::spawn(Arc::clone(self).fetch_piece(found.clone(), index, filler));
        }
        wanted.ok_or_else(gone)
    }

    async fn fetch_piece(self: Arc<Self>, found: Found, index: u64, filler: Filler) {
        let version = found.head.validators.for_if_range();
        let adjust = |headers: &mut HeaderMap| {
            for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE] {
                headers.remove(name);
            }
            headers.extend(version.clone().map(|version| (IF_RANGE, version)));
            ask_for(index, headers);
        };
        let requested = self.now();
        let answer = self.way().send(&self.query.request, &Method::GET, adjust, Upload::NONE).await;
        let answer = match answer {
            Ok(answer) => answer,
            Err(failure) => return filler.fail(io::Error::other(failure)),
        };
        let timing = Timing { requested, received: self.now() };
        let rules = &self.route().rules;
        if length_from_piece(index, &answer) == found.length()
            && Validators::of(&answer.headers).for_if_range() == version
            && judge(StatusCode::OK, &answer.headers, &self.query.asked, rules, timing).is_ok()
        {
            return filler.fill_from(answer.body.into_bytes()).await;
        }
        if !answer.status.is_server_error() {
            self.cache().remove(&found);
        }
        filler.fail(io::Error::other("the file changed at the origin between two of its pieces"));
    }
}
