//! A request's head. Its body travels beside it, since a head can be cloned and a body cannot.

use forestall_http1::{Headers, Text};
use http::{Method, Version};

use super::target::Target;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) target: Target,
    pub(crate) version: Version,
    /// The host and port. Once the request is cleaned, it is valid and in lower case. Before that
    /// it is empty, unless the target named it.
    pub(crate) authority: Text,
    pub(crate) headers: Headers,
    /// The client uses HTTPS.
    pub(crate) is_secure: bool,
    /// It said `TE: trailers`.
    pub(crate) accepts_trailers: bool,
    /// It said `Expect: 100-continue`.
    pub(crate) expects_continue: bool,
    /// It asks to upgrade to a WebSocket.
    pub(crate) is_websocket: bool,
    /// Set by the proxy for a request that uses the cache. Other clients may get its response, so it
    /// must not be sent on a connection that its own client has logged in.
    pub(crate) uses_cache: bool,
}

impl Request {
    /// A request as a client sent it. Later steps fill in the other fields.
    #[inline]
    pub(crate) fn new(
        method: Method,
        target: Target,
        version: Version,
        headers: Headers,
    ) -> Request {
        Request {
            method,
            target,
            version,
            authority: Text::default(),
            headers,
            is_secure: false,
            accepts_trailers: false,
            expects_continue: false,
            is_websocket: false,
            uses_cache: false,
        }
    }

    /// Moves it out, and leaves an empty one.
    #[inline]
    pub(crate) fn take(&mut self) -> Request {
        let empty = Request::new(Method::GET, Target::default(), self.version, Headers::new());
        std::mem::replace(self, empty)
    }

    /// Whether its method is `GET` or `HEAD`.
    #[inline]
    pub(crate) fn is_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    #[inline]
    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }
}

/// An authority's name or address.
pub(crate) fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => host,
        _ => authority,
    }
}
