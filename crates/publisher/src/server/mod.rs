//! The publisher's HTTP server: connections, authorisation and routing.

mod figures;
mod files;
mod routes;
mod tls;

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_setup::{bearer, same_token};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE, ALLOW,
    AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, ORIGIN, VARY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::set::Set;
pub(crate) use tls::Tls;
pub use tls::TlsFiles;

const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECTIONS_MAX: usize = 16_384;
const JSON: &str = "application/json";

type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// An error status, and its message.
#[derive(Debug)]
struct HttpError(StatusCode, String);

pub(crate) struct Server {
    pub(crate) sets: Vec<Arc<Set>>,
    /// Without one, nothing can be announced.
    pub(crate) token: Option<String>,
    pub(crate) read_token: Option<String>,
    pub(crate) allow_origins: Vec<String>,
}

/// Who may use a route.
#[derive(Clone, Copy)]
enum Access {
    Readers,
    Writers,
}

impl Server {
    pub(crate) async fn serve(self, listener: TcpListener, mut tls: Option<Tls>) {
        let server = Arc::new(self);
        let connection_limit = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        while let Ok(permit) = Arc::clone(&connection_limit).acquire_owned().await {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            // A stalled download would hold a snapshot in memory.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(TIMEOUT));
            let server = Arc::clone(&server);
            let acceptor = tls.as_mut().map(Tls::acceptor);
            tokio::spawn(async move {
                let _permit = permit;
                let Some(acceptor) = acceptor else { return server.serve_connection(stream).await };
                if let Ok(Ok(stream)) = timeout(TIMEOUT, acceptor.accept(stream)).await {
                    server.serve_connection(stream).await;
                }
            });
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(move |request| Arc::clone(&self).respond(request));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        let origin = request.headers().get(ORIGIN).filter(|&origin| self.allows(origin)).cloned();
        let mut response = self.route(request).await.unwrap_or_else(HttpError::into_response);
        let headers = response.headers_mut();
        if !self.allow_origins.is_empty() {
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = origin {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        }
        Ok(response)
    }

    fn allows(&self, origin: &HeaderValue) -> bool {
        let matches = |ours: &String| ours.as_bytes().eq_ignore_ascii_case(origin.as_bytes());
        self.allow_origins.iter().any(|ours| ours == "*" || matches(ours))
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, HttpError> {
        let (head, body) = request.into_parts();
        let parts: Vec<_> = head.uri.path().trim_end_matches('/').split('/').skip(1).collect();
        let is_post =
            matches!(parts[..], ["sets", _, "announce" | "done" | "sync" | "confirm" | "leave"]);
        match (&head.method, is_post) {
            (&Method::OPTIONS, _) => return Ok(preflight()),
            (&Method::POST, true) | (&Method::GET | &Method::HEAD, false) => {}
            _ => return Ok(wrong_method(if is_post { "POST" } else { "GET, HEAD" })),
        }
        let set = |name, access| self.authorize(name, access, &head.headers);
        match parts[..] {
            [] | ["healthz"] => Ok(figures::health(&self.sets)),
            ["metrics"] => Ok(figures::metrics(&self.sets)),
            ["sets", name] => Ok(figures::health(&[Arc::clone(set(name, Access::Readers)?)])),
            ["sets", name, "feed"] => routes::feed(set(name, Access::Readers)?, &head.uri).await,
            ["sets", name, "snapshots", hash] => {
                files::snapshot(set(name, Access::Readers)?, hash, &head.headers)
            }
            ["sets", name, "guava"] => files::guava(set(name, Access::Readers)?, &head.headers),
            ["sets", name, "leave"] => routes::leave(set(name, Access::Readers)?, body).await,
            ["sets", name, "announce"] => routes::announce(set(name, Access::Writers)?, body).await,
            ["sets", name, "done"] => routes::done(set(name, Access::Writers)?, body).await,
            ["sets", name, "sync"] => routes::sync(set(name, Access::Writers)?, body).await,
            ["sets", name, "confirm"] => routes::confirm(set(name, Access::Writers)?, body).await,
            ["sets", name, "tickets"] => routes::tickets(set(name, Access::Writers)?, &head.uri),
            _ => Err(HttpError::new(
                StatusCode::NOT_FOUND,
                "this port has /healthz, /metrics, and under /sets/NAME: feed, snapshots/HASH, \
                 guava, leave, announce, done, sync, confirm and tickets",
            )),
        }
    }

    /// The set of this name, for a request with the right token.
    fn authorize(
        &self,
        name: &str,
        access: Access,
        headers: &HeaderMap,
    ) -> Result<&Arc<Set>, HttpError> {
        let given = headers.get(AUTHORIZATION).and_then(|value| bearer(value.as_bytes()));
        let (ours, variable) = match access {
            Access::Readers => (&self.read_token, "FORESTALL_READ_TOKEN"),
            Access::Writers => (&self.token, "FORESTALL_TOKEN"),
        };
        let refuse = |why: String| Err(HttpError(StatusCode::UNAUTHORIZED, why));
        match (ours, given, access) {
            (None, _, Access::Readers) => {}
            (Some(ours), Some(theirs), _) if same_token(ours, theirs) => {}
            (None, ..) => return refuse(format!("start the publisher with {variable} set")),
            (_, Some(_), _) => {
                return refuse(format!("the token is not the publisher's {variable}"));
            }
            (_, None, _) => {
                return refuse(format!("send the publisher's {variable} as a bearer token"));
            }
        }
        self.sets.iter().find(|set| set.settings.name == name).ok_or_else(|| {
            let names: Vec<_> = self.sets.iter().map(|set| set.settings.name.as_str()).collect();
            let why = format!("no set has that name; this publisher has {}", names.join(", "));
            HttpError(StatusCode::NOT_FOUND, why)
        })
    }
}

impl HttpError {
    fn new(status: StatusCode, why: impl Display) -> HttpError {
        HttpError(status, why.to_string())
    }

    fn into_response(self) -> Response {
        let mut response = ok("text/plain; charset=utf-8", self.1 + "\n");
        *response.status_mut() = self.0;
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A response that no cache may keep.
fn ok(media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let body = Full::new(body.into()).map_err(|never| match never {});
    let mut response = Response::new(body.boxed_unsync());
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static(media_type)),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}

fn wrong_method(allowed: &'static str) -> Response {
    let error = HttpError::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("use {allowed}"));
    let mut response = error.into_response();
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

/// A CORS preflight response. It has no effect unless the origin is allowed too.
fn preflight() -> Response {
    let mut response = ok(JSON, "");
    *response.status_mut() = StatusCode::NO_CONTENT;
    response.headers_mut().extend([
        (ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("Authorization, Content-Type")),
        (ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("7200")),
    ]);
    response
}
