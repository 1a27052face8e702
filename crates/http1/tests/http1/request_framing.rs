//! Where a request's body ends (§6.3), and the shapes in which requests are smuggled (§11.2).

use forestall_http1::Error;

use crate::differential::message::Side::Server;
use crate::support::{GET, accepted, in_http_10, post, read, refused};

const CHUNKS: &str = "3\r\nabc\r\n0\r\n\r\n";

#[test]
fn a_request_with_neither_field_has_no_body() {
    assert_eq!(accepted(Server, &post("Host: a", "")).body, "");
}

#[test]
fn a_length_frames_a_body_whatever_the_method_and_the_version() {
    for line in ["POST / HTTP/1.1", "GET / HTTP/1.1", "HEAD / HTTP/1.1", "POST / HTTP/1.0"] {
        let request = format!("{line}\r\ncontent-LENGTH: 3\r\n\r\nabc");
        assert_eq!(accepted(Server, &request).body, "abc");
    }
}

#[test]
fn a_body_that_looks_like_a_request_stays_a_body() {
    let length = GET.len();
    assert_eq!(accepted(Server, &post(&format!("Content-Length: {length}"), GET)).body, GET);
    let chunks = format!("{length:x}\r\n{GET}\r\n0\r\n\r\n");
    assert_eq!(accepted(Server, &post("Transfer-Encoding: chunked", &chunks)).body, GET);
}

#[test]
fn a_length_may_have_leading_zeros_and_be_repeated() {
    for value in ["003", "3, 3", "3,03", "3\r\nContent-Length: 3", "\t3 "] {
        assert_eq!(accepted(Server, &post(&format!("Content-Length: {value}"), "abc")).body, "abc");
    }
}

#[test]
fn a_length_that_is_not_one_whole_number_is_refused() {
    for value in [
        "",
        "+3",
        "-3",
        "-0",
        "0x3",
        "3.0",
        "3e0",
        "3 3",
        "3;a",
        "\"3\"",
        "3,",
        ",3",
        "3, 4",
        "\u{b3}",
        "3\u{a0}",
        "3\r\nContent-Length: 0",
        "0\r\nContent-Length: 3",
        "3\r\nContent-Length:",
        "9223372036854775808",
        "18446744073709551619",
    ] {
        let request = post(&format!("Content-Length: {value}"), "abc");
        assert_eq!(refused(Server, &request), Error::ContentLength, "{value:?}");
    }
}

#[test]
fn chunked_is_recognised_in_any_case() {
    for line in ["Transfer-Encoding: chunked", "transfer-encoding:\tCHUNKED "] {
        assert_eq!(accepted(Server, &post(line, CHUNKS)).body, "abc");
    }
}

#[test]
fn a_length_beside_a_coding_is_refused_in_either_order() {
    for length in ["0", "3", "13", "x", ""] {
        for coding in ["chunked", "identity", ""] {
            let length = format!("Content-Length: {length}");
            let coding = format!("Transfer-Encoding: {coding}");
            for lines in [format!("{length}\r\n{coding}"), format!("{coding}\n{length}")] {
                assert_eq!(refused(Server, &post(&lines, CHUNKS)), Error::LengthAndEncoding);
            }
        }
    }
}

#[test]
fn codings_that_do_not_end_in_a_plain_chunked_get_a_400() {
    for value in [
        "",
        "identity",
        "gzip",
        "xchunked",
        "chunked x",
        "chunked,",
        "chunked, identity",
        "chunked;a=b",
        "\"chunked\"",
        "\u{a0}chunked",
        "chunked\r\nTransfer-Encoding: identity",
        "chunked\r\nTransfer-Encoding:",
    ] {
        let refusal = refused(Server, &post(&format!("Transfer-Encoding: {value}"), CHUNKS));
        assert_eq!(
            (refusal, refusal.status().as_u16()),
            (Error::TransferEncoding, 400),
            "{value:?}"
        );
    }
}

#[test]
fn anything_before_chunked_gets_a_501() {
    for before in ["gzip, ", "identity, ", "chunked, ", ",", "chunked\r\nTransfer-Encoding: "] {
        let request = post(&format!("Transfer-Encoding: {before}chunked"), CHUNKS);
        assert_eq!(refused(Server, &request).status(), 501, "{before:?}");
    }
}

#[test]
fn http_1_0_has_no_chunks() {
    let request = in_http_10(&post("Connection: keep-alive\r\nTransfer-Encoding: chunked", CHUNKS));
    assert_eq!(refused(Server, &request), Error::TransferEncoding);
}

#[test]
fn a_framing_field_in_disguise_is_refused() {
    for (name, value) in [("Transfer-Encoding", "chunked"), ("Content-Length", "13")] {
        for lines in [
            format!("{name} : {value}"),
            format!("{name}\t: {value}"),
            format!("{name}\0: {value}"),
            format!("{name}\r\n : {value}"),
            format!(" {name}: {value}"),
            format!("{name}:\r\n {value}"),
            format!("{name}:\x0b{value}"),
            format!("{name}: {value}\x0c"),
            format!("A: b\r\n {name}: {value}"),
            format!("A: b\r{name}: {value}"),
            format!("A: b\r\n\r{name}: {value}"),
            format!("A: b\r\n \r\n{name}: {value}"),
            format!("{}: {value}", name.replace('-', "\r")),
        ] {
            assert_eq!(refused(Server, &post(&lines, CHUNKS)), Error::Field, "{lines:?}");
        }
    }
}

#[test]
fn a_name_that_only_resembles_a_framing_field_frames_nothing() {
    for line in ["Content_Length: 3", "Transfer_Encoding: chunked", "X-Content-Length: 3"] {
        assert_eq!(accepted(Server, &post(line, "")).body, "");
    }
}

#[test]
fn naming_the_length_in_connection_does_not_hide_it() {
    let request = post("Connection: content-length\r\nContent-Length: 3", "abc");
    assert_eq!(accepted(Server, &request).body, "abc");
}

#[test]
fn pipelined_requests_each_get_their_own_body() {
    let with_length = post("Content-Length: 2", "ab");
    let chunked = post("Transfer-Encoding: chunked", CHUNKS);
    let transcript =
        read(Server, &format!("{with_length}\r\n{chunked}{GET}{chunked}{with_length}"));
    let bodies: Vec<_> = transcript.messages.iter().map(|request| &request.body).collect();
    assert_eq!(bodies, ["ab", "abc", "", "abc", "ab"]);
}

#[test]
fn a_request_cut_short_anywhere_is_never_taken_for_whole() {
    let chunked = post("Transfer-Encoding: chunked", "1;a\r\nb\r\n0\r\nC: d\r\n\r\n");
    for request in [post("Content-Length: 3", "abc"), chunked] {
        for length in 1..request.len() {
            let transcript = read(Server, &request[..length]);
            assert_eq!((transcript.messages, transcript.error), (vec![], Some(Error::Incomplete)));
        }
    }
}
