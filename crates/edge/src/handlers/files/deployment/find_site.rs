//! Finds the site that a request is for, by the route's settings and the request's host.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_site::SiteName;

use super::deployments::Deployments;
use super::outline;
use super::poller::PollRequest;
use super::previews;
use super::site::{Site, site_key};
use super::store::{Presence, Store};
use crate::config::deployment::{Naming, Source};
use crate::context::Context;
use crate::edge::Edge;

/// Why there is no site to serve.
#[derive(Clone, Copy, Debug)]
pub(super) enum NoSite {
    /// The store has none of that name.
    Absent,
    /// The store cannot be listed.
    Unknown,
}

pub(super) async fn find_site(
    cx: &Context,
    deployments: &Arc<Deployments>,
    source_index: usize,
    host: &str,
) -> Result<Arc<Site>, NoSite> {
    let source = &deployments.settings.sources[source_index];
    if let Some(domain) = &source.preview_domain {
        return Box::pin(find_preview(cx, deployments, source, domain, host)).await;
    }
    let name = match &source.naming {
        Naming::Fixed(name) => name.as_str(),
        Naming::Host => host,
        Naming::Subdomain => host.split('.').next().unwrap_or_default(),
    };
    find_named(cx, deployments, source, name).await
}

async fn find_named(
    cx: &Context,
    deployments: &Arc<Deployments>,
    source: &Source,
    name: &str,
) -> Result<Arc<Site>, NoSite> {
    let store = &deployments.stores[source.store];
    if let Some(site) = find_loaded(cx, store, name) {
        // Only a route for previews may reach one, since only its access rules guard them.
        return if site.preview.is_none() { Ok(site) } else { Err(NoSite::Absent) };
    }
    if let Naming::Fixed(name) = &source.naming {
        return Ok(deployments.add_site(source.store, name.clone(), true, None));
    }
    let name = Box::pin(check_name(cx.edge(), deployments, store, name)).await?;
    Ok(deployments.add_site(source.store, name, false, None))
}

async fn find_preview(
    cx: &Context,
    deployments: &Arc<Deployments>,
    source: &Source,
    domain: &str,
    host: &str,
) -> Result<Arc<Site>, NoSite> {
    let (name, id) = previews::parse_host(host, domain, &source.naming).ok_or(NoSite::Absent)?;
    let store = &deployments.stores[source.store];
    if let Some(preview) = find_loaded(cx, store, &site_key(name, Some(&id))) {
        return Ok(preview);
    }
    let site = find_named(cx, deployments, source, name).await?;
    let has_it = previews::has_deployment(cx.edge(), deployments, &site, &id).await;
    if !has_it.ok_or(NoSite::Unknown)? {
        return Err(NoSite::Absent);
    }
    Ok(deployments.add_site(source.store, site.store.name().clone(), false, Some(id)))
}

fn find_loaded(cx: &Context, store: &Store, key: &str) -> Option<Arc<Site>> {
    let site = Arc::clone(store.sites.pin().get(key)?);
    if cx.dry_run().is_none() {
        site.hits.record();
    }
    Some(site)
}

/// Checks that the store has a site of this name, which a client has chosen.
async fn check_name(
    edge: &Arc<Edge>,
    deployments: &Arc<Deployments>,
    store: &Arc<Store>,
    name: &str,
) -> Result<SiteName, NoSite> {
    let is_due = || store.needs_listing(name, edge.clock.now());
    if is_due() {
        let request = PollRequest::Any { is_due: &is_due };
        let spawn = || spawn_listing(edge, deployments, Arc::clone(store));
        let poll = store.poller.request(request, edge.clock.now(), spawn);
        store.poller.wait(poll).await;
    }
    match store.presence(name) {
        Presence::Listed(name) => Ok(name),
        Presence::Absent => Err(NoSite::Absent),
        // Only a site that this edge has served has an outline.
        Presence::Unknown => {
            let site = store.storage.site(name.parse().map_err(|_| NoSite::Unknown)?);
            outline::find(&edge.cache, &site).await.ok_or(NoSite::Unknown)?;
            Ok(site.name().clone())
        }
    }
}

fn spawn_listing(edge: &Arc<Edge>, deployments: &Arc<Deployments>, store: Arc<Store>) {
    deployments.spawn(edge, async move |edge, deployments| {
        let list = || async {
            deployments.counts.listings.fetch_add(1, Relaxed);
            if let Err(error) = store.list(&edge.clock).await {
                deployments.warn(error);
            }
        };
        store.poller.run(list).await;
    });
}
