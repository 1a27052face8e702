//! A blocking HTTP/1.1 client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

/// One kept HTTP/1.1 connection.
pub(crate) struct Client {
    stream: BufReader<TcpStream>,
    /// The last response, with its head.
    response: Vec<u8>,
    head_length: usize,
}

impl Client {
    pub(crate) fn connect(address: &str) -> io::Result<Client> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Client { stream: BufReader::new(stream), response: Vec::new(), head_length: 0 })
    }

    /// The status, and when the first byte came.
    pub(crate) fn get(&mut self, host: &str, path: &str) -> anyhow::Result<(u16, Instant)> {
        self.stream
            .get_mut()
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
        self.stream.fill_buf()?;
        let arrived = Instant::now();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.stream.read_line(&mut head)? > 0, "the edge closed the connection");
        }
        let mut fields = head.lines().filter_map(|line| line.split_once(": "));
        let body_length: usize = match fields.find(|it| it.0.eq_ignore_ascii_case("content-length"))
        {
            Some((_, value)) => value.parse()?,
            None => 0,
        };
        self.head_length = head.len();
        self.response.clear();
        self.response.extend_from_slice(head.as_bytes());
        self.response.resize(head.len() + body_length, 0);
        self.stream.read_exact(&mut self.response[head.len()..])?;
        Ok((head.get(9..12).context("no status")?.parse()?, arrived))
    }

    /// The last response, as it was sent.
    pub(crate) fn response(&self) -> &[u8] {
        &self.response
    }

    /// The last response's body.
    pub(crate) fn body(&self) -> &[u8] {
        &self.response[self.head_length..]
    }

    /// As [`Self::get`], for a request whose answer is known.
    pub(crate) fn expect(
        &mut self,
        host: &str,
        path: &str,
        status: u16,
    ) -> anyhow::Result<Instant> {
        let (found, arrived) = self.get(host, path)?;
        ensure!(found == status, "{host}{path} got a {found}, not a {status}");
        Ok(arrived)
    }
}
