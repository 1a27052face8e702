//! Answers that need neither an origin nor files.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, MAX_FORWARDS};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use crate::body::Body;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::{Inbound, without_port};
use crate::present::site::is_read;
use crate::reply::Reply;
use crate::route::Template;

const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// nginx's status for closing the connection without an answer.
pub(crate) const CLOSE_CONNECTION: u16 = 444;

/// What a route says by itself.
#[derive(Debug)]
pub(crate) enum Fixed {
    Redirect(StatusCode, Template),
    Text(StatusCode, Bytes),
}

impl Fixed {
    pub(crate) fn answer(&self, client: &Client, request: &Inbound) -> Reply {
        match self {
            Fixed::Redirect(status, target) => {
                let location = target.header(client, request);
                redirect(*status, location.unwrap_or(HeaderValue::from_static("/")))
            }
            Fixed::Text(status, text) => {
                let headers =
                    HeaderMap::from_iter((!text.is_empty()).then_some((CONTENT_TYPE, TEXT)));
                Reply::new(*status, headers, Body::Full(text.clone()))
            }
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Fixed::Redirect(status, target) => format!("a {status} to {}", target.text),
            Fixed::Text(status, _) if *status == CLOSE_CONNECTION => {
                "a closed connection".to_owned()
            }
            Fixed::Text(status, _) => format!("a fixed {status}"),
        }
    }
}

/// What comes before any route: the health path, an ACME challenge, and the way to HTTPS.
#[inline(always)]
pub(crate) fn before_routes(edge: &Edge, request: &Inbound) -> Option<Reply> {
    if edge.health_path.as_ref().is_some_and(|path| path == request.target.path()) {
        return Some(plain("ok\n".to_owned()));
    }
    (edge.has_tls && !request.is_secure).then(|| without_tls(edge, request))?
}

/// Counts this hop in `Max-Forwards`, and answers if none is left (RFC 9110 §7.6.2).
#[inline(always)]
pub(crate) fn count_forward(request: &mut Inbound) -> Option<Reply> {
    if matches!(request.method, Method::OPTIONS | Method::TRACE) {
        count_hop(request)
    } else {
        None
    }
}

#[cold]
fn count_hop(request: &mut Inbound) -> Option<Reply> {
    let left: u64 = request.headers.get(MAX_FORWARDS)?.to_str().ok()?.parse().ok()?;
    if left > 0 {
        request.headers.insert(MAX_FORWARDS, (left - 1).into());
        return None;
    }
    if request.method == Method::TRACE {
        // An echo would hand a script the request's cookies.
        return Some(Reply::refuse(StatusCode::NOT_IMPLEMENTED, "this server echoes no requests"));
    }
    Some(Reply::new(StatusCode::OK, HeaderMap::new(), Body::EMPTY))
}

#[inline(never)]
fn without_tls(edge: &Edge, request: &Inbound) -> Option<Reply> {
    let proof = edge.lasting.tls.certificates.http_challenge_response(request.target.path());
    proof.map(plain).or_else(|| to_https(request, edge.redirect_port?))
}

fn to_https(request: &Inbound, port: u16) -> Option<Reply> {
    let (host, target) = (without_port(request.host()), request.target.as_str());
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let target = if target.starts_with('/') { target } else { "/" };
    // After a 301, a client may turn a POST into a GET.
    let status = match is_read(request) {
        true => StatusCode::MOVED_PERMANENTLY,
        false => StatusCode::PERMANENT_REDIRECT,
    };
    Some(redirect(status, format!("https://{host}{port}{target}").into_bytes().try_into().ok()?))
}

fn redirect(status: StatusCode, location: HeaderValue) -> Reply {
    Reply::new(status, HeaderMap::from_iter([(LOCATION, location)]), Body::EMPTY)
}

fn plain(text: String) -> Reply {
    let headers = [(CONTENT_TYPE, TEXT), (CACHE_CONTROL, HeaderValue::from_static("no-store"))];
    Reply::new(StatusCode::OK, HeaderMap::from_iter(headers), Body::Full(text.into()))
}
