//! Hides the values of secret query parameters, cookies and headers.
//!
//! Being wrong here writes a password to a log. So names match in any letter case and any
//! encoding, and a URL inside a parameter is searched too.

use std::borrow::Cow;
use std::ops::Range;

use forestall_http1::Name;
use forestall_http1::name::{COOKIE, SET_COOKIE};
use forestall_policy::Patterns;
use forestall_policy::credentials::is_credential_name;
use percent_encoding::percent_decode;

/// What stands in place of a secret.
pub(super) const REDACTED: &[u8] = b"REDACTED";
/// How many times a value is decoded in search of a URL with a secret.
const DECODINGS_MAX: usize = 3;
/// Parameters that are secret although no rule for headers says so, such as OAuth's `code`.
const SECRET_PARAMETERS: [&[u8]; 9] =
    [b"code", b"csrf", b"hash", b"md5", b"nonce", b"pin", b"pw", b"samlresponse", b"state"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Redaction {
    /// In their normal form.
    names: Patterns,
    hides_credentials: bool,
}

impl Redaction {
    /// Each name is exact, or ends in `*`.
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a str>) -> Redaction {
        let normal = |name: &str| String::from_utf8_lossy(&normalise(name.as_bytes())).into_owned();
        Redaction { names: names.map(normal).collect(), hides_credentials: false }
    }

    /// It also hides whatever is named like a credential.
    pub(crate) fn with_credentials(self) -> Redaction {
        Redaction { hides_credentials: true, ..self }
    }

    #[inline]
    fn is_off(&self) -> bool {
        self.names.is_empty() && !self.hides_credentials
    }

    /// Whether a name is secret. `user[password]` is, if either of its parts is.
    pub(super) fn covers(&self, name: &[u8]) -> bool {
        let name = normalise(name);
        let is_secret = |name: &[u8]| {
            self.names.matches(name)
                || self.hides_credentials
                    && (is_credential_name(name) || SECRET_PARAMETERS.contains(&name))
        };
        is_secret(&name) || name.split(|byte| b"[]?&;/".contains(byte)).any(is_secret)
    }

    /// A URL, or a part of one, without its secret parameters' values.
    #[inline]
    pub(crate) fn url<'a>(&self, url: &'a [u8]) -> Cow<'a, [u8]> {
        if self.is_off() {
            return url.into();
        }
        let mut url = self.redact_pairs(url, b'&', DECODINGS_MAX);
        if self.hides_credentials
            && let Some(range) = user_and_password(&url)
        {
            url.to_mut().splice(range, REDACTED.iter().copied());
        }
        url
    }

    /// A header's value. Any header may hold a URL, as `Referer` and `Location` do.
    #[inline]
    pub(super) fn header<'a>(&self, name: Name<'_>, value: &'a [u8]) -> Cow<'a, [u8]> {
        if self.is_off() {
            value.into()
        } else if self.covers(name.as_bytes()) {
            REDACTED.into()
        } else if name == COOKIE || name == SET_COOKIE {
            self.redact_pairs(value, b';', DECODINGS_MAX)
        } else {
            self.url(value)
        }
    }

    /// One parameter's or cookie's value.
    pub(super) fn value<'a>(&self, name: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.is_off() && (self.covers(name) || self.encodes_secret(value, DECODINGS_MAX)) {
            return REDACTED.into();
        }
        self.url(value)
    }

    /// A name may follow any delimiter, but a secret value runs up to the next `separator`.
    fn redact_pairs<'a>(&self, text: &'a [u8], separator: u8, decodings: usize) -> Cow<'a, [u8]> {
        let mut redacted = Vec::new();
        let mut copied = 0;
        let mut start = 0;
        for piece in text.split(|byte| b"?&;#".contains(byte)) {
            if start >= copied
                && let Some(equals) = self.find_secret(piece, decodings)
            {
                let value = start + equals + 1;
                redacted.extend_from_slice(&text[copied..value]);
                redacted.extend_from_slice(REDACTED);
                let length = memchr::memchr(separator, &text[value..]);
                copied = length.map_or(text.len(), |length| value + length);
            }
            start += piece.len() + 1;
        }
        if copied == 0 {
            return text.into();
        }
        redacted.extend_from_slice(&text[copied..]);
        redacted.into()
    }

    /// The first `=` in `piece` after which a secret stands.
    fn find_secret(&self, piece: &[u8], decodings: usize) -> Option<usize> {
        let first = memchr::memchr(b'=', piece)?;
        memchr::memchr_iter(b'=', piece).find(|&equals| {
            // In `/users/a=1` or `next=/b=2`, a name begins after a slash or another `=`.
            let name = piece[..equals].rsplit(|byte| b"/=".contains(byte)).next();
            self.covers(name.unwrap_or_default().trim_ascii())
                || (equals == first && self.encodes_secret(&piece[first + 1..], decodings))
        })
    }

    /// Whether a value is an encoded URL with a secret, as in `next=%2Fa%3Fapi_key%3D1`.
    fn encodes_secret(&self, value: &[u8], decodings: usize) -> bool {
        match Cow::from(percent_decode(value)) {
            Cow::Owned(decoded) if decodings > 0 => {
                matches!(self.redact_pairs(&decoded, b'&', decodings - 1), Cow::Owned(_))
                    || self.encodes_secret(&decoded, decodings - 1)
            }
            _ => false,
        }
    }
}

/// Where `user:password` is in `https://user:password@host/`.
fn user_and_password(url: &[u8]) -> Option<Range<usize>> {
    let start = memchr::memmem::find(url, b"://")? + 3;
    let authority = url[start..].split(|byte| b"/?#".contains(byte)).next()?;
    Some(start..start + memchr::memrchr(b'@', authority)?)
}

/// Applications read `API-Key`, `api.key` and `api%5Fkey` as `api_key`.
fn normalise(name: &[u8]) -> smallvec::SmallVec<[u8; 64]> {
    let normal = |byte: u8| if b"-.+ ".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
    percent_decode(name).map(normal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_its_name_is_spelled_and_wherever_it_stands() {
        let redaction = Redaction::new(["api_key", "x-amz-*"].into_iter());
        for (url, expected) in [
            ("/a?b=1&c", "/a?b=1&c"),
            ("/a?api_key=s&b=1&API-Key=s", "/a?api_key=REDACTED&b=1&API-Key=REDACTED"),
            ("/a?api%5Fkey=s;s?s#s&b=1", "/a?api%5Fkey=REDACTED&b=1"),
            ("/a?u[api_key]=s&api_key[]=s", "/a?u[api_key]=REDACTED&api_key[]=REDACTED"),
            ("/a;api_key=s", "/a;api_key=REDACTED"),
            ("https://h/#api_key=s", "https://h/#api_key=REDACTED"),
            ("/a?next=/b?api_key=s&c=1", "/a?next=/b?api_key=REDACTED&c=1"),
            ("/a?next=%2Fb%3Fapi_key%3Ds&c=%20", "/a?next=REDACTED&c=%20"),
            ("/a?next=%252Fb%253Fapi_key%253Ds", "/a?next=REDACTED"),
            ("/a?X-Amz-Signature=s&api_keys=1", "/a?X-Amz-Signature=REDACTED&api_keys=1"),
            ("/v=1/api_key=s", "/v=1/api_key=REDACTED"),
            ("/a?q=api_key=s&next=/b/api_key=s", "/a?q=api_key=REDACTED&next=/b/api_key=REDACTED"),
            ("/a%3Fapi_key=s", "/a%3Fapi_key=REDACTED"),
            ("/a?api_key=&=", "/a?api_key=REDACTED&="),
        ] {
            assert_eq!(String::from_utf8_lossy(&redaction.url(url.as_bytes())), expected);
        }
        let with_login = Redaction::default().with_credentials().url(b"/?u=ftp://a:s@h/b@c");
        assert_eq!(&*with_login, b"/?u=ftp://REDACTED@h/b@c");
        let cookies = redaction.header(COOKIE, b"a=1; api_key=s&s; b=2");
        assert_eq!(&*cookies, b"a=1; api_key=REDACTED; b=2");
    }
}
