//! Each limit lets pass what is just under it, refuses what is over, and counts that.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

fn limited(origin: &Origin, keys: &str) -> Edge {
    Edge::with_route(origin, &format!("[limits]\n{keys}"))
}

#[tokio::test]
async fn urls_and_headers() {
    let origin = Origin::counting(&[]);
    let edge = limited(&origin, "url = '1KiB'\nheader = '8KiB'");
    let header = |bytes| format!("x: {}", "y".repeat(bytes));

    assert_eq!(edge.get(&format!("/{}", "x".repeat(1023))).await.status, 200);
    assert_eq!(edge.get(&format!("/{}", "x".repeat(1024))).await.status, 414);
    edge.has_refused("url", 1).await;

    assert_eq!(edge.get_with("/", &[&header(8000)]).await.status, 200);
    assert_eq!(edge.get_h2("http://a/", &[&header(8000)]).await.status, 200);
    let answer = edge.raw(format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n\r\n", header(20_000))).await;
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
    assert_eq!(edge.get_h2("http://a/", &[&header(9000)]).await.status, 431);
    edge.has_refused("header", 2).await;
    assert_eq!(origin.count(), 3);
}

#[tokio::test]
async fn bodies_with_a_length_or_without_and_a_route_can_have_its_own_limit() {
    let origin = Origin::counting(&[]);
    let uploads =
        format!("[[site.route]]\npath = '/upload'\norigin = '{}'\nmax_body = 20", origin.url());
    let edge = Edge::with_route(&origin, &format!("{uploads}\n[limits]\nbody = 10"));
    let chunked = |body: &str| {
        let head = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
        edge.raw(format!("{head}{:x}\r\n{body}\r\n0\r\n\r\n", body.len()))
    };

    assert_eq!(edge.send("POST", "/", &[], "0123456789").await.status, 200);
    assert!(chunked("0123456789").await.starts_with("HTTP/1.1 200"));
    assert_eq!(edge.send("POST", "/upload", &[], "0123456789a").await.status, 200);
    assert!(chunked("0123456789a").await.starts_with("HTTP/1.1 413"));

    // A client that sends all of its body before it reads still gets to see the refusal.
    let mut stream = TcpStream::connect(edge.0).await.unwrap();
    stream
        .write_all(b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 8388608\r\n\r\n")
        .await
        .unwrap();
    stream.write_all(&vec![0; 8 << 20]).await.unwrap();
    let mut answer = [0; 12];
    stream.read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
    edge.has_refused("body", 2).await;
    assert_eq!(origin.count(), 3);
}

#[tokio::test]
async fn ambiguous_framing_is_refused_and_what_follows_it_is_never_read_as_a_request() {
    let origin = Origin::counting(&[]);
    let edge = Edge::before(&origin);
    let cases = [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: chunked\r\ncontent-length: 40", 400),
        ("Transfer-Encoding: gzip, chunked", 501),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 501),
        ("Transfer-Encoding: chunked, identity", 400),
        ("Transfer-Encoding : chunked", 400),
        ("X: y\r\n Transfer-Encoding: chunked", 400),
        ("Content-Length: +5", 400),
        ("Content-Length: 5\r\nContent-Length: 6", 400),
    ];

    for (framing, status) in cases {
        let smuggled = "0\r\n\r\nGET /admin HTTP/1.1\r\nHost: a\r\n\r\n";
        let answer =
            edge.raw(format!("POST / HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n{smuggled}")).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{framing}: {answer}");
        let status_lines = answer.lines().filter(|line| line.starts_with("HTTP/1.1 "));
        assert_eq!(status_lines.count(), 1, "{framing}: {answer}");
    }
    edge.has_refused("framing", cases.len() as u64).await;
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_rate_allows_its_burst_then_its_pace_and_a_reload_forgives_nothing() {
    let origin = Origin::counting(&[FRESH]);
    let free = "[[site.route]]\npath = '/free'\nrespond = ''\nrate = 'off'\n";
    let text = format!("{}{free}[limits]\nrate = '6/m'\nburst = 3", route_to(&origin));
    let mut edge = Edge::configured(&text);

    for _ in 0..3 {
        assert_eq!(edge.get("/").await.status, 200);
    }
    edge.reload(&text).unwrap();
    let refused = edge.get("/").await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "10".into()));
    assert_eq!(edge.get("/free").await.status, 200);

    edge.advance(10);
    assert_eq!((edge.get("/").await.status, edge.get("/").await.status), (200, 429));
    edge.has_refused("rate", 2).await;
}

#[tokio::test]
async fn past_the_limit_a_connection_is_refused_and_idle_ones_make_room() {
    let gate = Gate::closed();
    let origin = Origin::behind(&gate, |_| ok(&[], "x"));
    let edge = limited(&origin, "connections = 4");
    let busy: Vec<_> = (0..4).map(|number| edge.spawn(&format!("/{number}"), &[])).collect();
    origin.has_received(4).await;

    assert!(edge.try_get("/", &[]).await.is_err());
    edge.has_refused("connections", 1).await;
    gate.set_open(true);
    for request in busy {
        assert_eq!(request.await.unwrap().status, 200);
    }

    until(async || edge.metric("connections").await == 0).await;
    let mut idle = Vec::new();
    for _ in 0..4 {
        idle.push(TcpStream::connect(edge.0).await.unwrap());
    }
    // They were accepted first, so this gets in only where one of them has been closed.
    until(async || edge.try_get("/", &[]).await.is_ok()).await;
}

#[tokio::test]
async fn streams_wait_at_their_limit_and_a_flood_of_resets_ends_the_connection() {
    let gate = Gate::closed();
    let origin = Origin::behind(&gate, |_| ok(&[], "x"));
    let edge = limited(&origin, "streams = 2\nresets = 3");
    let stream = TcpStream::connect(edge.0).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    let connection = tokio::spawn(connection);

    let request = |number| http::Request::get(format!("http://a/{number}")).body(()).unwrap();
    let open = [0_usize, 1].map(|number| sender.send_request(request(number), true).unwrap());
    origin.has_received(2).await;
    edge.has_refused("streams", 1).await;
    assert_eq!(sender.current_max_send_streams(), 2);
    drop(open);

    // Two at a time, each once it has reached the origin.
    until(async || {
        let before = origin.count();
        let mut pair = Vec::new();
        for number in [before, before + 1] {
            let ready = sender.clone().ready().await;
            pair.push(ready.and_then(|mut ready| ready.send_request(request(number), true)));
        }
        until(async || origin.count() >= before + pair.len() || connection.is_finished()).await;
        connection.is_finished()
    })
    .await;
    edge.has_refused("resets", 1).await;
}

#[tokio::test]
async fn a_trickled_head_a_trickled_body_and_an_unread_response_are_cut_off() {
    let origin = Origin::new(|_| ok(&[], vec![0; 32 << 20]));
    let slow = format!(
        "[[site.route]]\npath = '/slow'\norigin = '{}'\nresponse_timeout = '2s'",
        origin.url()
    );
    let edge = Edge::configured(&format!("client_timeout = '1s'\n{}{slow}", route_to(&origin)));
    let trickle = async |head: &str| {
        let mut stream = TcpStream::connect(edge.0).await.unwrap();
        stream.write_all(head.as_bytes()).await.unwrap();
        while stream.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };

    let mut deaf = TcpStream::connect(edge.0).await.unwrap();
    deaf.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    let head = trickle("GET / HTTP/1.1\r\nX: ");
    let body = trickle("POST /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n");
    with_timeout(futures_util::future::join(head, body)).await;

    edge.has_refused("slow_writer", 2).await;
    edge.has_refused("slow_reader", 1).await;
    let mut received = Vec::new();
    let _ = with_timeout(deaf.read_to_end(&mut received)).await;
    assert!(received.len() < 32 << 20);
}

#[tokio::test]
async fn a_stream_that_is_not_read_lets_its_origin_go_while_its_connection_is_in_use() {
    let origin =
        Origin::new(|asked| ok(&[], vec![0; if asked.target == "/" { 1 } else { 32 << 20 }]));
    let edge = Edge::configured(&format!("client_timeout = '2s'\n{}", route_to(&origin)));
    let stream = TcpStream::connect(edge.0).await.unwrap();
    let mut builder = h2::client::Builder::new();
    let handshake = builder.initial_connection_window_size(1 << 20).handshake::<_, &[u8]>(stream);
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut get = |path| {
        let request = http::Request::get(format!("http://a{path}")).body(()).unwrap();
        sender.send_request(request, true).unwrap().0
    };

    let _unread = get("/large").await.unwrap();

    let active = format!("origin_requests_active{{origin=\"{}\"}}", origin.url());
    until(async || get("/").await.is_ok() && edge.metric(&active).await == 0).await;
    edge.has_refused("slow_reader", 1).await;
}
