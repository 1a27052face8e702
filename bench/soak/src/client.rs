//! Sends a request to one edge, over kept connections of each protocol.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::clock;
use crate::exchange::{Answer, Ask, End, Manner};

/// Longer than any fault, and than all of the edge's timeouts in a row.
const TIMEOUT: Duration = Duration::from_secs(90);
const KEPT_MAX: usize = 4;
/// So that connections come and go all the time.
const USES_MAX: u32 = 60;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Protocol {
    Http1,
    Http2,
    Http1OverTls,
    Http2OverTls,
}

pub(crate) struct Client {
    plain: SocketAddr,
    secure: SocketAddr,
    tls: ClientConfig,
    /// For each protocol, connections and how often each has been used.
    kept: [Mutex<VecDeque<(Sender, u32)>>; 4],
}

enum Sender {
    One(http1::SendRequest<Full<Bytes>>),
    Two(http2::SendRequest<Full<Bytes>>),
}

impl Protocol {
    pub(crate) const ALL: [Protocol; 4] =
        [Protocol::Http1, Protocol::Http2, Protocol::Http1OverTls, Protocol::Http2OverTls];

    fn is_secure(self) -> bool {
        matches!(self, Protocol::Http1OverTls | Protocol::Http2OverTls)
    }

    fn is_http2(self) -> bool {
        matches!(self, Protocol::Http2 | Protocol::Http2OverTls)
    }
}

impl Client {
    #[expect(deprecated, reason = "ring builds quickly, and the soak has no secrets")]
    pub(crate) fn new(plain: SocketAddr, secure: SocketAddr, authority: &Path) -> Result<Client> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(authority)?)?;
        let tls =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
        Ok(Client { plain, secure, tls, kept: Default::default() })
    }

    pub(crate) async fn send(&self, ask: &Ask, protocol: Protocol) -> Answer {
        let mut answer = unanswered("no answer came in time");
        let exchange = self.exchange(ask, protocol, &mut answer);
        let end = match ask.manner {
            Manner::LeavesAfter(millis) => {
                let limit = Duration::from_millis(millis);
                tokio::time::timeout(limit, exchange).await.ok().or(Some(Ok(End::Left)))
            }
            _ => clock::within(TIMEOUT, exchange).await,
        };
        if let Some(end) = end {
            answer.end = end.unwrap_or_else(|error| End::Broken(format!("{error:#}")));
        }
        answer.span.end = clock::now();
        answer
    }

    async fn exchange(&self, ask: &Ask, protocol: Protocol, answer: &mut Answer) -> Result<End> {
        let (mut sender, uses) = match self.take(protocol) {
            Some(kept) => kept,
            None => (self.connect(protocol).await?, 0),
        };
        let mut request = request(ask, protocol)?;
        // The last bytes before a close are the easiest to lose.
        if !protocol.is_http2() && fastrand::u32(..USES_MAX / 2) == 0 {
            request.headers_mut().insert("connection", http::HeaderValue::from_static("close"));
        }
        let response = match &mut sender {
            Sender::One(sender) => sender.send_request(request).await?,
            Sender::Two(sender) => {
                self.keep(protocol, Sender::Two(sender.clone()), uses);
                sender.send_request(request).await?
            }
        };
        let (head, mut body) = response.into_parts();
        (answer.status, answer.headers) = (Some(head.status), head.headers);
        let mut pauses = if ask.manner == Manner::Slow { 0..20 } else { 0..0 };
        while let Some(frame) = body.frame().await {
            answer.body.extend_from_slice(&frame?.into_data().unwrap_or_default());
            if ask.manner == Manner::LeavesInBody {
                return Ok(End::Left);
            }
            if pauses.next().is_some() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        if !protocol.is_http2() {
            self.keep(protocol, sender, uses);
        }
        Ok(End::Whole)
    }

    fn take(&self, protocol: Protocol) -> Option<(Sender, u32)> {
        let mut kept = self.kept[protocol as usize].lock();
        std::iter::from_fn(|| kept.pop_front()).find(|(sender, _)| match sender {
            Sender::One(sender) => sender.is_ready(),
            Sender::Two(sender) => sender.is_ready(),
        })
    }

    fn keep(&self, protocol: Protocol, sender: Sender, uses: u32) {
        let mut kept = self.kept[protocol as usize].lock();
        if uses < USES_MAX && kept.len() < KEPT_MAX {
            kept.push_back((sender, uses + 1));
        }
    }

    async fn connect(&self, protocol: Protocol) -> Result<Sender> {
        let address = if protocol.is_secure() { self.secure } else { self.plain };
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        if !protocol.is_secure() {
            return shake_hands(stream, protocol).await;
        }
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![if protocol.is_http2() { "h2" } else { "http/1.1" }.into()];
        let stream = TlsConnector::from(Arc::new(tls)).connect(address.ip().into(), stream).await?;
        shake_hands(stream, protocol).await
    }
}

pub(crate) fn unanswered(why: &str) -> Answer {
    let (now, end) = (clock::now(), End::Broken(why.to_owned()));
    Answer { span: now..now, status: None, headers: HeaderMap::new(), body: Vec::new(), end }
}

/// One request on a connection of its own. Any status but a 2xx is an error.
pub(crate) async fn call(address: SocketAddr, request: Request<Full<Bytes>>) -> Result<String> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let text = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
    anyhow::ensure!(head.status.is_success(), "{}: {text}", head.status);
    Ok(text)
}

async fn shake_hands(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    protocol: Protocol,
) -> Result<Sender> {
    let stream = TokioIo::new(stream);
    if protocol.is_http2() {
        // Clients that hang up leave many frames for streams that are gone.
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            builder.max_concurrent_reset_streams(1000).handshake(stream).await?;
        tokio::spawn(connection);
        return Ok(Sender::Two(sender));
    }
    let (sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(Sender::One(sender))
}

fn request(ask: &Ask, protocol: Protocol) -> Result<Request<Full<Bytes>>> {
    let (request, host) = (Request::builder().method(&ask.method), ask.site.host());
    let scheme = if protocol.is_secure() { "https" } else { "http" };
    let request = match protocol.is_http2() {
        true => request.uri(format!("{scheme}://{host}{}", ask.target)),
        false => request.uri(&ask.target).header("host", host),
    };
    let request = ask.headers.iter().fold(request, |all, (name, value)| all.header(*name, value));
    Ok(request.body(Full::new(ask.body.clone()))?)
}
