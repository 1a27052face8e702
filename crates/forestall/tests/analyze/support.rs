//! Runs the binary in a folder of its own.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub(crate) use forestall_testing::Finished;
use forestall_testing::Scratch;
use serde_json::Value;

pub(crate) struct Folder(Scratch);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(Scratch::default())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        self.0.write(name, bytes);
        self
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
        command.args(arguments).current_dir(self.0.root());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn analyze(&self, arguments: &[&str]) -> Finished {
        self.pipe(b"", arguments)
    }

    pub(crate) fn pipe(&self, input: &[u8], arguments: &[&str]) -> Finished {
        let mut child = self.command(&["analyze"]).args(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap().into()
    }
}

/// Analyzes a file named `log`, with `--json`.
pub(crate) fn analyze(log: impl AsRef<[u8]>, options: &[&str]) -> Finished {
    Folder::new().write("log", log).analyze(&[&["log", "--json"], options].concat())
}

/// Reads the output of `analyze --json`.
pub(crate) trait Analyzed {
    fn counts<const N: usize>(&self, keys: [&str; N]) -> [u64; N];

    /// The JSON without what it says about the files themselves.
    fn findings(&self) -> Value;
}

impl Analyzed for Finished {
    #[track_caller]
    fn counts<const N: usize>(&self, keys: [&str; N]) -> [u64; N] {
        let json = self.json();
        keys.map(|key| json[key].as_u64().unwrap())
    }

    #[track_caller]
    fn findings(&self) -> Value {
        let mut json = self.json();
        for key in ["lines", "files", "formats"] {
            json.as_object_mut().unwrap().remove(key).unwrap();
        }
        json
    }
}

/// A line in the combined format, some seconds into a day.
pub(crate) fn line(second: u32, request: &str, status: u16, bytes: u64) -> String {
    let hour = second / 3600;
    let minute = second / 60 % 60;
    let second = second % 60;
    format!(
        "192.0.2.1 - - [12/May/2024:{hour:02}:{minute:02}:{second:02} +0000] \
         \"{request} HTTP/1.1\" {status} {bytes} \"-\" \"curl/8\"\n"
    )
}

pub(crate) fn get(target: &str, status: u16, bytes: u64) -> String {
    line(0, &format!("GET {target}"), status, bytes)
}

/// One request for each of some URLs, which do not compress to nothing.
pub(crate) fn numbered(numbers: std::ops::Range<u64>) -> String {
    let line =
        |number| get(&format!("/{:x}.png", fastrand::Rng::with_seed(number).u64(..)), 200, 9);
    numbers.map(line).collect()
}
