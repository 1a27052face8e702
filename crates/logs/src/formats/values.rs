//! Gathers one line's named values, and makes a request of them.

use super::names::{FIELD_COUNT, Field, FieldMatch, FieldSet};
use super::words;
use crate::time::TimeParser;
use crate::{Method, Object, Request};

/// The best value so far for each field.
#[derive(Default)]
pub(super) struct FieldValues {
    texts: [Vec<u8>; FIELD_COUNT],
    ranks: [Option<u8>; FIELD_COUNT],
    joined: Vec<u8>,
}

impl FieldValues {
    /// The rank of an empty value, which any other beats.
    const EMPTY: u8 = u8::MAX;

    pub(super) fn clear(&mut self) {
        self.ranks = [None; FIELD_COUNT];
    }

    pub(super) fn offer(&mut self, FieldMatch { field, rank }: FieldMatch, text: &[u8]) {
        let (text, rank) = match text.trim_ascii() {
            b"" | b"-" | b"null" | b"NULL" => (&b""[..], Self::EMPTY),
            text => (text, rank),
        };
        let best = &mut self.ranks[field as usize];
        if best.is_none_or(|best| rank < best) {
            *best = Some(rank);
            text.clone_into(&mut self.texts[field as usize]);
        }
    }

    pub(super) fn found(&self) -> FieldSet {
        FieldSet::all().filter(|&field| self.ranks[field as usize].is_some()).collect()
    }

    /// Builds the request. A field that the whole file lacks gets a default. A field that only this
    /// line lacks makes the line malformed.
    pub(super) fn request(
        &mut self,
        in_file: FieldSet,
        time_parser: &mut TimeParser,
    ) -> Option<Request<'_>> {
        let Self { texts, ranks, joined } = self;
        let get = |field: Field| ranks[field as usize].map(|_| &texts[field as usize][..]);
        let text = |field| get(field).unwrap_or_default();
        let get_or = |field, default: &'static [u8]| match get(field) {
            Some(text) => Some(without_zero_fraction(text)),
            None if in_file.has(field) => None,
            None => Some(default),
        };
        let status = words::status(get_or(Field::Status, b"200")?)?;
        let bytes = match get_or(Field::Bytes, b"")? {
            b"" => 0,
            size => words::number(size)?,
        };

        let (line_method, line_target) = split_request(text(Field::Request));
        let method = match (get(Field::Method), line_method) {
            (None | Some(b""), Some(method)) => method,
            (Some(method), _) => {
                Method::parse(method).or_else(|| Method::parse(&method.to_ascii_uppercase()))?
            }
            (None, None) if in_file.has(Field::Method) => return None,
            (None, None) => Method::Get,
        };
        let is_mapped = ranks[Field::Url as usize] == Some(0);
        let mut target = match (text(Field::Url), line_target) {
            (b"", line) => line?,
            (url, Some(line)) if !is_mapped && line.contains(&b'?') && !url.contains(&b'?') => line,
            (url, _) => url,
        };
        // With no status to check, any line of prose would pass.
        if !in_file.has(Field::Status) && !is_mapped && !is_url(target) {
            return None;
        }

        let time_ms = time_parser.read(text(Field::Time)).or_else(|| {
            text(Field::Date).clone_into(joined);
            joined.push(b' ');
            joined.extend_from_slice(text(Field::Time));
            time_parser.read(joined.trim_ascii_end())
        });
        let query = text(Field::Query);
        let query = query.strip_prefix(b"?").unwrap_or(query);
        if !query.is_empty() && !target.contains(&b'?') {
            target.clone_into(joined);
            joined.push(b'?');
            joined.extend_from_slice(query);
            target = joined;
        }
        let object = Object::Url { host: text(Field::Host), target };
        Some(Request { time_ms, method, status, bytes, object })
    }
}

/// A key named `request` may hold a request line, a method or a target.
fn split_request(text: &[u8]) -> (Option<Method>, Option<&[u8]>) {
    match words::method(text) {
        Some((method, rest)) => (Some(method), words::target(rest)),
        None if is_url(text) => (None, Some(text)),
        None => (Method::parse(text), None),
    }
}

fn is_url(text: &[u8]) -> bool {
    text.starts_with(b"/") || words::split_absolute(text).is_some()
}

/// Data frames write `200.0` in a column that has gaps.
fn without_zero_fraction(number: &[u8]) -> &[u8] {
    number.strip_suffix(b".0").unwrap_or(number)
}
