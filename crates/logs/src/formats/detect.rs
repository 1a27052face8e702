//! Finds a file's format, by trying each on its first lines.

use std::str::FromStr;
use std::sync::Arc;

use super::json::JsonFormat;
use super::table::{TableFormat, W3cFormat};
use super::template::Template;
use super::{Format, Mapping, ParsedLine, Parser, lines, trim_line};
use crate::Options;
use crate::excerpt;

pub(crate) const ADVICE: &str = "A request needs a method such as GET, a URL, a status of three digits \
     and a size in plain digits.\nPass --log-format with the nginx log_format string, \
     or --field to name unusual keys or columns, as in --field url=resource.";

const NOT_TEXT: &str = "every line has NUL characters, as UTF-16 with no byte-order mark and \
                        UTF-32 do; save it as UTF-8";

/// Of formats that read equally many lines, the first here wins.
const TEXT_KINDS: [(FormatKind, &str); 7] = [
    (FormatKind::W3c, "w3c"),
    (FormatKind::Combined, "combined"),
    (FormatKind::Json, "json"),
    (FormatKind::Haproxy, "haproxy"),
    (FormatKind::Squid, "squid"),
    (FormatKind::Table, "csv"),
    (FormatKind::Trace, "trace"),
];

/// The value of `--log-format`: a format's name, or an nginx `log_format` string.
#[derive(Debug, Clone)]
pub struct LogFormat(FormatKind);

#[derive(Debug, Clone)]
enum FormatKind {
    W3c,
    Combined,
    Json,
    Haproxy,
    Squid,
    Table,
    Trace,
    Oracle,
    Template(String),
}

/// Why a format does not suit a file.
pub(super) enum Mismatch {
    /// The lines do not resemble it.
    OtherFormat,
    /// They do, but lack a field. The text says which, and what to do.
    MissingField(String),
}

impl FromStr for LogFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('$') {
            Template::new(text, &[])?;
            return Ok(Self(FormatKind::Template(text.to_owned())));
        }
        let others = [
            (FormatKind::Combined, "common"),
            (FormatKind::Table, "tsv"),
            (FormatKind::Oracle, "oracleGeneral"),
        ];
        let kinds: Vec<_> = TEXT_KINDS.into_iter().chain(others).collect();
        let kind = kinds.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        kind.map(|(kind, _)| Self(kind.clone())).ok_or_else(|| {
            let names: Vec<_> = kinds.iter().map(|(_, name)| *name).collect();
            format!(
                "give an nginx log_format string, in single quotes so that the shell leaves its \
                 $variables alone, or one of {}",
                names.join(", "),
            )
        })
    }
}

impl LogFormat {
    pub(crate) fn is_binary(&self) -> bool {
        matches!(self.0, FormatKind::Oracle)
    }
}

impl FormatKind {
    /// Tries to set this format up from a file's first lines.
    fn fit(&self, lines: &[&[u8]], mappings: &[Mapping]) -> Result<Format, Mismatch> {
        Ok(match self {
            Self::Combined => Format::Combined,
            Self::Haproxy => Format::Haproxy,
            Self::Squid => Format::Squid,
            Self::Trace => Format::Trace,
            Self::Oracle => Format::Oracle,
            Self::W3c => Format::W3c(W3cFormat::detect(lines, mappings)?),
            Self::Json => Format::Json(Arc::new(JsonFormat::detect(lines, mappings)?)),
            Self::Table => Format::Table(Arc::new(TableFormat::detect(lines, mappings)?)),
            Self::Template(text) => {
                let template = Template::new(text, mappings).map_err(Mismatch::MissingField)?;
                template.fields.check(mappings)?;
                Format::Template(Arc::new(template))
            }
        })
    }
}

/// Returns the format that parses most lines of `sample`. The error says what was tried.
pub(crate) fn detect(sample: &[u8], line_end: u8, options: &Options) -> Result<Format, String> {
    let lines: Vec<_> = lines(sample, line_end).map(trim_line).collect();
    // Column names are matched by their letters alone, so such text could pass for a table.
    let mut non_blank = lines.iter().filter(|line| line.len() > 1).peekable();
    if non_blank.peek().is_some() && non_blank.all(|line| line.contains(&0)) {
        return Err(NOT_TEXT.to_owned());
    }
    let kinds = match &options.format {
        Some(LogFormat(kind)) => vec![kind.clone()],
        None => TEXT_KINDS.map(|(kind, _)| kind).into(),
    };
    let mut best = None;
    let mut most = 0;
    let mut hint = None;
    for kind in &kinds {
        let format = match kind.fit(&lines, &options.fields) {
            Ok(format) => format,
            Err(Mismatch::OtherFormat) => continue,
            Err(Mismatch::MissingField(missing)) => {
                hint.get_or_insert(format!("Of its keys or columns, {missing}."));
                continue;
            }
        };
        let (requests, malformed) = count_matches(&format, &lines);
        match (&format, malformed.first()) {
            (_, None) => return Ok(format),
            // Three columns under a header with other names are a table, not a trace.
            (Format::Trace, _) if hint.is_some() => {}
            _ if requests > most => (best, most) = (Some(format), requests),
            (Format::Table(_) | Format::W3c(_), Some(row)) => {
                hint = Some(format!("It has a header, but rows are malformed: {}", excerpt(row)));
            }
            _ => {}
        }
    }
    let is_text = |line: &&&[u8]| !matches!(line.trim_ascii(), [] | [b'#', ..]);
    let Some(first) = lines.iter().find(is_text) else { return Ok(Format::default()) };
    if first.trim_ascii() == b"[" || first.starts_with(b"[{") {
        hint = Some("For a JSON array, pipe it through `jq -c '.[]'`.".to_owned());
    }
    best.ok_or_else(|| {
        let tried = match options.format {
            Some(_) => "no line matches --log-format",
            None => {
                "no line is in a known format. Tried common and combined, W3C, JSON lines, \
                 HAProxy, Squid, CSV and TSV with a header, `time id size` and oracleGeneral"
            }
        };
        let hint = hint.map(|hint| hint + "\n").unwrap_or_default();
        format!("{tried}.\nIt starts: {}\n{hint}{ADVICE}", excerpt(first))
    })
}

/// How many of the lines are requests, and which are malformed.
fn count_matches<'a>(format: &Format, lines: &[&'a [u8]]) -> (usize, Vec<&'a [u8]>) {
    let mut parser = Parser::new(format.clone());
    let mut requests = 0;
    let mut malformed = Vec::new();
    for &line in lines {
        match parser.line(line) {
            ParsedLine::Request(_) => requests += 1,
            ParsedLine::Ignored => {}
            ParsedLine::Malformed => malformed.push(line),
        }
    }
    (requests, malformed)
}
