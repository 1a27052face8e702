//! Publishers and edges, run with a home folder of the test's own, and a client for them.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use forestall_testing::{Scratch, ServerProcess};
pub(crate) use forestall_testing::{TIMEOUT, assert_says, eventually, read_head};
use serde_json::Value;

pub(crate) struct Home(Scratch);

impl Home {
    pub(crate) fn new() -> Home {
        Home(Scratch::default())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    /// The file appears whole.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// `line` is split at its spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
        command
            .args(line.split_whitespace())
            .current_dir(self.0.root())
            .env_clear()
            .env("HOME", self.0.root());
        command
    }

    /// The exit status, standard output and standard error.
    pub(crate) fn run(&self, line: &str) -> (i32, String, String) {
        forestall_testing::run(&mut self.command(line))
    }

    /// A publisher of `things`, at a rate so low that no test meets a false positive.
    pub(crate) fn publish(&self, flags: &str) -> Server {
        self.start(&format!("ids publish things --listen 0 --rate 1e-9 {flags}"), 1).unwrap()
    }

    /// An edge whose `[ids.things]` has `keys`, and whose `routes` all lead to `origin`.
    pub(crate) fn edge(
        &self,
        publisher: &str,
        keys: &str,
        origin: &str,
        routes: &[&str],
    ) -> Server {
        let mut text =
            format!("[ids.things]\nurl = 'http://{publisher}/sets/things'\n{keys}\n[[site]]\n");
        for route in routes {
            text +=
                &format!("[[site.route]]\norigin = 'http://{origin}'\nids = 'things'\n{route}\n");
        }
        self.write("edge.toml", text);
        self.serve("")
    }

    /// An edge with the file that [`edge`](Self::edge) last wrote.
    pub(crate) fn serve(&self, flags: &str) -> Server {
        let line =
            format!("serve --config edge.toml --listen 0 --admin 0 --workers 1 --disk 0 {flags}");
        self.start(&line, 2).unwrap()
    }

    /// Waits until the server has named so many addresses. If it ends instead, returns its words.
    pub(crate) fn start(&self, line: &str, addresses: usize) -> Result<Server, String> {
        ServerProcess::start(&mut self.command(line), self.0.root(), addresses).map(Server)
    }
}

/// Dropping it kills it.
pub(crate) struct Server(ServerProcess);

impl Deref for Server {
    type Target = ServerProcess;

    fn deref(&self) -> &ServerProcess {
        &self.0
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut ServerProcess {
        &mut self.0
    }
}

impl Server {
    /// `request` is a method and a target.
    pub(crate) fn ask(&self, request: &str) -> Response {
        Client::to(self.address()).ask(request)
    }

    /// A figure of `things`, or one of no set.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let metrics = Client::to(self.admin()).ask("GET /metrics").body;
        let value = metrics.lines().find_map(|line| {
            let rest = line.strip_prefix("forestall_")?.strip_prefix(name)?;
            rest.strip_prefix("{set=\"things\"} ").or(rest.strip_prefix(' '))
        });
        value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
    }

    /// What an edge says of `things` at `/ids`.
    pub(crate) fn report(&self) -> Value {
        let report: Value =
            serde_json::from_str(&Client::to(self.admin()).ask("GET /ids").body).unwrap();
        report["sets"]["things"].clone()
    }

    /// The edge, once it has a claim.
    pub(crate) fn ready(self) -> Server {
        eventually("the edge has a claim", || self.metric("id_claiming") == 1.0);
        self
    }
}

/// One kept connection.
pub(crate) struct Client(BufReader<TcpStream>);

pub(crate) struct Response {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: String,
}

impl Client {
    pub(crate) fn to(address: &str) -> Client {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Client(BufReader::new(stream))
    }

    pub(crate) fn send(&mut self, request: &str, body: &str) {
        let head =
            format!("{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
        let text = head + "\r\n\r\n" + body;
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn ask(&mut self, request: &str) -> Response {
        self.upload(request, "")
    }

    pub(crate) fn upload(&mut self, request: &str, body: &str) -> Response {
        self.send(request, body);
        let head = read_head(&mut self.0).expect("an answer");
        let mut response =
            Response { status: head[9..12].parse().unwrap(), head, body: String::new() };
        if !request.starts_with("HEAD") {
            let length = response.header("content-length").map_or(0, |text| text.parse().unwrap());
            self.0.by_ref().take(length).read_to_string(&mut response.body).unwrap();
        }
        response
    }
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.header("cache-status") == Some("forestall; detail=id-filter")
    }
}
