//! The exact bytes of HTTP/1, towards clients and towards origins.

use forestall_testing::assert_says;
use tokio::io::AsyncReadExt;

use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

async fn get(edge: &Edge, target: &[u8]) -> RawConnection {
    RawConnection::open(edge.0, [b"GET ", target, b" HTTP/1.1\r\nHost: a\r\n\r\n"].concat()).await
}

/// The status of each response in `text`.
fn statuses(text: &str) -> Vec<&str> {
    let status_lines = text.lines().filter_map(|line| line.strip_prefix("HTTP/1.1 "));
    status_lines.map(|rest| &rest[..3]).collect()
}

#[tokio::test]
async fn targets_with_quotes_brackets_and_latin1_reach_the_origin_as_sent() {
    let origin = RawOrigin::new().await;
    let edge = Edge::configured(&origin.route());
    let targets: [&[u8]; 7] = [
        br#"/search?q="red"&r='shoes'"#,
        br#"/api?filter={"a":[1,2]}&b[]=<c>"#,
        br#"/a"b/[id]/{x}/<y>"#,
        b"/a|b^c`d?e|f^g`h\\i",
        b"/caf\xe9?t=caf\xe9",
        "/café?t=café".as_bytes(),
        b"/%7euser?rate=100%&x=%zz",
    ];

    for target in targets {
        let mut client = get(&edge, target).await;
        let head = origin.respond(&[], "found").await;

        let target: String = target.iter().copied().map(char::from).collect();
        assert_eq!(head.lines().next().unwrap(), format!("GET {target} HTTP/1.1"));
        assert_eq!(client.read_message().await.1, "found");
    }
}

#[tokio::test]
async fn a_latin1_target_and_its_percent_encoded_twin_never_share_a_response() {
    let origin = RawOrigin::new().await;
    let edge = Edge::configured(&origin.route());
    let twins: [(&[u8], &[u8]); 2] = [(b"/caf\xe9", b"/caf%E9"), (b"/?q=caf\xe9", b"/?q=caf%E9")];

    for (latin1, encoded) in twins {
        for (target, body) in [(latin1, "first"), (encoded, "encoded"), (latin1, "second")] {
            let mut client = get(&edge, target).await;
            origin.respond(&[FRESH], body).await;
            assert_eq!(client.read_message().await.1, body);
        }

        let (head, body) = get(&edge, encoded).await.read_message().await;
        assert_says(&head, "forestall; hit");
        assert_eq!(body, "encoded");
    }
}

#[tokio::test]
async fn a_requests_header_names_keep_their_case() {
    let origin = RawOrigin::new().await;
    let edge = Edge::configured(&origin.route());
    let lines = ["SOAPAction: a", "x-lower: b", "X-UPPER: c", "x-UPPER: d", "user-AGENT: e"];

    for method in ["GET", "POST"] {
        let request = format!("{method} / HTTP/1.1\r\nHost: a\r\n{}\r\n\r\n", lines.join("\r\n"));
        let mut client = RawConnection::open(edge.0, request).await;
        let head = origin.respond(&[], "").await;

        assert_says(&head, &lines.join("\r\n"));
        assert_says(&head, "\r\nx-forwarded-for: ");
        client.read_message().await;
    }
}

#[tokio::test]
async fn a_responses_header_names_keep_their_case_on_a_miss_a_hit_and_from_disk() {
    let origin = RawOrigin::new().await;
    let mut edge = Edge::configured(&(origin.route() + "[cache]\nadmit = 'always'"));
    let lines = ["cache-CONTROL: max-age=60", "X-MiXed: a", "x-mixed: b", "CONTENT-TYPE: a/b"];

    let mut client = get(&edge, b"/").await;
    origin.respond(&lines, "page").await;
    let (miss, _) = client.read_message().await;
    let (hit, _) = get(&edge, b"/").await.read_message().await;
    edge.has_written(1).await;
    edge.restart().await;
    let (from_disk, _) = get(&edge, b"/").await.read_message().await;

    assert_eq!(edge.metric("disk_hits_total").await, 1);
    for (head, outcome) in [(miss, "fwd"), (hit, "hit"), (from_disk, "hit")] {
        assert_says(&head, &format!("\r\ncache-status: forestall; {outcome}"));
        for line in lines {
            assert_says(&head, &format!("\r\n{line}\r\n"));
        }
    }
}

#[tokio::test]
async fn a_thousand_fields_pass_both_ways_and_are_stored() {
    let origin = RawOrigin::new().await;
    let edge = Edge::configured(&origin.route());
    let lines: Vec<_> = (0..1000).map(|number| format!("X-Field-{number}: {number}")).collect();
    let fields = lines.join("\r\n");
    let request = format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n");

    let mut client = RawConnection::open(edge.0, &request).await;
    assert_says(&origin.respond(&[FRESH, &fields], "page").await, &fields);
    assert_says(&client.read_message().await.0, &fields);

    client.send(&request).await;
    let (head, _) = client.read_message().await;
    assert_says(&head, &fields);
    assert_says(&head, "forestall; hit");
}

#[tokio::test]
async fn the_limit_on_a_head_counts_its_bytes() {
    const LIMIT: usize = 8 << 10;
    let origin = Origin::counting(&[]);
    let edge = Edge::with_route(&origin, "[limits]\nheader = '8KiB'");
    let head_of = |bytes: usize| {
        let start = "GET / HTTP/1.1\r\nHost: a\r\nX: ";
        format!("{start}{}\r\n\r\n", "y".repeat(bytes - start.len() - 4))
    };
    let long_target = format!("GET /{} HTTP/1.1\r\nHost: a\r\n\r\n", "x".repeat(LIMIT));

    assert_eq!(statuses(&edge.raw(head_of(LIMIT)).await), ["200"]);
    assert_eq!(statuses(&edge.raw(head_of(LIMIT + 1)).await), ["431"]);
    assert_eq!(statuses(&edge.raw(long_target).await), ["414"]);

    edge.has_refused("header", 1).await;
    edge.has_refused("url", 1).await;
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn every_refusal_has_a_cache_status_and_a_log_line() {
    let origin = Origin::counting(&[]);
    let keys = "[limits]\nheader = '8KiB'\nbody = 10\n[log]\naccess = 'access.log'";
    let mut edge = Edge::with_route(&origin, keys);
    let long = "x".repeat(9000);
    let post = |target: &str, rest: &str| format!("POST {target} HTTP/1.1\r\nHost: a\r\n{rest}");
    // Each with the words by which its log line is found.
    let cases = [
        ("NONSENSE", "400", "NONSENSE".to_owned()),
        ("/space", "400", "GET /space here HTTP/1.1\r\nHost: a".to_owned()),
        ("/version", "505", "GET /version HTTP/3.0\r\nHost: a".to_owned()),
        ("/no-host", "400", "GET /no-host HTTP/1.1".to_owned()),
        ("/field", "400", post("/field", "no colon")),
        ("/length", "400", post("/length", "Content-Length: many")),
        ("/both", "400", post("/both", "Content-Length: 1\r\nTransfer-Encoding: chunked")),
        ("/coding", "501", post("/coding", "Transfer-Encoding: gzip, chunked")),
        ("/chunk", "400", post("/chunk", "Transfer-Encoding: chunked\r\n\r\nzz")),
        ("/body", "413", post("/body", "Content-Length: 11")),
        ("/head", "431", post("/head", &format!("X: {long}"))),
        ("/target", "414", post(&format!("/target{long}"), "X: y")),
    ];

    for (name, status, request) in &cases {
        let response = edge.raw(format!("{request}\r\n\r\n")).await;
        assert_eq!(statuses(&response), [*status], "{name}: {response}");
        assert_says(&response, "\r\ncache-status: forestall");
    }

    edge.stop().await;
    let log = std::fs::read_to_string(edge.file("access.log")).unwrap();
    assert_eq!(log.lines().count(), cases.len(), "{log}");
    for (name, status, _) in &cases {
        let line = log.lines().find(|line| line.contains(name));
        assert_says(line.unwrap_or(name), &format!("\" {status} "));
    }
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_request_smuggled_behind_a_valid_pipelined_one_is_refused() {
    let origin = Origin::new(|_| ok(&[], "page\n"));
    let edge = Edge::before(&origin);
    let smuggled = "0\r\n\r\nGET /admin HTTP/1.1\r\nHost: a\r\n\r\n";
    let valid_requests = [
        GET,
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
    ];
    let framings = [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 6",
        "Transfer-Encoding : chunked",
    ];

    for valid in valid_requests {
        for framing in framings {
            let second = format!("POST /second HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n");
            let responses = edge.raw(format!("{valid}{second}{smuggled}")).await;
            assert_eq!(statuses(&responses), ["200", "400"], "{framing}: {responses}");
        }
    }

    assert!(origin.requests().iter().all(|request| request.target == "/"));
}

#[tokio::test]
async fn an_origin_connection_is_reused_only_if_its_response_had_a_certain_end() {
    let forged = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged";
    let chunked = "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    for (response, is_reused) in [
        ("200 OK\r\nContent-Length: 2\r\n\r\nok".to_owned(), true),
        (format!("200 OK\r\n{chunked}"), true),
        ("204 No Content\r\n\r\n".to_owned(), true),
        (format!("200 OK\r\nContent-Length: 2\r\n\r\nok{forged}"), false),
        (format!("200 OK\r\n{chunked}{forged}"), false),
        ("204 No Content\r\nContent-Length: 44\r\n\r\n".to_owned(), false),
        (format!("200 OK\r\nContent-Length: 2\r\n{chunked}"), false),
    ] {
        let origin = RawOrigin::new().await;
        let edge = Edge::configured(&(origin.route() + "cache = false"));
        // One client connection, so that both requests use the same worker's pool.
        let mut client = ClientConnection::open(edge.0).await;
        let first_response = async {
            let (mut upstream, _) = origin.accept().await;
            upstream.send(format!("HTTP/1.1 {response}")).await;
            upstream
        };
        let (first, mut upstream) = tokio::join!(client.get("/1", &[]), first_response);
        assert_eq!(first.status.to_string(), response[..3]);

        let second_response = async {
            assert_eq!(upstream.try_read_head().await.is_some(), is_reused, "{response}");
            if !is_reused {
                upstream = origin.accept().await.0;
            }
            upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecond").await;
        };
        let (second, ()) = tokio::join!(client.get("/2", &[]), second_response);
        assert_eq!(second.text(), "second", "{response}");
    }
}

#[tokio::test]
async fn a_small_stored_response_arrives_in_one_read() {
    let body = noise(1, 1000);
    let origin = Origin::new(|_| ok(&[FRESH], noise(1, 1000)));
    for edge in Edge::on_both_drivers(&route_to(&origin)) {
        let mut client = RawConnection::open(edge.0, GET).await;
        client.read_message().await;

        for _ in 0..200 {
            client.send(GET).await;
            let mut buffer = [0; 4096];
            let length = with_timeout(client.0.read(&mut buffer)).await.unwrap();

            assert!(buffer.starts_with(b"HTTP/1.1 200 OK\r\n"));
            assert!(buffer[..length].ends_with(&body), "the first read had {length} bytes");
        }
    }
    assert_eq!(origin.count(), 2);
}
