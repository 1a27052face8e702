//! The response headers that a route treats specially, and the lists of those that it strips.

use forestall_headers::{Error, NameSet};
use http::HeaderName;

use crate::message::StripList;

/// The headers that give a response its lifetime. `set_response` does not put them on errors.
pub(crate) const LIFETIME_HEADERS: [&str; 3] = ["cache-control", "cdn-cache-control", "expires"];

/// The headers that tell a cache whether it may share a response, and for how long. A child edge
/// gets them as the origin sent them, or a rule for browsers could make it share a private page.
pub(crate) const CACHEABILITY_HEADERS: [&str; 7] = [
    "age",
    "cache-control",
    "cdn-cache-control",
    "expires",
    "set-cookie",
    "surrogate-control",
    "vary",
];

/// What is stripped from an origin's responses: the operator's `names`, and the headers that an
/// origin addresses to the edge alone.
pub(crate) fn proxied_strip_list(
    names: &[String],
    tag_headers: &[HeaderName],
) -> Result<StripList, Error> {
    let for_the_edge = tag_headers.iter().map(HeaderName::as_str).chain(["surrogate-control"]);
    StripList::new(for_the_edge.chain(names.iter().map(String::as_str)))
}

/// What is stripped from responses to a child edge: the operator's `names`, except those that
/// cover a header which its cache needs.
pub(crate) fn child_strip_list(
    names: &[String],
    tag_headers: &[HeaderName],
) -> Result<StripList, Error> {
    let mut stripped = Vec::new();
    for name in names {
        let covered = NameSet::new([name])?;
        let mut needed = tag_headers.iter().map(HeaderName::as_str).chain(CACHEABILITY_HEADERS);
        if !needed.any(|needed| covered.contains(needed)) {
            stripped.push(name);
        }
    }
    StripList::new(stripped)
}
