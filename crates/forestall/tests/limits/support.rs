//! The binary, run in a folder of its own with its memory and CPU time capped.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::Duration;

pub(crate) use forestall_testing::assert_says;
use forestall_testing::{Scratch, ServerProcess, eventually_within};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::http::{Client, Origin, Response, request};

/// Generous, since it is only ever waited out by a failing test.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(300);
pub(crate) const MIB: usize = 1 << 20;
/// What a process may allocate, unless its trial allows more.
pub(crate) const MEMORY: usize = 256 * MIB;
/// An input that no process can hold.
pub(crate) const HUGE: usize = 16 * MEMORY;
pub(crate) const AUTHORIZATION: &str = "Authorization: Bearer a-token-for-tests\r\n";

#[track_caller]
pub(crate) fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(TIMEOUT, what, holds);
}

pub(crate) fn x(bytes: usize) -> String {
    "x".repeat(bytes)
}

pub(crate) fn many(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect()
}

/// `bytes` of `pattern`, again and again, without holding them.
pub(crate) fn repeated(pattern: &str, bytes: usize) -> impl Read + Send + use<> {
    struct Cycle(io::Cursor<String>);
    impl Read for Cycle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.set_position(self.0.position() % self.0.get_ref().len() as u64);
            self.0.read(buffer)
        }
    }
    Cycle(io::Cursor::new(pattern.repeat(1 + (64 << 10) / pattern.len()))).take(bytes as u64)
}

/// Like `io::copy`, in pieces large enough for gigabytes.
pub(crate) fn copy_large(from: impl Read, mut to: impl io::Write) -> io::Result<u64> {
    let mut from = io::BufReader::with_capacity(256 << 10, from);
    let mut copied = 0;
    while let piece @ [_, ..] = io::BufRead::fill_buf(&mut from)? {
        to.write_all(piece)?;
        let length = piece.len();
        io::BufRead::consume(&mut from, length);
        copied += length as u64;
    }
    Ok(copied)
}

pub(crate) struct Home {
    folder: Scratch,
    memory: usize,
    cpu_seconds: u32,
    open_files: Option<usize>,
}

impl Home {
    pub(crate) fn new() -> Home {
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let folder = Scratch::default();
        Home { folder, memory: MEMORY, cpu_seconds: 60, open_files: None }
    }

    pub(crate) fn with_memory(self, memory: usize) -> Home {
        Home { memory, ..self }
    }

    pub(crate) fn with_cpu_seconds(self, cpu_seconds: u32) -> Home {
        Home { cpu_seconds, ..self }
    }

    pub(crate) fn with_open_files(self, count: usize) -> Home {
        Home { open_files: Some(count), ..self }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.folder.write(name, content);
    }

    /// Lengthens a file with zeros that take no room.
    pub(crate) fn stretch(&self, name: &str, bytes: usize) {
        File::options().write(true).open(self.path(name)).unwrap().set_len(bytes as u64).unwrap();
    }

    pub(crate) fn capped(&self, program: impl AsRef<OsStr>) -> Command {
        // Some commands start a thread for each core, and its stack counts as memory.
        let memory = self.memory + 2 * MIB * thread::available_parallelism().unwrap().get();
        let mut caps = format!("ulimit -d {} && ulimit -t {}", memory >> 10, self.cpu_seconds);
        caps.extend(self.open_files.map(|count| format!(" && ulimit -n {count}")));
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{caps} && exec \"$@\""), "sh"]).arg(program);
        command.current_dir(self.folder.root()).env_clear().env("HOME", self.folder.root());
        command.env("TOKIO_WORKER_THREADS", "2").env("FORESTALL_TOKEN", "a-token-for-tests");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `line` is split at its spaces.
    fn forestall(&self, line: &str) -> Command {
        let binary = std::env::var_os("FORESTALL_BIN");
        let mut command = self.capped(binary.unwrap_or(env!("CARGO_BIN_EXE_forestall").into()));
        command.args(line.split_whitespace());
        command
    }

    pub(crate) fn run(&self, line: &str) -> CommandOutput {
        self.run_on(line, io::empty())
    }

    /// The command need not read all of its `input`.
    pub(crate) fn run_on(&self, line: &str, input: impl Read + Send) -> CommandOutput {
        let mut child = self.forestall(line).spawn().unwrap();
        let pipe = child.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| copy_large(input, pipe));
            CommandOutput(child.wait_with_output().unwrap())
        })
    }

    /// An edge with one worker, and the default disk tier only if `flags` ask for one.
    pub(crate) fn serve(&self, flags: &str) -> Server {
        let unless = |flag, value| match flags.contains(flag) {
            true => String::new(),
            false => format!("{flag} {value}"),
        };
        let defaults = [("--workers", "1"), ("--disk", "0"), ("--memory", "64MiB")];
        let defaults = defaults.map(|(flag, value)| unless(flag, value)).join(" ");
        self.start(&format!("serve --listen 0 --admin 0 {defaults} {flags}"), 2)
    }

    pub(crate) fn configured(&self, settings: &str) -> Server {
        self.write("edge.toml", settings);
        self.serve("--config edge.toml")
    }

    pub(crate) fn proxy(&self, origin: &Origin, flags: &str) -> Server {
        self.serve(&format!("--origin {} {flags}", origin.url))
    }

    /// Waits until the server has named so many addresses.
    pub(crate) fn start(&self, line: &str, addresses: usize) -> Server {
        Server(
            ServerProcess::start(&mut self.forestall(line), self.folder.root(), addresses).unwrap(),
        )
    }
}

/// A site with one route for every path. More keys of the route may follow.
pub(crate) fn route(keys: &str) -> String {
    format!("[[site]]\n[[site.route]]\npath = '/*'\n{keys}\n")
}

/// A command that has run.
pub(crate) struct CommandOutput(pub(crate) Output);

impl CommandOutput {
    /// Returns what it printed.
    #[track_caller]
    pub(crate) fn worked(self) -> String {
        assert!(self.0.status.success(), "{}: {:.2000}", self.0.status, self.messages());
        String::from_utf8(self.0.stdout).unwrap()
    }

    /// It ended by itself, not by a cap or a panic, and said why in a few lines.
    #[track_caller]
    pub(crate) fn refused(self, words: &str) {
        let status = self.0.status;
        let messages = self.messages();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {messages:.2000}");
        assert_says(&messages, words);
        assert!(messages.len() < 4096, "{messages:.2000}");
    }

    fn messages(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into_owned()
    }
}

/// Dropping it kills it, and fails the test if it had died or panicked.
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
    pub(crate) fn connect(&self) -> Client {
        Client::to(self.address())
    }

    pub(crate) fn get(&self, target: &str) -> Response {
        self.get_with(target, "")
    }

    /// Each of `fields` ends in CRLF.
    pub(crate) fn get_with(&self, target: &str, fields: &str) -> Response {
        self.connect().ask(&request(&format!("GET {target}"), fields), io::empty())
    }

    /// Sends JSON with the token, to an edge's admin port or to a publisher.
    pub(crate) fn post(&self, target: &str, json: &str) -> Response {
        let fields = format!("{AUTHORIZATION}Content-Length: {}\r\n", json.len());
        Client::to(self.admin()).ask(&request(&format!("POST {target}"), &fields), json.as_bytes())
    }

    /// The first figure of this name, whatever its labels.
    pub(crate) fn metric(&self, name: &str) -> usize {
        let metrics = Client::to(self.admin()).get("/metrics").body;
        let value = metrics.lines().find_map(|line| {
            let rest = line.strip_prefix("forestall_")?.strip_prefix(name)?;
            if rest.starts_with([' ', '{']) { rest.rsplit(' ').next() } else { None }
        });
        value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse::<f64>().unwrap() as usize
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let end = self.child.try_wait().unwrap();
        let log = self.log();
        if thread::panicking() {
            eprintln!("{end:?}: {log:.2000}");
        } else {
            assert!(end.is_none() && !log.contains("panicked"), "{end:?}: {log:.2000}");
        }
    }
}
