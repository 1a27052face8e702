//! Carrying requests and responses.

use std::sync::Arc;

use flate2::write::GzDecoder;
use forestall_testing::Certificate;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::io::Write;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

#[tokio::test]
async fn cookies_that_http2_splits_reach_the_origin_as_one_line_and_rules_see_both() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::with_route(&origin, "bypass_cookies = ['session']");

    let seen = edge.get_h2("http://shop.test/", &["cookie: a=1", "cookie: session=2"]).await;

    assert_eq!(origin.last().header("cookie"), "a=1; session=2");
    assert_eq!(origin.last().header("via"), "2 forestall");
    assert_eq!(seen.outcome(), "fwd=bypass");
}

/// Closes every connection when a second request is sent on it.
fn origin_that_drops_kept_connections() -> Origin {
    let used = parking_lot::Mutex::new(std::collections::HashSet::new());
    Origin::waiting(move |asked| {
        std::future::ready(used.lock().insert(asked.connection).then(|| ok(&[], asked.body)))
    })
}

#[tokio::test]
async fn an_idempotent_request_is_repeated_once_when_a_kept_connection_closes() {
    let origin = origin_that_drops_kept_connections();
    let edge = Edge::before(&origin);

    // One client connection is one worker, and so one pool.
    let get = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let put = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody";
    let answers = edge.raw([get, get, put].concat()).await;

    assert_eq!(answers.matches("HTTP/1.1 200").count(), 3, "{answers}");
    assert!(answers.ends_with("body"));
    assert_eq!(origin.requests().iter().map(|a| a.connection).collect::<Vec<_>>(), [1, 1, 2, 2, 3]);
}

#[tokio::test]
async fn a_post_is_never_repeated() {
    let origin = origin_that_drops_kept_connections();
    let edge = Edge::before(&origin);

    let post = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n";
    let answers = edge.raw([post, post].concat()).await;

    assert!(answers.starts_with("HTTP/1.1 200") && answers.contains("HTTP/1.1 502"), "{answers}");
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn the_origin_sees_the_clients_host_with_its_port_over_either_version() {
    let origin = Origin::counting(&[]);
    let edge = Edge::before(&origin);

    edge.get_with("/", &["host: Shop.Test:8080"]).await;
    edge.get_h2("http://shop.test:8080/", &[]).await;

    assert_eq!(origin.count(), 2);
    for asked in origin.requests() {
        assert_eq!(asked.header("host"), "shop.test:8080");
        assert_eq!(asked.header("x-forwarded-host"), "shop.test:8080");
        assert_eq!(asked.header("x-forwarded-for"), "127.0.0.1");
        assert_eq!(asked.header("x-forwarded-proto"), "http");
    }
}

#[tokio::test]
async fn a_route_can_name_the_origins_host() {
    let origin = Origin::counting(&[]);
    let edge = Edge::with_route(&origin, "origin_host = 'app.internal'");

    edge.get("/").await;

    assert_eq!(origin.last().header("host"), "app.internal");
    assert_eq!(origin.last().header("x-forwarded-host"), "shop.test");
}

#[tokio::test]
async fn each_piece_of_a_slow_response_can_be_read_when_it_is_sent() {
    for (headers, coding) in [
        (["content-type: text/event-stream", "cache-control: no-cache"], None),
        (["content-type: text/html", "cache-control: private"], Some("gzip")),
        (["content-type: text/html", FRESH], Some("gzip")),
    ] {
        let (origin, body) = channel(&headers);
        let edge = Edge::before(&origin);
        let mut response = edge.open("/", &["accept-encoding: gzip"]).await;
        assert_eq!(response.headers().get("content-encoding").map(|c| c.to_str().unwrap()), coding);

        let (mut decoder, mut sent) = (GzDecoder::new(Vec::new()), String::new());
        for piece in ["data: one\n\n", "data: two\n\n", "data: three\n\n"] {
            body.send(Ok(piece.into())).unwrap();
            sent += piece;
            while decoder.get_ref() != sent.as_bytes() {
                let bytes = next_bytes(&mut response).await;
                match coding {
                    Some(_) => decoder.write_all(&bytes).and_then(|()| decoder.flush()).unwrap(),
                    None => decoder.get_mut().extend(bytes),
                }
            }
        }
    }
}

#[tokio::test]
async fn a_slow_client_does_not_hold_the_origins_connection_for_a_page() {
    let page = noise(1, (1 << 20) - 1);
    let served = page.clone();
    // Only the first connection is ever kept, so a later request on it shows that it was free.
    let origin = Origin::new(move |asked| {
        let keeping = if asked.connection == 1 { "x: y" } else { "connection: close" };
        ok(&["cache-control: no-store", keeping], served.clone())
    });
    let edge = Edge::before(&origin);

    // Over HTTP/2 with a window of one byte, no buffer of the kernel's can help.
    let stream = hyper_util::rt::TokioIo::new(TcpStream::connect(edge.0).await.unwrap());
    let mut builder =
        hyper::client::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
    let (mut sender, connection) =
        builder.initial_stream_window_size(1).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = |method| {
        let builder = http::Request::builder().method(method).uri("http://shop.test/");
        builder.body(String::new()).unwrap()
    };
    let _unread = sender.send_request(request("GET")).await.unwrap();

    until(async || {
        sender.send_request(request("HEAD")).await.unwrap();
        origin.last().connection == 1
    })
    .await;
    assert_eq!(edge.get("/").await.body, page);
}

#[tokio::test]
async fn bodies_pass_whole_in_both_directions_with_or_without_a_length() {
    let origin = Origin::new(|asked| ok(&[], asked.body));
    let edge = Edge::before(&origin);
    let large = "0123456789".repeat(500_000);

    assert_eq!(edge.send("POST", "/", &[], &large).await.text(), large);
    let chunked = "Host: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
    for method in ["POST", "GET"] {
        assert!(edge.raw(format!("{method} / HTTP/1.1\r\n{chunked}")).await.ends_with("abc"));
    }
}

#[tokio::test]
async fn a_client_that_expects_a_100_gets_one() {
    let origin = Origin::new(|asked| ok(&[], asked.body));
    let edge = Edge::before(&origin);
    let mut stream = TcpStream::connect(edge.0).await.unwrap();

    let head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut interim = [0; 25];
    with_timeout(stream.read_exact(&mut interim)).await.unwrap();
    stream.write_all(b"ab").await.unwrap();
    origin.has_received(1).await;

    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    assert_eq!(origin.last().body, "ab");
}

#[tokio::test]
async fn an_upload_that_is_cut_short_is_the_clients_fault_and_never_looks_whole() {
    let origin = Origin::counting(&[]);
    let edge = Edge::before(&origin);

    for method in ["POST", "PUT"] {
        let answer = edge
            .raw(format!("{method} / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nab"))
            .await;
        assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
    }
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_dead_origin_is_a_502_and_a_slow_one_a_504() {
    // Bound but not listening, so nobody else can take the port.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let slow = Origin::behind(&Gate::closed(), |_| ok(&[], ""));
    let dead_route =
        format!("[[site.route]]\npath = '/dead'\norigin = 'http://{}'", dead.local_addr().unwrap());
    let edge = Edge::with_route(&slow, &format!("response_timeout = '20ms'\n{dead_route}"));

    let (dead, slow) = (edge.get("/dead").await, edge.get("/slow").await);

    assert_eq!(
        (dead.status, dead.outcome()),
        (502, "fwd=uri-miss; detail=origin-unreachable".into())
    );
    assert_eq!((slow.status, slow.outcome()), (504, "fwd=uri-miss; detail=origin-timeout".into()));
    assert_eq!(edge.metric("origin_errors_total").await, 2);
}

#[tokio::test]
async fn a_body_that_stops_arriving_is_aborted() {
    let (origin, body) = channel(&[]);
    let edge = Edge::with_route(&origin, "idle_timeout = '20ms'");
    body.send(Ok("some".into())).unwrap();

    assert!(edge.try_get("/", &[]).await.is_err());
}

#[tokio::test]
async fn a_client_that_never_finishes_its_head_is_disconnected() {
    let origin = Origin::counting(&[]);
    let route = format!("[[site]]\n[[site.route]]\npath = '/*'\norigin = '{}'", origin.url());
    let edge = Edge::configured(&format!("client_timeout = '1ms'\n{route}"));
    let mut stream = TcpStream::connect(edge.0).await.unwrap();

    stream.write_all(b"GET / HTTP/1.1\r\nHost").await.unwrap();

    assert_eq!(with_timeout(stream.read(&mut [0; 1])).await.unwrap_or(0), 0);
}

#[tokio::test]
async fn malformed_and_oversized_requests_never_reach_the_origin() {
    let origin = Origin::counting(&[]);
    let edge = Edge::before(&origin);
    let long = format!("GET /{} HTTP/1.1\r\nHost: a", "x".repeat(16 << 10));
    let crowded = format!("GET / HTTP/1.1\r\nHost: a{}", "\r\nx: y".repeat(300));

    for (request, status) in [
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b", 400),
        ("GET /b HTTP/1.1\r\nHost: shop.test/a", 400),
        ("GET / HTTP/1.1\r\nHost: a:b:c", 400),
        ("GET / HTTP/1.1\r\nHost: [::1", 400),
        ("GET /../x HTTP/1.1\r\nHost: a", 400),
        ("GET * HTTP/1.1\r\nHost: a", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2", 400),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a", 501),
        (&long, 414),
        (&crowded, 431),
    ] {
        let answer = edge.raw(format!("{request}\r\n\r\n")).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{request:.60}: {answer}");
    }
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn unusual_targets_reach_the_origin_as_they_were_sent() {
    let origin = Origin::new(|asked| ok(&[], format!("<{}>", asked.target)));
    let edge = Edge::before(&origin);

    for (line, target) in [
        ("GET /a%2Fb//c/../d?x=%zz HTTP/1.1\r\nHost: a", "/a%2Fb//c/../d?x=%zz"),
        ("GET http://b/x HTTP/1.1\r\nHost: a", "/x"),
        ("GET http://b?q HTTP/1.1\r\nHost: a", "/?q"),
        ("OPTIONS * HTTP/1.1\r\nHost: a", "*"),
        ("GET /old HTTP/1.0", "/old"),
    ] {
        let answer = edge.raw(format!("{line}\r\n\r\n")).await;
        assert!(answer.ends_with(&format!("<{target}>")), "{line}: {answer}");
    }
}

#[tokio::test]
async fn a_request_that_goes_round_in_circles_is_stopped() {
    let origin = Origin::counting(&[]);
    let edge = Edge::before(&origin);

    assert_eq!(edge.get_with("/", &["via: 1.1 forestall"; 8]).await.status, 508);
    assert_eq!(edge.get_with("/", &["via: 1.1 forestall"]).await.status, 200);
}

#[tokio::test]
async fn an_https_origin_is_trusted_only_with_the_right_certificate_and_name() {
    let certified = Certificate::self_signed("app.test");
    let stranger = Certificate::self_signed("app.test");
    let chain = vec![CertificateDer::from_pem_slice(certified.pem.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(certified.pem_with_key.as_bytes()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = config.with_single_cert(chain, key).unwrap();
    let origin =
        Origin::start(Some(Arc::new(config).into()), |_| async { Some(ok(&[], "secure")) });
    let folder = tempfile::tempdir().unwrap();

    for (trusted, name, status) in [
        (&certified, "app.test", 200),
        (&certified, "other.test", 502),
        (&stranger, "app.test", 502),
    ] {
        let ca = folder.path().join("ca.pem");
        std::fs::write(&ca, &trusted.pem).unwrap();
        let edge = Edge::configured(&format!(
            "[[site]]\n[[site.route]]\npath = '/*'\norigin = 'https://{}'\n\
             origin_host = '{name}'\norigin_ca = {ca:?}",
            origin.address
        ));
        assert_eq!(edge.get("/").await.status, status, "{name}");
    }
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn a_stop_lets_a_request_under_way_finish() {
    let gate = Gate::closed();
    let origin = Origin::behind(&gate, |_| ok(&[], "done"));
    let mut edge = Edge::before(&origin);
    let mut idle = TcpStream::connect(edge.0).await.unwrap();
    let pending = edge.spawn("/", &[]);
    origin.has_received(1).await;

    tokio::join!(edge.stop(), async {
        assert_eq!(with_timeout(idle.read(&mut [0; 1])).await.unwrap_or(0), 0);
        gate.set_open(true);
    });

    assert_eq!(pending.await.unwrap().text(), "done");
}

#[tokio::test]
async fn an_http_10_client_can_tell_a_body_that_was_cut_short_from_a_whole_one() {
    for is_whole in [true, false] {
        let (origin, body) = channel(&[]);
        let edge = Edge::before(&origin);
        let mut stream = TcpStream::connect(edge.0).await.unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        body.send(Ok("hello".into())).unwrap();
        with_timeout(stream.read_exact(&mut [0; 12])).await.unwrap();

        if !is_whole {
            body.send(Err(std::io::Error::other("gone"))).unwrap();
        }
        drop(body);

        assert_eq!(with_timeout(stream.read_to_end(&mut Vec::new())).await.is_ok(), is_whole);
    }
}

#[tokio::test]
async fn a_compressed_transfer_coding_is_refused_and_not_passed_off_as_content() {
    let (origin, body) = channel(&[FRESH, "transfer-encoding: gzip, chunked"]);
    let edge = Edge::before(&origin);
    body.send(Ok("bytes".into())).unwrap();

    assert_eq!(edge.get("/").await.status, 502);
}
