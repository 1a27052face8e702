//! An origin whose pages have versions, so that a client can tell an old one.
//!
//! | Path | Answer |
//! |---|---|
//! | `/page/NAME` | Its version, and then filler. A `POST` raises the version once it has its body |
//! | `/file/BYTES/NAME` | So many bytes, with ranges |
//! | `/socket` | A WebSocket that echoes |

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use forestall_testing::read_head;

use crate::client::header;

#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    versions: Mutex<HashMap<String, u64>>,
    reads: AtomicU64,
    writes_begun: AtomicU64,
    body_bytes: AtomicU64,
}

impl Origin {
    pub(crate) fn start() -> Origin {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let origin = Origin { url, state: Arc::default() };
        let shared = origin.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let origin = shared.clone();
                thread::spawn(move || origin.serve(stream));
            }
        });
        origin
    }

    /// Changes a page without telling the edge, and returns its new version.
    pub(crate) fn edit(&self, path: &str) -> u64 {
        let mut versions = self.state.versions.lock().unwrap();
        let version = versions.entry(path.to_owned()).or_default();
        *version += 1;
        *version
    }

    /// How many pages and files it has sent.
    pub(crate) fn reads(&self) -> u64 {
        self.state.reads.load(SeqCst)
    }

    pub(crate) fn writes_begun(&self) -> u64 {
        self.state.writes_begun.load(SeqCst)
    }

    pub(crate) fn body_bytes(&self) -> u64 {
        self.state.body_bytes.load(SeqCst)
    }

    fn serve(&self, mut output: TcpStream) -> io::Result<()> {
        output.set_nodelay(true)?;
        let mut input = BufReader::new(output.try_clone()?);
        while let Some(head) = read_head(&mut input) {
            let path = head.split(' ').nth(1).unwrap();
            if path == "/socket" {
                let upgrade =
                    "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
                output.write_all(upgrade.as_bytes())?;
                return io::copy(&mut input, &mut output).map(drop);
            }
            if head.starts_with("POST") {
                self.state.writes_begun.fetch_add(1, SeqCst);
                let length = header(&head, "content-length").parse().unwrap();
                input.read_exact(&mut vec![0; length])?;
                let version = self.edit(path).to_string();
                let length = version.len();
                write!(output, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{version}")?;
                continue;
            }
            let (status, body) = self.read(path, header(&head, "range"));
            self.state.reads.fetch_add(1, SeqCst);
            self.state.body_bytes.fetch_add(body.len() as u64, SeqCst);
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status}\r\nCache-Control: max-age=3600\r\nContent-Length: {length}\r\n\r\n"
            );
            output.write_all(&[head.as_bytes(), &body].concat())?;
        }
        Ok(())
    }

    /// The status with any further fields, and the body.
    fn read(&self, path: &str, range: &str) -> (String, Vec<u8>) {
        let Some(rest) = path.strip_prefix("/file/") else {
            let version = self.state.versions.lock().unwrap().get(path).copied().unwrap_or(0);
            let text = format!("{version} {}", "filler ".repeat(300));
            return ("200 OK\r\nContent-Type: text/plain".to_owned(), text.into());
        };
        let length: usize = rest.split('/').next().unwrap().parse().unwrap();
        let Some((first, last)) = range.strip_prefix("bytes=").and_then(|it| it.split_once('-'))
        else {
            return ("200 OK\r\nETag: \"1\"".to_owned(), file(length));
        };
        let first: usize = first.parse().unwrap();
        let last = last.parse().unwrap_or(length).min(length - 1);
        let status =
            format!("206 OK\r\nETag: \"1\"\r\nContent-Range: bytes {first}-{last}/{length}");
        (status, file(length)[first..=last].to_vec())
    }
}

/// The bytes of a file. Its period divides no chunk's size.
pub(crate) fn file(length: usize) -> Vec<u8> {
    let mut period = vec![0; 4099];
    fastrand::Rng::with_seed(1).fill(&mut period);
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}
