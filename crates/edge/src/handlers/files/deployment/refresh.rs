//! Decides when to poll a site's `live.json`, and how long a request waits for that.
//!
//! Only requests start polls, so a site without traffic costs none.

use std::sync::Arc;
use std::time::Duration;

use super::deployments::Deployments;
use super::load::{POLL_TIMEOUT, SiteLoader};
use super::poller::{PendingPoll, PollRequest};
use super::site::{Site, SiteState};
use crate::edge::Edge;

/// A request that finds the last poll this old starts another, and does not wait for it.
const REFRESH_AFTER: Duration = Duration::from_millis(700);
/// One that finds it this old waits, so no response is from a deployment replaced two seconds ago.
const OVERDUE_AFTER: Duration = Duration::from_millis(1500);
/// How long an overdue poll may hold up a site that has a deployment to go on with.
const OVERDUE_WAIT_MAX: Duration = Duration::from_secs(1);

/// Keeps one site's state up to date, on behalf of a request.
#[derive(Clone, Copy)]
pub(super) struct Refresher<'a> {
    pub(super) edge: &'a Arc<Edge>,
    pub(super) deployments: &'a Arc<Deployments>,
    pub(super) site: &'a Arc<Site>,
}

/// The state that a request is answered from.
pub(super) struct Snapshot {
    pub(super) state: Arc<SiteState>,
    /// A recent poll found this deployment live, so a path that it lacks may get a 404.
    pub(super) is_confirmed: bool,
}

/// Why a request waits for a poll of `live.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitReason {
    /// The last poll is too old.
    Overdue,
    /// The path has no file, but a deployment newer than the last poll may have one.
    FileMissing,
    /// The store has lost an object, as when the deployment has been replaced and pruned.
    ObjectMissing,
}

impl Refresher<'_> {
    /// The site's state. Starts a poll if one is due, and waits for it if it is overdue.
    pub(super) async fn current(self) -> Snapshot {
        let state = self.site.state.load_full();
        let age = state.age(self.edge.clock.now());
        if age >= OVERDUE_AFTER {
            drop(state);
            return Box::pin(self.wait_for_poll(WaitReason::Overdue)).await;
        }
        if age >= REFRESH_AFTER && !self.site.poller.is_running() {
            self.poll_if_due();
        }
        Snapshot { is_confirmed: state.poll_error.is_none(), state }
    }

    pub(super) async fn wait_for_poll(self, reason: WaitReason) -> Snapshot {
        let clock = &self.edge.clock;
        let poller = &self.site.poller;
        let requested_at = clock.now();
        let poll = match reason {
            WaitReason::Overdue => self.poll_if_due(),
            WaitReason::FileMissing | WaitReason::ObjectMissing => self.request(PollRequest::New),
        };
        let has_deployment = self.site.state.load().active.is_some();
        let has_ended = match reason {
            WaitReason::Overdue if has_deployment => {
                poller.wait_with_timeout(poll, clock, poll.running_since, OVERDUE_WAIT_MAX).await
            }
            WaitReason::FileMissing if has_deployment => {
                poller.wait_with_timeout(poll, clock, requested_at, POLL_TIMEOUT).await
            }
            // There is nothing else to answer from.
            _ => {
                poller.wait(poll).await;
                true
            }
        };
        let state = self.site.state.load_full();
        // The wait for a site's first load has no timeout, so that poll may have begun long before.
        let is_recent = requested_at.since(state.polled_at) < OVERDUE_AFTER;
        Snapshot { is_confirmed: has_ended && is_recent && state.poll_error.is_none(), state }
    }

    fn poll_if_due(self) -> PendingPoll {
        let is_due = || self.site.state.load().age(self.edge.clock.now()) >= REFRESH_AFTER;
        self.request(PollRequest::Any { is_due: &is_due })
    }

    fn request(self, request: PollRequest<'_>) -> PendingPoll {
        self.site.poller.request(request, self.edge.clock.now(), || {
            let site = Arc::clone(self.site);
            self.deployments.spawn(self.edge, async move |edge, deployments| {
                let loader = SiteLoader { edge: &edge, deployments: &deployments, site: &site };
                site.poller.run(|| loader.poll()).await;
            });
        })
    }
}
