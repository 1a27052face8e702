//! Parses the parts that header values share, and removes hop-by-hop fields.

use std::time::Duration;

use forestall_http1::name::{CONNECTION, KEEP_ALIVE, TE, TRANSFER_ENCODING, UPGRADE};
use forestall_http1::{Headers, KnownNames, Name};
use http::HeaderName;
use smallvec::SmallVec;

use crate::Time;

const HOP_BY_HOP: KnownNames =
    KnownNames::of(&[CONNECTION, KEEP_ALIVE, TE, TRANSFER_ENCODING, UPGRADE]);
const PROXY_HEADERS: [&str; 4] =
    ["proxy-authenticate", "proxy-authentication-info", "proxy-authorization", "proxy-connection"];
const CLOSE: Name<'_> = Name::from_static("Close");

/// Splits at the first `separator`, if there is one, and trims both parts.
pub(crate) fn cut(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match memchr::memchr(separator, text) {
        Some(at) => (text[..at].trim_ascii(), Some(text[at + 1..].trim_ascii())),
        None => (text.trim_ascii(), None),
    }
}

/// A list member's name and its weight in thousandths (RFC 9110 §12.4.2). A broken weight is 0.
pub(crate) fn weighted(member: &[u8]) -> (&[u8], u16) {
    let (name, parameter) = cut(member, b';');
    let weight = match parameter.map(|parameter| cut(parameter, b'=')) {
        Some((b"q" | b"Q", Some(q))) => str::from_utf8(q).ok().and_then(|q| q.parse::<f32>().ok()),
        _ => return (name, 1000),
    };
    (name, (weight.unwrap_or(0.0).clamp(0.0, 1.0) * 1000.0).round() as u16)
}

/// Decimal digits and nothing else. Too many of them saturate.
pub(crate) fn number(text: &[u8]) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    let mut number = 0_u64;
    for byte in text {
        if !byte.is_ascii_digit() {
            return None;
        }
        number = number.saturating_mul(10).saturating_add(u64::from(byte - b'0'));
    }
    Some(number)
}

/// `delta-seconds`, which stop at 2^31 (§1.2.2).
pub(crate) fn seconds(text: &[u8]) -> Option<Duration> {
    number(text).map(|count| Duration::from_secs(count.min(1 << 31)))
}

/// A name as CGI reads it: in lower case, and with `-` for `_`. PHP reads `.` that way too.
pub(crate) fn dashed(name: Name<'_>) -> SmallVec<[u8; 64]> {
    let mut text = name.to_lowercase();
    for byte in &mut text {
        if matches!(byte, b'_' | b'.') {
            *byte = b'-';
        }
    }
    text
}

/// The date in the first line of a field.
#[inline]
pub fn date(headers: &Headers, name: Name<'_>) -> Option<Time> {
    Time::parse(headers.get(name)?)
}

/// Removes what belongs to one connection (RFC 9110 §7.6.1) or to one proxy (§3.1).
pub fn remove_hop_by_hop(headers: &mut Headers) {
    remove_named_by_connection(headers);
    headers.remove_known(HOP_BY_HOP);
    if headers.unknown_names().any(is_proxy_header) {
        headers.remove_unknown(is_proxy_header);
    }
}

/// Removes the fields that `Connection` names, except `Keep-Alive`.
#[inline]
pub fn remove_named_by_connection(headers: &mut Headers) {
    if !headers.get_all(CONNECTION).all(|line| line.eq_ignore_ascii_case(b"keep-alive")) {
        remove_connection_options(headers);
    }
}

fn remove_connection_options(headers: &mut Headers) {
    let mut has_close = false;
    let mut named = Vec::new();
    for option in headers.members(CONNECTION) {
        if option.eq_ignore_ascii_case(b"close") {
            has_close = true;
        } else if !option.eq_ignore_ascii_case(b"keep-alive") {
            named.extend(HeaderName::from_bytes(option).ok());
        }
    }
    if has_close {
        headers.remove(CLOSE);
    }
    if !named.is_empty() {
        headers.remove_all(named.iter().map(Name::from));
    }
}

fn is_proxy_header(name: Name<'_>) -> bool {
    PROXY_HEADERS.iter().any(|text| name.is(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers;

    #[test]
    fn fields_named_by_connection_go_with_it() {
        let mut map = headers(&["connection: A, close", "a: 1", "b: 2", "te: trailers"]);
        remove_hop_by_hop(&mut map);
        assert_eq!(map, headers(&["b: 2"]));
    }
}
