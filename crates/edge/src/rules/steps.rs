//! One request's way through a route with rules.
//!
//! ```text
//! limits → access → rewrite → access → find a file → access → handler
//!    ↑                                       │                   │
//!    └── reroute, index ─────────────────────┘                   │
//!    └── X-Accel-Redirect, on_error, a rule that proxies ────────┘
//! ```

use forestall_http1::Name;
use forestall_site::ENCODED_SLASH;
use http::{Method, StatusCode};

use super::progress::Progress;
use super::reroute::{Destination, check_destination};
use super::sticky::StickyCookie;
use crate::access::AuthService;
use crate::context::Context;
use crate::handlers::files::Found;
use crate::message::{Body, Request, Response, X_ACCEL_REDIRECT, X_ROBOTS_TAG};
use crate::pipeline::Pipeline;
use crate::route::{Backend, FileSearch, Unrouted};
use crate::routing::unrouted_response;
use crate::{clean, filters};

/// What a route does with a request.
enum Next {
    Respond(Response),
    Reroute(Destination),
}

/// `Err` means answered early, not failed.
type Step<T> = Result<T, Box<Response>>;

impl Pipeline {
    /// Answers a request whose first route has been chosen, and runs the response filters.
    pub(crate) async fn handle_with_rules(
        &self,
        cx: &mut Context,
        request: &mut Request,
        body: &mut Body,
    ) -> Response {
        let is_head = request.method == Method::HEAD;
        let mut progress = Progress::default();
        let mut response = match progress.record_choice(cx, &self.site_of(cx).routes, request) {
            Ok(()) => self.follow_routes(cx, request, body, &mut progress).await,
            Err(early) => *early,
        };
        while cx.route().follows_internal_redirects && response.headers.contains(X_ACCEL_REDIRECT) {
            response =
                Box::pin(self.follow_internal_redirect(cx, request, response, &mut progress)).await;
        }
        if !cx.route().error_routes.is_empty() && response.status.as_u16() >= 400 {
            response =
                Box::pin(self.replace_error(cx, request, body, response, &mut progress)).await;
        }
        if cx.dry_run().is_some() {
            return response;
        }

        if !progress.has_error_page {
            filters::apply_error_pages(cx.route(), &mut response);
        }
        if let Some(tag) = &progress.robots_tag {
            response.headers.insert(X_ROBOTS_TAG, &tag[..]);
        }
        filters::apply_header_rules(cx, &mut response);
        filters::response_rules::apply(cx, request, &mut response);
        let Progress { clearance, vary, is_private, cookies, bandwidth, slots, .. } = progress;
        response.headers.extend(clearance.cookies.iter().chain(cookies.iter()));
        filters::sharing::add_vary(&mut response.headers, &vary);
        if is_private || clearance.is_private {
            filters::sharing::make_private(&mut response.headers);
        }
        if let Some(bandwidth) = bandwidth.or(cx.route().bandwidth)
            && !response.body.is_empty()
        {
            response.body = filters::bandwidth::limit(response.body, bandwidth);
        }
        let is_tunnel = matches!(response.body, Body::Tunnel(_));
        if !slots.is_empty() && (is_tunnel || !response.body.is_empty()) {
            response.body = response.body.holding(slots);
        }
        filters::finish(cx, &mut response, is_head);
        response
    }

    /// Runs the request's route, and each route that it is rerouted to, until one answers.
    pub(super) async fn follow_routes(
        &self,
        cx: &mut Context,
        request: &mut Request,
        body: &mut Body,
        progress: &mut Progress,
    ) -> Response {
        loop {
            let rerouted = match self.run_route(cx, request, body, progress).await {
                Ok(Next::Respond(response)) => return response,
                Ok(Next::Reroute(to)) => {
                    let from = cx.route_handle();
                    let rerouted = self.reroute(cx, request, to, progress).await;
                    match &from.backend {
                        Backend::Reroute(reroute) => {
                            rerouted.and_then(|()| check_destination(reroute, cx, request))
                        }
                        _ => rerouted,
                    }
                }
                Err(early) => Err(early),
            };
            if let Err(early) = rerouted {
                return *early;
            }
        }
    }

    async fn run_route(
        &self,
        cx: &Context,
        request: &mut Request,
        body: &mut Body,
        progress: &mut Progress,
    ) -> Step<Next> {
        let route = cx.route();
        if route.is_internal {
            check_internal(cx, request)?;
        }
        if !request.annotations().is_for_auth {
            progress.check_limits(cx, body)?;
        }
        progress.vary.extend_from_slice(&route.vary);
        self.guard_request(cx, request, progress).await?;
        if let Some(user) = &request.annotations().user
            && let Some(details) = cx.telemetry().wanted_details()
        {
            details.user.get_or_init(|| user.clone());
        }
        if route.rewrite.is_some() || route.prefix.is_some() {
            rewrite(cx, request)?;
            Box::pin(self.guard_rewritten(cx, request, progress)).await?;
        }

        if let Some(search) = &route.search
            && let Some(next) = self.find_file(cx, search, request, progress).await?
        {
            return Ok(next);
        }
        if let Some(source) = route.files()
            && route.search.as_ref().is_none_or(|search| search.keeps_folder_rules)
        {
            self.guard_file_aliases(cx, source, request, progress).await?;
        }
        if let Backend::Reroute(reroute) = &route.backend {
            if let Some(source) = route.files_first
                && let Some(response) =
                    self.services.files.serve_if_found(cx, source, request).await
            {
                return self.after_files(cx, response, request, progress).await;
            }
            return Ok(Next::Reroute(Destination::of(reroute, cx, request)?));
        }
        if route.is_cgi {
            check_cgi_path(request)?;
        }

        let kept = if route.keeps_request { Some(request.clone()) } else { None };
        prepare_for_handler(cx, request, progress);
        let sticky = route.sticky_cookie.as_deref().map(|name| StickyCookie::take(name, request));
        progress.was_sent |= matches!(route.backend, Backend::Origin(_));
        let response = self.run_handler(cx, request, body).await;
        if let Some(sticky) = sticky {
            sticky.renew(cx, &mut progress.cookies);
        }
        if let Some(kept) = kept {
            *request = kept;
        }
        if route.files().is_some() {
            return self.after_files(cx, response, request, progress).await;
        }
        Ok(Next::Respond(response))
    }

    /// Does what a line of `_redirects` has left to do: to proxy, or to check its file's access rules.
    async fn after_files(
        &self,
        cx: &Context,
        mut response: Response,
        request: &mut Request,
        progress: &mut Progress,
    ) -> Step<Next> {
        if let Some(destination) = self.proxy_destination(cx, &mut response) {
            progress.robots_tag = response.headers.get(X_ROBOTS_TAG).map(Box::from);
            return Ok(Next::Reroute(destination));
        }
        self.guard_rule_target(cx, &mut response, request, progress).await?;
        Ok(Next::Respond(response))
    }

    /// Runs a route's `try_files`, `index`, `listing` and `php`. `None` if its origin, its reroute
    /// or the usual serving of a folder comes next.
    async fn find_file(
        &self,
        cx: &Context,
        search: &FileSearch,
        request: &mut Request,
        progress: &mut Progress,
    ) -> Step<Option<Next>> {
        let files = &self.services.files;
        let found = files.search(cx, search, request).await?;
        if let Some(name) = found.name() {
            let is_front_controller = matches!(found, Found::FrontController(_));
            self.guard_found_file(cx, name, is_front_controller, request, progress).await?;
        }
        let falls_through = match cx.route().backend {
            Backend::Origin(_) => search.php.is_none(),
            Backend::Reroute(_) => true,
            Backend::Files(_) => search.keeps_folder_rules && request.is_read(),
            Backend::Fixed(_) => false,
        };
        Ok(match found {
            Found::Script(script) | Found::FrontController(script) => {
                request.annotate().script = Some(script);
                None
            }
            Found::Index(target) => Some(Next::Reroute(Destination::to(target))),
            Found::Nothing if falls_through => None,
            found => {
                let response = Box::pin(files.respond(cx, search, found, request)).await;
                Some(self.after_files(cx, response, request, progress).await?)
            }
        })
    }
}

impl AuthService for Pipeline {
    async fn ask(&self, cx: &Context, route_name: Option<&str>, mut request: Request) -> Response {
        let mut cx = cx.detached();
        let routes =
            self.site_of(&cx).list(route_name).expect("the configuration has been checked");
        match self.choose_among(routes, &cx, &request).await {
            Ok(route) => cx.set_route(route),
            Err(early) => return *early,
        }
        let mut progress = Progress::default();
        let mut body = Body::EMPTY;
        Box::pin(self.follow_routes(&mut cx, &mut request, &mut body, &mut progress)).await
    }
}

/// An `internal` route takes only rerouted requests, and only by its own spelling of their path.
fn check_internal(cx: &Context, request: &Request) -> Step<()> {
    let matches = request.target.decoded_path().is_ok_and(|path| cx.route().path.matches(&path));
    if request.annotations().is_rerouted && matches {
        return Ok(());
    }
    let response = unrouted_response(cx, request, Unrouted::NoMatch);
    if let Some(trace) = cx.dry_run() {
        trace.set_verdict("A 404: only a reroute or X-Accel-Redirect reaches an `internal` route.");
    }
    Err(response.into())
}

fn rewrite(cx: &Context, request: &mut Request) -> Step<()> {
    let Some(template) = &cx.route().rewrite else { return Ok(()) };
    let target = template.render_target(&cx.inputs(request));
    let target = target.map_err(|why| Response::message(StatusCode::BAD_REQUEST, why))?;
    if let Some(trace) = cx.dry_run() {
        trace.step("sent on as", &target);
    }
    request.annotate().rewritten = Some(target);
    Ok(())
}

/// CGI decodes `%2F`, so `..%2F` in a script's name would lead out of its folder.
fn check_cgi_path(request: &Request) -> Step<()> {
    let path = request.target.decoded_path().unwrap_or_default();
    if path.split(|&byte| byte == b'/' || byte == ENCODED_SLASH).any(|segment| segment == b"..") {
        let why = "the path has `..` beside an encoded slash";
        return Err(Response::message(StatusCode::BAD_REQUEST, why).into());
    }
    Ok(())
}

/// Leaves the request as the cache and the origin must see it.
fn prepare_for_handler(cx: &Context, request: &mut Request, progress: &Progress) {
    progress.clearance.hide_password(request);
    clean::apply_route_rules(cx, request);
    for (name, template) in &cx.route().identity_headers {
        let name = Name::parse(name.as_bytes()).expect("the configuration has been checked");
        let value = template.render(&cx.inputs(request));
        request.headers.set_or_remove(name, &value);
    }
}
