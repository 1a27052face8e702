//! The grammar that header values share: lists, numbers and dates.

use std::borrow::Cow;
use std::time::Duration;

use http::header::{AsHeaderName, CONNECTION};
use http::{HeaderMap, HeaderName};

use crate::Time;

/// The members of a list field, over all of its lines (RFC 9110 §5.6.1).
pub fn members(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| split(line.as_bytes()))
}

/// Splits at commas outside quoted strings, and drops blanks.
///
/// A quote that never closes hides nothing, so `x="oops, private` is still private.
pub(crate) fn split(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quotes_close = true;
    let next = move || {
        if rest.is_empty() {
            return None;
        }
        let mut end = 0;
        while end < rest.len() && rest[end] != b',' {
            if rest[end] == b'"' && quotes_close {
                match closing_quote(&rest[end + 1..]) {
                    Some(inside) => end += inside + 1,
                    None => quotes_close = false,
                }
            }
            end += 1;
        }
        let member = rest[..end].trim_ascii();
        rest = rest.get(end + 1..).unwrap_or_default();
        Some(member)
    };
    std::iter::from_fn(next).filter(|member| !member.is_empty())
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    while *text.get(at)? != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at)
}

/// What stands before the first `separator`, and what stands after it if there is one.
pub(crate) fn cut(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match text.iter().position(|&byte| byte == separator) {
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
    let digit = |sum: u64, byte: &u8| {
        byte.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add(u64::from(byte - b'0')))
    };
    if text.is_empty() { None } else { text.iter().try_fold(0, digit) }
}

/// `delta-seconds`, which stop at 2^31 (§1.2.2).
pub(crate) fn seconds(text: &[u8]) -> Option<Duration> {
    number(text).map(|count| Duration::from_secs(count.min(1 << 31)))
}

/// A name as CGI and its heirs read it, to whom `X_Tenant` is `X-Tenant`. PHP reads `X.Tenant` so too.
pub(crate) fn dashed(name: &HeaderName) -> Cow<'_, str> {
    let name = name.as_str();
    if name.contains(['_', '.']) { name.replace(['_', '.'], "-").into() } else { name.into() }
}

/// The date in the first line of a field.
pub fn date(headers: &HeaderMap, name: impl AsHeaderName) -> Option<Time> {
    Time::parse(headers.get(name)?.as_bytes())
}

/// Removes what belongs to one connection (RFC 9110 §7.6.1) or to one proxy (§3.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    // Most responses say just this, and it names nothing but what goes anyway.
    if headers.get_all(CONNECTION).iter().any(|line| line != "keep-alive") {
        remove_named_by_connection(headers);
    }
    headers.retain(|name, _| !is_hop_by_hop(name));
}

/// Removes the fields that `Connection` names, but for `Keep-Alive`, which goes by its own name.
pub fn remove_named_by_connection(headers: &mut HeaderMap) {
    let named = members(headers, CONNECTION).filter(|n| !n.eq_ignore_ascii_case(b"keep-alive"));
    for name in named.filter_map(|n| HeaderName::from_bytes(n).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Whether it is a standard header that browsers often send, and that is no credential as a whole. The test is
/// of one byte, so it spares most names a look at their text.
#[inline(always)]
pub fn is_everyday(name: &HeaderName) -> bool {
    use http::header::*;
    name == ACCEPT
        || name == ACCEPT_ENCODING
        || name == ACCEPT_LANGUAGE
        || name == CACHE_CONTROL
        || name == COOKIE
        || name == DNT
        || name == HOST
        || name == IF_MODIFIED_SINCE
        || name == IF_NONE_MATCH
        || name == ORIGIN
        || name == PRAGMA
        || name == RANGE
        || name == REFERER
        || name == UPGRADE_INSECURE_REQUESTS
        || name == USER_AGENT
        || name == VIA
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers;

    fn parts(text: &str) -> Vec<&str> {
        split(text.as_bytes()).map(|member| str::from_utf8(member).unwrap()).collect()
    }

    #[test]
    fn a_comma_in_quotes_does_not_separate() {
        assert_eq!(parts(r#" a="x,\",y" ,, b "#), [r#"a="x,\",y""#, "b"]);
    }

    #[test]
    fn an_open_quote_hides_nothing() {
        assert_eq!(parts(r#"x="oops, private"#), [r#"x="oops"#, "private"]);
    }

    #[test]
    fn fields_named_by_connection_go_with_it() {
        let mut map = headers(&["connection: A, close", "a: 1", "b: 2", "te: trailers"]);
        remove_hop_by_hop(&mut map);
        assert_eq!(map, headers(&["b: 2"]));
    }
}
