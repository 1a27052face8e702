//! What an operator may set about caching, for one route.

use std::time::Duration;

use http::StatusCode;

use crate::Patterns;

/// Query parameters that name a campaign or a click, and never change a page.
pub const TRACKING_PARAMETERS: &[&str] = &[
    "utm_*",
    "mtm_*",
    "pk_*",
    "_ga",
    "_gl",
    "_hsenc",
    "_hsmi",
    "dclid",
    "fbclid",
    "gad_*",
    "gbraid",
    "gclid",
    "gclsrc",
    "igshid",
    "li_fat_id",
    "mc_cid",
    "mc_eid",
    "mkt_tok",
    "msclkid",
    "srsltid",
    "ttclid",
    "twclid",
    "wbraid",
    "yclid",
];

/// One route's caching rules. The default follows the origin in everything.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Nothing is stored or reused.
    pub disabled: bool,
    /// Lifetimes for responses that name none.
    pub lifetimes: Vec<(Statuses, Duration)>,
    /// The lifetimes also replace the origin's. They never beat `private` or `no-store`.
    pub override_origin: bool,
    /// The window for responses that name none (RFC 5861 §3).
    pub stale_while_revalidate: Option<Duration>,
    /// The window for responses that name none (RFC 5861 §4).
    pub stale_if_error: Option<Duration>,
    /// Query parameters that are left out of the key, and of the request to the origin.
    pub ignore_query: Patterns,
    /// If set, every other query parameter is ignored.
    pub keep_query: Option<Patterns>,
    /// Request headers, in lower case and with `-` for `_`, that are part of the key.
    pub key_headers: Patterns,
    /// Cookies that are part of the key.
    pub key_cookies: Patterns,
    /// Cookies that the cache and the origin never see.
    pub remove_cookies: Patterns,
    /// If set, every cookie that is not here or in the key is removed.
    pub keep_cookies: Option<Patterns>,
    /// Cookies that send a request past the cache.
    pub bypass_cookies: Patterns,
    /// Request headers, spelt likewise, that send a request past the cache.
    pub bypass_headers: Patterns,
    /// A client cannot force a trip to the origin with `no-cache`, `max-age` or `min-fresh`.
    pub ignore_client_no_cache: bool,
    /// A response with `Set-Cookie` is stored, without the cookie.
    pub store_without_set_cookie: bool,
}

/// The statuses that a lifetime is for. Of those that cover a status, the first listed here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Statuses {
    /// One status.
    Exactly(u16),
    /// A hundred statuses: 4 stands for `4xx`.
    Class(u16),
    /// Lasting successes and redirects: 200, 203, 204, 300, 301 and 308.
    Lasting,
    /// Every status.
    Any,
}

impl Rules {
    /// The rules that shape what is stored, as text. What was stored under others is not reused,
    /// so the same rules must give the same text in every release.
    pub fn shaping_text(&self) -> String {
        let millis = |time: Option<Duration>| time.map(|time| time.as_millis().to_string());
        let flag = |is_set: bool| is_set.then(String::new);
        let list = |patterns: &Patterns| (!patterns.is_empty()).then(|| patterns.to_text());
        let lifetimes = self.lifetimes.iter().map(|&(statuses, time)| match statuses {
            Statuses::Exactly(code) => (format!("ttl {code}"), millis(Some(time))),
            Statuses::Class(hundreds) => (format!("ttl {hundreds}xx"), millis(Some(time))),
            Statuses::Lasting => ("ttl".to_owned(), millis(Some(time))),
            Statuses::Any => ("ttl any".to_owned(), millis(Some(time))),
        });
        let others = [
            ("override", flag(self.override_origin)),
            ("stale_while_revalidate", millis(self.stale_while_revalidate)),
            ("stale_if_error", millis(self.stale_if_error)),
            ("key_headers", list(&self.key_headers)),
            ("key_cookies", list(&self.key_cookies)),
            ("remove_cookies", list(&self.remove_cookies)),
            ("keep_cookies", self.keep_cookies.as_ref().map(Patterns::to_text)),
            ("bypass_cookies", list(&self.bypass_cookies)),
            ("bypass_headers", list(&self.bypass_headers)),
            ("store_without_set_cookie", flag(self.store_without_set_cookie)),
        ];
        let all = lifetimes.chain(others.map(|(name, value)| (name.to_owned(), value)));
        all.filter_map(|(name, value)| Some(format!("{name}={}\n", value?))).collect()
    }

    pub(crate) fn lifetime(&self, status: StatusCode) -> Option<Duration> {
        let status = status.as_u16();
        let covering = self.lifetimes.iter().filter(|(statuses, _)| match *statuses {
            Statuses::Exactly(code) => code == status,
            Statuses::Class(hundreds) => hundreds == status / 100,
            Statuses::Lasting => matches!(status, 200 | 203 | 204 | 300 | 301 | 308),
            Statuses::Any => true,
        });
        covering.min().map(|&(_, lifetime)| lifetime)
    }
}
