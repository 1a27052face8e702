//! One client's connection: the PROXY header, the TLS handshake, then HTTP.

mod activity;
mod client;
mod framing;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod proxied;
mod socket;
mod splice;
mod ticket;

use std::cell::RefCell;
use std::error::Error;
use std::future::poll_fn;
use std::net::{SocketAddr, TcpStream};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use forestall_tcp::Tcp;
use forestall_tls::server::ACME_PROTOCOL;
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;

use crate::config::limits::Limits;
use crate::limits::Limit;
use crate::metrics::Counter;
use crate::pipeline;
use crate::worker::Counted;
pub(crate) use activity::Activity;
pub(crate) use client::{Client, Peer, Trust};
use socket::{Socket, Stream};
pub(crate) use ticket::{Sent, Ticket};

const STREAM_BUFFER_BYTES: usize = 64 << 10;

type Failure = Box<dyn Error + Send + Sync>;

/// How connections speak HTTP, within one configuration's limits.
#[derive(Debug)]
pub(crate) struct Protocols {
    /// HTTP/1.1, and HTTP/2 to clients that begin with it.
    either: Builder<TokioExecutor>,
    /// For clients that chose HTTP/2 in the TLS handshake.
    http2: Builder<TokioExecutor>,
}

impl Protocols {
    pub(crate) fn new(limits: &Limits) -> Protocols {
        let mut either = Builder::new(TokioExecutor::new());
        // A client may shut its side down and still want the answer. The count of fields stays at
        // hyper's 100, since a higher one would cost every request two allocations.
        either.http1().half_close(true).max_buf_size(limits.header_bytes);
        either
            .http2()
            // Twice, so that it is we who refuse an ordinary excess, and count it.
            .max_header_list_size(2 * limits.header_bytes as u32)
            .max_concurrent_streams(limits.streams)
            .max_pending_accept_reset_streams(limits.resets as usize)
            .max_send_buf_size(STREAM_BUFFER_BYTES);
        Protocols { http2: either.clone().http2_only(), either }
    }
}

/// A connection as it was accepted, on its way to a worker.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) stream: TcpStream,
    pub(crate) peer: SocketAddr,
    pub(crate) is_tls: bool,
    pub(crate) counted: Counted,
}

/// Serves a connection until it ends, or its worker closes it.
pub(crate) async fn serve(activity: Arc<Activity>, arrival: Arrival) {
    let mut talk = pin!(talk(&activity, arrival));
    poll_fn(|cx| match activity.is_closed(cx) {
        true => Poll::Ready(None),
        false => talk.as_mut().poll(cx),
    })
    .await;
}

/// `None` if it never came to HTTP.
async fn talk(activity: &Arc<Activity>, arrival: Arrival) -> Option<()> {
    let Arrival { mut stream, peer, is_tls, counted } = arrival;
    let (worker, local) = (Arc::clone(counted.worker()), stream.local_addr().ok()?);
    let edge = worker.current.edge();
    let mut peer = Peer { address: peer.ip().to_canonical(), is_secure: is_tls };
    if edge.clients.sends_proxy_header(peer.address) {
        let mut watched = tokio::net::TcpStream::from_std(stream).ok()?;
        let read = Box::pin(proxied::read_header(&mut watched, peer)).await;
        peer = read.inspect_err(|why| proxied::note_failure(&edge, peer, why)).ok()?;
        stream = watched.into_std().ok()?;
    }
    // This fails only if the client has already gone.
    let stream = Tcp::new(stream).ok()?;
    let mut is_http2 = false;
    let stream = if is_tls {
        let stream = Box::pin(edge.lasting.tls.accept(stream)).await;
        let stream = stream.inspect_err(|_| worker.counters.count(Counter::TlsFailures)).ok()?;
        worker.counters.count(Counter::TlsHandshakes);
        match stream.get_ref().1.alpn_protocol() {
            // The handshake was the whole proof (RFC 8737 §3).
            Some(ACME_PROTOCOL) => return None,
            protocol => is_http2 = protocol == Some(b"h2"),
        }
        Stream::Tls(Box::new(stream))
    } else {
        Stream::Plain(stream)
    };

    let socket = TokioIo::new(Socket::new(stream, Arc::clone(activity), counted));
    let (protocols, lasting) = (Arc::clone(&edge.protocols), Arc::clone(&edge.lasting));
    let client = RefCell::new(Arc::new(Client::new(worker, edge, activity, peer, local)));
    let service = service_fn(move |request: Request<Incoming>| {
        pipeline::answer(Client::of(&mut client.borrow_mut(), request.headers()), request)
    });
    let ended = if is_http2 {
        let connection = pin!(protocols.http2.serve_connection(socket, service));
        drive(activity, connection, |connection| connection.graceful_shutdown()).await
    } else {
        let connection = pin!(protocols.either.serve_connection_with_upgrades(socket, service));
        drive(activity, connection, |connection| connection.graceful_shutdown()).await
    };
    // Any other error is the client's own, or has been counted where it arose.
    lasting.refusals.count(limit_behind(&ended.err()?)?);
    Some(())
}

async fn drive<C: Future<Output = Result<(), Failure>>>(
    activity: &Activity,
    mut connection: Pin<&mut C>,
    finish: impl Fn(Pin<&mut C>),
) -> Result<(), Failure> {
    poll_fn(move |cx| {
        if activity.must_finish() {
            finish(connection.as_mut());
        }
        connection.as_mut().poll(cx)
    })
    .await
}

/// The limit for which hyper ended a connection by itself.
fn limit_behind(failure: &Failure) -> Option<Limit> {
    let error = failure.downcast_ref::<hyper::Error>()?;
    if error.is_parse() {
        return Some(if error.is_parse_too_large() { Limit::Header } else { Limit::Framing });
    }
    let error = error.source()?.downcast_ref::<h2::Error>()?;
    (error.is_library() && error.reason() == Some(h2::Reason::ENHANCE_YOUR_CALM))
        .then_some(Limit::Resets)
}
