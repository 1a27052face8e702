//! Large files that are asked for in ranges, and so are fetched and kept piece by piece.
//!
//! Pieces are joined only under one strong validator (RFC 9111 §3.4). If the file changes between
//! two of them the response is aborted, and what was stored goes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_stream::try_stream;
use forestall_cache::{Filler, Found, PIECE_BYTES, Reader, Tier, Visit, piece_range};
use forestall_policy::coding::{self, Coding};
use forestall_policy::conditional::{Role, Validators};
use forestall_policy::range::{self, Part, Spec};
use forestall_policy::{Refusal, Timing, judge, update};
use futures_util::StreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, IF_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::Trip;
use super::fetch::{Fetch, Moment};
use crate::body::Body;
use crate::inbound::Inbound;
use crate::origin::{Answer, Download, Upload};
use crate::present::{Presentation, in_ranges};
use crate::reply::{Forward, Outcome, Reason, Reply};

/// No file is longer, and origins may not read a larger number.
const OFFSET_MAX: u64 = 1 << 62;

/// What to ask the origin for, for a request with ranges: the pieces that its first range touches.
/// That holds the client's bytes even if nothing may be stored. The last bytes of a file can be
/// found only once its length is known, which any piece tells.
pub(super) fn first_wanted(request: &Inbound) -> Option<Range<u64>> {
    let specs = range::requested(&request.headers).filter(|_| request.method == Method::GET)?;
    let Spec::Span(first, last) = specs[0] else { return Some(0..PIECE_BYTES) };
    let end = if last < OFFSET_MAX { (last + 1).next_multiple_of(PIECE_BYTES) } else { u64::MAX };
    Some(first.min(OFFSET_MAX) / PIECE_BYTES * PIECE_BYTES..end)
}

pub(super) fn ask_for(span: &Range<u64>, headers: &mut HeaderMap) {
    headers.insert(RANGE, range::to_header(span));
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

/// What `answer` holds, if that is exactly what the file has of `span`.
fn part_of(span: &Range<u64>, answer: &Answer) -> Option<Part> {
    Part::of(&answer.headers).filter(|part| {
        answer.status == StatusCode::PARTIAL_CONTENT
            && part.range == (span.start..span.end.min(part.length))
            && answer.body.remaining().is_none_or(|n| n == part.range.end - part.range.start)
            && Coding::of(&answer.headers) == Some(Coding::Identity)
    })
}

/// The bytes `wanted` of a body that begins at `position`.
fn cut(body: Download, mut position: u64, wanted: Range<u64>) -> Body {
    let (mut body, length) = (body.into_bytes(), wanted.end - wanted.start);
    let bytes = try_stream! {
        while position < wanted.end {
            let data = body.next().await.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))??;
            let offset = |at: u64| at.saturating_sub(position).min(data.len() as u64) as usize;
            let inside = data.slice(offset(wanted.start)..offset(wanted.end));
            position += data.len() as u64;
            if !inside.is_empty() {
                yield inside;
            }
        }
    };
    Body::stream(bytes, Some(length))
}

impl Fetch {
    /// Handles the answer to a request for `span` of a file that is not stored.
    pub(super) async fn first_piece(
        mut self,
        span: Range<u64>,
        mut answer: Answer,
        at: Moment,
    ) -> Reply {
        let reply = match part_of(&span, &answer) {
            Some(part) => {
                answer.headers.remove(CONTENT_RANGE);
                answer.status = StatusCode::OK;
                self.keep_part(&part, answer, at)
            }
            None if answer.status == StatusCode::PARTIAL_CONTENT => {
                self.refused(Refusal::Unjoinable, answer.status);
                None
            }
            None => None,
        };
        self.or_pass(reply).await
    }

    fn keep_part(&mut self, part: &Part, mut answer: Answer, at: Moment) -> Option<Reply> {
        let cache = Arc::clone(self.trip.cache());
        answer.headers.remove(CONTENT_LENGTH);
        let fits_whole = part.length <= cache.limits().object_bytes;
        if fits_whole && part.length <= PIECE_BYTES && answer.body.remaining() == Some(part.length)
        {
            return self.whole(answer, at).unwrap_or_else(|answer| self.relay_part(part, *answer));
        }
        // Only the whole can be compressed, and only a validator tells two versions' pieces apart.
        let is_text = self.trip.route().compress && coding::is_text(&answer.headers);
        let is_joinable =
            Validators::of(&answer.headers).for_if_range().is_some() && !(is_text && fits_whole);
        let stored = self.judge(answer.status, &answer.headers, at).and_then(|judged| {
            is_joinable.then_some(()).ok_or(Refusal::Unjoinable)?;
            let (draft, unshared) = self.draft(answer.status, answer.headers.clone(), judged, None);
            let key = &self.trip.query.key;
            Ok((cache.admit_in_pieces(key, draft, part.length, self.claim())?, unshared))
        });
        match stored {
            Ok((found, unshared)) => {
                // The rest is fetched piece by piece, at the client's pace.
                let index = part.range.start / PIECE_BYTES;
                if let Some((_, Some(filler))) = cache.open_piece(&found, index, Visit::First) {
                    let piece = cut(answer.body, part.range.start, piece_range(index, part.length));
                    tokio::spawn(filler.fill_from(piece.into_bytes()));
                }
                self.admitted(&found, unshared, None)
            }
            Err(refusal) => {
                self.refused(refusal, answer.status);
                if refusal == Refusal::Unjoinable && fits_whole {
                    self.trip.refresh(None);
                }
                self.relay_part(part, answer)
            }
        }
    }

    /// Gives the client its range of a part that is not stored. A second request might not get
    /// the same answer, as with a link that works once.
    fn relay_part(&self, part: &Part, Answer { status, headers, body }: Answer) -> Option<Reply> {
        let (request, validators) = (&self.trip.query.request, &Validators::of(&headers));
        let view = Presentation { request, status, validators, role: Role::Cache };
        let reply = view.unmet(|| headers.clone()).or_else(|| {
            let (ranges, mut body) = (range::resolve(&view.specs()?, part.length)?, Some(body));
            in_ranges(headers, part.length, ranges, |range| {
                let is_inside = part.range.start <= range.start && range.end <= part.range.end;
                Some(cut(body.take().filter(|_| is_inside)?, part.range.start, range))
            })
        });
        Some(reply?.because(self.reason))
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
        let slower = |tier: Tier, range| Some(tier.max(found.has_pieces(range)?));
        let tier = match &ranges {
            _ if self.query.request.method == Method::HEAD => Some(found.tier),
            Some(ranges) => ranges.iter().try_fold(found.tier, slower),
            None => found.has_pieces(&(0..length)),
        };
        if tier.is_none() && (self.query.asked.only_if_cached || self.query.asked.no_store) {
            return None;
        }
        let trip = Arc::<Trip>::from(self.for_everybody(&found.head.variant));
        let headers = found.head.headers();
        let read = |range| Arc::clone(&trip).read_pieces(found.clone(), range, visit);
        let reply = match ranges {
            Some(ranges) => in_ranges(headers, length, ranges, |range| Some(read(range)))?,
            None => Reply::new(view.status, headers, read(0..length)),
        };
        let partial = Forward { stored: true, ..Reason::Partial.into() };
        Some(reply.because(tier.map_or(partial.into(), Outcome::Hit)))
    }

    /// Holds back the head of a reply that needs pieces until its first bytes are here. If they
    /// cannot be had, the origin can still answer for itself.
    pub(super) async fn await_first_piece(self, mut reply: Reply) -> Reply {
        let (length, mut bytes) = (reply.body.remaining(), reply.body.into_bytes());
        match bytes.next().await {
            Some(Err(_)) => self.pass(Reason::Partial).await,
            first => {
                reply.body = Body::stream(futures_util::stream::iter(first).chain(bytes), length);
                reply
            }
        }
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
        let (version, span) = (found.head.validators.for_if_range(), piece_range(index, u64::MAX));
        let adjust = |headers: &mut HeaderMap| {
            update::remove_conditions(headers);
            headers.extend(version.clone().map(|version| (IF_RANGE, version)));
            ask_for(&span, headers);
        };
        let requested = self.now();
        let answer = self.way().send(&self.query.request, &Method::GET, adjust, Upload::NONE).await;
        let answer = match answer {
            Ok(answer) => answer,
            Err(failure) => return filler.fail(io::Error::other(failure)),
        };
        let timing = Timing { requested, received: self.now() };
        let rules = &self.route().rules;
        if part_of(&span, &answer).map(|part| part.length) == found.length()
            && Validators::of(&answer.headers).for_if_range() == version
            && judge(StatusCode::OK, &answer.headers, &self.query.asked, rules, timing).is_ok()
        {
            return filler.fill_from(answer.body.into_bytes()).await;
        }
        if !answer.status.is_server_error() {
            self.cache().remove(&found);
            // If the origin's servers disagree about its tag, the client's next try must not fail too.
            self.note(Some(Refusal::Changed));
        }
        filler.fail(io::Error::other("the file changed at the origin between two of its pieces"));
    }
}
