//! Runs the binary in a folder of its own.

use std::fs;
use std::io::{Seek, Write};
use std::ops::Deref;
use std::process::Command;

use forestall_filter::PortableFilter;
use forestall_testing::Scratch;
pub(crate) use forestall_testing::{Finished, gzip};
use serde_json::Value;

pub(crate) struct Shell {
    folder: Scratch,
}

impl Deref for Shell {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.folder
    }
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self { folder: Scratch::default() }
    }

    /// A folder with `keys` in `keys.txt`, and their filter in `filter`.
    pub(crate) fn with_filter(keys: &str, options: &str) -> Self {
        let shell = Self::new();
        shell.write("keys.txt", keys);
        shell.run(&format!("build keys.txt -o filter {options}")).succeeds();
        shell
    }

    pub(crate) fn file_count(&self) -> usize {
        fs::read_dir(self.root()).expect("the folder is there").count()
    }

    /// `forestall filter`, followed by the words of `line`.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forestall"));
        command.arg("filter").args(line.split_whitespace()).current_dir(self.root());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Finished {
        self.run_with_input(line, "")
    }

    pub(crate) fn run_with_input(&self, line: &str, input: impl AsRef<[u8]>) -> Finished {
        let mut file = tempfile::tempfile().expect("a temporary file");
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).expect("room for the input");
        self.command(line).stdin(file).output().expect("the binary starts").into()
    }

    pub(crate) fn inspect(&self, name: &str) -> Value {
        self.run(&format!("inspect {name} --json")).json()
    }
}

/// Builds a filter from a file named `keys`, and sends it to standard output.
pub(crate) fn build(file: impl AsRef<[u8]>, options: &str) -> Finished {
    let shell = Shell::new();
    shell.write("keys", file);
    shell.run(&format!("build keys -o - {options}"))
}

pub(crate) trait FilterChecks {
    /// Checks that the command printed the default filter of exactly these keys.
    fn holds(&self, keys: &[&str]) -> &Self;
}

impl FilterChecks for Finished {
    #[track_caller]
    fn holds(&self, keys: &[&str]) -> &Self {
        let expected = PortableFilter::with_capacity(keys.len() as u64, 0.001, 0).expect("a plan");
        keys.iter().for_each(|key| expected.insert(key.as_bytes()));
        assert!(self.succeeds().bytes() == expected.to_bytes(), "the keys were not {keys:?}");
        self
    }
}

/// One key to a line, for each number.
pub(crate) fn numbered_keys(numbers: std::ops::Range<u32>) -> String {
    numbers.flat_map(|number| ["/item/".to_owned(), number.to_string(), "\n".to_owned()]).collect()
}
