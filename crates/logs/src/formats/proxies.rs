//! The native formats of HAProxy and Squid.

use memchr::{memchr, memchr_iter};

use super::words::{self, word};
use crate::time::{self, TimeParser};
use crate::{Method, Object, Request};

/// `… client [time] frontend backend/server 0/0/1/2/3 status size … "GET /target HTTP/1.1"`
pub(super) fn haproxy<'a>(line: &'a [u8], time_parser: &mut TimeParser) -> Option<Request<'a>> {
    // Quotes in captured headers are encoded, so the first that a method follows is the request's.
    let (open, (method, request)) =
        memchr_iter(b'"', line).find_map(|at| Some((at, words::method(&line[at + 1..])?)))?;
    let target = words::target(&request[..memchr(b'"', request).unwrap_or(request.len())])?;
    let mut rest = &line[..open];
    let mut time = &b""[..];
    loop {
        match word(&mut rest)? {
            bracketed @ [b'[', .., b']'] => time = bracketed,
            timers if is_timers(timers) => break,
            _ => {}
        }
    }
    let status = match word(&mut rest)? {
        b"-1" => 0,
        status => words::status(status)?,
    };
    // `option logasap` puts a plus before what was sent so far.
    let bytes = word(&mut rest).map(|size| size.strip_prefix(b"+").unwrap_or(size))?;
    let time_ms = time_parser.read(time);
    let bytes = words::size(bytes)?;
    Some(Request { time_ms, method, status, bytes, object: Object::Url { host: b"", target } })
}

fn is_timers(word: &[u8]) -> bool {
    word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'/' | b'+' | b'-'))
        && memchr_iter(b'/', word).count() == 4
}

/// `time elapsed client TCP_MISS/status size GET http://host/target …`
pub(super) fn squid(mut line: &[u8]) -> Option<Request<'_>> {
    let mut next = || word(&mut line);
    let time = next()?;
    let _elapsed = next()?;
    let _client = next()?;
    let result = next()?;
    Some(Request {
        time_ms: Some(time::seconds(time)?),
        status: words::status(&result[memchr(b'/', result)? + 1..])?,
        bytes: words::size(next()?)?,
        method: Method::parse(next()?)?,
        object: Object::Url { host: b"", target: next()? },
    })
}
