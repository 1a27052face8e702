//! Logs in a scratch folder, and the binary run there.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Holds a file named `log`, and is the binary's home and temporary folder.
pub(crate) struct LogFolder(TempDir);

impl LogFolder {
    pub(crate) fn with_log(lines: impl IntoIterator<Item = String>) -> Self {
        let folder = TempDir::new().unwrap();
        let text: String = lines.into_iter().map(|line| line + "\n").collect();
        fs::write(folder.path().join("log"), text).unwrap();
        Self(folder)
    }

    /// A trace with a request a second, each an id and a size.
    pub(crate) fn with_trace(requests: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let lines = requests.into_iter().enumerate();
        Self::with_log(lines.map(|(time, (id, size))| format!("{time} {id} {size}")))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// `arguments` are split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
        command.args(arguments.split(' ')).current_dir(self.path());
        command.env("HOME", self.path()).env("TMPDIR", self.path());
        command
    }

    /// The exit status, standard output and standard error.
    pub(crate) fn run(&self, arguments: &str) -> (i32, String, String) {
        forestall_testing::run(&mut self.command(arguments))
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &str, expected_status: i32) -> Value {
        let (status, stdout, stderr) = self.run(&format!("{arguments} --json"));
        assert_eq!(status, expected_status, "{stdout}{stderr}");
        serde_json::from_str(&stdout).unwrap()
    }

    /// Checks that the call fails with this status, and names its cause.
    #[track_caller]
    pub(crate) fn refuses(&self, arguments: &str, expected_status: i32, words: &str) {
        let (status, stdout, stderr) = self.run(arguments);
        assert_eq!((status, stdout.as_str()), (expected_status, ""), "{arguments}: {stderr}");
        assert!(stderr.contains(words), "{arguments}: {stderr}");
    }

    pub(crate) fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path()).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

/// A line of the Common Log Format. `request` is a method and a target.
pub(crate) fn line(second: u32, request: &str, status: u16, bytes: u64) -> String {
    let time = format!("12/May/2024:09:{:02}:{:02} +0000", second / 60, second % 60);
    format!("192.0.2.1 - - [{time}] \"{request} HTTP/1.1\" {status} {bytes}")
}

/// Three requests in ten are for objects that nobody else wants, and the rest favour low ids.
pub(crate) fn web_traffic(requests: u64) -> Vec<(u64, u64)> {
    let mut random = forestall_testing::random();
    let mut id =
        |n| if random.u8(..10) < 3 { 10_000 + n } else { 3000_f64.powf(random.f64()) as u64 };
    (0..requests).map(&mut id).map(|id| (id, 1000 + id * 7919 % 15_000)).collect()
}

#[track_caller]
pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
