//! Runs the binary in a folder of its own.

use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;
use forestall_filter::PortableFilter;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Shell {
    folder: TempDir,
}

/// A run that has ended.
pub(crate) struct Ran {
    output: Output,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self { folder: tempfile::tempdir().expect("a temporary folder") }
    }

    /// A folder with `keys` in `keys.txt`, and their filter in `filter`.
    pub(crate) fn with_filter(keys: &str, options: &str) -> Self {
        let shell = Self::new();
        shell.write("keys.txt", keys);
        shell.run(&format!("build keys.txt -o filter {options}")).succeeds();
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).expect("room for a file");
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect("the file is there")
    }

    pub(crate) fn file_count(&self) -> usize {
        fs::read_dir(&self.folder).expect("the folder is there").count()
    }

    /// `forestall filter`, followed by the words of `line`.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
        command.arg("filter").args(line.split_whitespace()).current_dir(&self.folder);
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        self.run_with_input(line, "")
    }

    pub(crate) fn run_with_input(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut file = tempfile::tempfile().expect("a temporary file");
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).expect("room for the input");
        self.command(line).stdin(file).output().expect("the binary starts").into()
    }

    pub(crate) fn inspect(&self, name: &str) -> Value {
        let ran = self.run(&format!("inspect {name} --json"));
        serde_json::from_str(ran.succeeds().stdout()).expect("one JSON object")
    }
}

/// Builds a filter from a file named `keys`, and sends it to standard output.
pub(crate) fn build(file: impl AsRef<[u8]>, options: &str) -> Ran {
    let shell = Shell::new();
    shell.write("keys", file);
    shell.run(&format!("build keys -o - {options}"))
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self { stderr: String::from_utf8_lossy(&output.stderr).into_owned(), output }
    }
}

impl Ran {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.output.stdout
    }

    pub(crate) fn stdout(&self) -> &str {
        str::from_utf8(self.bytes()).expect("text")
    }

    #[track_caller]
    pub(crate) fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.output.status.code(), Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn succeeds(&self) -> &Self {
        self.exits(0)
    }

    /// Exits with `status`, having printed no result.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32) -> &Self {
        assert!(self.exits(status).bytes().is_empty(), "a failure printed a result");
        self
    }

    #[track_caller]
    pub(crate) fn prints(&self, expected: &str) -> &Self {
        assert_eq!(self.succeeds().stdout(), expected);
        self
    }

    /// Printed the default filter of exactly these keys.
    #[track_caller]
    pub(crate) fn holds(&self, keys: &[&str]) -> &Self {
        let expected = PortableFilter::with_capacity(keys.len() as u64, 0.001, 0).expect("a plan");
        keys.iter().for_each(|key| expected.insert(key.as_bytes()));
        assert!(self.succeeds().bytes() == expected.to_bytes(), "the keys were not {keys:?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "{words:?} is not in {:?}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says_nothing(&self) {
        assert_eq!(self.stderr, "");
    }
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).and_then(|()| encoder.finish()).expect("room in memory")
}

/// One key to a line, for each number.
pub(crate) fn numbered_keys(numbers: std::ops::Range<u32>) -> String {
    numbers.flat_map(|number| ["/item/".to_owned(), number.to_string(), "\n".to_owned()]).collect()
}
