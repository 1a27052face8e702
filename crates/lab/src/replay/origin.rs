//! The built-in origin: generates each object at its logged size, and records which requests reach
//! it.
//!
//! A request carries its number in a header, which the cache passes on. So misses are counted here,
//! and not taken from the cache's own statistics.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use super::bodies::ObjectBody;
use super::{Error, Plan};

/// Holds a request's number, or [`PROBE`].
pub(super) const REQUEST_NUMBER: HeaderName = HeaderName::from_static("forestall-replay");
pub(super) const PROBE: &str = "probe";

/// A cache that falls behind opens many connections at once. The kernel may allow fewer.
const BACKLOG: u32 = 65_535;

/// Serves until it is dropped.
pub(super) struct Origin {
    pub(super) address: SocketAddr,
    pub(super) origin_log: Arc<OriginLog>,
    _server: JoinSet<()>,
}

/// What has reached the origin.
#[derive(Debug, Default)]
pub(super) struct OriginLog {
    /// By request number.
    fetched: Vec<AtomicBool>,
    pub(super) requests: AtomicU64,
    pub(super) bytes: AtomicU64,
    pub(super) probe: AtomicBool,
    /// Requests without a request's number.
    pub(super) unnumbered: AtomicU64,
}

impl Origin {
    pub(super) fn start(
        address: SocketAddr,
        plan: &Arc<Plan>,
        delay: Duration,
    ) -> Result<Self, Error> {
        let (listener, address) = listen(address).map_err(|why| Error::Origin(address, why))?;
        let fetched = plan.trace.requests.iter().map(|_| AtomicBool::new(false)).collect();
        let origin_log = Arc::new(OriginLog { fetched, ..OriginLog::default() });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, Arc::clone(plan), Arc::clone(&origin_log), delay));
        Ok(Self { address, origin_log, _server: server })
    }
}

impl OriginLog {
    pub(super) fn was_fetched(&self, index: usize) -> bool {
        self.fetched[index].load(Relaxed)
    }

    fn respond<B>(&self, plan: &Plan, request: &Request<B>) -> Response<ObjectBody> {
        let label = request.headers().get(REQUEST_NUMBER).and_then(|value| value.to_str().ok());
        let index = label.and_then(|label| label.parse::<usize>().ok());
        let Some(index) = index.filter(|&index| index < self.fetched.len()) else {
            if label == Some(PROBE) {
                self.probe.store(true, Relaxed);
                return no_store(StatusCode::OK);
            }
            self.unnumbered.fetch_add(1, Relaxed);
            return no_store(StatusCode::NOT_FOUND);
        };
        let body = plan.body(plan.trace.requests[index].object());
        self.fetched[index].store(true, Relaxed);
        self.requests.fetch_add(1, Relaxed);
        if request.method() != Method::HEAD {
            self.bytes.fetch_add(body.remaining(), Relaxed);
        }
        let mut response = Response::new(body);
        response.headers_mut().extend([
            (CACHE_CONTROL, HeaderValue::from_static("public, max-age=31536000")),
            (CONTENT_TYPE, HeaderValue::from_static("application/octet-stream")),
            (CONTENT_LENGTH, body.remaining().into()),
        ]);
        response
    }
}

fn no_store(status: StatusCode) -> Response<ObjectBody> {
    let mut response = Response::new(ObjectBody::default());
    *response.status_mut() = status;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

async fn serve(
    listener: TcpListener,
    plan: Arc<Plan>,
    origin_log: Arc<OriginLog>,
    delay: Duration,
) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let plan = Arc::clone(&plan);
        let origin_log = Arc::clone(&origin_log);
        let service = service_fn(move |request| {
            let response = origin_log.respond(&plan, &request);
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                Ok::<_, Infallible>(response)
            }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
