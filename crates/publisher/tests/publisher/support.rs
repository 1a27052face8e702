//! A publisher of one set, called `things`, in this process.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use forestall_ids::{KeyType, Mode, Options, Reader, Writer};
use forestall_publisher::feed::Terms;
use forestall_publisher::{Condition, Database, Publisher, SetSettings, Settings, Source};
use forestall_setup::Token;
pub(crate) use forestall_testing::{TIMEOUT, assert_says, eventually};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub(crate) const TOKEN: &str = "for-writers";
pub(crate) const NEVER: Duration = Duration::from_secs(3600);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits for a moment at which the reader has a claim, and by its word exactly `present` pass.
#[track_caller]
pub(crate) fn settles(reader: &Reader, present: &[&str], absent: &[&str]) {
    eventually(&format!("{present:?} pass, and {absent:?} do not"), || {
        let passes = |id: &&str| reader.check(id) == forestall_ids::Answer::Passes;
        present.iter().all(passes) && !absent.iter().any(|id| reader.may_contain(id))
    });
}

/// A set that is scanned often. Its rate is low, so that no test meets a false positive.
pub(crate) fn set(source: Source, key_type: KeyType, mode: Mode) -> SetSettings {
    let terms = Terms { mode, rate: 1e-9, every: ms(100), lease: ms(1000), ..Terms::new(key_type) };
    SetSettings {
        name: "things".to_owned(),
        source,
        terms,
        is_following_optional: false,
        throttle: None,
        guava: None,
    }
}

/// The column `id`, unless `table` is written `table:column`. ` WHERE condition` may follow.
pub(crate) fn database(
    url: &str,
    table: &str,
    key_type: KeyType,
    mode: Mode,
    password: Option<&str>,
) -> SetSettings {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("password"), format!("{}\r\n", password.unwrap_or_default()))
        .unwrap();
    let (table, condition) = match table.split_once(" WHERE ") {
        Some((table, text)) => (table, Some(Condition::parse(text).unwrap())),
        None => (table, None),
    };
    let (table, column) = table.split_once(':').unwrap_or((table, "id"));
    let base = folder.path();
    let password_file = password.map(|_| Path::new("password"));
    let database = Database {
        url,
        table,
        column,
        condition: condition.as_ref(),
        key_type,
        password_file,
        base,
    };
    let mut set = set(Source::database(database).unwrap(), key_type, mode);
    if mode == Mode::Scan && !url.starts_with("sqlite") {
        set.terms.staleness = Some(TIMEOUT / 6);
    }
    set
}

/// A file with an integer on each line.
pub(crate) struct IdFile(TempDir);

impl IdFile {
    pub(crate) fn new(ids: impl IntoIterator<Item = u64>) -> IdFile {
        let file = IdFile(tempfile::tempdir().unwrap());
        file.replace(ids);
        file
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("ids")
    }

    pub(crate) fn replace(&self, ids: impl IntoIterator<Item = u64>) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, ids.into_iter().map(|id| format!("{id}\n")).collect::<String>()).unwrap();
        fs::rename(draft, self.path()).unwrap();
    }

    pub(crate) fn set(&self, mode: Mode) -> SetSettings {
        let read = |path: &Path, take: &mut dyn FnMut(&str) -> Result<(), String>| {
            fs::read_to_string(path).map_err(|error| error.to_string())?.lines().try_for_each(take)
        };
        set(Source::file(self.path(), Box::new(read)), KeyType::Int, mode)
    }
}

pub(crate) struct Running {
    pub(crate) publisher: Publisher,
    pub(crate) folder: TempDir,
}

impl Running {
    pub(crate) fn start(set: SetSettings) -> Running {
        Running::start_in(tempfile::tempdir().unwrap(), set, |_| ())
    }

    pub(crate) fn start_in(
        folder: TempDir,
        set: SetSettings,
        adjust: impl FnOnce(&mut Settings),
    ) -> Running {
        let token_file = folder.path().join("token");
        fs::write(&token_file, TOKEN).unwrap();
        let mut settings = Settings {
            listen: ([127, 0, 0, 1], 0).into(),
            tls: None,
            plain_http: false,
            token: Token::find(Some(&token_file)).unwrap(),
            read_token: None,
            allow_origins: Vec::new(),
            state_dir: Some(folder.path().join("state")),
            sets: vec![set],
        };
        adjust(&mut settings);
        Running { publisher: Publisher::start(settings).unwrap(), folder }
    }

    /// What the first scan finds wrong.
    pub(crate) fn fatal_error(set: SetSettings) -> String {
        let mut running = Running::start(set);
        block_on(async { tokio::time::timeout(TIMEOUT, running.publisher.fatal_error()).await })
            .unwrap()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.publisher.address()
    }

    pub(crate) fn url(&self) -> String {
        url_at(self.address())
    }

    /// A registered reader, once it has a claim.
    #[track_caller]
    pub(crate) fn reader(&mut self) -> Reader {
        let reader = Reader::start(&self.url(), &Options::new().register("test")).unwrap();
        eventually("the reader has a claim", || {
            let fault = futures_util::FutureExt::now_or_never(self.publisher.fatal_error());
            assert_eq!(fault, None);
            reader.wait_for_claim(ms(50))
        });
        reader
    }

    pub(crate) fn writer(&self) -> Writer {
        Writer::new([self.url()], &Options::new().token(TOKEN)).unwrap()
    }

    /// All of one moment.
    pub(crate) fn health(&self) -> Value {
        let health: Value =
            serde_json::from_slice(&self.send("GET /healthz", "", "").body).unwrap();
        health["sets"]["things"].clone()
    }

    pub(crate) fn metric(&self, name: &str) -> f64 {
        self.health()[name].as_f64().unwrap()
    }

    /// Waits until a scan that began after this call is published.
    pub(crate) fn await_scan(&self) {
        let before = self.metric("scans");
        eventually("two scans have ended", || self.metric("scans") >= before + 2.0);
    }

    /// `headers` are whole lines.
    pub(crate) fn send(&self, request: &str, headers: &str, body: &str) -> Response {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        let length = body.len();
        // The server may answer, and close, before it has read all of the body.
        let _ =
            write!(stream, "{request} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        let mut bytes = Vec::new();
        let _ = stream.read_to_end(&mut bytes);
        let body =
            bytes.split_off(bytes.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(bytes).unwrap();
        Response { status: head[9..12].parse().unwrap(), head, body }
    }
}

pub(crate) fn url_at(address: SocketAddr) -> String {
    format!("http://{address}/sets/things")
}

pub(crate) struct Response {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: Vec<u8>,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `make test-ids`"))
}
