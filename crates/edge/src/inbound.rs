//! A client's request, checked and cleaned. Nothing later sees what is removed here.

use forestall_fleet::POSITION;
use forestall_headers::NameSet;
use forestall_policy::fields::{members, remove_named_by_connection};
use http::header::{CONNECTION, COOKIE, EXPECT, HOST, TE, UPGRADE};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;

use crate::connection::{Client, Trust};
use crate::metrics::Counter;
use crate::reply::Reply;
use crate::strip::strip_headers;

pub(crate) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(crate) const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// A name's 253 bytes, a final dot and a port.
const HOST_BYTES_MAX: usize = 260;

/// A request's head.
#[derive(Clone, Debug)]
pub(crate) struct Inbound {
    pub(crate) method: Method,
    pub(crate) target: PathAndQuery,
    pub(crate) version: Version,
    /// In lower case, port included.
    pub(crate) authority: HeaderValue,
    pub(crate) headers: HeaderMap,
    /// It said `TE: trailers`.
    pub(crate) takes_trailers: bool,
    /// It said `Expect: 100-continue`.
    pub(crate) expects_continue: bool,
    pub(crate) is_websocket: bool,
    /// The client uses HTTPS.
    pub(crate) is_secure: bool,
    /// It uses the cache, so others may get its response.
    pub(crate) may_be_stored: bool,
}

impl Inbound {
    /// What a client asks, without what it may not say.
    #[inline(always)]
    pub(crate) fn of(client: &Client, head: Parts) -> Result<Inbound, Box<Reply>> {
        let fields = head.headers.keys_len();
        let position = (client.trust == Trust::Child).then(|| head.headers.get(POSITION).cloned());
        let mut request = Inbound::clean(head, Some(&client.edge().entry_strip), &client.local)?;
        client.worker.counters.add(Counter::Stripped, fields - request.headers.keys_len());
        request.is_secure = client.is_secure;
        if let Some(Some(position)) = position {
            request.headers.insert(POSITION, position);
        }
        Ok(request)
    }

    /// The way to the client's connection, if it asks for a WebSocket (RFC 6455 §4.1).
    #[inline]
    pub(crate) fn take_websocket(head: &mut Parts, body: &Incoming) -> Option<OnUpgrade> {
        let says = |name, word: &[u8]| {
            members(&head.headers, name).any(|it| it.eq_ignore_ascii_case(word))
        };
        let is_asked = !head.extensions.is_empty()
            && head.method == Method::GET
            && body.is_end_stream()
            && says(UPGRADE, b"websocket")
            && says(CONNECTION, b"upgrade");
        is_asked.then(|| head.extensions.remove())?
    }

    /// `local` stands in for the `Host` that HTTP/1.0 may leave out.
    pub(crate) fn clean(
        head: Parts,
        strip: Option<&NameSet>,
        local: &HeaderValue,
    ) -> Result<Inbound, Box<Reply>> {
        let refuse = |status, why: &str| Box::new(Reply::refuse(status, why));
        if head.method == Method::CONNECT {
            return Err(refuse(StatusCode::NOT_IMPLEMENTED, "this server opens no tunnels"));
        }
        let authority =
            authority(&head, local).map_err(|why| refuse(StatusCode::BAD_REQUEST, why))?;
        let Parts { method, uri, version, mut headers, .. } = head;
        let target = match uri.into_parts().path_and_query {
            // `http://host?query` has an empty path.
            Some(target) if target.as_str().starts_with('?') => format!("/{}", &target.as_str())
                .parse()
                .map_err(|_| refuse(StatusCode::BAD_REQUEST, "the query is not valid"))?,
            Some(target) => target,
            None => return Err(refuse(StatusCode::BAD_REQUEST, "the target has no path")),
        };
        let (mut takes_trailers, mut expects_continue) = (false, false);
        if headers.keys().any(|name| name == TE || name == CONNECTION || name == EXPECT) {
            expects_continue = version == Version::HTTP_11
                && members(&headers, EXPECT).any(|it| it.eq_ignore_ascii_case(b"100-continue"));
            takes_trailers = members(&headers, TE).any(|te| te.eq_ignore_ascii_case(b"trailers"));
            remove_named_by_connection(&mut headers);
        }
        if let Some(names) = strip {
            strip_headers(names, &mut headers);
        }
        if version == Version::HTTP_2 {
            join_cookies(&mut headers);
        }
        Ok(Inbound {
            method,
            target,
            version,
            authority,
            headers,
            takes_trailers,
            expects_continue,
            is_websocket: false,
            is_secure: false,
            may_be_stored: false,
        })
    }

    /// The host and port.
    pub(crate) fn host(&self) -> &str {
        self.authority.to_str().unwrap_or_default()
    }
}

/// An authority's name or address.
pub(crate) fn without_port(authority: &str) -> &str {
    let parts = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
    parts.map_or(authority, |(name, _)| name)
}

/// The path by which a request is routed. `OPTIONS *` asks about the whole site.
pub(crate) fn routed_path<'a>(method: &Method, target: &'a PathAndQuery) -> &'a str {
    match target.path() {
        "*" if method == Method::OPTIONS => "/",
        path => path,
    }
}

/// RFC 9112 §3.2: an absolute target beats `Host`, of which there must be exactly one.
fn authority(head: &Parts, local: &HeaderValue) -> Result<HeaderValue, &'static str> {
    const INVALID: &str = "the Host is not a valid name and port";
    let mut hosts = head.headers.get_all(HOST).into_iter();
    let value = match (head.uri.authority(), hosts.next(), hosts.next()) {
        (_, _, Some(_)) => return Err("the request has two Host headers"),
        (Some(named), ..) => HeaderValue::from_str(named.as_str()).map_err(|_| INVALID)?,
        (None, Some(host), _) => host.clone(),
        (None, None, _) if head.version == Version::HTTP_10 => local.clone(),
        (None, None, _) => return Err("the request has no Host header"),
    };
    if is_plain_authority(value.as_bytes()) {
        return Ok(value);
    }
    // The key ignores case, so the origin must not see it either.
    let lower = value.as_bytes().to_ascii_lowercase();
    if is_plain_authority(&lower) { lower.try_into().map_err(|_| INVALID) } else { Err(INVALID) }
}

/// A name or address in lower case, and perhaps a port. The authority is part of the key, so a
/// slash in it could pass for another URL's path.
fn is_plain_authority(text: &[u8]) -> bool {
    let run = |from: usize, is_inside: fn(&u8) -> bool| {
        from + text[from..].iter().take_while(|b| is_inside(b)).count()
    };
    let host_end = match text {
        [b'[', ..] => match run(1, |b| matches!(b, b'a'..=b'f' | b'0'..=b':' | b'.')) {
            end if text.get(end) == Some(&b']') => end + 1,
            _ => return false,
        },
        _ => run(0, |b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_')),
    };
    let end = if text.get(host_end) == Some(&b':') {
        run(host_end + 1, u8::is_ascii_digit)
    } else {
        host_end
    };
    host_end > 0 && end == text.len() && end <= HOST_BYTES_MAX
}

/// RFC 9113 §8.2.3
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let lines: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(line) = HeaderValue::try_from(lines.join(&b"; "[..])) {
            headers.insert(COOKIE, line);
        }
    }
}

/// A reference's path and query (RFC 3986 §5.2), with its dot segments still in it.
pub(crate) fn target_of(base: &str, reference: &str) -> Option<String> {
    let reference = reference.trim().split('#').next()?;
    let first_segment = reference.split(['/', '?']).next()?;
    Some(if reference.starts_with("//") || first_segment.ends_with(':') {
        let (_, address) = reference.split_once("//")?;
        address[address.find('/')?..].to_owned()
    } else if reference.starts_with('/') {
        reference.to_owned()
    } else if first_segment.is_empty() {
        format!("{base}{reference}")
    } else {
        format!("{}{reference}", &base[..=base.rfind('/')?])
    })
}
