//! Byte ranges (RFC 9110 §14).

use std::ops::Range;

use forestall_http1::name::{CONTENT_RANGE, RANGE};
use forestall_http1::{Headers, split_list};
use http::HeaderValue;

use crate::fields::{cut, number};

/// A request for more ranges than this gets the whole body, as RFC 9110 §14.2 allows.
const RANGES_MAX: usize = 32;

/// One range as a client asks for it, before the length is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spec {
    /// From the first byte through the second.
    Span(u64, u64),
    /// So many bytes at the end.
    Suffix(u64),
}

/// The ranges that a request asks for. `None` if it has no `Range`, or one to be ignored.
pub fn requested(request: &Headers) -> Option<Vec<Spec>> {
    let (unit, list) = cut(request.get(RANGE)?, b'=');
    if !unit.eq_ignore_ascii_case(b"bytes") {
        return None;
    }
    let specs: Vec<Spec> =
        split_list(list?).take(RANGES_MAX + 1).map(parse_spec).collect::<Option<_>>()?;
    if specs.is_empty() || specs.len() > RANGES_MAX {
        return None;
    }
    Some(specs)
}

fn parse_spec(text: &[u8]) -> Option<Spec> {
    match cut(text, b'-') {
        (b"", Some(length)) => number(length).map(Spec::Suffix),
        (first, Some(b"")) => Some(Spec::Span(number(first)?, u64::MAX)),
        (first, last) => {
            let first = number(first)?;
            let last = number(last?)?;
            if first <= last { Some(Spec::Span(first, last)) } else { None }
        }
    }
}

/// Whether a request's `Range` counts bytes. Some APIs count rows in it.
pub(crate) fn is_in_bytes(request: &Headers) -> bool {
    let unit = |line: &[u8]| cut(line, b'=').0.eq_ignore_ascii_case(b"bytes");
    request.get_all(RANGE).all(unit)
}

/// How much of its resource a response holds, if its status is not 206. Some download scripts
/// honour `Range`, and forget the status or even `Content-Range`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// The response does not claim to be complete: it is a 206, or not a 2xx.
    NotApplicable,
    /// All of it.
    Whole,
    /// A part, as its `Content-Range` says.
    Part,
    /// It could be the range that was asked for.
    Unknown,
}

/// `sent` is the `Range` that the origin saw, and `length` that of the response's body.
pub fn completeness(
    response: &Headers,
    sent: Option<&[Spec]>,
    length: Option<u64>,
) -> Completeness {
    if let Some(stated) = response.get(CONTENT_RANGE) {
        let is_whole = Part::of(response).is_some_and(|part| part.range == (0..part.length));
        // PostgREST counts the rows of every response in this field.
        let is_part = !is_whole && (sent.is_some() || stated.starts_with(b"bytes"));
        return if is_part { Completeness::Part } else { Completeness::Whole };
    }
    let could_be = |spec: &Spec| match *spec {
        Spec::Span(0, last) if last >= u64::MAX - 1 => false,
        Spec::Span(0, last) => length.is_none_or(|length| length == last + 1),
        Spec::Span(first, last) => {
            length.is_none_or(|length| length.saturating_sub(1) <= last - first)
        }
        Spec::Suffix(count) => length.is_none_or(|length| length == count),
    };
    if sent.is_some_and(|specs| specs.iter().any(could_be)) {
        Completeness::Unknown
    } else {
        Completeness::Whole
    }
}

/// The bytes that `specs` select of `length`; none of them means a 416.
///
/// `None` means "send the whole body": it is empty, or the ranges add up to more than it.
pub fn resolve(specs: &[Spec], length: u64) -> Option<Vec<Range<u64>>> {
    let bytes = |spec: &Spec| match *spec {
        Spec::Span(first, last) => first..last.saturating_add(1).min(length),
        Spec::Suffix(count) => length.saturating_sub(count)..length,
    };
    let ranges: Vec<_> = specs.iter().map(bytes).filter(|range| !range.is_empty()).collect();
    let total = ranges.iter().fold(0u64, |sum, range| sum.saturating_add(range.end - range.start));
    if length == 0 || total > length {
        return None;
    }
    Some(ranges)
}

/// A `Range` value that asks for `range`, which is not empty. `u64::MAX` leaves the end open.
pub fn to_header(range: &Range<u64>) -> HeaderValue {
    let last = if range.end == u64::MAX { String::new() } else { (range.end - 1).to_string() };
    HeaderValue::try_from(format!("bytes={}-{last}", range.start)).expect("digits")
}

/// What a 206 holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its bytes.
    pub range: Range<u64>,
    /// The length of the whole.
    pub length: u64,
}

impl Part {
    /// Reads a response's `Content-Range`, if that is valid and states the whole's length.
    pub fn of(response: &Headers) -> Option<Part> {
        let (range, length) = cut(response.get(CONTENT_RANGE)?.strip_prefix(b"bytes ")?, b'/');
        let (first, last) = cut(range, b'-');
        let first = number(first)?;
        let last = number(last?)?;
        let length = number(length?)?;
        if first > last || last >= length || length >= 1 << 62 {
            return None;
        }
        Some(Part { range: first..last + 1, length })
    }
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "bytes {}-{}/{}", self.range.start, self.range.end - 1, self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers;

    fn of_ten(value: &str) -> Option<Vec<(u64, u64)>> {
        let ranges = resolve(&requested(&headers(&[&format!("range: {value}")]))?, 10)?;
        Some(ranges.into_iter().map(|range| (range.start, range.end)).collect())
    }

    #[test]
    fn ranges_are_cut_to_the_length() {
        assert_eq!(of_ten("bytes=0-1, -2"), Some(vec![(0, 2), (8, 10)]));
        assert_eq!(of_ten("bytes=7-99999999999999999999999"), Some(vec![(7, 10)]));
        assert_eq!(of_ten("bytes=-99"), Some(vec![(0, 10)]));
        assert_eq!(of_ten("bytes=10-, -0"), Some(vec![]));
    }

    #[test]
    fn broken_or_amplifying_ranges_are_ignored() {
        for value in ["bytes=3-2", "bytes=", "bytes=-", "lines=1-2", "bytes=a-b", "bytes=0-,0-"] {
            assert_eq!(of_ten(value), None, "{value}");
        }
    }
}
