//! One store: the sites that are loaded from it, and the names of those that it has.
//!
//! A client chooses the host name, so a name is never tried against storage. It is looked up in a
//! listing, which all requests share and which is made at most once a second.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use forestall_policy::Time;
use forestall_site::{SiteName, Storage};

use super::looks::{Look, Looks};
use super::site::Site;
use super::within;
use crate::edge::Edge;

const LISTING_LASTS: Duration = Duration::from_secs(1);
/// A store that is slow to list is not listed more than a fifth of the time.
const RESTS_PER_LISTING: u32 = 5;
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Store {
    pub(super) storage: Arc<Storage>,
    pub(super) sites: papaya::HashMap<SiteName, Arc<Site>>,
    listing: ArcSwap<Listing>,
    looks: Looks,
}

#[derive(Debug, Default)]
struct Listing {
    names: Arc<HashSet<SiteName>>,
    has_failed: bool,
    /// A name that it lacks is taken to be absent during this time.
    lasts: std::ops::Range<Time>,
}

/// Whether a store has a site.
#[derive(Debug)]
pub(super) enum Presence {
    Listed(SiteName),
    Absent,
    /// The store cannot be listed.
    Unknown,
}

impl Store {
    pub(super) fn new(storage: Arc<Storage>) -> Store {
        Store {
            storage,
            sites: Default::default(),
            listing: ArcSwap::default(),
            looks: Looks::default(),
        }
    }

    /// `None` if only a new listing can tell.
    pub(super) fn presence(&self, name: &str, now: Time) -> Option<Presence> {
        let listing = self.listing.load();
        match listing.presence(name) {
            Presence::Listed(name) => Some(Presence::Listed(name)),
            other => listing.lasts.contains(&now).then_some(other),
        }
    }

    pub(super) async fn presence_after_listing(
        self: &Arc<Self>,
        edge: &Arc<Edge>,
        name: &str,
    ) -> Presence {
        let is_due = || self.presence(name, edge.clock.now()).is_none();
        let ticket = self.looks.ask(Look::Any(&is_due), edge.clock.now(), || {
            let (store, shared) = (Arc::clone(self), Arc::clone(edge));
            edge.deployments.spawn(async move { store.looks.run(|| store.list(&shared)).await });
        });
        self.looks.wait(ticket).await;
        self.listing.load().presence(name)
    }

    async fn list(&self, edge: &Edge) {
        let (began, timer) = (edge.clock.now(), Instant::now());
        edge.deployments.listings.fetch_add(1, Relaxed);
        let names = within(LISTING_TIMEOUT, self.storage.site_names()).await;
        self.listing.store(Arc::new(match names {
            Ok(names) => Listing {
                names: Arc::new(names.into_iter().collect()),
                has_failed: false,
                lasts: began..began + LISTING_LASTS.max(timer.elapsed() * RESTS_PER_LISTING),
            },
            Err(error) => {
                edge.deployments.warn(error);
                let names = Arc::clone(&self.listing.load().names);
                Listing { names, has_failed: true, lasts: began..edge.clock.now() + LISTING_LASTS }
            }
        }));
    }
}

impl Listing {
    fn presence(&self, name: &str) -> Presence {
        match self.names.get(name) {
            Some(name) => Presence::Listed(name.clone()),
            None if self.has_failed => Presence::Unknown,
            None => Presence::Absent,
        }
    }
}
