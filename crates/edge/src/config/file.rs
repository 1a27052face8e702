//! The configuration file's outermost tables.
//!
//! `make reference` turns the comments on these tables, and on those that they hold, into
//! `docs/reference/configuration.md`. So links are relative to that page.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::cache::CacheTable;
use super::clients::ClientsTable;
use super::deployment::DeploymentsTable;
use super::error_pages::PagesTable;
use super::fleet::FleetTable;
use super::headers::HeadersTable;
use super::ids::SetTable;
use super::limits::LimitsTable;
use super::log::{LogTable, SiteLogTable};
use super::origins::{OriginItem, OriginTable};
use super::parse::{List, TextOr};
use super::purge::PurgeTable;
use super::response::ResponseTable;
use super::route_table::{RouteTable, unspanned};
use super::tls::TlsTable;
use super::traces::TracingTable;
use super::values::{Address, AdminPort, SiteHost, SitePort, Switch, Timeout, UrlPath};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    /// More files to read, such as `"sites/*.toml"`: see
    /// [includes](../configuration.md#includes).
    pub(super) include: List<PathBuf>,
    /// Addresses to serve on. A bare port is on loopback, and port 0 takes a free one. `[::]` is
    /// IPv6 only. [default: `127.0.0.1:8080`] [flag: --listen]
    pub(super) listen: List<Address>,
    /// The [admin port](../operations.md#the-admin-port), or `off`. If the default is busy, the
    /// edge warns and goes on. [default: `127.0.0.1:8790`] [flag: --admin]
    pub(super) admin: Option<AdminPort>,
    /// More [names](../status.md#other-web-sites) under which the admin port answers.
    pub(super) admin_hosts: List<SiteHost>,
    /// The admin port's [token](../operations.md#the-token). [default: `FORESTALL_TOKEN`, or the
    /// user's private file] [flag: --token-file]
    pub(super) token_file: Option<PathBuf>,
    /// Threads that serve clients. [default: one for each core] [flag: --workers]
    pub(super) workers: Option<NonZeroUsize>,
    /// With `off`, sockets use epoll, as they do anyway before Linux 6.0 and where io_uring is
    /// forbidden. That takes about a tenth more CPU. [default: `on`]
    pub(super) io_uring: Option<Switch>,
    /// With `off`, every filter says "maybe". Statuses stay the same. [default: `on`] [flag:
    /// --filters]
    pub(super) filters: Option<Switch>,
    /// How long a client may take to send a request's head or to make room for a response, and how
    /// long its connection may idle. [default: `60s`]
    pub(super) client_timeout: Option<Timeout>,
    /// How long [a stop](../operations.md#stopping) waits for the requests under way. [default:
    /// `10s`]
    pub(super) drain_timeout: Option<Timeout>,
    /// How long [a stop](../operations.md#stopping) goes on serving, with failing health checks,
    /// before it closes the ports. [default: no delay]
    pub(super) drain_delay: Option<Timeout>,
    /// How long the old process of [a takeover](../upgrades.md) waits for its downloads and
    /// WebSockets. [default: `24h`]
    pub(super) takeover_drain_timeout: Option<Timeout>,
    /// A path that answers `ok` on the public ports, for any host, and 503 once the edge is stopping.
    pub(super) health_path: Option<UrlPath>,
    /// [Error pages](../responses.md#error-pages) for every route.
    pub(super) error_pages: PagesTable,
    /// What is served.
    pub(super) site: Vec<Spanned<SiteTable>>,
    /// Header rules for every route.
    pub(super) headers: HeadersTable,
    /// Response rules for every route.
    pub(super) response: Vec<ResponseTable>,
    /// The memory and disk tiers.
    pub(super) cache: CacheTable,
    /// Origins that routes name.
    pub(super) origins: BTreeMap<String, Spanned<OriginTable>>,
    /// HTTPS.
    pub(super) tls: TlsTable,
    /// Who may speak for a client.
    pub(super) clients: ClientsTable,
    /// How much clients may ask.
    pub(super) limits: LimitsTable,
    /// The access log, request ids and the edge's own messages.
    pub(super) log: LogTable,
    /// OpenTelemetry spans.
    pub(super) tracing: Option<TracingTable>,
    /// Purges from applications.
    pub(super) purge: PurgeTable,
    /// What deployed sites may take.
    pub(super) deployments: DeploymentsTable,
    /// Id sets that routes name.
    pub(super) ids: BTreeMap<String, Spanned<SetTable>>,
    /// Purges for many edges.
    pub(super) fleet: Option<Spanned<FleetTable>>,
}

/// A file has at least one site. A site may also have any key of a route but those that match
/// requests, as [a default for its routes](../configuration.md#a-sites-defaults).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[site]] table")]
pub(super) struct SiteTable {
    /// Names such as `shop.example` and `*.shop.example`. [default: any host]
    pub(super) hosts: Option<Spanned<List<SiteHost>>>,
    /// With `true`, it also takes the hosts that no site has. [default: `false`]
    pub(super) default: Option<Switch>,
    /// The only ports that it is served on, such as `443` or `"127.0.0.1:8080"`. [default: all]
    pub(super) ports: List<SitePort>,
    /// [Error pages](../responses.md#error-pages) for this site.
    pub(super) error_pages: PagesTable,
    /// The origins that its [rules files may proxy to](../rules.md#proxying): URLs, or names of
    /// `[origins.NAME]` tables. [default: none]
    pub(super) allow_proxy: Option<Spanned<List<OriginItem>>>,
    /// Its own access log.
    pub(super) log: Option<Spanned<TextOr<SiteLogTable>>>,
    /// Its routes.
    pub(super) route: Vec<Spanned<RouteTable>>,
    /// Header rules for this site.
    pub(super) headers: HeadersTable,
    /// Response rules for this site.
    pub(super) response: Vec<ResponseTable>,
}

impl File {
    /// The `hosts` of all sites.
    pub(super) fn site_hosts(&self) -> Vec<&SiteHost> {
        let lists = self.site.iter().flat_map(|site| &site.get_ref().hosts);
        lists.flat_map(|hosts| &hosts.get_ref().0).collect()
    }
}

impl SiteTable {
    pub(super) fn takes_any_host(&self) -> bool {
        self.hosts.is_none() || self.default.is_some_and(|switch| switch.0)
    }

    /// A site for any host, with this one route.
    pub(super) fn with(route: RouteTable) -> Spanned<SiteTable> {
        unspanned(SiteTable { route: vec![unspanned(route)], ..SiteTable::default() })
    }
}
