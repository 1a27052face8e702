//! The path filter in front of an application: a deployment's list of routes decides which requests
//! reach the origin, and each switch starts a new cache for the origin's responses.

use std::sync::Arc;

use forestall_site::RequestPath;
use http::StatusCode;

use super::deployments::Deployments;
use super::find_site::{NoSite, find_site};
use super::handler::DeploymentRequest;
use super::previews::mark_noindex;
use super::refresh::{Refresher, Snapshot};
use super::route_audit::shows_route;
use super::site::{ActiveDeployment, Site};
use crate::context::Context;
use crate::handlers::files::site::{self, host_name};
use crate::message::{Outcome, Request, Response};
use crate::route::Files;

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
            if own.is_ok_and(|own| shows_route(&response, &own, is_read)) && active.audit.open() {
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
        self.audit.is_open() || self.live.application_may_have(path, raw_path)
    }
}
