//! Why an origin gave no response, and whose fault that is.

use http::StatusCode;

use crate::reply::{Forward, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the origin cannot be reached")]
    Unreachable,
    #[error("the origin did not take the connection in time")]
    SlowToConnect,
    #[error("the origin did not answer in time")]
    Slow,
    #[error("the origin closed the connection, or sent something that is not HTTP")]
    Broken,
    #[error("the request's body was cut short or malformed")]
    ClientBroke,
    #[error("the request's body stopped arriving")]
    ClientStalled,
    #[error("the request's body is larger than this route takes")]
    TooLarge,
    #[error("the origin leads back to this edge")]
    Loop,
    #[error("the origin named a file for the proxy to send, which this edge cannot do")]
    InternalRedirect,
}

impl Failure {
    /// If an unsafe request ends with one of these, no server has seen any of it.
    pub(crate) fn is_before_sending(self) -> bool {
        matches!(self, Failure::Unreachable | Failure::SlowToConnect)
    }

    pub(crate) fn reply(self, forward: impl Into<Forward>) -> Reply {
        let (status, detail) = match self {
            Failure::Unreachable => (StatusCode::BAD_GATEWAY, "origin-unreachable"),
            Failure::SlowToConnect => (StatusCode::GATEWAY_TIMEOUT, "origin-connect-timeout"),
            Failure::Slow => (StatusCode::GATEWAY_TIMEOUT, "origin-timeout"),
            Failure::Broken => (StatusCode::BAD_GATEWAY, "origin-broken"),
            Failure::ClientBroke => (StatusCode::BAD_REQUEST, "client-broken"),
            Failure::ClientStalled => (StatusCode::REQUEST_TIMEOUT, "client-timeout"),
            Failure::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "body-too-large"),
            Failure::Loop => (StatusCode::LOOP_DETECTED, "loop"),
            Failure::InternalRedirect => (StatusCode::BAD_GATEWAY, "internal-redirect"),
        };
        Reply::refuse(status, self).because(Forward { detail: Some(detail), ..forward.into() })
    }
}
