//! What a request asks of the cache, and whether it may use the cache at all.

use std::borrow::Cow;
use std::time::Duration;

use http::header::{
    AUTHORIZATION, CACHE_CONTROL, COOKIE, IF_MATCH, IF_UNMODIFIED_SINCE, PRAGMA, RANGE,
};
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::percent_decode;

use crate::Rules;
use crate::credentials::{Credentials, logs_in_connection};
use crate::directives::unquote;
use crate::fields::{cut, dashed, is_everyday, members, seconds};

const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// A request's credentials and its directives (§5.2.1).
#[derive(Clone, Debug, Default)]
pub struct Asked {
    /// Those that count on its route.
    pub credentials: Credentials,
    /// Its route says `share_credentialed`.
    pub(crate) may_be_shared: bool,
    pub(crate) no_cache: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    /// Its response may not be stored (§5.2.1.5).
    pub no_store: bool,
    /// It wants the bytes as the origin sent them (§5.2.1.6).
    pub no_transform: bool,
    /// It wants a 504 rather than a trip to the origin (§5.2.1.7).
    pub only_if_cached: bool,
}

impl Asked {
    /// Reads a request whose cookies have been through [`Rules::filter_cookies`].
    pub fn read(headers: &HeaderMap, rules: &Rules) -> Asked {
        let mut asked = Asked { may_be_shared: rules.share_credentialed, ..Asked::default() };
        let mut has_directives = false;
        // One pass over the names costs less than a lookup for each.
        for name in headers.keys() {
            if name == COOKIE {
                asked.credentials.cookie = rules.login_cookies(headers).next().is_some();
            } else if name == CACHE_CONTROL || name == PRAGMA {
                has_directives = true;
            } else if rules.counts_header(name) {
                asked.credentials.headers.push(name.clone());
            }
        }
        if !has_directives {
            return asked;
        }
        if !headers.contains_key(CACHE_CONTROL) {
            // §5.4: the way of HTTP/1.0.
            asked.no_cache = members(headers, PRAGMA).any(|m| m.eq_ignore_ascii_case(b"no-cache"));
        }
        for member in members(headers, CACHE_CONTROL) {
            let (name, argument) = cut(member, b'=');
            let duration = argument.map(unquote).and_then(seconds);
            match &name.to_ascii_lowercase()[..] {
                b"no-cache" => asked.no_cache = true,
                b"no-store" => asked.no_store = true,
                b"no-transform" => asked.no_transform = true,
                b"only-if-cached" => asked.only_if_cached = true,
                b"max-age" => asked.max_age = asked.max_age.or(duration),
                b"min-fresh" => asked.min_fresh = asked.min_fresh.or(duration),
                b"max-stale" if argument.is_none() => asked.max_stale = Some(Duration::MAX),
                b"max-stale" => asked.max_stale = asked.max_stale.or(duration),
                b"stale-if-error" => asked.stale_if_error = duration,
                _ => {}
            }
        }
        if rules.ignore_client_no_cache {
            (asked.no_cache, asked.max_age, asked.min_fresh) = (false, None, None);
        }
        asked
    }

    /// Whether it accepts nothing that the origin has not just confirmed.
    pub fn demands_origin(&self) -> bool {
        self.no_cache || self.max_age == Some(Duration::ZERO)
    }

    /// Whether it asks for more than that a response be fresh.
    pub fn limits_age(&self) -> bool {
        self.no_cache || self.max_age.is_some() || self.min_fresh.is_some()
    }

    /// Whether the origin might answer this client differently from a stranger.
    pub fn has_credentials(&self) -> bool {
        !self.credentials.is_empty()
    }

    /// Whether it has credentials that the cache must keep apart: it reaches the origin unchanged,
    /// and its response is not stored for others.
    pub fn has_unshared_credentials(&self) -> bool {
        self.has_credentials() && !self.may_be_shared
    }
}

/// Why a request goes past the cache.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Bypass {
    #[error("only GET and HEAD are answered from the cache")]
    Method,
    #[error("the route says `cache = false`")]
    Disabled,
    #[error("the request has a body, which could shape what others get")]
    Body,
    #[error("only the origin can judge If-Match and If-Unmodified-Since")]
    Precondition,
    #[error("its Range is not in bytes, so only the origin knows what it means")]
    RangeUnit,
    #[error("it logs in its connection, with NTLM or Negotiate")]
    ConnectionLogin,
    #[error("the request has {0}, with which an origin may answer as for another method")]
    MethodOverride(String),
    #[error("the path has `..`, which the origin may resolve to a page of another route")]
    DotSegment,
    #[error("the cookie `{0}` is in the route's `bypass_cookies`")]
    Cookie(String),
    #[error("the header `{0}` is in the route's `bypass_headers`")]
    Header(String),
}

/// Decides whether a request must neither read from the cache nor write to it.
pub fn bypass(
    method: &Method,
    path: &str,
    headers: &HeaderMap,
    has_body: bool,
    rules: &Rules,
) -> Option<Bypass> {
    if method != Method::GET && method != Method::HEAD {
        return Some(Bypass::Method);
    }
    if rules.disabled {
        return Some(Bypass::Disabled);
    }
    if has_body {
        return Some(Bypass::Body);
    }
    if climbs(path) {
        return Some(Bypass::DotSegment);
    }
    for name in headers.keys() {
        // §4.3.2
        if name == IF_MATCH || name == IF_UNMODIFIED_SINCE {
            return Some(Bypass::Precondition);
        }
        if name == RANGE && !crate::range::is_in_bytes(headers) {
            return Some(Bypass::RangeUnit);
        }
        if name == AUTHORIZATION && logs_in_connection(headers) {
            return Some(Bypass::ConnectionLogin);
        }
        if !is_everyday(name)
            && name.as_str().starts_with('x')
            && METHOD_OVERRIDES.contains(&&*dashed(name))
        {
            return Some(Bypass::MethodOverride(name.to_string()));
        }
    }
    if !rules.bypass_cookies.is_empty()
        && let Some((name, _)) = cookies(headers).find(|(n, _)| rules.bypass_cookies.matches(n))
    {
        return Some(Bypass::Cookie(String::from_utf8_lossy(name).into_owned()));
    }
    if rules.bypass_headers.is_empty() {
        return None;
    }
    let name = headers.keys().find(|name| rules.bypass_headers.matches(dashed(name).as_bytes()))?;
    Some(Bypass::Header(name.to_string()))
}

/// Whether any server could find a `..` segment in `path`. Browsers send none.
fn climbs(path: &str) -> bool {
    let path = path.as_bytes();
    path.windows(2).any(|pair| matches!(pair, b".." | b"%2"))
        && Cow::from(percent_decode(path))
            .split(|byte| b"/\\;".contains(byte))
            .any(|part| part == b"..")
}

impl Rules {
    /// Removes the cookies that the route does not want, from a request that uses the cache.
    pub fn filter_cookies(&self, headers: &mut HeaderMap) {
        if self.remove_cookies.is_empty() && self.keep_cookies.is_none() {
            return;
        }
        let wanted = |name: &[u8]| {
            let kept = self.keep_cookies.as_ref().is_none_or(|keep| keep.matches(name));
            self.key_cookies.matches(name) || (kept && !self.remove_cookies.matches(name))
        };
        let kept = cookies(headers).filter(|(name, _)| wanted(name)).map(|(_, pair)| pair);
        let line = join_cookies(kept);
        match line {
            Some(line) => headers.insert(COOKIE, line),
            None => headers.remove(COOKIE),
        };
    }
}

/// A `Cookie` line, unless there are no `pairs`.
pub(crate) fn join_cookies<'a>(pairs: impl Iterator<Item = &'a [u8]>) -> Option<HeaderValue> {
    let line = pairs.collect::<Vec<_>>().join(&b"; "[..]);
    HeaderValue::try_from(line).ok().filter(|line| !line.is_empty())
}

/// Each cookie's name, and its whole `name=value`.
pub(crate) fn cookies(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    let lines = headers.get_all(COOKIE).into_iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty()).map(|p| (cut(p, b'=').0, p))
}
