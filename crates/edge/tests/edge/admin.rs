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
    assert!(edge.admin.get("/").await.text().contains(" 3  Requests from clients"));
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
            edge.admin.send(method, "/purge", &[header], body).await.status,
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
