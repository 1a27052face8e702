//! Builds the request head that an origin gets.

use forestall_fleet::PURGE_POSITION;
use forestall_http1::name::{
    CONNECTION, EXPECT, HOST, TE, UPGRADE, X_FORWARDED_FOR, X_FORWARDED_HOST,
};
use forestall_http1::{Buffer, Headers, Name, StaticField, encode_request};
use http::{Method, Version};

use super::transport::Upload;
use crate::context::Context;
use crate::message::Request;

const SURROGATE_CAPABILITY: StaticField =
    StaticField::new("surrogate-capability: forestall=\"Surrogate/1.0\"\r\n");
const X_FORWARDED_PREFIX: Name<'static> = Name::from_static("x-forwarded-prefix");

/// `headers` are the request's, as the caller has adjusted them. `is_for_parent` says whether the
/// origin is a tier of edges.
#[inline]
pub(super) fn encode_head(
    cx: &Context,
    request: &Request,
    method: &Method,
    headers: &mut Headers,
    upload: &Upload,
    is_for_parent: bool,
) -> Buffer {
    let route = cx.route();
    add_proxy_headers(cx, request, headers);
    if is_for_parent
        && let Some(purge_position) =
            cx.edge().fleet.as_ref().and_then(|fleet| fleet.position_header())
    {
        headers.insert(&PURGE_POSITION, purge_position);
    }
    route.request_strip.strip_headers(headers);
    route.remove_aliases_of_reserved_headers(&cx.edge().strip_on_arrival, headers);
    headers.insert(HOST, route.origin_host.as_ref().unwrap_or(&request.authority));
    // After the stripping, so that only the edge can send an internal header.
    for (name, template) in &route.set_request_headers {
        let name = Name::parse(name.as_bytes()).expect("the configuration has been checked");
        match template.render(request, &cx.client.address_text) {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        }
    }
    if upload.expects_continue() {
        headers.insert(EXPECT, "100-continue");
    }

    let stripped = route.prefix.as_ref().map(|prefix| prefix.strip(&request.target));
    let target = stripped.as_ref().unwrap_or(&request.target);
    let mut head = Buffer::new();
    encode_request(&mut head, method, target.as_sent(), headers, upload.length());
    head
}

#[inline]
fn add_proxy_headers(cx: &Context, request: &Request, headers: &mut Headers) {
    headers.append_static(match request.version {
        Version::HTTP_2 => const { &StaticField::new("via: 2 forestall\r\n") },
        Version::HTTP_10 => const { &StaticField::new("via: 1.0 forestall\r\n") },
        _ => const { &StaticField::new("via: 1.1 forestall\r\n") },
    });
    // The client's own have been stripped.
    headers.insert(X_FORWARDED_FOR, &cx.client.address_text);
    headers.insert(X_FORWARDED_HOST, request.authority.as_bytes());
    headers.append_static(if request.is_secure {
        const { &StaticField::new("x-forwarded-proto: https\r\n") }
    } else {
        const { &StaticField::new("x-forwarded-proto: http\r\n") }
    });
    if let Some(prefix) = &cx.route().prefix {
        headers.insert(X_FORWARDED_PREFIX, prefix.as_str());
    }
    headers.append_static(&SURROGATE_CAPABILITY);
    if request.is_websocket {
        headers.insert(UPGRADE, "websocket");
        headers.insert(CONNECTION, "upgrade");
    } else if request.accepts_trailers {
        // RFC 9110 §10.1.4
        headers.insert(TE, "trailers");
        headers.insert(CONNECTION, "te");
    }
}
