//! What is known of a request once it has ended.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use forestall_http1::Headers;
use forestall_http1::name::HOST;
use forestall_policy::Time;
use http::{StatusCode, Version};

use crate::message::{MissReason, Outcome, Request, RequestId};

/// The access log, `tail` and traces all read this.
#[derive(Debug)]
pub(crate) struct Entry<'a> {
    /// As it arrived, before any step changed it.
    pub(crate) request: &'a Request,
    pub(crate) arrived: Time,
    pub(crate) id: &'a RequestId,
    pub(crate) trace_id: Option<u128>,
    pub(crate) client: IpAddr,
    pub(crate) client_text: &'a str,
    /// The port that the client connected to.
    pub(crate) port: u16,
    pub(crate) is_secure: bool,
    pub(crate) user: Option<&'a str>,
    pub(crate) site: Option<&'a str>,
    pub(crate) route: Option<&'a str>,
    pub(crate) status: u16,
    /// `None` if the client left before there was a response.
    pub(crate) outcome: Option<Outcome>,
    pub(crate) miss_reason: Option<MissReason>,
    /// Empty unless a format needs them.
    pub(crate) response_headers: &'a Headers,
    pub(crate) body_bytes: u64,
    /// The time to the response's head.
    pub(crate) header_time: Duration,
    /// Zero unless something needs it.
    pub(crate) duration: Duration,
    pub(crate) upstream: Option<&'a UpstreamAttempt>,
}

/// The last attempt to send a request to an origin. Its times run from the attempt's start.
#[derive(Clone, Debug)]
pub(crate) struct UpstreamAttempt {
    /// The server's URL.
    pub(crate) server: Rc<str>,
    /// The first attempt is 1.
    pub(crate) number: u32,
    pub(crate) status: Option<StatusCode>,
    /// Zero if an open connection was reused.
    pub(crate) connect_time: Duration,
    pub(crate) header_time: Option<Duration>,
    /// The time to the body's end, to the failure, or to the end of the client's request.
    pub(crate) time: Duration,
}

impl Entry<'_> {
    /// The host and port that the client named, without any `user:password@` before them.
    pub(crate) fn host(&self) -> Option<&[u8]> {
        let authority = match self.request.authority.as_bytes() {
            b"" => self.request.headers.get(HOST)?,
            authority => authority,
        };
        authority.rsplit(|&byte| byte == b'@').next()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    pub(crate) fn protocol(&self) -> &'static str {
        match self.request.version {
            Version::HTTP_10 => "HTTP/1.0",
            Version::HTTP_2 => "HTTP/2.0",
            _ => "HTTP/1.1",
        }
    }
}
