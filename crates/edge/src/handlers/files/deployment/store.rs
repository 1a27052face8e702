//! One store: the sites that are loaded from it, and the names of all that it has.
//!
//! A client chooses the host name, so a name is never tried against storage. It is looked up in a
//! listing, which all requests share and which is made at most once a second.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use forestall_cache::Clock;
use forestall_policy::Time;
use forestall_site::{SiteName, Storage, StorageError};

use super::poller::Poller;
use super::site::Site;
use super::timeout::with_timeout;

const LISTING_LIFETIME_MIN: Duration = Duration::from_secs(1);
/// A listing is valid for this many times as long as it took, so a slow store is listed less often.
const LISTING_LIFETIME_FACTOR: u32 = 5;
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Store {
    pub(super) storage: Arc<Storage>,
    /// By [`Site::key`].
    pub(super) sites: papaya::HashMap<Box<str>, Arc<Site>>,
    /// Runs [`Self::list`].
    pub(super) poller: Poller,
    listing: ArcSwap<Listing>,
}

#[derive(Debug, Default)]
struct Listing {
    names: Arc<HashSet<SiteName>>,
    has_failed: bool,
    /// During this time, a name that it lacks causes no new listing.
    valid: Range<Time>,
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
            poller: Poller::default(),
            listing: ArcSwap::default(),
        }
    }

    /// What the last listing says, however old that is.
    pub(super) fn presence(&self, name: &str) -> Presence {
        let listing = self.listing.load();
        match listing.names.get(name) {
            Some(name) => Presence::Listed(name.clone()),
            None if listing.has_failed => Presence::Unknown,
            None => Presence::Absent,
        }
    }

    /// Whether the last listing lacks `name`, and is too old to be believed.
    pub(super) fn needs_listing(&self, name: &str, now: Time) -> bool {
        let listing = self.listing.load();
        !listing.names.contains(name) && !listing.valid.contains(&now)
    }

    /// Replaces the listing. If that fails, the names of the last one are kept.
    pub(super) async fn list(&self, clock: &Clock) -> Result<(), StorageError> {
        let started_at = clock.now();
        let timer = Instant::now();
        match with_timeout(LISTING_TIMEOUT, self.storage.site_names()).await {
            Ok(names) => {
                let lifetime = LISTING_LIFETIME_MIN.max(timer.elapsed() * LISTING_LIFETIME_FACTOR);
                let names = Arc::new(names.into_iter().collect());
                let valid = started_at..started_at + lifetime;
                self.listing.store(Arc::new(Listing { names, has_failed: false, valid }));
                Ok(())
            }
            Err(error) => {
                let names = Arc::clone(&self.listing.load().names);
                let valid = started_at..clock.now() + LISTING_LIFETIME_MIN;
                self.listing.store(Arc::new(Listing { names, has_failed: true, valid }));
                Err(error)
            }
        }
    }
}
