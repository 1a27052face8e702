//! Our own load, for what wrk and h2load cannot do: keep to a rate, and check every body.
//!
//! A request's time runs from when it was due, not from when a connection was free to send it, so
//! a server that stalls is charged for every request that waits.

mod http1;
mod http2;
mod stream;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mio::{Events, Poll, Token};
use rustls::ClientConfig;

use self::stream::Stream;
use crate::client::Protocol;
use crate::load::{IN_FLIGHT, STREAMS_PER_CONNECTION};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Connections to one server.
pub(crate) struct Driver<'a> {
    poll: Poll,
    address: SocketAddr,
    keep_alive: bool,
    connections: Vec<Connection<'a>>,
}

/// A request, and the response that it must get.
pub(crate) struct Exchange<'a> {
    path: String,
    status: u16,
    body: &'a [u8],
}

/// When requests are due.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// Whenever a connection is free.
    Full,
    /// So many a second, at random moments. The driver never sleeps, so as to keep to them.
    Exact(f64),
    /// The same, but it sleeps, and sends what has become due in each millisecond or so.
    Rough(f64),
}

struct Connection<'a> {
    /// Without keep-alive, there is none between requests.
    stream: Option<Stream>,
    session: Session<'a>,
}

enum Session<'a> {
    Http1(http1::Session<'a>),
    Http2(http2::Session<'a>),
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(path: &str, status: u16, body: &'a [u8]) -> Self {
        Self { path: path.to_owned(), status, body }
    }
}

impl<'a> Driver<'a> {
    /// HTTP/1.1 with keep-alive and without TLS.
    pub(crate) fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        Self::connect_with(address, Protocol::Http1, None)
    }

    pub(crate) fn connect_with(
        address: SocketAddr,
        protocol: Protocol,
        tls: Option<Arc<ClientConfig>>,
    ) -> anyhow::Result<Self> {
        let poll = Poll::new()?;
        let count = match protocol {
            Protocol::Http1 => IN_FLIGHT,
            Protocol::Http2 => IN_FLIGHT / STREAMS_PER_CONNECTION,
        };
        let mut connections = Vec::new();
        for index in 0..count as usize {
            let mut stream = Stream::connect(address, tls.clone(), &poll, Token(index))?;
            let session = match protocol {
                Protocol::Http1 => Session::Http1(http1::Session::new(true)),
                Protocol::Http2 => {
                    Session::Http2(http2::Session::start(&mut stream, tls.is_some())?)
                }
            };
            connections.push(Connection { stream: Some(stream), session });
        }
        Ok(Self { poll, address, keep_alive: true, connections })
    }

    /// HTTP/1.1 with a new connection for each request, whose time includes connecting.
    pub(crate) fn without_keep_alive(address: SocketAddr) -> anyhow::Result<Self> {
        let closed =
            |_| Connection { stream: None, session: Session::Http1(http1::Session::new(false)) };
        let connections = (0..IN_FLIGHT).map(closed).collect();
        Ok(Self { poll: Poll::new()?, address, keep_alive: false, connections })
    }

    /// Makes every exchange, and returns how long each took.
    pub(crate) fn run(
        &mut self,
        exchanges: impl Iterator<Item = Exchange<'a>>,
        pace: Pace,
    ) -> anyhow::Result<Vec<Duration>> {
        let slots = IN_FLIGHT as usize;
        let mut exchanges = exchanges.peekable();
        let mut times = Vec::new();
        let mut events = Events::with_capacity(slots);
        // A connection is listed once for each further request that it can take.
        let mut free: VecDeque<_> = (0..self.connections.len()).cycle().take(slots).collect();
        // Every server gets its requests at the same moments.
        let mut random = fastrand::Rng::with_seed(0);
        let mut due = Instant::now();
        let mut last_response = due;
        while exchanges.peek().is_some() || free.len() < slots {
            let now = Instant::now();
            ensure!(now - last_response < RESPONSE_TIMEOUT, "the server has stopped responding");
            while due <= now
                && let Some(&index) = free.front()
                && let Some(exchange) = exchanges.next()
            {
                free.pop_front();
                self.send(index, exchange, due)?;
                due = match pace {
                    Pace::Full => now,
                    Pace::Exact(rate) | Pace::Rough(rate) => {
                        due + Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate)
                    }
                };
            }
            let timeout = match pace {
                Pace::Full => RESPONSE_TIMEOUT,
                Pace::Exact(_) => Duration::ZERO,
                Pace::Rough(_) => {
                    std::thread::sleep(Duration::from_millis(1));
                    Duration::ZERO
                }
            };
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            for Token(index) in events.iter().map(mio::event::Event::token) {
                self.receive(index, |was_due| {
                    last_response = Instant::now();
                    times.push(last_response - was_due);
                    free.push_back(index);
                })?;
            }
        }
        Ok(times)
    }

    fn send(&mut self, index: usize, exchange: Exchange<'a>, due: Instant) -> anyhow::Result<()> {
        let connection = &mut self.connections[index];
        let stream = match &mut connection.stream {
            Some(stream) => stream,
            closed => closed.insert(Stream::connect(self.address, None, &self.poll, Token(index))?),
        };
        match &mut connection.session {
            Session::Http1(session) => session.send(stream, exchange, due),
            Session::Http2(session) => session.send(stream, exchange, due),
        }
    }

    /// Calls `on_response` for each response that is now complete, with when its request was due.
    fn receive(
        &mut self,
        index: usize,
        mut on_response: impl FnMut(Instant),
    ) -> anyhow::Result<()> {
        let connection = &mut self.connections[index];
        let stream = connection.stream.as_mut().context("an event on a closed connection")?;
        match &mut connection.session {
            Session::Http1(session) => {
                if let Some(due) = session.receive(stream)? {
                    on_response(due);
                    if !self.keep_alive {
                        connection.stream = None;
                    }
                }
                Ok(())
            }
            Session::Http2(session) => session.receive(stream, on_response),
        }
    }
}
