//! The `[purge]` table: who may send `PURGE` and `BAN`, and which headers hold tags.

use std::net::SocketAddr;

use http::HeaderName;
use ipnet::IpNet;
use serde::Deserialize;

use super::parse::List;
use super::values::{Address, FieldName, Network};

/// Where responses name their tags, whatever else is configured.
const TAG_HEADERS: [&str; 2] = ["surrogate-key", "cache-tag"];
/// Where the usual modules for Drupal and Magento name tags in a `PURGE` or a `BAN`.
const PURGE_HEADERS: [&str; 4] =
    ["cache-tags", "purge-cache-tags", "x-cache-tags", "x-magento-tags-pattern"];

/// See [purging](../purging.md#from-applications).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [purge] table")]
pub(super) struct PurgeTable {
    /// Addresses and networks that may send `PURGE` and `BAN`. [default: nobody]
    allow: List<Network>,
    /// One more address to serve on, and then the only one that takes `PURGE` and `BAN`. Send no
    /// visitors to it. [default: every address takes them]
    listen: Option<Address>,
    /// Response headers that hold tags, beside `Surrogate-Key` and `Cache-Tag`. Clients never see
    /// them.
    tag_headers: List<FieldName>,
    /// More headers in which a `PURGE` or a `BAN` names tags.
    request_headers: List<FieldName>,
    /// Headers of a `PURGE` or a `BAN` that look as if they named something to purge, and do not.
    ignore_headers: List<FieldName>,
}

#[derive(Debug)]
pub(crate) struct PurgeSettings {
    /// Who may send `PURGE` and `BAN`.
    pub(crate) allow: Vec<IpNet>,
    /// The only address that takes them, if there is one.
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) ignore_headers: Vec<HeaderName>,
    /// The response headers that hold tags.
    pub(crate) tag_headers: Vec<HeaderName>,
    /// The headers of a `PURGE` or a `BAN` that hold tags. They include `tag_headers`.
    pub(crate) request_headers: Vec<HeaderName>,
}

impl PurgeSettings {
    pub(super) fn new(table: PurgeTable) -> PurgeSettings {
        let names = |list: List<FieldName>| list.0.into_iter().map(|name| name.0);
        let tag_headers = sorted_names(&TAG_HEADERS, names(table.tag_headers));
        let configured = names(table.request_headers).chain(tag_headers.clone());
        PurgeSettings {
            allow: table.allow.0.into_iter().map(|network| network.0).collect(),
            listen: table.listen.map(|address| address.0),
            ignore_headers: names(table.ignore_headers).collect(),
            request_headers: sorted_names(&PURGE_HEADERS, configured),
            tag_headers,
        }
    }
}

/// Each name once.
fn sorted_names(
    built_in: &[&'static str],
    configured: impl Iterator<Item = HeaderName>,
) -> Vec<HeaderName> {
    let built_in = built_in.iter().map(|name| HeaderName::from_static(name));
    let mut names: Vec<_> = built_in.chain(configured).collect();
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    names
}
