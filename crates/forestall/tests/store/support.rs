//! A scratch folder in which to run `forestall store --dir db …`.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

pub(crate) struct Shell(TempDir);

impl Shell {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a store whose one table holds [`numbered`] records.
    pub(crate) fn with_table(records: u32) -> Self {
        let shell = Self::new();
        shell.pipe(&["load", "-"], numbered(records)).succeeds();
        shell.run(&["compact"]).succeeds();
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The store's only file with this extension.
    pub(crate) fn file(&self, extension: &str) -> PathBuf {
        let paths = fs::read_dir(self.path("db")).unwrap().map(|entry| entry.unwrap().path());
        let found: Vec<_> = paths.filter(|p| p.extension() == Some(extension.as_ref())).collect();
        assert_eq!(found.len(), 1, "{found:?}");
        found[0].clone()
    }

    pub(crate) fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
        command.current_dir(&self.0).arg("store").args(arguments).args(["--dir", "db"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Run {
        Run(self.command(arguments).output().unwrap())
    }

    pub(crate) fn pipe(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        Run(child.wait_with_output().unwrap())
    }

    pub(crate) fn load(&self, contents: impl AsRef<[u8]>, flags: &[&str]) -> Run {
        fs::write(self.path("in.tsv"), contents).unwrap();
        self.run(&[&["load", "in.tsv"], flags].concat())
    }

    pub(crate) fn scan(&self) -> String {
        self.run(&["scan"]).succeeds()
    }
}

#[derive(Debug)]
pub(crate) struct Run(pub(crate) Output);

impl Run {
    /// Returns standard output.
    #[track_caller]
    pub(crate) fn succeeds(&self) -> String {
        assert!(self.0.status.success(), "{self:?}");
        String::from_utf8(self.0.stdout.clone()).unwrap()
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.0.status.code(), Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, message: &str) -> &Self {
        assert!(String::from_utf8_lossy(&self.0.stderr).contains(message), "{self:?}");
        self
    }
}

/// Lines that are in key order.
pub(crate) fn numbered(records: u32) -> String {
    (0..records).map(|n| format!("key{n:06}\tvalue {n}\n")).collect()
}
