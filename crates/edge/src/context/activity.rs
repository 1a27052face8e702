//! A client connection's state, from which its worker enforces the client timeout.
//!
//! No request sets a timer for its client. A connection only records its progress, and its worker
//! checks once a second for connections that have made none.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Waker;

use forestall_cache::Account;

use super::certificate::ShownCertificate;
use crate::config::limits::Limits;
use crate::metrics::Limit;
use crate::wire::Traffic;

/// A client that sends or reads less than this within a timeout counts as stalled.
pub(crate) const PROGRESS_BYTES: u64 = 1 << 10;
/// How long the rest of a refused body is read, so that a reset does not overtake the response.
const LINGER_SECONDS: u64 = 5;
/// The count of a connection's stream resets falls from its limit to zero in this time.
const RESET_SECONDS: u32 = 10;

/// About how much memory each of these takes, apart from bodies.
const CONNECTION_BYTES: u64 = 10 << 10;
const TLS_BYTES: u64 = 16 << 10;
const HTTP2_BYTES: u64 = 40 << 10;
const REQUEST_BYTES: u64 = 8 << 10;
/// What TLS holds back while the socket is full.
const TLS_UNSENT_BYTES: u64 = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub(crate) traffic: Rc<Traffic>,
    /// Requests that have begun and not ended.
    open_requests: Cell<u32>,
    /// Those of them that wait for us, and not for the client. Such waits have their own timeouts.
    waiting_requests: Cell<u32>,
    began_since_tick: Cell<bool>,
    has_had_request: Cell<bool>,
    read_at_last_request_end: Cell<u64>,
    written_at_last_progress: Cell<u64>,
    stalled_seconds: Cell<u32>,
    stream_resets: Cell<u32>,

    is_draining: Cell<bool>,
    /// The next response is the last. Closing an idle connection instead could lose a request that
    /// is just being sent.
    is_keep_alive_off: Cell<bool>,
    must_close_now: Cell<bool>,
    /// The connection's task, which acts on those three.
    task: OnceCell<Waker>,

    pub(crate) is_tls: Cell<bool>,
    pub(crate) is_http2: Cell<bool>,
    /// HTTP/2 streams that have waited for their flow-control window for over a second.
    pub(crate) stalled_streams: Cell<u32>,
    /// The network of the client whose request came last.
    pub(crate) network: Cell<Option<IpAddr>>,
    /// The account of the last client that needed a buffer on this connection.
    pub(super) account: RefCell<Option<Account>>,
    /// It carries a WebSocket, which has a timeout of its own.
    pub(crate) is_tunnel: Cell<bool>,
    /// Our side is closed, and what the client still sends is discarded.
    pub(crate) is_lingering: Cell<bool>,
    /// Present if the TLS handshake asked the client for a certificate.
    pub(crate) certificate: OnceCell<Box<ShownCertificate>>,
    /// The origin connections that this client has logged in with NTLM or Negotiate. Their type is
    /// `upstream`'s, and they close with this connection.
    pub(crate) logins: OnceCell<Box<dyn Any>>,
}

impl Activity {
    /// Called once a second. Closes a connection that has been stalled for too long, and returns
    /// the limit to count, unless it was only idle.
    pub(crate) fn tick(&self, limits: &Limits) -> Option<Limit> {
        let decay = limits.resets.div_ceil(RESET_SECONDS);
        self.stream_resets.update(|resets| resets.saturating_sub(decay));

        let written = self.traffic.written_bytes.get();
        // One HTTP/2 stream that waits for us does not excuse a socket that is not read.
        if ((self.began_since_tick.take() || self.is_waiting_for_upstream())
            && !self.traffic.is_blocked.get())
            || written - self.written_at_last_progress.get() >= PROGRESS_BYTES
            || self.is_tunnel.get()
            || self.must_close_now.get()
        {
            self.written_at_last_progress.set(written);
            self.stalled_seconds.set(0);
            return None;
        }
        let is_lingering = self.is_lingering.get();
        let timeout_seconds =
            if is_lingering { LINGER_SECONDS } else { limits.client_timeout.as_secs().max(1) };
        let stalled_seconds = self.stalled_seconds.get();
        self.stalled_seconds.set(stalled_seconds + 1);
        if u64::from(stalled_seconds) < timeout_seconds {
            return None;
        }

        self.close();
        let has_begun_head = self.traffic.read_bytes.get() > self.read_at_last_request_end.get();
        if self.is_busy() {
            Some(Limit::SlowReader)
        } else if has_begun_head && !self.is_http2.get() && !is_lingering {
            Some(Limit::SlowWriter)
        } else {
            None
        }
    }

    /// For how many seconds it has had no request under way, if for any.
    pub(crate) fn idle_seconds(&self) -> Option<u32> {
        let seconds = self.stalled_seconds.get();
        if seconds > 0 && !self.is_busy() { Some(seconds) } else { None }
    }

    /// Whether its client has not read what we have for it since the last tick.
    pub(crate) fn is_stalled(&self) -> bool {
        (self.stalled_seconds.get() > 0 && self.traffic.is_blocked.get())
            || self.stalled_streams.get() > 0
    }

    /// An estimate of the memory that it takes, apart from bodies.
    pub(crate) fn memory_bytes(&self) -> u64 {
        let mut bytes = CONNECTION_BYTES + u64::from(self.open_requests.get()) * REQUEST_BYTES;
        if self.is_tls.get() {
            bytes += TLS_BYTES + if self.traffic.is_blocked.get() { TLS_UNSENT_BYTES } else { 0 };
        }
        if self.is_http2.get() {
            bytes += HTTP2_BYTES;
        }
        bytes
    }

    /// The memory in its client's buffers, on all connections.
    pub(crate) fn client_buffer_bytes(&self) -> u64 {
        self.account.borrow().as_ref().map_or(0, Account::memory_bytes)
    }

    /// Whether one of its requests waits for a handler or an origin.
    #[inline]
    pub(crate) fn is_waiting_for_upstream(&self) -> bool {
        self.waiting_requests.get() > 0
    }

    pub(crate) fn has_had_request(&self) -> bool {
        self.has_had_request.get()
    }

    /// Whether the origin may know this connection's user, even in a request with no credentials.
    #[inline]
    pub(crate) fn has_connection_auth(&self) -> bool {
        self.logins.get().is_some()
    }

    /// Closes the connection once its requests have been answered.
    pub(crate) fn finish(&self) {
        self.is_draining.set(true);
        self.wake();
    }

    /// Without keep-alive, the client is asked to use another connection for later requests.
    pub(crate) fn set_keep_alive(&self, is_allowed: bool) {
        if self.is_keep_alive_off.replace(!is_allowed) == is_allowed {
            self.wake();
        }
    }

    /// Closes the connection now.
    pub(crate) fn close(&self) {
        self.must_close_now.set(true);
        self.wake();
    }

    /// The connection's task has ended.
    pub(crate) fn mark_closed(&self) {
        self.must_close_now.set(true);
    }

    /// Whether the connection takes no request after those that it has.
    #[inline]
    pub(crate) fn is_draining(&self) -> bool {
        // HTTP/2 can say so at any time, and HTTP/1 only in a response.
        let can_say_so = || self.is_http2.get() || self.open_requests.get() > 0;
        self.is_draining.get() || (self.is_keep_alive_off.get() && can_say_so())
    }

    /// `task` is woken when this or [`Self::is_draining`] becomes true.
    #[inline]
    pub(crate) fn must_close_now(&self, task: &Waker) -> bool {
        self.task.get_or_init(|| task.clone());
        self.must_close_now.get()
    }

    /// Returns how many requests are open now.
    #[inline]
    pub(crate) fn request_began(&self) -> u32 {
        self.began_since_tick.set(true);
        self.has_had_request.set(true);
        self.open_requests.update(|count| count + 1);
        self.open_requests.get()
    }

    #[inline]
    pub(crate) fn request_ended(&self) {
        self.read_at_last_request_end.set(self.traffic.read_bytes.get());
        self.open_requests.update(|count| count - 1);
    }

    /// One of its requests starts or stops waiting for us.
    #[inline]
    pub(crate) fn count_waiting(&self, is_waiting: bool) {
        self.waiting_requests.update(|count| if is_waiting { count + 1 } else { count - 1 });
    }

    /// Counts a stream that was reset before its response. Past `resets_max`, closes the connection
    /// and returns `true`.
    pub(crate) fn count_reset(&self, resets_max: u32) -> bool {
        if self.must_close_now.get() {
            return false;
        }
        self.stream_resets.update(|resets| resets + 1);
        let is_too_many = self.stream_resets.get() > resets_max;
        if is_too_many {
            self.close();
        }
        is_too_many
    }

    fn is_busy(&self) -> bool {
        self.open_requests.get() > 0 || self.traffic.is_blocked.get()
    }

    fn wake(&self) {
        if let Some(task) = self.task.get() {
            task.wake_by_ref();
        }
    }
}
