//! Talks to a running edge's admin port.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Method, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{
    BODY_BYTES_MAX, DEFAULT_ADDRESS, Explanation, PATIENCE, PurgeOrder, Purged, Question, Token,
};
use crate::cache_effects::Shaping;
use crate::config::{AdminPort, Settings};

/// `check` must stay quick, whatever has the port.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// An explanation can quote all of its question, and escape it.
const ANSWER_BYTES_MAX: usize = 16 * BODY_BYTES_MAX;

/// Why a command to the admin port failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum AdminError {
    #[error("no edge answers at {0}: {1}; start one, or name its admin port with --admin")]
    Unreachable(SocketAddr, String),
    #[error("{0} gave no whole answer: {1}; check that it is an admin port, and try again")]
    Unanswered(SocketAddr, String),
    #[error("what answers at {0} is not an edge's admin port; name that with --admin")]
    Stranger(SocketAddr),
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
    // The edge says what is wrong with a bad one.
    let patience = PATIENCE + super::purge::wait_time(order).ok().flatten().unwrap_or_default();
    post(stream, admin, "/purge", Some(&token), order, patience).await
}

/// Asks what the edge would do with a request.
pub async fn explain(admin: SocketAddr, question: &Question) -> Result<Explanation, AdminError> {
    post(connect(admin).await?, admin, "/explain", None, question, PATIENCE).await
}

/// What the edge at the admin port of `settings` would lose from its cache by taking them, a
/// sentence for each route. There is none if no edge answers there.
pub async fn cache_losses(settings: &Settings) -> Vec<String> {
    let admin = match settings.admin {
        AdminPort::Default => DEFAULT_ADDRESS,
        AdminPort::At(address) => address,
        AdminPort::Off => return Vec::new(),
    };
    let running = async {
        let request = (Method::GET, "/shaping", Vec::new());
        exchange::<Shaping>(connect(admin).await?, admin, request, None, PATIENCE).await
    };
    match timeout(CHECK_TIMEOUT, running).await {
        Ok(Ok(running)) => running.losses(&settings.routes),
        _ => Vec::new(),
    }
}

async fn connect(admin: SocketAddr) -> Result<TcpStream, AdminError> {
    let stream = timeout(PATIENCE, TcpStream::connect(admin)).await;
    let stream = stream.unwrap_or_else(|late| Err(late.into()));
    stream.map_err(|error| AdminError::Unreachable(admin, error.to_string()))
}

async fn post<T: DeserializeOwned>(
    stream: TcpStream,
    admin: SocketAddr,
    path: &str,
    token: Option<&str>,
    body: &impl Serialize,
    patience: Duration,
) -> Result<T, AdminError> {
    let body = serde_json::to_vec(body).expect("our own types can be written");
    exchange(stream, admin, (Method::POST, path, body), token, patience).await
}

async fn exchange<T: DeserializeOwned>(
    stream: TcpStream,
    admin: SocketAddr,
    (method, path, body): (Method, &str, Vec<u8>),
    token: Option<&str>,
    patience: Duration,
) -> Result<T, AdminError> {
    let exchange = async {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, admin.to_string())
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(Full::new(Bytes::from(body)))?;
        let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, ANSWER_BYTES_MAX).collect().await?.to_bytes();
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head, body))
    };
    let result = timeout(patience, exchange).await.unwrap_or_else(|late| Err(late.into()));
    let (head, body) = result.map_err(|error| AdminError::Unanswered(admin, error.to_string()))?;
    let text = String::from_utf8_lossy(&body);
    match head.status.as_u16() {
        _ if head.headers.contains_key("cache-status") => Err(AdminError::Stranger(admin)),
        // A 504 names the edges that did not answer.
        200 | 504 => serde_json::from_str(&text).map_err(|_| AdminError::Stranger(admin)),
        _ if text.starts_with(head.status.as_str()) => {
            Err(AdminError::Refused(admin, text.trim().to_owned()))
        }
        _ => Err(AdminError::Stranger(admin)),
    }
}
