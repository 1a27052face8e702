//! Passes a request to the folder or the deployment that its route names.

use std::collections::HashMap;
use std::sync::Arc;

use forestall_http1::name::LOCATION;
use forestall_metrics::Sample;
use forestall_site::{FilterState, RequestPath};
use http::StatusCode;
use indexmap::IndexSet;

use super::deployment::{ApplicationRequest, DeploymentRequest, Deployments};
use super::folder::{FolderFiles, ServedFolder};
use super::site::FileName;
use super::{explain, responses};
use crate::config::{self, FolderSettings};
use crate::context::Context;
use crate::edge::Edge;
use crate::error::StartError;
use crate::message::{Request, Response, Target};
use crate::route::{Files, Route, RouteEntry, RouteSearch};

/// The folders and the deployments of one configuration.
#[derive(Debug)]
pub(crate) struct FileHandlers {
    folders: Vec<Arc<ServedFolder>>,
    deployments: Arc<Deployments>,
    /// See [`config::deployment::Deployments::source_of_route`].
    source_of_route: Vec<Option<usize>>,
    are_filters_on: bool,
}

impl FileHandlers {
    /// Keeps whatever has the same settings in `previous`, with its filters and cached files.
    pub(crate) fn new(
        folders: IndexSet<FolderSettings>,
        mut deployments: config::deployment::Deployments,
        edge: &Arc<Edge>,
        previous: Option<&FileHandlers>,
    ) -> Result<FileHandlers, StartError> {
        let old_folders = previous.iter().flat_map(|previous| &previous.folders);
        let old_folders: HashMap<_, _> = old_folders.map(|old| (&old.settings, old)).collect();
        let mut served = Vec::new();
        for settings in folders {
            served.push(match old_folders.get(&settings) {
                Some(old) => Arc::clone(old),
                None => Arc::new(ServedFolder::open(settings)?),
            });
        }
        // A change to the routes alone must not unload the sites.
        let source_of_route = std::mem::take(&mut deployments.source_of_route);
        let deployments = match previous {
            Some(old) if old.deployments.settings == deployments => Arc::clone(&old.deployments),
            _ => Arc::new(Deployments::new(deployments)?),
        };
        Ok(FileHandlers {
            folders: served,
            deployments,
            source_of_route,
            are_filters_on: edge.filters,
        })
    }

    /// Answers a request whose route leads to files.
    pub(crate) async fn serve(&self, cx: &Context, source: Files, request: &Request) -> Response {
        if let Some(response) = self.serve_from_memory(cx, source, request) {
            return response;
        }
        let response = Box::pin(self.serve_rewritten(cx, source, request)).await;
        if let Some(trace) = cx.dry_run()
            && response.status == StatusCode::NOT_FOUND
        {
            explain::not_found(trace, cx.route(), request);
        }
        response
    }

    /// Tries the files that a route has before its origin. `None` if the origin must answer.
    pub(crate) async fn serve_if_found(
        &self,
        cx: &Context,
        source: Files,
        request: &Request,
    ) -> Option<Response> {
        if !request.is_read() || request.upgrade().is_some() {
            return None;
        }
        let response = match self.serve_from_memory(cx, source, request) {
            Some(response) => response,
            None => Box::pin(self.serve_rewritten(cx, source, request)).await,
        };
        if response.status != StatusCode::NOT_FOUND {
            return Some(response);
        }
        if let Some(trace) = cx.dry_run() {
            explain::passed_to_origin(trace, cx.route(), request);
        }
        None
    }

    /// `Some` if the origin of the request's route stands behind a deployment.
    #[inline]
    pub(crate) fn application<'a>(&'a self, cx: &'a Context) -> Option<ApplicationRequest<'a>> {
        let source_index = (*self.source_of_route.get(cx.route().index)?)?;
        Some(ApplicationRequest { cx, deployments: &self.deployments, source_index })
    }

    /// The fast path, which allocates nothing: a folder's hit, or its filtered 404.
    #[inline]
    fn serve_from_memory(
        &self,
        cx: &Context,
        source: Files,
        request: &Request,
    ) -> Option<Response> {
        let Files::Folder(index) = source else { return None };
        let files = FolderFiles::new(cx, &self.folders[index]);
        let Some(target) = cx.route().changed_target(request) else {
            return files.serve_from_memory(request, &request.target.normal_path().ok()?);
        };
        let mut response = files.serve_from_memory(request, &target.normal_path().ok()?)?;
        restore_location(cx.route(), request, &target, &mut response);
        Some(response)
    }

    /// The files see the request without the route's prefix, or as the route rewrites it.
    async fn serve_rewritten(&self, cx: &Context, source: Files, request: &Request) -> Response {
        let Some(target) = cx.route().changed_target(request) else {
            return self.serve_source(cx, source, request).await;
        };
        let inner = request.with_target(target);
        let mut response = self.serve_source(cx, source, &inner).await;
        restore_location(cx.route(), request, &inner.target, &mut response);
        response
    }

    async fn serve_source(&self, cx: &Context, source: Files, request: &Request) -> Response {
        let path = match request.target.normal_path() {
            Ok(path) => path,
            Err(bad) => return Response::message(StatusCode::BAD_REQUEST, bad),
        };
        match source {
            Files::Folder(index) => {
                FolderFiles::new(cx, &self.folders[index]).serve(request, &path).await
            }
            Files::Deployment(index) => {
                self.deployment_request(cx, cx.route(), index, request, &path).serve().await
            }
        }
    }

    /// The route for the file that a request would get, which may have other names than the one
    /// requested. If storage cannot say which file that is, the error is a 503.
    pub(crate) async fn route_by_file(
        &self,
        cx: &Context,
        search: RouteSearch<'_, '_>,
        entry: &RouteEntry,
        request: &Request,
    ) -> Result<usize, Box<Response>> {
        let Some(source) = entry.files else { return Ok(entry.route) };
        let router = cx.edge().router();
        let route = &router.routes[entry.route];
        match self.file_name(cx, route, source, request, &route.inner_target(request)).await {
            FileName::Found(file) => {
                let route = search.route_of_file(entry, &file);
                if let Some(trace) = cx.dry_run()
                    && route != entry.route
                {
                    explain::routed_by_file(trace, &file);
                }
                Ok(route)
            }
            FileName::None => Ok(entry.route),
            FileName::Unknown => Err(responses::storage_error().into()),
        }
    }

    /// Which file of `source` a request stands for. `target` is what the files of `route` get.
    pub(crate) async fn file_name(
        &self,
        cx: &Context,
        route: &Route,
        source: Files,
        request: &Request,
        target: &Target,
    ) -> FileName {
        let Ok(path) = target.normal_path() else { return FileName::None };
        match source {
            Files::Folder(index) => self.folders[index].file_name(cx, request, &path).await,
            Files::Deployment(index) => {
                self.deployment_request(cx, route, index, request, &path).file_name().await
            }
        }
    }

    fn deployment_request<'a>(
        &'a self,
        cx: &'a Context,
        route: &'a Route,
        source_index: usize,
        request: &'a Request,
        path: &'a RequestPath<'a>,
    ) -> DeploymentRequest<'a> {
        let deployments = &self.deployments;
        DeploymentRequest { cx, deployments, route, source_index, request, path }
    }

    pub(super) fn folder(&self, index: usize) -> &Arc<ServedFolder> {
        &self.folders[index]
    }

    /// Whether both have the same files, even if they serve them with other settings.
    pub(crate) fn are_same(&self, one: Files, other: Files) -> bool {
        match (one, other) {
            (Files::Folder(one), Files::Folder(other)) => {
                self.folders[one].has_same_root(&self.folders[other])
            }
            _ => one == other,
        }
    }

    /// Such as "the folder dist".
    pub(crate) fn describe(&self, source: Files) -> String {
        match source {
            Files::Folder(index) => format!("the folder {}", self.folders[index].name),
            Files::Deployment(index) => self.deployments.describe(index),
        }
    }

    pub(crate) fn samples(&self) -> Vec<Sample> {
        self.deployments.samples()
    }

    /// How many folders and loaded deployments have a filter that says "maybe" to everything.
    pub(crate) fn filters_unavailable(&self) -> usize {
        let lacks_filter = |served: &&Arc<ServedFolder>| {
            !self.are_filters_on || served.folder.filter_state() != FilterState::Ready
        };
        self.folders.iter().filter(lacks_filter).count() + self.deployments.filters_unavailable()
    }
}

/// The files made their redirect for `inner`, and the client must get one for its own path.
fn restore_location(route: &Route, request: &Request, inner: &Target, response: &mut Response) {
    if let Some(prefix) = &route.prefix {
        return prefix.restore_location(&mut response.headers);
    }
    if let Some(location) = response.headers.get_str(LOCATION)
        && let (Ok(own), Ok(rewritten)) = (request.target.normal_path(), inner.normal_path())
        && location.split('?').next() == Some(&rewritten.redirect(None))
        && own.has_trailing_slash() == rewritten.has_trailing_slash()
    {
        response.headers.insert(LOCATION, own.redirect(request.target.query()));
    }
}
