//! One connection to the cache. It follows no redirect and uses no proxy, so nothing that a log
//! or a reply says can send a request elsewhere.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::bodies::ObjectBody;
use super::origin::REQUEST_NUMBER;

/// A cache's URL, such as `http://127.0.0.1:8080`.
#[derive(Debug, Clone)]
pub struct CacheUrl {
    host: String,
    port: u16,
    authority: String,
}

impl FromStr for CacheUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected a URL such as http://127.0.0.1:8080";
        let uri: Uri = text.trim().parse().map_err(|_| FORM)?;
        let authority = match (uri.scheme_str(), uri.authority()) {
            (Some("http"), Some(authority)) if !authority.as_str().contains('@') => authority,
            (Some("https"), _) => return Err("replay speaks plain HTTP; name an http:// port"),
            _ => return Err(FORM),
        };
        if uri.path() != "/" || uri.query().is_some() {
            return Err("the paths come from the log; name only the host and port");
        }
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => 80,
            _ => authority.port_u16().ok_or(FORM)?,
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        Ok(Self { host, port, authority: authority.to_string() })
    }
}

impl fmt::Display for CacheUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.authority)
    }
}

/// Where connections go. A name is looked up once.
#[derive(Debug, Clone)]
pub(super) struct Peer {
    pub(super) address: SocketAddr,
    host: HeaderValue,
}

impl Peer {
    /// The first of the URL's addresses that takes a connection.
    pub(super) async fn connect(url: &CacheUrl) -> std::io::Result<Self> {
        let addresses: Vec<_> = (url.host.as_str(), url.port).to_socket_addrs()?.collect();
        let address = TcpStream::connect(&addresses[..]).await?.peer_addr()?;
        let host = url.authority.parse().map_err(std::io::Error::other)?;
        Ok(Self { address, host })
    }
}

/// Why a request failed.
#[derive(Debug)]
pub(super) enum Failure {
    Status(StatusCode),
    Body(&'static str),
    NoReply(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "status {status}"),
            Self::Body(why) => f.write_str(why),
            Self::NoReply(why) => f.write_str(why),
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::NoReply(match error.source() {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        })
    }
}

/// An HTTP/1.1 client that reuses one connection, and reconnects when that closes.
#[derive(Debug)]
pub(super) struct Client {
    peer: Peer,
    idle: Option<SendRequest<Empty<Bytes>>>,
}

impl Client {
    pub(super) fn new(peer: Peer) -> Self {
        Self { peer, idle: None }
    }

    /// Sends a request, and compares every byte of the reply's body with `expected`.
    pub(super) async fn check(
        &mut self,
        method: Method,
        target: &Uri,
        request_number: HeaderValue,
        mut expected: ObjectBody,
    ) -> Result<(), Failure> {
        let (head, mut body) = self.send(method, target, request_number).await?.into_parts();
        let mut is_right = true;
        while let Some(frame) = body.frame().await {
            is_right &= frame?.data_ref().is_none_or(|bytes| expected.consume_if_equal(bytes));
        }
        match head.status {
            StatusCode::OK if !is_right => Err(Failure::Body("the body has wrong bytes")),
            StatusCode::OK if expected.remaining() > 0 => {
                Err(Failure::Body("the body is too short"))
            }
            StatusCode::OK => Ok(()),
            status => Err(Failure::Status(status)),
        }
    }

    pub(super) async fn send(
        &mut self,
        method: Method,
        target: &Uri,
        request_number: HeaderValue,
    ) -> Result<Response<Incoming>, Failure> {
        let request = || {
            let mut request = Request::new(Empty::new());
            *request.method_mut() = method.clone();
            *request.uri_mut() = target.clone();
            request.headers_mut().extend([
                (HOST, self.peer.host.clone()),
                (USER_AGENT, HeaderValue::from_static("forestall-replay")),
                (REQUEST_NUMBER, request_number.clone()),
            ]);
            request
        };
        // A server may close an idle connection just as it is used again (RFC 9112 §9.3.1).
        if let Some(mut sender) = self.idle.take()
            && sender.ready().await.is_ok()
            && let Ok(response) = sender.send_request(request()).await
        {
            self.idle = Some(sender);
            return Ok(response);
        }
        let stream = TcpStream::connect(self.peer.address).await?;
        stream.set_nodelay(true)?;
        let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request()).await?;
        self.idle = Some(sender);
        Ok(response)
    }
}
