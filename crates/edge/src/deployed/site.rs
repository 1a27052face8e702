//! One site, and what the edge knows of which deployment is live.
//!
//! Requests drive the looks at storage, so a site without traffic costs none. Each request is
//! answered from one [`Known`], which is replaced whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use forestall_policy::Time;
use forestall_policy::queues::Hits;
use forestall_site::{Deployment, Id, Live, Loading, Shelf, SiteStore, StorageError};
use tokio::sync::Semaphore;

use super::looks::{Look, Looks, Ticket, apart};
use super::room::Lease;
use super::{outline, within};
use crate::edge::Edge;

/// A request that finds the last look this old starts another, and does not wait for it.
const REFRESH_AFTER: Duration = Duration::from_millis(700);
/// One that finds it this old waits, so no answer is from a deployment replaced two seconds ago.
const OVERDUE_AFTER: Duration = Duration::from_millis(1500);
/// How long a look may hold up a site that has a deployment to go on with.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
const FILTER_RETRY: Duration = Duration::from_secs(30);
const ROOM_RETRY: Duration = Duration::from_secs(1);
/// So that one site cannot take all connections to the store.
const READS_AT_ONCE: usize = 64;
/// How many misses that may be mere guesses can wait for a look in a row, and then how often.
const GUESSES: u64 = 32;
const GUESS_MILLIS: u64 = 1000;

#[derive(Debug)]
pub(super) struct Site {
    pub(super) store: SiteStore,
    pub(super) store_index: usize,
    /// The configuration names it, so it cannot have been deleted on purpose.
    is_named: bool,
    pub(super) known: ArcSwap<Known>,
    pub(super) hits: Hits,
    pub(super) reads: Semaphore,
    looks: Looks,
    /// The time by which the guesses so far are paid off.
    guessed_until: AtomicU64,
}

/// What the last look found.
#[derive(Debug, Default)]
pub(super) struct Known {
    /// `None` if nothing is deployed, or nothing could be read yet.
    pub(super) view: Option<View>,
    /// Why the last look failed. A newer deployment may then be live.
    pub(super) trouble: Option<String>,
    looked: Time,
}

#[derive(Clone, Debug)]
pub(super) struct View {
    pub(super) live: Arc<Deployment>,
    /// The assets that were dropped lately.
    pub(super) dropped: Option<Arc<Deployment>>,
    /// There are some, but their manifest cannot be read.
    pub(super) lacks_dropped: bool,
    /// When to try again for a filter that could not be had.
    retry: Option<Time>,
}

/// What a request waits for a look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// What is known is overdue, but can still answer.
    Recent,
    /// It lacks a path that a deployment newer than the last look may have.
    Newest,
    /// Its files are gone from the store, as when it has been replaced and pruned.
    Successor,
}

impl Known {
    /// A clock that is set back must not keep it young.
    fn age(&self, now: Time) -> Duration {
        apart(now, self.looked)
    }

    pub(super) fn is_overdue(&self, now: Time) -> bool {
        self.age(now) >= OVERDUE_AFTER
    }

    /// Whether a path that it lacks is known to be missing.
    pub(super) fn is_sure(&self, now: Time) -> bool {
        self.trouble.is_none() && !self.is_overdue(now)
    }

    /// Whether it has the same files and rules as `other`.
    pub(super) fn is_same(&self, other: &Known) -> bool {
        fn ids(known: &Known) -> impl Iterator<Item = &Id> {
            known.view.iter().flat_map(View::deployments).map(|deployment| deployment.id())
        }
        ids(self).eq(ids(other))
    }

    fn id(&self) -> Option<&Id> {
        self.view.as_ref().map(|view| view.live.id())
    }
}

impl View {
    pub(super) fn deployments(&self) -> impl Iterator<Item = &Arc<Deployment>> {
        [&self.live].into_iter().chain(&self.dropped)
    }
}

impl Site {
    pub(super) fn new(store: SiteStore, store_index: usize, is_named: bool) -> Site {
        Site {
            store,
            store_index,
            is_named,
            known: ArcSwap::default(),
            hits: Hits::default(),
            reads: Semaphore::new(READS_AT_ONCE),
            looks: Looks::default(),
            guessed_until: AtomicU64::new(0),
        }
    }

    /// Starts a look if one is due.
    pub(super) fn refresh(self: &Arc<Self>, edge: &Arc<Edge>, known: &Known, now: Time) {
        if known.age(now) >= REFRESH_AFTER && !self.looks.is_running() {
            self.ask(edge, Need::Recent);
        }
    }

    /// What is known, after a look if that is overdue, and whether it is sure.
    pub(super) async fn settled(self: &Arc<Self>, edge: &Arc<Edge>) -> (Arc<Known>, bool) {
        let (known, now) = (self.known.load_full(), edge.clock.now());
        if known.is_overdue(now) {
            return self.after_look(edge, Need::Recent).await;
        }
        self.refresh(edge, &known, now);
        let is_sure = known.is_sure(now);
        (known, is_sure)
    }

    pub(super) async fn after_look(
        self: &Arc<Self>,
        edge: &Arc<Edge>,
        need: Need,
    ) -> (Arc<Known>, bool) {
        let (asked, ticket) = (edge.clock.now(), self.ask(edge, need));
        let limit = match need {
            Need::Recent => Some((ticket.since, PATIENCE)),
            Need::Newest => Some((asked, LOOK_TIMEOUT)),
            Need::Successor => None,
        };
        let mut has_ended = true;
        match limit.filter(|_| self.known.load().view.is_some()) {
            Some(limit) => has_ended = self.looks.wait_within(ticket, &edge.clock, limit).await,
            // There is nothing else to answer from.
            None => self.looks.wait(ticket).await,
        }
        let known = self.known.load_full();
        // A site's first load has no limit, so the look that was joined may have begun long before.
        let is_recent = asked.since(known.looked) < OVERDUE_AFTER;
        let is_sure = has_ended && is_recent && known.trouble.is_none();
        (known, is_sure)
    }

    /// Whether a miss that may be a mere guess can wait for a look. With `spends`, it counts.
    pub(super) fn allows_guess(&self, now: Time, spends: bool) -> bool {
        let next = |until: u64| {
            let next = until.max(now.0) + GUESS_MILLIS;
            (next <= now.0 + GUESSES * GUESS_MILLIS).then_some(next)
        };
        match spends {
            true => self.guessed_until.fetch_update(Relaxed, Relaxed, next).is_ok(),
            false => next(self.guessed_until.load(Relaxed)).is_some(),
        }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> u64 {
        let known = self.known.load();
        let deployments = known.view.iter().flat_map(View::deployments);
        (size_of::<Site>() + size_of::<Known>() + 2 * self.store.place().len() + 512) as u64
            + deployments.map(|deployment| deployment.bytes()).sum::<u64>()
    }

    fn ask(self: &Arc<Self>, edge: &Arc<Edge>, need: Need) -> Ticket {
        let is_due = || self.known.load().age(edge.clock.now()) >= REFRESH_AFTER;
        let look = if need == Need::Recent { Look::Any(&is_due) } else { Look::New };
        self.looks.ask(look, edge.clock.now(), || {
            let (site, shared) = (Arc::clone(self), Arc::clone(edge));
            edge.deployments.spawn(async move { site.looks.run(|| site.look(&shared)).await });
        })
    }

    async fn look(&self, edge: &Edge) {
        let (before, began) = (self.known.load_full(), edge.clock.now());
        edge.deployments.looks.fetch_add(1, Relaxed);
        let lease = edge.deployments.room.lease();
        let found = match within(LOOK_TIMEOUT, self.store.live()).await {
            Ok(Some(live)) => self.view(edge, &live, before.view.as_ref(), &lease).await.map(Some),
            Ok(None) if self.is_named && before.view.is_some() => {
                Err(StorageError::Missing(format!("{}/live.json", self.store.place())))
            }
            other => other.map(|_| None),
        };
        let known = match found {
            Ok(view) => {
                if view.is_none() && before.view.is_some() {
                    outline::keep(edge, &self.store, Default::default());
                }
                Known { view, trouble: None, looked: began }
            }
            Err(error) => {
                let mut view = before.view.clone();
                if view.is_none() {
                    let live = outline::recall(edge, &self.store).await;
                    view = live.map(|live| View {
                        live,
                        dropped: None,
                        lacks_dropped: false,
                        retry: Some(began),
                    });
                }
                // The rest after a failure begins at its end, since that may be a time-out.
                Known { view, trouble: Some(error.to_string()), looked: edge.clock.now() }
            }
        };
        self.report(edge, &before, &known);
        if known.id() != before.id() {
            self.guessed_until.store(0, Relaxed);
        }
        let bytes = self.bytes();
        self.known.store(Arc::new(known));
        if self.bytes() != bytes {
            edge.deployments.resize(self, lease);
        }
    }

    /// Loads what `live` names, unless `before` has it.
    async fn view(
        &self,
        edge: &Edge,
        live: &Live,
        before: Option<&View>,
        lease: &Lease<'_>,
    ) -> Result<View, StorageError> {
        let now = edge.clock.now();
        let retry = before.and_then(|view| view.retry);
        let is_retry = retry.is_some_and(|retry| retry <= now);
        let will_do = |held: &&Arc<Deployment>| !is_retry || held.filter_trouble().is_none();
        let lasting = live.dropped.as_ref().filter(|dropped| now.0 / 1000 < dropped.until);
        let dropped = async {
            let Some(dropped) = lasting else {
                return Ok(None);
            };
            let held = before.and_then(|view| view.dropped.as_ref()).filter(will_do);
            match self.load(edge, (Shelf::Dropped, &dropped.id), held, lease).await {
                Err(error @ StorageError::Failed(_)) => Err(error),
                // The site itself can do without them.
                other => Ok(other.inspect_err(|error| edge.deployments.warn(error)).ok()),
            }
        };
        let held = before.map(|view| &view.live).filter(will_do);
        let (live, dropped) = tokio::try_join!(
            self.load(edge, (Shelf::Deployments, &live.live), held, lease),
            dropped
        )?;
        let lacks_dropped = lasting.is_some() && dropped.is_none();
        let mut view = View { live, dropped, lacks_dropped, retry: None };
        if lease.was_refused() {
            view.retry = Some(now + ROOM_RETRY);
        } else if edge.filters && view.deployments().any(|d| d.filter_trouble().is_some()) {
            view.retry = retry.filter(|_| !is_retry).or(Some(now + FILTER_RETRY));
        }
        Ok(view)
    }

    async fn load(
        &self,
        edge: &Edge,
        (shelf, id): (Shelf, &Id),
        held: Option<&Arc<Deployment>>,
        lease: &Lease<'_>,
    ) -> Result<Arc<Deployment>, StorageError> {
        if let Some(held) = held.filter(|held| held.id() == id) {
            return Ok(Arc::clone(held));
        }
        edge.deployments.loads.fetch_add(1, Relaxed);
        let load = async {
            let gating = edge.deployments.gating(edge);
            let mut loading = Loading::begin(&self.store, shelf, id, gating).await?;
            if !lease.take_for_filter(loading.filter_bytes()) {
                loading.forgo_filter("other loads leave no room for it in deployments.memory");
            }
            lease.take_for_rules(loading.rules_bytes()).await;
            edge.deployments.make_room();
            loading.finish().await
        };
        let (deployment, outline) = within(LOAD_TIMEOUT, load).await?;
        if shelf == Shelf::Deployments {
            outline::keep(edge, &self.store, outline);
        }
        Ok(Arc::new(deployment))
    }

    fn report(&self, edge: &Edge, before: &Known, known: &Known) {
        let place = self.store.place();
        if let Some(why) = &known.trouble {
            edge.deployments.failed_looks.fetch_add(1, Relaxed);
            if before.trouble.is_none() {
                edge.deployments.warn(format_args!("{place} is served from what is cached: {why}"));
            }
            return;
        }
        if before.trouble.is_some() && before.view.is_some() {
            tracing::info!("{place} can be read again");
        }
        match &known.view {
            Some(view) if known.id() != before.id() => {
                // Sites that are chosen by host come and go with the cache, and would fill the log.
                if self.is_named || before.view.is_some() {
                    tracing::info!("{place} is served from deployment {}", view.live.id());
                }
                if let Some(why) = view.live.filter_trouble().filter(|_| edge.filters) {
                    tracing::warn!("{place} is served without a path filter: {why}");
                }
            }
            None if self.is_named && before.looked == Time::default() => {
                tracing::warn!(
                    "nothing has been deployed to {place}; check the store and the site"
                );
            }
            _ => {}
        }
    }
}
