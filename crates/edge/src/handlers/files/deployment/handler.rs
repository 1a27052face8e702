//! Answers a request for a deployed site, and tries again if a newer deployment may have its file.
//!
//! A 404 says that the live deployment lacks a path. So while the edge cannot tell which deployment
//! is live, it answers 503 instead.

use std::cell::Cell;
use std::sync::Arc;

use forestall_site::{RequestPath, is_asset, is_subresource_request};
use http::StatusCode;

use super::deployments::Deployments;
use super::explain;
use super::files::DeploymentFiles;
use super::find_site::{NoSite, find_site};
use super::objects::ObjectReader;
use super::previews::mark_noindex;
use super::refresh::{Refresher, Snapshot, WaitReason};
use super::site::{ActiveDeployment, Site, SiteState};
use crate::context::Context;
use crate::handlers::files::site::{self, FileName, SiteFiles, SiteResponse};
use crate::message::{ForwardReason, Request, Response};
use crate::route::{Backend, Route};

/// One request for a deployed site.
#[derive(Clone, Copy)]
pub(crate) struct DeploymentRequest<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) deployments: &'a Arc<Deployments>,
    /// The context has no route yet while one is chosen by [`Self::file_name`].
    pub(crate) route: &'a Route,
    /// An index into the settings' sources.
    pub(crate) source_index: usize,
    pub(crate) request: &'a Request,
    pub(crate) path: &'a RequestPath<'a>,
}

/// The result of serving the request from one deployment.
struct Attempt {
    response: Response,
    /// The deployment has no file for the path.
    is_file_missing: bool,
    /// It has one, but the store lacks an object that is needed for it.
    is_object_missing: bool,
}

impl<'a> DeploymentRequest<'a> {
    pub(crate) async fn serve(self) -> Response {
        let mut response = self.serve_site().await;
        if self.deployments.settings.sources[self.source_index].preview_domain.is_some() {
            mark_noindex(&mut response);
        }
        response
    }

    async fn serve_site(self) -> Response {
        let site = match self.find_site().await {
            Ok(site) => site,
            Err(NoSite::Absent) => {
                let why = "no site is deployed for this host";
                return self.refuse(Response::message(StatusCode::NOT_FOUND, why));
            }
            Err(NoSite::Unknown) => return self.refuse(store_unavailable()),
        };
        let snapshot = self.refresher(&site).current().await;
        if let Some(trace) = self.cx.dry_run() {
            explain::site_state(trace, &site, &snapshot.state);
        }
        let attempt = self.serve_from(&site, &snapshot).await;
        if self.cx.dry_run().is_some() {
            return attempt.response;
        }
        match self.reason_to_wait(&site, &snapshot, &attempt) {
            None => attempt.response,
            Some(reason) => Box::pin(self.retry(&site, &snapshot, attempt.response, reason)).await,
        }
    }

    /// Which file of the live deployment the path stands for.
    pub(crate) async fn file_name(self) -> FileName {
        match self.find_site().await {
            Ok(site) => {
                let snapshot = self.refresher(&site).current().await;
                self.file_name_in(&site, &snapshot.state).await
            }
            Err(NoSite::Absent) => FileName::None,
            Err(NoSite::Unknown) => FileName::Unknown,
        }
    }

    async fn find_site(self) -> Result<Arc<Site>, NoSite> {
        let host = site::host_name(self.request);
        find_site(self.cx, self.deployments, self.source_index, host).await
    }

    async fn serve_from(self, site: &Arc<Site>, snapshot: &Snapshot) -> Attempt {
        let Some(active) = &snapshot.state.active else {
            let response = if snapshot.is_confirmed {
                Response::message(StatusCode::NOT_FOUND, "nothing has been deployed to this site")
            } else {
                store_unavailable()
            };
            let response = self.refuse(response);
            return Attempt { response, is_file_missing: false, is_object_missing: false };
        };
        let files = self.files(site, active);
        let SiteResponse { mut response, is_file_missing } =
            site::serve(self.cx, &files, active.live.rules(), self.request, self.path).await;
        if response.status == StatusCode::NOT_FOUND && self.is_for_application(active, snapshot) {
            return Attempt { response, is_file_missing: false, is_object_missing: false };
        }
        let may_be_dropped = active.is_dropped_unreadable && is_asset(self.path.as_bytes());
        if response.status == StatusCode::NOT_FOUND && (!snapshot.is_confirmed || may_be_dropped) {
            if let Some(trace) = self.cx.dry_run() {
                explain::unconfirmed_not_found(trace);
            }
            response = store_unavailable();
        }
        let is_object_missing =
            files.is_object_missing.get() && response.status == StatusCode::SERVICE_UNAVAILABLE;
        Attempt { response, is_file_missing, is_object_missing }
    }

    /// Whether a path without a file goes straight on to the route's origin, with no wait for a
    /// newer deployment, and also while storage is down.
    fn is_for_application(self, active: &ActiveDeployment, snapshot: &Snapshot) -> bool {
        if !matches!(self.route.backend, Backend::Origin(_)) || !active.live.has_routes() {
            return false;
        }
        let may_have = || active.application_may_have(self.path, self.request.target.path());
        if is_asset(self.path.as_bytes()) {
            // A newer deployment may have the file, so it waits for as long as there is hope of one.
            !snapshot.is_confirmed && snapshot.state.poll_error.is_some() && may_have()
        } else {
            !snapshot.is_confirmed || may_have()
        }
    }

    /// Why the request must wait for a poll of `live.json` and try again, if it must.
    fn reason_to_wait(
        self,
        site: &Site,
        snapshot: &Snapshot,
        attempt: &Attempt,
    ) -> Option<WaitReason> {
        if attempt.is_object_missing {
            return Some(WaitReason::ObjectMissing);
        }
        if !attempt.is_file_missing {
            return None;
        }
        let must_wait = if snapshot.is_confirmed {
            self.may_be_new_asset(site, &snapshot.state)
        } else {
            // The poll is slow, as the load of a large deployment is, but has not failed yet.
            snapshot.state.poll_error.is_none()
        };
        if must_wait { Some(WaitReason::FileMissing) } else { None }
    }

    /// Whether a page from an edge with a newer deployment may be asking for one of its assets.
    /// A request that shows no page behind it may be a scanner's guess, so those are rate-limited.
    fn may_be_new_asset(self, site: &Site, state: &SiteState) -> bool {
        let path = self.path.as_bytes();
        if is_subresource_request(path, &self.request.headers) {
            return true;
        }
        let now = self.cx.now();
        if !site.guesses.has_token(now) {
            return false;
        }
        let rules = state.active.as_ref().and_then(|active| active.live.rules());
        let input = site::rule_input(self.request, self.path);
        let looks_like_asset =
            is_asset(path) || rules.is_some_and(|rules| rules.edits(input).is_immutable());
        looks_like_asset && site.guesses.take_token(now)
    }

    /// Waits for a new poll. The `first` response stands if that confirms the same deployment.
    async fn retry(
        self,
        site: &Arc<Site>,
        before: &Snapshot,
        first: Response,
        reason: WaitReason,
    ) -> Response {
        let after = self.refresher(site).wait_for_poll(reason).await;
        // Without confirmation, a 404 was replaced by a 503, and must now be made again.
        let was_provisional = !before.is_confirmed && before.state.poll_error.is_none();
        if after.is_confirmed && !was_provisional && after.state.has_same_files(&before.state) {
            return first;
        }
        // The route was chosen by the earlier deployment's files. The new file may need another.
        if let FileName::Found(file) = self.file_name_in(site, &after.state).await {
            let router = self.cx.edge().router();
            let info = self.cx.info(self.request);
            let routes = &router.sites[self.route.site].routes;
            if routes.search(&info).has_other_route_for_file(self.route.index, &file) {
                return store_unavailable();
            }
        }
        self.serve_from(site, &after).await.response
    }

    async fn file_name_in(self, site: &Arc<Site>, state: &SiteState) -> FileName {
        let Some(active) = &state.active else { return FileName::None };
        self.files(site, active).file_name(self.request, self.path).await
    }

    pub(super) fn files(
        self,
        site: &'a Arc<Site>,
        active: &'a ActiveDeployment,
    ) -> DeploymentFiles<'a> {
        let route = self.route;
        let objects =
            ObjectReader { cx: self.cx, deployments: self.deployments, site, admit: route.admit };
        DeploymentFiles { objects, active, route, is_object_missing: Cell::new(false) }
    }

    fn refresher(self, site: &'a Arc<Site>) -> Refresher<'a> {
        Refresher { edge: self.cx.edge(), deployments: self.deployments, site }
    }

    /// Returns `response`, whose message is also a dry run's verdict.
    fn refuse(self, response: Response) -> Response {
        if let Some(trace) = self.cx.dry_run() {
            explain::refusal(trace, &response);
        }
        response
    }
}

fn store_unavailable() -> Response {
    Response::message(StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read")
        .with_outcome(ForwardReason::UriMiss)
}
