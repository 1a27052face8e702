//! Live requests on the admin port.

use forestall_edge::admin::{self, AdminError, LiveRequests, TailFilter, Token};
use serde_json::Value;

use crate::support::*;

type Filter = &'static [(&'static str, &'static str)];

async fn watch(edge: &Edge, pairs: Filter) -> Result<LiveRequests, AdminError> {
    let token = Token::find(Some(&edge.file("token"))).unwrap();
    admin::tail(edge.admin.0, &token, &TailFilter::new(pairs).unwrap()).await
}

async fn next(requests: &mut LiveRequests) -> Value {
    serde_json::from_str(&with_timeout(requests.next()).await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_line_has_the_route_the_upstream_and_the_reason_but_no_credential() {
    let origin =
        Origin::new(|request| ok(&["cache-control: private"], request.header("x-request-id")));
    let edge = Edge::with_route(&origin, "[log]\nredact = ['ssn']");
    let mut requests = watch(&edge, &[]).await.unwrap();

    let headers = ["authorization: Bearer SECRET", "cookie: a=SECRET", "referer: /?token=SECRET"];
    let response = edge.get_with("/me?a=1&apiKey=SECRET&code=SECRET&ssn=SECRET", &headers).await;

    let line = next(&mut requests).await;
    assert!(!line.to_string().contains("SECRET"), "{line}");
    assert_eq!(line["target"], "/me?a=1&apiKey=REDACTED&code=REDACTED&ssn=REDACTED");
    assert_eq!([&line["route"], &line["miss_reason"]], ["/*", "private"]);
    assert_eq!([&line["upstream"], &line["request_id"]], [&origin.url(), &response.text()]);
    assert!(line["upstream_time_ms"].as_f64().unwrap() > 0.0);
}

#[tokio::test]
async fn each_filter_lets_only_its_own_requests_through() {
    let origin = Origin::new(|request| match request.target.as_str() {
        "/api/broken" => status(503, &[], ""),
        _ => ok(&[FRESH], ""),
    });
    let config = route_to(&origin) + "[clients]\ntrusted_proxies = ['127.0.0.1']";
    let mut edge = Edge::with_one_worker(&config);
    let cases: [(Filter, &[&str]); 7] = [
        (&[("status", "404, 5xx")], &["/api/broken"]),
        (&[("path", "/api/*")], &["/api/broken", "/%61pi/b"]),
        (&[("path", "/api/*"), ("status", "200")], &["/%61pi/b"]),
        (&[("host", "*.other.test")], &["/%61pi/b"]),
        (&[("client", "10.0.0.0/8")], &["/%61pi/b"]),
        (&[("cache", "HIT")], &["/a"]),
        (&[("miss", "true")], &["/a", "/api/broken", "/%61pi/b"]),
    ];
    let mut watchers = Vec::new();
    for (pairs, _) in cases {
        watchers.push(watch(&edge, pairs).await.unwrap());
    }
    // Watchers outlast a reload.
    edge.reload(&config).unwrap();

    for target in ["/a", "/a", "/api/broken"] {
        edge.get(target).await;
    }
    edge.get_with("/%61pi/b", &["host: WWW.other.test:80", "x-forwarded-for: 10.1.2.3"]).await;

    for (requests, (pairs, targets)) in watchers.iter_mut().zip(cases) {
        for target in targets {
            assert_eq!(next(requests).await["target"], *target, "{pairs:?}");
        }
    }
    edge.stop().await;
    for (requests, (pairs, _)) in watchers.iter_mut().zip(cases) {
        assert_eq!(with_timeout(requests.next()).await, None, "{pairs:?}");
    }
}

#[tokio::test]
async fn it_needs_the_token_and_a_valid_filter_and_takes_sixteen_watchers() {
    let edge = Edge::configured("[[site]]\nrespond = ''");
    let token = format!("authorization: Bearer {TOKEN}");
    assert_eq!(edge.admin.get_with("/tail", &["host: localhost"]).await.status, 401);
    for query in ["status=5", "path=api", "client=me", "cache=warm", "host=a*", "colour=red"] {
        assert_eq!(edge.admin.get_with(&format!("/tail?{query}"), &[&token]).await.status, 400);
    }

    let mut watchers = Vec::new();
    for _ in 0..16 {
        watchers.push(watch(&edge, &[]).await.unwrap());
    }
    assert!(watch(&edge, &[]).await.unwrap_err().to_string().contains("16 are watching"));
    drop(watchers);
    edge.reaches("tail_watchers", 0).await;
}

#[tokio::test]
async fn a_watcher_that_does_not_read_loses_lines_and_is_told_how_many() {
    const COUNT: u64 = 3000;
    let edge = Edge::configured("[[site]]\nrespond = ''");
    let mut requests = watch(&edge, &[]).await.unwrap();

    // Together these are more than the sockets' buffers hold.
    let request = format!("GET /{} HTTP/1.1\r\nhost: a\r\n\r\n", "x".repeat(8000));
    for _ in 0..COUNT / 50 {
        edge.raw(request.repeat(49) + &request.replace("1.1", "1.0")).await;
    }

    let mut shown = 0;
    let mut dropped = 0;
    while shown + dropped < COUNT {
        match next(&mut requests).await["dropped"].as_u64() {
            Some(count) => dropped += count,
            None => shown += 1,
        }
    }
    assert!(shown > 0 && dropped > 0 && shown + dropped == COUNT, "{shown} and {dropped}");
}
