//! Sends a request to one of an origin's servers, and to another if that is safe and needed.

mod download;
mod failure;
mod group;
mod health;
mod login;
mod outbound;
mod pool;
mod probe;
mod server;
mod status;
mod upload;

use std::fmt::Display;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_policy::credentials::logs_in_connection;
use forestall_policy::fields::{members, remove_hop_by_hop};
use http::header::{CONTENT_LENGTH, DATE, TRANSFER_ENCODING, UPGRADE, VIA};
use http::{HeaderMap, HeaderName, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use rustix::io::Errno;
use tokio::time::{Instant, timeout, timeout_at};

use crate::body::Body;
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::limits::Limit;
use crate::metrics::Counter;
use crate::route::Route;
use crate::throttle::Throttle;
pub(crate) use download::Download;
pub(crate) use failure::Failure;
pub(crate) use group::Origin;
pub(crate) use login::Logins;
use pool::{Lease, Pool, Sender};
pub(crate) use probe::Prober;
use server::Server;
pub(crate) use status::samples;
pub(crate) use upload::Upload;

/// RFC 9112 §7.2
const TRANSFER_CODINGS: [&str; 5] = ["gzip", "x-gzip", "deflate", "compress", "x-compress"];

/// With these an application leaves a download to its proxy, and sends no body itself.
const INTERNAL_REDIRECTS: [&str; 3] = ["x-accel-redirect", "x-sendfile", "x-lighttpd-send-file"];

/// A request that has been through this many of us is going round in circles.
const HOPS_MAX: usize = 8;
/// A request that kills servers kills no more than this many.
const SERVERS_TRIED_MAX: usize = 3;
/// Where another server could still be asked, a body up to this size is not passed on until it
/// has all come.
const HELD_BYTES_MAX: u64 = 256 << 10;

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

/// A request on its way, through however many attempts.
struct Errand<'a, A> {
    request: &'a Inbound,
    method: &'a Method,
    adjust: A,
    upload: Upload,
    /// What a connection gave back, having closed before it took any of it.
    unsent: Option<Box<Request<Body>>>,
    was_sent: bool,
}

impl<A> Errand<'_, A> {
    /// RFC 9110 §9.2.2
    fn may_be_sent(&self) -> bool {
        !self.was_sent || self.method.is_idempotent() && self.upload.is_repeatable()
    }
}

impl<'a> Way<'a> {
    /// Sends `request` with this `method`, and with its headers as `adjust` leaves them.
    pub(crate) async fn send(
        self,
        request: &Inbound,
        method: &Method,
        adjust: impl Fn(&mut HeaderMap),
        upload: Upload,
    ) -> Result<Answer, Failure> {
        let hops = members(&request.headers, VIA).filter(|hop| hop.ends_with(b" forestall"));
        if hops.count() >= HOPS_MAX {
            return Err(Failure::Loop);
        }
        let mut errand = Errand { request, method, adjust, upload, unsent: None, was_sent: false };
        let (origin, mut tried, mut last) = (self.origin(), Vec::new(), Err(Failure::Unreachable));
        while let Some(at) = self.choose(request, &tried) {
            let result = self.attempt(&origin.servers[at], &mut errand).await;
            let may_go_on = errand.may_be_sent()
                && tried.len() + 1 < SERVERS_TRIED_MAX.min(origin.servers.len());
            let result = match result {
                Ok(answer) if may_go_on => Box::pin(self.hold(&origin.servers[at], answer)).await,
                other => other,
            };
            let is_worth_another = match &result {
                // A parent has tried the origin's servers already.
                Ok(answer) => {
                    matches!(answer.status.as_u16(), 502..=504) && !origin.settings.are_parents
                }
                // After a time-out, a second server would likely be kept as busy as the first.
                Err(failure) => failure.is_before_sending() || *failure == Failure::Broken,
            };
            // A server's own error page says more than another's silence.
            if result.is_ok() || last.is_err() {
                last = result;
            }
            if !(may_go_on && is_worth_another) {
                break;
            }
            self.client.count(Counter::OriginRetries);
            tried.push(at);
        }
        let may_have_acted = errand.was_sent && !method.is_safe();
        last.map_err(|f| if may_have_acted && f.is_before_sending() { Failure::Broken } else { f })
    }

    fn origin(self) -> &'a Origin {
        &self.client.edge().origins[self.origin]
    }

    /// A client that has logged in a connection stays with that server.
    fn choose(self, request: &Inbound, tried: &[usize]) -> Option<usize> {
        let origin = self.origin();
        let has_login = |server| self.logged_in(server).is_some();
        if self.client.activity.logins.any()
            && tried.is_empty()
            && let Some(at) = origin.servers.iter().position(has_login)
        {
            return Some(at);
        }
        origin.choose(self.client, request, tried)
    }

    fn logged_in(self, server: &Server) -> Option<Arc<Pool>> {
        let shared = &server.pools[self.client.worker.index];
        self.client.activity.logins.find(shared, self.client.address)
    }

    fn lend(self, server: &Server, request: &Inbound) -> Lease {
        let shared = &server.pools[self.client.worker.index];
        if logs_in_connection(&request.headers) {
            let own = self.client.activity.logins.find_or_add(shared, self.client.address);
            return shared.lend(Some(own));
        }
        // What is fetched for the cache must not use a login that its client has made since.
        shared.lend(self.logged_in(server).filter(|_| !request.may_be_stored))
    }

    /// A server may close a kept connection just as it is used. What is safe to repeat then goes
    /// again, on a new one (RFC 9112 §9.3.1).
    async fn attempt(
        self,
        server: &Server,
        errand: &mut Errand<'_, impl Fn(&mut HeaderMap)>,
    ) -> Result<Answer, Failure> {
        let mut lease = self.lend(server, errand.request);
        loop {
            let is_kept = lease.sender.is_some();
            let mut sender = match lease.sender.take() {
                Some(sender) => sender,
                None => Box::pin(self.connect(server)).await?,
            };
            let outbound = errand.unsent.take().map_or_else(
                || {
                    let (body, adjust) = (errand.upload.body(), &errand.adjust);
                    errand.upload.prepare(self.outbound(
                        errand.request,
                        errand.method,
                        adjust,
                        body,
                    ))
                },
                |boxed| *boxed,
            );
            self.client.count(Counter::OriginRequests);
            let was_sent = std::mem::replace(&mut errand.was_sent, true);
            let response = pin!(sender.try_send_request(outbound));
            let mut error = match self.wait(server, response, &errand.upload).await? {
                Ok(response) => {
                    lease.sender = Some(sender);
                    return self.accept(server, errand.request, response, lease);
                }
                Err(error) => error,
            };
            if let Some(failure) = errand.upload.failure() {
                return Err(failure);
            }
            errand.unsent = error.take_message().map(Box::new);
            errand.was_sent = was_sent || errand.unsent.is_none();
            let error = error.into_error();
            if !is_kept || !errand.may_be_sent() || error.is_parse() {
                return Err(self.fail(server, Failure::Broken, error));
            }
        }
    }

    async fn connect(self, server: &Server) -> Result<Sender, Failure> {
        match timeout(self.route.timeouts.connect, server.connect()).await {
            Ok(Ok(sender)) => {
                self.client.count(Counter::OriginConnections);
                Ok(sender)
            }
            // Our own shortage says nothing of the server's health.
            Ok(Err(error)) if is_our_shortage(&error) => {
                self.client.broke(Limit::Descriptors);
                self.client.worker.must_make_room.store(true, Relaxed);
                Err(self.report(server, Failure::Unreachable, error))
            }
            Ok(Err(error)) => Err(self.fail(server, Failure::Unreachable, error)),
            Err(_) => Err(self.fail(server, Failure::SlowToConnect, "`connect_timeout` passed")),
        }
    }

    /// Waits for the response's head. An upload that makes progress never times out.
    async fn wait<F: Future>(
        self,
        server: &Server,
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
                _ if upload.awaits_client() => {
                    self.client.broke(Limit::SlowWriter);
                    return Err(Failure::ClientStalled);
                }
                _ => return Err(self.fail(server, Failure::Slow, "`response_timeout` passed")),
            }
        }
    }

    fn accept(
        self,
        server: &Server,
        request: &Inbound,
        response: Response<Incoming>,
        lease: Lease,
    ) -> Result<Answer, Failure> {
        let (mut head, incoming) = response.into_parts();
        let mut upgrade = None;
        if head.status.is_informational() {
            let to = head.headers.get(UPGRADE).map_or(&[][..], |to| to.as_bytes());
            if !(request.is_websocket && to.eq_ignore_ascii_case(b"websocket")) {
                return Err(self.fail(server, Failure::Broken, "it switched protocols, unasked"));
            }
            upgrade = head.extensions.remove();
        }
        if head.headers.contains_key(TRANSFER_ENCODING) {
            let compresses = |coding: &[u8]| {
                TRANSFER_CODINGS.iter().any(|known| coding.eq_ignore_ascii_case(known.as_bytes()))
            };
            if members(&head.headers, TRANSFER_ENCODING).any(compresses) {
                let cause = "it compressed in Transfer-Encoding, unasked";
                return Err(self.fail(server, Failure::Broken, cause));
            }
            // RFC 9112 §6.3
            head.headers.remove(CONTENT_LENGTH);
        }
        server.answered(head.status, self.client);
        let is_internal = |name: &&HeaderName| INTERNAL_REDIRECTS.contains(&name.as_str());
        if let Some(name) = head.headers.keys().find(is_internal) {
            let cause =
                format_args!("its answer to {} has {name}", request.target.path().escape_debug());
            return Err(self.report(server, Failure::InternalRedirect, cause));
        }
        remove_hop_by_hop(&mut head.headers);
        // RFC 9110 §6.6.1
        head.headers.entry(DATE).or_insert_with(|| self.client.edge().clock.now().to_header());
        let body = Download::new(incoming, lease, self.route.timeouts.idle, upgrade);
        Ok(Answer { status: head.status, headers: head.headers, body })
    }

    /// Waits for a small body, so that a server that dies in the middle of it fails no request.
    async fn hold(self, server: &Server, mut answer: Answer) -> Result<Answer, Failure> {
        if answer.body.remaining().is_some_and(|bytes| bytes <= HELD_BYTES_MAX) {
            answer.body.hold().await.map_err(|error| self.fail(server, Failure::Broken, error))?;
        }
        Ok(answer)
    }

    fn fail(self, server: &Server, failure: Failure, cause: impl Display) -> Failure {
        server.failed(failure, &cause, self.client.edge().clock.now());
        self.report(server, failure, cause)
    }

    fn report(self, server: &Server, failure: Failure, cause: impl Display) -> Failure {
        static LOG: Throttle = Throttle::new();
        self.client.count(Counter::OriginErrors);
        if LOG.allows() {
            tracing::warn!("{}: {failure}: {cause}", server.url);
        }
        failure
    }
}

fn is_our_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS))
}
