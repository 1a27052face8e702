//! Decides where a message's body ends (§6), and whether another message may follow it (§9.3).

use http::{Method, StatusCode, Version};
use smallvec::SmallVec;

use crate::error::Error;
use crate::head::ResponseHead;
use crate::headers::Headers;
use crate::name::{CONNECTION, CONTENT_LENGTH, Name, TRANSFER_ENCODING};

/// The codings that compress: those of §7.2, and two that are only registered for content. We never
/// ask for them, and do not decode them.
const COMPRESSING: [&str; 7] =
    ["gzip", "x-gzip", "deflate", "compress", "x-compress", "br", "zstd"];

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
        // Rule 2. What follows is a tunnel's, so the connection carries no further response.
        if method == Method::CONNECT && self.status.is_success() {
            self.headers.remove(CONTENT_LENGTH);
            self.headers.append(CONNECTION, "close");
            return Ok(Framing::Length(0));
        }
        let is_encoded = self.headers.contains(TRANSFER_ENCODING);
        let length = content_length(&self.headers);
        // Rule 3. It may be an attempt to split the response, so the connection is not reused.
        // Nor is it after a coding in HTTP/1.0 (§6.1), or after a 204 that announces a body, which
        // might then come.
        let is_suspect = if self.status == StatusCode::NO_CONTENT {
            is_encoded || !matches!(length, Ok(None | Some(0)))
        } else {
            is_encoded && (length != Ok(None) || self.version == Version::HTTP_10)
        };
        if is_suspect {
            self.headers.append(CONNECTION, "close");
        }
        if is_encoded || length.is_err() {
            self.headers.remove(CONTENT_LENGTH);
        }
        // Rule 1
        if method == Method::HEAD || !has_body(self.status) {
            // This length is sent on as it stands, and `5, 5` may not be (RFC 9110 §8.6).
            if !is_encoded && let Ok(Some(length)) = length {
                self.headers.insert_number(CONTENT_LENGTH, length);
            }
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
        // Some recipients take `chunked;a=b` or `"chunked"` for chunks, and others do not.
        if codings.iter().any(|coding| Name::parse(coding).is_none()) {
            return Err(Error::TransferEncoding);
        }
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

/// Whether a response with this status can have a body (RFC 9110 §6.4.1).
#[inline]
pub fn has_body(status: StatusCode) -> bool {
    !matches!(status.as_u16(), ..200 | 204 | 304)
}

/// Whether the sender of a message keeps its connection open afterwards (§9.3).
#[inline]
pub fn is_keep_alive(version: Version, headers: &Headers) -> bool {
    let mut is_keep_alive = version != Version::HTTP_10;
    for value in headers.get_all(CONNECTION) {
        if value == b"keep-alive" {
            is_keep_alive = true;
            continue;
        }
        for option in split_tokens(value) {
            if option.eq_ignore_ascii_case(b"close") {
                return false;
            }
            is_keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
        }
    }
    is_keep_alive
}

/// A length may be repeated, as long as every copy is the same (§6.3, rule 5).
#[inline]
fn content_length(headers: &Headers) -> Result<Option<u64>, Error> {
    let mut found = None;
    for value in headers.get_all(CONTENT_LENGTH) {
        for copy in split_tokens(value) {
            let length = parse_number(copy, 10).ok_or(Error::ContentLength)?;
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

fn transfer_codings(headers: &Headers) -> SmallVec<[&[u8]; 2]> {
    headers.get_all(TRANSFER_ENCODING).flat_map(split_tokens).collect()
}

/// Splits a list that has no quoted strings, so a quote hides nothing. Empty members are kept, so
/// that `chunked,` does not pass for `chunked`.
#[inline]
fn split_tokens(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn is_chunked(coding: &[u8]) -> bool {
    coding.eq_ignore_ascii_case(b"chunked")
}
