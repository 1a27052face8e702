//! Reads text files as people save them, and says where in them something is wrong.

mod input;
mod lines;
mod rows;

use std::fmt;

pub use forestall_setup::Encoding;
pub use input::{Input, is_standard_stream};
pub use lines::Lines;
pub use rows::{Row, Rows};

/// A file's name and a line number, for messages.
#[derive(Debug, Clone, Copy)]
pub struct LineLocation<'a> {
    name: &'a str,
    /// Counted from 1.
    pub line: u64,
}

impl fmt::Display for LineLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.name, self.line)
    }
}

/// Parses the value of `--delimiter`.
pub fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or \"tab\""),
    }
}

/// Parses the value of `--encoding`.
pub fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give a name that browsers know, such as utf-16le, windows-1252 or shift_jis")
}
