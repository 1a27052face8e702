//! Turns bytes into numbered lines of text, whatever their encoding and line ends.
//!
//! Text that does not decode is an error. Guessing would put a different key in the filter.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use forestall_setup::{Encoding, TextDecoder};

use super::LineLocation;
use crate::text::input::Input;

/// Bounds the memory that one line, or one row of a table, can take.
pub(super) const LINE_BYTES_MAX: usize = 1 << 20;

/// Reads a file's lines.
#[expect(missing_debug_implementations, reason = "a boxed reader has none")]
pub struct Lines<'a> {
    text: BufReader<TextDecoder<Box<dyn Read + 'a>>>,
    location: LineLocation<'a>,
    line: Vec<u8>,
    line_bytes_max: usize,
    /// The last line ended in a carriage return, so a line feed now belongs to it.
    after_return: bool,
}

impl<'a> Lines<'a> {
    /// Decompresses and decodes `input`. A byte-order mark overrides `encoding`.
    pub fn new(
        input: Input<'a>,
        name: &'a str,
        encoding: Option<&'static Encoding>,
    ) -> Result<Self> {
        let (input, head) = input.decompress()?;
        let decoder = TextDecoder::new(input.bytes, &head, encoding);
        Ok(Self {
            text: BufReader::with_capacity(64 << 10, decoder),
            location: LineLocation { name, line: 0 },
            line: Vec::new(),
            line_bytes_max: LINE_BYTES_MAX,
            after_return: false,
        })
    }

    /// Allows lines of this length, in place of 1 MiB.
    pub fn with_limit(self, line_bytes_max: usize) -> Self {
        Self { line_bytes_max, ..self }
    }

    /// The file's name in messages.
    pub fn name(&self) -> &'a str {
        self.location.name
    }

    /// The next line, without its end.
    pub fn next_line(&mut self) -> Result<Option<(&str, LineLocation<'a>)>> {
        self.location.line += 1;
        let location = self.location;
        let encoding = self.text.get_ref().encoding_name();
        if !self.fill_line().with_context(|| format!("cannot read {location}"))? {
            return Ok(None);
        }
        if memchr::memchr(0, &self.line).is_some() {
            bail!(
                "{location}: there is a NUL character, so this is not {} text; \
                 for UTF-16 with no byte-order mark, pass --encoding utf-16le or utf-16be",
                encoding,
            );
        }
        if self.line.len() > self.line_bytes_max {
            let limit = self.line_bytes_max >> 20;
            bail!(
                "{location}: the line is longer than {limit} MiB; put each key on a line of its own"
            );
        }
        let Some(line) = self.text.get_ref().validate(&self.line) else {
            bail!(
                "{location}: the text is not valid {}; save the file as UTF-8, \
                 or name its encoding, as in --encoding windows-1252",
                encoding,
            );
        };
        // Files that were joined together have a byte-order mark at the start of each part.
        Ok(Some((line.trim_start_matches('\u{feff}'), location)))
    }

    /// Reads up to a line's end, or to just past the limit. Returns `false` at the end of the text.
    fn fill_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        while self.line.len() <= self.line_bytes_max {
            let buffer = self.text.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!self.line.is_empty());
            }
            if std::mem::take(&mut self.after_return) && buffer[0] == b'\n' {
                self.text.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let len = end.unwrap_or(buffer.len());
            self.line.extend_from_slice(&buffer[..len]);
            self.after_return = buffer.get(len) == Some(&b'\r');
            self.text.consume(len + usize::from(end.is_some()));
            if end.is_some() {
                break;
            }
        }
        Ok(true)
    }
}
