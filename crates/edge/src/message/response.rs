//! A response on its way to a client.

use std::fmt::Display;

use bytes::Bytes;
use forestall_http1::name::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use forestall_http1::{Headers, Name};
use http::StatusCode;

use super::body::Body;
use super::outcome::Outcome;

pub(crate) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// With this header, an origin asks for another route's response to be sent in place of its own.
pub(crate) const X_ACCEL_REDIRECT: Name<'static> = Name::from_static("x-accel-redirect");

pub(crate) const X_ROBOTS_TAG: Name<'static> = Name::from_static("x-robots-tag");

/// nginx's status for closing the connection without a response.
pub(crate) const CLOSE_CONNECTION: u16 = 444;

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) headers: Headers,
    pub(crate) body: Body,
    pub(crate) outcome: Outcome,
}

impl Response {
    #[inline]
    pub(crate) fn new(status: StatusCode, headers: Headers, body: Body) -> Response {
        Response { status, headers, body, outcome: Outcome::Local }
    }

    /// A line of plain text from the edge itself, usually an error. No cache may store it.
    pub(crate) fn message(status: StatusCode, text: impl Display) -> Response {
        let headers = Headers::from_iter([
            (CONTENT_TYPE, PLAIN_TEXT),
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ]);
        Response::new(status, headers, Body::Full(format!("{status}: {text}\n").into()))
    }

    /// The body, if it is all in memory, as that of a [`Self::message`] is.
    pub(crate) fn text(&self) -> Bytes {
        if let Body::Full(text) = &self.body { text.clone() } else { Bytes::new() }
    }

    #[inline]
    pub(crate) fn with_outcome(mut self, outcome: impl Into<Outcome>) -> Response {
        self.outcome = outcome.into();
        self
    }

    /// Whether a route asks for the connection to be closed in place of a response.
    #[inline]
    pub(crate) fn closes_without_responding(&self) -> bool {
        self.status == CLOSE_CONNECTION && self.outcome == Outcome::Local
    }
}
