//! Whether another message may follow on a connection (§9.3).

use crate::differential::message::Side::Server;
use crate::support::{CLIENT, accepted, in_http_10, post, response};

/// Whether the connection stays open in HTTP/1.1, and in HTTP/1.0. Both sides must agree.
#[track_caller]
fn stays_open(lines: &str) -> [bool; 2] {
    let by_version = |side, message: String| {
        [accepted(side, &message).keep_alive, accepted(side, &in_http_10(&message)).keep_alive]
    };
    let after_request = by_version(Server, post(lines, ""));
    assert_eq!(by_version(CLIENT, response(304, lines, "")), after_request);
    after_request
}

#[test]
fn http_1_1_stays_open_and_http_1_0_closes() {
    for line in
        ["A: b", "Connection:", "Connection: closed, keep-alive-x", "Proxy-Connection: close"]
    {
        assert_eq!(stays_open(line), [true, false], "{line}");
    }
}

#[test]
fn http_1_0_stays_open_if_it_asks_to() {
    for value in ["keep-alive", "Keep-Alive", "TE,\tkeep-alive", "TE\r\nConnection: keep-alive"] {
        assert_eq!(stays_open(&format!("Connection: {value}")), [true, true], "{value}");
    }
}

#[test]
fn close_wins_wherever_it_stands() {
    for value in [
        "close",
        "CLOSE",
        "keep-alive, close",
        ",close , keep-alive",
        "keep-alive\r\nConnection: close",
        "close\r\nConnection: keep-alive",
    ] {
        assert_eq!(stays_open(&format!("Connection: {value}")), [false, false], "{value}");
    }
}

#[test]
fn quotes_do_not_hide_close() {
    assert_eq!(stays_open("Connection: \"a, close, b\""), [false, false]);
}
