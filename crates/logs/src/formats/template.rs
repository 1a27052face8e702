//! Reads lines by an edge's log format, or by an nginx `log_format` string.

use memchr::memmem;

use super::names::{self, Field, FieldMatch, FieldSet, Mapping};
use super::values::FieldValues;
use super::words::ends_in_escape;
use crate::time::TimeParser;
use crate::{FormatText, Request};

/// Literal text, then captures that each run up to more literal text.
#[derive(Debug)]
pub(crate) struct Template {
    start: Vec<u8>,
    captures: Vec<Capture>,
    pub(super) fields: FieldSet,
}

/// One variable, or several with nothing between them.
#[derive(Debug, Default)]
struct Capture {
    variables: Vec<String>,
    field_match: Option<FieldMatch>,
    /// Set for `$host$request_uri`.
    host: Option<FieldMatch>,
    until: Vec<u8>,
}

impl Template {
    /// Takes an edge's format, nginx's string, or the whole directive as it stands in nginx.conf.
    pub(super) fn new(format: &str, mappings: &[Mapping]) -> Result<Self, String> {
        let mut text = FormatText::new(format);
        let is_from_edge = !text.fields.is_empty();
        if !is_from_edge {
            text = split_nginx_format(format)?;
        }
        let (mut literals, names): (Vec<_>, Vec<_>) = text.fields.into_iter().unzip();
        literals.push(text.end);
        let start = literals.remove(0);
        let mut captures: Vec<Capture> = Vec::new();
        for (name, until) in names.iter().zip(literals) {
            let mut capture = captures.pop_if(|last| last.until.is_empty()).unwrap_or_default();
            capture.add(if is_from_edge { known_as(name) } else { name }, mappings)?;
            captures.push(Capture { until: until.into(), ..capture });
        }
        let meanings = captures.iter().flat_map(|capture| [capture.field_match, capture.host]);
        let fields = meanings.flatten().map(|field_match| field_match.field).collect();
        Ok(Self { start: start.into(), captures, fields })
    }

    pub(super) fn parse<'a>(
        &self,
        line: &[u8],
        values: &'a mut FieldValues,
        time_parser: &mut TimeParser,
    ) -> Option<Request<'a>> {
        values.clear();
        let mut rest = line.trim_ascii().strip_prefix(&self.start[..])?;
        for capture in &self.captures {
            let Some(len) = capture.len(rest) else {
                // The line is truncated. A number at its end is accepted, as in the other formats.
                if rest.iter().all(u8::is_ascii_digit) && !rest.is_empty() {
                    capture.offer(rest, values);
                }
                break;
            };
            capture.offer(&rest[..len], values);
            rest = &rest[len + capture.until.len()..];
        }
        values.request(self.fields, time_parser)
    }
}

impl Capture {
    fn add(&mut self, name: &str, mappings: &[Mapping]) -> Result<(), String> {
        let field_match = names::field_match(name.as_bytes(), mappings);
        match (
            self.field_match.map(|field_match| field_match.field),
            field_match.map(|field_match| field_match.field),
        ) {
            _ if self.variables.is_empty() => self.field_match = field_match,
            (Some(Field::Host), Some(Field::Url)) => {
                self.host = self.field_match;
                self.field_match = field_match;
            }
            (None, None) | (Some(Field::Url), None | Some(Field::Query)) => {}
            _ => {
                let before = self.variables.join("$");
                return Err(format!("nothing stands between ${before} and ${name} to part them"));
            }
        }
        self.variables.push(name.to_owned());
        Ok(())
    }

    /// The length of this capture's value at the start of `rest`. Some values contain the space
    /// that also ends them.
    fn len(&self, rest: &[u8]) -> Option<usize> {
        let own_spaces = match (self.until.first(), self.variables[0].as_str()) {
            (None, _) => return Some(rest.len()),
            (Some(b' '), "time_local") => 1,
            (Some(b' '), "request") => 2,
            _ => 0,
        };
        let spaces = memchr::memchr_iter(b' ', rest).take(own_spaces);
        let mut from = spaces.last().map_or(0, |at| at + 1);
        // An edge's JSON format may leave it to a field to write its quotes.
        if self.until[0] != b'"' {
            from = quoted_len(rest).unwrap_or(from);
        }
        memmem::find_iter(&rest[from..], &self.until).map(|at| from + at).find(|&at| {
            match self.until[0] {
                b'"' => !ends_in_escape(&rest[..at]),
                // `$upstream_addr` and `$http_x_forwarded_for` are lists.
                b' ' if self.field_match.is_none() => {
                    let is_inside = rest[..at].ends_with(b",")
                        || rest[..at].ends_with(b" :")
                        || self.variables[0] == "cache_detail" && rest[..at].ends_with(b";");
                    self.until != b" " || !(is_inside || rest[at..].starts_with(b" : "))
                }
                _ => true,
            }
        })
    }

    fn offer(&self, mut text: &[u8], values: &mut FieldValues) {
        if self.until.first() != Some(&b'"') && quoted_len(text) == Some(text.len()) {
            text = &text[1..text.len() - 1];
        }
        if let Some(field_match) = self.host {
            let host;
            (host, text) = text.split_at(memchr::memchr(b'/', text).unwrap_or(text.len()));
            values.offer(field_match, host);
        }
        if let Some(field_match) = self.field_match {
            values.offer(field_match, text);
        }
    }
}

/// The name under which other logs have an edge's field. Most fields have such a name already.
fn known_as(name: &str) -> &str {
    match name {
        "hostname" | "header.host" => "host",
        "site" => "server_name",
        _ => name,
    }
}

/// The length of the JSON string at the start of `text`, with its quotes.
fn quoted_len(text: &[u8]) -> Option<usize> {
    let inside = text.strip_prefix(b"\"")?;
    memchr::memchr_iter(b'"', inside).find(|&at| !ends_in_escape(&inside[..at])).map(|at| at + 2)
}

fn split_nginx_format(format: &str) -> Result<FormatText, String> {
    let format = unquote(format.trim());
    let mut pieces = format.split('$');
    let mut before = pieces.next().unwrap_or_default();
    let mut fields = Vec::new();
    for piece in pieces {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (name, until) = match piece.strip_prefix('{') {
            Some(braced) => braced.split_once('}').ok_or("a `${` is never closed")?,
            None => piece.split_at(piece.find(|c| !is_in_name(c)).unwrap_or(piece.len())),
        };
        fields.push((before.to_owned(), name.to_owned()));
        before = until;
    }
    Ok(FormatText { fields, end: before.to_owned(), is_json: false })
}

/// Joins the quoted strings of a directive, and reads the escapes that nginx does.
fn unquote(format: &str) -> String {
    let is_quoted = format.starts_with("log_format") || format.starts_with('\'');
    let mut text = String::new();
    let mut quote = None;
    let mut chars = format.chars();
    while let Some(next) = chars.next() {
        match (next, quote) {
            ('\'' | '"', None) if is_quoted => quote = Some(next),
            (_, None) if is_quoted => {}
            _ if quote == Some(next) => quote = None,
            ('\\', _) => match chars.next() {
                Some('t') => text.push('\t'),
                Some(escaped @ ('"' | '\'' | '\\')) => text.push(escaped),
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            _ => text.push(next),
        }
    }
    text
}
