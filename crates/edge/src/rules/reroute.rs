//! Routes a request again: for a `reroute`, an index page, `X-Accel-Redirect` or `on_error`.

use forestall_http1::name::{
    ACCEPT_RANGES, ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, EXPIRES,
    LAST_MODIFIED, SET_COOKIE,
};
use forestall_http1::{Headers, KnownNames, Name};
use forestall_policy::update::remove_conditional_and_range_headers;
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::progress::Progress;
use crate::context::Context;
use crate::message::{Body, ForwardReason, Outcome, Request, Response, Target, X_ACCEL_REDIRECT};
use crate::pipeline::Pipeline;
use crate::route::{Bandwidth, Reroute, Unrouted, may_have_dot_dot, split_route_name};
use crate::routing::unrouted_response;
use crate::throttle::Throttle;
use crate::upstream::Failure;

/// As in nginx. Routes that lead to each other end here.
const REROUTES_MAX: usize = 10;
/// Applications put a file's name in `X-Accel-Redirect` as it is.
const NOT_IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'#');
/// The headers that the client gets from a response with `X-Accel-Redirect`.
const KEPT_FROM_ORIGIN: [Name<'static>; 7] = [
    CACHE_CONTROL,
    Name::from_static("content-disposition"),
    Name::from_static("content-security-policy"),
    CONTENT_TYPE,
    EXPIRES,
    SET_COOKIE,
    Name::from_static("x-content-type-options"),
];
/// The headers that an error keeps when another route supplies its body.
const KEPT_FROM_ERROR: [Name<'static>; 3] =
    [ALLOW, Name::from_static("retry-after"), Name::from_static("www-authenticate")];

/// Where a request goes next.
#[derive(Debug)]
pub(super) struct Destination {
    route_name: Option<String>,
    target: Option<Target>,
    /// What the new route's origin gets, in place of the request's target.
    rewritten: Option<Target>,
}

impl Destination {
    pub(super) fn to(target: Target) -> Destination {
        Destination { route_name: None, target: Some(target), rewritten: None }
    }

    pub(super) fn of_proxy_rule(route_name: String, rewritten: Target) -> Destination {
        Destination { route_name: Some(route_name), target: None, rewritten: Some(rewritten) }
    }

    pub(super) fn of(
        reroute: &Reroute,
        cx: &Context,
        request: &Request,
    ) -> Result<Destination, Box<Response>> {
        let target = reroute.target.as_ref().map(|it| it.render_target(&cx.inputs(request)));
        let target =
            target.transpose().map_err(|why| Response::message(StatusCode::BAD_REQUEST, why))?;
        Ok(Destination { route_name: reroute.name.clone(), target, rewritten: None })
    }

    /// `None` unless the header's value is a path without `..`, or the name of a route.
    fn of_internal_redirect(value: &[u8]) -> Option<Destination> {
        let text = percent_encode(value, NOT_IN_TARGET).to_string();
        let (name, rest) = split_route_name(&text);
        let mut target = None;
        if name.is_none() || !rest.is_empty() {
            let new = Target::new(rest);
            if !rest.starts_with('/') || new.normal_path().is_err() || may_have_dot_dot(new.path())
            {
                return None;
            }
            target = Some(new);
        }
        Some(Destination { route_name: name.map(str::to_owned), target, rewritten: None })
    }
}

impl Pipeline {
    /// Gives the request its new target, and `cx` its new route.
    pub(super) async fn reroute(
        &self,
        cx: &mut Context,
        request: &mut Request,
        destination: Destination,
        progress: &mut Progress,
    ) -> Result<(), Box<Response>> {
        static LOG: Throttle = Throttle::new();
        progress.reroutes += 1;
        if progress.reroutes > REROUTES_MAX {
            let why = format!("the request was rerouted more than {REROUTES_MAX} times");
            if LOG.allows() {
                tracing::warn!("{}: {why}; these routes lead to each other", cx.route().name);
            }
            return Err(Response::message(StatusCode::INTERNAL_SERVER_ERROR, why).into());
        }
        let Some(routes) = self.site_of(cx).list(destination.route_name.as_deref()) else {
            return Err(Failure::InternalRedirect.to_response(ForwardReason::Bypass).into());
        };
        if let Some(target) = destination.target {
            if let Some(trace) = cx.dry_run() {
                trace.step("rerouted to", &target);
            }
            let before = std::mem::replace(&mut request.target, target);
            request.annotate().client_target.get_or_insert(before);
        }
        let annotations = request.annotate();
        annotations.is_rerouted = true;
        annotations.rewritten = destination.rewritten;
        annotations.script = None;
        progress.record_choice(cx, routes, request)?;
        cx.set_route(Box::pin(self.choose_among(routes, cx, request)).await?);
        Ok(())
    }

    /// Replaces an origin's response that has `X-Accel-Redirect` with that of an `internal` route.
    pub(super) async fn follow_internal_redirect(
        &self,
        cx: &mut Context,
        request: &mut Request,
        from_origin: Response,
        progress: &mut Progress,
    ) -> Response {
        static LOG: Throttle = Throttle::new();
        let headers = from_origin.headers;
        let value = headers.get(X_ACCEL_REDIRECT).unwrap_or_default();
        let first_route = cx.route_handle();
        become_read(request);
        let destination = Destination::of_internal_redirect(value);
        let is_named = destination.as_ref().is_some_and(|it| it.route_name.is_some());
        let mut is_routed = false;
        if let Some(destination) = destination {
            is_routed = self.reroute(cx, request, destination, progress).await.is_ok();
        }
        if !is_routed || !(is_named || cx.route().is_internal) {
            if LOG.allows() {
                let value = value.escape_ascii();
                tracing::warn!("X-Accel-Redirect names {value}, which no `internal` route has");
            }
            cx.set_route(first_route);
            return Failure::InternalRedirect.to_response(ForwardReason::Bypass);
        }
        // Many URLs may lead to one file, and should share its cache entry.
        request.annotate().client_target = None;
        let mut response = self.follow_routes(cx, request, &mut { Body::EMPTY }, progress).await;

        // The origin decided on this request, so its file is not for everyone unless it says so.
        progress.is_private |= !headers.contains(CACHE_CONTROL);
        let is_file = response.status.as_u16() < 400;
        let is_multipart = response.status == StatusCode::PARTIAL_CONTENT
            && !response.headers.contains("content-range");
        for name in KEPT_FROM_ORIGIN {
            let is_kept = name == SET_COOKIE || is_file && !(is_multipart && name == CONTENT_TYPE);
            if is_kept {
                copy_header(&headers, name, &mut response.headers);
            }
        }
        let rate = headers.get_str("x-accel-limit-rate").and_then(|rate| rate.parse().ok());
        if let Some(bytes_per_second @ 1..) = rate {
            progress.bandwidth = Some(Bandwidth { bytes_per_second, after_bytes: 0 });
        }
        response
    }

    /// Applies the route's `on_error`. If the other route fails too, the client gets the first error.
    pub(super) async fn replace_error(
        &self,
        cx: &mut Context,
        request: &mut Request,
        body: &mut Body,
        error: Response,
        progress: &mut Progress,
    ) -> Response {
        let route = cx.route_handle();
        let rule = route.error_routes.iter().find(|rule| rule.statuses.covers(error.status));
        let Some(rule) = rule.filter(|_| route.replaces(&error)) else { return error };
        let Ok(destination) = Destination::of(&rule.reroute, cx, request) else { return error };
        // A named route gets the request as it is, if no origin has had it yet.
        if rule.keeps_status || destination.route_name.is_none() || progress.was_sent {
            become_read(request);
            *body = Body::EMPTY;
        }
        if rule.keeps_status {
            remove_conditional_and_range_headers(&mut request.headers);
        }
        let rerouted = self.reroute(cx, request, destination, progress).await;
        let mut response =
            match rerouted.and_then(|()| check_destination(&rule.reroute, cx, request)) {
                Ok(()) => self.follow_routes(cx, request, body, progress).await,
                Err(early) => *early,
            };
        let has_failed = response.status.as_u16() >= 400 && cx.route().is_own_response(&response);
        if rule.keeps_status && has_failed || response.headers.contains(X_ACCEL_REDIRECT) {
            cx.set_route(route);
            return error;
        }
        if rule.keeps_status && response.status.is_success() {
            response.status = error.status;
            response.headers.remove_known(
                const { KnownNames::of(&[ACCEPT_RANGES, ETAG, EXPIRES, LAST_MODIFIED]) },
            );
            response.headers.insert(CACHE_CONTROL, "no-store");
            for name in KEPT_FROM_ERROR {
                copy_header(&error.headers, name, &mut response.headers);
            }
            progress.has_error_page = true;
            // The log should show what failed.
            if !matches!(response.outcome, Outcome::Forwarded(_)) {
                response.outcome = error.outcome;
            }
        }
        response
    }
}

/// A reroute that leaves the path to the client does not open an `internal` route.
pub(super) fn check_destination(
    reroute: &Reroute,
    cx: &Context,
    request: &Request,
) -> Result<(), Box<Response>> {
    let route = cx.route();
    if route.is_internal && reroute.target.as_ref().is_some_and(|it| route.is_closed_to(it)) {
        return Err(unrouted_response(cx, request, Unrouted::NoMatch).into());
    }
    Ok(())
}

/// Turns the request into a `GET` with no body, unless it is a `HEAD`.
fn become_read(request: &mut Request) {
    if request.method != Method::HEAD {
        request.method = Method::GET;
    }
    request.headers.remove_known(const { KnownNames::of(&[CONTENT_LENGTH, CONTENT_TYPE]) });
    request.expects_continue = false;
    request.annotate().upgrade = None;
}

fn copy_header(from: &Headers, name: Name<'_>, to: &mut Headers) {
    if from.contains(name) {
        if name != SET_COOKIE {
            to.remove(name);
        }
        to.extend(from.get_all(name).map(|value| (name, value)));
    }
}
