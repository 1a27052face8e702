//! One request's context.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use forestall_http1::Headers;
use forestall_policy::Time;
use futures_util::future::LocalBoxFuture;
use http::StatusCode;

use super::client::Client;
use super::interim::InterimQueue;
use super::local_route::LocalRoute;
use super::telemetry::Telemetry;
use super::trace::Trace;
use crate::edge::Edge;
use crate::message::{Body, MissReason, Request, RequestId, Response};
use crate::metrics::{Counter, Limit};
use crate::route::{Backend, Inputs, RequestInfo, Route, Trust};

/// How deep subrequests may nest. A route that leads to itself ends here.
const SUBREQUEST_DEPTH_MAX: u8 = 8;

/// Who asks, under which configuration, and by which route. A clone is cheap.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) client: Rc<Client>,
    /// The request's route, once that has been chosen. It does not keep the other routes alive.
    route: Option<Rc<LocalRoute>>,
    pipeline: Rc<dyn Subrequests>,
    /// Where 1xx responses go, if the client can take them.
    interim: Option<Rc<InterimQueue>>,
    trace: Option<Rc<Trace>>,
    telemetry: Rc<Telemetry>,
    /// It is sent with this id, and not with that of the client's request.
    own_id: Option<Rc<RequestId>>,
    is_side_request: bool,
    /// 0 for a client's own request, 1 for a subrequest of that, and so on.
    depth: u8,
}

/// Lets a handler run a subrequest without depending on `Pipeline`.
pub(crate) trait Subrequests {
    fn run(
        self: Rc<Self>,
        cx: Context,
        request: Request,
        body: Body,
    ) -> LocalBoxFuture<'static, Response>;
}

impl Context {
    /// For a request of the edge's own, which nothing logs or counts.
    pub(crate) fn new(
        client: Rc<Client>,
        pipeline: Rc<dyn Subrequests>,
        interim: Option<Rc<InterimQueue>>,
    ) -> Context {
        Context::for_client(client, pipeline, interim, Rc::default())
    }

    #[inline]
    pub(crate) fn for_client(
        client: Rc<Client>,
        pipeline: Rc<dyn Subrequests>,
        interim: Option<Rc<InterimQueue>>,
        telemetry: Rc<Telemetry>,
    ) -> Context {
        Context {
            client,
            route: None,
            pipeline,
            interim,
            trace: None,
            telemetry,
            own_id: None,
            is_side_request: false,
            depth: 0,
        }
    }

    /// Makes this a dry run. See [`Self::dry_run`].
    pub(crate) fn with_trace(self, trace: Rc<Trace>) -> Context {
        Context { trace: Some(trace), ..self }
    }

    /// The same context for work that no client waits for, such as a background fetch.
    pub(crate) fn detached(&self) -> Context {
        Context { interim: None, is_side_request: true, ..self.clone() }
    }

    /// Makes a detached context's request to the origin count as the client's own, since the client
    /// waits for its response.
    pub(crate) fn log_as_clients_own(&mut self) {
        self.is_side_request = false;
    }

    /// Whether this is a background fetch, a subrequest or the like. It is in the trace of the
    /// client's request, but adds nothing to its log line.
    #[inline]
    pub(crate) fn is_side_request(&self) -> bool {
        self.is_side_request
    }

    #[inline]
    pub(crate) fn telemetry(&self) -> &Rc<Telemetry> {
        &self.telemetry
    }

    pub(crate) fn request_id(&self) -> &RequestId {
        self.own_id.as_deref().unwrap_or(&self.telemetry.id)
    }

    /// Gives the request an id that no other has.
    pub(crate) fn renew_request_id(&mut self) {
        self.own_id = Some(Rc::default());
    }

    /// Records why the request is no hit. A later step may know better.
    pub(crate) fn set_miss_reason(&self, reason: impl Into<MissReason>) {
        if !self.is_side_request {
            self.telemetry.miss_reason.set(Some(reason.into()));
        }
    }

    /// The configuration that this request runs under. It also dereferences to the state that
    /// outlives a reload, such as the cache.
    #[inline]
    pub(crate) fn edge(&self) -> &Arc<Edge> {
        &self.client.edge
    }

    /// The request's route. Panics if called before routing.
    #[inline]
    pub(crate) fn route(&self) -> &Route {
        self.route.as_deref().expect("the request has been routed")
    }

    /// The same, for keeping while the route changes.
    pub(crate) fn route_handle(&self) -> Rc<LocalRoute> {
        self.route.clone().expect("the request has been routed")
    }

    #[inline]
    pub(crate) fn set_route(&mut self, route: Rc<LocalRoute>) {
        if !self.is_side_request {
            self.telemetry.route.replace(Some(Rc::clone(&route)));
        }
        self.route = Some(route);
    }

    #[inline]
    pub(crate) fn is_routed(&self) -> bool {
        self.route.is_some()
    }

    /// Whether the response goes from an origin to a child edge, which caches it.
    pub(crate) fn is_for_child_cache(&self) -> bool {
        self.client.trust == Trust::Child && matches!(self.route().backend, Backend::Origin(_))
    }

    /// What conditions test.
    #[inline]
    pub(crate) fn info<'a>(&'a self, request: &'a Request) -> RequestInfo<'a> {
        let client = &self.client;
        RequestInfo {
            request,
            client: client.address,
            client_text: &client.address_text,
            local: client.local,
        }
    }

    /// What placeholders are filled from.
    pub(crate) fn inputs<'a>(&'a self, request: &'a Request) -> Inputs<'a> {
        Inputs {
            info: self.info(request),
            now: self.now(),
            outcome: None,
            request_id: Some(self.request_id()),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.edge().clock.now()
    }

    #[inline]
    pub(crate) fn count(&self, counter: Counter) {
        self.client.worker.counters.count(counter);
    }

    /// Counts that this client has reached a limit.
    pub(crate) fn count_limit(&self, limit: Limit) {
        if self.trace.is_none() {
            self.edge().limit_counts.count(limit);
        }
    }

    /// Present in a dry run, which `explain` makes. Each step then records what it finds, and stops
    /// before it would ask an origin or change anything.
    #[inline]
    pub(crate) fn dry_run(&self) -> Option<&Trace> {
        self.trace.as_deref()
    }

    /// Runs another request through the whole pipeline, on behalf of the same client. It is routed
    /// by itself, and is not logged or rate-limited.
    pub(crate) async fn subrequest(&self, request: Request, body: Body) -> Response {
        if self.depth == SUBREQUEST_DEPTH_MAX {
            let why = format!("subrequests are nested more than {SUBREQUEST_DEPTH_MAX} deep");
            return Response::message(StatusCode::LOOP_DETECTED, why);
        }
        let inner = Context { route: None, depth: self.depth + 1, ..self.detached() };
        Rc::clone(&self.pipeline).run(inner, request, body).await
    }

    #[inline]
    pub(crate) fn is_subrequest(&self) -> bool {
        self.depth > 0
    }

    /// Passes an origin's 1xx response on to the client, stripped as the final one will be.
    pub(crate) fn send_interim(&self, status: StatusCode, mut headers: Headers) {
        if let Some(queue) = &self.interim {
            self.route().response_strip_for(self.client.trust).strip_headers(&mut headers);
            queue.push(status, headers);
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("route", &self.route.as_ref().map(|route| &route.name))
            .finish_non_exhaustive()
    }
}
