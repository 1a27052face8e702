//! Where a response's body ends, by the rules of §6.3.

use forestall_http1::{Error, Framing, HeadParser};
use http::Method;

use crate::differential::message::Side;
use crate::differential::ours::fields;
use crate::support::{
    CLIENT, CLIENT_AFTER_HEAD, OK, accepted, in_http_10, lines, read, refused, response,
};

const CHUNKS: &str = "3\r\nabc\r\n0\r\n\r\n";
const FRAMING_LINES: [&str; 3] =
    ["Content-Length: 5", "Content-Length: x", "Transfer-Encoding: chunked"];

/// The fields that are left to send on, once the framing is decided.
fn lines_after_framing(method: &Method, response: &str) -> Vec<String> {
    let mut head = HeadParser::new(1024).response(response.as_bytes()).unwrap().unwrap();
    head.framing(method).unwrap();
    lines(&fields(&head.headers))
}

#[test]
fn a_304_and_a_response_to_head_have_no_body_whatever_they_say() {
    for line in FRAMING_LINES {
        assert!(accepted(CLIENT, &response(304, line, "")).keep_alive);
        assert!(accepted(CLIENT_AFTER_HEAD, &response(200, line, "")).keep_alive);
    }
}

#[test]
fn they_keep_their_length_only_as_one_valid_number() {
    for (value, left) in
        [("5", &["Content-Length: 5"][..]), ("5, 5", &["Content-Length: 5"]), ("5, 6", &[])]
    {
        let line = format!("Content-Length: {value}");
        assert_eq!(lines_after_framing(&Method::HEAD, &response(200, &line, "")), left);
        assert_eq!(lines_after_framing(&Method::GET, &response(304, &line, "")), left);
    }
}

#[test]
fn a_204_has_no_body_and_ends_the_connection_if_it_announces_one() {
    for line in ["A: b", "Content-Length: 0"] {
        assert!(accepted(CLIENT, &response(204, line, "")).keep_alive);
    }
    for line in FRAMING_LINES {
        assert!(!accepted(CLIENT, &response(204, line, "")).keep_alive);
    }
}

#[test]
fn interim_responses_have_no_body_and_come_before_the_final_one() {
    for line in FRAMING_LINES {
        let early_hints = response(103, line, "");
        let mut head = HeadParser::new(1024).response(early_hints.as_bytes()).unwrap().unwrap();
        assert_eq!(head.framing(&Method::GET), Ok(Framing::Length(0)));

        let stream = format!("HTTP/1.1 100 Continue\r\n\r\n{early_hints}{OK}");
        let messages = read(CLIENT, &stream).messages;
        let bodies: Vec<_> = messages.iter().map(|response| &response.body).collect();
        assert_eq!(bodies, ["", "", "next"]);
    }
}

#[test]
fn a_101_and_a_2xx_to_connect_end_with_their_heads() {
    let after_connect = Side::Client(&[Method::CONNECT]);
    for line in FRAMING_LINES {
        assert!(!accepted(CLIENT, &response(101, line, "")).keep_alive);
        assert!(!accepted(after_connect, &response(200, line, "")).keep_alive);
    }
    assert_eq!(accepted(after_connect, &response(403, "Content-Length: 2", "no")).body, "no");
}

#[test]
fn chunks_override_a_length_which_is_removed_and_the_connection_is_not_reused() {
    for length in ["0", "3", "100", "x"] {
        let lines = format!("Content-Length: {length}\r\nTransfer-Encoding: chunked");
        let stream = response(200, &lines, CHUNKS);
        let message = accepted(CLIENT, &stream);
        assert_eq!((message.body.as_str(), message.keep_alive), ("abc", false));
        let left = lines_after_framing(&Method::GET, &stream);
        assert_eq!(left, ["Transfer-Encoding: chunked", "connection: close"]);
    }
}

#[test]
fn a_body_is_chunked_if_that_is_its_last_coding() {
    for value in ["chunked", "Chunked", "identity, chunked", "x\r\nTransfer-Encoding: chunked"] {
        let message =
            accepted(CLIENT, &response(200, &format!("Transfer-Encoding: {value}"), CHUNKS));
        assert_eq!((message.body.as_str(), message.keep_alive), ("abc", true));
    }
}

#[test]
fn a_body_with_no_length_or_an_unknown_coding_runs_until_the_connection_closes() {
    for lines in ["A: b", "Transfer-Encoding: x", "Transfer-Encoding: x\r\nContent-Length: 1"] {
        for body in ["", OK] {
            let transcript = read(CLIENT, &response(200, lines, body));
            let [message] = &transcript.messages[..] else { panic!("{transcript:?}") };
            assert_eq!((message.body.as_str(), message.keep_alive), (body, false));
        }
    }
}

#[test]
fn a_body_that_would_stay_encoded_is_refused() {
    for value in ["gzip", "GZIP, chunked", "br, chunked", "zstd", "chunked, chunked", "chunked, x"]
    {
        let stream = response(200, &format!("Transfer-Encoding: {value}"), CHUNKS);
        assert_eq!(refused(CLIENT, &stream), Error::UnsupportedCoding, "{value}");
    }
}

#[test]
fn a_coding_that_is_no_plain_token_leaves_the_end_in_doubt_and_is_refused() {
    for value in [
        "",
        "chunked;a=b",
        "\"chunked\"",
        "chunked,",
        "chunked x",
        "gzip;q=1, chunked",
        "\u{e9}, chunked",
        "\"a, chunked",
    ] {
        let stream = response(200, &format!("Transfer-Encoding: {value}"), CHUNKS);
        assert_eq!(refused(CLIENT, &stream), Error::TransferEncoding, "{value}");
    }
}

#[test]
fn a_coding_in_http_1_0_is_refused_or_ends_the_connection() {
    let lines = "Connection: keep-alive\r\nTransfer-Encoding: chunked";
    assert_eq!(
        refused(CLIENT, &in_http_10(&response(200, lines, CHUNKS))),
        Error::TransferEncoding
    );
    assert!(!accepted(CLIENT_AFTER_HEAD, &in_http_10(&response(200, lines, ""))).keep_alive);
}

#[test]
fn a_length_frames_a_body_even_if_its_line_needs_repair() {
    for line in
        ["Content-Length: 3", "Content-Length: 3, 3", "Content-Length : 3", "Content-Length:\r\n 3"]
    {
        assert_eq!(accepted(CLIENT, &response(200, line, "abc")).body, "abc");
    }
}

#[test]
fn a_length_that_is_not_one_whole_number_is_refused() {
    for value in
        ["", "-1", "+3", "3, 4", "3\r\nContent-Length: 4", "0\r\n 3", "9223372036854775808"]
    {
        let stream = response(200, &format!("Content-Length: {value}"), "abc");
        assert_eq!(refused(CLIENT, &stream), Error::ContentLength, "{value:?}");
    }
}

#[test]
fn a_response_cut_short_anywhere_is_never_taken_for_whole() {
    for stream in [OK, &response(200, "Transfer-Encoding: chunked", CHUNKS)] {
        for length in 1..stream.len() {
            let transcript = read(CLIENT, &stream[..length]);
            assert_eq!((transcript.messages, transcript.error), (vec![], Some(Error::Incomplete)));
        }
    }
}
