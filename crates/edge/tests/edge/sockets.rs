//! What reaches the wire, on io_uring and on epoll.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

/// `/N` has N bytes, and says so in a header.
fn origin() -> Origin {
    Origin::new(|asked| {
        let length = &asked.target[1..];
        let headers = [FRESH, &format!("x-length: {length}"), "link: <a>", "link: <b>"];
        ok(&headers, noise(0, length.parse().unwrap()))
    })
}

#[tokio::test]
async fn each_response_of_a_pipeline_has_its_own_head_and_body() {
    let origin = origin();
    let lengths = [0, 10, 5_000, 100_000, 0, 1, 3_000_000, 9_000];
    for edge in Edge::on_both_drivers(&route_to(&origin)) {
        let (mut requests, mut expected) = (String::new(), Vec::new());
        for (number, length) in lengths.iter().cycle().take(120).enumerate() {
            let (method, more) = match number % 7 {
                0 => ("HEAD", "\r\n"),
                1 => ("GET", "Content-Length: 4\r\n\r\nbody"),
                _ => ("GET", "\r\n"),
            };
            requests += &format!("{method} /{length} HTTP/1.1\r\nHost: a\r\n{more}");
            expected.push((length, if method == "HEAD" { 0 } else { *length }));
        }
        // A client that shut its sending side would count as gone, if a fetch took long.
        requests += "GET /10 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
        expected.push((&10, 10));
        let mut stream = TcpStream::connect(edge.0).await.unwrap();
        stream.write_all(requests.as_bytes()).await.unwrap();
        let mut received = Vec::new();
        with_timeout(stream.read_to_end(&mut received)).await.unwrap();

        let mut rest = &received[..];
        for (length, body_bytes) in expected {
            let end = rest.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
            let head = str::from_utf8(rest.split_off(..end).unwrap()).unwrap();
            let lowercase = head.to_ascii_lowercase();
            let named =
                |name| lowercase.lines().filter(|it| it.starts_with(name)).collect::<Vec<_>>();
            assert!(head.starts_with("HTTP/1.1 200 OK\r\n"), "{head}");
            assert_eq!(named("x-length"), [format!("x-length: {length}")]);
            assert_eq!(named("link"), ["link: <a>", "link: <b>"]);
            assert_eq!(named("date").len(), 1, "{head}");
            assert!(rest.split_off(..body_bytes).unwrap() == noise(0, body_bytes), "{head}");
        }
        assert!(rest.is_empty());
    }
}

#[tokio::test]
async fn a_hit_has_the_same_fields_over_either_protocol() {
    let origin = origin();
    for edge in Edge::on_both_drivers(&route_to(&origin)) {
        edge.get("/10").await;

        let (first, second) =
            (edge.get("/10").await, edge.get_h2("http://shop.test/10", &[]).await);

        assert!(first.is_hit());
        assert_eq!(first.headers, second.headers);
    }
}

#[tokio::test]
async fn io_uring_can_be_turned_off_but_not_by_a_reload() {
    let origin = origin();
    let mut edge = Edge::configured(&format!("io_uring = 'off'\n{}", route_to(&origin)));

    assert_eq!(edge.get("/10").await.body, noise(0, 10));
    assert_eq!(edge.metric("io_uring_workers").await, 0);
    assert_eq!(edge.reload(&route_to(&origin)).unwrap(), ["`io_uring`"]);
}

#[tokio::test]
#[ignore = "needs a system that allows io_uring; `make test-ring` runs it"]
async fn every_worker_takes_a_ring() {
    let origin = origin();
    let edge = Edge::before(&origin);

    until(async || edge.metric("io_uring_workers").await == 2).await;
    assert_eq!(edge.get("/10").await.body, noise(0, 10));
}
