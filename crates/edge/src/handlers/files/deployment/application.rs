//! The path filter in front of an application: a deployment's list of routes decides which requests
//! reach the origin, and each switch starts a new cache for the origin's responses.
//!
//! The origin does not switch with the deployment, so the list may be out of date. A sample of the
//! refusals is therefore forwarded, and one that the origin answers opens the filter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forestall_http1::name::LOCATION;
use forestall_policy::Time;
use forestall_site::RequestPath;
use http::{StatusCode, Uri};

use super::deployments::Deployments;
use super::find_site::{NoSite, find_site};
use super::handler::DeploymentRequest;
use super::poller::time_between;
use super::previews::mark_noindex;
use super::refresh::{Refresher, Snapshot};
use super::site::{ActiveDeployment, Site};
use crate::context::Context;
use crate::handlers::files::site::{self, host_name};
use crate::message::{Outcome, Request, Response};
use crate::route::Files;

/// The 1st, 4th, 16th, … refusal since a switch is forwarded, and one in each such interval.
const AUDIT_INTERVAL: Duration = Duration::from_secs(30);

/// Checks one switch's list of routes against the origin.
#[derive(Debug, Default)]
pub(super) struct RouteAudit {
    /// The origin has answered a path that the list lacks.
    is_open: AtomicBool,
    refusals: AtomicU64,
    /// In Unix milliseconds.
    last_audit: AtomicU64,
}

/// One request for an origin that stands behind a deployment.
#[derive(Clone, Copy)]
pub(crate) struct ApplicationRequest<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) deployments: &'a Arc<Deployments>,
    /// An index into the settings' sources.
    pub(crate) source_index: usize,
}

impl ApplicationRequest<'_> {
    /// `forward` passes a request to the cache and the origin.
    pub(crate) async fn serve(
        self,
        request: &mut Request,
        forward: impl AsyncFnOnce(&mut Request) -> Response,
    ) -> Response {
        let ApplicationRequest { cx, deployments, source_index } = self;
        let is_preview = deployments.settings.sources[source_index].preview_domain.is_some();
        let mut response = match find_site(cx, deployments, source_index, host_name(request)).await
        {
            Ok(site) => self.serve_site(&site, request, forward).await,
            Err(NoSite::Absent) if is_preview => {
                Response::message(StatusCode::NOT_FOUND, "no deployment has this host name")
            }
            Err(_) => forward(request).await,
        };
        if is_preview {
            mark_noindex(&mut response);
        }
        response
    }

    async fn serve_site(
        self,
        site: &Arc<Site>,
        request: &mut Request,
        forward: impl AsyncFnOnce(&mut Request) -> Response,
    ) -> Response {
        let ApplicationRequest { cx, deployments, source_index } = self;
        let Snapshot { state, is_confirmed } =
            Refresher { edge: cx.edge(), deployments, site }.current().await;
        let Some(active) = &state.active else { return forward(request).await };
        request.annotate().deployment_switch = Some(active.switch.clone());

        // The site's other routes to this origin share its switches, but not its filter.
        let route = cx.route();
        let may_refuse = is_confirmed && matches!(route.files_first, Some(Files::Deployment(_)));
        let target = route.inner_target(request);
        let path = match target.normal_path() {
            Ok(path) if may_refuse && active.refuses(&path, target.path()) => path,
            _ => return forward(request).await,
        };
        if let Some(trace) = cx.dry_run() {
            trace.step("routes", "absent");
            trace.set_verdict("A 404 from the path filter: the application has no such route.");
        } else if active.audit.is_due(cx.now()) {
            let is_read = request.is_read();
            let client_target = request.target.clone();
            let response = forward(request).await;
            let own = client_target.normal_path();
            if own.is_ok_and(|own| shows_route(&response, &own, is_read))
                && !active.audit.is_open.swap(true, Relaxed)
            {
                tracing::warn!(
                    "the origin answers {:?}, which deployment {} of {} does not list; every path \
                     reaches it until the next deploy",
                    target.path(),
                    active.live.id(),
                    site.store.location()
                );
            }
            return response;
        }
        let path = &path;
        let refused = DeploymentRequest { cx, deployments, route, source_index, request, path };
        let page = site::not_found(cx, &refused.files(site, active), request, refused.path).await;
        page.with_outcome(Outcome::Filtered)
    }
}

impl ActiveDeployment {
    /// Whether neither its files nor its application can have this path.
    fn refuses(&self, path: &RequestPath<'_>, raw_path: &str) -> bool {
        !self.application_may_have(path, raw_path) && !self.live.may_contain(path)
    }

    pub(super) fn application_may_have(&self, path: &RequestPath<'_>, raw_path: &str) -> bool {
        self.audit.is_open.load(Relaxed) || self.live.application_may_have(path, raw_path)
    }
}

impl RouteAudit {
    /// Counts a refusal, and says whether to forward it.
    fn is_due(&self, now: Time) -> bool {
        let count = self.refusals.fetch_add(1, Relaxed) + 1;
        let is_power_of_four = count.is_power_of_two() && count.ilog2().is_multiple_of(2);
        let claim = |last| {
            let is_due = is_power_of_four || time_between(now, Time(last)) >= AUDIT_INTERVAL;
            if is_due { Some(now.0) } else { None }
        };
        self.last_audit.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }
}

/// Whether the origin's response shows that it has a route for `path`. An error that any path can
/// get does not, and neither does a redirect to another spelling of the same path.
fn shows_route(response: &Response, path: &RequestPath<'_>, is_read: bool) -> bool {
    let only_respells = || {
        let location = response.headers.get_str(LOCATION)?.parse::<Uri>().ok()?;
        let with_slashes = path.encode().replace("%5C", "/");
        let respelled = RequestPath::parse(&with_slashes).ok()?;
        let target = RequestPath::parse(location.path()).ok()?;
        Some([path.as_bytes(), respelled.as_bytes()].contains(&target.as_bytes()))
    };
    match response.status.as_u16() {
        101 | 200..=299 | 401 | 403 => true,
        // Many servers refuse a write before they look at its path.
        405 => is_read,
        300..=399 => only_respells() != Some(true),
        _ => false,
    }
}
