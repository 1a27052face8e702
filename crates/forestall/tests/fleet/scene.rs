//! Edges in front of an origin whose pages have versions.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use forestall_testing::{Signal, send_signal};

use crate::nats::{Nats, NatsLink};
use crate::support::{Home, Server, eventually, read_head};

pub(crate) const PAGES: usize = 16;
pub(crate) const NAMES: [&str; 3] = ["a", "b", "c"];
const TOKEN: &str = "a-token-for-tests";

pub(crate) struct Scene {
    pub(crate) home: Home,
    pub(crate) nats: Nats,
    /// One for each of [`NAMES`].
    pub(crate) links: [NatsLink; 3],
    pub(crate) origin: Origin,
}

/// `/N/` has the tag `page-N`, and its version as its body.
#[derive(Clone)]
pub(crate) struct Origin {
    address: String,
    versions: Arc<[AtomicU64; PAGES]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Page {
    Hit(u64),
    Fetched(u64),
}

impl Page {
    pub(crate) fn version(self) -> u64 {
        let (Page::Hit(version) | Page::Fetched(version)) = self;
        version
    }
}

impl Scene {
    pub(crate) fn new() -> Scene {
        Scene::around(Nats::with(""))
    }

    pub(crate) fn around(nats: Nats) -> Scene {
        let home = Home::new();
        let links = NAMES.map(|_| nats.link());
        home.write("token", TOKEN);
        Scene { home, nats, links, origin: Origin::serve() }
    }

    /// Starts an edge with more `keys` under `[fleet]`. It has the same disk each time.
    pub(crate) fn start(&self, at: usize, keys: &str) -> Server {
        self.start_before(&format!("http://{}", self.origin.address), at, keys)
    }

    /// The same, in front of another origin.
    pub(crate) fn start_before(&self, origin: &str, at: usize, keys: &str) -> Server {
        let name = NAMES[at];
        let nats = &self.links[at].address;
        let replicas = self.nats.size();
        let settings = format!(
            "token_file = 'token'\n[purge]\nallow = ['127.0.0.1']\n\
             [fleet]\nnats = '{nats}'\nreplicas = {replicas}\nedge = '{name}'\n{keys}\n\
             [[site]]\n[[site.route]]\npath = '/*'\norigin = '{origin}'\n"
        );
        self.home.write(&format!("{name}.toml"), settings);
        let flags = "--listen 0 --admin 0 --workers 1 --memory 8MiB --disk 32MiB --admit always";
        self.home
            .start(&format!("serve --config {name}.toml --cache-dir {name} {flags}"), 2)
            .unwrap()
    }

    /// Another process with the first edge's file and outbox folder, as during an upgrade.
    pub(crate) fn start_sibling(&self) -> Server {
        let flags = "--listen 0 --admin 0 --workers 1 --memory 8MiB --disk 0";
        self.home.start(&format!("serve --config a.toml {flags}"), 2).unwrap()
    }

    /// A process that takes the first edge over, with `flags` for its disk.
    pub(crate) fn take_over(&self, old: &Server, flags: &str) -> Server {
        let ports = format!("--listen {} --admin {}", old.address(), old.admin());
        let command = format!("serve --config a.toml --takeover {ports} --memory 8MiB {flags}");
        let new = self.home.start(&command, 2).unwrap();
        eventually("the old process has let go", || new.log().contains("took over"));
        new
    }

    /// An edge that has caught up, and has pages 0 and 1 in its cache.
    pub(crate) fn warm(&self, at: usize, keys: &str) -> Server {
        let edge = current(self.start(at, keys));
        for page in [0, 1] {
            eventually("it is cached", || matches!(get(&edge, page), Page::Hit(_)));
        }
        edge
    }

    /// Runs `forestall purge`.
    pub(crate) fn purge(&self, edge: &Server, flags: &str) -> (i32, String, String) {
        self.home.run(&format!("purge --admin {} --token-file token {flags}", edge.admin()))
    }

    /// Changes a page, and purges it through `edge`.
    pub(crate) fn change(&self, edge: &Server, page: usize) {
        self.origin.change(page);
        let before = edge.metric("fleet_sequence");
        self.purge(edge, &format!("--url /{page}/"));
        eventually("NATS has it", || edge.metric("fleet_sequence") > before);
    }
}

impl Origin {
    fn serve() -> Origin {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let origin = Origin { address, versions: Arc::default() };
        let serving = origin.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let origin = serving.clone();
                thread::spawn(move || origin.answer(&stream));
            }
        });
        origin
    }

    /// Returns the new version.
    pub(crate) fn change(&self, page: usize) -> u64 {
        self.versions[page].fetch_add(1, SeqCst) + 1
    }

    fn answer(&self, mut stream: &TcpStream) -> Option<()> {
        let mut input = BufReader::new(stream);
        loop {
            let page: usize = read_head(&mut input)?.split('/').nth(1)?.parse().ok()?;
            let version = self.versions[page].load(SeqCst).to_string();
            let response = format!(
                "HTTP/1.1 200 OK\r\ncache-control: max-age=86400\r\ncache-tag: page-{page}\r\n\
                 content-length: {}\r\n\r\n{version}",
                version.len()
            );
            stream.write_all(response.as_bytes()).ok()?;
        }
    }
}

pub(crate) fn current(edge: Server) -> Server {
    eventually("the edge has caught up", || {
        edge.metric("fleet_current") + edge.metric("fleet_connected") == 2.0
    });
    edge
}

/// Stops an edge in good order.
pub(crate) fn stop(mut edge: Server) {
    send_signal(&edge.child, Signal::TERM);
    assert!(edge.child.wait().unwrap().success(), "{}", edge.log());
}

pub(crate) fn get(edge: &Server, page: usize) -> Page {
    try_get(edge.address(), page).unwrap()
}

pub(crate) fn try_get(address: &str, page: usize) -> Option<Page> {
    let (head, body) = send(address, &format!("GET /{page}/"), "", "")?;
    let version = body.parse().unwrap_or_else(|_| panic!("{head}\n{body}"));
    Some(if head.contains("forestall; hit") { Page::Hit(version) } else { Page::Fetched(version) })
}

/// The head and the body, or `None` if the edge went away. Each of `fields` ends in CRLF.
pub(crate) fn send(
    address: &str,
    line: &str,
    fields: &str,
    body: &str,
) -> Option<(String, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    let request = format!(
        "{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n\
         {fields}\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).ok()?;
    let text = std::io::read_to_string(stream).ok()?;
    let (head, body) = text.split_once("\r\n\r\n")?;
    let length = format!("content-length: {}", body.len());
    let is_whole = head.lines().any(|line| line.eq_ignore_ascii_case(&length));
    if is_whole { Some((head.to_owned(), body.to_owned())) } else { None }
}

/// Sends an order to the admin port.
pub(crate) fn order(admin: &str, json: &str) -> Option<(String, String)> {
    send(admin, "POST /purge", &format!("Authorization: Bearer {TOKEN}\r\n"), json)
}
