//! The pipeline's last steps, which every response goes through.

mod error_pages;
mod headers;

use forestall_http1::name::CONTENT_LENGTH;

use crate::context::Context;
use crate::message::{Body, Response};

/// `is_head` says whether the request's method was `HEAD`.
#[inline]
pub(crate) fn apply(cx: &Context, response: &mut Response, is_head: bool) {
    // A dry run skips the filters, so that it reports the handler's response unchanged.
    if cx.dry_run().is_some() {
        return;
    }
    if cx.route_index.is_some() {
        error_pages::apply(cx.route(), response);
        headers::apply_route_rules(cx, response);
    }
    headers::add_date(cx, &mut response.headers);
    response.outcome.add_cache_status(&mut response.headers);
    if is_head {
        // An origin's response to `HEAD` has no body, and already says how long one would be.
        if let Some(length @ 1..) = response.body.remaining() {
            response.headers.insert_number(CONTENT_LENGTH, length);
        }
        response.body = Body::EMPTY;
    }
}
