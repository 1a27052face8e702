//! The binary, run with a home folder of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

pub(crate) use forestall_testing::run;
use forestall_testing::{Signal, eventually, read_head, send_signal};

pub(crate) const SITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/site");

pub(crate) fn forestall(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
    command.args(arguments).current_dir(home).env("HOME", home);
    command.env_remove("XDG_STATE_HOME").env_remove("XDG_CACHE_HOME").env_remove("FORESTALL_TOKEN");
    command
}

/// An edge on free ports. Dropping it kills it.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) address: String,
    pub(crate) admin: String,
    /// What it said before it was ready.
    pub(crate) warnings: String,
    messages: BufReader<ChildStderr>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Running {
        Running::on_its_own_ports(command.args([
            "--listen",
            "127.0.0.1:0",
            "--admin",
            "127.0.0.1:0",
        ]))
    }

    pub(crate) fn on_its_own_ports(command: &mut Command) -> Running {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut messages = BufReader::new(child.stderr.take().unwrap());
        let mut warnings = String::new();
        let mut address = || {
            for line in messages.by_ref().lines().map(Result::unwrap) {
                match line.strip_prefix("forestall: ").and_then(|l| l.rsplit_once(" on http://")) {
                    Some((_, address)) => return address.to_owned(),
                    None => warnings.extend([&line, "\n"]),
                }
            }
            panic!("it did not start: {warnings}");
        };
        let (address, admin) = (address(), address());
        Running { child, address, admin, warnings, messages }
    }

    pub(crate) fn next_message(&mut self) -> String {
        self.messages.by_ref().lines().next().unwrap().unwrap()
    }

    pub(crate) fn metric(&self, name: &str) -> u64 {
        let (text, prefix) = (get(&self.admin, "/metrics"), format!("forestall_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    pub(crate) fn get(&self, target: &str) -> String {
        get(&self.address, target)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(&self.child, signal);
    }

    /// The most memory that it has had.
    #[cfg(target_os = "linux")]
    pub(crate) fn peak_bytes(&self) -> u64 {
        forestall_testing::peak_memory_bytes(&self.child)
    }

    /// Its exit status and standard output, after `signal`.
    pub(crate) fn stop(mut self, signal: Signal) -> (Option<i32>, String) {
        self.signal(signal);
        let output = std::io::read_to_string(self.child.stdout.take().unwrap()).unwrap();
        (self.child.wait().unwrap().code(), output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A connection that is kept between requests.
pub(crate) struct Kept(pub(crate) BufReader<TcpStream>);

impl Kept {
    pub(crate) fn open(address: &str) -> Kept {
        Kept(BufReader::with_capacity(512, TcpStream::connect(address).unwrap()))
    }

    /// The head and the body, which must have a length.
    pub(crate) fn get(&mut self, target: &str) -> (String, Vec<u8>) {
        let request = format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let head = self.head();
        let lowercase = head.to_ascii_lowercase();
        let length = lowercase.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap_or_else(|| panic!("{head:?}")).parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        (head, body)
    }

    /// Empty if the other end has closed.
    pub(crate) fn head(&mut self) -> String {
        read_head(&mut self.0).unwrap_or_default()
    }
}

/// Waits for something that the edge is about to do. It is no measure of speed.
#[track_caller]
pub(crate) fn until(holds: impl FnMut() -> bool) {
    eventually("the edge has done it", holds);
}

fn get(address: &str, target: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {target} HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}
