//! Converts between a client's byte ranges and the whole pieces that we ask the origin for.

use std::io;
use std::ops::Range;

use async_stream::try_stream;
use forestall_cache::PIECE_BYTES;
use forestall_http1::Headers;
use forestall_http1::name::{ACCEPT_ENCODING, RANGE};
use forestall_policy::coding::Coding;
use forestall_policy::range::{self, Part, Spec};
use futures_util::StreamExt;
use http::{Method, StatusCode};

use crate::message::{Body, Request};
use crate::upstream::OriginResponse;

/// No file is this long, and origins may fail to parse a larger number.
const OFFSET_MAX: u64 = 1 << 62;

/// The request's first range, widened to whole pieces. The response to that has the client's bytes
/// even if it turns out to be uncacheable. `None` unless the request is a `GET` with a `Range`.
pub(super) fn covering_first_range(request: &Request) -> Option<Range<u64>> {
    if request.method != Method::GET {
        return None;
    }
    let specs = range::requested(&request.headers)?;
    let Spec::Span(first, last) = specs[0] else {
        // It asks for the last bytes, so we need the file's length first. Any piece tells us that.
        return Some(0..PIECE_BYTES);
    };
    let start = first.min(OFFSET_MAX) / PIECE_BYTES * PIECE_BYTES;
    let end = if last < OFFSET_MAX { (last + 1).next_multiple_of(PIECE_BYTES) } else { u64::MAX };
    Some(start..end)
}

/// Makes a request ask for `range` of the uncompressed file.
pub(super) fn set_range_headers(headers: &mut Headers, range: &Range<u64>) {
    headers.insert(RANGE, range::to_header(range));
    headers.insert(ACCEPT_ENCODING, "identity");
}

/// The response's `Content-Range`, if it is an uncompressed 206 with exactly the `requested` bytes,
/// or with as many of them as the file has.
pub(super) fn matching_part(requested: &Range<u64>, fetched: &OriginResponse) -> Option<Part> {
    let part = Part::of(&fetched.headers)?;
    let is_match = fetched.status == StatusCode::PARTIAL_CONTENT
        && part.range == (requested.start..requested.end.min(part.length))
        && fetched.body.remaining().is_none_or(|bytes| bytes == part.range.end - part.range.start)
        && Coding::of(&fetched.headers) == Some(Coding::Identity);
    if is_match { Some(part) } else { None }
}

/// Cuts the file's bytes `wanted` out of a `body` that starts at the file's offset `body_start`.
pub(super) fn slice_body(body: Body, body_start: u64, wanted: Range<u64>) -> Body {
    let length = wanted.end - wanted.start;
    let mut chunks = body.into_data();
    let mut position = body_start;
    let data = try_stream! {
        while position < wanted.end {
            let next = chunks.next().await;
            let chunk = next.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))??;
            let in_chunk = |at: u64| at.saturating_sub(position).min(chunk.len() as u64) as usize;
            let overlap = chunk.slice(in_chunk(wanted.start)..in_chunk(wanted.end));
            position += chunk.len() as u64;
            if !overlap.is_empty() {
                yield overlap;
            }
        }
    };
    Body::from_data(data, Some(length))
}
