//! An origin that responds as a test tells it to, and records its requests.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::client::{header_map, joined};
use super::until;

pub(crate) type OriginResponse = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(crate) struct Origin {
    pub(crate) address: SocketAddr,
    requests: Arc<Mutex<Vec<OriginRequest>>>,
    task: JoinHandle<()>,
}

/// A request as the origin saw it.
#[derive(Clone, Debug)]
pub(crate) struct OriginRequest {
    /// The first request is 1.
    pub(crate) number: usize,
    /// The first connection is 1.
    pub(crate) connection: usize,
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) trailers: HeaderMap,
    pub(crate) body: Bytes,
}

impl OriginRequest {
    pub(crate) fn header(&self, name: &str) -> String {
        joined(&self.headers, name)
    }
}

impl Origin {
    pub(crate) fn new(
        respond: impl Fn(OriginRequest) -> OriginResponse + Send + Sync + 'static,
    ) -> Origin {
        Origin::waiting(move |request| std::future::ready(Some(respond(request))))
    }

    /// Answers each request with `headers`, and with its number as the body.
    pub(crate) fn counting(headers: &'static [&'static str]) -> Origin {
        Origin::new(|request| ok(headers, request.number.to_string()))
    }

    /// Holds every response back until `gate` opens.
    pub(crate) fn behind(
        gate: &Gate,
        respond: impl Fn(OriginRequest) -> OriginResponse + Send + Sync + 'static,
    ) -> Origin {
        let gate = gate.clone();
        Origin::waiting(move |request| {
            let gate = gate.clone();
            let response = respond(request);
            async move {
                gate.passed().await;
                Some(response)
            }
        })
    }

    /// For `None` it closes the connection without a response.
    pub(crate) fn waiting<F: Future<Output = Option<OriginResponse>> + Send + 'static>(
        respond: impl Fn(OriginRequest) -> F + Send + Sync + 'static,
    ) -> Origin {
        Origin::start(None, respond)
    }

    pub(crate) fn start<F: Future<Output = Option<OriginResponse>> + Send + 'static>(
        tls: Option<TlsAcceptor>,
        respond: impl Fn(OriginRequest) -> F + Send + Sync + 'static,
    ) -> Origin {
        Origin::listen(0, tls, respond)
    }

    /// For fixtures, which record their origin's address. Tests take free ports.
    pub(crate) fn on_port(
        port: u16,
        respond: impl Fn(OriginRequest) -> OriginResponse + Send + Sync + 'static,
    ) -> Origin {
        Origin::listen(port, None, move |request| std::future::ready(Some(respond(request))))
    }

    fn listen<F: Future<Output = Option<OriginResponse>> + Send + 'static>(
        port: u16,
        tls: Option<TlsAcceptor>,
        respond: impl Fn(OriginRequest) -> F + Send + Sync + 'static,
    ) -> Origin {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], port).into()).unwrap();
        let listener: TcpListener = socket.listen(1024).unwrap();
        let address = listener.local_addr().unwrap();
        let requests = Arc::<Mutex<Vec<OriginRequest>>>::default();
        let respond = Arc::new(respond);
        let log = Arc::clone(&requests);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            for connection in 1.. {
                let (stream, _) = listener.accept().await.unwrap();
                stream.set_nodelay(true).unwrap();
                let (log, respond, tls) = (Arc::clone(&log), Arc::clone(&respond), tls.clone());
                let service = service_fn(move |request| {
                    let (log, respond) = (Arc::clone(&log), Arc::clone(&respond));
                    async move {
                        let request = record(request, connection, &log).await?;
                        respond(request).await.ok_or(io::Error::other("hanging up"))
                    }
                });
                connections.spawn(async move {
                    let mut builder = http1::Builder::new();
                    // The edge dates a response by the test's clock.
                    builder.auto_date_header(false).max_headers(300);
                    match tls {
                        None => builder.serve_connection(TokioIo::new(stream), service).await.ok(),
                        Some(tls) => {
                            let stream = TokioIo::new(tls.accept(stream).await.ok()?);
                            builder.serve_connection(stream, service).await.ok()
                        }
                    }
                });
            }
        });
        Origin { address, requests, task }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn count(&self) -> usize {
        self.requests.lock().len()
    }

    pub(crate) fn requests(&self) -> Vec<OriginRequest> {
        self.requests.lock().clone()
    }

    pub(crate) fn last(&self) -> OriginRequest {
        self.requests.lock().last().unwrap().clone()
    }

    /// Waits until so many requests have reached it, in all.
    pub(crate) async fn has_received(&self, count: usize) {
        until(async || self.count() >= count).await;
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn record(
    request: Request<Incoming>,
    connection: usize,
    log: &Mutex<Vec<OriginRequest>>,
) -> io::Result<OriginRequest> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?;
    let mut log = log.lock();
    let request = OriginRequest {
        number: log.len() + 1,
        connection,
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: head.headers,
        trailers: body.trailers().cloned().unwrap_or_default(),
        body: body.to_bytes(),
    };
    log.push(request.clone());
    Ok(request)
}

pub(crate) fn ok(headers: &[&str], body: impl Into<Bytes>) -> OriginResponse {
    status(200, headers, body)
}

pub(crate) fn status(code: u16, headers: &[&str], body: impl Into<Bytes>) -> OriginResponse {
    let mut response =
        Response::new(Full::new(body.into()).map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = code.try_into().unwrap();
    *response.headers_mut() = header_map(headers);
    response
}

/// An origin whose first response has the body that the test sends. Later ones say "later".
pub(crate) fn channel(headers: &[&str]) -> (Origin, mpsc::UnboundedSender<io::Result<Bytes>>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let frames = stream::poll_fn(move |cx| receiver.poll_recv(cx)).map_ok(Frame::data);
    let first = Mutex::new(Some(ok(headers, "").map(|_| StreamBody::new(frames).boxed_unsync())));
    (Origin::new(move |_| first.lock().take().unwrap_or_else(|| ok(&[], "later"))), sender)
}

/// Holds work back until the test lets it go.
#[derive(Clone)]
pub(crate) struct Gate(watch::Sender<bool>);

impl Gate {
    pub(crate) fn closed() -> Gate {
        Gate(watch::Sender::new(false))
    }

    pub(crate) fn set_open(&self, is_open: bool) {
        self.0.send_replace(is_open);
    }

    pub(crate) async fn passed(&self) {
        self.0.subscribe().wait_for(|&is_open| is_open).await.unwrap();
    }
}
