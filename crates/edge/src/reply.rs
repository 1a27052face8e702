//! A response, and the account of it that `Cache-Status` gives (RFC 9211).

use std::fmt::{Display, Write};

use bytes::Bytes;
use forestall_cache::Tier;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::body::Body;
use crate::fields::Fields;

/// The one `detail` of a forwarded request that names no failure.
pub(crate) const STALE_IF_ERROR: &str = "stale-if-error";

/// An answer that is here, or one that must be waited for. Only the second allocates.
pub(crate) enum Step {
    Now(Reply),
    Later(BoxFuture<'static, Reply>),
}

impl Step {
    pub(crate) fn later(reply: impl Future<Output = Reply> + Send + 'static) -> Step {
        Step::Later(Box::pin(reply))
    }

    pub(crate) fn map(self, change: impl FnOnce(Reply) -> Reply + Send + 'static) -> Step {
        match self {
            Step::Now(reply) => Step::Now(change(reply)),
            Step::Later(reply) => Step::later(reply.map(change)),
        }
    }

    pub(crate) async fn finish(self) -> Reply {
        match self {
            Step::Now(reply) => reply,
            Step::Later(reply) => reply.await,
        }
    }
}

/// A response that has yet to be stripped and labelled.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: Fields,
    pub(crate) body: Body,
    pub(crate) outcome: Outcome,
}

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

impl Reply {
    pub(crate) fn new(status: StatusCode, headers: impl Into<Fields>, body: Body) -> Reply {
        Reply { status, headers: headers.into(), body, outcome: Outcome::Local }
    }

    /// A short answer in our own words, which no cache may keep.
    pub(crate) fn refuse(status: StatusCode, why: impl Display) -> Reply {
        let headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
            (CACHE_CONTROL, HeaderValue::from_static("no-store")),
            (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        ]);
        Reply::new(status, headers, Body::Full(format!("{status}: {why}\n").into()))
    }

    /// The words of a refusal.
    pub(crate) fn text(&self) -> Bytes {
        if let Body::Full(text) = &self.body { text.clone() } else { Bytes::new() }
    }

    pub(crate) fn because(self, outcome: impl Into<Outcome>) -> Reply {
        Reply { outcome: outcome.into(), ..self }
    }
}

impl Outcome {
    /// Whether the edge wrote the response, where it might have come from an origin. An id
    /// filter's 404 counts as the origin's, which it stands for.
    pub(crate) fn is_our_own(self) -> bool {
        match self {
            Outcome::Forwarded(forward) => forward.detail.is_some_and(|it| it != STALE_IF_ERROR),
            other => other == Outcome::Local,
        }
    }

    pub(crate) fn to_header(self) -> HeaderValue {
        let text = match self {
            Outcome::Hit(Tier::Disk) => {
                return const { HeaderValue::from_static("forestall; hit; detail=disk") };
            }
            Outcome::Hit(Tier::Memory) => {
                return const { HeaderValue::from_static("forestall; hit; detail=memory") };
            }
            Outcome::Filtered => {
                return const { HeaderValue::from_static("forestall; detail=path-filter") };
            }
            Outcome::IdFiltered => {
                return const { HeaderValue::from_static("forestall; detail=id-filter") };
            }
            Outcome::Local => return const { HeaderValue::from_static("forestall; detail=edge") },
            Outcome::Forwarded(forward) if forward == Reason::UriMiss.into() => {
                return const { HeaderValue::from_static("forestall; fwd=uri-miss") };
            }
            Outcome::StaleHit(tier, seconds) => {
                let tier = if tier == Tier::Disk { "disk" } else { "memory" };
                format!("forestall; hit; ttl=-{}; detail={tier}", seconds.max(1))
            }
            Outcome::Forwarded(forward) => forward.to_text(),
        };
        HeaderValue::try_from(text).expect("our own words")
    }
}

impl Forward {
    fn to_text(self) -> String {
        let mut text = String::with_capacity(64);
        text.push_str("forestall; fwd=");
        text.push_str(match self.reason {
            Reason::Bypass => "bypass",
            Reason::Method => "method",
            Reason::UriMiss => "uri-miss",
            Reason::VaryMiss => "vary-miss",
            Reason::Request => "request",
            Reason::Stale => "stale",
            Reason::Partial => "partial",
        });
        if let Some(status) = self.status {
            let _ = write!(text, "; fwd-status={}", status.as_str());
        }
        text.push_str(if self.stored { "; stored" } else { "" });
        text.push_str(if self.collapsed { "; collapsed" } else { "" });
        if let Some(detail) = self.detail {
            text.extend(["; detail=", detail]);
        }
        text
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
