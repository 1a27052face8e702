//! An HTTP/1.1 client that never retries, so that every failure shows.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use forestall_testing::{TIMEOUT, read_head};

pub(crate) const TOKEN: &str = "a-token-for-tests";

pub(crate) struct Connection(BufReader<TcpStream>);

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
}

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> io::Result<Connection> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Connection(BufReader::new(stream)))
    }

    pub(crate) fn get(&mut self, target: &str) -> io::Result<Answer> {
        self.begin("GET", target, "")?;
        self.answer()
    }

    pub(crate) fn post(&mut self, target: &str, body: &str) -> io::Result<Answer> {
        let length = body.len();
        let fields = format!(
            "Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\n\
             Content-Length: {length}\r\n"
        );
        self.begin("POST", target, &fields)?;
        self.send(body)?;
        self.answer()
    }

    pub(crate) fn begin(&mut self, method: &str, target: &str, fields: &str) -> io::Result<()> {
        self.send(&format!("{method} {target} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n"))
    }

    pub(crate) fn send(&mut self, text: &str) -> io::Result<()> {
        self.0.get_mut().write_all(text.as_bytes())
    }

    pub(crate) fn head(&mut self) -> io::Result<String> {
        read_head(&mut self.0).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub(crate) fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub(crate) fn answer(&mut self) -> io::Result<Answer> {
        let head = self.head()?;
        let length = header(&head, "content-length").parse().expect(&head);
        Ok(Answer { body: self.bytes(length)?, head })
    }

    pub(crate) fn open_web_socket(address: SocketAddr) -> io::Result<Connection> {
        let mut connection = Connection::open(address)?;
        connection.begin("GET", "/socket", "Connection: upgrade\r\nUpgrade: websocket\r\n")?;
        let head = connection.head()?;
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        Ok(connection)
    }

    pub(crate) fn echo(&mut self, text: &str) -> io::Result<()> {
        self.send(text)?;
        assert_eq!(self.bytes(text.len())?, text.as_bytes());
        Ok(())
    }
}

impl Answer {
    pub(crate) fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Of a page.
    pub(crate) fn version(&self) -> u64 {
        assert_eq!(self.status(), 200, "{}", self.head);
        self.text().split(' ').next().unwrap().parse().unwrap()
    }

    pub(crate) fn outcome(&self) -> &str {
        header(&self.head, "cache-status").trim_start_matches("forestall; ")
    }

    pub(crate) fn is_last(&self) -> bool {
        header(&self.head, "connection") == "close"
    }
}

/// Empty if there is no such field.
pub(crate) fn header<'a>(head: &'a str, name: &str) -> &'a str {
    let mut fields = head.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
}
