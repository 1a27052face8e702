//! Sends a request to one of an origin's servers, and retries it on another if that is safe.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_http1::Headers;
use forestall_http1::name::{DATE, VIA};
use forestall_policy::credentials::has_connection_auth;
use hashlink::LruCache;
use http::Method;
use tokio::time::timeout;

use super::call::OriginCall;
use super::failure::{Failure, is_out_of_descriptors};
use super::origin::Origin;
use super::pool::{Lease, Pool};
use super::server::Server;
use super::transport::exchange::{Error, OriginResponse, OutboundRequest};
use super::transport::{Upload, fastcgi, h1, uwsgi};
use super::{login, outbound};
use crate::config::{OriginUrl, Protocol};
use crate::context::Context;
use crate::message::{Body, Request, X_ACCEL_REDIRECT};
use crate::metrics::{Counter, Limit};
use crate::queue::Slot;
use crate::route::network_of;
use crate::throttle::Throttle;

/// Response headers that ask the proxy to serve a file itself. Unless the edge does, such a response
/// is an error.
const INTERNAL_REDIRECTS: [&str; 3] = ["x-accel-redirect", "x-sendfile", "x-lighttpd-send-file"];

/// A request that has passed through this many edges is in a loop.
const HOPS_MAX: usize = 8;
/// The most servers to try, which limits the damage from a request that crashes them.
const SERVERS_TRIED_MAX: usize = 3;
/// While another server could still be tried, a body up to this size is read whole before the
/// response is passed on.
const BUFFERED_BYTES_MAX: u64 = 256 << 10;

/// How many hosts beside an origin's own servers a worker keeps connections to.
const OTHER_HOSTS_MAX: usize = 256;

/// An origin, with one worker's connections to it.
#[derive(Debug)]
pub(crate) struct Upstream {
    pub(crate) origin: Arc<Origin>,
    /// One for each of the origin's servers.
    pub(super) pools: Vec<Rc<Pool>>,
    /// The URL of each, for logs.
    server_names: Vec<Rc<str>>,
    worker: usize,
    /// Just after the turn that was taken last. No server's next turn comes before it.
    pub(super) current_turn: Cell<u64>,
    /// The hosts that it has redirected to, or that requests have named.
    pub(super) others: RefCell<LruCache<OriginUrl, Rc<Upstream>>>,
}

/// The state of one request across its attempts.
struct RetryState<'a> {
    cx: &'a Context,
    request: &'a Request,
    call: &'a OriginCall<'a>,
    outbound: OutboundRequest<'a>,
    /// Some server may have received it.
    was_sent: bool,
}

/// Shows that a request has waited for the origin's `max_connections`, if that is set.
#[derive(Clone, Debug)]
pub(crate) struct Turn(Option<Rc<Slot>>);

impl Upstream {
    /// Waits until the origin may be sent another request. `key_hash` is that of its cache key, if
    /// other requests may wait for its response.
    #[inline]
    pub(crate) async fn wait_for_turn(
        &self,
        cx: &Context,
        key_hash: Option<u64>,
    ) -> Result<Turn, Failure> {
        let Some(queue) = &self.origin.queue else { return Ok(Turn(None)) };
        match Box::pin(queue.enter(network_of(cx.client.address), key_hash)).await {
            Some(slot) => Ok(Turn(Some(Rc::new(slot)))),
            None => {
                cx.count_limit(Limit::OriginQueue);
                Err(Failure::Overloaded)
            }
        }
    }

    /// This client waits for another's request, which may take this client's turn if that is sooner.
    pub(crate) fn lend_turn(&self, cx: &Context, key_hash: u64) {
        if let Some(queue) = &self.origin.queue {
            queue.promote(key_hash, network_of(cx.client.address));
        }
    }

    /// Sends `request` with this `method`, and with its headers as `adjust` leaves them. It waits
    /// for its `turn` first, unless the caller has.
    pub(crate) async fn send(
        &self,
        cx: &Context,
        turn: Option<Turn>,
        request: &Request,
        method: &Method,
        adjust: impl FnOnce(&mut Headers),
        body: Body,
    ) -> Result<OriginResponse, Failure> {
        let hops = request.headers.members(VIA).filter(|hop| hop.ends_with(b" forestall"));
        if request.headers.contains(VIA) && hops.count() >= HOPS_MAX {
            return Err(Failure::Loop);
        }
        let mut upload = match body {
            Body::Full(bytes) => Upload::Buffered(bytes),
            Body::Stored(reader) => Upload::Spooled(Box::new(reader)),
            body => Box::pin(Upload::from_stream(cx, request, body)).await?,
        };
        let turn = match turn {
            Some(turn) => turn,
            None => self.wait_for_turn(cx, None).await?,
        };
        let settings = &self.origin.settings;
        let mut headers = request.headers.clone();
        adjust(&mut headers);
        let call = OriginCall::new(cx, request, method, turn.0);
        call.add_ids(&mut headers);
        let mut result = if self.origin.reaches_other_hosts {
            Box::pin(self.send_to_other_hosts(&call, headers, upload)).await
        } else {
            let head = outbound::encode(cx, request, method, &mut headers, &mut upload, settings)?;
            drop(headers);
            let outbound =
                OutboundRequest::new(&head, method, upload, request, settings.protocol());
            self.transmit(&call, outbound).await
        };
        call.finish(&mut result);
        result
    }

    /// Sends an encoded request to one of the origin's own servers.
    #[inline]
    pub(super) async fn transmit<'a>(
        &self,
        call: &'a OriginCall<'a>,
        outbound: OutboundRequest<'a>,
    ) -> Result<OriginResponse, Failure> {
        let OriginCall { cx, request, .. } = *call;
        let mut state = RetryState { cx, request, call, outbound, was_sent: false };
        if self.pools.len() == 1 {
            self.try_server(0, &mut state).await
        } else {
            Box::pin(self.try_servers(&mut state)).await
        }
        .map_err(|failure| state.final_failure(failure))
    }

    /// Tries the best server, and then the next best while that is safe and may help.
    async fn try_servers(&self, state: &mut RetryState<'_>) -> Result<OriginResponse, Failure> {
        let mut tried = Vec::new();
        let mut best = Err(Failure::Unreachable);
        while let Some(index) = self.choose_server(state.cx, state.request, &tried) {
            tried.push(index);
            let mut result = self.try_server(index, state).await;
            let may_retry =
                state.is_safe_to_retry() && tried.len() < SERVERS_TRIED_MAX.min(self.pools.len());
            if may_retry && let Ok(response) = result {
                result = buffer_small_body(state.cx, &self.origin.servers[index], response).await;
            }
            let is_worth_retrying = match &result {
                // A parent edge has tried the origin's servers already.
                Ok(response) => {
                    matches!(response.status.as_u16(), 502..=504)
                        && !self.origin.settings.are_parents
                }
                // After a timeout, a second server would likely be kept as busy as the first.
                Err(failure) => failure.is_before_sending() || *failure == Failure::BadResponse,
            };
            // Keep an earlier 5xx response in preference to a later connection failure.
            if result.is_ok() || best.is_err() {
                best = result;
            }
            if !(may_retry && is_worth_retrying) {
                break;
            }
            state.cx.count(Counter::OriginRetries);
        }
        best
    }

    /// Makes one attempt, and times it.
    #[inline]
    async fn try_server(
        &self,
        index: usize,
        state: &mut RetryState<'_>,
    ) -> Result<OriginResponse, Failure> {
        state.call.begin_attempt(&self.server_names[index]);
        let result = self.exchange_with(index, state).await;
        let time = state.call.end_attempt(&result);
        // A refused connection is quick, and would make a dead server look fast.
        if matches!(result, Ok(_) | Err(Failure::ResponseTimeout)) {
            self.origin.servers[index].latencies[self.worker].record(Some(time));
        }
        result
    }

    /// A server may close an idle connection just as it is reused. A request that is safe to repeat
    /// is then sent again, on a new connection (RFC 9112 §9.3.1).
    #[inline]
    async fn exchange_with(
        &self,
        index: usize,
        state: &mut RetryState<'_>,
    ) -> Result<OriginResponse, Failure> {
        let cx = state.cx;
        let server = &self.origin.servers[index];
        let private_pool = state.private_pool(&self.pools[index]);
        let pool = private_pool.as_ref().unwrap_or(&self.pools[index]);
        let protocol = server.url.protocol;
        let mut may_reuse = true;
        if protocol == Protocol::FastCgi && !state.outbound.can_be_repeated() {
            // php-fpm ends a worker after `pm.max_requests` without saying so.
            may_reuse = false;
            pool.close_one();
        }
        loop {
            let idle = if may_reuse { pool.take_idle() } else { None };
            let mut lease = match idle {
                Some(lease) => lease,
                None => {
                    let connected = Box::pin(connect(cx, server, pool)).await;
                    state.call.end_connect();
                    connected?
                }
            };
            lease.slot.clone_from(&state.call.slot);
            let is_reused = lease.is_reused;
            cx.count(Counter::OriginRequests);
            state.was_sent = true;
            let result = match protocol {
                Protocol::FastCgi => {
                    Box::pin(fastcgi::exchange(cx, lease, &mut state.outbound)).await
                }
                Protocol::Http | Protocol::Uwsgi => {
                    h1::exchange(cx, lease, &mut state.outbound).await
                }
            };
            match result {
                Ok(response) => return check_response(cx, server, state.request, response),
                Err(Error::Closed(_)) if is_reused && state.is_safe_to_retry() => may_reuse = false,
                Err(Error::Closed(_))
                    if protocol == Protocol::Uwsgi
                        && uwsgi::may_be_too_large(state.outbound.head) =>
                {
                    let cause = "the request's head may not fit uWSGI's `--buffer-size`";
                    return Err(report(cx, server, Failure::Aborted, cause));
                }
                Err(error) => return Err(failure_of(cx, server, error)),
            }
        }
    }

    pub(crate) fn new(origin: Arc<Origin>, worker: usize) -> Upstream {
        let pool = |server: &Server| {
            let limit = origin.settings.queue.map_or(usize::MAX, |queue| queue.max_connections);
            let idle_max = limit.div_ceil(server.pool_states.len());
            Pool::new(
                Arc::clone(&server.pool_states[worker]),
                idle_max,
                origin.settings.connection_age_max(),
            )
        };
        Upstream {
            pools: origin.servers.iter().map(pool).collect(),
            server_names: origin.servers.iter().map(|it| it.url.to_string().into()).collect(),
            worker,
            origin,
            current_turn: Cell::new(0),
            others: RefCell::new(LruCache::new(OTHER_HOSTS_MAX)),
        }
    }

    /// Closes idle connections that are old or broken. Called once a second.
    pub(crate) fn prune(&self) {
        self.pools.iter().for_each(|pool| pool.prune());
        self.others.borrow().iter().for_each(|(_, other)| other.prune());
    }
}

impl<'a> OutboundRequest<'a> {
    #[inline]
    pub(super) fn new(
        head: &'a [u8],
        method: &'a Method,
        upload: Upload,
        request: &'a Request,
        protocol: Protocol,
    ) -> Self {
        let body_encoder =
            if protocol == Protocol::FastCgi { Some(fastcgi::stdin_records as _) } else { None };
        OutboundRequest { head, method, upload, body_encoder, upgrade: request.upgrade() }
    }

    /// RFC 9110 §9.2.2
    fn can_be_repeated(&self) -> bool {
        self.method.is_idempotent() && !matches!(self.upload, Upload::Streamed { .. })
    }
}

impl RetryState<'_> {
    fn is_safe_to_retry(&self) -> bool {
        !self.was_sent || self.outbound.can_be_repeated()
    }

    /// If an earlier attempt sent an unsafe method, do not report a connect failure: callers take
    /// that to mean that the origin never got the request.
    fn final_failure(&self, failure: Failure) -> Failure {
        let may_have_changed_origin_state = self.was_sent && !self.outbound.method.is_safe();
        if may_have_changed_origin_state && failure.is_before_sending() {
            Failure::Aborted
        } else {
            failure
        }
    }

    /// The client's own connections to the server of `common_pool`, if it must use those.
    #[inline]
    fn private_pool(&self, common_pool: &Rc<Pool>) -> Option<Rc<Pool>> {
        if has_connection_auth(&self.request.headers) {
            Some(login::private_pool_for_login(&self.cx.client, common_pool))
        } else if self.request.uses_cache {
            // A cache fetch must use the shared pool, even if this client has authenticated a
            // connection since the request began.
            None
        } else {
            login::private_pool(&self.cx.client, common_pool)
        }
    }
}

async fn connect(cx: &Context, server: &Server, pool: &Rc<Pool>) -> Result<Lease, Failure> {
    let active = pool.start_request();
    match timeout(cx.route().timeouts.connect, server.connect()).await {
        Ok(Ok(socket)) => {
            cx.count(Counter::OriginConnections);
            Ok(active.with_socket(socket))
        }
        // That says nothing about the server's health.
        Ok(Err(error)) if is_out_of_descriptors(&error) => {
            cx.count_limit(Limit::Descriptors);
            cx.client.worker.must_close_idle.store(true, Relaxed);
            Err(report(cx, server, Failure::Unreachable, error))
        }
        Ok(Err(error)) => Err(blame_server(cx, server, Failure::Unreachable, error)),
        Err(_) => {
            Err(blame_server(cx, server, Failure::ConnectTimeout, "`connect_timeout` passed"))
        }
    }
}

#[inline]
fn check_response(
    cx: &Context,
    server: &Server,
    request: &Request,
    mut response: OriginResponse,
) -> Result<OriginResponse, Failure> {
    let now = cx.now();
    server.record_response(response.status, now, &cx.client.worker.counters);
    if let Some(sticky_server) = &request.annotations().sticky_server {
        sticky_server.store(server.id, Relaxed);
    }
    for name in response.headers.unknown_names() {
        if let Some(internal) = INTERNAL_REDIRECTS.iter().find(|internal| name.is(internal))
            && !(name == X_ACCEL_REDIRECT && cx.route().follows_internal_redirects)
        {
            let path = request.target.path().escape_debug();
            let cause = format_args!("its answer to {path} has {internal}");
            return Err(report(cx, server, Failure::InternalRedirect, cause));
        }
    }
    // RFC 9110 §6.6.1
    if !response.headers.contains(DATE) {
        response.headers.append(DATE, now.to_header());
    }
    Ok(response)
}

/// Reads a small body now, so that a server that dies in the middle of it fails no request.
async fn buffer_small_body(
    cx: &Context,
    server: &Server,
    mut response: OriginResponse,
) -> Result<OriginResponse, Failure> {
    if matches!(response.body, Body::Stream(_, Some(..=BUFFERED_BYTES_MAX))) {
        let read = response.body.read_all().await;
        let bytes = read.map_err(|error| blame_server(cx, server, Failure::BadResponse, error))?;
        response.body = Body::Full(bytes);
    }
    Ok(response)
}

#[cold]
fn failure_of(cx: &Context, server: &Server, error: Error) -> Failure {
    match error {
        Error::Client(failure) => {
            if failure == Failure::ClientTimeout {
                cx.count_limit(Limit::SlowWriter);
            }
            failure
        }
        Error::Timeout => blame_server(cx, server, Failure::ResponseTimeout, error),
        _ => blame_server(cx, server, Failure::BadResponse, error),
    }
}

/// Counts a failure against the server's health, and reports it.
fn blame_server(cx: &Context, server: &Server, failure: Failure, cause: impl Display) -> Failure {
    server.record_failure(failure, &cause, cx.now());
    report(cx, server, failure, cause)
}

fn report(cx: &Context, server: &Server, failure: Failure, cause: impl Display) -> Failure {
    static LOG: Throttle = Throttle::new();
    cx.count(Counter::OriginErrors);
    if LOG.allows() {
        tracing::warn!("{}: {failure}: {cause}", server.url);
    }
    failure
}
