//! Writes that the origin commits after their client, or the edge, has stopped waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;

/// Serves a page's version. A write raises that once `gate` opens, and names `/list` too.
fn committing(gate: &Gate) -> Origin {
    let version = Arc::new(AtomicU64::new(1));
    let gate = gate.clone();
    Origin::waiting(move |asked| {
        let version = Arc::clone(&version);
        let gate = gate.clone();
        async move {
            if asked.method == "GET" {
                return Some(ok(&[FRESH], version.load(SeqCst).to_string()));
            }
            gate.passed().await;
            version.fetch_add(1, SeqCst);
            Some(status(303, &["location: https://Shop.test.:8443/list"], ""))
        }
    })
}

/// Sends a write, and leaves once the origin has it.
async fn write_and_leave(edge: &Edge, origin: &Origin, way: &str) {
    let count = origin.count() + 1;
    let mut stream = TcpStream::connect(edge.0).await.unwrap();
    if way.starts_with("HTTP/1") {
        let request = "POST /item HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 1\r\n\r\nx";
        stream.write_all(request.as_bytes()).await.unwrap();
        origin.has_received(count).await;
        if way == "HTTP/1 reset" {
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        }
        return;
    }
    let (mut sender, mut connection) = h2::client::handshake(stream).await.unwrap();
    let mut pings = connection.ping_pong().unwrap();
    let connection = tokio::spawn(connection);
    let request = http::Request::post("http://shop.test/item").body(()).unwrap();
    let (_response, mut body) = sender.send_request(request, true).unwrap();
    origin.has_received(count).await;
    if way == "HTTP/2 cancel" {
        body.send_reset(h2::Reason::CANCEL);
        // The first may overtake the reset. The second's answer shows that the edge has read it.
        for _ in 0..2 {
            pings.ping(h2::Ping::opaque()).await.unwrap();
        }
    }
    connection.abort();
}

#[tokio::test]
async fn a_write_whose_client_left_purges_when_the_origin_commits_it() {
    for way in ["HTTP/2 cancel", "HTTP/2 close", "HTTP/1 close", "HTTP/1 reset"] {
        let gate = Gate::closed();
        let origin = committing(&gate);
        let edge = Edge::before(&origin);
        edge.get("/list").await;

        write_and_leave(&edge, &origin, way).await;
        assert_eq!(edge.get("/item").await.text(), "1");
        gate.set_open(true);

        until(async || edge.get("/item").await.text() == "2").await;
        assert_eq!(edge.get("/list").await.text(), "2", "{way}");
    }
}

#[tokio::test]
async fn a_stop_waits_for_a_write_whose_client_left() {
    let gate = Gate::closed();
    let origin = committing(&gate);
    let mut edge = Edge::always(&origin, "");
    edge.get("/list").await;
    edge.has_written(1).await;
    write_and_leave(&edge, &origin, "HTTP/2 cancel").await;

    let address = edge.0;
    let commit_once_stopping = async {
        until(async || TcpStream::connect(address).await.is_err()).await;
        gate.set_open(true);
    };
    tokio::join!(edge.stop(), commit_once_stopping);

    edge.restart().await;
    assert_eq!(edge.get("/list").await.text(), "2");
}

#[tokio::test]
async fn a_write_that_got_no_answer_is_purged_again_in_case_it_is_committed_later() {
    for gateway_status in [None, Some(502), Some(504)] {
        let version = Arc::new(AtomicU64::new(1));
        let served = Arc::clone(&version);
        let origin = Origin::waiting(move |asked| {
            std::future::ready(match asked.method.as_str() {
                "GET" => Some(ok(&["cache-control: max-age=86400"], format!("{served:?}"))),
                _ => gateway_status.map(|code| status(code, &[], "")),
            })
        });
        let edge = Edge::before(&origin);
        edge.get("/item").await;

        edge.send("POST", "/item", &[], "x").await;
        let before = edge.get("/item").await;
        assert_eq!((before.is_hit(), before.text()), (false, "1".into()));
        version.store(2, SeqCst);
        edge.advance(1);

        until(async || edge.get("/item").await.text() == "2").await;
    }
}
