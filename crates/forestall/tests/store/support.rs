//! A scratch folder in which to run `forestall store --dir db …`.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub(crate) use forestall_testing::Finished;
use forestall_testing::Scratch;

pub(crate) struct Shell(Scratch);

impl Shell {
    pub(crate) fn new() -> Self {
        Self(Scratch::default())
    }

    /// With a store whose one table holds [`numbered`] records.
    pub(crate) fn with_table(records: u32) -> Self {
        let shell = Self::new();
        shell.pipe(&["load", "-"], numbered(records)).succeeds();
        shell.run(&["compact"]).succeeds();
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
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
        command.current_dir(self.0.root()).arg("store").args(arguments).args(["--dir", "db"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Finished {
        self.command(arguments).output().unwrap().into()
    }

    pub(crate) fn pipe(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Finished {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    pub(crate) fn load(&self, contents: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
        fs::write(self.path("in.tsv"), contents).unwrap();
        self.run(&[&["load", "in.tsv"], flags].concat())
    }

    pub(crate) fn scan(&self) -> String {
        self.run(&["scan"]).succeeds().stdout().to_owned()
    }
}

/// Lines that are in key order.
pub(crate) fn numbered(records: u32) -> String {
    (0..records).map(|n| format!("key{n:06}\tvalue {n}\n")).collect()
}
