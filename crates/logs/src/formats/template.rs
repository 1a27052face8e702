//! Reads lines by an nginx `log_format` string.

use memchr::memmem;

use super::names::{self, Field, Fields, Mapping, Meaning};
use super::values::Values;
use super::words::ends_in_escape;
use crate::Request;
use crate::time::Clock;

/// Literal text, then captures that each run up to more literal text.
#[derive(Debug)]
pub(crate) struct Template {
    start: Vec<u8>,
    captures: Vec<Capture>,
    pub(super) fields: Fields,
}

/// One variable, or several with nothing between them.
#[derive(Debug, Default)]
struct Capture {
    variables: Vec<String>,
    meaning: Option<Meaning>,
    /// Set for `$host$request_uri`.
    host: Option<Meaning>,
    until: Vec<u8>,
}

impl Template {
    /// Takes the string, or the whole directive as it stands in nginx.conf.
    pub(super) fn new(format: &str, mappings: &[Mapping]) -> Result<Self, String> {
        let format = unquote(format.trim());
        let mut pieces = format.split('$');
        let start = pieces.next().unwrap_or_default().into();
        let mut captures: Vec<Capture> = Vec::new();
        for piece in pieces {
            let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let (name, until) = match piece.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or("a `${` is never closed")?,
                None => piece.split_at(piece.find(|c| !is_in_name(c)).unwrap_or(piece.len())),
            };
            let mut capture = captures.pop_if(|last| last.until.is_empty()).unwrap_or_default();
            capture.add(name, mappings)?;
            captures.push(Capture { until: until.into(), ..capture });
        }
        let meanings = captures.iter().flat_map(|capture| [capture.meaning, capture.host]);
        let fields = meanings.flatten().map(|meaning| meaning.field).collect();
        Ok(Self { start, captures, fields })
    }

    pub(super) fn parse<'a>(
        &self,
        line: &[u8],
        values: &'a mut Values,
        clock: &mut Clock,
    ) -> Option<Request<'a>> {
        values.clear();
        let mut rest = line.trim_ascii().strip_prefix(&self.start[..])?;
        for capture in &self.captures {
            let Some(len) = capture.len(rest) else {
                // The line is cut off. A number at its end is as whole as in any other format.
                if rest.iter().all(u8::is_ascii_digit) && !rest.is_empty() {
                    capture.offer(rest, values);
                }
                break;
            };
            capture.offer(&rest[..len], values);
            rest = &rest[len + capture.until.len()..];
        }
        values.request(self.fields, clock)
    }
}

impl Capture {
    fn add(&mut self, name: &str, mappings: &[Mapping]) -> Result<(), String> {
        let meaning = names::meaning(name.as_bytes(), mappings);
        match (self.meaning.map(|meaning| meaning.field), meaning.map(|meaning| meaning.field)) {
            _ if self.variables.is_empty() => self.meaning = meaning,
            (Some(Field::Host), Some(Field::Url)) => {
                (self.host, self.meaning) = (self.meaning, meaning);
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

    /// How much of `rest` is this capture's. Some values hold the very space that ends them.
    fn len(&self, rest: &[u8]) -> Option<usize> {
        let own_spaces = match (self.until.first(), self.variables[0].as_str()) {
            (None, _) => return Some(rest.len()),
            (Some(b' '), "time_local") => 1,
            (Some(b' '), "request") => 2,
            _ => 0,
        };
        let spaces = memchr::memchr_iter(b' ', rest).take(own_spaces);
        let from = spaces.last().map_or(0, |at| at + 1);
        memmem::find_iter(&rest[from..], &self.until).map(|at| from + at).find(|&at| {
            match self.until[0] {
                b'"' => !ends_in_escape(&rest[..at]),
                // `$upstream_addr` and `$http_x_forwarded_for` are lists.
                b' ' if self.meaning.is_none() => {
                    let is_inside = rest[..at].ends_with(b",") || rest[..at].ends_with(b" :");
                    self.until != b" " || !(is_inside || rest[at..].starts_with(b" : "))
                }
                _ => true,
            }
        })
    }

    fn offer(&self, mut text: &[u8], values: &mut Values) {
        if let Some(meaning) = self.host {
            let host;
            (host, text) = text.split_at(memchr::memchr(b'/', text).unwrap_or(text.len()));
            values.offer(meaning, host);
        }
        if let Some(meaning) = self.meaning {
            values.offer(meaning, text);
        }
    }
}

/// Joins the quoted strings of a directive, and reads the escapes that nginx does.
fn unquote(format: &str) -> String {
    let is_quoted = format.starts_with("log_format") || format.starts_with('\'');
    let (mut text, mut quote) = (String::new(), None);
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
