//! The admin port: the status page, figures, purges and explanations, and the commands' client.

mod client;
mod explain;
mod explain_origin;
mod guard;
mod page;
mod purge;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_policy::Time;
use forestall_setup::{bearer, same_token};
use http::header::{ALLOW, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::Clock;
use crate::body::Body;
use crate::cache_effects::Shaping;
use crate::edge::Current;
use crate::metrics;
use crate::origin::Prober;
use crate::reply::Reply;
use crate::server::accept;
use crate::worker::Worker;
pub use client::{AdminError, cache_losses, explain, purge};
pub use explain::{Explanation, Question, Step};
pub use forestall_fleet::{Confirmations, PurgeOrder};
pub use forestall_setup::Token;
pub(crate) use guard::machine_name;
pub(crate) use purge::carry_out;
pub use purge::{Accepted, Purged};

/// Where the admin port is, unless it is told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8790));

/// The port shares its process's descriptors and memory with the visitors.
const CONNECTIONS_MAX: usize = 256;
const HEAD_BYTES_MAX: usize = 64 << 10;
const BODY_BYTES_MAX: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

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

    pub(crate) async fn serve(self, listener: TcpListener) {
        let listener = match tokio::net::TcpListener::from_std(listener) {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("cannot watch the admin port: {error}"),
        };
        let (admin, places) = (Arc::new(self), Arc::new(Semaphore::new(CONNECTIONS_MAX)));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        builder.half_close(true).max_buf_size(HEAD_BYTES_MAX);
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let ((stream, _), admin) = (accept(&listener).await, Arc::clone(&admin));
            let _ = stream.set_nodelay(true);
            // A client that reads no answer must not keep its place.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(PATIENCE));
            let service = service_fn(move |request| Arc::clone(&admin).respond(request));
            let connection = builder.serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                let _ = connection.await;
                drop(place);
            });
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let reply = self.answer(request).await.unwrap_or_else(|refusal| *refusal);
        let mut response = Response::new(reply.body);
        *response.status_mut() = reply.status;
        *response.headers_mut() = reply.headers.into_map();
        guard::shield(response.headers_mut());
        Ok(response)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Box<Reply>> {
        let refuse = |status, why: String| Box::new(Reply::refuse(status, why));
        let edge = self.current.edge();
        // A load balancer checks health under any name, and no other site has the token.
        if request.uri().path() != "/healthz" && self.authorise(request.headers()).is_err() {
            guard::check_host(request.headers(), &edge.admin_hosts)
                .map_err(|why| refuse(StatusCode::FORBIDDEN, why))?;
        }
        guard::check_site(&request).map_err(|why| refuse(StatusCode::FORBIDDEN, why))?;

        let path = request.uri().path();
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        if let Some((media_type, text)) = page::file(path) {
            return if is_read { Ok(ok(media_type, text)) } else { Err(wrong_method("GET, HEAD")) };
        }
        match (path, is_read, request.method() == Method::POST) {
            ("/healthz", true, _) => Ok(ok(TEXT, "ok\n")),
            ("/metrics", true, _) => {
                self.prober.refresh(&edge).await;
                let samples = metrics::read(&edge, &self.workers, self.started);
                Ok(ok(forestall_metrics::CONTENT_TYPE, metrics::encode(samples)))
            }
            ("/shaping", true, _) => Ok(json(&Shaping::of(&edge.routes))),
            ("/ids", true, _) => Ok(ok(JSON, edge.sets.report(&edge))),
            ("/fleet", true, _) => match &edge.fleet {
                Some(fleet) => Ok(json(&fleet.report().await)),
                None => Err(refuse(StatusCode::NOT_FOUND, "this edge has no [fleet]".into())),
            },
            ("/purge", _, true) => {
                self.authorise(request.headers())?;
                let mut order = read::<PurgeOrder>(request).await?;
                purge::widen_addresses(&mut order);
                let purged = carry_out(&order, &self.current.edge()).await?;
                let is_heard = purged.edges.as_ref().is_none_or(|edges| edges.silent.is_empty());
                let status = if is_heard { StatusCode::OK } else { StatusCode::GATEWAY_TIMEOUT };
                Ok(Reply { status, ..json(&purged) })
            }
            ("/explain", _, true) => {
                let question = read::<Question>(request).await?;
                self.prober.refresh(&edge).await;
                let explanation = question.answer(&edge).await;
                Ok(json(&explanation.map_err(|why| refuse(StatusCode::BAD_REQUEST, why))?))
            }
            ("/healthz" | "/metrics" | "/ids" | "/fleet", ..) => Err(wrong_method("GET, HEAD")),
            ("/purge" | "/explain", ..) => Err(wrong_method("POST")),
            _ => {
                let known =
                    "this port has /, /healthz, /metrics, /ids, /fleet, /purge and /explain";
                Err(refuse(StatusCode::NOT_FOUND, known.into()))
            }
        }
    }

    fn authorise(&self, headers: &HeaderMap) -> Result<(), Box<Reply>> {
        let given = headers.get(AUTHORIZATION).and_then(|value| bearer(value.as_bytes()));
        let why = match (&self.token, given) {
            (Some(ours), Some(theirs)) if same_token(ours, theirs) => return Ok(()),
            (Some(_), Some(_)) => {
                "the token is not this edge's; give both the same FORESTALL_TOKEN"
            }
            (Some(_), None) => "send the edge's token as `Authorization: Bearer TOKEN`",
            (None, _) => "the edge has no token; start it with FORESTALL_TOKEN set",
        };
        let mut reply = Reply::refuse(StatusCode::UNAUTHORIZED, why);
        reply.headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        Err(Box::new(reply))
    }
}

async fn read<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Box<Reply>> {
    let refuse = |status, why: String| Box::new(Reply::refuse(status, why));
    let mut incoming = request.into_body();
    let body = timeout(PATIENCE, read_whole(&mut incoming)).await;
    let body = body.unwrap_or(Err((StatusCode::REQUEST_TIMEOUT, "the body stalled")));
    let body = body.map_err(|(status, why)| {
        // A client that sends all before it reads would otherwise see only a reset.
        let drain = async move { while let Some(Ok(_)) = incoming.frame().await {} };
        tokio::spawn(timeout(LINGER, drain));
        refuse(status, why.to_owned())
    })?;
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))
        .map_err(|error| refuse(StatusCode::BAD_REQUEST, format!("the body's JSON: {error}")))
}

async fn read_whole(body: &mut Incoming) -> Result<Vec<u8>, (StatusCode, &'static str)> {
    let mut bytes = Vec::new();
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= BODY_BYTES_MAX as u64 {
        let Some(frame) = body.frame().await else { return Ok(bytes) };
        let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short"))?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Err((StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 1 MiB; send it in parts"))
}

fn json(value: &impl Serialize) -> Reply {
    ok(JSON, serde_json::to_string(value).expect("plain strings") + "\n")
}

fn ok(media_type: &'static str, text: impl Into<Bytes>) -> Reply {
    let headers = HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static(media_type)),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    Reply::new(StatusCode::OK, headers, Body::Full(text.into()))
}

fn wrong_method(allowed: &'static str) -> Box<Reply> {
    let mut reply = Reply::refuse(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
    reply.headers.insert(ALLOW, HeaderValue::from_static(allowed));
    Box::new(reply)
}
