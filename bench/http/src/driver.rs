//! Our own HTTP/1.1 load, for what wrk cannot do: keep to a rate, and check every body.
//!
//! A request's time runs from when it was due, not from when a connection was free to send it, so
//! a server that stalls is charged for all who wait.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::load::{IN_FLIGHT, browser_wire_form};

const ANSWER_WAIT: Duration = Duration::from_secs(30);
const RESPONSE_BYTES_MAX: usize = 128 << 10;

/// A request, and the answer that it must get.
pub(crate) struct Exchange<'a> {
    request: String,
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

/// Connections to one server.
pub(crate) struct Driver<'a> {
    poll: Poll,
    connections: Vec<Connection<'a>>,
}

struct Connection<'a> {
    stream: TcpStream,
    buffer: Box<[u8]>,
    filled: usize,
    asked: Option<(Exchange<'a>, Instant)>,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(path: &str, status: u16, body: &'a [u8]) -> Self {
        Self { request: browser_wire_form(path), status, body }
    }

    /// Whether `received` is the whole answer. Any other answer is an error.
    fn is_answered_by(&self, received: &[u8]) -> anyhow::Result<bool> {
        let mut fields = [httparse::EMPTY_HEADER; 24];
        let mut head = httparse::Response::new(&mut fields);
        let httparse::Status::Complete(head_bytes) = head.parse(received)? else {
            return Ok(false);
        };
        let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        let length = length.and_then(|it| str::from_utf8(it.value).ok()?.parse().ok());
        let (head_text, body) = received.split_at(head_bytes);
        let is_whole = body.len() >= self.body.len();
        if (head.code, length) != (Some(self.status), Some(self.body.len()))
            || is_whole && body != self.body
        {
            bail!("{}got a wrong answer:\n{}", self.request, String::from_utf8_lossy(head_text));
        }
        Ok(is_whole)
    }
}

impl<'a> Driver<'a> {
    pub(crate) fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        let poll = Poll::new()?;
        let connect = |at| {
            let stream = std::net::TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(at), Interest::READABLE)?;
            let buffer = vec![0; RESPONSE_BYTES_MAX].into();
            anyhow::Ok(Connection { stream, buffer, filled: 0, asked: None })
        };
        let connections = (0..IN_FLIGHT as usize).map(connect).collect::<Result<_, _>>()?;
        Ok(Self { poll, connections })
    }

    /// Makes every exchange, and returns how long each took.
    pub(crate) fn run(
        &mut self,
        exchanges: impl Iterator<Item = Exchange<'a>>,
        pace: Pace,
    ) -> anyhow::Result<Vec<Duration>> {
        let (mut exchanges, mut times) = (exchanges.peekable(), Vec::new());
        let mut events = Events::with_capacity(self.connections.len());
        let mut free: std::collections::VecDeque<_> = (0..self.connections.len()).collect();
        // Every server meets the same moments.
        let mut random = fastrand::Rng::with_seed(0);
        let (mut due, mut last_answer) = (Instant::now(), Instant::now());
        while exchanges.peek().is_some() || free.len() < self.connections.len() {
            let now = Instant::now();
            ensure!(now - last_answer < ANSWER_WAIT, "the server has stopped answering");
            while due <= now
                && !free.is_empty()
                && let Some((exchange, at)) =
                    exchanges.next().and_then(|it| Some((it, free.pop_front()?)))
            {
                self.connections[at].ask(exchange, due)?;
                due = match pace {
                    Pace::Full => now,
                    Pace::Exact(rate) | Pace::Rough(rate) => {
                        due + Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate)
                    }
                };
            }
            let wait = match pace {
                Pace::Full => ANSWER_WAIT,
                Pace::Exact(_) => Duration::ZERO,
                Pace::Rough(_) => {
                    std::thread::sleep(Duration::from_millis(1));
                    Duration::ZERO
                }
            };
            match self.poll.poll(&mut events, Some(wait)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            for Token(at) in events.iter().map(mio::event::Event::token) {
                if let Some(was_due) = self.connections[at].read()? {
                    last_answer = Instant::now();
                    times.push(last_answer - was_due);
                    free.push_back(at);
                }
            }
        }
        Ok(times)
    }
}

impl<'a> Connection<'a> {
    fn ask(&mut self, exchange: Exchange<'a>, due: Instant) -> anyhow::Result<()> {
        self.stream.write_all(exchange.request.as_bytes())?;
        (self.asked, self.filled) = (Some((exchange, due)), 0);
        Ok(())
    }

    /// When the request was due, once all of its answer has come.
    fn read(&mut self) -> anyhow::Result<Option<Instant>> {
        loop {
            match self.stream.read(&mut self.buffer[self.filled..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Ok(0) => bail!("the server closed a connection"),
                read => self.filled += read?,
            }
            let (exchange, _) = self.asked.as_ref().context("the server sent bytes unasked")?;
            if exchange.is_answered_by(&self.buffer[..self.filled])? {
                return Ok(self.asked.take().map(|(_, due)| due));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_right_answer_is_one() {
        let exchange = Exchange::new("/", 200, b"right");
        let right = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nright";

        for length in 0..=right.len() {
            assert_eq!(exchange.is_answered_by(&right[..length]).unwrap(), length == right.len());
        }
        for wrong in [
            "HTTP/1.1 404 Not Found\r\nContent-Length: 5\r\n\r\nright",
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong",
            "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nrigh",
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nright!",
        ] {
            assert!(exchange.is_answered_by(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
