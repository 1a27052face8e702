//! Reads text files as people save them, and says where in them something is wrong.

pub(crate) mod input;
pub(crate) mod lines;
pub(crate) mod rows;

use std::fmt;

use encoding_rs::Encoding;

use crate::messages::warn;

/// Where a line stands, for messages.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place<'a> {
    name: &'a str,
    pub(crate) line: u64,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.name, self.line)
    }
}

/// Counts lines of one doubtful kind, to warn of them once.
#[derive(Default)]
pub(crate) struct Tally {
    first: Option<String>,
    count: u64,
}

impl Tally {
    pub(crate) fn count_if(&mut self, is_doubtful: bool, place: Place<'_>) {
        if is_doubtful {
            self.first.get_or_insert_with(|| place.to_string());
            self.count += 1;
        }
    }

    pub(crate) fn warn(self, message: &str) {
        match (self.first, self.count) {
            (None, _) => {}
            (Some(first), 1) => warn(format_args!("{first}: {message}")),
            (Some(first), count) => warn(format_args!("{first} and {} more: {message}", count - 1)),
        }
    }
}

pub(crate) fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or \"tab\""),
    }
}

pub(crate) fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give a name that browsers know, such as utf-16le, windows-1252 or shift_jis")
}
