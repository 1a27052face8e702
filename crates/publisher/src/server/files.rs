//! The routes that send a whole filter.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{Stream, stream};
use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, ETAG, IF_NONE_MATCH, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::{HttpError, Response, ok};
use crate::set::Set;

const CHUNK_BYTES: usize = 256 << 10;
/// The lowest level that uses dynamic Huffman codes. A filter has no repeats, so higher levels gain
/// nothing.
const LEVEL: Compression = Compression::new(2);

pub(super) fn snapshot(set: &Set, hash: &str, request: &HeaderMap) -> Result<Response, HttpError> {
    let gone =
        || HttpError::new(StatusCode::NOT_FOUND, "that is not the newest snapshot; poll the feed");
    let file = set.feed().snapshot(hash).ok_or_else(gone)?;
    let is_gzipped = accepts_gzip(request);
    let tag = format!("\"{hash}{}\"", if is_gzipped { "-gzip" } else { "" });
    let mut response = with_etag("application/jsonl", file.clone(), &tag, request);
    if response.status() == StatusCode::OK {
        set.counters.downloads.fetch_add(1, Relaxed);
        if is_gzipped {
            *response.body_mut() = StreamBody::new(gzip(file)).boxed_unsync();
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
    }
    let caching = if request.contains_key(AUTHORIZATION) {
        "private, max-age=31536000, immutable"
    } else {
        "max-age=31536000, immutable"
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static(caching));
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept-Encoding"));
    Ok(response)
}

pub(super) fn guava(set: &Set, request: &HeaderMap) -> Result<Response, HttpError> {
    if set.settings.guava.is_none() {
        return Err(HttpError::new(
            StatusCode::NOT_FOUND,
            "start the publisher with --guava FUNNEL",
        ));
    }
    let early =
        || HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the first scan is not finished");
    let (file, hash) = set.scanned.lock().guava.clone().ok_or_else(early)?;
    let mut response = with_etag("application/octet-stream", file, &format!("\"{hash}\""), request);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(response)
}

/// The file, or a 304 if the request names its tag.
fn with_etag(media_type: &'static str, file: Bytes, tag: &str, request: &HeaderMap) -> Response {
    let is_held = list_values(request, IF_NONE_MATCH)
        .any(|held| held == "*" || held.trim_start_matches("W/") == tag);
    let mut response = ok(media_type, if is_held { Bytes::new() } else { file });
    if is_held {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    }
    response.headers_mut().extend(tag.parse().ok().map(|tag| (ETAG, tag)));
    response
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    list_values(request, ACCEPT_ENCODING).any(|member| {
        let (coding, weight) = member.split_once(';').unwrap_or((member, "q=1"));
        let weight = weight.split_once('=').and_then(|(_, number)| number.trim().parse().ok());
        coding.trim().eq_ignore_ascii_case("gzip") && weight.is_some_and(|q: f32| q > 0.0)
    })
}

fn list_values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// Compresses while it sends, since a stored copy would take most of a filter's memory again.
fn gzip(file: Bytes) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
    let step = |(mut encoder, mut rest): (GzEncoder<Vec<u8>>, Bytes)| {
        encoder.write_all(&rest.split_to(rest.len().min(CHUNK_BYTES)))?;
        if rest.is_empty() {
            return Ok((Frame::data(encoder.finish()?.into()), None));
        }
        let chunk = std::mem::take(encoder.get_mut());
        io::Result::Ok((Frame::data(chunk.into()), Some((encoder, rest))))
    };
    stream::try_unfold(Some((GzEncoder::new(Vec::new(), LEVEL), file)), move |state| async move {
        let Some(state) = state else { return Ok(None) };
        tokio::task::spawn_blocking(move || step(state)).await?.map(Some)
    })
}
