//! A request to purge, as the admin port receives it and as the fleet passes it on.

use forestall_cache::Purge;
use forestall_policy::Time;
use http::uri::Authority;
use serde::{Deserialize, Serialize};

/// The highest `limits.url`, and room for a scheme and a host.
const URL_BYTES_MAX: usize = 33 << 10;

/// What to purge. URLs and prefixes are `http://host/path`, or `/path` for every host.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeOrder {
    /// Every variant of each of these.
    pub urls: Vec<String>,
    /// Every URL that begins with one of these.
    pub prefixes: Vec<String>,
    /// Every response with one of these tags.
    pub tags: Vec<String>,
    /// Everything.
    pub all: bool,
    /// Responses become stale, and are not removed.
    pub soft: bool,
    /// Names are taken as they are, even if they look like patterns or lists.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub literal: bool,
    /// The rest of the fleet is not told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// How long to wait for each edge of the fleet to confirm it, such as `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
}

/// The edges of a fleet, by name.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Confirmations {
    /// These will never again serve what the purge covered.
    pub confirmed: Vec<String>,
    /// These did not answer in time.
    pub silent: Vec<String>,
}

impl PurgeOrder {
    /// The kind of purge that this order makes at `time`.
    pub fn purge_at(&self, time: Time) -> Purge {
        if self.soft { Purge::Soft(time) } else { Purge::Hard }
    }

    /// Whether an order may name this URL.
    pub fn is_valid_url(url: &str) -> bool {
        split_url(url).is_ok()
    }

    /// The tags, split at white space and commas as in a response header.
    pub fn each_tag(&self) -> impl Iterator<Item = &str> {
        let tags = self.tags.iter().flat_map(|tags| tags.split([' ', '\t', '\r', '\n', ',']));
        tags.filter(|tag| !tag.is_empty())
    }
}

/// Splits an order's URL into its authority, if it has one, and its path and query.
pub fn split_url(url: &str) -> Result<(Option<&str>, String), String> {
    let url = url.trim().split('#').next().unwrap_or_default();
    if url.len() > URL_BYTES_MAX {
        return Err("a URL is longer than 33 KiB, and no such URL is served".to_owned());
    }
    if url.starts_with('/') {
        return Ok((None, url.to_owned()));
    }
    let invalid = || format!("{url:?} is not a URL; write http://host/path, or /path");
    let (scheme, rest) = url.split_once("://").ok_or_else(invalid)?;
    let is_http = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if !is_http || authority.parse::<Authority>().is_err() {
        return Err(invalid());
    }
    // Clients send `user@` in a header, so it is not part of the cache key.
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let slash = if target.starts_with('/') { "" } else { "/" };
    Ok((Some(authority), format!("{slash}{target}")))
}
