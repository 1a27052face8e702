//! One client's connection.
//!
//! No request sets a timer for its client. A connection only notes that something moved, and its
//! worker looks once a second for those that have stood still.

mod socket;
mod ticket;

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use forestall_cache::Sealed;

use http::HeaderValue;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::edge::Edge;
use crate::metrics::Counter;
use crate::pipeline;
use crate::worker::Worker;
use socket::Socket;
pub(crate) use ticket::{Sent, Ticket};

/// Past this, or hyper's 100 fields, a request gets a 431. A higher count would cost every
/// request two allocations.
const HEAD_BYTES_MAX: usize = 128 << 10;
const STREAMS_MAX: u32 = 128;
const STREAM_BUFFER_BYTES: usize = 64 << 10;

/// What a connection's requests share.
#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) worker: Arc<Worker>,
    pub(crate) address: IpAddr,
    /// `address`, for `X-Forwarded-For`.
    pub(crate) address_text: HeaderValue,
    /// The address that it connected to.
    pub(crate) local: HeaderValue,
    /// A request began, or bytes were written, since the last look.
    moved: AtomicBool,
    still_seconds: AtomicU32,
    /// Requests that wait for us and not for the client. Each such wait has its own time-out.
    waiting: AtomicU32,
    finish: AtomicBool,
    close: AtomicBool,
    task: OnceLock<Waker>,
    /// The file behind the bytes that are about to be written, if they have one.
    sealed: Mutex<Option<Arc<Sealed>>>,
    has_sealed: AtomicBool,

    /// The end of the connection is all that marks the end of the response.
    ends_by_closing: AtomicBool,
}

impl Client {
    pub(crate) fn new(worker: Arc<Worker>, peer: SocketAddr, local: SocketAddr) -> Client {
        let text = |address: String| HeaderValue::try_from(address).expect("an address is ASCII");
        let address = peer.ip().to_canonical();
        Client {
            worker,
            address,
            address_text: text(address.to_string()),
            local: text(local.to_string()),
            moved: false.into(),
            still_seconds: 0.into(),
            waiting: 0.into(),
            finish: false.into(),
            close: false.into(),
            task: OnceLock::new(),
            sealed: Mutex::new(None),
            has_sealed: false.into(),

            ends_by_closing: false.into(),
        }
    }

    pub(crate) fn edge(&self) -> &Arc<Edge> {
        &self.worker.edge
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.worker.counters.count(counter);
    }

    /// Called once a second. Closes a connection that has kept us waiting for `seconds_max`.
    pub(crate) fn tick(&self, seconds_max: u64) {
        if self.moved.swap(false, Relaxed) || self.waiting.load(Relaxed) > 0 {
            self.still_seconds.store(0, Relaxed);
        } else if u64::from(self.still_seconds.fetch_add(1, Relaxed)) >= seconds_max {
            self.order(&self.close);
        }
    }

    /// Closes the connection once its requests have been answered.
    pub(crate) fn finish(&self) {
        self.order(&self.finish);
    }

    fn set_sealed(&self, sealed: Option<&Arc<Sealed>>) {
        self.has_sealed.store(sealed.is_some(), Relaxed);
        *self.sealed.lock() = sealed.cloned();
    }

    fn order(&self, flag: &AtomicBool) {
        flag.store(true, Relaxed);
        if let Some(task) = self.task.get() {
            task.wake_by_ref();
        }
    }
}

/// Speaks HTTP/1.1, and HTTP/2 to clients that begin with it.
pub(crate) fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // A client may shut its side down and still want the answer.
    builder.http1().half_close(true).max_buf_size(HEAD_BYTES_MAX);
    builder
        .http2()
        .max_header_list_size(HEAD_BYTES_MAX as u32)
        .max_concurrent_streams(STREAMS_MAX)
        .max_send_buf_size(STREAM_BUFFER_BYTES);
    builder
}

/// Serves a connection until it ends.
pub(crate) async fn serve(client: Arc<Client>, stream: TcpStream) {
    let socket = TokioIo::new(Socket { stream, client: Arc::clone(&client) });
    let service = service_fn(|request| pipeline::answer(Arc::clone(&client), request));
    let mut connection = pin!(client.worker.protocols.serve_connection(socket, service));
    poll_fn(|cx| {
        client.task.get_or_init(|| cx.waker().clone());
        if client.close.load(Relaxed) {
            return Poll::Ready(());
        }
        if client.finish.load(Relaxed) && client.finish.swap(false, Relaxed) {
            connection.as_mut().graceful_shutdown();
        }
        // An error is the client's own, or has been counted where it arose.
        connection.as_mut().poll(cx).map(drop)
    })
    .await;
}
