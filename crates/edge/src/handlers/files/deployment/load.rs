//! One poll of a site's `live.json`, and the load of the deployments that it names.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use forestall_policy::Time;
use forestall_site::{
    Deployment, DeploymentLoader, Dropped, Id, IndexKind, NotFoundPage, StorageError,
};

use super::deployments::Deployments;
use super::memory_budget::Reservation;
use super::outline;
use super::site::{ActiveDeployment, Site, SiteState};
use super::timeout::with_timeout;
use crate::edge::Edge;

pub(super) const POLL_TIMEOUT: Duration = Duration::from_secs(5);
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// For a filter that cannot be read.
const FILTER_RETRY: Duration = Duration::from_secs(30);
/// For a filter that did not fit in the memory budget.
const BUDGET_RETRY: Duration = Duration::from_secs(1);

/// Replaces a site's state with what storage has now. It runs on the storage threads.
#[derive(Clone, Copy)]
pub(super) struct SiteLoader<'a> {
    pub(super) edge: &'a Edge,
    pub(super) deployments: &'a Deployments,
    pub(super) site: &'a Site,
}

/// What a site is to be served from.
struct Wanted<'a> {
    live: &'a Id,
    dropped: Option<&'a Dropped>,
    switch: &'a Id,
}

impl SiteLoader<'_> {
    pub(super) async fn poll(self) {
        let site = self.site;
        let before = site.state.load_full();
        let started_at = self.edge.clock.now();
        self.deployments.counts.polls.fetch_add(1, Relaxed);
        let reservation = self.deployments.budget.reservation();
        let state = match self.read_active(before.active.as_ref(), &reservation).await {
            Ok(active) => SiteState { active, poll_error: None, polled_at: started_at },
            Err(error) => {
                let active = match &before.active {
                    Some(active) => Some(active.clone()),
                    None => self.restore_from_outline(started_at).await,
                };
                // The next poll is timed from the end of a failure, which may have been a timeout.
                let polled_at = self.edge.clock.now();
                SiteState { active, poll_error: Some(error.to_string()), polled_at }
            }
        };
        self.report(&before, &state);
        if state.live_id() != before.live_id() {
            site.guesses.refill();
        }
        let bytes_before = site.bytes();
        site.state.store(Arc::new(state));
        if site.bytes() != bytes_before {
            self.deployments.resize(site, reservation);
        }
    }

    /// `None` if nothing is deployed.
    async fn read_active(
        self,
        before: Option<&ActiveDeployment>,
        reservation: &Reservation<'_>,
    ) -> Result<Option<ActiveDeployment>, StorageError> {
        let store = &self.site.store;
        if let Some(id) = &self.site.preview {
            if !with_timeout(POLL_TIMEOUT, store.has_deployment(id)).await? {
                return Ok(None);
            }
            let wanted = Wanted { live: id, dropped: None, switch: id };
            return self.load_active(wanted, before, reservation).await.map(Some);
        }
        if let Some(record) = with_timeout(POLL_TIMEOUT, store.live()).await? {
            let dropped = record.dropped.as_ref();
            let wanted = Wanted { live: &record.live, dropped, switch: &record.by };
            return self.load_active(wanted, before, reservation).await.map(Some);
        }
        if before.is_some() {
            if self.site.is_configured {
                return Err(StorageError::Missing(format!("{}/live.json", store.location())));
            }
            outline::save(&self.edge.cache, store, &Bytes::new());
        }
        Ok(None)
    }

    async fn restore_from_outline(self, now: Time) -> Option<ActiveDeployment> {
        // The outline is the live deployment's.
        if self.site.preview.is_some() {
            return None;
        }
        let live = outline::restore(&self.edge.cache, &self.site.store).await?;
        Some(ActiveDeployment {
            switch: live.id().clone(),
            audit: Arc::default(),
            live: Arc::new(live),
            dropped: None,
            is_dropped_unreadable: false,
            filter_retry_at: Some(now),
        })
    }

    /// Loads the deployments that are `wanted`, unless they were loaded `before`.
    async fn load_active(
        self,
        wanted: Wanted<'_>,
        before: Option<&ActiveDeployment>,
        reservation: &Reservation<'_>,
    ) -> Result<ActiveDeployment, StorageError> {
        let now = self.edge.clock.now();
        let retry_at = before.and_then(|active| active.filter_retry_at);
        let is_retry_due = retry_at.is_some_and(|retry_at| retry_at <= now);
        let reuse_or_load =
            async |index_kind, id: &Id, loaded: Option<&Arc<Deployment>>| match loaded {
                Some(it) if it.id() == id && (!is_retry_due || it.filter_error().is_none()) => {
                    Ok(Arc::clone(it))
                }
                _ => with_timeout(LOAD_TIMEOUT, self.load(index_kind, id, reservation))
                    .await
                    .map(Arc::new),
            };
        let dropped_id = match wanted.dropped {
            Some(dropped) if now.0 / 1000 < dropped.until => Some(&dropped.id),
            _ => None,
        };
        let load_dropped = async {
            let Some(id) = dropped_id else { return Ok(None) };
            let loaded = before.and_then(|active| active.dropped.as_ref());
            self.unless_damaged(reuse_or_load(IndexKind::Dropped, id, loaded).await)
        };
        let load_live =
            reuse_or_load(IndexKind::Deployments, wanted.live, before.map(|it| &it.live));
        let (live, dropped) = tokio::try_join!(load_live, load_dropped)?;

        let is_dropped_unreadable = dropped_id.is_some() && dropped.is_none();
        let switch = wanted.switch.clone();
        let audit = match before {
            Some(before) if before.switch == switch => Arc::clone(&before.audit),
            _ => Arc::default(),
        };
        let mut active = ActiveDeployment {
            live,
            switch,
            audit,
            dropped,
            is_dropped_unreadable,
            filter_retry_at: None,
        };
        let lacks_filter = active.deployments().any(|it| it.filter_error().is_some());
        if reservation.was_filter_refused() {
            active.filter_retry_at = Some(now + BUDGET_RETRY);
        } else if self.edge.filters && lacks_filter {
            active.filter_retry_at = match retry_at {
                Some(pending) if !is_retry_due => Some(pending),
                _ => Some(now + FILTER_RETRY),
            };
        }
        Ok(active)
    }

    async fn load(
        self,
        index_kind: IndexKind,
        id: &Id,
        reservation: &Reservation<'_>,
    ) -> Result<Deployment, StorageError> {
        let store = &self.site.store;
        self.deployments.counts.loads.fetch_add(1, Relaxed);
        let filter_bytes_max =
            if self.edge.filters { Some(self.deployments.site_bytes_max()) } else { None };
        let mut loader = DeploymentLoader::begin(store, index_kind, id, filter_bytes_max).await?;
        if !reservation.try_reserve_filter(loader.filter_bytes()) {
            loader.skip_filter("other loads leave no room for it in deployments.memory");
        }
        reservation.reserve_rules(loader.rules_bytes()).await;
        self.deployments.make_room();
        let (mut deployment, mut outline) = loader.finish().await?;
        if index_kind == IndexKind::Deployments {
            let page = self.load_not_found_page(&deployment, reservation).await;
            if let Some(page) = self.unless_damaged(page)?.flatten() {
                outline = page.append_to_outline(&outline);
                deployment.set_not_found_page(page);
            }
            if self.site.preview.is_none() {
                outline::save(&self.edge.cache, store, &outline);
            }
        }
        Ok(deployment)
    }

    /// The page is loaded with the filter, so that an outage cannot leave a 404 without it. `None`
    /// if there is none, or it is too large. Such a page is served as any other file is.
    async fn load_not_found_page(
        self,
        deployment: &Deployment,
        reservation: &Reservation<'_>,
    ) -> Result<Option<NotFoundPage>, StorageError> {
        let store = &self.site.store;
        let Some(unread) = NotFoundPage::find(store, deployment).await? else { return Ok(None) };
        if deployment.bytes() + unread.bytes_max() > self.deployments.site_bytes_max() {
            return Ok(None);
        }
        reservation.reserve_not_found_page(unread.bytes_max()).await;
        self.deployments.make_room();
        unread.read(store).await.map(Some)
    }

    /// For what a site can be served without. If that is missing or damaged, this logs it and gives
    /// `None`. An outage still fails the poll, so that the next poll tries again.
    fn unless_damaged<T>(self, result: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(outage @ StorageError::Failed(_)) => Err(outage),
            Err(damage) => {
                self.deployments.warn(damage);
                Ok(None)
            }
        }
    }

    /// Counts a failed poll, and logs what has changed.
    fn report(self, before: &SiteState, after: &SiteState) {
        let place = self.site.store.location();
        if let Some(why) = &after.poll_error {
            self.deployments.counts.failed_polls.fetch_add(1, Relaxed);
            if before.poll_error.is_none() {
                self.deployments.warn(format_args!("{place} is served from what is cached: {why}"));
            }
            return;
        }
        if before.poll_error.is_some() && before.active.is_some() {
            tracing::info!("{place} can be read again");
        }
        match &after.active {
            Some(active) if after.live_id() != before.live_id() => {
                // Sites that are chosen by host are loaded and evicted often, and would fill the
                // log.
                if self.site.is_configured || before.active.is_some() {
                    tracing::info!("{place} is served from deployment {}", active.live.id());
                }
                if self.edge.filters
                    && let Some(why) = active.live.filter_error()
                {
                    tracing::warn!("{place} is served without a path filter: {why}");
                }
            }
            None if self.site.is_configured && before.polled_at == Time::default() => {
                tracing::warn!(
                    "nothing has been deployed to {place}; check the store and the site"
                );
            }
            _ => {}
        }
    }
}
