//! Builds the cache key, and the request target that goes with it.
//!
//! Whatever is left out of the key is left out of the request to the origin too. Otherwise a
//! response that echoes it would hand one client's value to the next.

use std::borrow::Cow;

use forestall_http1::{Buffer, Headers};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::Rules;
use crate::fields::dashed;
use crate::request::cookies;

/// Ends the URL in a key, and each field after it. No URL or header value can hold one.
pub const SEPARATOR: u8 = b'\n';

impl Rules {
    /// Whether the route ignores any query parameters.
    #[inline]
    pub fn drops_parameters(&self) -> bool {
        !self.ignore_query.is_empty() || self.keep_query.is_some()
    }

    /// The path and query without the ignored parameters. All else stays as it was sent.
    pub fn without_ignored_parameters<'a>(&self, sent: &'a str) -> Cow<'a, str> {
        if !self.drops_parameters() {
            return Cow::Borrowed(sent);
        }
        let Some((path, query)) = sent.split_once('?') else { return Cow::Borrowed(sent) };
        let wanted = |parameter: &&str| !self.ignores(parameter);
        match query.split('&').filter(wanted).collect::<Vec<_>>()[..] {
            [] => Cow::Borrowed(path),
            ref kept => Cow::Owned(format!("{path}?{}", kept.join("&"))),
        }
    }

    /// Whether the route drops this `name=value` from a query.
    pub(crate) fn ignores(&self, parameter: &str) -> bool {
        let name = parameter_name(parameter);
        self.ignore_query.matches(&name)
            || self.keep_query.as_ref().is_some_and(|keep| !keep.matches(&name))
    }

    /// The key: the URL, then a line for each keyed cookie and header that the request has.
    #[inline]
    pub fn key(&self, scheme: &str, authority: &str, target: &str, headers: &Headers) -> Buffer {
        let mut key = Buffer::concat([scheme.as_bytes(), b"://", authority.as_bytes()]);
        key.make_ascii_lowercase();
        key.extend_from_slice(target.as_bytes());
        if !self.key_cookies.is_empty() {
            self.append_keyed_cookies(headers, &mut key);
        }
        if !self.key_headers.is_empty() {
            self.append_keyed_headers(headers, &mut key);
        }
        key
    }

    fn append_keyed_cookies(&self, headers: &Headers, key: &mut Vec<u8>) {
        let mut keyed: SmallVec<[_; 8]> =
            cookies(headers).filter(|(name, _)| self.key_cookies.matches(name)).collect();
        // A stable sort, since the order of one name's values may matter to the origin.
        keyed.sort_by_key(|&(name, _)| name);
        for (_, pair) in keyed {
            key.push(SEPARATOR);
            key.extend_from_slice(b"cookie ");
            key.extend_from_slice(pair);
        }
    }

    fn append_keyed_headers(&self, headers: &Headers, key: &mut Vec<u8>) {
        let mut keyed = SmallVec::<[_; 8]>::new();
        for (name, value) in headers.iter() {
            if self.key_headers.matches(&dashed(name)) {
                keyed.push((name.to_lowercase(), value));
            }
        }
        // Stable, as for cookies.
        keyed.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (name, value) in keyed {
            key.push(SEPARATOR);
            key.extend_from_slice(b"header ");
            key.extend_from_slice(&name);
            key.extend_from_slice(b": ");
            key.extend_from_slice(value);
        }
    }
}

/// The decoded name of a query's `name=value`.
pub(crate) fn parameter_name(parameter: &str) -> Cow<'_, [u8]> {
    percent_decode_str(parameter.split_once('=').map_or(parameter, |(name, _)| name)).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers;

    #[test]
    fn ignored_parameters_go_and_the_rest_keep_their_spelling() {
        let rules = Rules { ignore_query: ["utm_*"].into_iter().collect(), ..Rules::default() };
        assert_eq!(rules.without_ignored_parameters("/a?b=%2F&utm_x=1&a&%75tm_y"), "/a?b=%2F&a");
        assert_eq!(rules.without_ignored_parameters("/a?utm_x=1"), "/a");
    }

    #[test]
    fn keyed_fields_count_in_any_order() {
        let rules = Rules {
            key_headers: ["x-*"].into_iter().collect(),
            key_cookies: ["lang"].into_iter().collect(),
            ..Rules::default()
        };
        let key = |lines| rules.key("http", "A.test", "/", &headers(lines)).to_vec();
        let expected = b"http://a.test/\ncookie lang=de\nheader x-a: 1\nheader x-b: 2";
        assert_eq!(key(&["x-b: 2", "x-a: 1", "cookie: id=7; lang=de"]), expected);
        assert_eq!(key(&["cookie: lang=de", "x-a: 1", "x-b: 2", "other: 3"]), expected);
    }
}
