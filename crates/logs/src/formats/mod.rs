//! Turns lines into requests.
//!
//! A line is a request once its method, target, status and size can be read. The rest of the line
//! is ignored, so it may hold anything, or be truncated.

mod combined;
mod combined_fast;
mod detect;
mod json;
mod names;
pub(super) mod oracle;
mod proxies;
mod table;
mod template;
mod trace;
mod values;
mod words;

use std::sync::Arc;

pub use detect::LogFormat;
pub(super) use detect::{ADVICE, detect};
use json::{JsonFormat, KeyCache};
pub use names::Mapping;
use table::{CellSplitter, TableFormat, W3cFormat};
use template::Template;
use values::FieldValues;

use super::summary::FileSummary;
use super::time::TimeParser;
use super::{Object, Options, Request};
use crate::simd;

/// A longer line is malformed.
pub(super) const LINE_BYTES_MAX: usize = 1 << 20;

/// How to parse a file from some line on.
#[derive(Debug, Clone, Default)]
pub(super) enum Format {
    #[default]
    Combined,
    Haproxy,
    Squid,
    Trace,
    Oracle,
    Json(Arc<JsonFormat>),
    Table(Arc<TableFormat>),
    W3c(W3cFormat),
    Template(Arc<Template>),
}

enum ParsedLine<'a> {
    Request(Request<'a>),
    /// A header, a comment or a blank line.
    Ignored,
    Malformed,
}

/// A format, and the buffers that it reuses from line to line.
#[derive(Default)]
struct Parser {
    format: Format,
    time_parser: TimeParser,
    values: FieldValues,
    keys: KeyCache,
    cells: CellSplitter,
}

impl Format {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Combined => "common or combined",
            Self::Haproxy => "HAProxy",
            Self::Squid => "Squid",
            Self::Trace => "a `time id size` trace",
            Self::Oracle => "oracleGeneral",
            Self::Json(_) => "JSON lines",
            Self::Table(_) => "CSV or TSV",
            Self::W3c(_) => "W3C",
            Self::Template(_) => "the given log format",
        }
    }

    /// Warnings about the fields that the format lacks.
    pub(super) fn warnings(&self) -> Vec<String> {
        match self {
            Self::Json(json) => json.fields.warnings(),
            Self::Table(table) => table.fields.warnings(),
            Self::W3c(w3c) => w3c.table.fields.warnings(),
            Self::Template(template) => template.fields.warnings(),
            _ => Vec::new(),
        }
    }

    /// Applies any `#Fields:` lines in `text`, without parsing its requests.
    pub(super) fn advance_past(&mut self, text: &[u8], line_end: u8) {
        if let Self::W3c(w3c) = self {
            w3c.advance_past(text, line_end);
        }
    }

    pub(super) fn parse(
        &self,
        bytes: &[u8],
        line_end: u8,
        lines_before: u64,
        options: &Options,
        summary: &mut FileSummary,
        mut sink: impl FnMut(&Request<'_>),
    ) {
        if let Self::Oracle = self {
            return oracle::parse(bytes, lines_before, summary, sink);
        }
        let mut parser = Parser::new(self.clone());
        let mut lower_case = Vec::new();
        let is_combined = matches!(self, Self::Combined);
        let mut rest = bytes;
        for (number, line) in (lines_before + 1..).zip(lines(bytes, line_end)) {
            summary.lines += 1;
            let fast = if is_combined && line.len() <= LINE_BYTES_MAX {
                combined_fast::parse(rest, line.len(), &mut parser.time_parser)
            } else {
                None
            };
            rest = rest.get(line.len() + 1..).unwrap_or_default();
            let mut request = match fast.map_or_else(|| parser.line(line), ParsedLine::Request) {
                ParsedLine::Request(request) => request,
                ParsedLine::Ignored => continue,
                ParsedLine::Malformed => {
                    summary.count_malformed(number, line);
                    continue;
                }
            };
            if let Object::Url { host, target } = request.object {
                let (host, target) = words::split_absolute(target).unwrap_or((host, target));
                if options.exclude.iter().any(|exclude| exclude.covers(target)) {
                    summary.excluded += 1;
                    continue;
                }
                lower_case.clear();
                if !options.ignore_host {
                    lower_case.extend(host.iter().map(u8::to_ascii_lowercase));
                }
                request.object = Object::Url { host: &lower_case, target };
            }
            summary.requests += 1;
            summary.untimed += u64::from(request.time_ms.is_none());
            sink(&request);
        }
    }
}

impl Parser {
    fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    #[inline]
    fn line<'a>(&'a mut self, line: &'a [u8]) -> ParsedLine<'a> {
        let Self { format, time_parser, values, keys, cells } = self;
        if line.len() > LINE_BYTES_MAX {
            return ParsedLine::Malformed;
        }
        let line = trim_line(line);
        let request = match (line.trim_ascii_start().first(), format) {
            (Some(b'#'), Format::W3c(w3c)) => {
                w3c.read_directive(line);
                return ParsedLine::Ignored;
            }
            (None | Some(b'#'), _) => return ParsedLine::Ignored,
            (_, Format::Combined) => combined::parse(line, time_parser),
            (_, Format::Haproxy) => proxies::haproxy(line, time_parser),
            (_, Format::Squid) => proxies::squid(line),
            (_, Format::Trace | Format::Oracle) => return trace::parse(line),
            (_, Format::Json(json)) => json.parse(line, keys, values, time_parser),
            (_, Format::Table(table)) => return table.parse(line, cells, values, time_parser),
            (_, Format::W3c(w3c)) => return w3c.table.parse(line, cells, values, time_parser),
            (_, Format::Template(template)) => template.parse(line, values, time_parser),
        };
        request.map_or(ParsedLine::Malformed, ParsedLine::Request)
    }
}

#[inline]
fn lines(mut text: &[u8], line_end: u8) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        text.first()?;
        let (line, rest) = text.split_at(simd::find(line_end, text).unwrap_or(text.len()));
        text = rest.get(1..).unwrap_or_default();
        Some(line)
    })
}

/// Drops byte-order marks, which joined files have on any line, NUL padding, carriage returns
/// and the end-of-file mark of DOS.
#[inline]
fn trim_line(mut line: &[u8]) -> &[u8] {
    while let [0xef, 0xbb, 0xbf, rest @ ..] | [0, rest @ ..] | [rest @ .., b'\r' | 0 | 0x1a] = line
    {
        line = rest;
    }
    line
}
