//! Keeps one request's ids out of the cache.
//!
//! Many frameworks copy a request's id into their response. A stored copy would give it to every
//! later client, and send whoever reads the logs to the wrong request.

use forestall_http1::name::VARY;
use forestall_http1::{Headers, Name};

use crate::context::Context;
use crate::spans::TRACEPARENT;

/// Where an origin names its span (W3C Trace Context, level 2).
const TRACERESPONSE: Name<'static> = Name::from_static("traceresponse");

/// Whether a response varies by an id. Ids are set after the cache lookup, so all clients would get
/// the same variant.
pub(super) fn is_varied(cx: &Context, response: &Headers) -> bool {
    response.members(VARY).filter_map(Name::parse).any(|name| carries_id(cx, name))
}

/// Moves the headers that repeat the request's ids from `stored` to `private`.
pub(super) fn move_echoes(cx: &Context, stored: &mut Headers, private: &mut Headers) {
    let id = cx.request_id();
    let is_echo = |&(name, value): &(Name<'_>, &[u8])| {
        // A proxy's id may be its client's choice, such as `nosniff`. That must not take a header of
        // any other purpose out of the stored response.
        let repeats_id =
            || value == id.get() && (id.is_generated() || name.to_lowercase().ends_with(b"id"));
        !name.is_known() && (carries_id(cx, name) || repeats_id())
    };
    let echoes: Headers = stored.iter().filter(is_echo).collect();
    if !echoes.is_empty() {
        stored.remove_all(echoes.names());
        private.extend(echoes.iter());
    }
}

fn carries_id(cx: &Context, name: Name<'_>) -> bool {
    let log = &cx.edge().log;
    let mut set_headers = cx.route().set_request_headers.iter();
    log.request_id_header.as_ref().is_some_and(|header| header == name)
        || log.tracing.is_some() && (name == TRACEPARENT || name == TRACERESPONSE)
        || set_headers.any(|(header, value)| name.is(header) && value.has_request_id())
}
