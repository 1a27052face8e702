//! Turns bytes into numbered lines of text, whatever their encoding and line ends.
//!
//! Text that does not decode is an error. Guessing would put a different key in the filter.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Place;
use crate::text::input::Input;

/// Bounds the memory that one line, or one row of a table, can take.
pub(crate) const LINE_BYTES_MAX: usize = 1 << 20;

pub(crate) struct Lines<'a> {
    text: BufReader<Box<dyn Read + 'a>>,
    encoding: &'static Encoding,
    place: Place<'a>,
    line: Vec<u8>,
    line_bytes_max: usize,
    /// The last line ended in a carriage return, so a line feed now belongs to it.
    after_return: bool,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(
        input: Input<'a>,
        name: &'a str,
        encoding: Option<&'static Encoding>,
    ) -> Result<Self> {
        let (mut input, head) = input.unpack()?;
        let marked = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
        let encoding = marked.or(encoding).unwrap_or(UTF_8);
        if encoding != UTF_8 {
            let mut decoder = DecodeReaderBytesBuilder::new();
            input = input.through(|bytes| decoder.encoding(Some(encoding)).build(bytes));
        }
        Ok(Self {
            text: BufReader::with_capacity(64 << 10, input.bytes),
            encoding,
            place: Place { name, line: 0 },
            line: Vec::new(),
            line_bytes_max: LINE_BYTES_MAX,
            after_return: false,
        })
    }

    pub(crate) fn with_limit(self, line_bytes_max: usize) -> Self {
        Self { line_bytes_max, ..self }
    }

    pub(crate) fn name(&self) -> &'a str {
        self.place.name
    }

    /// The next line, without its end.
    pub(crate) fn next(&mut self) -> Result<Option<(&str, Place<'a>)>> {
        self.place.line += 1;
        let (place, encoding) = (self.place, self.encoding);
        if !self.fill_line().with_context(|| format!("cannot read {place}"))? {
            return Ok(None);
        }
        if memchr::memchr(0, &self.line).is_some() {
            bail!(
                "{place}: there is a NUL character, so this is not {} text; \
                 for UTF-16 with no byte-order mark, pass --encoding utf-16le or utf-16be",
                encoding.name(),
            );
        }
        if self.line.len() > self.line_bytes_max {
            let limit = self.line_bytes_max >> 20;
            bail!(
                "{place}: the line is longer than {limit} MiB; put each key on a line of its own"
            );
        }
        // The decoder marks what it cannot read with a replacement character.
        let is_sound = |line: &&str| encoding == UTF_8 || !line.contains('\u{fffd}');
        let Some(line) = str::from_utf8(&self.line).ok().filter(is_sound) else {
            bail!(
                "{place}: the text is not valid {}; save the file as UTF-8, \
                 or name its encoding, as in --encoding windows-1252",
                encoding.name(),
            );
        };
        // Files that were joined together have a byte-order mark at the start of each part.
        Ok(Some((line.trim_start_matches('\u{feff}'), place)))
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
