//! The headers of a site's files, and the responses that the edge makes for a site.

use forestall_http1::name::{
    ACCEPT_RANGES, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, LAST_MODIFIED,
    LOCATION,
};
use forestall_http1::{Buffer, Headers, KnownNames};
use forestall_policy::Time;
use forestall_site::{Charset, content_coding, media_type};
use http::{HeaderValue, StatusCode};

use crate::message::{Body, ForwardReason, Response};

const REVALIDATE: &str = "public, max-age=0, must-revalidate";

/// A file's headers, except its `ETag`. `modified` is in Unix seconds.
pub(super) fn file_headers(name: &[u8], charset: Charset, modified: Option<u64>) -> Headers {
    let mut headers = Headers::new();
    headers.append(CONTENT_TYPE, media_type(name, charset).as_bytes());
    headers.append(CACHE_CONTROL, REVALIDATE);
    headers.append(ACCEPT_RANGES, "bytes");
    if let Some(coding) = content_coding(name) {
        headers.append(CONTENT_ENCODING, coding.name());
    }
    if let Some(seconds) = modified {
        headers.append(LAST_MODIFIED, Time(seconds.saturating_mul(1000)).to_header());
    }
    headers
}

/// The same bytes get the same tag from a folder and from a deployment, on every edge.
pub(super) fn set_etag(headers: &mut Headers, blake3_hex: &str) {
    let tag = Buffer::concat([b"\"", &blake3_hex.as_bytes()[..24], b"\""]);
    headers.insert(ETAG, tag.as_slice());
}

/// Turns a file's headers into those of an error page, which has no validators and is not stored.
pub(super) fn mark_as_error_page(headers: &mut Headers) {
    headers.remove_known(const { KnownNames::of(&[ETAG, LAST_MODIFIED, ACCEPT_RANGES]) });
    headers.insert(CACHE_CONTROL, "no-store");
}

/// Browsers keep a permanent redirect for ever unless they are told not to, and a rollback could
/// then not take it back.
pub(super) fn redirect(status: StatusCode, location: &str) -> Response {
    let mut headers = Headers::from_iter([(CACHE_CONTROL, REVALIDATE)]);
    // A location with a control character is left out, not sent with a space in its place.
    if let Ok(location) = HeaderValue::from_bytes(location.as_bytes()) {
        headers.append(LOCATION, location);
    }
    Response::new(status, headers, Body::EMPTY)
}

/// The 404 of a site that has no page for it.
pub(super) fn default_not_found() -> Response {
    Response::message(StatusCode::NOT_FOUND, "there is no such file")
}

pub(super) fn method_not_allowed() -> Response {
    let mut response = Response::message(StatusCode::METHOD_NOT_ALLOWED, "files can only be read");
    response.headers.append(ALLOW, "GET, HEAD");
    response
}

/// The 503 for a file that storage has failed to deliver.
pub(super) fn storage_error() -> Response {
    Response::message(StatusCode::SERVICE_UNAVAILABLE, "the file cannot be read")
        .with_outcome(ForwardReason::UriMiss)
}
