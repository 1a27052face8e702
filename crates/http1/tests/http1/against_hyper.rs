//! Where we and hyper agree, and each case in which only one of us reads on, with the reason.
//! `make fuzz` searches for others. What is said of nginx was seen with version 1.22.

use http::Method;

use crate::differential::message::Side::{self, Server};
use crate::differential::message::bytes;
use crate::differential::{Difference, check};
use crate::support::{CLIENT, CLIENT_AFTER_HEAD, GET, OK, in_http_10, post, response};

const CHUNKED: &str = "Transfer-Encoding: chunked";
const CHUNKS: &str = "3;a=\"b\"\r\nabc\r\n0\r\nX-Sum: 1\r\nHost: b\r\n\r\n";

/// How the two differ, which must be the same wherever `stream` is split.
#[track_caller]
fn difference(side: Side<'_>, stream: &str) -> Option<Difference> {
    let stream = bytes(stream);
    let whole = check(side, &[&stream]);
    for at in 1..stream.len() {
        assert_eq!(check(side, &[&stream[..at], &stream[at..]]), whole);
    }
    assert_eq!(check(side, &stream.chunks(1).collect::<Vec<_>>()), whole);
    whole
}

#[test]
fn both_read_the_same_requests_and_what_we_make_of_them() {
    let stream = [
        &post("Content-Length: 3\r\ncontent-length: 03\r\nExpect: 100-continue", "abc"),
        &post(CHUNKED, CHUNKS),
        "\r\nHEAD http://a:80?b#c HTTP/1.0\nConnection: keep-alive \nA:\n\n",
        "OPTIONS * HTTP/1.1\r\nConnection: close\r\n\r\n",
        GET,
    ];
    assert_eq!(difference(Server, &stream.concat()), None);
}

#[test]
fn both_read_the_same_responses_and_what_we_make_of_them() {
    let stream = [
        response(103, "Link: </a>", ""),
        response(200, "Content-Length: 5, 5", ""),
        response(200, CHUNKED, CHUNKS),
        response(304, "A : b\r\n \r\n\tc", ""),
        response(200, "A: b", OK),
    ];
    assert_eq!(difference(CLIENT_AFTER_HEAD, &stream.concat()), None);
    assert_eq!(difference(Side::Client(&[Method::CONNECT]), OK), None);
    assert_eq!(difference(CLIENT, &response(101, "Upgrade: a", OK)), None);
}

/// hyper wants a valid URI in UTF-8. nginx takes any byte but a space or a control character, and
/// sites behind it depend on that. Neither can move the end of the line.
#[test]
fn only_we_take_a_target_that_is_no_uri() {
    for target in ["/?q=\"a\"", "/<a>", "/caf\u{e9}"] {
        let request = format!("GET {target} HTTP/1.1\r\n\r\n");
        assert_eq!(difference(Server, &request), Some(Difference::TargetIsNoUri), "{target}");
    }
}

/// §6.3, rule 5 allows a list of equal lengths. hyper takes one only in a response.
#[test]
fn only_we_take_a_list_of_equal_lengths_in_a_request() {
    let request = post("Content-Length: 3, 3", "abc");
    assert_eq!(difference(Server, &request), Some(Difference::LengthList));
}

/// The authority form is for `CONNECT` (§3.2.3), and other schemes are for forward proxies. We are
/// neither. nginx refuses the first two of these as well.
#[test]
fn only_hyper_takes_a_target_that_is_neither_a_path_nor_an_http_url() {
    for start in ["CONNECT a:443", "GET a", "GET ftp://a/"] {
        let request = format!("{start} HTTP/1.1\r\n\r\n");
        assert_eq!(difference(Server, &request), Some(Difference::TargetForm), "{start}");
    }
}

/// §3 lets a server refuse a method that is longer than any it implements.
#[test]
fn only_hyper_takes_a_method_of_more_than_64_bytes() {
    let request = format!("{} / HTTP/1.1\r\n\r\n", "A".repeat(65));
    assert_eq!(difference(Server, &request), Some(Difference::LongMethod));
}

/// §2.2 asks a server to ignore at least one. Each makes a head that trickles in be parsed again.
#[test]
fn only_hyper_skips_more_than_eight_empty_lines() {
    for (side, message) in [(Server, GET), (CLIENT, OK)] {
        let stream = "\r\n".repeat(9) + message;
        assert_eq!(difference(side, &stream), Some(Difference::ManyEmptyLines));
    }
}

/// §6.1 lets a server either refuse it or read its chunks. nginx refuses it too.
#[test]
fn only_hyper_takes_a_request_with_a_length_and_chunks() {
    let request = post(&format!("Content-Length: 3\r\n{CHUNKED}"), CHUNKS);
    assert_eq!(difference(Server, &request), Some(Difference::LengthAndEncoding));
}

/// hyper looks only at the last coding, and hands on a body that is still encoded. §6.1 asks for a
/// 501 to a coding that the server does not understand, which nginx sends too. From an origin, such
/// a body would be stored as if it were the content.
#[test]
fn only_hyper_takes_a_coding_that_it_does_not_decode() {
    let gzip = "Transfer-Encoding: gzip, chunked";
    assert_eq!(difference(Server, &post(gzip, CHUNKS)), Some(Difference::OtherCoding));
    for line in [gzip, "Transfer-Encoding: chunked;a=b"] {
        assert_eq!(difference(CLIENT, &response(200, line, CHUNKS)), Some(Difference::OtherCoding));
    }
}

/// §7.1.1 allows neither. hyper skips to the CRLF, but a parser that honours quotes would read on.
#[test]
fn only_hyper_takes_a_chunk_extension_with_an_open_quote_or_a_control_character() {
    let expected = Some(Difference::AmbiguousChunkExtension);
    for chunks in ["0;a=\"b\r\n\r\n", "1;\0\r\na\r\n0\r\n\r\n"] {
        assert_eq!(difference(Server, &post(CHUNKED, chunks)), expected);
        assert_eq!(difference(CLIENT, &response(200, CHUNKED, chunks)), expected);
    }
}

/// The origin may think that the response ends elsewhere (§6.3, rule 3, and §6.1). What it sends
/// next would then be taken for the response to another client's request.
#[test]
fn only_hyper_reuses_a_connection_after_a_response_that_contradicts_itself() {
    for stream in [
        response(200, &format!("Content-Length: 3\r\n{CHUNKED}"), CHUNKS),
        response(204, "Content-Length: 3", ""),
        in_http_10(&response(304, &format!("Connection: keep-alive\r\n{CHUNKED}"), "")),
    ] {
        assert_eq!(difference(CLIENT, &stream), Some(Difference::SuspectResponse), "{stream}");
    }
}

/// By §6.3, rule 2, any 2xx to `CONNECT` opens a tunnel. hyper stops at rule 1 for a 204.
#[test]
fn only_hyper_reads_another_response_after_a_204_to_connect() {
    let side = Side::Client(&[Method::CONNECT]);
    assert_eq!(difference(side, &response(204, "A: b", "")), Some(Difference::TunnelAfter204));
}

/// hyper ignores the whole line. We heed its other options, since §9.6 forbids reading on after a
/// `close`.
#[test]
fn only_we_heed_a_connection_field_that_is_not_ascii() {
    let expected = Some(Difference::NonAsciiConnection);
    assert_eq!(difference(Server, &post("Connection: \u{e9}, close", "")), expected);
    let stream = in_http_10(&response(304, "Connection: \u{e9}, keep-alive", ""));
    assert_eq!(difference(CLIENT, &stream), expected);
}
