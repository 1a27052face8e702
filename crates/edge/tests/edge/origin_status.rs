//! What the metrics and `explain` say of an origin, and what it costs the origin to find that out.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

/// A port on which a server can stop and start, and that no other test can take meanwhile.
struct Port {
    _held: Socket,
    address: SocketAddr,
}

impl Port {
    fn new() -> Port {
        let held = bound(([127, 0, 0, 1], 0).into());
        Port { address: held.local_addr().unwrap().as_socket().unwrap(), _held: held }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn listen(&self) -> TcpListener {
        let socket = bound(self.address);
        socket.listen(1024).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket.into()
    }
}

fn bound(address: SocketAddr) -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_port(true).unwrap();
    socket.bind(&address.into()).unwrap();
    socket
}

/// How many connections have come since the last call. Each must have closed without a byte.
fn probes(listener: &TcpListener) -> usize {
    let mut count = 0;
    loop {
        match listener.accept() {
            Ok((mut stream, _)) => assert_eq!(stream.read(&mut [0; 1]).unwrap(), 0),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return count,
            Err(error) => panic!("{error}"),
        }
        count += 1;
    }
}

fn route(origin: &str) -> String {
    format!("[[site]]\n[[site.route]]\npath = '/*'\norigin = {origin:?}\n")
}

async fn is_up(edge: &Edge, url: &str) -> bool {
    edge.metric(&format!("origin_up{{origin=\"{url}\"}}")).await == 1
}

#[tokio::test]
async fn an_origin_that_stops_and_returns_while_all_requests_are_hits_is_seen_to() {
    let port = Port::new();
    let listener = tokio::net::TcpListener::from_std(port.listen()).unwrap();
    let edge = Edge::configured(&route(&port.url()));
    let first = edge.spawn("/", &[]);
    let (mut stream, _) = with_timeout(listener.accept()).await.unwrap();
    assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
    let response = format!("HTTP/1.1 200 OK\r\n{FRESH}\r\ncontent-length: 0\r\n\r\n");
    stream.write_all(response.as_bytes()).await.unwrap();
    first.await.unwrap();
    assert!(is_up(&edge, &port.url()).await);

    drop((listener, stream));
    edge.advance(2);
    assert!(edge.get("/").await.is_hit());
    assert!(!is_up(&edge, &port.url()).await);

    let listener = port.listen();
    edge.advance(2);
    until(async || is_up(&edge, &port.url()).await).await;

    assert_eq!(probes(&listener), 1);
    assert_eq!(edge.metric("origin_requests_total").await, 1);
    assert_eq!(edge.metric("origin_errors_total").await, 0);
}

#[tokio::test]
async fn an_origin_that_a_request_found_dead_is_up_again_without_another_request() {
    let port = Port::new();
    let edge = Edge::configured(&route(&port.url()));
    assert_eq!(edge.get("/").await.status, 502);
    assert!(!is_up(&edge, &port.url()).await);

    let _listener = port.listen();
    edge.advance(2);

    until(async || is_up(&edge, &port.url()).await).await;
}

#[tokio::test]
async fn a_server_whose_connections_never_complete_is_down() {
    // With a full backlog, the kernel drops each SYN as a firewall would.
    let port = Port::new();
    let socket = bound(port.address);
    socket.listen(0).unwrap();
    let _waiting = std::net::TcpStream::connect(port.address).unwrap();
    let edge = Edge::configured(&route(&port.url()));

    until(async || !is_up(&edge, &port.url()).await).await;

    assert!(edge.explain("/", &[]).await.contains("cannot be reached: timed out"));
}

#[tokio::test]
async fn an_origin_on_a_unix_socket_is_probed_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.sock");
    let url = format!("unix:{}", path.display());
    let edge = Edge::configured(&route(&url));
    assert!(!is_up(&edge, &url).await);

    let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    edge.advance(2);

    until(async || is_up(&edge, &url).await).await;
}

#[tokio::test]
async fn a_server_gets_one_probe_in_two_seconds_however_many_routes_and_readers_there_are() {
    let port = Port::new();
    let listener = port.listen();
    let site = |n| {
        let url = port.url();
        format!(
            "[[site]]\nhosts = ['{n}.test']\n\
             [[site.route]]\npath = '/*'\norigin = '{url}'\norigin_host = '{n}.internal'\n"
        )
    };
    let edge = Edge::configured(&(0..50).map(site).collect::<String>());
    assert_eq!(probes(&listener), 0, "nobody has looked yet");

    for expected in [1, 0, 1] {
        for _ in 0..5 {
            assert!(is_up(&edge, &port.url()).await);
        }
        assert_eq!(probes(&listener), expected);
        edge.advance(1);
    }
}

#[tokio::test]
async fn a_server_that_has_just_answered_is_not_probed() {
    let origin = Origin::counting(&["connection: close"]);
    let edge = Edge::before(&origin);

    for _ in 0..3 {
        edge.get("/").await;
        assert!(is_up(&edge, &origin.url()).await);
        edge.advance(10);
    }

    assert_eq!(origin.last().connection, 3);
}

#[tokio::test]
async fn many_servers_are_probed_in_turns() {
    let folder = tempfile::tempdir().unwrap();
    let urls: Vec<_> = (0..300).map(|n| format!("unix:{}/{n}", folder.path().display())).collect();
    let edge = Edge::configured(&format!("{}[origins.app]\nservers = {urls:?}", route("app")));
    let down = async || {
        let text = edge.admin.get_with("/metrics", &["host: localhost"]).await.text();
        text.lines().filter(|l| l.starts_with("forestall_origin_up") && l.ends_with(" 0")).count()
    };

    assert!((1..=256).contains(&down().await));

    until(async || down().await == 300).await;
}

#[tokio::test]
async fn looking_at_the_status_moves_no_traffic() {
    let port = Port::new();
    let backup = Origin::counting(&[]);
    let table = format!("[origins.app]\nservers = '{}'\nbackups = '{}'", port.url(), backup.url());
    let edge = Edge::configured(&(route("app") + &table));

    // A probe has failed, and the first request still tries the server.
    assert!(!is_up(&edge, &port.url()).await);
    edge.get("/").await;
    assert_eq!(edge.metric("origin_retries_total").await, 1);

    // A probe has passed, and the server still has its five seconds of rest.
    let listener = port.listen();
    edge.advance(2);
    until(async || is_up(&edge, &port.url()).await).await;
    edge.get("/").await;
    assert_eq!((backup.count(), probes(&listener)), (2, 1));
}

#[tokio::test]
async fn a_server_that_takes_connections_but_fails_every_request_stays_down() {
    let origin = Origin::waiting(async |asked| (asked.number > 3).then(|| ok(&[], "")));
    let edge = Edge::before(&origin);
    edge.get("/").await;
    assert!(is_up(&edge, &origin.url()).await);
    assert!(edge.explain("/", &[]).await.contains("the origin failed when it was last asked"));
    edge.get("/").await;
    edge.get("/").await;

    edge.advance(10);
    assert!(!is_up(&edge, &origin.url()).await);
    assert!(edge.explain("/", &[]).await.contains("the origin is down"));

    edge.get("/").await;
    assert!(is_up(&edge, &origin.url()).await);
}

#[tokio::test]
async fn an_origins_own_5xx_answers_are_counted() {
    let origin = Origin::new(|asked| status(asked.target[1..].parse().unwrap(), &[], ""));
    let edge = Edge::before(&origin);
    let in_a_row = format!("origin_consecutive_5xx{{origin=\"{}\"}}", origin.url());

    for path in ["/404", "/502", "/502", "/500"] {
        edge.get(path).await;
    }

    assert_eq!(edge.metric("origin_errors_total").await, 3);
    assert_eq!(edge.metric("origin_5xx_responses_total").await, 3);
    assert_eq!(edge.metric(&in_a_row).await, 3);
    assert!(edge.explain("/502", &[]).await.contains("its last 3 answers were 5xx"));
    edge.get("/200").await;
    assert_eq!(edge.metric(&in_a_row).await, 0);
}

#[tokio::test]
async fn explain_says_that_a_stopped_origin_is_unreachable() {
    let port = Port::new();
    let edge = Edge::configured(&route(&port.url()));
    assert_eq!(edge.get("/").await.status, 502);

    let text = edge.explain("/", &[]).await;

    assert!(text.contains("A miss, and the origin is unreachable."), "{text}");
    assert!(text.contains("Connection refused") && !text.contains("not been asked for"), "{text}");
}

#[tokio::test]
async fn explain_names_a_dead_server_but_blames_no_origin_that_has_another() {
    let port = Port::new();
    let alive = Origin::counting(&[]);
    let table = format!("[origins.app]\nservers = {:?}", [port.url(), alive.url()]);
    let edge = Edge::configured(&(route("app") + &table));

    let text = edge.explain("/", &[]).await;

    assert!(text.contains(&format!("origin: {}: the origin cannot be", port.url())), "{text}");
    assert!(!text.contains("is unreachable"), "{text}");
}
