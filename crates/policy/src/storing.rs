//! Decides whether a response may be stored (§3), and for how long it is fresh (§4.2).

use std::time::Duration;

use http::header::{AGE, CONTENT_TYPE, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE, VARY};
use http::{HeaderMap, StatusCode};

use crate::directives::{CACHE_CONTROL_NAME, Directives};
use crate::fields::{date, members, seconds};
use crate::{Asked, Basis, Freshness, Rules, Time};

/// A guessed lifetime is a tenth of the time since the last change, up to this (§4.2.2).
const HEURISTIC_MAX: Duration = Duration::from_secs(24 * 3600);

/// How long a stale response stands in for an unreachable origin, if nobody says otherwise.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(3600);

/// When a request left and its response's head arrived.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// `request_time` in §4.2.3.
    pub requested: Time,
    /// `response_time` in §4.2.3.
    pub received: Time,
}

/// Why a response is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Refusal {
    #[error("the response says `{0}: no-store`")]
    NoStore(&'static str),
    #[error("the response says `{0}: private`")]
    Private(&'static str),
    #[error("the response has Set-Cookie; `store_without_set_cookie` on the route would store it")]
    SetCookie,
    #[error(
        "the request has Authorization, and the response does not say `public`, `s-maxage` or \
         `must-revalidate`"
    )]
    Authorization,
    #[error(
        "the request has Cookie, and the response names no lifetime above 0; send `Cache-Control: \
         max-age` from the origin, or set `remove_cookies` on the route"
    )]
    Cookie,
    #[error("the request says `Cache-Control: no-store`")]
    RequestNoStore,
    #[error("the response's Vary names `*`, the client's address or something that is no header")]
    Vary,
    #[error("a response with status {0} is about one request only")]
    Status(u16),
    #[error("the response says `must-understand`, and its status {0} is unknown")]
    NotUnderstood(u16),
    #[error("it answered with the error {0}; `status_ttl` on the route would store that")]
    Trouble(u16),
    #[error("the file changed between two of its pieces")]
    Changed,
    #[error("the response is a stream of events")]
    EventStream,
    #[error(
        "the response (status {0}) names no lifetime; send `Cache-Control: max-age` from the \
         origin, or set `ttl` or `status_ttl` on the route"
    )]
    NoLifetime(u16),
    #[error("the response is stale on arrival ({0}), and has no ETag or Last-Modified")]
    Expired(Basis),
    #[error(
        "the response is larger than `cache.max_object`, or than 32 MiB with no length given, and \
         the disk did not take it: it takes up to a quarter of its size, on a second request"
    )]
    TooLarge,
    #[error("the response has more tags than the limit")]
    TooManyTags,
    #[error(
        "its ranges could not be kept: they are of text, or lack a strong ETag or Last-Modified"
    )]
    Unjoinable,
    #[error("the memory was held by responses that clients were still reading")]
    NoRoom,
    #[error("it was a first hit, and `second-hit` admission waits for another")]
    FirstHit,
}

/// Judges a response to a `GET`.
pub fn judge(
    status: StatusCode,
    headers: &HeaderMap,
    asked: &Asked,
    rules: &Rules,
    timing: Timing,
) -> Result<Freshness, Refusal> {
    let directives = Directives::of(headers);
    permit(status, headers, &directives, asked, rules)?;

    let generated = date(headers, DATE).unwrap_or(timing.received.floor());
    let (mut lifetime, basis) = lifetime(status, headers, &directives, rules, generated)?;

    // §4.2.3. The first member of Age counts, and an invalid one is ignored (§5.1).
    let age_value = members(headers, AGE).next().and_then(seconds).unwrap_or_default();
    let apparent_age = timing.received.floor().since(generated);
    let initial_age = apparent_age.max(age_value + timing.received.since(timing.requested));

    let overridden = basis == Basis::Override;
    let no_cache = directives.no_cache && !overridden;
    let shareable = !no_cache
        && match basis {
            Basis::Route | Basis::Override => !lifetime.is_zero(),
            _ => lifetime > apparent_age.max(age_value),
        };
    // `max-age=0` or `Expires: -1` is how many frameworks mark a user's own page.
    let for_cookies =
        basis.is_explicit() && (shareable || directives.public || directives.s_maxage.is_some());
    if asked.cookie && !for_cookies {
        return Err(Refusal::Cookie);
    }
    if matches!(basis, Basis::Route | Basis::Override) {
        // An operator's lifetime runs from now, whatever age the response came with.
        lifetime = lifetime.saturating_add(initial_age);
    }

    // §4.2.4. `s-maxage` forbids stale use too, but not against the origin's own RFC 5861 windows.
    let forbidden =
        no_cache || (!overridden && (directives.must_revalidate || directives.proxy_revalidate));
    let ours_allowed = !forbidden && (overridden || directives.s_maxage.is_none());
    let window = |origins: Option<Duration>, ours: Option<Duration>| {
        origins.filter(|_| !forbidden).or(ours.filter(|_| ours_allowed && shareable))
    };
    let if_error = window(directives.stale_if_error, rules.stale_if_error);
    let freshness = Freshness {
        basis,
        lifetime,
        initial_age,
        received: timing.received,
        no_cache,
        shareable,
        may_be_stale: ours_allowed,
        while_revalidating: window(directives.stale_while_revalidate, rules.stale_while_revalidate)
            .unwrap_or_default(),
        if_error: if_error.unwrap_or_default(),
        if_unreachable: if_error.or(window(None, Some(UNREACHABLE_GRACE))).unwrap_or_default(),
        for_cookies,
        for_authorized: allows_authorization(&directives),
    };

    let has_validator = headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED);
    let has_window = !freshness.while_revalidating.is_zero() || !freshness.if_error.is_zero();
    match basis {
        _ if shareable || has_window || (has_validator && status == StatusCode::OK) => {
            Ok(freshness)
        }
        _ if no_cache => Err(Refusal::Expired(Basis::Directive(directives.field, "no-cache"))),
        Basis::Nothing => Err(Refusal::NoLifetime(status.as_u16())),
        _ => Err(Refusal::Expired(basis)),
    }
}

/// The prohibitions of §3, and ours.
fn permit(
    status: StatusCode,
    headers: &HeaderMap,
    directives: &Directives,
    asked: &Asked,
    rules: &Rules,
) -> Result<(), Refusal> {
    let code = status.as_u16();
    let media_type = || headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    // §5.2.2.3: a cache that knows the status may look past `no-store`.
    let refusal = if directives.must_understand && status.canonical_reason().is_none() {
        Refusal::NotUnderstood(code)
    } else if directives.no_store && !directives.must_understand {
        Refusal::NoStore(directives.field)
    } else if directives.private {
        Refusal::Private(directives.field)
    } else if matches!(code, ..200 | 206 | 304 | 407 | 408 | 411..=413 | 416 | 417 | 421 | 431) {
        Refusal::Status(code)
    } else if asked.no_store {
        Refusal::RequestNoStore
    } else if asked.authorization && !allows_authorization(directives) {
        Refusal::Authorization
    } else if headers.contains_key(SET_COOKIE) && !rules.store_without_set_cookie {
        Refusal::SetCookie
    } else if !members(headers, VARY).all(crate::vary::can_match) {
        Refusal::Vary
    } else if media_type().starts_with(b"text/event-stream") {
        Refusal::EventStream
    } else {
        return Ok(());
    };
    Err(refusal)
}

/// §3.5
fn allows_authorization(directives: &Directives) -> bool {
    directives.public || directives.must_revalidate || directives.s_maxage.is_some()
}

/// §4.2.1, with the operator's lifetime before or after the origin's.
fn lifetime(
    status: StatusCode,
    headers: &HeaderMap,
    directives: &Directives,
    rules: &Rules,
    generated: Time,
) -> Result<(Duration, Basis), Refusal> {
    let ours = rules.lifetime(status);
    // A targeted field sets `Expires` aside (RFC 9213 §2.2).
    let has_expires = directives.field == CACHE_CONTROL_NAME && headers.contains_key(EXPIRES);
    Ok(if let Some(lifetime) = ours.filter(|_| rules.override_origin) {
        (lifetime, Basis::Override)
    } else if let Some(lifetime) = directives.s_maxage {
        (lifetime, Basis::Directive(directives.field, "s-maxage"))
    } else if let Some(lifetime) = directives.max_age {
        (lifetime, Basis::Directive(directives.field, "max-age"))
    } else if has_expires {
        // An invalid date is in the past (§5.3).
        (date(headers, EXPIRES).unwrap_or_default().since(generated), Basis::Expires)
    } else if let Some(lifetime) = ours {
        (lifetime, Basis::Route)
    } else if !directives.public && !is_heuristically_cacheable(status) {
        return Err(Refusal::NoLifetime(status.as_u16()));
    } else if let Some(modified) = date(headers, LAST_MODIFIED) {
        ((generated.since(modified) / 10).min(HEURISTIC_MAX), Basis::Heuristic)
    } else {
        (Duration::ZERO, Basis::Nothing)
    })
}

/// RFC 9110 §15.1
fn is_heuristically_cacheable(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}
