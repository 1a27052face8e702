//! What origins may send, and what is tried again when they fail.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::http::{AllX, FRESH, Gate, Origin, request};
use crate::page::row;
use crate::support::{
    HUGE, Home, MEMORY, MIB, Server, copy_large, eventually, many, repeated, route, x,
};

#[test]
fn head() {
    let most = row("Response head").number();
    let home = Home::new();
    let origin = Origin::new(|received| {
        received.send(&format!("HTTP/1.1 200 OK\r\n{FRESH}content-length: 2\r\nx: "))?;
        copy_large(repeated("y", received.number()), received.stream)?;
        received.send("\r\n\r\nok")
    });
    let edge = home.proxy(&origin, "");

    assert_eq!(edge.get(&format!("/{HUGE}")).status, 502);
    let target = format!("/{}", most - 100);
    assert_eq!(edge.get(&target).field("x").len(), most - 100);
    eventually("it is stored", || edge.get(&target).is_hit());
}

#[test]
fn a_head_may_be_all_one_list() {
    let bytes = row("Response head").number() - 200;
    let home = Home::new();
    let origin = Origin::new(move |received| {
        let list = many(bytes / 6, |n| format!("a{n:04x},"));
        received.reply(&format!("{FRESH}{}: {list}\r\n", &received.target()[1..]), "ok")
    });
    let edge = home.proxy(&origin, "");
    for name in ["vary", "cache-control", "connection", "cdn-cache-control", "surrogate-control"] {
        (0..2).for_each(|_| assert_eq!(edge.get(&format!("/{name}")).ok(), "ok"));
    }
}

#[test]
fn fields() {
    let most = row("Response fields").number();
    let home = Home::new();
    let origin = Origin::new(|received| {
        received.reply(&many(received.number() - 1, |n| format!("x{n}: y\r\n")), "")
    });
    let edge = home.proxy(&origin, "");

    assert_eq!([50 * most, most + 1].map(|n| edge.get(&format!("/{n}")).status), [502, 502]);
    assert_eq!(edge.get(&format!("/{most}")).head.matches(": y\r\n").count(), most - 1);
}

#[test]
#[ignore = "downloads 5 GiB; `make test-limits` runs it"]
fn body() {
    row("Response body, plain or decoded").is("None");
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(x(MIB).as_bytes()).unwrap();
    let packed = member.finish().unwrap().repeat(4 * MEMORY / MIB);
    let origin = Origin::new(move |received| {
        if received.target() == "/plain" {
            return received.stream_x(FRESH, HUGE);
        }
        let fields = format!("{FRESH}content-type: text/plain\r\ncontent-encoding: gzip\r\n");
        let length = packed.len();
        received.send(&format!("HTTP/1.1 200 OK\r\n{fields}content-length: {length}\r\n\r\n"))?;
        { received.stream }.write_all(&packed)
    });
    let home = Home::new();
    let edge = home.proxy(&origin, "");

    assert_eq!(edge.connect().download("/plain"), HUGE);
    assert_eq!(edge.connect().download("/packed"), 4 * MEMORY);
}

#[test]
#[ignore = "fills the buffers of 200 sockets; `make test-limits` runs it"]
fn reading_ahead() {
    row("Reading ahead of a client").is("1.25 MiB, and 64 MiB");
    let origin = Origin::sized();
    let home = Home::new().with_memory(2 * MEMORY);
    let edge = home.configured(&route(&format!("origin = '{}'\ncache = false", origin.url)));
    let deaf = |bytes: usize| {
        let mut client = edge.connect();
        client.send(&request(&format!("GET /{bytes}"), ""));
        (client.head(), client)
    };

    let (response, mut client) = deaf(MIB);
    eventually("the origin is free", || edge.metric("origin_requests_active") == 0);
    assert_eq!(client.body(&response, AllX).unwrap(), MIB);

    // Twice as many as it takes to spend all that the worker may read ahead.
    let _crowd: Vec<_> = (0..100).map(|_| deaf(HUGE)).collect();
    assert_eq!(edge.connect().download(&format!("/{MEMORY}")), MEMORY);
}

#[test]
fn servers_tried() {
    let most = row("Servers that a request tries").number();
    let home = Home::new();
    for (servers, failures, status) in [(20, 20, 503), (20, most - 1, 200)] {
        let asked_so_far = Arc::new(std::sync::atomic::AtomicUsize::new(0));
        let server = |_| {
            let asked_so_far = Arc::clone(&asked_so_far);
            Origin::new(move |received| match asked_so_far.fetch_add(1, SeqCst) < failures {
                true => received.send(UNAVAILABLE),
                false => received.reply("", ""),
            })
        };
        let origins: Vec<_> = (0..servers).map(server).collect();
        assert_eq!(before(&home, &origins).get("/").status, status);
        assert_eq!(asked_so_far.load(SeqCst), most);
    }
}

#[test]
fn repeated_request() {
    let most = row("Body of a repeated request").number();
    let home = Home::new();
    let put = |bytes: usize| {
        let origins = failing_once(
            |received| received.send(UNAVAILABLE),
            |received| received.reply("", &received.body_bytes.to_string()),
        );
        let head = request("PUT /", &format!("Content-Length: {bytes}\r\n"));
        before(&home, &origins).connect().ask(&head, repeated("x", bytes))
    };
    assert_eq!(put(100 * most).status, 503);
    assert_eq!(put(most).ok(), most.to_string());
}

#[test]
fn broken_response() {
    let most = row("Broken response that is fetched again").number();
    let home = Home::new();
    let get = |bytes: usize| {
        let origins = failing_once(
            |received| {
                let bytes = received.number();
                received.send(&format!("HTTP/1.1 200 OK\r\ncontent-length: {bytes}\r\n\r\n"))?;
                received.send(&x(bytes - 1)).and(Err(io::Error::other("it breaks")))
            },
            |received| received.reply_with_x("", received.number()),
        );
        before(&home, &origins).get(&format!("/{bytes}"))
    };
    assert!(!get(50 * most).is_whole);
    assert!(get(most).ok() == x(most));
}

#[test]
#[ignore = "opens 2,000 connections; `make test-limits` runs it"]
fn idle_connections() {
    let most = row("Idle connections to a server").number();
    let home = Home::new();
    for count in [4 * most, most] {
        let gate = Gate::default();
        let held = gate.clone();
        let origin = Origin::new(move |received| {
            held.wait();
            received.reply("", "ok")
        });
        let edge = home.configured(&route(&format!("origin = '{}'\n{LONG_TIMEOUTS}", origin.url)));
        let mut clients: Vec<_> = (0..count).map(|_| edge.connect()).collect();
        for (n, client) in clients.iter_mut().enumerate() {
            client.send(&request(&format!("GET /{n}"), ""));
            eventually("it has arrived", || origin.requests() + 64 > n);
        }
        eventually("all have arrived", || origin.requests() == count);
        gate.open();
        clients.iter_mut().for_each(|client| assert_eq!(client.response().ok(), "ok"));
        eventually("just so many are kept", || origin.connections() == most);
    }
}

const UNAVAILABLE: &str = "HTTP/1.1 503 Unavailable\r\ncontent-length: 0\r\n\r\n";
const LONG_TIMEOUTS: &str = "connect_timeout = '3m'\nresponse_timeout = '3m'";

type Responder = fn(crate::http::OriginRequest<'_>) -> io::Result<()>;

/// Two servers, of which whichever is asked first fails.
fn failing_once(failure: Responder, success: Responder) -> [Origin; 2] {
    let has_failed = Arc::new(AtomicBool::new(false));
    [(); 2].map(|()| {
        let has_failed = Arc::clone(&has_failed);
        Origin::new(move |it| if has_failed.swap(true, SeqCst) { success(it) } else { failure(it) })
    })
}

fn before(home: &Home, origins: &[Origin]) -> Server {
    let urls: Vec<_> = origins.iter().map(|origin| &origin.url).collect();
    home.configured(&route(&format!("origin = {urls:?}")))
}
