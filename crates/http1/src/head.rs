//! Reads the head of a request or a response: its first line and its header fields (§2.1).

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Version};
use httparse::{EMPTY_HEADER, ParserConfig, Status};

use crate::error::Error;
use crate::headers::Headers;
use crate::name::Name;
use crate::request_line;

/// The real limit on a head is its size. This one only stops a flood of empty fields.
pub const FIELDS_MAX: usize = 4096;
/// A head with up to this many fields is parsed without an allocation.
const FIELDS_ON_STACK: usize = 32;

/// Finds one message's head in the bytes received so far, and then the next message's.
#[derive(Debug)]
pub struct HeadParser {
    bytes_max: usize,
    /// How many bytes the last call saw, if it found no whole head in them.
    searched: usize,
}

/// A request's head, as it was sent.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names are RFC 9112's")]
pub struct RequestHead<'a> {
    pub method: Method,
    pub target: &'a [u8],
    pub version: Version,
    pub headers: Headers,
    /// How many bytes of the input it took.
    pub length: usize,
}

/// A response's head, without its reason phrase.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names are RFC 9112's")]
pub struct ResponseHead {
    pub status: StatusCode,
    pub version: Version,
    pub headers: Headers,
    /// How many bytes of the input it took.
    pub length: usize,
}

impl HeadParser {
    /// A parser that refuses heads of more than `bytes_max`.
    #[inline]
    pub fn new(bytes_max: usize) -> HeadParser {
        HeadParser { bytes_max, searched: 0 }
    }

    /// Reads the request at the start of `input`. After `None`, call it again with the same bytes
    /// and those that have arrived since.
    #[inline]
    pub fn request<'a>(&mut self, input: &'a [u8]) -> Result<Option<RequestHead<'a>>, Error> {
        let input = &input[..input.len().min(self.bytes_max)];
        if self.may_be_complete(input)
            && let Some(head) = parse_request(input)?
        {
            self.searched = 0;
            return Ok(Some(head));
        }
        if input.len() < self.bytes_max {
            self.searched = input.len();
            Ok(None)
        } else if input.trim_ascii_start().contains(&b'\n') {
            Err(Error::HeadTooLarge)
        } else {
            Err(Error::TargetTooLong)
        }
    }

    /// The same for a response.
    #[inline]
    pub fn response(&mut self, input: &[u8]) -> Result<Option<ResponseHead>, Error> {
        let input = &input[..input.len().min(self.bytes_max)];
        if self.may_be_complete(input)
            && let Some(head) = parse_response(input)?
        {
            self.searched = 0;
            return Ok(Some(head));
        }
        self.searched = input.len();
        if input.len() < self.bytes_max { Ok(None) } else { Err(Error::HeadTooLarge) }
    }

    /// A head that trickles in is parsed again only once an empty line has come. Otherwise each
    /// byte would cost as much as all before it.
    #[inline]
    fn may_be_complete(&self, input: &[u8]) -> bool {
        if self.searched == 0 {
            return !input.is_empty();
        }
        let new = &input[self.searched.saturating_sub(2)..];
        memchr::memchr_iter(b'\n', new).any(|at| starts_with_empty_line(&new[at + 1..]))
    }
}

#[inline]
fn parse_request(input: &[u8]) -> Result<Option<RequestHead<'_>>, Error> {
    let Some(start) = skip_empty_lines(input)? else { return Ok(None) };
    let Some(line) = request_line::parse(start)? else { return Ok(None) };
    let Some((headers, fields_length)) = parse_fields(line.rest)? else { return Ok(None) };
    let length = input.len() - line.rest.len() + fields_length;
    let request_line::RequestLine { method, target, version, .. } = line;
    Ok(Some(RequestHead { method, target, version, headers, length }))
}

/// Some clients send an empty line after a body (§2.2). `None` if nothing else has come yet.
#[inline]
fn skip_empty_lines(mut input: &[u8]) -> Result<Option<&[u8]>, Error> {
    const EMPTY_LINES_MAX: usize = 8;
    for _ in 0..=EMPTY_LINES_MAX {
        input = match input {
            [] | [b'\r'] => return Ok(None),
            [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] => rest,
            _ => return Ok(Some(input)),
        };
    }
    Err(Error::RequestLine)
}

/// Reads fields up to the empty line, and returns how many bytes that took. A space before a colon
/// (§5.1) and a folded line (§5.2) are errors.
#[inline]
pub(crate) fn parse_fields(input: &[u8]) -> Result<Option<(Headers, usize)>, Error> {
    let mut few = [EMPTY_HEADER; FIELDS_ON_STACK];
    let mut many;
    let mut parsed = httparse::parse_headers(input, &mut few);
    if matches!(parsed, Err(httparse::Error::TooManyHeaders)) {
        many = vec![EMPTY_HEADER; fields_upper_bound(input)];
        parsed = httparse::parse_headers(input, &mut many);
    }
    let Status::Complete((length, fields)) = parsed? else { return Ok(None) };
    let headers = Headers::from_block(&input[..length], fields).ok_or(Error::HeadTooLarge)?;
    Ok(Some((headers, length)))
}

#[inline]
fn parse_response(input: &[u8]) -> Result<Option<ResponseHead>, Error> {
    if skip_empty_lines(input).map_err(|_| Error::StatusLine)?.is_none() {
        return Ok(None);
    }
    let mut fields = [const { MaybeUninit::uninit() }; FIELDS_ON_STACK];
    let mut response = httparse::Response::new(&mut []);
    let strict = ParserConfig::default();
    match strict.parse_response_with_uninit_headers(&mut response, input, &mut fields) {
        Ok(Status::Partial) => Ok(None),
        Ok(Status::Complete(length)) => {
            let headers = Headers::from_block(&input[..length], response.headers);
            response_head(&response, headers.ok_or(Error::HeadTooLarge)?, length).map(Some)
        }
        Err(_) => parse_unusual_response(input),
    }
}

/// Takes many fields. It also repairs a space before a colon (§5.1) and a folded line (§5.2), as a
/// proxy must in a response.
#[cold]
fn parse_unusual_response(input: &[u8]) -> Result<Option<ResponseHead>, Error> {
    let mut fields = vec![EMPTY_HEADER; fields_upper_bound(input.trim_ascii_start())];
    let mut response = httparse::Response::new(&mut fields);
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response(&mut response, input);
    let Status::Complete(length) = parsed? else { return Ok(None) };
    let mut headers = Headers::new();
    for field in &*response.headers {
        let name = Name::parse(field.name.as_bytes()).ok_or(Error::HeadTooLarge)?;
        if field.value.contains(&b'\n') {
            let lines = field.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            headers.append(name, lines.collect::<Vec<_>>().join(&b' '));
        } else {
            headers.append(name, field.value);
        }
    }
    response_head(&response, headers, length).map(Some)
}

#[inline]
fn response_head(
    response: &httparse::Response<'_, '_>,
    headers: Headers,
    length: usize,
) -> Result<ResponseHead, Error> {
    let status = StatusCode::from_u16(response.code.unwrap_or(0)).map_err(|_| Error::StatusLine)?;
    let version = if response.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    Ok(ResponseHead { status, version, headers, length })
}

/// Counts only up to the empty line. Otherwise each of many small pipelined heads would pay for all
/// the lines behind it.
fn fields_upper_bound(input: &[u8]) -> usize {
    let line_ends = memchr::memchr_iter(b'\n', input).take(FIELDS_MAX - 1);
    line_ends.take_while(|&at| !starts_with_empty_line(&input[at + 1..])).count() + 1
}

#[inline]
fn starts_with_empty_line(input: &[u8]) -> bool {
    matches!(input, [b'\n', ..] | [b'\r', b'\n', ..])
}

impl From<httparse::Error> for Error {
    fn from(error: httparse::Error) -> Error {
        match error {
            httparse::Error::TooManyHeaders => Error::HeadTooLarge,
            httparse::Error::Status | httparse::Error::Version => Error::StatusLine,
            _ => Error::Field,
        }
    }
}
