//! The `[clients]` table: which peers are trusted proxies or child edges.

use std::net::IpAddr;

use forestall_setup::Problem;
use http::HeaderName;
use ipnet::IpNet;
use serde::Deserialize;
use toml::Spanned;

use super::parse::List;
use super::values::{FieldName, Network, Switch};
use crate::route::Trust;

const DEFAULT_ADDRESS_HEADER: HeaderName = HeaderName::from_static("x-forwarded-for");

/// See [behind a load balancer](../clients-and-limits.md#behind-a-load-balancer).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [clients] table")]
pub(super) struct ClientsTable {
    /// Addresses and networks. Their `X-Forwarded-Proto` counts, so they must set it or remove it.
    trusted_proxies: List<Network>,
    /// It is read from the right, and the first address that is no trusted proxy's is the client's.
    /// [default: `X-Forwarded-For`]
    address_header: Option<Spanned<FieldName>>,
    /// Whether connections from `trusted_proxies` must begin with a PROXY header, of version 1 or
    /// 2. Version 2 can say that the client used TLS. Others connect as usual. [default: `false`]
    proxy_protocol: Option<Spanned<Switch>>,
    /// The edges of [the tier below](../origins.md#two-tiers).
    child_edges: List<Network>,
}

#[derive(Debug)]
pub(crate) struct Clients {
    proxies: Vec<IpNet>,
    children: Vec<IpNet>,
    proxy_protocol: bool,
    /// Where a trusted proxy names its client.
    pub(crate) address_header: HeaderName,
}

impl Clients {
    pub(super) fn new(table: ClientsTable) -> Result<Clients, Problem> {
        let networks = |list: List<Network>| list.0.into_iter().map(|network| network.0).collect();
        let proxy_protocol = table.proxy_protocol.filter(|switch| switch.get_ref().0);
        let spans = [
            proxy_protocol.as_ref().map(Spanned::span),
            table.address_header.as_ref().map(Spanned::span),
        ];
        if let Some(span) = spans.into_iter().flatten().next()
            && table.trusted_proxies.0.is_empty()
        {
            let why = "this applies to `trusted_proxies`; list their addresses";
            return Err(Problem::at(&Spanned::new(span, ()), why));
        }
        if let Some(name) = &table.address_header
            && name.get_ref().0 == "forwarded"
        {
            let why = "this header must hold addresses alone; have the proxy send X-Forwarded-For";
            return Err(Problem::at(name, why));
        }
        Ok(Clients {
            proxies: networks(table.trusted_proxies),
            children: networks(table.child_edges),
            proxy_protocol: proxy_protocol.is_some(),
            address_header: table
                .address_header
                .map_or(DEFAULT_ADDRESS_HEADER, |name| name.into_inner().0),
        })
    }

    pub(crate) fn trust(&self, address: IpAddr) -> Trust {
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        if is_in(&self.children) {
            Trust::Child
        } else if is_in(&self.proxies) {
            Trust::Proxy
        } else {
            Trust::Untrusted
        }
    }

    /// Whether a connection from `address` must begin with a PROXY protocol header.
    pub(crate) fn sends_proxy_header(&self, address: IpAddr) -> bool {
        self.proxy_protocol && self.trust(address) == Trust::Proxy
    }

    /// Whether there are child edges. If so, stored responses keep their tag headers.
    pub(crate) fn has_children(&self) -> bool {
        !self.children.is_empty()
    }
}
