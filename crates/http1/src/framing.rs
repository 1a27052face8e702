//! Decides where a message's body ends (§6), and whether another message may follow it (§9.3).

use http::{Method, StatusCode, Version};

use crate::error::Error;
use crate::head::ResponseHead;
use crate::headers::Headers;
use crate::name::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};

/// The transfer codings that compress (§7.2). We never ask for them, and do not decode them.
const COMPRESSING: [&str; 5] = ["gzip", "x-gzip", "deflate", "compress", "x-compress"];

/// How a body's end is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// It has this many bytes.
    Length(u64),
    /// By the last chunk (§7.1).
    Chunked,
    /// By the end of the connection. Only a response can be framed so.
    UntilClose,
}

impl Framing {
    /// The framing of a request (§6.3).
    #[inline]
    pub fn of_request(version: Version, headers: &Headers) -> Result<Framing, Error> {
        if headers.contains(TRANSFER_ENCODING) {
            return Framing::of_encoded_request(version, headers);
        }
        Ok(Framing::Length(content_length(headers)?.unwrap_or(0)))
    }

    fn of_encoded_request(version: Version, headers: &Headers) -> Result<Framing, Error> {
        // §6.1: an HTTP/1.0 hop before us would not have understood the chunks.
        if version == Version::HTTP_10 {
            return Err(Error::TransferEncoding);
        }
        // §6.3, rule 3: this is how requests are smuggled.
        if headers.contains(CONTENT_LENGTH) {
            return Err(Error::LengthAndEncoding);
        }
        match transfer_codings(headers)[..] {
            [only] if is_chunked(only) => Ok(Framing::Chunked),
            // §6.1
            [.., last] if is_chunked(last) => Err(Error::UnsupportedCoding),
            // §6.3, rule 4
            _ => Err(Error::TransferEncoding),
        }
    }

    /// The body's length, if the head says it.
    #[inline]
    pub fn length(self) -> Option<u64> {
        match self {
            Framing::Length(length) => Some(length),
            Framing::Chunked | Framing::UntilClose => None,
        }
    }
}

impl ResponseHead {
    /// The framing of the final response to a request with this `method` (§6.3). A `Content-Length`
    /// that does not describe the body is removed.
    #[inline]
    pub fn framing(&mut self, method: &Method) -> Result<Framing, Error> {
        let is_encoded = self.headers.contains(TRANSFER_ENCODING);
        let length = content_length(&self.headers);
        // Rule 3. It may be an attempt to split the response, so the connection is not reused.
        // Nor is it after a 204 that announces a body, which might then come.
        let is_suspect = if self.status == StatusCode::NO_CONTENT {
            is_encoded || !matches!(length, Ok(None | Some(0)))
        } else {
            is_encoded && length != Ok(None)
        };
        if is_suspect {
            self.headers.append(CONNECTION, "close");
        }
        if is_encoded || length.is_err() {
            self.headers.remove(CONTENT_LENGTH);
        }
        // Rule 1
        if method == Method::HEAD || matches!(self.status.as_u16(), ..200 | 204 | 304) {
            return Ok(Framing::Length(0));
        }
        if is_encoded {
            return self.encoded_framing();
        }
        // Rules 5, 6 and 8
        Ok(length?.map_or(Framing::UntilClose, Framing::Length))
    }

    fn encoded_framing(&self) -> Result<Framing, Error> {
        // §6.1
        if self.version == Version::HTTP_10 {
            return Err(Error::TransferEncoding);
        }
        let codings = transfer_codings(&self.headers);
        // Rule 4
        let (framing, others) = match codings.split_last() {
            Some((last, others)) if is_chunked(last) => (Framing::Chunked, others),
            _ => (Framing::UntilClose, &codings[..]),
        };
        // We would pass these bytes on as the content, though they are still encoded.
        let is_left_encoded = |coding: &&[u8]| {
            is_chunked(coding)
                || COMPRESSING.iter().any(|name| coding.eq_ignore_ascii_case(name.as_bytes()))
        };
        if others.iter().any(is_left_encoded) { Err(Error::UnsupportedCoding) } else { Ok(framing) }
    }
}

/// Whether the sender of a message keeps its connection open afterwards (§9.3).
#[inline]
pub fn is_keep_alive(version: Version, headers: &Headers) -> bool {
    let mut is_keep_alive = version != Version::HTTP_10;
    for value in headers.get_all(CONNECTION) {
        if value == b"keep-alive" {
            is_keep_alive = true;
        } else {
            return !headers.has_token(CONNECTION, "close")
                && (is_keep_alive || headers.has_token(CONNECTION, "keep-alive"));
        }
    }
    is_keep_alive
}

/// A length may be repeated, as long as every copy is the same (§6.3, rule 5).
#[inline]
fn content_length(headers: &Headers) -> Result<Option<u64>, Error> {
    let mut found = None;
    for value in headers.get_all(CONTENT_LENGTH) {
        for copy in value.split(|&byte| byte == b',') {
            let length = parse_number(copy.trim_ascii(), 10).ok_or(Error::ContentLength)?;
            if found.replace(length).is_some_and(|other| other != length) {
                return Err(Error::ContentLength);
            }
        }
    }
    Ok(found)
}

/// Digits and nothing else: no sign, space or prefix. Other servers read lengths as signed
/// numbers, so one that does not fit an `i64` is refused.
#[inline]
pub(crate) fn parse_number(digits: &[u8], radix: u32) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    let mut number = 0i64;
    for &byte in digits {
        let digit = char::from(byte).to_digit(radix)?;
        number = number.checked_mul(radix.into())?.checked_add(digit.into())?;
    }
    Some(number.cast_unsigned())
}

/// Empty members are kept, so that `chunked,` does not pass for `chunked`.
fn transfer_codings(headers: &Headers) -> Vec<&[u8]> {
    let values = headers.get_all(TRANSFER_ENCODING);
    values.flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii).collect()
}

fn is_chunked(coding: &[u8]) -> bool {
    coding.eq_ignore_ascii_case(b"chunked")
}
