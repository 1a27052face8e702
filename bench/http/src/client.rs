//! The client that checks responses. Load that is measured comes from `load` instead.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::header::HOST;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Every request names this host, so a cache key does not depend on a port.
pub(crate) const SITE: &str = "shop.example";

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECTIONS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    /// Without TLS, by prior knowledge.
    Http2,
}

/// One connection.
pub(crate) enum Client {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr, protocol: Protocol) -> anyhow::Result<Self> {
        if protocol == Protocol::Http1 {
            return Ok(Self::Http1(connect_http1(address).await?));
        }
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), connect_tcp(address).await?).await?;
        tokio::spawn(connection);
        Ok(Self::Http2(sender))
    }

    pub(crate) async fn get(&mut self, path: &str) -> anyhow::Result<ClientResponse> {
        self.send(Request::get(path).body(Bytes::new())?).await
    }

    /// An admin port does not answer under the site's name.
    pub(crate) async fn metrics(&mut self) -> anyhow::Result<ClientResponse> {
        self.send(Request::get("/metrics").header(HOST, "localhost").body(Bytes::new())?).await
    }

    /// Sends a request whose URI is only a path, and reads the whole response.
    pub(crate) async fn send(&mut self, request: Request<Bytes>) -> anyhow::Result<ClientResponse> {
        let path = request.uri().to_string();
        let exchange = async {
            let (head, body) = self.begin(request.map(Full::new)).await?.into_parts();
            anyhow::Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        let response = async { timeout(RESPONSE_TIMEOUT, exchange).await? }.await;
        Ok(ClientResponse {
            inner: response.with_context(|| format!("no response for {path}"))?,
            path,
        })
    }

    async fn begin(
        &mut self,
        mut request: Request<Full<Bytes>>,
    ) -> anyhow::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                request.headers_mut().entry(HOST).or_insert(HeaderValue::from_static(SITE));
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
            Self::Http2(sender) => {
                request.headers_mut().remove(HOST);
                *request.uri_mut() = format!("http://{SITE}{}", request.uri()).parse()?;
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
        }
    }
}

/// A whole response, and the path that it is for.
pub(crate) struct ClientResponse {
    pub(crate) path: String,
    pub(crate) inner: Response<Bytes>,
}

impl ClientResponse {
    pub(crate) fn expect_status(&self, status: u16) -> anyhow::Result<&Self> {
        let found = self.inner.status();
        ensure!(
            found == status,
            "{}: {found}, not {status}: {:?}",
            self.path,
            self.inner.headers()
        );
        Ok(self)
    }

    pub(crate) fn expect_body(&self, body: &[u8]) -> anyhow::Result<&Self> {
        let path = &self.path;
        let found = self.inner.body();
        ensure!(
            found == body,
            "{path}: its {} bytes are not the {} expected",
            found.len(),
            body.len()
        );
        Ok(self)
    }

    pub(crate) fn expect_cache_status(&self, parameter: &str) -> anyhow::Result<&Self> {
        let path = &self.path;
        let found = self.inner.headers().get("cache-status");
        ensure!(
            self.has_cache_status(parameter),
            "{path}: Cache-Status {found:?} lacks {parameter}"
        );
        Ok(self)
    }

    /// Whether the edge's `Cache-Status` has `parameter`, given as `key` or as `key=value`.
    pub(crate) fn has_cache_status(&self, parameter: &str) -> bool {
        let lines = self.inner.headers().get_all("cache-status").iter();
        lines
            .flat_map(|line| line.to_str().unwrap_or_default().split(','))
            .filter_map(|member| member.trim().strip_prefix("forestall;"))
            .flat_map(|parameters| parameters.split(';').map(str::trim))
            .any(|found| found == parameter || found.split('=').next() == Some(parameter))
    }
}

/// Asks for every path, over several connections, and stops at the first response that fails.
pub(crate) async fn get_all(
    address: SocketAddr,
    paths: impl IntoIterator<Item = String>,
    check: impl Fn(&ClientResponse) -> anyhow::Result<&ClientResponse>,
) -> anyhow::Result<()> {
    let paths = RefCell::new(paths.into_iter());
    let next = || paths.borrow_mut().next();
    let connection = async |_| {
        let mut client = Client::connect(address, Protocol::Http1).await?;
        while let Some(path) = next() {
            check(&client.get(&path).await?)?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CONNECTIONS).map(connection)).await?;
    Ok(())
}

/// A bare connection, for bodies that are too large to hold.
pub(crate) async fn connect_http1<B>(address: SocketAddr) -> anyhow::Result<http1::SendRequest<B>>
where
    B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let (sender, connection) = http1::handshake(connect_tcp(address).await?).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn connect_tcp(address: SocketAddr) -> anyhow::Result<TokioIo<TcpStream>> {
    let stream = TcpStream::connect(address).await;
    let stream = stream.with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_edges_own_parameters_count() {
        let header = "origin; hit, forestall; fwd=uri-miss; detail=hit-for-pass";
        let response = Response::builder().header("cache-status", header).body(Bytes::new());
        let response = ClientResponse { path: "/".to_owned(), inner: response.unwrap() };

        assert!(response.has_cache_status("fwd") && response.has_cache_status("fwd=uri-miss"));
        assert!(!response.has_cache_status("hit") && !response.has_cache_status("fwd=stale"));
    }
}
