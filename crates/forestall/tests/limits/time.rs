//! The default timeouts, all at once on the real clock. "Under" is half of each, so that a busy
//! machine does not turn it into "over"; "far over" is for ever.

use std::io::{self, Read};
use std::net::TcpListener;
use std::thread::{self, sleep};
use std::time::Duration;

use crate::http::{AllX, Client, Origin, request};
use crate::page::row;
use crate::support::{Home, MEMORY, Server, TIMEOUT, eventually, route};

#[test]
#[ignore = "waits for over a minute; `make test-limits` runs it"]
fn time_outs() {
    let origin = Origin::new(|received| {
        let pause = || sleep(Duration::from_secs(received.number() as u64));
        match received.target().rsplit('/').next().unwrap() {
            "large" => return received.reply_with_x("", MEMORY),
            "head" => pause(),
            _ => {}
        }
        received.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\no\r\n")?;
        if received.target().ends_with("body") {
            pause();
        }
        received.send("1\r\nk\r\n0\r\n\r\n")
    });
    let home = Home::new();
    let trials: [fn(&Server); 6] =
        [client_head, admin_head, client_body, unread_response, origin_head, origin_body];
    thread::scope(|scope| {
        for trial in trials {
            let edge = home.proxy(&origin, "");
            scope.spawn(move || trial(&edge));
        }
    });
}

#[test]
#[ignore = "waits for five seconds; `make test-limits` runs it"]
fn connecting() {
    let limit = row("Connecting to an origin").time();
    let home = Home::new();
    // It never completes a handshake.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let keys = format!("origin = 'https://{}'", silent.local_addr().unwrap());
    let edge = home.configured(&route(&keys));

    let began = std::time::Instant::now();
    assert!(edge.get("/").field("cache-status").ends_with("origin-connect-timeout"));
    assert!(began.elapsed() >= limit);
}

fn client_head(edge: &Server) {
    slow_head(edge.address(), "/0", row("Sending a head").time());
}

fn admin_head(edge: &Server) {
    slow_head(edge.admin(), "/healthz", row("Sending a head to the admin port").time());
}

fn slow_head(address: &str, target: &str, limit: Duration) {
    let [mut slow, mut stuck] = [(); 2].map(|()| Client::to(address));
    let start = format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n");
    [&mut slow, &mut stuck].into_iter().for_each(|client| client.send(&start));
    sleep(limit / 2);
    assert_eq!(slow.ask("\r\n", io::empty()).ok().trim(), "ok");
    assert_eq!(stuck.response().status, 0);
}

fn client_body(edge: &Server) {
    let [mut slow, mut stuck] = [(); 2].map(|()| edge.connect());
    let start = request("PUT /0", "Content-Length: 2\r\n") + "x";
    [&mut slow, &mut stuck].into_iter().for_each(|client| client.send(&start));
    sleep(row("Sending a KiB of a body").time() / 2);
    assert_eq!(slow.ask("x", io::empty()).ok(), "ok");
    assert_eq!(stuck.response().status, 408);
}

fn unread_response(edge: &Server) {
    let [mut slow, mut stuck] = [(); 2].map(|()| edge.connect());
    let start = request("POST /0/large", "");
    [&mut slow, &mut stuck].into_iter().for_each(|client| client.send(&start));
    sleep(row("Leaving a response unread").time() / 2);
    let response = slow.head();
    assert_eq!(slow.body(&response, AllX).unwrap(), MEMORY);
    eventually("it is closed", || edge.metric("limit_refusals_total{limit=\"slow_reader\"}") == 1);
    let mut received = Vec::new();
    let _ = stuck.0.read_to_end(&mut received);
    assert!(received.len() < MEMORY);
}

fn origin_head(edge: &Server) {
    let stuck = slow_origin(edge, "head", row("Waiting for an origin's head").time());
    assert_eq!(stuck.status, 504);
}

fn origin_body(edge: &Server) {
    let stuck = slow_origin(edge, "body", row("A pause in an origin's body").time());
    assert_eq!((stuck.status, stuck.body.as_str(), stuck.is_whole), (200, "o", false));
}

/// Returns what a client gets whose origin stalls before that `part`.
fn slow_origin(edge: &Server, part: &str, limit: Duration) -> crate::http::Response {
    let mut stuck = edge.connect();
    stuck.send(&request(&format!("GET /{}/{part}", TIMEOUT.as_secs() - 10), ""));
    assert_eq!(edge.get(&format!("/{}/{part}", limit.as_secs() / 2)).ok(), "ok");
    stuck.response()
}
