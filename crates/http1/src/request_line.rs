//! A request's first line (§3).

use http::{Method, Version};

use crate::error::Error;
use crate::name::is_token_byte;

/// Longer than any registered method.
const METHOD_BYTES_MAX: usize = 64;

#[derive(Debug)]
pub(crate) struct RequestLine<'a> {
    pub(crate) method: Method,
    pub(crate) target: &'a [u8],
    pub(crate) version: Version,
    /// What follows the line.
    pub(crate) rest: &'a [u8],
}

/// `None` if the line is not complete yet. Its parts are separated by exactly one space.
#[inline]
pub(crate) fn parse(input: &[u8]) -> Result<Option<RequestLine<'_>>, Error> {
    let Some((method, rest)) = parse_method(input)? else { return Ok(None) };

    let Some(end) = rest.iter().position(|&byte| !is_target_byte(byte)) else {
        return Ok(None);
    };
    let (target, rest) = match rest.split_at(end) {
        ([], _) | (_, [b'\r' | b'\n', ..]) => return Err(Error::RequestLine),
        (target, [b' ', rest @ ..]) => (target, rest),
        _ => return Err(Error::TargetByte),
    };

    let Some((version, rest)) = parse_version(rest)? else { return Ok(None) };
    Ok(Some(RequestLine { method, target, version, rest }))
}

/// Like nginx, we take any byte in a target but spaces and control characters. Clients do send
/// quotes, brackets and Latin-1, and what those mean is for the origin to say.
#[inline]
pub(crate) fn is_target_byte(byte: u8) -> bool {
    byte > b' ' && byte != 0x7f
}

#[inline]
fn parse_method(input: &[u8]) -> Result<Option<(Method, &[u8])>, Error> {
    if let Some(rest) = input.strip_prefix(b"GET ") {
        return Ok(Some((Method::GET, rest)));
    }
    let length = input.iter().take_while(|&&byte| is_token_byte(byte)).count();
    match input.split_at(length) {
        _ if length > METHOD_BYTES_MAX => Err(Error::RequestLine),
        (_, []) => Ok(None),
        (name, [b' ', rest @ ..]) => {
            let method = Method::from_bytes(name).map_err(|_| Error::RequestLine)?;
            Ok(Some((method, rest)))
        }
        _ => Err(Error::RequestLine),
    }
}

/// Reads the version and the line's end, which may be a bare LF (§2.2).
#[inline]
fn parse_version(input: &[u8]) -> Result<Option<(Version, &[u8])>, Error> {
    if let Some(rest) = input.strip_prefix(b"HTTP/1.1\r\n") {
        return Ok(Some((Version::HTTP_11, rest)));
    }
    let Some(end) = memchr::memchr(b'\n', input) else {
        let may_be_version = input.len() <= "HTTP/1.1\r".len();
        return if may_be_version { Ok(None) } else { Err(bad_version(input)) };
    };
    let text = &input[..end];
    let version = match text.strip_suffix(b"\r").unwrap_or(text) {
        b"HTTP/1.1" => Version::HTTP_11,
        b"HTTP/1.0" => Version::HTTP_10,
        [b'H', b'T', b'T', b'P', b'/', b'0'..=b'9', b'.', b'0'..=b'9'] => {
            return Err(Error::Version);
        }
        _ => return Err(bad_version(input)),
    };
    Ok(Some((version, &input[end + 1..])))
}

/// If something else stands where the version should, the likely cause is a space in the target.
fn bad_version(text: &[u8]) -> Error {
    if text.starts_with(b"HTTP/") { Error::RequestLine } else { Error::TargetByte }
}

/// A target's authority, if it is in absolute form (§3.2.2), and its path and query. The path may
/// then be empty. A fragment is no part of a request, and is dropped.
#[inline]
pub fn split_target(target: &[u8]) -> Result<(Option<&[u8]>, &[u8]), Error> {
    let target = target.split(|&byte| byte == b'#').next().unwrap_or_default();
    if target.starts_with(b"/") || target == b"*" {
        return Ok((None, target));
    }
    let after_scheme = |scheme: &str| {
        let (start, rest) = target.split_at_checked(scheme.len())?;
        if start.eq_ignore_ascii_case(scheme.as_bytes()) { Some(rest) } else { None }
    };
    let rest = after_scheme("http://").or(after_scheme("https://")).ok_or(Error::TargetForm)?;
    let (authority, path) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    // RFC 9110 §4.2.1
    if authority.is_empty() {
        return Err(Error::TargetForm);
    }
    Ok((Some(authority), path))
}
