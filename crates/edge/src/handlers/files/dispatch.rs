//! Passes a request to the folder or the deployment that its route names.

use std::sync::Arc;

use forestall_metrics::Sample;
use forestall_site::{FilterState, RequestPath};
use http::StatusCode;

use super::deployment::{DeploymentRequest, Deployments};
use super::folder::{FolderFiles, ServedFolder};
use super::site::FileName;
use super::{explain, responses};
use crate::config::{self, FolderSettings};
use crate::context::Context;
use crate::edge::Edge;
use crate::error::StartError;
use crate::message::{Request, Response};
use crate::route::{Files, Prefix, RouteEntry, SiteRoutes};

/// The folders and the deployments of one configuration.
#[derive(Debug)]
pub(crate) struct FileHandlers {
    folders: Vec<Arc<ServedFolder>>,
    deployments: Arc<Deployments>,
    are_filters_on: bool,
}

impl FileHandlers {
    /// Keeps whatever has the same settings in `previous`, with its filters and cached files.
    pub(crate) fn new(
        folders: Vec<FolderSettings>,
        deployments: config::deployment::Deployments,
        edge: &Arc<Edge>,
        previous: Option<&FileHandlers>,
    ) -> Result<FileHandlers, StartError> {
        let mut served = Vec::new();
        for settings in folders {
            let mut old_folders = previous.iter().flat_map(|previous| &previous.folders);
            served.push(match old_folders.find(|old| old.settings == settings) {
                Some(old) => Arc::clone(old),
                None => Arc::new(ServedFolder::open(settings)?),
            });
        }
        let deployments = match previous {
            Some(old) if old.deployments.settings == deployments => Arc::clone(&old.deployments),
            _ => Arc::new(Deployments::new(deployments)?),
        };
        Ok(FileHandlers { folders: served, deployments, are_filters_on: edge.filters })
    }

    /// Answers a request whose route leads to files.
    pub(crate) async fn serve(&self, cx: &Context, source: Files, request: &Request) -> Response {
        if let Some(response) = self.serve_from_memory(cx, source, request) {
            return response;
        }
        let response = Box::pin(self.serve_under_prefix(cx, source, request)).await;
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
        if !request.is_read() || request.is_websocket {
            return None;
        }
        let response = match self.serve_from_memory(cx, source, request) {
            Some(response) => response,
            None => Box::pin(self.serve_under_prefix(cx, source, request)).await,
        };
        if response.status != StatusCode::NOT_FOUND {
            return Some(response);
        }
        if let Some(trace) = cx.dry_run() {
            explain::passed_to_origin(trace, cx.route(), request);
        }
        None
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
        let Some(prefix) = &cx.route().prefix else {
            return files.serve_from_memory(request, &request.target.normal_path().ok()?);
        };
        let target = prefix.strip(&request.target);
        let mut response = files.serve_from_memory(request, &target.normal_path().ok()?)?;
        prefix.restore_location(&mut response.headers);
        Some(response)
    }

    /// The files see the request without the route's prefix, and a redirect gets it back.
    async fn serve_under_prefix(&self, cx: &Context, source: Files, request: &Request) -> Response {
        let Some(prefix) = &cx.route().prefix else {
            return self.serve_source(cx, source, request).await;
        };
        let mut response = self.serve_source(cx, source, &strip_prefix(prefix, request)).await;
        prefix.restore_location(&mut response.headers);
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
                let route_index = cx.route_index.expect("the request has been routed");
                self.deployment_request(cx, route_index, index, request, &path).serve().await
            }
        }
    }

    /// The route for the file that a request would get, which may have other names than the one
    /// requested. If storage cannot say which file that is, the error is a 503.
    pub(crate) async fn route_by_file(
        &self,
        cx: &Context,
        site: &SiteRoutes,
        entry: &RouteEntry,
        request: &Request,
    ) -> Result<usize, Box<Response>> {
        match self.file_name(cx, entry, request).await {
            FileName::Found(file) => {
                let route = site.route_of_file(entry, &file);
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

    async fn file_name(&self, cx: &Context, entry: &RouteEntry, request: &Request) -> FileName {
        let stripped = entry.prefix.as_ref().map(|prefix| prefix.strip(&request.target));
        let Ok(path) = stripped.as_ref().unwrap_or(&request.target).normal_path() else {
            return FileName::None;
        };
        match entry.files {
            Some(Files::Folder(index)) => self.folders[index].file_name(cx, request, &path).await,
            Some(Files::Deployment(index)) => {
                self.deployment_request(cx, entry.route, index, request, &path).file_name().await
            }
            None => FileName::None,
        }
    }

    fn deployment_request<'a>(
        &'a self,
        cx: &'a Context,
        route_index: usize,
        source_index: usize,
        request: &'a Request,
        path: &'a RequestPath<'a>,
    ) -> DeploymentRequest<'a> {
        let deployments = &self.deployments;
        DeploymentRequest { cx, deployments, route_index, source_index, request, path }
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

fn strip_prefix(prefix: &Prefix, request: &Request) -> Request {
    Request { target: prefix.strip(&request.target), ..request.clone() }
}
