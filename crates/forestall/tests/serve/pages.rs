//! An origin of numbered pages whose every byte can be checked, and a client that checks them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use crate::running::Running;

pub(crate) const TOKEN: &str = "a-token-for-tests";

pub(crate) struct Pages {
    pub(crate) url: String,
    versions: Arc<[AtomicU64]>,
}

/// A whole response, whose bytes were right for its version.
pub(crate) struct Page {
    pub(crate) version: u64,
    pub(crate) is_from_disk: bool,
}

impl Pages {
    pub(crate) fn serve(count: usize) -> Pages {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let versions: Arc<[AtomicU64]> = (0..count).map(|_| AtomicU64::new(0)).collect();
        let shared = Arc::clone(&versions);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let versions = Arc::clone(&shared);
                thread::spawn(move || answer(&stream, &versions));
            }
        });
        Pages { url, versions }
    }

    /// Changes a page, and tells the edge in one of four ways. Returns the new version, if the
    /// edge confirmed that.
    pub(crate) fn change(&self, edge: &Running, page: usize, way: u8) -> Option<u64> {
        let version = self.versions[page].fetch_add(1, SeqCst) + 1;
        let (address, target, order) = match way {
            0 => (&edge.admin, "/purge".to_owned(), format!(r#"{{"urls": ["/{page}/"]}}"#)),
            1 => (&edge.admin, "/purge".to_owned(), format!(r#"{{"prefixes": ["/{page}/"]}}"#)),
            2 => (&edge.admin, "/purge".to_owned(), format!(r#"{{"tags": ["page-{page}"]}}"#)),
            _ => (&edge.address, format!("/{page}/"), String::new()),
        };
        let fields = format!("Authorization: Bearer {TOKEN}\r\nContent-Length: {}", order.len());
        let (head, _) =
            exchange(address, &format!("POST {target}"), &format!("{fields}\r\n\r\n{order}"))?;
        head.contains(" 200 ").then_some(version)
    }
}

/// `None` if the edge went away before all had come.
pub(crate) fn fetch(address: &str, page: usize) -> Option<Page> {
    let (head, bytes) = exchange(address, &format!("GET /{page}/"), "\r\n")?;
    let version = head.lines().find_map(|line| line.strip_prefix("x-version: ")?.parse().ok());
    let version = version.unwrap_or_else(|| panic!("page {page} got {head}"));
    let expected = body(page, version);
    assert!(expected.starts_with(&bytes), "a wrong byte in page {page}: {head}");
    (bytes.len() == expected.len())
        .then(|| Page { version, is_from_disk: head.contains("detail=disk") })
}

fn exchange(address: &str, line: &str, rest: &str) -> Option<(String, Vec<u8>)> {
    let mut stream = TcpStream::connect(address).ok()?;
    let request = format!("{line} HTTP/1.1\r\nHost: pages.test\r\nConnection: close\r\n{rest}");
    stream.write_all(request.as_bytes()).ok()?;
    let mut bytes = Vec::new();
    // What came before a reset is checked too.
    let _ = stream.read_to_end(&mut bytes);
    let end = bytes.windows(4).position(|four| four == b"\r\n\r\n")?;
    let body = bytes.split_off(end + 4);
    Some((String::from_utf8(bytes).unwrap(), body))
}

/// Most pages are small. Some take several chunks, and a few are larger than memory.
fn body(page: usize, version: u64) -> Vec<u8> {
    let length = match page {
        _ if page % 100 == 50 => 1_500_000,
        _ if page % 20 == 10 => 300_000,
        _ => page * 397 % 8000,
    };
    let mut bytes = vec![0; length.min(4099)];
    fastrand::Rng::with_seed((page as u64) << 32 | version).fill(&mut bytes);
    let mut bytes = bytes.repeat(length / 4099 + 1);
    bytes.truncate(length);
    bytes
}

fn answer(mut stream: &TcpStream, versions: &[AtomicU64]) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    loop {
        let page: usize = lines.next()?.split('/').nth(1)?.parse().ok()?;
        lines.find(String::is_empty)?;
        let version = versions[page].load(SeqCst);
        let body = body(page, version);
        let head = format!(
            "HTTP/1.1 200 OK\r\ncache-control: max-age=86400\r\ncache-tag: page-{page}\r\n\
             x-version: {version}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), &body].concat()).ok()?;
    }
}
