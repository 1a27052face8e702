//! Which requests a response with `Vary` is for (§4.1).

use http::header::{
    ACCEPT_ENCODING, ACCEPT_LANGUAGE, AUTHORIZATION, CONTENT_LANGUAGE, COOKIE, REFERER, USER_AGENT,
    VARY,
};
use http::{HeaderMap, HeaderName};

use crate::coding::Accepted;
use crate::fields::{dashed, members, weighted};

type Field = (HeaderName, Option<Box<[u8]>>);

/// The request fields that selected a response, with their normalised values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    fields: Box<[Field]>,
    /// The response's one language, if it varies by language.
    language: Option<Box<[u8]>>,
}

impl Variant {
    /// The variant that `response` is, having been fetched for `request`.
    ///
    /// With `any_coding`, it serves every client whatever their `Accept-Encoding`.
    pub fn new(response: &HeaderMap, request: &HeaderMap, any_coding: bool) -> Variant {
        let mut names = vary_names(response);
        names.retain(|name| !(any_coding && name == ACCEPT_ENCODING));
        names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        let languages: Vec<_> = members(response, CONTENT_LANGUAGE).collect();
        let language = match languages[..] {
            [only] if names.contains(&ACCEPT_LANGUAGE) => Some(only.into()),
            _ => None,
        };
        Variant { language, ..Variant::select(names, request) }
    }

    /// The variant that `request` would get, if its response varied as this one does.
    pub fn sibling(&self, request: &HeaderMap) -> Variant {
        Variant::select(self.names().cloned(), request)
    }

    fn select(names: impl IntoIterator<Item = HeaderName>, request: &HeaderMap) -> Variant {
        let field = |name| {
            let value = normalise(&name, request);
            (name, value)
        };
        Variant { fields: names.into_iter().map(field).collect(), language: None }
    }

    /// The first field in which `request` differs, if any.
    pub fn mismatch(&self, request: &HeaderMap) -> Option<&HeaderName> {
        let differing = self.fields.iter().find(|(name, value)| {
            *value != normalise(name, request)
                && !(name == ACCEPT_LANGUAGE && self.is_favourite_language(request))
        });
        differing.map(|(name, _)| name)
    }

    /// The fields that it varies by, with their values.
    pub fn fields(&self) -> impl Iterator<Item = (&HeaderName, Option<&[u8]>)> {
        self.fields.iter().map(|(name, value)| (name, value.as_deref()))
    }

    /// The response's one language, if it varies by language.
    pub fn language(&self) -> Option<&[u8]> {
        self.language.as_deref()
    }

    /// The variant that had these [`fields`](Self::fields) and this language.
    pub fn from_parts(
        fields: Vec<(HeaderName, Option<&[u8]>)>,
        language: Option<&[u8]>,
    ) -> Variant {
        let fields = fields.into_iter().map(|(name, value)| (name, value.map(Box::from)));
        Variant { fields: fields.collect(), language: language.map(Box::from) }
    }

    /// The fields that it varies by.
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.fields.iter().map(|(name, _)| name)
    }

    /// Whether it takes the place of an `older` one: that was fetched for the same requests, or
    /// varied in another way, and so could answer some of them.
    pub fn replaces(&self, older: &Variant) -> bool {
        self.fields == older.fields || self.names().ne(older.names())
    }

    /// The memory that it holds.
    pub fn heap_bytes(&self) -> usize {
        let values = self.fields.iter().flat_map(|(_, value)| value).chain(&self.language);
        size_of_val(&*self.fields)
            + self.names().map(|name| name.as_str().len()).sum::<usize>()
            + values.map(|value| value.len()).sum::<usize>()
    }

    /// A response in the one language that a client ranks above all others is the best it can get.
    fn is_favourite_language(&self, request: &HeaderMap) -> bool {
        let Some(language) = &self.language else { return false };
        let (mut ours, mut others) = (0, 0);
        for (name, weight) in members(request, ACCEPT_LANGUAGE).map(weighted) {
            let best = if name.eq_ignore_ascii_case(language) { &mut ours } else { &mut others };
            *best = weight.max(*best);
        }
        ours > others
    }
}

/// The headers that a response's `Vary` names.
pub fn vary_names(response: &HeaderMap) -> Vec<HeaderName> {
    members(response, VARY).filter_map(|name| HeaderName::from_bytes(name).ok()).collect()
}

/// Whether a member of `Vary` is something that a later request can be compared on.
///
/// `X-Forwarded-For` is added after the lookup, so it would look the same for every client.
pub(crate) fn can_match(member: &[u8]) -> bool {
    member != b"*" && HeaderName::from_bytes(member).is_ok_and(|name| name != "x-forwarded-for")
}

/// The changes that §4.1 allows. Order is kept: origins read it as preference.
fn normalise(name: &HeaderName, request: &HeaderMap) -> Option<Box<[u8]>> {
    if name == ACCEPT_ENCODING {
        return Some(Accepted::read(request).to_header().as_bytes().into());
    }
    let is_alias = |other: &HeaderName| {
        other.as_str().len() == name.as_str().len()
            && other != name
            && dashed(other) == dashed(name)
    };
    if request.keys().any(is_alias) {
        // The origin may read either spelling, so this is a variant of its own. No value holds a NUL.
        let lines = request.iter().filter(|(other, _)| *other == name || is_alias(other));
        return Some(
            lines
                .flat_map(|(n, value)| [&b"\0"[..], n.as_ref(), b":", value.as_bytes()].concat())
                .collect(),
        );
    }
    request.get(name)?;
    let parts: Vec<&[u8]> = if [COOKIE, AUTHORIZATION, USER_AGENT, REFERER].contains(name) {
        request.get_all(name).iter().map(|line| line.as_bytes()).collect()
    } else {
        members(request, name).collect()
    };
    let mut value = parts.join(&b'\n');
    if name == ACCEPT_LANGUAGE {
        value.make_ascii_lowercase();
    }
    Some(value.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers;

    fn matches(response: &[&str], first: &[&str], second: &[&str]) -> bool {
        Variant::new(&headers(response), &headers(first), false)
            .mismatch(&headers(second))
            .is_none()
    }

    #[test]
    fn absent_and_empty_differ() {
        assert!(!matches(&["vary: a"], &[], &["a:"]));
        assert!(matches(&["vary: a"], &[], &["b: 1"]));
    }

    #[test]
    fn spacing_and_line_breaks_in_a_list_do_not_count_but_order_does() {
        assert!(matches(&["vary: a"], &["a: 1, 2"], &["a: 1", "a: 2"]));
        assert!(!matches(&["vary: a"], &["a: 1, 2"], &["a: 2, 1"]));
        assert!(!matches(&["vary: cookie"], &["cookie: a=1, 2"], &["cookie: a=1,2"]));
    }

    #[test]
    fn accept_encoding_counts_only_by_what_it_allows() {
        let first = ["accept-encoding: gzip, deflate"];
        assert!(matches(&["vary: accept-encoding"], &first, &["accept-encoding: GZIP;q=0.5"]));
        assert!(!matches(&["vary: accept-encoding"], &first, &["accept-encoding: gzip;q=0"]));
    }

    #[test]
    fn a_clients_sole_favourite_language_is_reused() {
        let german = ["vary: accept-language", "content-language: de"];
        assert!(matches(&german, &["accept-language: de"], &["accept-language: fr;q=0.5, de"]));
        assert!(!matches(&german, &["accept-language: de"], &["accept-language: fr, de"]));
    }
}
