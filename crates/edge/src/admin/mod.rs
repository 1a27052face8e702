//! The admin port: figures, health, purges and explanations, and the client that commands use.

mod client;
mod explain;
mod purge;

use std::convert::Infallible;
use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use forestall_setup::{bearer, same_token};
use http::header::{ALLOW, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::body::Body;
use crate::edge::Edge;
use crate::metrics;
use crate::reply::Reply;
use crate::server::accept;
use crate::worker::Worker;
pub use client::{AdminError, explain, purge};
pub use explain::{Explanation, Question, Step};
pub use forestall_setup::Token;
pub use purge::PurgeOrder;

/// Where the admin port is, unless it is told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8790));

const BODY_BYTES_MAX: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
pub(crate) struct Admin {
    edge: Arc<Edge>,
    workers: Vec<Arc<Worker>>,
    /// Without one, nothing can be changed.
    token: Option<String>,
}

impl Admin {
    pub(crate) fn new(edge: Arc<Edge>, workers: Vec<Arc<Worker>>, token: Option<String>) -> Admin {
        Admin { edge, workers, token }
    }

    pub(crate) async fn serve(self, listener: TcpListener) {
        let listener = match tokio::net::TcpListener::from_std(listener) {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("cannot watch the admin port: {error}"),
        };
        let admin = Arc::new(self);
        loop {
            let ((stream, _), admin) = (accept(&listener).await, Arc::clone(&admin));
            let _ = stream.set_nodelay(true);
            let service = service_fn(move |request| Arc::clone(&admin).respond(request));
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).half_close(true);
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let reply = self.answer(request).await.unwrap_or_else(|refusal| *refusal);
        let mut response = Response::new(reply.body);
        *response.status_mut() = reply.status;
        *response.headers_mut() = reply.headers;
        Ok(response)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Box<Reply>> {
        let bad = |why: String| Box::new(Reply::refuse(StatusCode::BAD_REQUEST, why));
        let readings = || metrics::read(&self.edge, &self.workers);
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        match (request.uri().path(), is_read, request.method() == Method::POST) {
            ("/", true, _) => Ok(ok(TEXT, status_page(&readings()))),
            ("/healthz", true, _) => Ok(ok(TEXT, "ok\n".to_owned())),
            ("/metrics", true, _) => Ok(ok(OPEN_METRICS, metrics::encode(readings()))),
            ("/ids", true, _) => Ok(ok("application/json", self.edge.sets.report(&self.edge))),
            ("/purge", _, true) => {
                self.authorise(request.headers())?;
                let (count, receipt) =
                    read::<PurgeOrder>(request).await?.carry_out(&self.edge).map_err(bad)?;
                let unsure = |why| Box::new(Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, why));
                receipt.synced().await.map_err(unsure)?;
                Ok(ok("application/json", format!("{{\"accepted\":{count}}}\n")))
            }
            ("/explain", _, true) => {
                let question = read::<Question>(request).await?;
                let explanation = question.answer(&self.edge).await.map_err(bad)?;
                let json = serde_json::to_string(&explanation).expect("plain strings");
                Ok(ok("application/json", json + "\n"))
            }
            ("/" | "/healthz" | "/metrics" | "/ids", ..) => Err(wrong_method("GET, HEAD")),
            ("/purge" | "/explain", ..) => Err(wrong_method("POST")),
            _ => {
                let known = "this port has /, /healthz, /metrics, /ids, /purge and /explain";
                Err(Box::new(Reply::refuse(StatusCode::NOT_FOUND, known)))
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
    let body = timeout(PATIENCE, Limited::new(request.into_body(), BODY_BYTES_MAX).collect()).await;
    let body = body.map_err(|_| refuse(StatusCode::REQUEST_TIMEOUT, "the body stalled".into()))?;
    let too_large = "the body is cut short or larger than 1 MiB; send it in parts";
    let body =
        body.map_err(|_| refuse(StatusCode::PAYLOAD_TOO_LARGE, too_large.into()))?.to_bytes();
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))
        .map_err(|error| refuse(StatusCode::BAD_REQUEST, format!("the body's JSON: {error}")))
}

fn ok(media_type: &'static str, text: String) -> Reply {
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

fn status_page(readings: &[metrics::Reading]) -> String {
    let mut page = format!("Forestall {}\n\n", env!("CARGO_PKG_VERSION"));
    for reading in readings {
        let label = reading.label.as_ref().map(|(name, value)| format!(" ({name} {value})"));
        let _ =
            writeln!(page, "{:>14}  {}{}", reading.value, reading.help, label.unwrap_or_default());
    }
    page
}
