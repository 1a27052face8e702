//! Formats whose header names the columns: CSV, TSV and W3C. A row is one line.

use std::sync::Arc;

use csv_core::{ReadRecordResult, ReaderBuilder};
use memchr::{memchr, memmem, memrchr};

use super::detect::Mismatch;
use super::names::{self, FieldMatch, FieldSet, Mapping};
use super::values::FieldValues;
use super::{ParsedLine, trim_line};
use crate::time::TimeParser;

const DELIMITERS: [u8; 4] = *b"\t,;|";
/// Exports may have a title and notes above the header.
const HEADER_LINE_MAX: usize = 20;
const FIELDS_DIRECTIVE: &[u8] = b"#Fields:";
/// In a table with one of these columns, `host` is the client, as in the common log format.
const CLIENT_COLUMNS: [&[u8]; 4] = [b"logname", b"ident", b"rfc931", b"authuser"];

#[derive(Debug)]
pub(crate) struct TableFormat {
    header: Vec<u8>,
    /// A space stands for W3C's rule: tabs if the line has any, or else spaces.
    delimiter: u8,
    columns: Vec<Option<FieldMatch>>,
    pub(super) fields: FieldSet,
}

/// A table whose columns change at each `#FieldSet:` line.
#[derive(Debug, Clone)]
pub(crate) struct W3cFormat {
    mappings: Arc<[Mapping]>,
    pub(super) table: Arc<TableFormat>,
}

/// Splits lines into cells.
#[derive(Default)]
pub(super) struct CellSplitter {
    reader: Option<(u8, Box<csv_core::Reader>)>,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl TableFormat {
    /// Looks for a header.
    pub(super) fn detect(lines: &[&[u8]], mappings: &[Mapping]) -> Result<Self, Mismatch> {
        let headers = lines.iter().take(HEADER_LINE_MAX).filter(|line| !line.starts_with(b"{"));
        let tables = headers.flat_map(|line| DELIMITERS.map(|d| Self::new(line, d, mappings)));
        let known = |table: &Self| table.columns.iter().flatten().count();
        let table =
            tables.reduce(|best, next| if known(&next) > known(&best) { next } else { best });
        match table {
            Some(table) if known(&table) > 0 => {
                table.fields.check(mappings)?;
                Ok(table)
            }
            _ => Err(Mismatch::OtherFormat),
        }
    }

    fn new(header: &[u8], delimiter: u8, mappings: &[Mapping]) -> Self {
        let mut columns = Vec::new();
        let mut names_client = false;
        CellSplitter::default().split(header, delimiter, |name| {
            let normalize = names::normalize(name);
            names_client |= CLIENT_COLUMNS.contains(&&normalize[..]);
            columns.push((names::field_match(name, mappings), normalize == b"host"));
        });
        let unless_client = |(field_match, is_host): (Option<FieldMatch>, bool)| {
            field_match.filter(|field_match| field_match.rank == 0 || !(is_host && names_client))
        };
        let columns: Vec<_> = columns.into_iter().map(unless_client).collect();
        let fields = columns.iter().flatten().map(|field_match| field_match.field).collect();
        Self { header: header.trim_ascii().to_vec(), delimiter, columns, fields }
    }

    pub(super) fn parse<'a>(
        &self,
        line: &[u8],
        cells: &mut CellSplitter,
        values: &'a mut FieldValues,
        time_parser: &mut TimeParser,
    ) -> ParsedLine<'a> {
        if line.trim_ascii() == self.header || line.iter().all(|&byte| byte == self.delimiter) {
            return ParsedLine::Ignored;
        }
        values.clear();
        let mut columns = self.columns.iter();
        cells.split(line, self.delimiter, |cell| {
            if let Some(&Some(field_match)) = columns.next() {
                values.offer(field_match, cell);
            }
        });
        values.request(self.fields, time_parser).map_or(ParsedLine::Malformed, ParsedLine::Request)
    }
}

impl W3cFormat {
    pub(super) fn detect(lines: &[&[u8]], mappings: &[Mapping]) -> Result<Self, Mismatch> {
        let header =
            lines.iter().find_map(|line| field_names(line)).ok_or(Mismatch::OtherFormat)?;
        let table = Arc::new(TableFormat::new(header, b' ', mappings));
        table.fields.check(mappings)?;
        Ok(Self { mappings: mappings.into(), table })
    }

    pub(super) fn read_directive(&mut self, line: &[u8]) {
        if let Some(header) = field_names(line) {
            self.table = Arc::new(TableFormat::new(header, b' ', &self.mappings));
        }
    }

    /// Applies the last `#Fields:` line in `text`.
    pub(super) fn advance_past(&mut self, mut text: &[u8], line_end: u8) {
        let mut last = None;
        let finder = memmem::Finder::new(FIELDS_DIRECTIVE);
        while let Some(at) = finder.find(text) {
            let start = memrchr(line_end, &text[..at]).map_or(0, |before| before + 1);
            let end = memchr(line_end, &text[at..]).map_or(text.len(), |len| at + len);
            let line = trim_line(&text[start..end]);
            if field_names(line).is_some() {
                last = Some(line);
            }
            text = &text[end..];
        }
        self.read_directive(last.unwrap_or_default());
    }
}

fn field_names(line: &[u8]) -> Option<&[u8]> {
    line.trim_ascii().strip_prefix(FIELDS_DIRECTIVE).map(<[u8]>::trim_ascii)
}

impl CellSplitter {
    fn split(&mut self, line: &[u8], delimiter: u8, mut take: impl FnMut(&[u8])) {
        let (line, delimiter) = match delimiter {
            b' ' if line.trim_ascii().contains(&b'\t') => (line, b'\t'),
            b' ' => (line.trim_ascii(), b' '),
            _ => (line, delimiter),
        };
        let mut take = |cell: &[u8]| {
            if delimiter != b' ' || !cell.is_empty() {
                take(cell);
            }
        };
        // Most tab-separated logs do not quote, and a client may send a quote that never closes.
        if !line.contains(&b'"') || !self.unquote(line, delimiter) && delimiter != b',' {
            return line.split(|&byte| byte == delimiter).for_each(take);
        }
        let mut start = 0;
        for &end in &self.ends {
            take(&self.text[std::mem::replace(&mut start, end)..end]);
        }
    }

    /// Finds the cells that end in this line, and returns whether the last one does.
    fn unquote(&mut self, line: &[u8], delimiter: u8) -> bool {
        self.reader.take_if(|(known, _)| *known != delimiter);
        let (_, reader) = self.reader.get_or_insert_with(|| {
            (delimiter, Box::new(ReaderBuilder::new().delimiter(delimiter).build()))
        });
        reader.reset();
        self.text.resize(line.len() + 2, 0);
        self.ends.resize(line.len() + 2, 0);
        let (_, _, written, ended) = reader.read_record(line, &mut self.text, &mut self.ends);
        let (result, _, _, last) =
            reader.read_record(b"\n", &mut self.text[written..], &mut self.ends[ended..]);
        self.ends.truncate(ended + last);
        result == ReadRecordResult::Record
    }
}
