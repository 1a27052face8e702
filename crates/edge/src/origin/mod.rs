//! Sends a request to an origin, on a kept connection where there is one.

mod connect;
mod download;
mod pool;
mod upload;

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_policy::fields::{members, remove_hop_by_hop};
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, HOST, TE, TRANSFER_ENCODING, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version};
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use crate::body::Body;
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::metrics::Counter;
use crate::reply::{Forward, Reply};
use crate::route::Route;
use crate::strip::strip_headers;
pub(crate) use connect::Origin;
pub(crate) use download::Download;
pub(crate) use pool::Pool;
pub(crate) use upload::Upload;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const SURROGATE_CAPABILITY: HeaderName = HeaderName::from_static("surrogate-capability");

/// RFC 9112 §7.2
const TRANSFER_CODINGS: [&str; 5] = ["gzip", "x-gzip", "deflate", "compress", "x-compress"];

/// A request that has been through this many of us is going round in circles.
const HOPS_MAX: usize = 8;

/// A client's way to one origin, by one route.
#[derive(Clone, Copy)]
pub(crate) struct Way<'a> {
    pub(crate) client: &'a Arc<Client>,
    pub(crate) route: &'a Route,
    pub(crate) origin: usize,
}

/// An origin's response, without its hop-by-hop headers.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Download,
}

/// Why there is no response, and whose fault that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the origin cannot be reached")]
    Unreachable,
    /// As with `Unreachable`, no origin has seen any of the request.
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
    #[error("the origin leads back to this edge")]
    Loop,
}

impl Failure {
    pub(crate) fn reply(self, forward: impl Into<Forward>) -> Reply {
        let (status, detail) = match self {
            Failure::Unreachable => (StatusCode::BAD_GATEWAY, "origin-unreachable"),
            Failure::SlowToConnect => (StatusCode::GATEWAY_TIMEOUT, "origin-connect-timeout"),
            Failure::Slow => (StatusCode::GATEWAY_TIMEOUT, "origin-timeout"),
            Failure::Broken => (StatusCode::BAD_GATEWAY, "origin-broken"),
            Failure::ClientBroke => (StatusCode::BAD_REQUEST, "client-broken"),
            Failure::ClientStalled => (StatusCode::REQUEST_TIMEOUT, "client-timeout"),
            Failure::Loop => (StatusCode::LOOP_DETECTED, "loop"),
        };
        Reply::refuse(status, self).because(Forward { detail: Some(detail), ..forward.into() })
    }
}

impl Way<'_> {
    /// Sends `request` with this `method`, and with its headers as `adjust` leaves them.
    ///
    /// An origin may close a kept connection just as it is used. An idempotent request is then
    /// repeated once, on a new one (RFC 9112 §9.3.1).
    pub(crate) async fn send(
        self,
        request: &Inbound,
        method: &Method,
        adjust: impl Fn(&mut HeaderMap),
        mut upload: Upload,
    ) -> Result<Answer, Failure> {
        if members(&request.headers, VIA).filter(|hop| hop.ends_with(b" forestall")).count()
            >= HOPS_MAX
        {
            return Err(Failure::Loop);
        }
        let pool = &self.client.worker.pools[self.origin];
        let (mut kept, mut unsent, mut was_sent) = (pool.take(), None, false);
        loop {
            let is_kept = kept.is_some();
            let mut sender = match kept.take() {
                Some(sender) => sender,
                None => {
                    self.connect().await.map_err(|f| if was_sent { Failure::Broken } else { f })?
                }
            };
            let outbound = unsent.take().map_or_else(
                || self.outbound(request, method, &adjust, upload.body()),
                |boxed: Box<_>| *boxed,
            );
            self.client.count(Counter::OriginRequests);
            let response = pin!(sender.try_send_request(outbound));
            match self.wait(response, &upload).await? {
                Ok(response) => return self.accept(response, pool.lend(sender)),
                Err(_) if upload.is_broken() => return Err(Failure::ClientBroke),
                Err(mut error) => {
                    unsent = error.take_message().map(Box::new);
                    was_sent |= unsent.is_none();
                    let error = error.into_error();
                    let may_repeat = method.is_idempotent() && upload.is_repeatable();
                    if !(is_kept && (unsent.is_some() || may_repeat && !error.is_parse())) {
                        return Err(self.fail(Failure::Broken, &io::Error::other(error)));
                    }
                }
            }
        }
    }

    async fn connect(self) -> Result<pool::Sender, Failure> {
        let origin = &self.client.edge().origins[self.origin];
        let deadline = Instant::now() + self.route.timeouts.connect;
        match timeout_at(deadline, Box::pin(origin.connect())).await {
            Ok(Ok(sender)) => {
                self.client.count(Counter::OriginConnections);
                Ok(sender)
            }
            Ok(Err(error)) => Err(self.fail(Failure::Unreachable, &error)),
            Err(_) => {
                Err(self
                    .fail(Failure::SlowToConnect, &io::Error::other("`connect_timeout` passed")))
            }
        }
    }

    fn outbound(
        self,
        request: &Inbound,
        method: &Method,
        adjust: impl Fn(&mut HeaderMap),
        body: Body,
    ) -> Request<Body> {
        let mut headers = HeaderMap::with_capacity(request.headers.len() + 8);
        let host = self.route.origin_host.as_ref().unwrap_or(&request.authority);
        headers.insert(HOST, host.clone());
        for (name, value) in request.headers.iter().filter(|(name, _)| *name != HOST) {
            headers.append(name.clone(), value.clone());
        }
        adjust(&mut headers);
        let via = match request.version {
            Version::HTTP_2 => const { HeaderValue::from_static("2 forestall") },
            Version::HTTP_10 => const { HeaderValue::from_static("1.0 forestall") },
            _ => const { HeaderValue::from_static("1.1 forestall") },
        };
        headers.append(VIA, via);
        headers.insert(X_FORWARDED_FOR, self.client.address_text.clone());
        headers.insert(X_FORWARDED_HOST, request.authority.clone());
        headers.insert(X_FORWARDED_PROTO, const { HeaderValue::from_static("http") });
        let capability = const { HeaderValue::from_static("forestall=\"Surrogate/1.0\"") };
        headers.insert(SURROGATE_CAPABILITY, capability);
        if request.takes_trailers {
            // RFC 9110 §10.1.4
            headers.insert(TE, HeaderValue::from_static("trailers"));
            headers.insert(CONNECTION, HeaderValue::from_static("te"));
        }
        strip_headers(&self.route.request_strip, &mut headers);
        // The framing is ours alone, so the origin cannot see another end than we did.
        match body.remaining() {
            Some(0) if method.is_safe() => headers.remove(CONTENT_LENGTH),
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => {
                headers.remove(CONTENT_LENGTH);
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))
            }
        };
        let mut outbound = Request::new(body);
        *outbound.method_mut() = method.clone();
        *outbound.uri_mut() = Uri::from(request.target.clone());
        *outbound.headers_mut() = headers;
        outbound
    }

    /// Waits for the response's head. An upload that makes progress never times out.
    async fn wait<F: Future>(
        self,
        mut response: Pin<&mut F>,
        upload: &Upload,
    ) -> Result<F::Output, Failure> {
        let mut since = Instant::now();
        loop {
            let deadline = since + self.route.timeouts.response;
            if let Ok(result) = timeout_at(deadline, response.as_mut()).await {
                return Ok(result);
            }
            match upload.last_progress() {
                Some(moved) if moved > since => since = moved,
                _ if upload.awaits_client() => return Err(Failure::ClientStalled),
                _ => {
                    return Err(
                        self.fail(Failure::Slow, &io::Error::other("`response_timeout` passed"))
                    );
                }
            }
        }
    }

    fn accept(
        self,
        response: http::Response<Incoming>,
        lease: pool::Lease,
    ) -> Result<Answer, Failure> {
        let (mut head, incoming) = response.into_parts();
        if head.status.is_informational() {
            return Err(self.fail(Failure::Broken, &io::Error::other("it switched protocols")));
        }
        if head.headers.contains_key(TRANSFER_ENCODING) {
            let compresses = |coding: &[u8]| {
                TRANSFER_CODINGS.iter().any(|known| coding.eq_ignore_ascii_case(known.as_bytes()))
            };
            if members(&head.headers, TRANSFER_ENCODING).any(compresses) {
                let cause = io::Error::other("it compressed in Transfer-Encoding, unasked");
                return Err(self.fail(Failure::Broken, &cause));
            }
            // RFC 9112 §6.3
            head.headers.remove(CONTENT_LENGTH);
        }
        remove_hop_by_hop(&mut head.headers);
        // RFC 9110 §6.6.1
        head.headers.entry(DATE).or_insert_with(|| self.client.edge().clock.now().to_header());
        let body = Download::new(incoming, lease, self.route.timeouts.idle);
        Ok(Answer { status: head.status, headers: head.headers, body })
    }

    /// Counts a failure, and logs it unless another was logged in this second.
    fn fail(self, failure: Failure, cause: &io::Error) -> Failure {
        static LOGGED: AtomicU64 = AtomicU64::new(0);
        self.client.count(Counter::OriginErrors);
        let second = crate::Clock::default().now().floor().0;
        if LOGGED.swap(second, Relaxed) != second {
            let origin = &self.client.edge().origins[self.origin];
            tracing::warn!("{}: {failure}: {cause}", origin.url());
        }
        failure
    }
}
