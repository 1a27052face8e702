//! Responses that need neither an origin nor files.

use bytes::Bytes;
use forestall_http1::name::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use forestall_http1::{Headers, Name};
use http::{Method, StatusCode};

use crate::context::Context;
use crate::filters::sharing::add_vary;
use crate::message::{Body, PLAIN_TEXT, Request, Response, without_port};
use crate::route::Fixed;

const MAX_FORWARDS: Name<'static> = Name::from_static("max-forwards");

/// Answers what no route sees: the health path, an ACME challenge, or HTTP that must use HTTPS.
#[inline]
pub(crate) fn before_routes(cx: &Context, request: &Request) -> Option<Response> {
    let edge = cx.edge();
    if edge.health_path.as_deref() == Some(request.target.path()) {
        let (status, text) = edge.lifecycle.health();
        let mut response = respond_on_own_path(cx, text);
        response.status = status;
        return Some(response);
    }
    if edge.has_tls && !request.is_secure {
        return respond_without_tls(cx, request);
    }
    None
}

/// Answers for a route that is a redirect or a fixed text.
pub(crate) fn respond(cx: &Context, fixed: &Fixed, request: &Request) -> Response {
    if let Some(trace) = cx.dry_run() {
        trace.set_verdict("The edge answers by itself.");
    }
    match fixed {
        Fixed::Redirect(status, template) => {
            let location = template.render_url(&cx.inputs(request));
            let mut response =
                redirect(*status, if location.is_empty() { b"/" } else { &location });
            add_vary(&mut response.headers, &Vec::from_iter(template.headers()));
            response
        }
        Fixed::Text(status, text) => {
            let mut headers = Headers::new();
            if !text.is_empty() {
                headers.append(CONTENT_TYPE, PLAIN_TEXT);
            }
            Response::new(*status, headers, Body::Full(text.clone()))
        }
    }
}

/// Decrements `Max-Forwards`, or answers the request if it is already 0 (RFC 9110 §7.6.2).
#[inline]
pub(crate) fn apply_max_forwards(request: &mut Request) -> Option<Response> {
    if matches!(request.method, Method::OPTIONS | Method::TRACE) {
        decrement_max_forwards(request)
    } else {
        None
    }
}

#[cold]
fn decrement_max_forwards(request: &mut Request) -> Option<Response> {
    let hops_left: u64 = request.headers.get_str(MAX_FORWARDS)?.parse().ok()?;
    if hops_left > 0 {
        request.headers.insert_number(MAX_FORWARDS, hops_left - 1);
        return None;
    }
    if request.method == Method::TRACE {
        // An echo would hand a script the request's cookies.
        let why = "this server echoes no requests";
        return Some(Response::message(StatusCode::NOT_IMPLEMENTED, why));
    }
    Some(Response::new(StatusCode::OK, Headers::new(), Body::EMPTY))
}

#[inline(never)]
fn respond_without_tls(cx: &Context, request: &Request) -> Option<Response> {
    let edge = cx.edge();
    if let Some(proof) = edge.tls.certificates.http_challenge_response(request.target.path()) {
        return Some(respond_on_own_path(cx, proof.into()));
    }
    let response = redirect_to_https(request, edge.redirect_port?);
    explain(cx, response.status, "HTTP leads to HTTPS");
    Some(response)
}

fn redirect_to_https(request: &Request, port: u16) -> Response {
    let host = without_port(&request.authority);
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    // `OPTIONS *` has no path.
    let target = request.target.as_str();
    let target = if target.starts_with('/') { target } else { "/" };
    // After a 301, a client may turn a POST into a GET.
    let status = if request.is_read() {
        StatusCode::MOVED_PERMANENTLY
    } else {
        StatusCode::PERMANENT_REDIRECT
    };
    redirect(status, format!("https://{host}{port}{target}").as_bytes())
}

fn redirect(status: StatusCode, location: &[u8]) -> Response {
    Response::new(status, Headers::from_iter([(LOCATION, location)]), Body::EMPTY)
}

/// A 200 with plain text, for a path that belongs to the edge itself.
fn respond_on_own_path(cx: &Context, text: Bytes) -> Response {
    explain(cx, StatusCode::OK, "its own path");
    let headers = Headers::from_iter([(CONTENT_TYPE, PLAIN_TEXT), (CACHE_CONTROL, "no-store")]);
    Response::new(StatusCode::OK, headers, Body::Full(text))
}

fn explain(cx: &Context, status: StatusCode, why: &str) {
    if let Some(trace) = cx.dry_run() {
        trace.set_verdict(format_args!("A {}, from the edge itself: {why}.", status.as_u16()));
    }
}
