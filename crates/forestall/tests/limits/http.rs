//! An HTTP/1 client and an origin, which send whatever they are told to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::support::{TIMEOUT, assert_says, copy_large, eventually, repeated};

pub(crate) const FRESH: &str = "cache-control: max-age=86400\r\n";

/// A head. Each of `fields` ends in CRLF.
pub(crate) fn request(method_and_target: &str, fields: &str) -> String {
    format!("{method_and_target} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n")
}

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

#[derive(Default)]
pub(crate) struct Response {
    /// 0 if the connection closed without one.
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
    pub(crate) is_whole: bool,
}

impl Client {
    pub(crate) fn to(address: &str) -> Client {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(BufReader::new(stream))
    }

    pub(crate) fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn get(&mut self, target: &str) -> Response {
        self.send(&request(&format!("GET {target}"), ""));
        self.response()
    }

    /// Sends `start` and `rest`, for as long as there is no answer.
    pub(crate) fn ask(mut self, start: &str, rest: impl Read + Send) -> Response {
        let stream = self.0.get_ref().try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| copy_large(start.as_bytes().chain(rest), &stream));
            let response = self.response();
            let _ = stream.shutdown(Shutdown::Both);
            response
        })
    }

    pub(crate) fn response(&mut self) -> Response {
        let mut response = self.head();
        let mut body = Vec::new();
        response.is_whole = response.status > 0 && self.body(&response, &mut body).is_ok();
        Response { body: String::from_utf8_lossy(&body).into_owned(), ..response }
    }

    pub(crate) fn head(&mut self) -> Response {
        let Some(head) = read_head(&mut self.0) else { return Response::default() };
        Response { status: head[9..12].parse().unwrap(), head, ..Response::default() }
    }

    /// Returns the body's length.
    pub(crate) fn body(&mut self, response: &Response, to: impl Write) -> io::Result<usize> {
        read_body(&mut self.0, &response.head, to)
    }

    /// Gets a body that is too large to hold, checks that it is all `x`, and returns its length.
    pub(crate) fn download(&mut self, target: &str) -> usize {
        self.send(&request(&format!("GET {target}"), ""));
        let response = self.head();
        assert_eq!(response.status, 200);
        self.body(&response, AllX).unwrap()
    }
}

/// Takes nothing but `x`.
pub(crate) struct AllX;

impl Write for AllX {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert!(bytes.chunks(4096).all(|part| *part == [b'x'; 4096][..part.len()]), "a wrong byte");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Response {
    pub(crate) fn field(&self, name: &str) -> &str {
        field(&self.head, name).unwrap_or_default()
    }

    pub(crate) fn is_hit(&self) -> bool {
        self.field("cache-status").contains("; hit")
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.status == 404 && self.field("cache-status").ends_with("-filter")
    }

    /// Returns the body.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert!(self.status == 200 && self.is_whole, "{:.1000}{:.1000}", self.head, self.body);
        self.body
    }

    #[track_caller]
    pub(crate) fn refused(self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{:.1000}{:.1000}", self.head, self.body);
        assert_says(&self.body, words);
    }
}

pub(crate) struct Origin {
    pub(crate) url: String,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    requests: AtomicUsize,
    connections: AtomicUsize,
}

/// A request that has arrived whole.
pub(crate) struct OriginRequest<'a> {
    pub(crate) head: String,
    pub(crate) body_bytes: usize,
    pub(crate) stream: &'a TcpStream,
}

impl Origin {
    /// An error from `answer` closes the connection.
    pub(crate) fn new(
        answer: impl Fn(OriginRequest<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let origin = Origin { url, counts: Arc::default() };
        let counts = Arc::clone(&origin.counts);
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let counts = Arc::clone(&counts);
                let answer = Arc::clone(&answer);
                counts.connections.fetch_add(1, SeqCst);
                thread::spawn(move || {
                    serve_connection(&stream, &counts, &*answer);
                    counts.connections.fetch_sub(1, SeqCst);
                });
            }
        });
        origin
    }

    /// Says how long each request's target, head and body were, in a response that is not stored.
    pub(crate) fn measuring() -> Origin {
        Origin::new(|received| {
            let target = received.target().len();
            let body = received.body_bytes;
            received.reply("", &format!("target {target}, body {body}"))
        })
    }

    /// Answers `/N` and `/N/anything` with N bytes that may be stored.
    pub(crate) fn sized() -> Origin {
        Origin::new(|received| received.reply_with_x(FRESH, received.number()))
    }

    pub(crate) fn requests(&self) -> usize {
        self.counts.requests.load(SeqCst)
    }

    /// How many are open.
    pub(crate) fn connections(&self) -> usize {
        self.counts.connections.load(SeqCst)
    }
}

impl OriginRequest<'_> {
    pub(crate) fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    /// The path's first segment.
    pub(crate) fn number(&self) -> usize {
        self.target().split('/').nth(1).unwrap().parse().unwrap()
    }

    pub(crate) fn field(&self, name: &str) -> &str {
        field(&self.head, name).unwrap_or_default()
    }

    pub(crate) fn send(&self, text: &str) -> io::Result<()> {
        { self.stream }.write_all(text.as_bytes())
    }

    pub(crate) fn reply(&self, fields: &str, body: &str) -> io::Result<()> {
        let length = body.len();
        self.send(&format!("HTTP/1.1 200 OK\r\n{fields}content-length: {length}\r\n\r\n{body}"))
    }

    pub(crate) fn reply_with_x(&self, fields: &str, bytes: usize) -> io::Result<()> {
        self.send(&format!("HTTP/1.1 200 OK\r\n{fields}content-length: {bytes}\r\n\r\n"))?;
        copy_large(repeated("x", bytes), self.stream).map(drop)
    }

    /// The same with no length, so the connection ends with it.
    pub(crate) fn stream_x(&self, fields: &str, bytes: usize) -> io::Result<()> {
        self.send(&format!("HTTP/1.1 200 OK\r\n{fields}connection: close\r\n\r\n"))?;
        copy_large(repeated("x", bytes), self.stream)?;
        self.stream.shutdown(Shutdown::Write)
    }
}

/// Holds an origin's answers back until it is opened.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<AtomicBool>);

impl Gate {
    pub(crate) fn wait(&self) {
        eventually("the gate opens", || self.0.load(SeqCst));
    }

    pub(crate) fn open(&self) {
        self.0.store(true, SeqCst);
    }
}

fn serve_connection(
    stream: &TcpStream,
    counts: &Counts,
    answer: &dyn Fn(OriginRequest<'_>) -> io::Result<()>,
) {
    let mut input = BufReader::new(stream);
    let _ = stream.set_nodelay(true);
    while let Some(head) = read_head(&mut input)
        && let Ok(body_bytes) = read_body(&mut input, &head, io::sink())
    {
        counts.requests.fetch_add(1, SeqCst);
        if answer(OriginRequest { head, body_bytes, stream }).is_err() {
            return;
        }
    }
}

fn field<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// `None` if the other end closes first.
fn read_head(input: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let read = input.read_line(&mut head);
        assert!(!read.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock), "it hangs");
        read.ok().filter(|&bytes| bytes > 0)?;
    }
    Some(head)
}

fn read_body(input: &mut impl BufRead, head: &str, mut to: impl Write) -> io::Result<usize> {
    let mut copy = |input: &mut dyn Read, bytes: usize| {
        let copied = match bytes < 64 << 10 {
            true => io::copy(&mut input.take(bytes as u64), &mut to)?,
            false => copy_large(input.take(bytes as u64), &mut to)?,
        };
        if copied == bytes as u64 { Ok(bytes) } else { Err(io::Error::other("it is cut short")) }
    };
    if field(head, "transfer-encoding").is_none() {
        return copy(input, field(head, "content-length").map_or(0, |text| text.parse().unwrap()));
    }
    let mut total = 0;
    loop {
        let mut line = String::new();
        input.read_line(&mut line)?;
        let bytes = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        total += copy(input, bytes)?;
        // The chunk's end, or the trailers and theirs.
        while input.skip_until(b'\n')? > 2 {}
        if bytes == 0 {
            return Ok(total);
        }
    }
}
