//! The header names that stop at the edge.

use forestall_cache::Head;
use forestall_headers::{Error, NameSet};
use http::{HeaderMap, HeaderName};

use crate::route::SHARING;

/// What belongs to one connection (RFC 9110 §7.6.1), and `Expect`, which is sent anew.
pub(crate) const HOP_BY_HOP: &[&str] = &[
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Headers that origins trust from a proxy, or from their own framework. From a client, these could
/// poison the cache or skip a login.
const FORGEABLE: &[&str] = &[
    "forestall-position",
    "forwarded",
    "front-end-https",
    "proxy",
    "script-name",
    "surrogate-capability",
    "x-forwarded-*",
    "x-host",
    "x-http-host-override",
    "x-middleware-subrequest",
    "x-now-route-matches",
    "x-original-host",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-scheme",
    "x-script-name",
    "x-url-scheme",
];

/// The one place where the edge strips. It is never inlined, so that a profile shows its cost.
#[inline(never)]
pub(crate) fn strip_headers(names: &NameSet, headers: &mut HeaderMap) {
    names.strip(headers);
}

/// Whether a stored response must be copied and stripped. A profile counts this as stripping too.
#[inline(never)]
pub(crate) fn would_strip_headers(names: &NameSet, stored: &Head) -> bool {
    stored.passed_on().iter().any(|(name, _)| names.contains(name.as_str()))
}

/// What no request brings in: the operator's `names`, and ours.
pub(crate) fn on_entry(names: &[String]) -> Result<NameSet, Error> {
    let ours = HOP_BY_HOP.iter().chain(FORGEABLE).copied();
    NameSet::new(ours.chain(names.iter().map(String::as_str)))
}

/// What no response takes to a child edge: the operator's `names`, but for any that it needs.
pub(crate) fn toward_child(names: &[String], tag_headers: &[HeaderName]) -> Result<NameSet, Error> {
    let needed = || tag_headers.iter().map(HeaderName::as_str).chain(SHARING);
    let spares =
        |name: &&String| NameSet::new([name]).is_ok_and(|it| !needed().any(|n| it.contains(n)));
    NameSet::new(names.iter().filter(spares))
}

/// What no response takes out: the operator's `names`, and what an origin says to us alone.
pub(crate) fn on_exit(names: &[String], tag_headers: &[HeaderName]) -> Result<NameSet, Error> {
    let ours = tag_headers.iter().map(HeaderName::as_str).chain(["surrogate-control"]);
    NameSet::new(ours.chain(names.iter().map(String::as_str)))
}
