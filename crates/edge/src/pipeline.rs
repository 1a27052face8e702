//! The steps of every request, in order, whatever protocol brought it.
//!
//! ```text
//! limits → clean → route → access → rewrite → handler → response filters
//!                                                │
//!                files: path filter → memory → disk → storage
//!                proxy: buffer the body → id filter → memory → disk → coalesce → upstream
//! ```
//!
//! Only a route with rules has the access and rewrite steps. They are in `rules/steps.rs`.
//!
//! The path and id filters are membership tests: they answer 404 for names known not to exist.
//! Response filters are unrelated: they edit a response on its way out, as in nginx. Storage is
//! where a site's files are kept.
//!
//! Steps are async. Those that finish without suspending do not allocate. The `explain` command
//! runs the same steps as a dry run: see [`Context::dry_run`]. `downstream` logs the response once
//! it is sent.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::Method;

use crate::context::{Context, LocalRoute, Subrequests};
use crate::handlers::proxy::Proxy;
use crate::handlers::{fixed, id_filter, purge};
use crate::message::{Body, ForwardReason, Request, Response};
use crate::route::Backend;
use crate::services::Services;
use crate::upstream::Upstream;
use crate::{buffering, clean, filters, limits};

/// One worker's request handling. A reload replaces it, along with what all workers share: the
/// `Edge` (one configuration) and the `Services` (its origins, files, id sets and fetches).
pub(crate) struct Pipeline {
    pub(crate) services: Arc<Services>,
    worker: usize,
    /// One proxy for each of `services.origins`, in the same order.
    proxies: Vec<Rc<Proxy>>,
    /// One for each of the router's routes, made at its first use.
    routes: Vec<OnceCell<Rc<LocalRoute>>>,
}

/// A response that ends a request before it reaches a handler. `Err` with one means answered early,
/// not failed.
type EarlyResponse = Box<Response>;

impl Pipeline {
    /// Answers one request. Every failure becomes a response.
    pub(crate) async fn handle(
        &self,
        cx: &mut Context,
        request: &mut Request,
        body: &mut Body,
    ) -> Response {
        let is_head = request.method == Method::HEAD;
        let mut response = match self.before_handler(cx, request, body).await {
            Ok(()) if cx.route().has_rules => {
                return Box::pin(self.handle_with_rules(cx, request, body)).await;
            }
            Ok(()) => self.run_handler(cx, request, body).await,
            Err(early) => {
                self.record_site(cx, request);
                *early
            }
        };
        filters::apply(cx, &mut response, is_head);
        response
    }

    /// Checks and cleans the request, and sets its route in `cx`.
    async fn before_handler(
        &self,
        cx: &mut Context,
        request: &mut Request,
        body: &Body,
    ) -> Result<(), EarlyResponse> {
        limits::check_url(cx, request)?;
        clean::normalise(cx, request, body)?;
        // Before stripping, since a purge may name its tags in an internal header.
        if purge::is_purge(&request.method) {
            let response = Box::pin(purge::handle(cx, request)).await;
            return Err(Box::new(response));
        }
        clean::strip_global_headers(cx, request);
        if request.target.path().starts_with(forestall_tls::server::ACME_PATH) {
            Box::pin(cx.edge().tls.certificates.refresh_challenge()).await;
        }
        // The health path, ACME challenges, and the redirect to HTTPS.
        if let Some(response) = fixed::before_routes(cx, request) {
            return Err(response.into());
        }

        cx.set_route(self.choose_route(cx, request).await?);
        if !cx.route().has_rules {
            limits::check_body(cx, body)?;
            limits::check_rate(cx)?;
            clean::apply_route_rules(cx, request);
        }
        Ok(())
    }

    pub(crate) async fn run_handler(
        &self,
        cx: &Context,
        request: &mut Request,
        body: &mut Body,
    ) -> Response {
        let route = cx.route();
        let files = &self.services.files;
        let proxy = match &route.backend {
            Backend::Fixed(response) => return fixed::respond(cx, response, request),
            Backend::Files(source) => return files.serve(cx, *source, request).await,
            Backend::Origin(index) => &self.proxies[*index],
            Backend::Reroute(_) => unreachable!("the steps of `rules` have followed it"),
        };
        if let Some(source) = route.files_first
            && let Some(response) = files.serve_if_found(cx, source, request).await
        {
            return response;
        }
        if let Some(application) = files.application(cx) {
            let forward =
                async |request: &mut Request| self.forward(proxy, cx, request, body).await;
            return Box::pin(application.serve(request, forward)).await;
        }
        self.forward(proxy, cx, request, body).await
    }

    /// Answers from the cache or the origin.
    #[inline]
    async fn forward(
        &self,
        proxy: &Rc<Proxy>,
        cx: &Context,
        request: &mut Request,
        body: &mut Body,
    ) -> Response {
        if let Some(response) = fixed::apply_max_forwards(request) {
            return response;
        }
        if buffering::request::applies(cx, request, body)
            && let Err(failure) = Box::pin(buffering::request::read_whole(cx, request, body)).await
        {
            let reason =
                if request.is_read() { ForwardReason::Bypass } else { ForwardReason::Method };
            return failure.to_response(reason);
        }
        if id_filter::applies(cx.route(), request) {
            return id_filter::handle(&self.services.id_sets, proxy, cx, request, body).await;
        }
        proxy.handle(cx, request, body).await
    }

    /// Reuses the `previous` pipeline's connection pools for unchanged origins.
    pub(crate) fn new(
        services: Arc<Services>,
        worker: usize,
        previous: Option<&Pipeline>,
    ) -> Pipeline {
        let old_upstreams = previous.iter().flat_map(|previous| previous.upstreams());
        let old_upstreams: HashMap<_, _> =
            old_upstreams.map(|old| (Arc::as_ptr(&old.origin), old)).collect();
        let mut proxies = Vec::new();
        for origin in &services.origins {
            let upstream = match old_upstreams.get(&Arc::as_ptr(origin)) {
                Some(old) => Rc::clone(old),
                None => Rc::new(Upstream::new(Arc::clone(origin), worker)),
            };
            proxies.push(Rc::new(Proxy::new(upstream, Arc::clone(&services.fetches))));
        }
        let routes = vec![OnceCell::new(); services.router.routes.len()];
        Pipeline { services, worker, proxies, routes }
    }

    #[inline]
    pub(crate) fn local_route(&self, index: usize) -> Rc<LocalRoute> {
        Rc::clone(self.routes[index].get_or_init(|| self.new_local_route(index)))
    }

    #[cold]
    fn new_local_route(&self, index: usize) -> Rc<LocalRoute> {
        let router = &self.services.router;
        let route = &router.routes[index];
        Rc::new(LocalRoute {
            route: Arc::clone(route),
            site_log: Arc::clone(&router.sites[route.site].log),
            label: router.label_of(route).to_owned(),
            counters: self.services.route_metrics.counters(index, self.worker),
        })
    }

    /// A request that is answered without a route still belongs in its site's log.
    #[inline(never)]
    fn record_site(&self, cx: &Context, request: &Request) {
        if !cx.is_routed()
            && !cx.is_side_request()
            && let Some(details) = cx.telemetry().wanted_details()
            && let Ok(authority) = clean::parse_authority(request, cx.client.local)
            && let Some(site) = self.services.router.site(&authority, cx.client.local)
        {
            details.site.get_or_init(|| Arc::clone(&site.log));
        }
    }

    pub(crate) fn upstreams(&self) -> impl Iterator<Item = &Rc<Upstream>> {
        self.proxies.iter().map(|proxy| &proxy.upstream)
    }
}

impl Subrequests for Pipeline {
    fn run(
        self: Rc<Self>,
        mut cx: Context,
        mut request: Request,
        mut body: Body,
    ) -> LocalBoxFuture<'static, Response> {
        Box::pin(async move { self.handle(&mut cx, &mut request, &mut body).await })
    }
}
