//! The configuration file's shape.
//!
//! `make reference` turns the comments on these tables, and on those that they hold, into
//! `docs/reference/configuration.md`. So links are relative to that page.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use super::answers::PagesTable;
use super::cache::CacheTable;
use super::clients::ClientsTable;
use super::deployment::{DeploymentTable, DeploymentsTable};
use super::fleet::FleetTable;
use super::headers::HeadersTable;
use super::ids::{NotFoundTable, SetTable};
use super::limits::{LimitsTable, Rate};
use super::origins::{OriginItem, OriginTable, OriginUrl};
use super::reading::List;
use super::tls::TlsTable;
use super::values::{
    Address, AdminPort, Admission, FieldName, HostName, Lifetime, LogFormat, LogTarget,
    NamePattern, Network, SiteHost, Size, StatusKey, StripName, Switch, Timeout, UrlPath,
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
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
    /// How long [a stop](../operations.md#signals) waits for the requests under way. [default:
    /// `10s`]
    pub(super) drain_timeout: Option<Timeout>,
    /// A path that answers `ok` on the public ports, for any host.
    pub(super) health_path: Option<UrlPath>,
    /// [Error pages](../routes.md#error-pages) for every route.
    pub(super) error_pages: PagesTable,
    /// What is served.
    pub(super) site: Vec<Spanned<SiteTable>>,
    /// Header rules for every route.
    pub(super) headers: HeadersTable,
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
    /// The access log.
    pub(super) log: LogTable,
    /// Purges from applications.
    pub(super) purge: PurgeTable,
    /// What deployed sites may take.
    pub(super) deployments: DeploymentsTable,
    /// Id sets that routes name.
    pub(super) ids: BTreeMap<String, Spanned<SetTable>>,
    /// Purges for many edges.
    pub(super) fleet: Option<Spanned<FleetTable>>,
}

/// See [the access log](../operations.md#the-access-log).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] table")]
pub(super) struct LogTable {
    /// A file, `-` for standard output, or `off`. [default: `off`] [flag: --access-log]
    pub(super) access: Option<LogTarget>,
    /// `combined` or `json`. [default: `combined`] [flag: --log-format]
    pub(super) format: Option<LogFormat>,
}

/// See [purging](../purging.md#from-applications).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [purge] table")]
pub(super) struct PurgeTable {
    /// Addresses and networks that may send `PURGE` and `BAN`. [default: nobody]
    pub(super) allow: List<Network>,
    /// One more address to serve on, and then the only one that takes `PURGE` and `BAN`. Send no
    /// visitors to it. [default: every address takes them]
    pub(super) listen: Option<Address>,
    /// Response headers that hold tags, beside `Surrogate-Key` and `Cache-Tag`. Clients never see
    /// them.
    pub(super) tag_headers: List<FieldName>,
    /// More headers in which a `PURGE` or a `BAN` names tags.
    pub(super) request_headers: List<FieldName>,
    /// Headers of a `PURGE` or a `BAN` that look as if they named something to purge, and do not.
    pub(super) ignore_headers: List<FieldName>,
}

/// A file has at least one site, and a site at least one route.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[site]] table")]
pub(super) struct SiteTable {
    /// Names such as `shop.example` and `*.shop.example`. [default: any host]
    pub(super) hosts: Option<Spanned<List<SiteHost>>>,
    /// [Error pages](../routes.md#error-pages) for this site.
    pub(super) error_pages: PagesTable,
    /// Its routes.
    pub(super) route: Vec<Spanned<RouteTable>>,
    /// Header rules for this site.
    pub(super) headers: HeadersTable,
}

/// A route has a `path`, and an `origin`, a `dir`, a `deployment`, a `redirect` or a `respond`. It
/// may also have [files and then an origin](../routes.md#files-and-then-an-origin).
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[site.route]] table")]
pub(super) struct RouteTable {
    /// [The paths that it matches](../configuration.md#which-route-a-request-gets).
    pub(super) path: Option<Spanned<String>>,
    /// `http://host:port`, `https://host:port` or `unix:PATH`, or the name of one
    /// [`[origins.NAME]`](#originsname). [flag: --origin]
    pub(super) origin: Option<Spanned<List<OriginItem>>>,
    /// A [folder to serve](../folders.md).
    pub(super) dir: Option<Spanned<PathBuf>>,
    /// Folders outside `dir` that its links may lead into. [flag: --allow-link]
    pub(super) allow_link: Option<Spanned<List<PathBuf>>>,
    /// A deployed site.
    pub(super) deployment: Option<Spanned<DeploymentTable>>,
    /// A URL or a path, with [placeholders](../routes.md#placeholders).
    pub(super) redirect: Option<Spanned<String>>,
    /// A fixed body. It is plain text, unless `set_response` gives it a type.
    pub(super) respond: Option<Spanned<String>>,
    /// For a `redirect`, 301, 302, 303, 307 or 308. For a `respond`, 200 to 599. 444 closes the
    /// connection without an answer. [default: 301, and 200]
    pub(super) status: Option<Spanned<u16>>,
    /// The first literal segments of `path`, which the origin or the files [do not
    /// get](../routes.md#prefixes).
    pub(super) strip_prefix: Option<Spanned<String>>,
    /// Header rules for this route.
    pub(super) headers: HeadersTable,
    /// Short for `headers.strip`.
    pub(super) strip: List<StripName>,
    /// [Error pages](../routes.md#error-pages) for this route.
    pub(super) error_pages: PagesTable,
    /// With `false`, the edge compresses and decodes nothing. [default: `true`]
    pub(super) compress: Option<Switch>,
    /// This route's [admission policy](../disk.md#admission). It is not for a `dir`. [default:
    /// `cache.admit`]
    pub(super) admit: Option<Spanned<Admission>>,
    /// The largest body of a request, or 0 for no limit. [default: `limits.body`]
    pub(super) max_body: Option<Size>,
    /// This route's own [rate](../clients-and-limits.md#rates), or `off`. [default: `limits.rate`]
    pub(super) rate: Option<Rate>,
    /// How many requests of that rate may come at once. [default: the rate's count]
    pub(super) burst: Option<Spanned<NonZeroU32>>,

    /// # Asking the origin
    ///
    /// The `Host` to send. If `origin` is an IP address, also the name that its certificate must
    /// have. [default: the client's] [flag: --origin-host]
    pub(super) origin_host: Option<Spanned<HostName>>,
    /// A PEM file of the certificates to trust. [default: the system's]
    pub(super) origin_ca: Option<Spanned<PathBuf>>,
    /// To resolve, connect and shake hands. [default: `5s`]
    pub(super) connect_timeout: Option<Spanned<Timeout>>,
    /// From the request's last progress to the response's head. [default: `60s`]
    pub(super) response_timeout: Option<Spanned<Timeout>>,
    /// Between two pieces of the response's body. [default: `60s`]
    pub(super) idle_timeout: Option<Spanned<Timeout>>,
    /// With nothing passing on a WebSocket. [default: `1h`]
    pub(super) websocket_timeout: Option<Spanned<Timeout>>,
    /// Whether `error_pages` replace the origin's errors too. [default: `false`]
    pub(super) replace_origin_errors: Option<Spanned<Switch>>,

    /// # Caching rules
    ///
    /// With `false`, nothing is stored or reused. [default: `true`]
    pub(super) cache: Option<Spanned<Switch>>,
    /// The lifetime of a 200, 203, 204, 300, 301 or 308 that names none.
    pub(super) ttl: Option<Spanned<Lifetime>>,
    /// The same by status: `{ 404 = "10s", 5xx = "1s", any = "1m" }`. The narrowest wins. For a 5xx, or
    /// [an error about the request](../caching.md#errors), it is also the most that the origin may name.
    pub(super) status_ttl: Option<Spanned<BTreeMap<StatusKey, Lifetime>>>,
    /// Like `ttl`, but it and `status_ttl` then replace the origin's lifetime, `no-cache` and
    /// `must-revalidate`. It never beats `private`, `no-store` or `Set-Cookie`, and is no
    /// permission to share a response to a request with credentials.
    pub(super) override_ttl: Option<Spanned<Lifetime>>,
    /// Like `override_ttl`, for these statuses alone: `{ 404 = "10s" }`.
    pub(super) override_status_ttl: Option<Spanned<BTreeMap<StatusKey, Lifetime>>>,
    /// With `true`, a response that names no lifetime gets a tenth of the time since its
    /// `Last-Modified`, at most a day. Otherwise it is revalidated at each use. [default: `false`]
    pub(super) guess_ttl: Option<Spanned<Switch>>,
    /// With `true`, a response to a request with [credentials](../caching.md#credentials) is stored
    /// for everyone wherever RFC 9111 permits it. That is safe only if the origin marks every
    /// personal response as `private`. [default: `false`]
    pub(super) share_credentialed: Option<Spanned<Switch>>,
    /// How long a stale response is served while it is refreshed, if the origin does not say.
    pub(super) stale_while_revalidate: Option<Spanned<Lifetime>>,
    /// How long one is served for a failing origin, if the origin does not say. [default: `10s`, and
    /// only while the origin gives no answer]
    pub(super) stale_if_error: Option<Spanned<Lifetime>>,
    /// Parameters to drop from the key and from the request to the origin.
    pub(super) ignore_query: Option<Spanned<List<NamePattern>>>,
    /// Also drops the usual [tracking parameters](#tracking-parameters). [default: `false`]
    pub(super) ignore_tracking: Option<Spanned<Switch>>,
    /// Drops every other parameter; `[]` drops all.
    pub(super) keep_query: Option<Spanned<List<NamePattern>>>,
    /// Request headers whose values are part of the key.
    pub(super) key_headers: Option<Spanned<List<NamePattern>>>,
    /// Cookies whose values are part of the key.
    pub(super) key_cookies: Option<Spanned<List<NamePattern>>>,
    /// Cookies that neither the cache nor the origin sees.
    pub(super) remove_cookies: Option<Spanned<List<NamePattern>>>,
    /// Removes every other cookie, except those in `key_cookies`; `[]` removes all.
    pub(super) keep_cookies: Option<Spanned<List<NamePattern>>>,
    /// The login cookies. A request with one goes to the origin, and its response is not stored.
    /// Other cookies then do not count as [credentials](../caching.md#credentials).
    pub(super) bypass_cookies: Option<Spanned<List<NamePattern>>>,
    /// The same for headers.
    pub(super) bypass_headers: Option<Spanned<List<NamePattern>>>,
    /// With `true`, a client's `no-cache`, `max-age` and `min-fresh` cannot force a trip to the
    /// origin. [default: `false`]
    pub(super) ignore_client_no_cache: Option<Spanned<Switch>>,
    /// With `true`, a response with `Set-Cookie` is stored without it. Only the client that fetched
    /// it gets the cookie. [default: `false`]
    pub(super) store_without_set_cookie: Option<Spanned<Switch>>,

    /// # An id gate
    ///
    /// The name of an [`[ids.NAME]`](#idsname). The id is the path's `{id}`. A route without one
    /// gates nothing, and announces what is created there.
    pub(super) ids: Option<Spanned<String>>,
    /// Takes the id from this query parameter instead.
    pub(super) id_query: Option<Spanned<String>>,
    /// A regular expression that a whole id matches, such as `'sku-[0-9]+'`. With `text` keys
    /// nothing is refused without one, so that `/products/search` never is.
    pub(super) id_pattern: Option<Spanned<String>>,
    /// The gate's 404.
    pub(super) id_not_found: Option<Spanned<NotFoundTable>>,
}

impl SiteTable {
    pub(super) fn with(route: RouteTable) -> Spanned<SiteTable> {
        unplaced(SiteTable { route: vec![unplaced(route)], ..SiteTable::default() })
    }
}

impl RouteTable {
    pub(super) fn for_folder(root: &Path) -> RouteTable {
        RouteTable { dir: Some(unplaced(root.to_owned())), ..RouteTable::everything() }
    }

    pub(super) fn for_origin(url: &OriginUrl) -> RouteTable {
        let origin = Some(unplaced(List(vec![OriginItem::Url(url.clone())])));
        RouteTable { origin, ..RouteTable::everything() }
    }

    pub(super) fn for_deployment(store: &str, site: Option<&str>) -> RouteTable {
        let deployment = Some(unplaced(DeploymentTable::from_flags(store, site)));
        RouteTable { deployment, ..RouteTable::everything() }
    }

    fn everything() -> RouteTable {
        RouteTable { path: Some(unplaced("/*".to_owned())), ..RouteTable::default() }
    }

    /// Whether it leads to an origin or to files.
    pub(super) fn serves(&self) -> bool {
        self.origin.is_some() || self.dir.is_some() || self.deployment.is_some()
    }

    /// Whether its own keys refuse, limit or change requests, or keep them from the cache. Such a
    /// route also holds for other spellings of its paths.
    pub(super) fn restricts(&self) -> bool {
        let is_fixed = self.respond.is_some() || self.status.is_some();
        let by_client = [
            &self.bypass_cookies,
            &self.bypass_headers,
            &self.key_cookies,
            &self.key_headers,
            &self.keep_cookies,
            &self.remove_cookies,
        ];
        self.redirect.is_none()
            && (is_fixed
                || self.rate.is_some_and(Rate::is_on)
                || self.max_body.is_some_and(|size| size.0 > 0)
                || !self.strip.0.is_empty()
                || self.headers.restricts()
                || self.cache.as_ref().is_some_and(|switch| !switch.get_ref().0)
                || by_client.iter().any(|names| names.is_some()))
    }

    /// The first key that means something only for an origin, and where it stands.
    pub(super) fn origin_key(&self) -> Option<(&'static str, std::ops::Range<usize>)> {
        macro_rules! first_of {
            ($($key:ident)*) => {
                None$(.or(self.$key.as_ref().map(|value| (stringify!($key), value.span()))))*
            };
        }
        first_of!(
            origin_host origin_ca connect_timeout response_timeout idle_timeout cache ttl status_ttl
            override_ttl stale_while_revalidate stale_if_error ignore_query ignore_tracking
            keep_query key_headers key_cookies remove_cookies keep_cookies bypass_cookies
            bypass_headers ignore_client_no_cache store_without_set_cookie ids id_query id_pattern
            id_not_found websocket_timeout replace_origin_errors guess_ttl share_credentialed
            override_status_ttl
        )
    }
}

fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
