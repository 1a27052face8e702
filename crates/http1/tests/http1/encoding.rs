//! The bytes that we write. `against_hyper.rs` also has hyper read them.

use forestall_http1::{
    CRLF, Encoded, Framing, HeadParser, Headers, Recipient, encode_chunk_size, encode_interim,
    encode_last_chunk, encode_request, encode_response,
};
use http::{Method, StatusCode, Version};

use crate::differential::message::text;

const GET: Recipient = Recipient { version: Version::HTTP_11, is_head: false, keep_alive: true };
const HEAD: Recipient = Recipient { is_head: true, ..GET };
const GET_10: Recipient = Recipient { version: Version::HTTP_10, ..GET };

/// Framing fields that do not describe the body that will be sent.
const WRONG_FRAMING: &str = "content-length: 9\r\nTransfer-Encoding: gzip\r\nContent-Length: 8\r\n";

fn parsed(lines: &str) -> Headers {
    let head = format!("HTTP/1.1 200 OK\r\n{lines}\r\n");
    HeadParser::new(1024).response(head.as_bytes()).unwrap().unwrap().headers
}

fn request(method: &Method, target: &str, lines: &str, length: Option<u64>) -> (String, Framing) {
    let mut output = Vec::new();
    let framing =
        encode_request(&mut output, method, target.as_bytes(), &mut parsed(lines), length);
    (text(&output), framing)
}

fn response(status: u16, lines: &str, length: Option<u64>, to: Recipient) -> (String, Encoded) {
    let mut output = Vec::new();
    let status = StatusCode::from_u16(status).unwrap();
    let encoded = encode_response(&mut output, status, &mut parsed(lines), length, to);
    (text(&output), encoded)
}

#[test]
fn a_request_has_one_host_which_comes_first_and_other_fields_as_they_were_spelled() {
    let (head, _) =
        request(&Method::GET, "/a?\"", "x-A: 1\r\nhOST: a\r\nHost: b\r\nB:2\r\n", Some(0));
    assert_eq!(head, "GET /a?\" HTTP/1.1\r\nhOST: a\r\nx-A: 1\r\nB:2\r\n\r\n");
}

#[test]
fn a_request_is_framed_by_its_body_and_not_by_its_fields() {
    for (method, length, line, framing) in [
        (Method::POST, Some(3), "content-length: 3\r\n", Framing::Length(3)),
        (Method::POST, Some(0), "content-length: 0\r\n", Framing::Length(0)),
        (Method::POST, None, "transfer-encoding: chunked\r\n", Framing::Chunked),
        (Method::GET, Some(3), "content-length: 3\r\n", Framing::Length(3)),
        (Method::GET, Some(0), "", Framing::Length(0)),
    ] {
        let expected = format!("{method} / HTTP/1.1\r\n{line}\r\n");
        assert_eq!(request(&method, "/", WRONG_FRAMING, length), (expected, framing));
    }
}

#[test]
fn no_target_can_end_its_line() {
    let (head, _) = request(&Method::GET, "/a HTTP/1.1\r\nB:\x7f\0%20", "", Some(0));
    assert_eq!(head, "GET /a%20HTTP/1.1%0D%0AB:%7F%00%20 HTTP/1.1\r\n\r\n");
}

#[test]
fn a_response_is_framed_by_its_body_and_not_by_its_fields() {
    let (head, encoded) = response(200, WRONG_FRAMING, Some(3), GET);
    assert_eq!(head, "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n");
    assert_eq!(encoded, Encoded { framing: Framing::Length(3), keep_alive: true });

    let (head, encoded) = response(404, WRONG_FRAMING, None, GET);
    assert_eq!(head, "HTTP/1.1 404 Not Found\r\ntransfer-encoding: chunked\r\n\r\n");
    assert_eq!(encoded, Encoded { framing: Framing::Chunked, keep_alive: true });
}

#[test]
fn an_http_1_0_client_stays_connected_only_if_the_length_is_known() {
    let (head, encoded) = response(200, "", Some(3), GET_10);
    assert_eq!(head, "HTTP/1.0 200 OK\r\ncontent-length: 3\r\nconnection: keep-alive\r\n\r\n");
    assert!(encoded.keep_alive);

    let (head, encoded) = response(200, WRONG_FRAMING, None, GET_10);
    assert_eq!(head, "HTTP/1.0 200 OK\r\nconnection: close\r\n\r\n");
    assert_eq!(encoded, Encoded { framing: Framing::UntilClose, keep_alive: false });
}

#[test]
fn connection_says_what_we_will_do_and_not_what_the_origin_did() {
    let closing = Recipient { keep_alive: false, ..GET };
    let (head, _) = response(204, "Connection: keep-alive\r\n", None, closing);
    assert_eq!(head, "HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
    let (head, _) = response(204, "Connection: close\r\n", None, GET);
    assert_eq!(head, "HTTP/1.1 204 No Content\r\n\r\n");
}

#[test]
fn a_304_and_a_response_to_head_keep_their_length_and_send_no_body() {
    for (status, recipient) in [(304, GET), (200, HEAD)] {
        for length in [None, Some(0), Some(3)] {
            let lines = "Content-Length: 9\r\nTransfer-Encoding: chunked\r\n";
            let (head, encoded) = response(status, lines, length, recipient);
            assert_eq!(head.split_once("\r\n").unwrap().1, "Content-Length: 9\r\n\r\n");
            assert_eq!(encoded, Encoded { framing: Framing::Length(0), keep_alive: true });
        }
    }
}

#[test]
fn a_204_and_a_1xx_have_no_framing_fields() {
    assert_eq!(response(204, WRONG_FRAMING, Some(3), GET).0, "HTTP/1.1 204 No Content\r\n\r\n");

    let (head, _) = response(101, &format!("Upgrade: a\r\n{WRONG_FRAMING}"), None, GET);
    assert_eq!(
        head,
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: a\r\nconnection: upgrade\r\n\r\n"
    );

    let mut output = Vec::new();
    encode_interim(&mut output, StatusCode::CONTINUE, &parsed(&format!("{WRONG_FRAMING}a: b\r\n")));
    assert_eq!(text(&output), "HTTP/1.1 100 Continue\r\na: b\r\n\r\n");
}

#[test]
fn a_status_without_a_known_reason_keeps_the_space_before_it() {
    assert_eq!(response(599, "", Some(0), GET).0, "HTTP/1.1 599 \r\ncontent-length: 0\r\n\r\n");
}

#[test]
fn lines_that_came_in_untidy_go_out_with_crlf() {
    let (head, _) = response(304, "A: 1\nB: 2 \r\nC: 3\r\nD:\n", None, GET);
    assert_eq!(head, "HTTP/1.1 304 Not Modified\r\nA: 1\r\nB: 2\r\nC: 3\r\nD: \r\n\r\n");
    let (head, _) = response(304, "A : 1\r\n 2\r\n", None, GET);
    assert_eq!(head, "HTTP/1.1 304 Not Modified\r\nA: 1 2\r\n\r\n");
}

#[test]
fn chunks_have_hexadecimal_sizes_and_trailers_have_no_framing_fields() {
    let mut output = Vec::new();
    encode_chunk_size(&mut output, 26);
    output.extend_from_slice(b"abcdefghijklmnopqrstuvwxyz");
    output.extend_from_slice(CRLF);
    encode_last_chunk(&mut output, &parsed(&format!("X-Sum: 1\r\n{WRONG_FRAMING}")));
    assert_eq!(text(&output), "1a\r\nabcdefghijklmnopqrstuvwxyz\r\n0\r\nX-Sum: 1\r\n\r\n");
}
