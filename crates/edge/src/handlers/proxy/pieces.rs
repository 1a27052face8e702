//! Fetches, stores and serves a large file in pieces, when clients ask for ranges of it.
//!
//! Pieces are joined only if they have the same strong validator (RFC 9111 §3.4). If the file
//! changes between two pieces, the response is aborted and the stored pieces are removed.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use async_stream::try_stream;
use forestall_cache::{Access, CachedResponse, Filler, PIECE_BYTES, Reader, Tier, piece_range};
use forestall_http1::Headers;
use forestall_http1::name::{CONTENT_LENGTH, CONTENT_RANGE, IF_RANGE};
use forestall_policy::conditional::{Role, Validators};
use forestall_policy::range::Part;
use forestall_policy::{NoCacheReason, Timing, check_storable, coding, update};
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use tokio::task::spawn_local;

use super::cache_request::CacheRequest;
use super::fetch::{Fetch, FetchStamp, NextStep};
use super::piece_ranges::{matching_part, set_range_headers, slice_body};
use crate::handlers::response_builder::{ResponseBuilder, respond_with_ranges};
use crate::message::{Body, ForwardInfo, ForwardReason, Outcome, Response};
use crate::upstream::OriginResponse;

impl Fetch<'_> {
    /// Handles the 206 or 416 that answers our request for the whole pieces in `requested`.
    pub(super) fn handle_range_response(
        &mut self,
        requested: &Range<u64>,
        mut fetched: OriginResponse,
        stamp: FetchStamp,
    ) -> NextStep {
        let Some(part) = matching_part(requested, &fetched) else {
            if fetched.status == StatusCode::PARTIAL_CONTENT {
                self.handle_not_stored(NoCacheReason::NotStorableInPieces, fetched.status);
            }
            return NextStep::FetchUncached;
        };
        // From here on, the head describes the whole file.
        fetched.status = StatusCode::OK;
        fetched.headers.remove(CONTENT_RANGE);
        fetched.headers.remove(CONTENT_LENGTH);

        let fits_in_memory = part.length <= self.cache_request.cache().limits().object_bytes;
        let is_whole_file = fetched.body.remaining() == Some(part.length);
        if !(is_whole_file && fits_in_memory && part.length <= PIECE_BYTES) {
            return self.store_first_piece(&part, fetched, stamp, fits_in_memory);
        }
        // The file is no larger than a piece, so it is stored like any other response.
        match self.store_head(&fetched, stamp) {
            Ok(entry) => self.store_body_and_respond(entry, fetched.body),
            Err(why) => {
                self.handle_not_stored(why, fetched.status);
                NextStep::respond_or_fetch_uncached(self.relay_range(&part, fetched))
            }
        }
    }

    /// Stores the file's head and the first piece of `part`. Later pieces are fetched one by one,
    /// as clients read them.
    fn store_first_piece(
        &mut self,
        part: &Part,
        fetched: OriginResponse,
        stamp: FetchStamp,
        fits_in_memory: bool,
    ) -> NextStep {
        let cache = self.cache_request.cache();
        match self.store_head_for_pieces(part.length, &fetched, stamp, fits_in_memory) {
            Ok((cached, private_headers)) => {
                let index = part.range.start / PIECE_BYTES;
                if let Some((_, Some(filler))) = cache.open_piece(&cached, index, Access::Fill) {
                    let wanted = piece_range(index, part.length);
                    let piece = slice_body(fetched.body, part.range.start, wanted);
                    spawn_local(filler.fill_from_stream(piece.into_data()));
                }
                self.respond_and_wake_waiters(&cached, private_headers, None)
            }
            Err(why) => {
                self.handle_not_stored(why, fetched.status);
                if why == NoCacheReason::NotStorableInPieces && fits_in_memory {
                    // It cannot be stored in pieces, but it can be stored whole.
                    self.cache_request.refresh_in_background(None);
                }
                NextStep::respond_or_fetch_uncached(self.relay_range(part, fetched))
            }
        }
    }

    /// Returns the stored head, which has no pieces yet, and this client's private headers.
    fn store_head_for_pieces(
        &self,
        file_length: u64,
        fetched: &OriginResponse,
        stamp: FetchStamp,
        fits_in_memory: bool,
    ) -> Result<(CachedResponse, Headers), NoCacheReason> {
        let request = self.cache_request;
        let metadata = self.check_storable(fetched.status, &fetched.headers, stamp)?;
        // Without one, pieces of two versions of the file could be mixed.
        let has_strong_validator = Validators::of(&fetched.headers).for_if_range().is_some();
        // Text is better stored whole, since pieces cannot be compressed.
        let is_better_whole =
            fits_in_memory && request.cx.route().compress && coding::is_text(&fetched.headers);
        if !has_strong_validator || is_better_whole {
            return Err(NoCacheReason::NotStorableInPieces);
        }
        let (head, private_headers) =
            self.build_head(fetched.status, fetched.headers.clone(), metadata, None);
        let hint = self.admission_hint();
        let cached = request.cache().admit_in_pieces(request.key(), head, file_length, hint)?;
        Ok((cached, private_headers))
    }

    /// Cuts the client's range out of a `part` that was not stored. That avoids a second request,
    /// which would fail for a link that works only once. `None` unless the client asked for a
    /// single range inside `part`.
    fn relay_range(&self, part: &Part, fetched: OriginResponse) -> Option<Response> {
        let OriginResponse { status, headers, body } = fetched;
        let request = self.cache_request.http_request();
        let validators = &Validators::of(&headers);
        let builder = ResponseBuilder { request, status, validators, role: Role::Cache };
        if let Some(response) = builder.check_preconditions(|| headers.clone()) {
            return Some(response.with_outcome(self.reason));
        }
        let ranges = builder.ranges(part.length)?;
        let mut unread_body = Some(body);
        let read = |range: Range<u64>| {
            let body = unread_body.take()?;
            let is_inside = part.range.start <= range.start && range.end <= part.range.end;
            if is_inside { Some(slice_body(body, part.range.start, range)) } else { None }
        };
        let response = respond_with_ranges(headers, part.length, ranges, read)?;
        Some(response.with_outcome(self.reason))
    }
}

impl CacheRequest {
    /// Serves a file that is stored in pieces. Missing pieces are fetched as the body is read, and
    /// the outcome is then [`Outcome::Forwarded`].
    pub(super) fn respond_from_pieces(
        &self,
        builder: &ResponseBuilder<'_>,
        cached: &CachedResponse,
        access: Access,
    ) -> Option<Response> {
        let length = cached.length()?;
        let ranges = builder.ranges(length);
        let tier = match &ranges {
            _ if self.method() == Method::HEAD => Some(cached.tier),
            Some(ranges) => slowest_tier(cached, ranges),
            None => cached.has_pieces(&(0..length)),
        };
        let outcome = match tier {
            Some(tier) => Outcome::Hit(tier),
            None if self.directives().only_if_cached || self.directives().no_store => return None,
            None => ForwardInfo { stored: true, ..ForwardReason::Partial.into() }.into(),
        };

        let fetcher = Rc::new(self.for_shared_fetch(&cached.head.variant));
        let headers = cached.head.headers.clone();
        let read = |range| Rc::clone(&fetcher).read_pieces(cached.clone(), range, access);
        let response = match ranges {
            Some(ranges) => {
                respond_with_ranges(headers, length, ranges, |range| Some(read(range)))?
            }
            None => Response::new(builder.status, headers, read(0..length)),
        };
        Some(response.with_outcome(outcome))
    }

    /// Delays a response with missing pieces until its first bytes have arrived. If that fails, the
    /// client has been sent nothing yet, so its request can still go to the origin.
    pub(super) async fn wait_for_first_piece(&self, mut response: Response) -> Response {
        let length = response.body.remaining();
        let mut chunks = response.body.into_data();
        let first = chunks.next().await;
        if let Some(Err(_)) = first {
            return self.fetch_uncached(ForwardReason::Partial).await;
        }
        response.body = Body::from_data(stream::iter(first).chain(chunks), length);
        response
    }

    /// A body that reads `range` of the file, piece by piece.
    fn read_pieces(
        self: Rc<Self>,
        cached: CachedResponse,
        range: Range<u64>,
        access: Access,
    ) -> Body {
        let length = range.end - range.start;
        let first_index = range.start / PIECE_BYTES;
        let end_index = range.end.div_ceil(PIECE_BYTES);
        let data = try_stream! {
            let mut next_piece = Some(self.open_piece(&cached, first_index, &range, access)?);
            let mut next_index = first_index;
            while let Some(mut piece) = next_piece.take() {
                // Open the next piece now, so that its fetch overlaps with reading this one.
                next_index += 1;
                if next_index < end_index {
                    next_piece = Some(self.open_piece(&cached, next_index, &range, access)?);
                }
                while let Some(chunk) = piece.next().await {
                    yield chunk?;
                }
            }
        };
        Body::from_data(data, Some(length))
    }

    /// Opens the part of piece `index` that lies in `range`. Starts the piece's fetch if it is
    /// neither stored nor being fetched.
    fn open_piece(
        self: &Rc<Self>,
        cached: &CachedResponse,
        index: u64,
        range: &Range<u64>,
        access: Access,
    ) -> io::Result<Reader> {
        let evicted = || io::Error::other("a piece left the cache as it was opened");
        let (reader, filler) =
            self.cache().open_piece(cached, index, access).ok_or_else(evicted)?;
        let piece_start = index * PIECE_BYTES;
        let slice = reader.slice(range.start.saturating_sub(piece_start)..range.end - piece_start);
        if let Some(filler) = filler {
            spawn_local(Rc::clone(self).fetch_piece(cached.clone(), index, filler));
        }
        slice.ok_or_else(evicted)
    }

    async fn fetch_piece(self: Rc<Self>, cached: CachedResponse, index: u64, filler: Filler) {
        let validator = cached.head.validators.for_if_range();
        let range = piece_range(index, u64::MAX);
        let adjust = |headers: &mut Headers| {
            update::remove_conditional_and_range_headers(headers);
            if let Some(validator) = &validator {
                headers.insert(IF_RANGE, validator);
            }
            set_range_headers(headers, &range);
        };
        let requested = self.now();
        let fetched = match self.send(&Method::GET, adjust).await {
            Ok(fetched) => fetched,
            Err(failure) => return filler.fail(io::Error::other(failure)),
        };
        let timing = Timing { requested, received: self.now() };

        let headers = &fetched.headers;
        let file_length = matching_part(&range, &fetched).map(|part| part.length);
        if file_length == cached.length()
            && Validators::of(headers).for_if_range() == validator
            && check_storable(StatusCode::OK, headers, self.directives(), self.rules(), timing)
                .is_ok()
        {
            return filler.fill_from_stream(fetched.body.into_data()).await;
        }
        if !fetched.status.is_server_error() {
            self.cache().remove(&cached);
            // The origin's servers may each have a different `ETag` for the file. With the marker,
            // the client's next request is passed through, and does not fail in the same way.
            self.set_hit_for_miss(Some(NoCacheReason::Changed));
        }
        filler.fail(io::Error::other("the file changed at the origin between two of its pieces"));
    }
}

/// The slowest tier that serving `ranges` reads from. `None` if a piece is missing.
fn slowest_tier(cached: &CachedResponse, ranges: &[Range<u64>]) -> Option<Tier> {
    let mut slowest = cached.tier;
    for range in ranges {
        slowest = slowest.max(cached.has_pieces(range)?);
    }
    Some(slowest)
}
