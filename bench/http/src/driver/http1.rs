//! The driver's HTTP/1.1: one request at a time on a connection.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Context, bail, ensure};

use super::stream::Stream;
use super::{Exchange, RESPONSE_TIMEOUT};
use crate::load::{browser_wire_form, closing_wire_form};

const RESPONSE_BYTES_MAX: usize = 128 << 10;

pub(super) struct Session<'a> {
    keep_alive: bool,
    buffer: Box<[u8]>,
    filled: usize,
    /// The request in flight, and when it was due.
    pending: Option<(Exchange<'a>, Instant)>,
}

impl<'a> Session<'a> {
    pub(super) fn new(keep_alive: bool) -> Self {
        Self { keep_alive, buffer: vec![0; RESPONSE_BYTES_MAX].into(), filled: 0, pending: None }
    }

    pub(super) fn send(
        &mut self,
        stream: &mut Stream,
        exchange: Exchange<'a>,
        due: Instant,
    ) -> anyhow::Result<()> {
        let request = if self.keep_alive {
            browser_wire_form(&exchange.path)
        } else {
            closing_wire_form(&exchange.path)
        };
        stream.write_all(request.as_bytes())?;
        self.pending = Some((exchange, due));
        self.filled = 0;
        Ok(())
    }

    /// When the request was due, once all of its response has come.
    pub(super) fn receive(&mut self, stream: &mut Stream) -> anyhow::Result<Option<Instant>> {
        while let Some(count) = stream.read(&mut self.buffer[self.filled..])? {
            self.filled += count;
            let (exchange, _) = self.pending.as_ref().context("bytes came without a request")?;
            if exchange.is_complete(&self.buffer[..self.filled])? {
                return Ok(self.pending.take().map(|(_, due)| due));
            }
        }
        Ok(None)
    }
}

impl Exchange<'_> {
    /// Sends `request` on a connection of its own, and returns the checked response as it came.
    pub(crate) fn raw_response(
        &self,
        address: SocketAddr,
        request: &str,
    ) -> anyhow::Result<Vec<u8>> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        stream.write_all(request.as_bytes())?;
        let mut buffer = vec![0; RESPONSE_BYTES_MAX];
        let mut filled = 0;
        while !self.is_complete(&buffer[..filled])? {
            let count = stream.read(&mut buffer[filled..])?;
            ensure!(count > 0, "the response for {} ended early", self.path);
            filled += count;
        }
        buffer.truncate(filled);
        Ok(buffer)
    }

    /// Whether `received` is the whole response. Any other response is an error.
    fn is_complete(&self, received: &[u8]) -> anyhow::Result<bool> {
        let mut fields = [httparse::EMPTY_HEADER; 24];
        let mut head = httparse::Response::new(&mut fields);
        let httparse::Status::Complete(head_bytes) = head.parse(received)? else {
            return Ok(false);
        };
        let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        let length = length.and_then(|it| str::from_utf8(it.value).ok()?.parse().ok());
        let (head_text, body) = received.split_at(head_bytes);
        let is_complete = body.len() >= self.body.len();
        let has_right_head = head.code == Some(self.status) && length == Some(self.body.len());
        if !has_right_head || is_complete && body != self.body {
            bail!("{} got a wrong response:\n{}", self.path, String::from_utf8_lossy(head_text));
        }
        Ok(is_complete)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_right_response_is_complete() {
        let exchange = Exchange::new("/", 200, b"right");
        let right = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nright";

        for length in 0..=right.len() {
            assert_eq!(exchange.is_complete(&right[..length]).unwrap(), length == right.len());
        }
        for wrong in [
            "HTTP/1.1 404 Not Found\r\nContent-Length: 5\r\n\r\nright",
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong",
            "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nrigh",
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nright!",
        ] {
            assert!(exchange.is_complete(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
