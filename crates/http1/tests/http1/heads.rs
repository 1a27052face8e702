//! Header fields (§5), status lines (§4), and the limits on a head.

use forestall_http1::{Error, FIELDS_MAX, HeadParser};
use http::Version;

use crate::differential::message::Side::{self, Server};
use crate::differential::ours;
use crate::support::{CLIENT, accepted, lines, post, refused, response};

/// A request and a response with these lines, and no body.
fn both(lines: &str) -> [(Side<'static>, String); 2] {
    [(Server, post(lines, "")), (CLIENT, response(304, lines, ""))]
}

#[test]
fn fields_keep_their_order_their_case_and_their_repeats() {
    let sent = ["x-b: 1", "HOST: a", "X-a: 2", "X-B: 3", "eTaG: \"Ab\""];
    for (side, stream) in both(&sent.join("\r\n")) {
        assert_eq!(lines(&accepted(side, &stream).fields), sent);
    }
}

#[test]
fn spaces_around_a_value_are_dropped_and_those_inside_stay() {
    for (side, stream) in both("A:1\r\nB: \t2 \t 3\t \r\nC:\r\nD:  ") {
        assert_eq!(lines(&accepted(side, &stream).fields), ["A: 1", "B: 2 \t 3", "C: ", "D: "]);
    }
}

#[test]
fn a_value_may_have_any_byte_but_a_control_character() {
    for byte in 0..=255 {
        let line = format!("A: b{}c", char::from(byte));
        for (side, stream) in both(&line) {
            if byte.is_ascii_control() && byte != b'\t' {
                assert_eq!(refused(side, &stream), Error::Field, "{line:?}");
            } else {
                assert_eq!(lines(&accepted(side, &stream).fields), [line.as_str()]);
            }
        }
    }
}

#[test]
fn a_line_that_does_not_start_with_a_name_and_a_colon_is_refused() {
    for line in ["A", ": b", " A: b", "A B: c", "A\0: b", "\u{e9}: b", "\"A\": b", "\rA: b"] {
        for (side, stream) in both(line) {
            assert_eq!(refused(side, &stream), Error::Field, "{line:?}");
        }
    }
}

#[test]
fn a_space_before_the_colon_is_refused_in_a_request_and_removed_from_a_response() {
    let line = "A \t: b";
    assert_eq!(refused(Server, &post(line, "")), Error::Field);
    assert_eq!(lines(&accepted(CLIENT, &response(304, line, "")).fields), ["A: b"]);
}

#[test]
fn a_folded_line_is_refused_in_a_request_and_unfolded_in_a_response() {
    let folded = "A: b \r\n\t c\n d\r\nE:\r\n f\r\nG: h\r\n ";
    assert_eq!(refused(Server, &post(folded, "")), Error::Field);
    let response = accepted(CLIENT, &response(304, folded, ""));
    assert_eq!(lines(&response.fields), ["A: b c d", "E: f", "G: h"]);
}

#[test]
fn any_line_of_a_head_may_end_in_a_bare_lf() {
    for (side, first) in [(Server, "GET / HTTP/1.1"), (CLIENT, "HTTP/1.1 304 Not Modified")] {
        for bare in 0..16 {
            let end = |line: u8| if bare & (1 << line) == 0 { "\r\n" } else { "\n" };
            let stream = format!("{first}{}A: b{}C:{}{}", end(0), end(1), end(2), end(3));
            assert_eq!(lines(&accepted(side, &stream).fields), ["A: b", "C: "]);
        }
    }
}

#[test]
fn a_head_may_have_a_thousand_fields() {
    for count in [31, 32, 33, 1000] {
        let sent: Vec<_> = (0..count).map(|number| format!("X-{number}: {number}")).collect();
        for (side, stream) in both(&sent.join("\r\n")) {
            let twice = stream.repeat(2);
            for piece_bytes in [1, 1460, twice.len()] {
                let pieces: Vec<_> = twice.as_bytes().chunks(piece_bytes).collect();
                let messages = ours::read(side, &pieces).messages;
                assert_eq!(messages.len(), 2);
                assert!(messages.iter().all(|message| lines(&message.fields) == sent));
            }
        }
    }
}

#[test]
fn a_flood_of_empty_fields_is_refused() {
    for (count, error) in [(FIELDS_MAX, None), (FIELDS_MAX + 1, Some(Error::HeadTooLarge))] {
        for (side, stream) in both(&vec!["a:"; count].join("\r\n")) {
            let stream = format!("\r\n\r\n{stream}");
            assert_eq!(ours::read(side, &[stream.as_bytes()]).error, error, "{count}");
        }
    }
}

#[test]
fn a_head_may_fill_its_limit_and_what_follows_it_does_not_count() {
    let request = post("A: b", "").len();
    let stream = post("A: b", "more");
    let parse = |limit| HeadParser::new(limit).request(stream.as_bytes());
    assert_eq!(parse(request).unwrap().unwrap().length, request);
    assert_eq!(parse(request - 1).unwrap_err().status(), 431);

    let head = response(200, "A: b", "").len();
    let stream = response(200, "A: b", "more");
    let parse = |limit| HeadParser::new(limit).response(stream.as_bytes());
    assert_eq!(parse(head).unwrap().unwrap().length, head);
    assert_eq!(parse(head - 1).unwrap_err(), Error::HeadTooLarge);
}

#[test]
fn a_head_that_trickles_in_forever_is_refused_at_the_limit() {
    for (side, stream) in both(&format!("A: {}", "b".repeat(ours::HEAD_BYTES_MAX))) {
        let pieces: Vec<_> = stream.as_bytes()[..ours::HEAD_BYTES_MAX].chunks(1).collect();
        assert_eq!(ours::read(side, &pieces).error, Some(Error::HeadTooLarge));
    }
}

#[test]
fn a_name_of_more_than_64_kib_is_refused_whatever_the_limit() {
    let name = "a".repeat(1 << 16);
    let parser = || HeadParser::new(1 << 20);
    let request = post(&format!("{name}: b"), "");
    assert_eq!(parser().request(request.as_bytes()).unwrap_err(), Error::HeadTooLarge);
    for colon in [":", " :"] {
        let response = response(200, &format!("{name}{colon} b"), "");
        assert_eq!(parser().response(response.as_bytes()).unwrap_err(), Error::HeadTooLarge);
    }
}

#[test]
fn a_status_line_needs_no_reason_and_may_have_any_three_digits() {
    for (line, version, status) in [
        ("HTTP/1.1 200", Version::HTTP_11, 200),
        ("HTTP/1.1 404 ", Version::HTTP_11, 404),
        ("\r\nHTTP/1.0 999 Tr\u{e8}s  bien", Version::HTTP_10, 999),
    ] {
        let response = accepted(CLIENT, &format!("{line}\r\nContent-Length: 0\r\n\r\n"));
        assert_eq!((response.version, response.status.unwrap().as_u16()), (version, status));
    }
}

#[test]
fn anything_else_is_no_status_line() {
    for line in [
        "HTTP/1.1",
        "HTTP/1.1 20",
        "HTTP/1.1 2000",
        "HTTP/1.1 099",
        "HTTP/1.1  200",
        "HTTP/2.0 200",
        "HTTP/1.1 200OK",
        "HTTP/1.1 200 O\0K",
        "ICY 200 OK",
        "<html>",
    ] {
        assert_eq!(refused(CLIENT, &format!("{line}\r\n\r\n")), Error::StatusLine, "{line}");
    }
}
