//! How a response came about, which `Cache-Status` reports (RFC 9211).

use std::borrow::Cow;
use std::fmt::Write;

use forestall_cache::Tier;
use forestall_http1::name::CACHE_STATUS;
use forestall_http1::{Headers, StaticField};
use http::StatusCode;

macro_rules! cache_status {
    ($parameters:literal) => {
        const { &StaticField::new(concat!("cache-status: forestall; ", $parameters, "\r\n")) }
    };
}

/// The only `detail` of a forwarded request that does not name a failure.
pub(crate) const STALE_IF_ERROR: &str = "stale-if-error";

/// Where a response came from, for `Cache-Status`, logs and counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Hit(Tier),
    /// A stale hit, with the number of seconds since it expired.
    StaleHit(Tier, u64),
    /// The path filter made this 404.
    Filtered,
    /// An id filter made this 404.
    IdFiltered,
    /// The edge answered by itself, with neither cache nor origin.
    Local,
    Forwarded(ForwardInfo),
}

/// What the cache did, in nginx's terms. Each is an index into [`CACHE_RESULTS`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum CacheResult {
    None,
    Hit,
    Updating,
    Stale,
    Revalidated,
    Bypass,
    Expired,
    Miss,
}

/// The name of each [`CacheResult`] in metrics and filters, and its word in logs and headers.
pub(crate) const CACHE_RESULTS: [(&str, &str); 8] = [
    ("none", ""),
    ("hit", "HIT"),
    ("updating", "UPDATING"),
    ("stale", "STALE"),
    ("revalidated", "REVALIDATED"),
    ("bypass", "BYPASS"),
    ("expired", "EXPIRED"),
    ("miss", "MISS"),
];

/// A request that went to the origin, or to storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ForwardInfo {
    pub(crate) reason: ForwardReason,
    /// The origin's status, where it is not the response's.
    pub(crate) status: Option<StatusCode>,
    pub(crate) stored: bool,
    /// It waited for a coalesced fetch. RFC 9211 calls that `collapsed`.
    pub(crate) collapsed: bool,
    pub(crate) detail: Option<&'static str>,
}

/// Why a request was forwarded (RFC 9211 §2.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ForwardReason {
    Bypass,
    Method,
    UriMiss,
    VaryMiss,
    Request,
    Stale,
    Partial,
}

impl Outcome {
    /// Whether the edge wrote the response itself, as it does for an origin that fails. An id
    /// filter's 404 does not count, since it replaces the origin's.
    pub(crate) fn is_generated(self) -> bool {
        match self {
            Outcome::Forwarded(forward) => forward.detail.is_some_and(|it| it != STALE_IF_ERROR),
            other => other == Outcome::Local,
        }
    }

    /// The word that nginx has in `$upstream_cache_status`.
    pub(crate) fn in_a_word(self) -> &'static str {
        CACHE_RESULTS[self.result() as usize].1
    }

    #[inline]
    pub(crate) fn result(self) -> CacheResult {
        match self {
            Outcome::Hit(_) => CacheResult::Hit,
            Outcome::StaleHit(..) => CacheResult::Updating,
            Outcome::Filtered | Outcome::IdFiltered | Outcome::Local => CacheResult::None,
            Outcome::Forwarded(forward) => match forward.reason {
                _ if forward.detail == Some(STALE_IF_ERROR) => CacheResult::Stale,
                _ if forward.status == Some(StatusCode::NOT_MODIFIED) => CacheResult::Revalidated,
                ForwardReason::Bypass | ForwardReason::Method | ForwardReason::Request => {
                    CacheResult::Bypass
                }
                ForwardReason::Stale => CacheResult::Expired,
                ForwardReason::UriMiss | ForwardReason::VaryMiss | ForwardReason::Partial => {
                    CacheResult::Miss
                }
            },
        }
    }

    /// Adds `Cache-Status` to a response.
    #[inline]
    pub(crate) fn add_cache_status(self, headers: &mut Headers) {
        match self.constant_field() {
            Some(field) => headers.append_static(field),
            None => headers.append(CACHE_STATUS, self.cache_status().as_bytes()),
        }
    }

    /// The value of `Cache-Status`.
    pub(crate) fn cache_status(self) -> Cow<'static, str> {
        match self {
            Outcome::StaleHit(tier, seconds) => {
                let tier = if tier == Tier::Disk { "disk" } else { "memory" };
                format!("forestall; hit; ttl=-{}; detail={tier}", seconds.max(1)).into()
            }
            Outcome::Forwarded(forward) => forward.cache_status().into(),
            _ => self.constant_field().expect("the others have no parameters").value().into(),
        }
    }

    /// The whole field, unless it has parameters that vary.
    #[inline]
    fn constant_field(self) -> Option<&'static StaticField> {
        Some(match self {
            Outcome::Hit(Tier::Disk) => cache_status!("hit; detail=disk"),
            Outcome::Hit(Tier::Memory) => cache_status!("hit; detail=memory"),
            Outcome::Filtered => cache_status!("detail=path-filter"),
            Outcome::IdFiltered => cache_status!("detail=id-filter"),
            Outcome::Local => cache_status!("detail=edge"),
            Outcome::Forwarded(forward) if forward.has_only_reason() => forward.reason.field(),
            Outcome::Forwarded(_) | Outcome::StaleHit(..) => return None,
        })
    }
}

impl ForwardReason {
    fn field(self) -> &'static StaticField {
        match self {
            ForwardReason::Bypass => cache_status!("fwd=bypass"),
            ForwardReason::Method => cache_status!("fwd=method"),
            ForwardReason::UriMiss => cache_status!("fwd=uri-miss"),
            ForwardReason::VaryMiss => cache_status!("fwd=vary-miss"),
            ForwardReason::Request => cache_status!("fwd=request"),
            ForwardReason::Stale => cache_status!("fwd=stale"),
            ForwardReason::Partial => cache_status!("fwd=partial"),
        }
    }
}

impl ForwardInfo {
    /// Whether `Cache-Status` needs no parameter besides `fwd`.
    #[inline]
    fn has_only_reason(self) -> bool {
        self == self.reason.into()
    }

    fn cache_status(self) -> String {
        let mut text = String::with_capacity(96);
        text.push_str(self.reason.field().value());
        if let Some(status) = self.status {
            let _ = write!(text, "; fwd-status={}", status.as_str());
        }
        if self.stored {
            text.push_str("; stored");
        }
        if self.collapsed {
            text.push_str("; collapsed");
        }
        if let Some(detail) = self.detail {
            text.extend(["; detail=", detail]);
        }
        text
    }
}

impl From<ForwardReason> for ForwardInfo {
    fn from(reason: ForwardReason) -> ForwardInfo {
        ForwardInfo { reason, status: None, stored: false, collapsed: false, detail: None }
    }
}

impl From<ForwardInfo> for Outcome {
    fn from(forward: ForwardInfo) -> Outcome {
        Outcome::Forwarded(forward)
    }
}

impl From<ForwardReason> for Outcome {
    fn from(reason: ForwardReason) -> Outcome {
        Outcome::Forwarded(reason.into())
    }
}
