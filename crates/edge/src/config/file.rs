//! The configuration file's shape. `docs/configuration.md` says what each key means.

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
use super::tls::TlsTable;
use super::values::{
    Address, AdminPort, Admission, FieldName, HostName, Lifetime, List, LogFormat, LogTarget,
    NamePattern, Network, SiteHost, Size, StatusKey, StripName, Switch, Timeout, UrlPath,
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub(super) listen: List<Address>,
    pub(super) admin: Option<AdminPort>,
    pub(super) admin_hosts: List<SiteHost>,
    pub(super) fleet: Option<Spanned<FleetTable>>,
    pub(super) workers: Option<NonZeroUsize>,
    pub(super) filters: Option<Switch>,
    pub(super) client_timeout: Option<Timeout>,
    pub(super) drain_timeout: Option<Timeout>,
    pub(super) health_path: Option<UrlPath>,
    pub(super) tls: TlsTable,
    pub(super) clients: ClientsTable,
    pub(super) limits: LimitsTable,
    pub(super) origins: BTreeMap<String, Spanned<OriginTable>>,
    pub(super) error_pages: PagesTable,
    pub(super) token_file: Option<PathBuf>,
    pub(super) cache: CacheTable,
    pub(super) headers: HeadersTable,
    pub(super) log: LogTable,
    pub(super) purge: PurgeTable,
    pub(super) deployments: DeploymentsTable,
    pub(super) ids: BTreeMap<String, Spanned<SetTable>>,
    pub(super) site: Vec<Spanned<SiteTable>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] table")]
pub(super) struct LogTable {
    pub(super) access: Option<LogTarget>,
    pub(super) format: Option<LogFormat>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [purge] table")]
pub(super) struct PurgeTable {
    pub(super) allow: List<Network>,
    pub(super) tag_headers: List<FieldName>,
    pub(super) request_headers: List<FieldName>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[site]] table")]
pub(super) struct SiteTable {
    pub(super) hosts: Option<Spanned<List<SiteHost>>>,
    pub(super) headers: HeadersTable,
    pub(super) error_pages: PagesTable,
    pub(super) route: Vec<Spanned<RouteTable>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[site.route]] table")]
pub(super) struct RouteTable {
    pub(super) path: Option<Spanned<String>>,
    pub(super) strip: List<StripName>,
    pub(super) compress: Option<Switch>,
    pub(super) admit: Option<Spanned<Admission>>,
    pub(super) headers: HeadersTable,
    pub(super) strip_prefix: Option<Spanned<String>>,
    pub(super) error_pages: PagesTable,
    pub(super) max_body: Option<Size>,
    pub(super) rate: Option<Rate>,
    pub(super) burst: Option<Spanned<NonZeroU32>>,

    pub(super) redirect: Option<Spanned<String>>,
    pub(super) respond: Option<Spanned<String>>,
    pub(super) status: Option<Spanned<u16>>,

    pub(super) dir: Option<Spanned<PathBuf>>,
    pub(super) allow_link: Option<Spanned<List<PathBuf>>>,

    pub(super) deployment: Option<Spanned<DeploymentTable>>,

    pub(super) origin: Option<Spanned<List<OriginItem>>>,
    pub(super) origin_host: Option<Spanned<HostName>>,
    pub(super) origin_ca: Option<Spanned<PathBuf>>,
    pub(super) connect_timeout: Option<Spanned<Timeout>>,
    pub(super) response_timeout: Option<Spanned<Timeout>>,
    pub(super) idle_timeout: Option<Spanned<Timeout>>,
    pub(super) websocket_timeout: Option<Spanned<Timeout>>,
    pub(super) replace_origin_errors: Option<Spanned<Switch>>,

    pub(super) ids: Option<Spanned<String>>,
    pub(super) id_query: Option<Spanned<String>>,
    pub(super) id_pattern: Option<Spanned<String>>,
    pub(super) id_not_found: Option<Spanned<NotFoundTable>>,

    pub(super) cache: Option<Spanned<Switch>>,
    pub(super) ttl: Option<Spanned<Lifetime>>,
    pub(super) status_ttl: Option<Spanned<BTreeMap<StatusKey, Lifetime>>>,
    pub(super) override_ttl: Option<Spanned<Lifetime>>,
    pub(super) stale_while_revalidate: Option<Spanned<Lifetime>>,
    pub(super) stale_if_error: Option<Spanned<Lifetime>>,
    pub(super) ignore_query: Option<Spanned<List<NamePattern>>>,
    pub(super) ignore_tracking: Option<Spanned<Switch>>,
    pub(super) keep_query: Option<Spanned<List<NamePattern>>>,
    pub(super) key_headers: Option<Spanned<List<NamePattern>>>,
    pub(super) key_cookies: Option<Spanned<List<NamePattern>>>,
    pub(super) remove_cookies: Option<Spanned<List<NamePattern>>>,
    pub(super) keep_cookies: Option<Spanned<List<NamePattern>>>,
    pub(super) bypass_cookies: Option<Spanned<List<NamePattern>>>,
    pub(super) bypass_headers: Option<Spanned<List<NamePattern>>>,
    pub(super) ignore_client_no_cache: Option<Spanned<Switch>>,
    pub(super) store_without_set_cookie: Option<Spanned<Switch>>,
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
            id_not_found websocket_timeout replace_origin_errors
        )
    }
}

fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
