//! Talks to a running edge's admin port.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use forestall_fleet::PurgeOrder;
use forestall_setup::Token;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::explain::Question;
use super::protocol::{BODY_BYTES_MAX, DEFAULT_ADDRESS, JSON, TIMEOUT};
use super::tail::JSON_LINES;
use crate::cache_effects::Shaping;
use crate::config::{AdminPort, Settings};
use crate::context::Explanation;
use crate::purge::{Purged, parse_wait};
use crate::tail::TailFilter;

/// `check` must stay quick, whatever listens on the port.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// An explanation can quote all of its question, and escape it.
const RESPONSE_BYTES_MAX: usize = 16 * BODY_BYTES_MAX;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a command to the admin port failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum AdminError {
    #[error("no edge answers at {0}: {1}; start one, or name its admin port with --admin")]
    Unreachable(SocketAddr, String),
    #[error("{0} gave no whole answer: {1}; check that it is an admin port, and try again")]
    Unanswered(SocketAddr, String),
    #[error("what answers at {0} is not an edge's admin port; name that with --admin")]
    NotForestall(SocketAddr),
    #[error("{0}")]
    Token(String),
    #[error("the edge at {0} answered {1}")]
    Refused(SocketAddr, String),
}

/// Purges. Once this returns, none of that edge's workers serves what the order covered.
pub async fn purge(
    admin: SocketAddr,
    token: &Token,
    order: &PurgeOrder,
) -> Result<Purged, AdminError> {
    // A missing edge explains a missing token, so it is reported first.
    let stream = connect(admin).await?;
    let token = token.for_client().map_err(AdminError::Token)?;
    // The edge reports an invalid `wait`.
    let wait = parse_wait(order).ok().flatten().unwrap_or_default();
    let mut call = Call::post("/purge", order);
    call.token = Some(token);
    call.timeout += wait;
    call.send(stream, admin).await
}

/// Asks what the edge would do with a request.
pub async fn explain(admin: SocketAddr, question: &Question) -> Result<Explanation, AdminError> {
    Call::post("/explain", question).send(connect(admin).await?, admin).await
}

/// Starts to watch the requests that match `filter`.
pub async fn tail(
    admin: SocketAddr,
    token: &Token,
    filter: &TailFilter,
) -> Result<LiveRequests, AdminError> {
    let stream = connect(admin).await?;
    let mut call = Call::get(&format!("/tail?{}", filter.as_query()));
    call.token = Some(token.for_client().map_err(AdminError::Token)?);
    let response = answered(admin, TIMEOUT, call.exchange(stream, admin)).await?;
    let has_lines = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == JSON_LINES);
    if !has_lines || is_from_public_port(&response) {
        return Err(refusal(admin, &answered(admin, TIMEOUT, read_whole(response)).await?));
    }
    Ok(LiveRequests { body: response.into_body(), unread: BytesMut::new() })
}

/// The lines that an edge sends to a watcher.
#[derive(Debug)]
pub struct LiveRequests {
    body: Incoming,
    unread: BytesMut,
}

impl LiveRequests {
    /// The next JSON object: a request, or how many were `dropped`. `None` once the edge has
    /// stopped, has been taken over or has fallen silent.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            match memchr::memchr(b'\n', &self.unread) {
                Some(0) => self.unread.advance(1),
                Some(end) => {
                    return Some(String::from_utf8_lossy(&self.unread.split_to(end)).into_owned());
                }
                None if self.unread.len() > RESPONSE_BYTES_MAX => return None,
                None => {
                    let frame = timeout(TIMEOUT, self.body.frame()).await.ok()??.ok()?;
                    self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
            }
        }
    }
}

/// What the edge at the admin port of `settings` would lose from its cache by taking them, a
/// sentence for each route. There is none if no edge answers there.
pub async fn cache_losses(settings: &Settings) -> Vec<String> {
    let admin = match settings.admin {
        AdminPort::Default => DEFAULT_ADDRESS,
        AdminPort::At(address) => address,
        AdminPort::Off => return Vec::new(),
    };
    let running =
        async { Call::get("/shaping").send::<Shaping>(connect(admin).await?, admin).await };
    match timeout(CHECK_TIMEOUT, running).await {
        Ok(Ok(running)) => running.losses(&settings.router.routes),
        _ => Vec::new(),
    }
}

async fn connect(admin: SocketAddr) -> Result<TcpStream, AdminError> {
    let stream = timeout(TIMEOUT, TcpStream::connect(admin)).await;
    let stream = stream.unwrap_or_else(|elapsed| Err(elapsed.into()));
    stream.map_err(|error| AdminError::Unreachable(admin, error.to_string()))
}

/// One request to the admin port.
struct Call {
    method: Method,
    path: String,
    body: Bytes,
    token: Option<String>,
    timeout: Duration,
}

impl Call {
    fn get(path: &str) -> Call {
        let path = path.to_owned();
        Call { method: Method::GET, path, body: Bytes::new(), token: None, timeout: TIMEOUT }
    }

    fn post(path: &str, body: &impl Serialize) -> Call {
        let body = serde_json::to_vec(body).expect("our own types can be serialised");
        Call { method: Method::POST, body: body.into(), ..Call::get(path) }
    }

    /// Sends it, and parses the response's JSON.
    async fn send<T: DeserializeOwned>(
        self,
        stream: TcpStream,
        admin: SocketAddr,
    ) -> Result<T, AdminError> {
        let limit = self.timeout;
        let read = async { read_whole(self.exchange(stream, admin).await?).await };
        let response = answered(admin, limit, read).await?;
        // A 504 names the edges that did not answer.
        if !matches!(response.status().as_u16(), 200 | 504) || is_from_public_port(&response) {
            return Err(refusal(admin, &response));
        }
        serde_json::from_slice(response.body()).map_err(|_| AdminError::NotForestall(admin))
    }

    async fn exchange(
        self,
        stream: TcpStream,
        admin: SocketAddr,
    ) -> Result<Response<Incoming>, BoxError> {
        let mut request = Request::builder()
            .method(self.method)
            .uri(self.path)
            .header(HOST, admin.to_string())
            .header(CONTENT_TYPE, JSON);
        if let Some(token) = self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(Full::new(self.body))?;
        let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }
}

async fn read_whole(response: Response<Incoming>) -> Result<Response<Bytes>, BoxError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, RESPONSE_BYTES_MAX).collect().await?.to_bytes();
    Ok(Response::from_parts(head, body))
}

async fn answered<T>(
    admin: SocketAddr,
    limit: Duration,
    answer: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, AdminError> {
    let result = timeout(limit, answer).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    result.map_err(|error| AdminError::Unanswered(admin, error.to_string()))
}

fn is_from_public_port<B>(response: &Response<B>) -> bool {
    response.headers().contains_key("cache-status")
}

/// The error for a response that is not the one that was asked for.
fn refusal(admin: SocketAddr, response: &Response<Bytes>) -> AdminError {
    let text = String::from_utf8_lossy(response.body());
    if text.starts_with(response.status().as_str()) && !is_from_public_port(response) {
        AdminError::Refused(admin, text.trim().to_owned())
    } else {
        AdminError::NotForestall(admin)
    }
}
