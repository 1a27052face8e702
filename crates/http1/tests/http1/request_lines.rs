//! Methods, targets and versions (§3).

use forestall_http1::{Error, HeadParser, split_target};
use http::Version;

use crate::differential::message::Side::Server;
use crate::support::{GET, accepted, refused};

fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\n\r\n")
}

#[test]
fn any_token_is_a_method_and_keeps_its_case() {
    for method in ["GET", "get", "GETS", "PURGE", "M-SEARCH", "!#$%&'*+-.^_`|~", &"A".repeat(64)] {
        assert_eq!(accepted(Server, &format!("{method} / HTTP/1.1\r\n\r\n")).method, method);
    }
}

#[test]
fn a_method_that_is_no_token_is_refused() {
    for method in ["", "G(T", "G\u{c9}T", "GET\t", "\0GET", "\rGET", &"A".repeat(65)] {
        assert_eq!(refused(Server, &format!("{method} / HTTP/1.1\r\n\r\n")), Error::RequestLine);
    }
}

#[test]
fn a_tls_handshake_is_refused_without_waiting_for_a_line_end() {
    let refusal = HeadParser::new(1024).request(b"\x16\x03\x01\x02\x00").unwrap_err();
    assert_eq!(refusal, Error::RequestLine);
}

/// nginx 1.22 takes and refuses the same bytes.
#[test]
fn a_target_may_have_any_byte_but_a_space_or_a_control_character() {
    for byte in 0..=255 {
        let target = format!("/a{0}?b{0}c", char::from(byte));
        match byte {
            b'\r' | b'\n' => assert_eq!(refused(Server, &get(&target)), Error::RequestLine),
            ..=b' ' | 0x7f => assert_eq!(refused(Server, &get(&target)), Error::TargetByte),
            b'#' => assert_eq!(accepted(Server, &get(&target)).path, "/a"),
            _ => assert_eq!(accepted(Server, &get(&target)).path, target),
        }
    }
}

#[test]
fn a_target_is_neither_decoded_nor_normalised() {
    for target in ["//a//b", "/a/../b", "/%2e%2E/%zz%", "/?", "/http://a/b", "*"] {
        let request = accepted(Server, &get(target));
        assert_eq!((request.authority, request.path.as_str()), (None, target));
    }
}

#[test]
fn an_absolute_target_is_split_into_its_authority_and_its_path() {
    for (target, authority, path) in [
        ("http://a.test/b?c", "a.test", "/b?c"),
        ("HTTPS://A.test:8443/", "A.test:8443", "/"),
        ("http://[::1]:80", "[::1]:80", ""),
        ("http://a.test?b/c", "a.test", "?b/c"),
        ("http://a.test#@b.test/", "a.test", ""),
    ] {
        let expected = (Some(authority.as_bytes()), path.as_bytes());
        assert_eq!(split_target(target.as_bytes()), Ok(expected), "{target}");
    }
}

#[test]
fn a_target_that_is_neither_a_path_nor_an_http_url_is_refused() {
    for target in
        ["a", "a.test:443", "?a", "#a", "**", "ftp://a/", "http:/a", "http://", "http:///a"]
    {
        assert_eq!(refused(Server, &get(target)), Error::TargetForm, "{target}");
    }
}

#[test]
fn versions_other_than_1_0_and_1_1_get_a_505() {
    assert_eq!(accepted(Server, "GET / HTTP/1.1\r\n\r\n").version, Version::HTTP_11);
    assert_eq!(accepted(Server, "GET / HTTP/1.0\r\n\r\n").version, Version::HTTP_10);
    for line in ["GET / HTTP/0.9", "GET / HTTP/1.2", "PRI * HTTP/2.0"] {
        assert_eq!(refused(Server, &format!("{line}\r\n\r\n")).status(), 505, "{line}");
    }
}

#[test]
fn a_line_must_have_three_parts_with_one_space_between_them() {
    for line in [
        "GET",
        "GET /",
        "GET / ",
        "GET  / HTTP/1.1",
        "GET /  HTTP/1.1",
        " GET / HTTP/1.1",
        "GET /\tHTTP/1.1",
        "GET / HTTP/1.1 ",
        "GET / HTTP/1.1\r",
        "GET / http/1.1",
        "GET / HTTP/1.10",
        "GET / HTTP/01.1",
        "GET / HTTP/1",
        "GET / HTTP/1.1\rHost: a",
    ] {
        assert_eq!(refused(Server, &format!("{line}\r\n\r\n")).status(), 400, "{line}");
    }
}

#[test]
fn up_to_eight_empty_lines_may_come_before_a_request() {
    for empty_line in ["\r\n", "\n"] {
        assert_eq!(accepted(Server, &(empty_line.repeat(8) + GET)).path, "/next");
        assert_eq!(refused(Server, &(empty_line.repeat(9) + GET)), Error::RequestLine);
    }
}

#[test]
fn a_first_line_past_the_limit_gets_a_414_even_after_an_empty_line() {
    for before in ["", "\r\n"] {
        let request = format!("{before}{}", get(&"/".repeat(100)));
        let refusal = HeadParser::new(100).request(request.as_bytes()).unwrap_err();
        assert_eq!(refusal.status(), 414);
    }
}
