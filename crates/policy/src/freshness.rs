//! Decides whether a stored response may answer a request now (§4, §4.2).

use std::fmt;
use std::time::Duration;

use crate::{Asked, Time};

/// A stored basis is its place here, so this list only grows at its end.
const BASES: [Basis; 11] = [
    Basis::Nothing,
    Basis::Expires,
    Basis::Override,
    Basis::Route,
    Basis::Heuristic,
    Basis::Directive("Cache-Control", "max-age"),
    Basis::Directive("Cache-Control", "s-maxage"),
    Basis::Directive("CDN-Cache-Control", "max-age"),
    Basis::Directive("CDN-Cache-Control", "s-maxage"),
    Basis::Directive("Surrogate-Control", "max-age"),
    Basis::Directive("Surrogate-Control", "s-maxage"),
];

/// All that is needed to judge a stored response later, worked out once by [`crate::judge`].
#[derive(Clone, Debug, Default)]
pub struct Freshness {
    pub(crate) basis: Basis,
    pub(crate) lifetime: Duration,
    pub(crate) initial_age: Duration,
    pub(crate) received: Time,
    pub(crate) no_cache: bool,
    /// It was fresh when the origin sent it.
    pub(crate) shareable: bool,
    /// No directive forbids stale use.
    pub(crate) may_be_stale: bool,
    pub(crate) while_revalidating: Duration,
    pub(crate) if_error: Duration,
    pub(crate) if_unreachable: Duration,
    pub(crate) for_cookies: bool,
    pub(crate) for_authorized: bool,
}

/// What set a response's lifetime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// A field, and the directive in it.
    Directive(&'static str, &'static str),
    /// The `Expires` field.
    Expires,
    /// The route, in place of the origin.
    Override,
    /// The route, as the origin named none.
    Route,
    /// A guess from `Last-Modified`.
    Heuristic,
    /// Nothing did, so it is validated on every use.
    #[default]
    Nothing,
}

/// What to do with a stored response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// Serve it.
    Fresh,
    /// Serve it: it is stale, but the request's `max-stale` covers that.
    StaleAccepted,
    /// Serve it, and validate it in the background.
    StaleWhileRevalidate,
    /// Ask the origin first: it is stale, or says `no-cache`.
    Validate,
    /// Ask the origin first: it is fresh, but not enough for the request's directives.
    ValidateForClient,
}

/// Why a stored response is not for this client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Unfit {
    #[error("the request has Cookie, and the stored response named no lifetime above 0")]
    Cookie,
    #[error(
        "the request has Authorization, and the stored response does not say `public`, \
         `s-maxage` or `must-revalidate`"
    )]
    Authorization,
}

/// How the origin failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// It gave no response.
    Unreachable,
    /// It gave a 500, 502, 503 or 504 (RFC 5861 §4).
    ServerError,
}

impl Freshness {
    /// `current_age` (§4.2.3).
    pub fn age(&self, now: Time) -> Duration {
        self.initial_age + now.since(self.received)
    }

    /// What set the lifetime.
    pub fn basis(&self) -> Basis {
        self.basis
    }

    /// Whether every use must be validated, however young it is (§5.2.2.4).
    pub fn says_no_cache(&self) -> bool {
        self.no_cache
    }

    /// The first moment at which it is stale. A soft purge brings that forward.
    pub fn expiry(&self, soft_purged: Option<Time>) -> Time {
        let natural = self.received + self.lifetime - self.initial_age;
        soft_purged.map_or(natural, |purged| purged.min(natural))
    }

    /// Whether requests that waited for it may have it. If not, waiting is pointless.
    pub fn is_shareable(&self) -> bool {
        self.shareable
    }

    /// A client with credentials gets only what the origin knowingly shared.
    pub fn fits(&self, asked: &Asked) -> Result<(), Unfit> {
        if asked.authorization && !self.for_authorized {
            Err(Unfit::Authorization)
        } else if asked.cookie && !self.for_cookies {
            Err(Unfit::Cookie)
        } else {
            Ok(())
        }
    }

    /// Decides for a request that it [fits](Self::fits).
    pub fn reuse(&self, asked: &Asked, soft_purged: Option<Time>, now: Time) -> Reuse {
        let expiry = self.expiry(soft_purged);
        // A clock that steps back must not revive anything.
        let now = now.max(self.received).max(soft_purged.unwrap_or_default());
        let fresh = now < expiry && !self.no_cache;
        // §5.2.1.1, §5.2.1.3, §5.2.1.4
        let client_objects = asked.no_cache
            || asked.max_age.is_some_and(|max| self.age(now) > max || max.is_zero())
            || asked.min_fresh.is_some_and(|min| expiry.since(now) < min);
        let staleness = now.since(expiry);
        if fresh {
            if client_objects { Reuse::ValidateForClient } else { Reuse::Fresh }
        } else if client_objects {
            Reuse::Validate
        } else if staleness < self.while_revalidating
            && (asked.max_age.is_none() || asked.max_stale.is_some())
            && asked.max_stale.is_none_or(|max| staleness <= max)
        {
            Reuse::StaleWhileRevalidate
        } else if self.may_be_stale
            && self.shareable
            && soft_purged.is_none()
            && asked.max_stale.is_some_and(|max| staleness <= max)
        {
            Reuse::StaleAccepted
        } else {
            Reuse::Validate
        }
    }

    /// Whether it may stand in for an origin that has failed (§4.2.4, RFC 5861 §4).
    pub fn covers(
        &self,
        outage: Outage,
        asked: &Asked,
        soft_purged: Option<Time>,
        now: Time,
    ) -> bool {
        let window = match outage {
            Outage::Unreachable => self.if_unreachable,
            Outage::ServerError => self.if_error,
        };
        let clients = asked.stale_if_error.filter(|_| self.may_be_stale && self.shareable);
        !self.no_cache && now < self.expiry(soft_purged) + window.max(clients.unwrap_or_default())
    }
}

/// Its form on disk, which `spec/cache.md` describes.
impl Freshness {
    /// All of it, to the millisecond.
    pub fn to_numbers(&self) -> [u64; 8] {
        let flags = [
            self.no_cache,
            self.shareable,
            self.may_be_stale,
            self.for_cookies,
            self.for_authorized,
        ];
        let basis = BASES.iter().position(|&basis| basis == self.basis);
        debug_assert!(basis.is_some(), "{:?} has no number", self.basis);
        let millis = |duration| (Time(0) + duration).0;
        [
            flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag)),
            basis.unwrap_or(0) as u64,
            self.received.0,
            millis(self.lifetime),
            millis(self.initial_age),
            millis(self.while_revalidating),
            millis(self.if_error),
            millis(self.if_unreachable),
        ]
    }

    /// `None` if no [`Self::to_numbers`] gave these.
    pub fn from_numbers([flags, basis, received, durations @ ..]: [u64; 8]) -> Option<Freshness> {
        let [lifetime, initial_age, while_revalidating, if_error, if_unreachable] =
            durations.map(Duration::from_millis);
        let [no_cache, shareable, may_be_stale, for_cookies, for_authorized] =
            std::array::from_fn(|bit| flags >> bit & 1 == 1);
        Some(Freshness {
            basis: *BASES.get(usize::try_from(basis).ok()?)?,
            lifetime,
            initial_age,
            received: Time(received),
            no_cache,
            shareable,
            may_be_stale,
            while_revalidating,
            if_error,
            if_unreachable,
            for_cookies,
            for_authorized,
        })
    }
}

impl Basis {
    /// Whether somebody decided that this very response is the same for everyone.
    pub(crate) fn is_explicit(self) -> bool {
        matches!(self, Basis::Directive(..) | Basis::Expires | Basis::Override)
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Basis::Directive(field, directive) => write!(f, "by `{field}: {directive}`"),
            Basis::Expires => f.write_str("by Expires"),
            Basis::Override => f.write_str("by the route's `override_ttl`"),
            Basis::Route => f.write_str("by the route's `ttl`"),
            Basis::Heuristic => f.write_str("by a guess from Last-Modified"),
            Basis::Nothing => f.write_str("as the response names no lifetime"),
        }
    }
}
