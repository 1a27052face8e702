//! The admin port's server. It runs on the control thread, with hyper.

use std::convert::Infallible;
use std::fmt::Display;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_cache::Clock;
use forestall_fleet::PurgeOrder;
use forestall_http1::Headers;
use forestall_http1::name::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use forestall_policy::Time;
use forestall_setup::{bearer, same_token};
use futures_util::StreamExt;
use http::header::{AUTHORIZATION, CONNECTION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::explain::Question;
use super::json::read_json;
use super::protocol::{JSON, TIMEOUT};
use super::{guard, metrics, page, rankings, tail};
use crate::cache_effects::Shaping;
use crate::downstream::accept_with_retry;
use crate::message::{Body, PLAIN_TEXT, Response};
use crate::purge;
use crate::services::{Current, Services};
use crate::tail::{Subscription, TailFilter, WATCHERS_MAX};
use crate::upstream::Prober;
use crate::worker::Worker;

/// The port shares its process's descriptors and memory with the visitors.
const CONNECTIONS_MAX: usize = 256;
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const HEAD_BYTES_MAX: usize = 64 << 10;

type AdminRequest = http::Request<Incoming>;
/// A response, or an error response that ends the request early.
type AdminResult<T = Response> = Result<T, Box<Response>>;
type AdminBody = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Debug)]
pub(crate) struct Admin {
    current: Arc<Current>,
    workers: Vec<Arc<Worker>>,
    /// Without one, nothing can be changed.
    token: Option<String>,
    started: Time,
    prober: Prober,
}

impl Admin {
    pub(crate) fn new(
        current: Arc<Current>,
        workers: Vec<Arc<Worker>>,
        token: Option<String>,
    ) -> Admin {
        Admin { current, workers, token, started: Clock::default().now(), prober: Prober::new() }
    }

    /// Serves until it is dropped. Its connections then close after the request under way, so that
    /// their clients find the process that has taken over. It spawns local tasks.
    pub(crate) async fn serve(self, listener: TcpListener) {
        let listener = match tokio::net::TcpListener::from_std(listener) {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("cannot watch the admin port: {error}"),
        };
        let admin = Rc::new(self);
        let (_serving, serving) = watch::channel(());
        let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
        builder.half_close(true).max_buf_size(HEAD_BYTES_MAX);

        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            let (stream, _) = accept_with_retry(&listener).await;
            let _ = stream.set_nodelay(true);
            // A client that never reads its response must not keep its permit.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(TIMEOUT));
            let admin = Rc::clone(&admin);
            let mut ended = serving.clone();
            let serving = serving.clone();
            let service =
                service_fn(move |request| Rc::clone(&admin).respond(request, serving.clone()));
            let connection = builder.serve_connection(TokioIo::new(stream), service);
            tokio::task::spawn_local(async move {
                let mut connection = std::pin::pin!(connection);
                // A request may be on its way, and would be lost if the connection closed at once.
                let has_been_idle = async {
                    _ = ended.changed().await;
                    tokio::time::sleep(LAST_REQUEST_TIMEOUT).await;
                };
                tokio::select! {
                    _ = connection.as_mut() => {}
                    () = has_been_idle => {
                        connection.as_mut().graceful_shutdown();
                        let _ = connection.await;
                    }
                }
                drop(permit);
            });
        }
    }

    async fn respond(
        self: Rc<Self>,
        request: AdminRequest,
        serving: watch::Receiver<()>,
    ) -> Result<http::Response<AdminBody>, Infallible> {
        let _under_way = self.current.load().edge.lifecycle.begin_admin_request();
        let result = match self.check_caller(&request) {
            Err(refusal) => Err(refusal),
            Ok(()) if request.uri().path() == "/tail" => self.subscribe(&request).map(|it| {
                let frames = tail::lines(it, serving.clone()).map(|lines| Ok(Frame::data(lines)));
                to_hyper(&ok(tail::JSON_LINES, ""))
                    .map(|_| BodyExt::boxed_unsync(StreamBody::new(frames)))
            }),
            Ok(()) => self.handle(request).await.map(|response| to_hyper(&response)),
        };
        let mut response = result.unwrap_or_else(|error| to_hyper(&error));
        guard::add_security_headers(response.headers_mut());
        if serving.has_changed().is_err() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    fn check_caller(&self, request: &AdminRequest) -> AdminResult<()> {
        // A load balancer checks health under any name, and no other site has the token.
        if request.uri().path() != "/healthz" && self.authorise(request.headers()).is_err() {
            guard::check_host(request.headers(), &self.current.load().edge.admin_hosts)
                .map_err(|why| error(StatusCode::FORBIDDEN, why))?;
        }
        guard::check_same_site(request).map_err(|why| error(StatusCode::FORBIDDEN, why))
    }

    fn subscribe(&self, request: &AdminRequest) -> AdminResult<Subscription> {
        if request.method() != Method::GET {
            return Err(wrong_method("GET"));
        }
        self.authorise(request.headers())?;
        let query = request.uri().query().unwrap_or_default();
        let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let filter = TailFilter::new(&pairs).map_err(|why| error(StatusCode::BAD_REQUEST, why))?;
        self.current.load().edge.tail.subscribe(filter, self.workers.len()).ok_or_else(|| {
            let why = format!("{WATCHERS_MAX} are watching already; stop one of them");
            error(StatusCode::TOO_MANY_REQUESTS, why)
        })
    }

    async fn handle(&self, request: AdminRequest) -> AdminResult {
        let services = self.current.load();
        let edge = &services.edge;
        let path = request.uri().path();
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let is_post = request.method() == Method::POST;
        if let Some((media_type, text)) = page::file(path) {
            return if is_read { Ok(ok(media_type, text)) } else { Err(wrong_method("GET, HEAD")) };
        }
        match path {
            "/healthz" if is_read => {
                let (status, text) = edge.lifecycle.health();
                let mut response = ok(PLAIN_TEXT, text);
                response.status = status;
                Ok(response)
            }
            "/metrics" if is_read => {
                self.probe_origins(&services).await;
                let text = metrics::render(&services, &self.workers, self.started);
                Ok(ok(forestall_metrics::CONTENT_TYPE, text))
            }
            "/shaping" if is_read => Ok(json(&Shaping::of(&services.router.routes))),
            "/ids" if is_read => Ok(ok(JSON, services.id_sets.report(edge))),
            "/fleet" if is_read => match &edge.fleet {
                Some(fleet) => Ok(json(&fleet.report().await)),
                None => Err(error(StatusCode::NOT_FOUND, "this edge has no [fleet]")),
            },
            "/misses" if is_read => Ok(json(&rankings::miss_reasons(&self.workers))),
            "/costs" if is_read => {
                self.authorise(request.headers())?;
                Ok(json(&rankings::costly_urls(&self.workers, edge)))
            }
            "/purge" if is_post => self.purge(request).await,
            "/explain" if is_post => self.explain(services, request).await,
            "/healthz" | "/metrics" | "/ids" | "/fleet" | "/misses" | "/costs" => {
                Err(wrong_method("GET, HEAD"))
            }
            "/purge" | "/explain" => Err(wrong_method("POST")),
            _ => {
                let why = "this port has /, /healthz, /metrics, /ids, /fleet, /tail, /misses, /costs, \
                           /purge and /explain";
                Err(error(StatusCode::NOT_FOUND, why))
            }
        }
    }

    async fn purge(&self, request: AdminRequest) -> AdminResult {
        self.authorise(request.headers())?;
        let mut order: PurgeOrder = read_json(request.into_body()).await?;
        purge::widen_addresses(&mut order);
        // Loaded again, since a reload may have changed the routes while the body arrived.
        let edge = Arc::clone(&self.current.load().edge);
        let purged = purge::execute(&order, &edge).await.map_err(|error| error.to_response())?;
        let mut response = json(&purged);
        if purged.edges.is_some_and(|edges| !edges.silent.is_empty()) {
            response.status = StatusCode::GATEWAY_TIMEOUT;
        }
        Ok(response)
    }

    async fn explain(&self, services: Arc<Services>, request: AdminRequest) -> AdminResult {
        let question: Question = read_json(request.into_body()).await?;
        self.probe_origins(&services).await;
        match question.explain(services).await {
            Ok(explanation) => Ok(json(&explanation)),
            Err(why) => Err(error(StatusCode::BAD_REQUEST, why)),
        }
    }

    async fn probe_origins(&self, services: &Services) {
        self.prober.refresh(&services.origins, services.edge.clock.now()).await;
    }

    fn authorise(&self, headers: &HeaderMap) -> Result<(), Box<Response>> {
        let given = headers.get(AUTHORIZATION).and_then(|value| bearer(value.as_bytes()));
        let why = match (&self.token, given) {
            (Some(ours), Some(theirs)) if same_token(ours, theirs) => return Ok(()),
            (Some(_), Some(_)) => {
                "the token is not this edge's; give both the same FORESTALL_TOKEN"
            }
            (Some(_), None) => "send the edge's token as `Authorization: Bearer TOKEN`",
            (None, _) => "the edge has no token; start it with FORESTALL_TOKEN set",
        };
        let mut response = error(StatusCode::UNAUTHORIZED, why);
        response.headers.insert("www-authenticate", "Bearer");
        Err(response)
    }
}

fn json(value: &impl Serialize) -> Response {
    ok(JSON, serde_json::to_string(value).expect("our own types can be serialised") + "\n")
}

fn ok(media_type: &'static str, text: impl Into<Bytes>) -> Response {
    let headers = Headers::from_iter([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-store")]);
    Response::new(StatusCode::OK, headers, Body::Full(text.into()))
}

fn error(status: StatusCode, why: impl Display) -> Box<Response> {
    Box::new(Response::message(status, why))
}

fn wrong_method(allowed: &'static str) -> Box<Response> {
    let mut response = error(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
    response.headers.insert(ALLOW, allowed);
    response
}

/// The body must be in memory.
fn to_hyper(response: &Response) -> http::Response<AdminBody> {
    let mut converted = http::Response::new(Full::new(response.text()).boxed_unsync());
    *converted.status_mut() = response.status;
    for (name, value) in response.headers.iter() {
        let value = HeaderValue::from_bytes(value).expect("`Headers` holds no control characters");
        converted.headers_mut().append(name.to_header_name(), value);
    }
    converted
}
