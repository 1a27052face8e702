//! One deployed site, and what the last poll of its `live.json` found.
//!
//! Each request is answered from one [`SiteState`], which a poll replaces whole.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use forestall_policy::Time;
use forestall_policy::queues::Hits;
use forestall_site::{Deployment, Id, SiteStore};
use tokio::sync::Semaphore;

use super::poller::{Poller, time_between};
use super::route_audit::RouteAudit;

/// So that one site cannot take all connections to the store.
const CONCURRENT_READS_MAX: usize = 64;
const GUESS_BURST: u64 = 32;
const GUESS_INTERVAL_MILLIS: u64 = 1000;

/// The ids of one site's deployments.
#[derive(Debug, Default)]
pub(super) struct DeploymentListing {
    pub(super) poller: Poller,
    /// `None` if the last listing failed.
    pub(super) ids: ArcSwapOption<HashSet<Id>>,
}

#[derive(Debug)]
pub(super) struct Site {
    pub(super) store: SiteStore,
    pub(super) store_index: usize,
    /// The configuration names it, so it cannot have been deleted on purpose.
    pub(super) is_configured: bool,
    /// It is a preview, which always has this deployment, whichever is live.
    pub(super) preview: Option<Id>,
    pub(super) deployment_listing: DeploymentListing,
    pub(super) state: ArcSwap<SiteState>,
    /// For the choice of which site to evict.
    pub(super) hits: Hits,
    pub(super) read_permits: Semaphore,
    pub(super) poller: Poller,
    pub(super) guesses: GuessLimiter,
}

/// What the last poll found.
#[derive(Debug, Default)]
pub(super) struct SiteState {
    /// `None` if nothing is deployed, or nothing could be read yet.
    pub(super) active: Option<ActiveDeployment>,
    /// Why the last poll failed. A newer deployment may then be live.
    pub(super) poll_error: Option<String>,
    pub(super) polled_at: Time,
}

/// What a site is served from.
#[derive(Clone, Debug)]
pub(super) struct ActiveDeployment {
    pub(super) live: Arc<Deployment>,
    /// Names the deploy, promotion or rollback that made it live.
    pub(super) switch: Id,
    pub(super) audit: Arc<RouteAudit>,
    /// The assets that recent deploys dropped, which open pages may still need.
    pub(super) dropped: Option<Arc<Deployment>>,
    /// There are such assets, but their manifest cannot be read.
    pub(super) is_dropped_unreadable: bool,
    /// When to try again to load a filter that is unavailable.
    pub(super) filter_retry_at: Option<Time>,
}

/// A token bucket for misses that may be a scanner's guesses. Only those with a token cause a poll.
#[derive(Debug, Default)]
pub(super) struct GuessLimiter {
    /// When the bucket will be full again, in Unix milliseconds.
    full_at: AtomicU64,
}

impl Site {
    pub(super) fn new(
        store: SiteStore,
        store_index: usize,
        is_configured: bool,
        preview: Option<Id>,
    ) -> Site {
        Site {
            store,
            store_index,
            is_configured,
            preview,
            deployment_listing: DeploymentListing::default(),
            state: ArcSwap::default(),
            hits: Hits::default(),
            read_permits: Semaphore::new(CONCURRENT_READS_MAX),
            poller: Poller::default(),
            guesses: GuessLimiter::default(),
        }
    }

    /// What tells it from the other loaded sites of its store.
    pub(super) fn key(&self) -> Box<str> {
        site_key(self.store.name().as_str(), self.preview.as_ref())
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> u64 {
        let own =
            size_of::<Site>() + size_of::<SiteState>() + 2 * self.store.location().len() + 512;
        let state = self.state.load();
        own as u64 + state.deployments().map(|deployment| deployment.bytes()).sum::<u64>()
    }
}

/// A site's name, with a slash and an id for a preview.
pub(super) fn site_key(name: &str, preview: Option<&Id>) -> Box<str> {
    match preview {
        Some(id) => format!("{name}/{id}").into(),
        None => name.into(),
    }
}

impl SiteState {
    /// It grows even if the clock is set back.
    pub(super) fn age(&self, now: Time) -> Duration {
        time_between(now, self.polled_at)
    }

    /// Whether it has the same files and rules as `other`.
    pub(super) fn has_same_files(&self, other: &SiteState) -> bool {
        self.deployments().map(|it| it.id()).eq(other.deployments().map(|it| it.id()))
    }

    pub(super) fn live_id(&self) -> Option<&Id> {
        self.active.as_ref().map(|active| active.live.id())
    }

    fn deployments(&self) -> impl Iterator<Item = &Arc<Deployment>> {
        self.active.iter().flat_map(ActiveDeployment::deployments)
    }
}

impl ActiveDeployment {
    /// In the order in which they are searched.
    pub(super) fn deployments(&self) -> impl Iterator<Item = &Arc<Deployment>> {
        [&self.live].into_iter().chain(&self.dropped)
    }
}

impl GuessLimiter {
    pub(super) fn has_token(&self, now: Time) -> bool {
        after_one_more(self.full_at.load(Relaxed), now).is_some()
    }

    /// `false` if there is none.
    pub(super) fn take_token(&self, now: Time) -> bool {
        self.full_at.fetch_update(Relaxed, Relaxed, |full_at| after_one_more(full_at, now)).is_ok()
    }

    pub(super) fn refill(&self) {
        self.full_at.store(0, Relaxed);
    }
}

/// When the bucket will be full if one more token is taken. `None` if it is empty.
fn after_one_more(full_at: u64, now: Time) -> Option<u64> {
    let next = full_at.max(now.0) + GUESS_INTERVAL_MILLIS;
    if next <= now.0 + GUESS_BURST * GUESS_INTERVAL_MILLIS { Some(next) } else { None }
}
