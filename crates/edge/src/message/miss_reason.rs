//! Why a request was not a hit, as logs, metrics and the status page name it.

use forestall_policy::{Bypass, NoCacheReason};

use super::outcome::ForwardReason;

macro_rules! miss_reasons {
    ($($variant:ident $name:literal $explanation:literal,)*) => {
        /// If the origin's response could not be stored, this says why. Otherwise it says why the
        /// cache had nothing to serve.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum MissReason { $($variant),* }

        impl MissReason {
            pub(crate) const ALL: &[MissReason] = &[$(MissReason::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(MissReason::$variant => $name),* }
            }

            pub(crate) fn explanation(self) -> &'static str {
                match self { $(MissReason::$variant => $explanation),* }
            }
        }
    };
}

miss_reasons! {
    NotCached "not-cached" "The URL was new, or had been evicted",
    Expired "expired" "The stored response was stale",
    Purged "purged" "The stored response had been purged",
    OtherVariant "other-variant" "What is stored is for other values of the headers in Vary",
    Partial "partial" "Part of the body was not stored",
    NotAdmitted "not-admitted" "Second-hit admission stores a URL at its second request",
    ClientNoCache "client-no-cache" "The request's Cache-Control asked for the origin",
    Credentials "credentials" "The request had a cookie, a key or a token",
    Personal "personal" "The URL's response differs from user to user",
    Method "method" "Only GET and HEAD are cached",
    Upgrade "upgrade" "The request opened a WebSocket or another tunnel",
    CacheOff "cache-off" "The route has cache = false",
    BypassRule "bypass-rule" "The request matched bypass_cookies or bypass_headers",
    UnusualRequest "unusual-request" "The request had a body, a precondition or the like",
    NoStore "no-store" "The response said no-store",
    Private "private" "The response said private",
    SetCookie "set-cookie" "The response set a cookie",
    NoLifetime "no-lifetime" "The response had no lifetime, or was stale on arrival",
    Vary "vary" "The response varies by something that no two requests share",
    Status "status" "Responses with this status are not stored",
    TooLarge "too-large" "The response was larger than cache.max_object",
    UnusualResponse "unusual-response" "The response was a stream, a part or the like",
}

impl From<ForwardReason> for MissReason {
    fn from(reason: ForwardReason) -> MissReason {
        match reason {
            ForwardReason::Bypass => MissReason::UnusualRequest,
            ForwardReason::Method => MissReason::Method,
            ForwardReason::UriMiss => MissReason::NotCached,
            ForwardReason::VaryMiss => MissReason::OtherVariant,
            ForwardReason::Request => MissReason::ClientNoCache,
            ForwardReason::Stale => MissReason::Expired,
            ForwardReason::Partial => MissReason::Partial,
        }
    }
}

impl From<&Bypass> for MissReason {
    fn from(why: &Bypass) -> MissReason {
        match why {
            Bypass::Method => MissReason::Method,
            Bypass::Disabled => MissReason::CacheOff,
            Bypass::ConnectionLogin => MissReason::Credentials,
            Bypass::Cookie(_) | Bypass::Header(_) => MissReason::BypassRule,
            Bypass::Body
            | Bypass::Precondition
            | Bypass::RangeUnit
            | Bypass::MethodOverride(_)
            | Bypass::DotSegment => MissReason::UnusualRequest,
        }
    }
}

impl From<NoCacheReason> for MissReason {
    fn from(why: NoCacheReason) -> MissReason {
        match why {
            NoCacheReason::NoStore(_) | NoCacheReason::AccelExpires => MissReason::NoStore,
            NoCacheReason::Private(_) => MissReason::Private,
            NoCacheReason::SetCookie => MissReason::SetCookie,
            NoCacheReason::AuthorizedButNotPublic
            | NoCacheReason::CookieWithoutLifetime
            | NoCacheReason::NeedsAnonymousFetch => MissReason::Credentials,
            NoCacheReason::RequestNoStore => MissReason::ClientNoCache,
            NoCacheReason::Vary => MissReason::Vary,
            NoCacheReason::UnstorableStatus(_)
            | NoCacheReason::ClientError(_)
            | NoCacheReason::NotUnderstood(_)
            | NoCacheReason::OriginError(_) => MissReason::Status,
            NoCacheReason::NoLifetime(_) | NoCacheReason::Expired(_) => MissReason::NoLifetime,
            NoCacheReason::TooLarge => MissReason::TooLarge,
            NoCacheReason::NotYetAdmitted => MissReason::NotAdmitted,
            NoCacheReason::InternalRedirect
            | NoCacheReason::IncompleteBody
            | NoCacheReason::Undecodable
            | NoCacheReason::Changed
            | NoCacheReason::EventStream
            | NoCacheReason::TooManyTags
            | NoCacheReason::NotStorableInPieces => MissReason::UnusualResponse,
        }
    }
}
