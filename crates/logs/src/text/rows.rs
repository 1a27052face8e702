//! Joins lines into the rows of a CSV or TSV table.
//!
//! The parser is fed line by line, so that a quote which never closes is noticed. Left to read the
//! file itself, it would take all later rows for one cell, and their keys would be lost.

use anyhow::{Result, bail};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::LineLocation;
use super::lines::LINE_BYTES_MAX;

/// A CSV parser that takes one line at a time.
#[derive(Debug)]
pub struct Rows<'a> {
    parser: Reader,
    /// The cells' text, end to end, and where each cell ends. Only the start of each is in use.
    text: Vec<u8>,
    ends: Vec<usize>,
    text_len: usize,
    cells: usize,
    /// Where the row began, while it is unfinished.
    start: Option<LineLocation<'a>>,
}

/// A complete row.
#[derive(Debug)]
pub struct Row<'r, 'a> {
    text: &'r str,
    ends: &'r [usize],
    /// Its first line.
    pub start: LineLocation<'a>,
}

impl<'a> Rows<'a> {
    /// A parser for cells that `delimiter` separates.
    pub fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, text: vec![0; 256], ends: vec![0; 16], text_len: 0, cells: 0, start: None }
    }

    /// Takes a line, and returns the row that it completes, unless that is blank.
    pub fn push(&mut self, line: &str, location: LineLocation<'a>) -> Result<Option<Row<'_, 'a>>> {
        if self.start.is_none() {
            if line.is_empty() {
                return Ok(None);
            }
            self.text_len = 0;
            self.cells = 0;
        }
        let start = *self.start.get_or_insert(location);
        self.feed(line.as_bytes());
        let is_complete = self.feed(b"\n");
        if self.text_len + self.cells > LINE_BYTES_MAX + 1 {
            bail!("{start}: the row runs on for more than 1 MiB; is a closing quote missing?");
        }
        if !is_complete {
            return Ok(None);
        }
        self.start = None;
        let text = str::from_utf8(&self.text[..self.text_len])?;
        if text.trim().is_empty() {
            return Ok(None);
        }
        Ok(Some(Row { text, ends: &self.ends[..self.cells], start }))
    }

    /// Checks that the last row was finished.
    pub fn finish(self) -> Result<()> {
        match self.start {
            Some(start) => bail!("{start}: a quote opens here and never closes; close or drop it"),
            None => Ok(()),
        }
    }

    /// Returns whether the bytes completed a row.
    fn feed(&mut self, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            let text = &mut self.text[self.text_len..];
            let ends = &mut self.ends[self.cells..];
            let (result, read, written, ended) = self.parser.read_record(bytes, text, ends);
            bytes = &bytes[read..];
            self.text_len += written;
            self.cells += ended;
            match result {
                ReadRecordResult::Record => return true,
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
        false
    }
}

impl<'r> Row<'r, '_> {
    /// The cells, unquoted.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &'r str> + use<'r> {
        let text = self.text;
        let ends = self.ends;
        (0..ends.len())
            .map(move |cell| &text[cell.checked_sub(1).map_or(0, |i| ends[i])..ends[cell]])
    }
}
