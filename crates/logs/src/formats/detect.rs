//! Finds a file's format, by trying each on its first lines.

use std::str::FromStr;
use std::sync::Arc;

use super::clouds::{self, KnownColumns};
use super::json::JsonFormat;
use super::names::Field;
use super::pairs::{PairSyntax, PairsFormat};
use super::table::{TableFormat, W3cFormat};
use super::template::Template;
use super::{Format, Layout, Mapping, ParsedLine, Parser, lines, trim_line};
use crate::envelopes::Envelope;
use crate::{FormatText, Options, excerpt};

pub(crate) const ADVICE: &str = "A request needs a method such as GET, a URL, a status of three digits \
     and a size in plain digits.\nPass --log-format with the nginx log_format string or the edge's format, \
     or --field to name unusual keys or columns, as in --field url=resource.";

const NOT_TEXT: &str = "every line has NUL characters, as UTF-16 with no byte-order mark and \
                        UTF-32 do; save it as UTF-8";

const ENVELOPES_MAX: usize = 4;

/// Of formats that read equally many lines, the first here wins. Envoy's and S3's lines can pass
/// for combined ones, so they come before.
const TEXT_KINDS: [(FormatKind, &str); 19] = [
    (FormatKind::W3c, "w3c"),
    (FormatKind::Fixed(Layout::Envoy), "envoy"),
    (FormatKind::Fixed(Layout::S3), "s3"),
    (FormatKind::Fixed(Layout::Combined), "combined"),
    (FormatKind::Json, "json"),
    (FormatKind::Fixed(Layout::Haproxy), "haproxy"),
    (FormatKind::Fixed(Layout::Squid), "squid"),
    (FormatKind::Fixed(Layout::Elb), "elb"),
    (FormatKind::Fixed(Layout::NginxProxyManager), "nginx-proxy-manager"),
    (FormatKind::Fixed(Layout::Uwsgi), "uwsgi"),
    (FormatKind::Fixed(Layout::Akamai), "akamai"),
    (FormatKind::Pairs(PairSyntax::Logfmt), "logfmt"),
    (FormatKind::Pairs(PairSyntax::Ltsv), "ltsv"),
    (FormatKind::Table, "csv"),
    (FormatKind::Columns(&clouds::CLOUDFRONT), "cloudfront"),
    (FormatKind::Columns(&clouds::CLOUDFRONT_REAL_TIME), "cloudfront"),
    (FormatKind::Columns(&clouds::CLOUDFRONT_OLDER_REAL_TIME), "cloudfront"),
    (FormatKind::Columns(&clouds::BUNNY), "bunny"),
    (FormatKind::Fixed(Layout::Trace), "trace"),
];

/// The value of `--log-format`: a format's name, an edge's format, or an nginx `log_format` string.
#[derive(Debug, Clone)]
pub struct LogFormat(Vec<FormatKind>);

#[derive(Debug, Clone)]
enum FormatKind {
    /// One that needs nothing from the file.
    Fixed(Layout),
    Columns(&'static KnownColumns),
    Pairs(PairSyntax),
    W3c,
    Json,
    Table,
    Template(String),
}

/// A format, and how many of the first lines it reads as requests.
struct Candidate {
    envelopes: Vec<Envelope>,
    layout: Layout,
    requests: usize,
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
        if text.contains('$') || !FormatText::new(text).fields.is_empty() {
            Template::new(text, &[])?;
            return Ok(Self(vec![FormatKind::Template(text.to_owned())]));
        }
        let others = [
            (FormatKind::Fixed(Layout::Combined), "common"),
            (FormatKind::Fixed(Layout::Elb), "alb"),
            (FormatKind::Table, "tsv"),
            (FormatKind::Fixed(Layout::Oracle), "oracleGeneral"),
        ];
        let all: Vec<_> = TEXT_KINDS.into_iter().chain(others).collect();
        let named = all.iter().filter(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        let kinds: Vec<_> = named.map(|(kind, _)| kind.clone()).collect();
        if kinds.is_empty() {
            let mut names: Vec<_> = all.iter().map(|(_, name)| *name).collect();
            names.dedup();
            return Err(format!(
                "give an nginx log_format string, in single quotes so that the shell leaves its \
                 $variables alone; an edge's format, such as '{{status}} {{target}}'; or one of {}",
                names.join(", "),
            ));
        }
        Ok(Self(kinds))
    }
}

impl LogFormat {
    pub(crate) fn is_binary(&self) -> bool {
        matches!(self.0[..], [FormatKind::Fixed(Layout::Oracle)])
    }
}

impl FormatKind {
    /// Tries to set this format up from a file's first lines.
    fn fit(&self, lines: &[&[u8]], mappings: &[Mapping]) -> Result<Layout, Mismatch> {
        Ok(match self {
            Self::Fixed(layout) => layout.clone(),
            Self::Columns(columns) => Layout::Columns(columns, Arc::new(columns.table())),
            Self::Pairs(syntax) => {
                Layout::Pairs(Arc::new(PairsFormat::detect(*syntax, lines, mappings)?))
            }
            Self::W3c => Layout::W3c(W3cFormat::detect(lines, mappings)?),
            Self::Json => Layout::Json(Arc::new(JsonFormat::detect(lines, mappings)?)),
            Self::Table => Layout::Table(Arc::new(TableFormat::detect(lines, mappings)?)),
            Self::Template(text) => {
                let template = Template::new(text, mappings).map_err(Mismatch::MissingField)?;
                template.fields.check(mappings)?;
                Layout::Template(Arc::new(template))
            }
        })
    }

    /// Servers do not print tables or traces to a console.
    fn may_be_wrapped(&self) -> bool {
        !matches!(self, Self::W3c | Self::Table | Self::Fixed(Layout::Trace))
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
        Some(LogFormat(kinds)) => kinds.clone(),
        None => TEXT_KINDS.map(|(kind, _)| kind).into(),
    };
    let hint = match best_format(sample, line_end, &kinds, &options.fields, ENVELOPES_MAX) {
        Ok(best) => return Ok(Format { envelopes: best.envelopes.into(), layout: best.layout }),
        Err(hint) => hint.map(|hint| hint + "\n").unwrap_or_default(),
    };
    let Some(first) = first_text(&lines) else { return Ok(Format::default()) };
    let tried = match options.format {
        Some(_) => "no line matches --log-format",
        None => {
            "no line is in a known format. Tried common and combined, W3C, JSON lines, HAProxy, \
             Squid, Envoy, Nginx Proxy Manager, uWSGI, S3, ALB and ELB, CloudFront, Akamai, Bunny, \
             logfmt, LTSV, CSV and TSV with a header, `time id size` and oracleGeneral"
        }
    };
    Err(format!("{tried}.\nIt starts: {}\n{hint}{ADVICE}", excerpt(first)))
}

/// Tries the lines as they are, and without their envelope if they have one. The error is a hint.
fn best_format(
    sample: &[u8],
    line_end: u8,
    kinds: &[FormatKind],
    mappings: &[Mapping],
    envelopes_max: usize,
) -> Result<Candidate, Option<String>> {
    let lines: Vec<_> = lines(sample, line_end).map(trim_line).collect();
    let bare = best_layout(&lines, kinds, mappings);
    let envelope = if envelopes_max > 0 { Envelope::detect(&lines) } else { None };
    let Some(envelope) = envelope else { return bare };
    let inside = envelope.unwrap_lines(sample, line_end, &[]).text;
    let kinds: Vec<_> = kinds.iter().filter(|kind| kind.may_be_wrapped()).cloned().collect();
    match (best_format(&inside, b'\n', &kinds, mappings, envelopes_max - 1), bare) {
        (Ok(mut inner), bare) if inner.beats(bare.as_ref().ok(), &envelope) => {
            inner.envelopes.insert(0, envelope);
            Ok(inner)
        }
        (_, Ok(bare)) => Ok(bare),
        (Err(Some(hint)), _) => Err(Some(hint)),
        (_, Err(hint)) => {
            let lines: Vec<_> = super::lines(&inside, b'\n').collect();
            let first = excerpt(first_text(&lines).unwrap_or_default());
            let hint = hint.map(|hint| format!("\n{hint}")).unwrap_or_default();
            Err(Some(format!("Taken out of {}, that is: {first}{hint}", envelope.name())))
        }
    }
}

impl Candidate {
    /// Whether to read what is in the envelopes, and not the envelopes themselves.
    fn beats(&self, bare: Option<&Self>, envelope: &Envelope) -> bool {
        // A shipper's record may pass for a request by its `path` alone, so fields count first.
        let score = |Self { layout, requests, .. }: &Self| {
            (*requests > 0, layout.has(Field::Status), layout.has(Field::Bytes), *requests)
        };
        match bare {
            _ if self.requests == 0 => false,
            None => true,
            // The user's format may describe the prefix too.
            Some(bare @ Self { layout: Layout::Template(_), .. })
                if envelope.may_be_part_of_line() =>
            {
                score(self) > score(bare)
            }
            Some(bare) => score(self) >= score(bare),
        }
    }
}

fn best_layout(
    lines: &[&[u8]],
    kinds: &[FormatKind],
    mappings: &[Mapping],
) -> Result<Candidate, Option<String>> {
    let mut best: Option<Candidate> = None;
    let mut hint = None;
    for kind in kinds {
        let layout = match kind.fit(lines, mappings) {
            Ok(layout) => layout,
            Err(Mismatch::OtherFormat) => continue,
            Err(Mismatch::MissingField(missing)) => {
                hint.get_or_insert(format!("Of its keys or columns, {missing}."));
                continue;
            }
        };
        let (requests, first_malformed) = count_matches(&layout, lines);
        let to_beat = match &best {
            // A few lines that are cut off may suit the combined format better than their own.
            Some(Candidate { layout: Layout::Envoy | Layout::S3, requests, .. })
                if matches!(layout, Layout::Combined) =>
            {
                requests * 2
            }
            Some(best) => best.requests,
            None => 0,
        };
        let candidate = Candidate { envelopes: Vec::new(), layout, requests };
        match (&candidate.layout, first_malformed) {
            // Comments alone say nothing about the layout.
            (Layout::Envoy | Layout::S3, None) if first_text(lines).is_none() => {}
            (_, None) if requests >= to_beat => return Ok(candidate),
            // Three columns under a header with other names are a table, not a trace.
            (Layout::Trace, _) if hint.is_some() => {}
            _ if requests > to_beat => best = Some(candidate),
            (Layout::Table(_) | Layout::W3c(_), Some(row)) => {
                hint = Some(format!("It has a header, but rows are malformed: {}", excerpt(row)));
            }
            _ => {}
        }
    }
    best.ok_or(hint)
}

/// How many of the lines are requests, and the first that is malformed.
fn count_matches<'a>(layout: &Layout, lines: &[&'a [u8]]) -> (usize, Option<&'a [u8]>) {
    let mut parser = Parser::new(layout.clone());
    let mut requests = 0;
    let mut first_malformed = None;
    for &line in lines {
        match parser.line(line) {
            ParsedLine::Request(_) => requests += 1,
            ParsedLine::Ignored => {}
            ParsedLine::Malformed => _ = first_malformed.get_or_insert(line),
        }
    }
    (requests, first_malformed)
}

/// The first line that is neither blank nor a comment.
fn first_text<'a>(lines: &[&'a [u8]]) -> Option<&'a [u8]> {
    lines.iter().copied().find(|line| !matches!(line.trim_ascii(), [] | [b'#', ..]))
}
