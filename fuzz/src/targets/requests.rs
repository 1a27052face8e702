//! What a client, a balancer or another edge sends: a target and its fields, a PROXY header, a
//! `BAN`'s expression, a forwarded address, or a fleet's message. The first byte says which.
//!
//! `crates/edge/src/fuzzing.rs` and `crates/fleet/src/fuzzing.rs` say what must hold for each.

use forestall_edge::fuzzing;
use tokio::net::TcpListener;

use super::{Check, Target, runtime};
use crate::corpus;
use crate::input::{fields, join, parts};

pub(super) const TARGET: Target = Target {
    name: "requests",
    sources: &[
        "edge/src/downstream/proxy_protocol.rs",
        "fleet/src/message.rs",
        "edge/src/clean.rs",
        "edge/src/purge/tag_list.rs",
    ],
    seeds,
    start,
};

fn seeds() -> Vec<Vec<u8>> {
    let v2 = b"p\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x14\xc0\0\x02\x01\xc0\0\x02\x02\0\x01\0\x02\x20\0\x05\x01\0\0\0\0GET";
    vec![
        join([
            "ihttp://A.test:80?a",
            "host: [::1]:8\nconnection: x-a, te\nx-a: 1\ncookie: a\ncookie: b",
        ]),
        join(["i/a", "host: a.test\nexpect: 100-continue"]),
        b"pPROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\nGET".to_vec(),
        b"pPROXY TCP6 ::ffff:c000:201 2001:db8::1 1 2\r\n".to_vec(),
        v2.to_vec(),
        br"t((^|,)cat_1(,|$))|(\bnode:1\-a\b) .*".to_vec(),
        b"t[::ffff:192.0.2.1]:80".to_vec(),
        b"thttps://a.test/a/../b?c#d".to_vec(),
        [b"t", &corpus::read("spec/vectors/fleet/purge.json")[..]].concat(),
        br#"t{"version": 1, "tags": ["a b,c", " "]}"#.to_vec(),
        b"t1-1798200000000000000-42-1798227000123456789".to_vec(),
    ]
}

fn start() -> Check {
    let runtime = runtime();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    Box::new(move |input| match input.split_first() {
        Some((b'i', rest)) => {
            let [target, lines] = parts(rest);
            fuzzing::inbound(target, fields(lines));
        }
        Some((b'p', rest)) => runtime.block_on(fuzzing::proxy_header(&listener, rest)),
        Some((_, rest)) => {
            let text = &String::from_utf8_lossy(rest);
            fuzzing::forwarded_address(text);
            fuzzing::ban(text);
            forestall_fleet::fuzzing::message(text);
        }
        None => {}
    })
}
