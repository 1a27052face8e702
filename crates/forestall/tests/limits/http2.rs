//! The limits of HTTP/2, tried with bare frames: a library would keep to what the edge asks of it.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;

use crate::http::{Gate, Origin};
use crate::page::row;
use crate::support::{Home, MIB, Server, assert_says, eventually, route, x};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const CANCEL: u32 = 8;

#[test]
fn head() {
    let most = row("Request head").number();
    let origin = Origin::measuring();
    let home = Home::new();
    let edge = home.proxy(&origin, "");
    let ask = |bytes| first_body(&edge, get(1, "/", &[("x".into(), x(bytes))]));

    assert_eq!(ask(16 * MIB), None);
    assert_says(&ask(most).unwrap(), "the headers exceed 128");
    assert_eq!(ask(most - 100).unwrap(), "target 1, body 0");
}

#[test]
fn the_largest_head_that_can_be_allowed_may_be_all_tiny_fields() {
    let origin = Origin::measuring();
    let home = Home::new();
    let to_origin = route(&format!("origin = '{}'", origin.url));
    let edge = home.configured(&format!("limits.header = '1MiB'\n{to_origin}"));
    let ask = |count| {
        let fields: Vec<_> = (0..count).map(|n| (format!("{n:x}"), String::new())).collect();
        first_body(&edge, get(1, "/", &fields))
    };

    // A map of headers holds 24,576 names, and the edge adds some of its own.
    for count in [50_000, 24_576, 24_574] {
        assert!(ask(count).is_none_or(|body| body.starts_with("431")), "{count}");
    }
    assert_eq!(ask(row("Request fields over HTTP/2").number()).unwrap(), "target 1, body 0");
}

#[test]
fn streams() {
    let most = row("Streams on a connection").number();
    let gate = Gate::default();
    let origin = held(&gate);
    let home = Home::new();
    let edge = home.proxy(&origin, "");
    let frames = (0..8 * most).flat_map(|n| get(2 * n + 1, &format!("/{n}"), &[])).collect();

    let mut refused = 0;
    let mut answered = 0;
    exchange(&edge, frames, |kind, stream, _| {
        refused += usize::from(kind == RESET && stream > 2 * most);
        answered += usize::from(kind == DATA);
        if refused == 7 * most {
            gate.open();
        }
        answered < most
    });
    assert_eq!((refused, answered, origin.requests()), (7 * most, most, most));
}

#[test]
fn cancelled_streams() {
    let most = row("Cancelled streams").number();
    let gate = Gate::default();
    let origin = held(&gate);
    let home = Home::new();
    let others = "[[site.route]]\npath = '/now'\nrespond = 'now'";
    let edge = home.configured(&route(&format!("origin = '{}'\n{others}", origin.url)));
    let after = |count: usize| {
        let cancelled = |id| [get(id, "/", &[]), frame(RESET, 0, id, &CANCEL.to_be_bytes())];
        let frames = (0..count).flat_map(|n| cancelled(2 * n + 1).concat());
        first_body(&edge, frames.chain(get(2 * count + 1, "/now", &[])).collect())
    };

    assert_eq!(after(50 * most), None);
    eventually("it is counted", || edge.metric("limit_refusals_total{limit=\"resets\"}") > 0);
    assert_eq!(after(most - 10).unwrap(), "now");
    gate.open();
}

fn held(gate: &Gate) -> Origin {
    let gate = gate.clone();
    Origin::new(move |received| {
        gate.wait();
        received.reply("", "at last")
    })
}

/// `None` if the edge closes the connection, or ends the first stream, without one.
fn first_body(edge: &Server, frames: Vec<u8>) -> Option<String> {
    let mut body = None;
    let is_alone = frames[4] & END_HEADERS == 0;
    exchange(edge, frames, |kind, _, payload| {
        body =
            if kind == DATA { Some(String::from_utf8_lossy(payload).into_owned()) } else { None };
        body.is_none() && !(is_alone && kind == RESET)
    });
    body
}

/// Sends `frames`, and shows `goes_on` each frame's kind, stream and payload until the end.
fn exchange(edge: &Server, frames: Vec<u8>, mut goes_on: impl FnMut(u8, usize, &[u8]) -> bool) {
    let mut input = edge.connect().0;
    let stream = input.get_ref().try_clone().unwrap();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let all = [preface, frame(SETTINGS, 0, 0, &[]), frames].concat();
    let mut next = || {
        let mut head = [0; 9];
        input.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        input.read_exact(&mut payload)?;
        let id = u32::from_be_bytes([head[5], head[6], head[7], head[8]]);
        // An answer with no body ends its stream as a reset does.
        let kind = if head[3] == HEADERS && head[4] & END_STREAM != 0 { RESET } else { head[3] };
        std::io::Result::Ok(goes_on(kind, id as usize, &payload))
    };
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&all));
        let end = std::iter::repeat_with(&mut next).find(|it| !matches!(it, Ok(true))).unwrap();
        let _ = stream.shutdown(Shutdown::Both);
        assert!(
            !end.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
            "it hangs"
        );
    });
}

fn get(stream: usize, path: &str, fields: &[(String, String)]) -> Vec<u8> {
    let pseudo = [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", path)];
    let mut block = Vec::new();
    for (name, value) in pseudo.into_iter().chain(fields.iter().map(|(n, v)| (&**n, &**v))) {
        block.push(0);
        [name, value].into_iter().for_each(|text| literal(text, &mut block));
    }
    let last = (block.len() - 1) / 16_384;
    let part = |(at, payload)| {
        let (kind, flags) = if at == 0 { (HEADERS, END_STREAM) } else { (CONTINUATION, 0) };
        frame(kind, flags | if at == last { END_HEADERS } else { 0 }, stream, payload)
    };
    block.chunks(16_384).enumerate().map(part).collect::<Vec<_>>().concat()
}

/// RFC 7541 §5.2, without Huffman's code.
fn literal(text: &str, block: &mut Vec<u8>) {
    block.push(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.push(rest as u8 | 128);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
    block.extend_from_slice(text.as_bytes());
}

fn frame(kind: u8, flags: u8, stream: usize, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    let stream = (stream as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream, payload].concat()
}
