//! The admin port and the access log.

use crate::support::*;

#[tokio::test]
async fn counters_follow_the_traffic() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::before(&origin);

    for _ in 0..3 {
        edge.get("/").await;
    }

    assert_eq!(edge.metric("requests_total").await, 3);
    assert_eq!(edge.metric("cache_hits_total").await, 2);
    assert_eq!(edge.metric("origin_requests_total").await, 1);
    assert_eq!(edge.admin.get("/healthz").await.text(), "ok\n");
}

#[tokio::test]
async fn the_admin_port_answers_only_under_names_that_no_stranger_controls() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::configured(&format!(
        "admin_hosts = ['Edge.Corp.test', '*.pods.test']\n\
         [[site]]\n[[site.route]]\npath = '/*'\norigin = '{}'",
        origin.url()
    ));
    let status = async |path, headers: &[&str]| edge.admin.get_with(path, headers).await.status;

    for name in ["127.0.0.1:1", "[::1]:8790", "LocalHost.", "edge.corp.test:8790", "a.pods.test"] {
        assert_eq!(status("/metrics", &[&format!("host: {name}")]).await, 200, "{name}");
    }
    for name in
        ["other.test:8790", "127.0.0.1.other.test", "localhost.other.test", "xpods.test", ""]
    {
        for path in ["/", "/metrics", "/ids", "/explain"] {
            assert_eq!(status(path, &[&format!("host: {name}")]).await, 403, "{name}{path}");
        }
    }
    assert_eq!(status("/healthz", &["host: other.test"]).await, 200);
    let bearer = format!("authorization: Bearer {TOKEN}");
    assert_eq!(status("/metrics", &["host: other.test", &bearer]).await, 200);
}

#[tokio::test]
async fn a_page_from_another_site_may_link_to_the_status_page_and_no_more() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::before(&origin);
    let (document, frame) = ("sec-fetch-dest: document", "sec-fetch-dest: iframe");

    for (method, path, fields, status) in [
        ("POST", "/explain", ["origin: http://localhost:1", "x: y"], 200),
        ("POST", "/explain", ["origin: https://a.test", "sec-fetch-site: same-origin"], 200),
        ("POST", "/explain", ["origin: http://localhost:2", "x: y"], 403),
        ("POST", "/explain", ["origin: null", "x: y"], 403),
        ("POST", "/explain", ["sec-fetch-site: same-site", document], 403),
        ("OPTIONS", "/purge", ["origin: http://other.test", "x: y"], 403),
        ("GET", "/metrics", ["sec-fetch-site: cross-site", document], 403),
        ("GET", "/", ["sec-fetch-site: cross-site", frame], 403),
        ("GET", "/", ["sec-fetch-site: cross-site", document], 200),
    ] {
        let headers = ["host: localhost:1", fields[0], fields[1]];
        let seen = edge.admin.send(method, path, &headers, r#"{"url": "/"}"#).await;

        assert_eq!(seen.status, status, "{method} {path} {fields:?}");
        assert_eq!(seen.headers["x-frame-options"], "DENY");
        assert!(!seen.headers.contains_key("access-control-allow-origin"));
    }
}

#[tokio::test]
async fn a_purge_needs_the_token_and_a_wrong_order_purges_nothing() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::before(&origin);
    let bearer = format!("authorization: Bearer {TOKEN}");
    edge.get("/").await;

    for (method, header, body, status) in [
        ("POST", "x: y", r#"{"all": true}"#, 401),
        ("POST", "authorization: Bearer wrong", r#"{"all": true}"#, 401),
        ("GET", &bearer, "", 405),
        ("POST", &bearer, "{}", 400),
        ("POST", &bearer, r#"{"url": "/"}"#, 400),
        ("POST", &bearer, r#"{"urls": ["/", "shop.test/x"]}"#, 400),
    ] {
        assert_eq!(
            edge.admin.send(method, "/purge", &["host: localhost", header], body).await.status,
            status,
            "{body}"
        );
    }

    assert!(edge.get("/").await.is_hit());
}

async fn logged(format: &str) -> String {
    let origin = Origin::counting(&[FRESH]);
    let mut edge =
        Edge::with_route(&origin, &format!("[log]\naccess = 'log'\nformat = '{format}'"));
    edge.raw(
        b"GET /caf\xC3\xA9?a=1 HTTP/1.1\r\nHost: a\r\nUser-Agent: say \"hi\"\t\\ \xFF\r\n\r\n",
    )
    .await;
    edge.stop().await;
    std::fs::read_to_string(edge.file("log")).unwrap()
}

#[tokio::test]
async fn the_combined_log_escapes_what_clients_send() {
    assert_eq!(
        logged("combined").await,
        "127.0.0.1 - - [17/Mar/2030:17:46:40 +0000] \"GET /caf\\xC3\\xA9?a=1 HTTP/1.1\" 200 1 \"-\" \
         \"say \\x22hi\\x22\\x09\\x5C \\xFF\"\n"
    );
}

#[tokio::test]
async fn the_json_log_has_one_object_a_line() {
    let line: serde_json::Value = serde_json::from_str(&logged("json").await).unwrap();

    assert_eq!(line["time"], "2030-03-17T17:46:40.000Z");
    assert_eq!(line["target"], "/café?a=1");
    assert_eq!(line["user_agent"], "say \"hi\"\t\\ \u{fffd}");
    assert_eq!(line["cache_status"], "forestall; fwd=uri-miss; stored");
    assert_eq!(
        (&line["status"], &line["bytes"], &line["host"]),
        (&200.into(), &1.into(), &"a".into())
    );
}
