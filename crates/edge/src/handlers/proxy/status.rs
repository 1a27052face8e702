//! Groups of status codes that the proxy treats alike.

use http::StatusCode;

/// A 5xx or a 429: the origin is failing or overloaded, which says nothing about the page itself.
pub(super) fn is_origin_error(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// The statuses that `stale-if-error` applies to (RFC 5861 §4).
pub(super) fn allows_stale_if_error(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502..=504)
}

/// A 404 or a 410: the page does not exist.
pub(super) fn is_gone(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}

/// The status that the response would have had without a `Range`: 200 for a 206.
pub(super) fn status_without_range(status: StatusCode) -> StatusCode {
    if status == StatusCode::PARTIAL_CONTENT { StatusCode::OK } else { status }
}
