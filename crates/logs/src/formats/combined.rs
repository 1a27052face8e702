//! The common and combined formats, with any fields before, between and after.
//!
//! ```text
//! [host] client ident user [time] "GET /target HTTP/1.1" status size …
//! ```

use memchr::{memchr_iter, memrchr};

use super::words::{self, word};
use crate::time::TimeParser;
use crate::{Object, Request};

#[inline]
pub(super) fn parse<'a>(line: &'a [u8], time_parser: &mut TimeParser) -> Option<Request<'a>> {
    let mut quotes = memchr_iter(b'"', line);
    let (open, (method, rest)) =
        quotes.find_map(|at| Some((at, words::method(&line[at + 1..])?)))?;
    let start = line.len() - rest.len();
    // Old servers do not escape quotes, so the request ends at the one that a status follows.
    let (close, status, bytes) = quotes.find_map(|at| {
        let mut rest = &line[at + 1..];
        if !rest.first()?.is_ascii_whitespace() {
            return None;
        }
        let status = words::status(word(&mut rest)?)?;
        let bytes = words::size(word(&mut rest)?)?;
        if !words::ends_in_escape(&line[..at]) { Some((at, status, bytes)) } else { None }
    })?;
    let target = words::target(&line[start..close])?;
    let (time_ms, host) = time_and_host(&line[..open], time_parser);
    Some(Request { time_ms, method, status, bytes, object: Object::Url { host, target } })
}

#[inline]
fn time_and_host<'a>(
    mut before: &'a [u8],
    time_parser: &mut TimeParser,
) -> (Option<i64>, &'a [u8]) {
    while let Some(close) = before.iter().rposition(|&byte| byte == b']')
        && let Some(open) = memrchr(b'[', &before[..close])
    {
        let text = &before[open + 1..close];
        before = &before[..open];
        // A number in brackets is a process id.
        if text.contains(&b':')
            && let Some(time) = time_parser.read(text)
        {
            return (Some(time), leading_host(before).unwrap_or_default());
        }
    }
    (None, b"")
}

/// The word before `client - user`, unless it is a syslog tag or another client's address.
#[inline]
fn leading_host(before: &[u8]) -> Option<&[u8]> {
    let mut words = before.rsplit(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let ident = words.nth(1)?;
    let client = words.next()?;
    let host = words.next()?;
    let is_name = host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(byte))
        && host.iter().any(u8::is_ascii_alphabetic)
        && !host.ends_with(b":")
        // Two colons make an IPv6 address, or the time that a container runtime puts first.
        && host.iter().filter(|&&byte| byte == b':').count() < 2;
    if ident == b"-" && client != b"-" && is_name { Some(host) } else { None }
}
