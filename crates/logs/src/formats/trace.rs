//! Traces in text: `time id size`, set apart by spaces, tabs, commas or semicolons.

use super::ParsedLine;
use super::names::normalize;
use super::words::number;
use crate::{Method, Object, Request, time};

#[inline]
pub(super) fn parse(line: &[u8]) -> ParsedLine<'_> {
    let is_separator = |byte: &u8| matches!(byte, b' ' | b'\t' | b',' | b';');
    let mut words = line.split(is_separator).filter(|word| !word.is_empty());
    let (Some(time), Some(id), Some(size)) = (words.next(), words.next(), words.next()) else {
        return ParsedLine::Malformed;
    };
    let (Some(time_ms), Some(bytes)) = (time::seconds(time), number(size)) else {
        let size = normalize(size);
        let is_header =
            time::seconds(time).is_none() && (size.ends_with(b"size") || size.ends_with(b"bytes"));
        return if is_header { ParsedLine::Ignored } else { ParsedLine::Malformed };
    };
    // Some traces have more numbers. After a name, they could as well be a status and a size.
    let object = match number(id) {
        Some(id) if words.all(|word| number(word).is_some()) => Object::Id(id),
        None if words.next().is_none() => Object::Url { host: b"", target: id },
        _ => return ParsedLine::Malformed,
    };
    ParsedLine::Request(Request {
        time_ms: Some(time_ms),
        method: Method::Get,
        status: 200,
        bytes,
        object,
    })
}
