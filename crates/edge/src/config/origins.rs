//! Origins: a route's own URLs, and the `[origins.NAME]` tables that routes share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use forestall_http1::Name;
use forestall_setup::{Problem, read_certificates};
use http::uri::PathAndQuery;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use toml::Spanned;

use super::origin_url::{ListedHost, OriginUrl, PhpAddress, Protocol, ServerAddress};
use super::parse::{List, choose, parse_from_text};
use super::values::{HostName, Lifetime, Switch, Timeout, UrlPath};

/// What a `sockaddr_un` holds on every system.
const SOCKET_PATH_BYTES_MAX: usize = 103;
const DEFAULT_RESOLVE_EVERY: Duration = Duration::from_secs(10);

/// One item of a route's `origin`.
#[derive(Clone, Debug)]
pub(super) enum OriginItem {
    Url(OriginUrl),
    Name(String),
}

/// One item of a route's `php`.
#[derive(Debug)]
pub(super) struct PhpItem(pub(super) OriginItem);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Balance {
    LeastLoaded,
    UrlHash,
    ClientHash,
}

/// See [origins](../origins.md).
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [origins.NAME] table")]
pub(super) struct OriginTable {
    /// URLs, as in a route's `origin`, all of one protocol.
    servers: Spanned<List<OriginUrl>>,
    /// Each server's [share of the requests](../origins.md#balancing), in the same order. [default:
    /// 1 each]
    weights: Option<Spanned<Vec<NonZeroU16>>>,
    /// Servers that are asked only when the others are down or have failed this request.
    backups: Option<Spanned<List<OriginUrl>>>,
    /// `least-loaded`, `url-hash` or `client-hash`: [which server is
    /// asked](../origins.md#balancing). [default: `least-loaded`; `url-hash` for parents]
    balance: Option<Balance>,
    /// The name of a cookie that [keeps a client on its server](../origins.md#sticky-cookies).
    sticky_cookie: Option<Spanned<String>>,
    /// The hosts to which the edge [follows this origin's redirects](../origins.md#following-redirects).
    follow_redirects: Option<Spanned<List<ListedHost>>>,
    /// A connection is not used again once it is this old. [default: no limit; `0s` [for
    /// FastCGI](../php.md#connections)]
    max_connection_age: Option<Lifetime>,
    /// Whether the servers are [parent edges](../origins.md#two-tiers). [default: `false`]
    parents: Option<Switch>,
    /// The `Host` to send. For a server that is an IP address, also the name that its certificate
    /// must have. [default: the client's]
    host: Option<HostName>,
    /// A PEM file of the [certificates to trust](../origins.md#https-origins). [default: the system's]
    ca: Option<Spanned<PathBuf>>,
    /// What to `GET` from each server. A 2xx or 3xx passes.
    health_path: Option<UrlPath>,
    /// The pause between checks. [default: `2s`]
    health_every: Option<Spanned<Timeout>>,
    /// The time that a check may take. [default: `2s`]
    health_timeout: Option<Spanned<Timeout>>,
    /// How often a server's name is resolved for the connections that are kept. [default: `10s`]
    resolve_every: Option<Timeout>,
    /// The most requests that its servers together have at once. Others [wait in a
    /// queue](../origins.md#limiting-an-origins-load). [default: no limit]
    max_connections: Option<NonZeroUsize>,
    /// How many requests may wait. Past that they get a 503. [default: 1000]
    queue: Option<Spanned<usize>>,
    /// How long a request may wait. [default: `30s`]
    queue_timeout: Option<Spanned<Timeout>>,
}

/// Routes with equal settings share their connections, and what is known of the servers' health.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OriginSettings {
    pub(crate) name: Option<String>,
    pub(crate) servers: Vec<OriginUrl>,
    /// Empty if they are all 1.
    pub(crate) weights: Vec<u16>,
    pub(crate) backups: Vec<OriginUrl>,
    pub(crate) sticky_cookie: Option<String>,
    pub(crate) follow_redirects: Vec<ListedHost>,
    connection_age_max: Option<Duration>,
    pub(crate) balance: Balance,
    /// The servers are edges of the tier above.
    pub(crate) are_parents: bool,
    pub(crate) host: Option<HostName>,
    pub(crate) ca: Option<Vec<CertificateDer<'static>>>,
    pub(crate) health: Option<HealthCheck>,
    pub(crate) resolve_every: Duration,
    pub(crate) queue: Option<QueueSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueueSettings {
    pub(crate) max_connections: usize,
    pub(crate) length: usize,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HealthCheck {
    pub(crate) path: PathAndQuery,
    pub(crate) every: Duration,
    pub(crate) timeout: Duration,
}

parse_from_text! {
    OriginItem(text) {
        if text.is_empty() || text.contains([':', '/']) {
            text.parse().map(OriginItem::Url)
        } else {
            Ok(OriginItem::Name(text.to_owned()))
        }
    }
    PhpItem(text) {
        if text.contains([':', '/']) || text.bytes().all(|byte| byte.is_ascii_digit()) {
            text.parse().map(|PhpAddress(url)| PhpItem(OriginItem::Url(url)))
        } else {
            Ok(PhpItem(OriginItem::Name(text.to_owned())))
        }
    }
    Balance(text) {
        let choices = [
            ("least-loaded", Balance::LeastLoaded),
            ("url-hash", Balance::UrlHash),
            ("client-hash", Balance::ClientHash),
        ];
        choose(text, &choices)
    }
}

/// The named origins, and what is needed to validate a route's own.
#[derive(Debug)]
pub(super) struct Origins<'a> {
    named: BTreeMap<String, OriginSettings>,
    base: &'a Path,
    /// The edge's own addresses.
    listeners: Vec<SocketAddr>,
}

impl<'a> Origins<'a> {
    pub(super) fn new(
        tables: &BTreeMap<String, Spanned<OriginTable>>,
        base: &'a Path,
        listeners: Vec<SocketAddr>,
    ) -> Result<Origins<'a>, Problem> {
        let mut origins = Origins { named: BTreeMap::new(), base, listeners };
        for (name, table) in tables {
            let settings = origins.read(name, table.get_ref())?;
            origins.named.insert(name.clone(), settings);
        }
        Ok(origins)
    }

    /// `ca` and `host` are the route's `origin_ca` and `origin_host`.
    pub(super) fn of_route<T>(
        &self,
        items: Vec<&OriginItem>,
        key: &Spanned<T>,
        ca: &Option<Spanned<PathBuf>>,
        host: Option<&HostName>,
    ) -> Result<OriginSettings, Problem> {
        let mut urls = Vec::new();
        for item in &items {
            match (item, items.len()) {
                (OriginItem::Url(url), _) => urls.push(url.clone()),
                (OriginItem::Name(name), 1) if self.named.contains_key(name) => {
                    if let Some(ca) = ca {
                        return Err(Problem::at(ca, format!("set `ca` under [origins.{name}]")));
                    }
                    return Ok(self.named[name].clone());
                }
                (OriginItem::Name(name), _) => {
                    let why = format!(
                        "{name:?} has no scheme; write URLs such as http://127.0.0.1:3000, or the \
                         name of one [origins.NAME] table"
                    );
                    return Err(Problem::at(key, why));
                }
            }
        }
        let servers = self.servers(&urls, key)?;
        check_servers(&servers, &[]).map_err(|why| Problem::at(key, why))?;
        let ca = self.ca(ca, servers.iter().any(OriginUrl::is_secure))?;
        Ok(OriginSettings { host: host.cloned(), ca, ..OriginSettings::of_servers(servers) })
    }

    fn read(&self, name: &str, table: &OriginTable) -> Result<OriginSettings, Problem> {
        let list = |urls: &Spanned<List<OriginUrl>>| self.servers(&urls.get_ref().0, urls);
        let servers = list(&table.servers)?;
        let backups = table.backups.as_ref().map(list).transpose()?.unwrap_or_default();
        check_servers(&servers, &backups).map_err(|why| Problem::at(&table.servers, why))?;
        let follow_redirects =
            table.follow_redirects.iter().flat_map(|list| list.get_ref().0.clone());
        let follow_redirects: Vec<_> = follow_redirects.collect();
        let may_use_tls = servers.iter().chain(&backups).any(OriginUrl::is_secure)
            || !follow_redirects.is_empty();
        let times = [&table.health_every, &table.health_timeout];
        if table.health_path.is_none()
            && let Some(time) = times.into_iter().flatten().next()
        {
            return Err(Problem::at(time, "this is for a health check; add its `health_path`"));
        }
        let [every, timeout] =
            times.map(|time| time.as_ref().map_or(Duration::from_secs(2), |time| time.get_ref().0));
        let are_parents = table.parents.is_some_and(|switch| switch.0);
        let default_balance = if are_parents { Balance::UrlHash } else { Balance::LeastLoaded };
        Ok(OriginSettings {
            name: Some(name.to_owned()),
            balance: table.balance.unwrap_or(default_balance),
            are_parents,
            host: table.host.clone(),
            ca: self.ca(&table.ca, may_use_tls)?,
            weights: table.weights()?,
            sticky_cookie: table.sticky_cookie()?,
            follow_redirects,
            connection_age_max: table.max_connection_age.map(|age| age.0),
            health: (table.health_path.clone()).map(|path| HealthCheck {
                path: path.0,
                every,
                timeout,
            }),
            resolve_every: table.resolve_every.map_or(DEFAULT_RESOLVE_EVERY, |time| time.0),
            queue: table.queue_settings()?,
            servers,
            backups,
        })
    }

    fn servers<T>(&self, urls: &[OriginUrl], key: &Spanned<T>) -> Result<Vec<OriginUrl>, Problem> {
        let mut servers = Vec::new();
        for url in urls {
            let mut url = url.clone();
            if let ServerAddress::Unix(path) = &mut url.address {
                *path = self.base.join(&path);
            }
            let why = match &url.address {
                _ if servers.contains(&url) => "is listed twice; remove one",
                _ if self.listeners.iter().any(|listener| url.leads_to(listener)) => {
                    "is the edge's own address; choose another with --listen"
                }
                ServerAddress::Unix(path) if path.as_os_str().len() > SOCKET_PATH_BYTES_MAX => {
                    "is longer than a socket's path can be; move the socket"
                }
                _ => {
                    servers.push(url);
                    continue;
                }
            };
            return Err(Problem::at(key, format!("{url} {why}")));
        }
        if servers.is_empty() {
            return Err(Problem::at(key, "list a server, such as http://127.0.0.1:3000"));
        }
        Ok(servers)
    }

    fn ca(
        &self,
        file: &Option<Spanned<PathBuf>>,
        may_use_tls: bool,
    ) -> Result<Option<Vec<CertificateDer<'static>>>, Problem> {
        let Some(file) = file else { return Ok(None) };
        if !may_use_tls {
            return Err(Problem::at(file, "this is for an https origin; remove it"));
        }
        let read = read_certificates(&self.base.join(file.get_ref()));
        read.map(Some).map_err(|why| Problem::at(file, why))
    }
}

fn check_servers(servers: &[OriginUrl], backups: &[OriginUrl]) -> Result<(), &'static str> {
    let all = || servers.iter().chain(backups);
    if all().any(|url| url.protocol != servers[0].protocol) {
        return Err(
            "an origin's servers speak one protocol; give the others an origin of their own",
        );
    }
    if all().count() > 1 && all().any(OriginUrl::is_request_host) {
        return Err("{host} is an origin's only server; remove the others");
    }
    Ok(())
}

impl OriginTable {
    fn weights(&self) -> Result<Vec<u16>, Problem> {
        let Some(weights) = &self.weights else { return Ok(Vec::new()) };
        let count = self.servers.get_ref().0.len();
        if weights.get_ref().len() != count {
            return Err(Problem::at(
                weights,
                format!("list {count} weights, one for each of `servers`"),
            ));
        }
        Ok(weights.get_ref().iter().map(|weight| weight.get()).collect())
    }

    fn sticky_cookie(&self) -> Result<Option<String>, Problem> {
        let Some(name) = &self.sticky_cookie else { return Ok(None) };
        match Name::parse(name.get_ref().as_bytes()) {
            Some(_) => Ok(Some(name.get_ref().clone())),
            None => {
                Err(Problem::at(name, "this is not a cookie's name; write one such as \"server\""))
            }
        }
    }

    fn queue_settings(&self) -> Result<Option<QueueSettings>, Problem> {
        let Some(max_connections) = self.max_connections else {
            let why = "requests wait only for a limit; add `max_connections`";
            return match (&self.queue, &self.queue_timeout) {
                (Some(key), _) => Err(Problem::at(key, why)),
                (_, Some(key)) => Err(Problem::at(key, why)),
                (None, None) => Ok(None),
            };
        };
        Ok(Some(QueueSettings {
            max_connections: max_connections.get(),
            length: self.queue.as_ref().map_or(1000, |length| *length.get_ref()),
            timeout: Timeout::or_seconds(self.queue_timeout.as_ref().map(|it| *it.get_ref()), 30),
        }))
    }
}

impl OriginSettings {
    /// With every other setting at its default.
    pub(crate) fn of_servers(servers: Vec<OriginUrl>) -> OriginSettings {
        OriginSettings {
            name: None,
            servers,
            weights: Vec::new(),
            backups: Vec::new(),
            sticky_cookie: None,
            follow_redirects: Vec::new(),
            connection_age_max: None,
            balance: Balance::LeastLoaded,
            are_parents: false,
            host: None,
            ca: None,
            health: None,
            resolve_every: DEFAULT_RESOLVE_EVERY,
            queue: None,
        }
    }

    #[inline]
    pub(crate) fn protocol(&self) -> Protocol {
        self.servers[0].protocol
    }

    pub(super) fn is_cgi(&self) -> bool {
        self.protocol() != Protocol::Http
    }

    /// How old a connection may be and still be used again.
    pub(crate) fn connection_age_max(&self) -> Option<Duration> {
        match self.protocol() {
            Protocol::Http => self.connection_age_max,
            // An open connection occupies one of php-fpm's few workers. After
            // `fastcgi_finish_request`, that worker is still busy, and the protocol does not say so.
            Protocol::FastCgi => self.connection_age_max.or(Some(Duration::ZERO)),
            // uWSGI closes each connection after one response, without saying so.
            Protocol::Uwsgi => Some(Duration::ZERO),
        }
    }

    /// What identifies it in the cache. A named origin stays the same when its servers change.
    pub(super) fn identity(&self) -> String {
        let mut urls: Vec<_> = self.servers.iter().map(OriginUrl::to_string).collect();
        urls.sort();
        self.name.as_ref().map_or(urls.join(" "), |name| format!("origins.{name}"))
    }
}
