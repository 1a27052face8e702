//! An edge, clients and mock origins for the tests.

mod cgi;
mod client;
mod connection;
mod origin;
mod raw;

use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use forestall_edge::admin::{self, PurgeOrder, Question, Token};
use forestall_edge::config::{Flags, Settings, Source};
use forestall_edge::{Clock, Server};
use forestall_policy::Time;
use forestall_testing::Scratch;
use tempfile::TempDir;

pub(crate) use cgi::CgiOrigin;
pub(crate) use client::{Client, Message, next_bytes};
pub(crate) use connection::{
    Authority, ClientConnection, connect_h2, peer_certificate, tls_handshake, tls_handshake_as,
};
pub(crate) use origin::{Gate, Origin, OriginRequest, OriginResponse, channel, ok, status};
pub(crate) use raw::{RawConnection, RawOrigin};

pub(crate) const FRESH: &str = "cache-control: max-age=60";
/// A route's key that has request bodies sent on as they arrive.
pub(crate) const UNBUFFERED: &str = "buffer_requests = false\n";
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const TOKEN: &str = "a-token-for-tests";
/// Where every test's clock starts.
pub(crate) const START: Time = Time(1_900_000_000_000);

/// An edge with two workers and a clock of its own. It is also a client of that edge.
pub(crate) struct Edge {
    server: Option<Server>,
    client: Client,
    pub(crate) admin: Client,
    pub(crate) clock: Clock,
    home: Arc<TempDir>,
    source: Source,
    flags: Flags,
}

impl Edge {
    /// In front of `origin`, with default settings.
    pub(crate) fn before(origin: &Origin) -> Edge {
        Edge::with_route(origin, "")
    }

    /// In front of `origin`, with `keys` on its one route. Other tables may follow them.
    pub(crate) fn with_route(origin: &Origin, keys: &str) -> Edge {
        Edge::configured(&(route_to(origin) + keys))
    }

    /// In front of `origin`, writing every response to disk, with `keys` in its `[cache]`.
    pub(crate) fn always(origin: &Origin, keys: &str) -> Edge {
        Edge::with_route(origin, &format!("[cache]\nadmit = 'always'\n{keys}"))
    }

    pub(crate) fn configured(text: &str) -> Edge {
        Edge::from_text(text, Flags::default(), START)
    }

    /// For stories in which it matters what a worker has seen before.
    pub(crate) fn with_one_worker(text: &str) -> Edge {
        Edge::from_text(text, Flags { workers: 1.try_into().ok(), ..Flags::default() }, START)
    }

    /// For stories with a peer whose clock is real. The edge's still stands until it is advanced.
    pub(crate) fn with_real_time(text: &str) -> Edge {
        Edge::from_text(text, Flags::default(), Clock::default().now())
    }

    /// One with `io_uring = 'on'`, which falls back to epoll, and one with `'off'`.
    pub(crate) fn on_both_drivers(text: &str) -> [Edge; 2] {
        ["on", "off"].map(|setting| Edge::configured(&format!("io_uring = '{setting}'\n{text}")))
    }

    pub(crate) fn serving(root: &Path, flags: Flags) -> Edge {
        Edge::start(&Source::Folder(root.to_owned()), flags, TempDir::new().unwrap(), START)
    }

    fn from_text(text: &str, flags: Flags, now: Time) -> Edge {
        let home = TempDir::new().unwrap();
        std::fs::write(home.path().join("forestall.toml"), text).unwrap();
        Edge::start(&Source::File(home.path().join("forestall.toml")), flags, home, now)
    }

    fn start(source: &Source, flags: Flags, home: TempDir, now: Time) -> Edge {
        std::fs::write(home.path().join("token"), TOKEN).unwrap();
        let flags = Flags {
            listen: vec!["127.0.0.1:0".parse().unwrap()],
            admin: Some("127.0.0.1:0".parse().unwrap()),
            workers: flags.workers.or(2.try_into().ok()),
            token_file: Some(home.path().join("token")),
            cache_dir: Some(home.path().join("cache")),
            ..flags
        };
        let clock = Clock::manual(now);
        let (server, client, admin) = launch(source, &flags, &clock);
        Edge { server, client, admin, clock, home: Arc::new(home), source: source.clone(), flags }
    }

    /// Stops it if it runs, and starts it again on the same folder and clock.
    pub(crate) async fn restart(&mut self) {
        self.stop().await;
        (self.server, self.client, self.admin) = launch(&self.source, &self.flags, &self.clock);
    }

    /// Gives it `text` as its file. Returns what would need a restart.
    pub(crate) fn reload(&mut self, text: &str) -> Result<Vec<&'static str>, String> {
        std::fs::write(self.file("forestall.toml"), text).unwrap();
        let settings = Settings::new(&self.source, &self.flags);
        self.server.as_mut().unwrap().reload(settings).map_err(|error| error.to_string())
    }

    /// A client of `listen` under `[purge]`.
    pub(crate) fn purge_port(&self) -> Client {
        Client(self.server.as_ref().unwrap().addresses()[1])
    }

    pub(crate) fn tls(&self) -> SocketAddr {
        self.server.as_ref().unwrap().tls_addresses()[0]
    }

    /// Waits until `limit` has been met so many times, and no more.
    pub(crate) async fn has_refused(&self, limit: &str, count: u64) {
        let name = format!("limit_refusals_total{{limit=\"{limit}\"}}");
        until(async || self.metric(&name).await >= count).await;
        assert_eq!(self.metric(&name).await, count, "{limit}");
    }

    /// Waits until so many heads have been written since its start, and nothing more is waiting.
    pub(crate) async fn has_written(&self, count: u64) {
        until(async || self.metric("disk_writes_total").await >= count).await;
        until(async || self.metric("disk_queued_bytes").await == 0).await;
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub(crate) fn advance(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    pub(crate) async fn metric(&self, name: &str) -> u64 {
        let text = self.admin.get_with("/metrics", &["host: localhost"]).await.text();
        let prefix = format!("forestall_{name} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    /// Waits until a gauge has `value`.
    pub(crate) async fn reaches(&self, name: &str, value: u64) {
        until(async || self.metric(name).await == value).await;
    }

    /// A body that memory does not keep can be shared until a moment after its last client has it.
    pub(crate) async fn has_stopped_sharing(&self) {
        self.reaches("cache_entries", 0).await;
    }

    /// Waits until the origin at `url` has so many requests under way.
    pub(crate) async fn has_active_requests(&self, url: &str, count: u64) {
        self.reaches(&format!("origin_requests_active{{origin=\"{url}\"}}"), count).await;
    }

    /// Waits until so many requests have reached it, in all.
    pub(crate) async fn has_received(&self, count: u64) {
        until(async || self.metric("requests_total").await >= count).await;
    }

    /// Purges by the order in `json`.
    pub(crate) async fn purge(&self, json: &str) {
        let order: PurgeOrder = serde_json::from_str(json).unwrap();
        let token = Token::find(Some(&self.file("token"))).unwrap();
        admin::purge(self.admin.0, &token, &order).await.unwrap();
    }

    /// Waits until the file `name` has `count` lines, and returns them.
    pub(crate) async fn logged(&self, name: &str, count: usize) -> Vec<String> {
        let read = || std::fs::read_to_string(self.file(name)).unwrap_or_default();
        until(async || read().matches('\n').count() >= count).await;
        let lines: Vec<_> = read().lines().map(str::to_owned).collect();
        assert_eq!(lines.len(), count, "{lines:?}");
        lines
    }

    /// The steps, a line each, and then the verdict.
    pub(crate) async fn explain(&self, target: &str, headers: &[&str]) -> String {
        let headers = headers.iter().map(|&line| line.to_owned()).collect();
        let question =
            Question { url: format!("http://shop.test{target}"), headers, ..Question::default() };
        let explanation = admin::explain(self.admin.0, &question).await.unwrap();
        let steps = explanation.steps.iter().map(|step| format!("{}: {}\n", step.name, step.text));
        steps.chain([explanation.verdict.clone()]).collect()
    }

    /// Stops it, and waits for that.
    pub(crate) async fn stop(&mut self) {
        let server = self.server.take();
        tokio::task::spawn_blocking(|| drop(server)).await.unwrap();
    }
}

/// A file with one route, which more keys and tables may follow.
pub(crate) fn route_to(origin: &Origin) -> String {
    route_to_url(&origin.url())
}

/// A site with a route for each of `routes`, which are their keys. `ORIGIN` stands for the key that
/// leads to `origin`.
pub(crate) fn site_with(origin: &Origin, routes: &[&str]) -> String {
    let routes: String = routes.iter().map(|keys| format!("[[site.route]]\n{keys}\n")).collect();
    format!("[[site]]\n{routes}").replace("ORIGIN", &format!("origin = '{}'", origin.url()))
}

/// A folder with these files. Each holds its own name.
pub(crate) fn folder_with(names: &[&str]) -> Scratch {
    let folder = Scratch::default();
    for name in names {
        folder.write(name, name);
    }
    folder
}

fn route_to_url(url: &str) -> String {
    format!("[[site]]\n[[site.route]]\npath = '/*'\norigin = '{url}'\n")
}

fn launch(source: &Source, flags: &Flags, clock: &Clock) -> (Option<Server>, Client, Client) {
    let settings = Settings::new(source, flags).unwrap_or_else(|error| panic!("{error}"));
    let server = Server::start(settings, clock.clone()).unwrap();
    let (client, admin) = (Client(server.addresses()[0]), Client(server.admin().unwrap()));
    (Some(server), client, admin)
}

impl Deref for Edge {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Edge {
    fn drop(&mut self) {
        // A stop waits for requests, which may be waiting for an origin on this very thread.
        let (server, home) = (self.server.take(), Arc::clone(&self.home));
        std::thread::spawn(|| drop((server, home)));
    }
}

/// Fails a test that would otherwise hang. It is no measure of speed.
pub(crate) async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(forestall_testing::TIMEOUT, work).await.expect("it never happened")
}

/// Waits for something that another thread is about to do.
pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    with_timeout(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// Every file under `dir`, with the room that it takes. Any that goes meanwhile is left out.
pub(crate) fn files(dir: &Path) -> Vec<(PathBuf, u64)> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let described = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    let found = described.flat_map(|(path, facts)| match facts.is_dir() {
        true => files(&path),
        false => vec![(path, facts.len().max(facts.blocks() * 512))],
    });
    found.collect()
}

/// Bytes that do not compress, and differ with `seed`.
pub(crate) fn noise(seed: u64, length: usize) -> bytes::Bytes {
    let mut bytes = vec![0; length];
    let mut hasher = blake3::Hasher::new();
    hasher.update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes.into()
}

/// Text that is long enough to be compressed.
pub(crate) fn prose() -> String {
    (0..400).map(|line| format!("<p>This is line {line} of the page.</p>\n")).collect()
}
