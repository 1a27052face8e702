//! What all workers share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use forestall_cache::{Cache, Flights, Found, Scope};
use forestall_headers::NameSet;
use forestall_policy::Time;
use forestall_site::RequestPath;

use crate::config::{PurgeSettings, Settings};
use crate::deployed::Deployments;
use crate::fleet::Fleet;
use crate::folder::Site;
use crate::gate::Sets;
use crate::origin::Origin;
use crate::proxy::Landing;
use crate::route::{Route, Router};
use crate::{Clock, StartError, strip};

/// The edge as it is configured now.
#[derive(Debug)]
pub(crate) struct Current(pub(crate) ArcSwap<Edge>);

impl Current {
    pub(crate) fn edge(&self) -> Arc<Edge> {
        self.0.load_full()
    }
}

#[derive(Debug)]
pub(crate) struct Edge {
    /// The first address that it listens on.
    pub(crate) address: SocketAddr,
    pub(crate) router: Router,
    pub(crate) routes: Vec<Route>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) sites: Vec<Site>,
    pub(crate) deployments: Deployments,
    pub(crate) sets: Sets,
    pub(crate) entry_strip: NameSet,
    pub(crate) purge: PurgeSettings,
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) fleet: Option<Arc<Fleet>>,
    pub(crate) filters: bool,
    pub(crate) client_timeout: Duration,
    pub(crate) cache: Arc<Cache>,
    pub(crate) flights: Flights<Landing>,
    pub(crate) clock: Clock,
}

impl Edge {
    pub(crate) fn new(
        settings: Settings,
        address: SocketAddr,
        clock: Clock,
        cache: Arc<Cache>,
    ) -> Result<Edge, StartError> {
        let sites = settings.folders.iter().enumerate().map(|(at, folder)| Site::open(at, folder));
        Ok(Edge {
            sites: sites.collect::<Result<_, _>>()?,
            origins: settings.origins.into_iter().map(Origin::new).collect::<Result<_, _>>()?,
            deployments: Deployments::new(settings.deployments)?,
            sets: Sets::new(settings.sets, settings.workers)?,
            entry_strip: strip::on_entry(&settings.strip)?,
            address,
            router: settings.router,
            routes: settings.routes,
            purge: settings.purge,
            admin_hosts: settings.admin_hosts,
            fleet: settings.fleet.map(|fleet| Arc::new(Fleet::new(fleet, address, Arc::clone(&cache), clock.clone()))),
            filters: settings.filters,
            client_timeout: settings.client_timeout,
            cache,
            flights: Flights::default(),
            clock,
        })
    }

    /// `false` if a purge that has not reached this edge might cover the response.
    pub(crate) fn vouches_for(&self, found: &Found, now: Time) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.vouches_for(&found.head.freshness, now))
    }

    /// What to purge for one URL: its target as each route that could serve it would key it.
    pub(crate) fn scopes_of_url(&self, authority: Option<&str>, target: &str) -> Vec<Scope> {
        let mut targets = Vec::new();
        if let Ok(path) = RequestPath::parse(target.split('?').next().unwrap_or(target)) {
            let routes = match authority {
                Some(host) => {
                    Vec::from_iter(self.router.find(host.to_ascii_lowercase().as_bytes(), &path))
                }
                None => self.router.find_on_every_site(&path),
            };
            targets.extend(routes.into_iter().map(|at| self.routes[at].rules.target(target)));
        }
        if targets.is_empty() {
            targets.push(target.into());
        }
        targets.sort();
        targets.dedup();
        let authority = authority.map(str::to_owned);
        let scope = |target| Scope::Url { authority: authority.clone(), target };
        targets.into_iter().map(String::from).map(scope).collect()
    }
}
