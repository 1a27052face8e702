//! Finds the deployment that a preview's host name stands for.
//!
//! A client chooses the host name, so an id is never tried against storage. It is looked up in a
//! listing of the site's deployments, which all requests share.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_site::Id;

use super::deployments::Deployments;
use super::load::POLL_TIMEOUT;
use super::poller::PollRequest;
use super::site::Site;
use super::timeout::with_timeout;
use crate::config::deployment::Naming;
use crate::edge::Edge;
use crate::message::{Response, X_ROBOTS_TAG};

/// The site's name and the id in `ID--SITE.DOMAIN`, or in `ID.DOMAIN` if the route names the site.
pub(super) fn parse_host<'a>(
    host: &'a str,
    domain: &str,
    naming: &'a Naming,
) -> Option<(&'a str, Id)> {
    let label = host.strip_suffix(domain)?.strip_suffix('.')?;
    let (id, site) = match (label.split_once("--"), naming) {
        (None, Naming::Fixed(site)) => (label, site.as_str()),
        (Some((_, other)), Naming::Fixed(site)) if other != site.as_str() => return None,
        (parts, _) => parts?,
    };
    Some((site, id.parse().ok()?))
}

/// Whether `site` has this deployment, or `None` if the store cannot tell. Unless the last listing
/// has it, this waits for a new one.
pub(super) async fn has_deployment(
    edge: &Arc<Edge>,
    deployments: &Arc<Deployments>,
    site: &Arc<Site>,
    id: &Id,
) -> Option<bool> {
    let listing = &site.deployment_listing;
    let look_up = || listing.ids.load().as_ref().map(|ids| ids.contains(id));
    if look_up() != Some(true) {
        let spawn = || spawn_listing(edge, deployments, Arc::clone(site));
        listing
            .poller
            .wait(listing.poller.request(PollRequest::New, edge.clock.now(), spawn))
            .await;
    }
    look_up()
}

fn spawn_listing(edge: &Arc<Edge>, deployments: &Arc<Deployments>, site: Arc<Site>) {
    deployments.spawn(edge, async move |_, deployments| {
        let list = || async {
            deployments.counts.listings.fetch_add(1, Relaxed);
            let listed = with_timeout(POLL_TIMEOUT, site.store.deployment_ids()).await;
            let ids = listed.map_err(|error| deployments.warn(error)).ok();
            site.deployment_listing.ids.store(ids.map(|ids| Arc::new(HashSet::from_iter(ids))));
        };
        site.deployment_listing.poller.run(list).await;
    });
}

/// Keeps search engines from indexing a preview, whatever its own `_headers` say.
pub(super) fn mark_noindex(response: &mut Response) {
    response.headers.insert(X_ROBOTS_TAG, "noindex");
}
