//! How a response came about, which `Cache-Status` reports (RFC 9211).

use std::borrow::Cow;
use std::fmt::Write;

use forestall_cache::Tier;
use http::StatusCode;

/// The only `detail` of a forwarded request that does not name a failure.
pub(crate) const STALE_IF_ERROR: &str = "stale-if-error";

/// How a response came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Hit(Tier),
    /// A hit, so many seconds past its lifetime.
    StaleHit(Tier, u64),
    /// The path filter made this 404.
    Filtered,
    /// An id filter made this 404.
    IdFiltered,
    /// The edge answered by itself, with neither cache nor origin.
    Local,
    Forwarded(Forward),
}

/// A request that went to the origin, or to storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Forward {
    pub(crate) reason: Reason,
    /// The origin's status, where it is not the response's.
    pub(crate) status: Option<StatusCode>,
    pub(crate) stored: bool,
    /// It waited for a coalesced fetch. RFC 9211 calls that `collapsed`.
    pub(crate) collapsed: bool,
    pub(crate) detail: Option<&'static str>,
}

/// Why a request was forwarded (RFC 9211 §2.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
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

    /// The value of `Cache-Status`. The common ones need no allocation.
    #[inline]
    pub(crate) fn cache_status(self) -> Cow<'static, str> {
        match self {
            Outcome::Hit(Tier::Disk) => "forestall; hit; detail=disk".into(),
            Outcome::Hit(Tier::Memory) => "forestall; hit; detail=memory".into(),
            Outcome::Filtered => "forestall; detail=path-filter".into(),
            Outcome::IdFiltered => "forestall; detail=id-filter".into(),
            Outcome::Local => "forestall; detail=edge".into(),
            Outcome::StaleHit(tier, seconds) => {
                let tier = if tier == Tier::Disk { "disk" } else { "memory" };
                format!("forestall; hit; ttl=-{}; detail={tier}", seconds.max(1)).into()
            }
            Outcome::Forwarded(forward) => forward.cache_status(),
        }
    }
}

impl Forward {
    fn cache_status(self) -> Cow<'static, str> {
        let start = match self.reason {
            Reason::Bypass => "forestall; fwd=bypass",
            Reason::Method => "forestall; fwd=method",
            Reason::UriMiss => "forestall; fwd=uri-miss",
            Reason::VaryMiss => "forestall; fwd=vary-miss",
            Reason::Request => "forestall; fwd=request",
            Reason::Stale => "forestall; fwd=stale",
            Reason::Partial => "forestall; fwd=partial",
        };
        if self == self.reason.into() {
            return start.into();
        }
        let mut text = String::with_capacity(96);
        text.push_str(start);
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
        text.into()
    }
}

impl From<Reason> for Forward {
    fn from(reason: Reason) -> Forward {
        Forward { reason, status: None, stored: false, collapsed: false, detail: None }
    }
}

impl From<Forward> for Outcome {
    fn from(forward: Forward) -> Outcome {
        Outcome::Forwarded(forward)
    }
}

impl From<Reason> for Outcome {
    fn from(reason: Reason) -> Outcome {
        Outcome::Forwarded(reason.into())
    }
}
