//! The id that an origin and the log share.

use crate::support::*;

/// It repeats the id in its body, in the usual header and in one of its own.
fn echoing(more: &'static str) -> Origin {
    Origin::new(move |request| {
        let id = request.header("x-request-id");
        ok(&[FRESH, more, &format!("x-request-id: {id}"), &format!("x-seen-id: {id}")], id)
    })
}

fn is_generated(id: &str) -> bool {
    id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[tokio::test]
async fn the_origin_the_log_and_a_header_rule_get_one_id_that_no_stranger_chooses() {
    let origin = Origin::new(|request| {
        ok(&[], [request.header("x-request-id"), request.header("x_request_id")].concat())
    });
    let keys = "headers.set_response.X-Id = '{request_id}'\n\
                [log]\naccess = 'log'\nformat = '{request_id}'";
    let edge = Edge::with_route(&origin, keys);

    let response = edge.get_with("/", &["x-request-id: mine", "x_request_id: mine"]).await;

    assert!(is_generated(&response.text()), "{}", response.text());
    assert_eq!(response.header("x-id"), response.text());
    assert_eq!(edge.logged("log", 1).await, [response.text()]);
    assert_ne!(edge.get("/").await.text(), response.text());
}

#[tokio::test]
async fn a_trusted_proxys_id_is_kept_if_it_is_harmless() {
    let origin = echoing("x-frame-options: SAMEORIGIN");
    let edge = Edge::with_route(&origin, "[clients]\ntrusted_proxies = ['127.0.0.1']");

    assert_eq!(edge.get_with("/a", &["x-request-id: SAMEORIGIN"]).await.text(), "SAMEORIGIN");
    let hit = edge.get_with("/a", &["x-request-id: other"]).await;
    assert!(hit.is_hit());
    assert_eq!([hit.header("x-request-id"), hit.header("x-seen-id")], ["", ""]);
    assert_eq!(hit.header("x-frame-options"), "SAMEORIGIN");

    for (at, id) in ["a b", "a\"", &"a".repeat(129)].into_iter().enumerate() {
        let response = edge.get_with(&format!("/{at}"), &[&format!("x-request-id: {id}")]).await;
        assert!(is_generated(&response.text()), "{id}");
    }
}

#[tokio::test]
async fn an_echoed_id_goes_to_its_own_client_and_is_never_replayed() {
    let origin = echoing("x-other: 1");
    let edge =
        Edge::with_route(&origin, "headers.set_request.X-Both = '{header.x-a} {request_id}'");

    let miss = edge.get("/").await;
    let hit = edge.get("/").await;

    assert_eq!([miss.header("x-request-id"), miss.header("x-seen-id")], [miss.text(), miss.text()]);
    assert!(hit.is_hit());
    assert_eq!([hit.header("x-request-id"), hit.header("x-seen-id")], ["", ""]);
    assert_eq!(hit.header("x-other"), "1");
}

#[tokio::test]
async fn an_anonymous_fetch_does_not_have_the_members_id() {
    let origin = echoing("x-other: 1");
    let edge = Edge::before(&origin);

    let members = edge.get_with("/", &["cookie: session=alice"]).await.text();
    until(async || origin.count() == 2).await;

    let anonymous = origin.last().header("x-request-id");
    assert!(is_generated(&anonymous) && anonymous != members, "{anonymous}");
}

#[tokio::test]
async fn a_response_that_varies_by_the_id_is_not_stored() {
    let origin = echoing("vary: X-Request-Id");
    let edge = Edge::before(&origin);

    assert_ne!(edge.get("/").await.text(), edge.get("/").await.text());
    assert_eq!(edge.metric(r#"cache_misses_total{reason="vary"}"#).await, 2);
}

#[tokio::test]
async fn the_id_can_be_turned_off_and_cannot_be_put_in_a_cache_key() {
    let origin = echoing("x-other: 1");
    let mut edge = Edge::with_route(&origin, "[log]\nrequest_id_header = 'off'");

    assert_eq!(edge.get_with("/", &["x-request-id: mine"]).await.text(), "mine");
    let error = edge.reload(&(route_to(&origin) + "rewrite = '/?id={request_id}'")).unwrap_err();
    assert!(error.contains("send it in a header"), "{error}");
}
