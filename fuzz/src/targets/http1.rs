//! A connection's pipelined HTTP/1 messages, read by us and by hyper. Each part of an input arrives
//! in a read of its own. Before responses comes one more part, with a letter for each request's
//! method: `H` for `HEAD`, `C` for `CONNECT`, and any other for `GET`.
//!
//! The module below says what must hold.

#[path = "../../../crates/http1/tests/http1/differential/mod.rs"]
mod differential;

use differential::message::Side;
use http::Method;

use super::{Check, Target};
use crate::input::{join, split};

const SOURCES: &[&str] = &["http1/src", "http1/tests/http1/against_hyper.rs"];

pub(super) const REQUESTS: Target =
    Target { name: "http1-requests", sources: SOURCES, seeds: request_seeds, start: start_server };

pub(super) const RESPONSES: Target = Target {
    name: "http1-responses",
    sources: SOURCES,
    seeds: response_seeds,
    start: start_client,
};

const CHUNKS: &str =
    "3;a=\"b\\\"\" ; c\r\nabc\r\n0A \r\n0123456789\r\n0\r\nX-Sum: 1\r\nHost: b\r\n\r\n";

fn request_seeds() -> Vec<Vec<u8>> {
    let get = "GET /a?b HTTP/1.1\r\nHost: a\r\n\r\n";
    let many_fields = "a: b\r\n".repeat(33);
    vec![
        join([get, get]),
        join(["POST / HTTP/1.1\r\nTransfer-Enc", "oding: chunked\r\n\r\n", CHUNKS, get]),
        join([
            "PUT / HTTP/1.1\r\nContent-Length: 3\r\nExpect: 100-continue\r\n\r\na",
            "bc\r\n",
            get,
        ]),
        join(["POST / HTTP/1.1\r\nContent-Length: 1, 1\r\ncontent-length:01\r\n\r\na", get]),
        join([
            "POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        ]),
        join(["POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"]),
        join(["\r\n\nHEAD http://a:80?b#c HTTP/1.0\nConnection: Keep-Alive, te \nA:\n\n", get]),
        join(["OPTIONS * HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade, close\r\n\r\n", get]),
        join(["CONNECT a:443 HTTP/1.1\r\n\r\n"]),
        join(["GET /\"é\" HTTP/1.1\r\n", &many_fields, "\r\n", get]),
    ]
}

fn response_seeds() -> Vec<Vec<u8>> {
    let ok = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";
    let many_fields = "a: b\r\n".repeat(33);
    vec![
        join(["G", ok, ok]),
        join(["G", chunked, "\r\n", CHUNKS, ok]),
        join(["G", chunked, "Content-Length: 5\r\n\r\n0\r\n\r\n", ok]),
        join(["HH", chunked, "\r\nHTTP/1.1 200\r\nContent-Length: 5, 5\r\n\r\n", ok]),
        join([
            "G",
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n",
            ok,
        ]),
        join([
            "G",
            "HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\nHTTP/1.1 204 \nContent-Length: 0\n\n",
            ok,
        ]),
        join([
            "G",
            "\r\nHTTP/1.0 404 No\r\nConnection: keep-alive\r\nContent-Length : 1\r\n\r\na",
            ok,
        ]),
        join(["G", "HTTP/1.1 200 OK\r\nA: b\r\n\tc \r\nConnection: close\r\n\r\nto the", " end"]),
        join(["G", "HTTP/1.1 200 OK\r\nTransfer-Encoding: identity, gzip\r\n\r\nabc"]),
        join(["G", "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\nabc"]),
        join(["C", ok]),
        join(["G", chunked, &many_fields, "\r\n0\r\n\r\n"]),
    ]
}

fn start_server() -> Check {
    Box::new(|input| {
        differential::check(Side::Server, &split(input).collect::<Vec<_>>());
    })
}

fn start_client() -> Check {
    let method = |letter: &u8| match letter {
        b'H' => Method::HEAD,
        b'C' => Method::CONNECT,
        _ => Method::GET,
    };
    Box::new(move |input| {
        let mut parts = split(input);
        let methods: Vec<_> = parts.next().unwrap_or_default().iter().map(method).collect();
        differential::check(Side::Client(&methods), &parts.collect::<Vec<_>>());
    })
}
