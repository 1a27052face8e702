//! Reads a stream whole, split in two at every byte, and byte by byte. All must agree.
//!
//! Streams are written in Latin-1, so `\u{e9}` is one byte.

use forestall_http1::Error;
use http::Method;

use crate::differential::message::{Fields, Message, Side, bytes};
use crate::differential::ours::{self, Transcript};

pub(crate) const GET: &str = "GET /next HTTP/1.1\r\nHost: a\r\n\r\n";
pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nnext";
pub(crate) const CLIENT: Side<'_> = Side::Client(&[]);
pub(crate) const CLIENT_AFTER_HEAD: Side<'_> = Side::Client(&[Method::HEAD]);

#[track_caller]
pub(crate) fn read(side: Side<'_>, stream: &str) -> Transcript {
    let stream = bytes(stream);
    let whole = ours::read(side, &[&stream]);
    let halves = (1..stream.len()).map(|at| vec![&stream[..at], &stream[at..]]);
    for pieces in halves.chain([stream.chunks(1).collect()]) {
        let split = ours::read(side, &pieces);
        assert_eq!(
            (&split.messages, split.error),
            (&whole.messages, whole.error),
            "{} pieces, the first of {} bytes: {}",
            pieces.len(),
            pieces[0].len(),
            stream.escape_ascii()
        );
    }
    whole
}

/// Reads one message. If the connection stays open, another is pipelined behind it, and must be
/// found there. If not, that one must not be read.
#[track_caller]
pub(crate) fn accepted(side: Side<'_>, stream: &str) -> Message {
    let mut alone = read(side, stream);
    assert_eq!((alone.messages.len(), alone.error), (1, None), "{stream:?}");
    let message = alone.messages.remove(0);
    assert_eq!(message.end, stream.chars().count(), "{stream:?}");

    let pipelined = read(side, &format!("{stream}{}", good_message(side)));
    assert_eq!(pipelined.error, None, "{stream:?}");
    assert_eq!(pipelined.messages[0], message);
    assert_eq!(pipelined.messages.len(), if message.keep_alive { 2 } else { 1 }, "{stream:?}");
    message
}

/// Why a message is refused: alone, and between two good ones, of which only the first is read.
#[track_caller]
pub(crate) fn refused(side: Side<'_>, stream: &str) -> Error {
    let alone = read(side, stream);
    assert_eq!(alone.messages, [], "{stream:?}");

    let good = good_message(side);
    let pipelined = read(side, &format!("{good}{stream}{good}"));
    assert_eq!((pipelined.messages.len(), pipelined.error), (1, alone.error), "{stream:?}");
    alone.error.unwrap()
}

fn good_message(side: Side<'_>) -> &'static str {
    match side {
        Side::Server => GET,
        Side::Client(_) => OK,
    }
}

/// A request with these header lines, which have no CRLF after the last.
pub(crate) fn post(lines: &str, body: &str) -> String {
    format!("POST / HTTP/1.1\r\n{lines}\r\n\r\n{body}")
}

/// The same for a response.
pub(crate) fn response(status: u16, lines: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Reason\r\n{lines}\r\n\r\n{body}")
}

/// The same message in HTTP/1.0.
pub(crate) fn in_http_10(message: &str) -> String {
    message.replacen("HTTP/1.1", "HTTP/1.0", 1)
}

pub(crate) fn lines(fields: &Fields) -> Vec<String> {
    fields.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}
