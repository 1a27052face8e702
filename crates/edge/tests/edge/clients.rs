//! Who a client is, behind proxies that we trust and those that we do not.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const REQUEST: &[u8] = b"GET / HTTP/1.0\r\n\r\n";

fn mirror() -> Origin {
    Origin::new(|asked| {
        ok(
            &[],
            format!("{} {}", asked.header("x-forwarded-for"), asked.header("x-forwarded-proto")),
        )
    })
}

#[tokio::test]
async fn only_the_trusted_end_of_the_list_is_believed_for_each_request_anew() {
    let origin = mirror();
    let edge =
        Edge::with_route(&origin, "[clients]\ntrusted_proxies = ['127.0.0.1', '10.0.0.0/8']");
    let mut proxy = ClientConnection::open(edge.0).await;

    for (said, believed) in [
        (
            &["x-forwarded-for: 6.6.6.6, 192.0.2.1, 10.0.0.2", "x-forwarded-proto: HTTPS"][..],
            "192.0.2.1 https",
        ),
        (&["x-forwarded-for: 6.6.6.6", "x-forwarded-for: [2001:db8::1]:4711"], "2001:db8::1 http"),
        (&["x-forwarded-for: 6.6.6.6, unknown"], "127.0.0.1 http"),
        (&["x-forwarded-for: ::ffff:192.0.2.9"], "192.0.2.9 http"),
        (&["forwarded: for=6.6.6.6;proto=https", "x-real-ip: 6.6.6.6"], "127.0.0.1 http"),
    ] {
        assert_eq!(proxy.get("/", said).await.text(), believed, "{said:?}");
    }
}

#[tokio::test]
async fn a_stranger_speaks_for_nobody() {
    let origin = mirror();
    let keys = "[clients]\ntrusted_proxies = '10.0.0.0/8'\nproxy_protocol = true";
    let edge = Edge::with_route(&origin, keys);

    let said = ["x-forwarded-for: 10.0.0.1", "x-forwarded-proto: https"];
    assert_eq!(edge.get_with("/", &said).await.text(), "127.0.0.1 http");
    let answer = edge.raw([b"PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n", REQUEST].concat()).await;
    assert!(answer.contains(" 400 "), "{answer}");
}

#[tokio::test]
async fn the_address_can_come_in_another_header_and_counts_for_the_log_and_the_rate() {
    let origin = mirror();
    let mut edge = Edge::with_route(
        &origin,
        "rate = '1/h'\n[log]\naccess = 'access.log'\n\
         [clients]\ntrusted_proxies = '127.0.0.1'\naddress_header = 'CF-Connecting-IP'",
    );

    for (address, status) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.1", 429)] {
        let said = [&format!("cf-connecting-ip: {address}"), "x-forwarded-for: 6.6.6.6"];
        assert_eq!(edge.get_with("/", &said).await.status, status);
    }
    edge.stop().await;

    let log = std::fs::read_to_string(edge.file("access.log")).unwrap();
    assert_eq!(log.lines().filter(|line| line.starts_with("192.0.2.")).count(), 3, "{log}");
}

#[tokio::test]
async fn the_proxy_protocol_names_the_client_in_either_version_however_it_is_cut() {
    let origin = mirror();
    let edge = Edge::with_route(
        &origin,
        "[clients]\ntrusted_proxies = '127.0.0.1'\nproxy_protocol = true",
    );
    let v2 = |command: u8, rest: &[u8]| {
        [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, 0x11, 0, rest.len() as u8], rest].concat()
    };
    let ends = [192, 0, 2, 1, 10, 0, 0, 1, 0, 1, 0, 2];
    let over_tls = [&ends[..], &[0x20, 0, 5, 1, 0, 0, 0, 0]].concat();

    for (header, believed) in [
        (b"PROXY TCP4 192.0.2.1 10.0.0.1 1 2\r\n".to_vec(), "192.0.2.1 http"),
        (b"PROXY TCP6 2001:db8::1 ::1 1 2\r\n".to_vec(), "2001:db8::1 http"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1 http"),
        (v2(0x21, &ends), "192.0.2.1 http"),
        (v2(0x21, &over_tls), "192.0.2.1 https"),
        (v2(0x20, &ends), "127.0.0.1 http"),
        // A balancer's own check, with a family and no addresses.
        (v2(0x20, &[]), "127.0.0.1 http"),
    ] {
        for piece_bytes in [1, 1000] {
            let mut stream = TcpStream::connect(edge.0).await.unwrap();
            stream.set_nodelay(true).unwrap();
            for piece in [&header, REQUEST].concat().chunks(piece_bytes) {
                stream.write_all(piece).await.unwrap();
            }
            let mut answer = String::new();
            with_timeout(stream.read_to_string(&mut answer)).await.unwrap();
            assert!(answer.ends_with(believed), "{header:?}: {answer}");
        }
    }

    let forged =
        b"PROXY TCP4 192.0.2.1 10.0.0.1 1 2\r\nGET / HTTP/1.0\r\nX-Forwarded-For: 6.6.6.6\r\n\r\n";
    assert!(edge.raw(forged).await.ends_with("192.0.2.1 http"));
    for wrong in [REQUEST, &[b"PROXY ", &[b'x'; 200][..]].concat(), &v2(0x29, &ends)] {
        assert_eq!(edge.raw(wrong).await, "");
    }
    edge.has_refused("framing", 3).await;
}

#[tokio::test]
async fn the_proxy_protocol_comes_before_tls() {
    let (origin, authority) = (mirror(), Authority::new());
    authority.issue("shop", "shop.test");
    let keys = "[clients]\ntrusted_proxies = '127.0.0.1'\nproxy_protocol = true\n[tls]\nlisten = '127.0.0.1:0'\n";
    let edge = Edge::with_route(&origin, &(keys.to_owned() + &authority.table("shop")));
    let balancer = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (front, back) = (balancer.local_addr().unwrap(), edge.tls());
    tokio::spawn(async move {
        let (mut near, mut far) = (balancer.accept().await?.0, TcpStream::connect(back).await?);
        far.write_all(b"PROXY TCP4 192.0.2.1 10.0.0.1 1 2\r\n").await?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    });

    let stream = tls_handshake(front, authority.root(), "shop.test", &["h2"]).await.unwrap();

    assert_eq!(
        ClientConnection::over(stream, true).await.get("/", &[]).await.text(),
        "192.0.2.1 https"
    );
}
