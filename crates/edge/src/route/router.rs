//! Finds the site for a request's host and port.
//!
//! The sites for its address come first, then those for its port, then those for any port. Among
//! them an exact host wins, then the longest `*.suffix`, then the default site.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use forestall_tls::server::CertificateRequest;

use super::access::Guards;
use super::route_list::RouteList;
use super::settings::Route;
use crate::log_format::Log;
use crate::message::without_port;

/// All sites and routes of one configuration.
#[derive(Debug, Default)]
pub(crate) struct Router {
    pub(crate) sites: Vec<Site>,
    pub(crate) routes: Vec<Arc<Route>>,
    /// The sites that have `ports`. Those with an address come first.
    by_port: Vec<(Port, Hosts)>,
    on_any_port: Hosts,
}

#[derive(Debug, Default)]
pub(crate) struct Site {
    pub(crate) routes: RouteList,
    /// The routes that have a `name`. Only a reroute reaches them.
    pub(crate) named: HashMap<String, RouteList>,
    pub(crate) guards: Guards,
    pub(crate) certificate_request: Option<CertificateRequest>,
    /// One route for each way in which the site's routes turn a URL into a cache key.
    pub(crate) distinct_keys: Vec<usize>,
    /// How its routes' names end.
    pub(crate) name: String,
    pub(crate) log: Arc<SiteLog>,
}

/// How a site's requests are logged.
#[derive(Debug, Default)]
pub(crate) struct SiteLog {
    /// Its name in logs and metrics: its first host, or `default`.
    pub(crate) label: String,
    pub(crate) log: Option<Arc<Log>>,
}

/// One item of a site's `ports`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) address: Option<IpAddr>,
    pub(crate) number: u16,
}

/// Indexes into the router's sites.
#[derive(Debug, Default)]
struct Hosts {
    /// `*.example.com` is here as `.example.com`.
    named: HashMap<String, usize>,
    default: Option<usize>,
}

impl Router {
    /// `authority` is in lower case, and its port is ignored.
    #[inline]
    pub(crate) fn site(&self, authority: &str, local: SocketAddr) -> Option<&Site> {
        for (port, hosts) in &self.by_port {
            if port.covers(local)
                && let Some(index) = hosts.find(authority)
            {
                return Some(&self.sites[index]);
            }
        }
        Some(&self.sites[self.on_any_port.find(authority)?])
    }

    /// The sites that have a host on any port, or all sites if there is no host.
    pub(crate) fn sites_of(&self, authority: Option<&str>) -> Vec<&Site> {
        let Some(authority) = authority else { return self.sites.iter().collect() };
        let authority = authority.to_ascii_lowercase();
        let all_hosts = self.by_port.iter().map(|(_, hosts)| hosts).chain([&self.on_any_port]);
        let mut indexes: Vec<_> = all_hosts.filter_map(|hosts| hosts.find(&authority)).collect();
        indexes.dedup();
        indexes.into_iter().map(|index| &self.sites[index]).collect()
    }

    /// Gives the next site to be added a host, or with `None` any host. `false` if another site has
    /// it.
    pub(crate) fn add_host(&mut self, port: Option<Port>, host: Option<&str>) -> bool {
        let hosts = match port {
            None => &mut self.on_any_port,
            Some(port) => {
                if self.by_port.iter().all(|(other, _)| *other != port) {
                    self.by_port.push((port, Hosts::default()));
                    self.by_port.sort_by_key(|(port, _)| port.address.is_none());
                }
                let found = self.by_port.iter_mut().find(|(other, _)| *other == port);
                &mut found.expect("it has been added").1
            }
        };
        let site = self.sites.len();
        let previous = match host {
            Some(host) => hosts.named.insert(host.trim_start_matches('*').to_owned(), site),
            None => hosts.default.replace(site),
        };
        previous.is_none_or(|other| other == site)
    }

    /// A route's name in logs and metrics, which give its site separately.
    pub(crate) fn label_of<'a>(&self, route: &'a Route) -> &'a str {
        let name = route.name.strip_suffix(&self.sites[route.site].name);
        name.and_then(|name| name.strip_suffix(" on ")).unwrap_or(&route.name)
    }

    /// The ports that sites name.
    pub(crate) fn ports(&self) -> impl Iterator<Item = Port> {
        self.by_port.iter().map(|(port, _)| *port)
    }
}

impl Site {
    /// Its routes of this name, or those that have none.
    pub(crate) fn list(&self, name: Option<&str>) -> Option<&RouteList> {
        match name {
            Some(name) => self.named.get(name),
            None => Some(&self.routes),
        }
    }
}

impl Port {
    fn covers(self, local: SocketAddr) -> bool {
        self.number == local.port()
            && self.address.is_none_or(|address| address == local.ip().to_canonical())
    }
}

impl Hosts {
    #[inline]
    fn find(&self, authority: &str) -> Option<usize> {
        if self.named.is_empty() {
            self.default
        } else {
            self.find_named(authority).or(self.default)
        }
    }

    fn find_named(&self, authority: &str) -> Option<usize> {
        let host = without_port(authority).trim_matches('.');
        let suffixes = host.match_indices('.').map(|(dot, _)| &host[dot..]);
        [host].into_iter().chain(suffixes).find_map(|name| self.named.get(name)).copied()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => SocketAddr::new(address, self.number).fmt(f),
            None => write!(f, "port {}", self.number),
        }
    }
}
