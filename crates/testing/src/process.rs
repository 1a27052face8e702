//! Runs commands and servers, and checks what they print.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::{assert_says, eventually};

/// Runs a command, and returns its exit status, standard output and standard error.
pub fn run(command: &mut Command) -> (i32, String, String) {
    let finished = Finished::from(command.output().unwrap());
    (finished.status.unwrap(), finished.stdout().to_owned(), finished.stderr)
}

/// Sends a signal to a child.
pub fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// The most resident memory that a running child has had.
#[cfg(target_os = "linux")]
pub fn peak_memory_bytes(child: &Child) -> u64 {
    let process = procfs::process::Process::new(child.id().cast_signed()).unwrap();
    process.status().unwrap().vmhwm.unwrap() << 10
}

/// One entry for each descriptor of a running child: its path, or `None` for a socket or the like.
#[cfg(target_os = "linux")]
pub fn open_files(child: &Child) -> Vec<Option<PathBuf>> {
    use procfs::process::{FDInfo, FDTarget, Process};

    let path = |descriptor: FDInfo| match descriptor.target {
        FDTarget::Path(path) => Some(path),
        _ => None,
    };
    Process::new(child.id().cast_signed()).unwrap().fd().unwrap().flatten().map(path).collect()
}

/// A command that has ended. Its checks can be chained.
#[derive(Debug)]
pub struct Finished {
    status: Option<i32>,
    stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Self { status: output.status.code(), stdout: output.stdout, stderr }
    }
}

impl Finished {
    /// Its standard output.
    pub fn bytes(&self) -> &[u8] {
        &self.stdout
    }

    /// Its standard output, which must be UTF-8.
    pub fn stdout(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    /// Checks that it succeeded, and parses its standard output.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(self.succeeds().bytes()).unwrap()
    }

    /// Checks its exit status.
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{:.2000}", self.stderr);
        self
    }

    /// Checks that it exited with 0.
    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        self.exits(0)
    }

    /// Checks that it exited with `status`, and printed no result.
    #[track_caller]
    pub fn fails(&self, status: i32) -> &Self {
        assert!(self.exits(status).stdout.is_empty(), "a failure printed a result");
        self
    }

    /// Checks that it succeeded with exactly this standard output.
    #[track_caller]
    pub fn prints(&self, expected: &str) -> &Self {
        assert_eq!(self.succeeds().stdout(), expected);
        self
    }

    /// Checks that its standard error contains `words`.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert_says(&self.stderr, words);
        self
    }

    /// Checks that its standard error is empty.
    #[track_caller]
    pub fn says_nothing(&self) {
        assert_eq!(self.stderr, "");
    }
}

/// A running edge or publisher, whose standard error goes to a file. Dropping it kills it.
#[derive(Debug)]
pub struct ServerProcess {
    /// The process.
    pub child: Child,
    log: PathBuf,
    addresses: Vec<String>,
}

impl ServerProcess {
    /// Starts a server, and waits until it has printed `address_count` addresses. Its log goes
    /// into `folder`. If it exits instead, the error is that log.
    pub fn start(
        command: &mut Command,
        folder: &Path,
        address_count: usize,
    ) -> Result<Self, String> {
        let log = folder.join(format!("{:x}.log", fastrand::u64(..)));
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut server = Self { child, log, addresses: Vec::new() };
        let mut has_exited = false;
        eventually("the server has started", || {
            has_exited = server.child.try_wait().unwrap().is_some();
            server.addresses = server.log().split_inclusive('\n').filter_map(address_in).collect();
            has_exited || server.addresses.len() >= address_count
        });
        if has_exited { Err(server.log()) } else { Ok(server) }
    }

    /// Where it serves clients.
    pub fn address(&self) -> &str {
        &self.addresses[0]
    }

    /// Where it serves metrics.
    pub fn admin(&self) -> &str {
        self.addresses.last().unwrap()
    }

    /// Its standard error so far. Empty once its folder has been removed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The host and port in a complete line such as `forestall: admin on http://127.0.0.1:8790`.
fn address_in(line: &str) -> Option<String> {
    let (_, url) = line.strip_suffix('\n')?.rsplit_once(" on http")?;
    let (_, rest) = url.split_once("://")?;
    rest.split('/').next().map(str::to_owned)
}
