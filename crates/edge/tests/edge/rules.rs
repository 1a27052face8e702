//! What an operator sets on a route.

use crate::support::*;

#[tokio::test]
async fn a_route_can_turn_caching_off() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::with_route(&origin, "cache = false");

    edge.get("/").await;

    assert_eq!(edge.get("/").await.outcome(), "fwd=bypass");
    assert_eq!(edge.metric("cache_entries").await, 0);
}

/// For how many seconds, of 0, 10, 60 and 100, a response is reused.
async fn lifetime(keys: &str, code: u16, headers: &'static [&'static str]) -> u64 {
    let origin = Origin::new(move |_| status(code, headers, ""));
    let edge = Edge::with_route(&origin, keys);
    edge.get("/").await;
    let mut age = 0;
    for next in [10, 60, 100] {
        edge.advance(next - 1 - age);
        if !edge.get("/").await.is_hit() {
            return if age == 0 { 0 } else { age + 1 };
        }
        age = next - 1;
    }
    100
}

#[tokio::test]
async fn a_routes_lifetime_fills_in_or_overrides_but_never_beats_private() {
    assert_eq!(lifetime("ttl = '10s'", 200, &[]).await, 10);
    assert_eq!(lifetime("ttl = '10s'", 200, &[FRESH]).await, 60);
    assert_eq!(lifetime("ttl = '10s'", 500, &[]).await, 0);
    assert_eq!(lifetime("override_ttl = '10s'", 200, &[FRESH]).await, 10);
    assert_eq!(lifetime("override_ttl = '100s'", 200, &["cache-control: no-cache"]).await, 100);
    assert_eq!(lifetime("override_ttl = '10s'", 200, &["cache-control: private"]).await, 0);
    assert_eq!(lifetime("override_ttl = '10s'", 200, &["cache-control: no-store"]).await, 0);
    assert_eq!(
        lifetime(
            "ttl = '10s'",
            200,
            &["cache-control: private", "cdn-cache-control: stale-if-error=60"]
        )
        .await,
        0
    );
    let by_status = "status_ttl = { 404 = '10s', 4xx = '1m', any = '100s' }";
    assert_eq!(lifetime(by_status, 404, &[]).await, 10);
    assert_eq!(lifetime(by_status, 403, &[]).await, 60);
    assert_eq!(lifetime(by_status, 503, &[]).await, 100);
}

#[tokio::test]
async fn a_route_can_set_both_stale_windows() {
    let origin =
        Origin::new(
            |asked| if asked.number == 1 { ok(&[FRESH], "old") } else { status(500, &[], "") },
        );
    let edge = Edge::with_route(&origin, "stale_while_revalidate = '10s'\nstale_if_error = '1m'");
    edge.get("/").await;

    edge.advance(65);
    assert_eq!(edge.get("/").await.outcome(), "hit; ttl=-5; detail=memory");
    edge.advance(50);
    assert_eq!(edge.get("/").await.text(), "old");
    edge.advance(5);
    assert_eq!(edge.get("/").await.status, 500);
}

#[tokio::test]
async fn an_ignored_parameter_reaches_neither_the_origin_nor_another_client() {
    let origin =
        Origin::new(|asked| status(301, &[FRESH, &format!("location: /new{}", asked.target)], ""));
    let edge = Edge::with_route(&origin, "ignore_tracking = true\nignore_query = ['ref*']");

    edge.get("/?utm_source=alice&id=1&referrer=alice").await;
    let second = edge.get("/?id=1&gclid=bob").await;

    assert!(second.is_hit());
    assert_eq!(second.header("location"), "/new/?id=1&gclid=bob");
    assert_eq!(edge.get("/?id=1").await.header("location"), "/new/?id=1");
    assert_eq!(origin.last().target, "/?id=1");
    assert!(!edge.get("/?id=2").await.is_hit());
}

#[tokio::test]
async fn a_route_can_keep_only_some_parameters() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::with_route(&origin, "keep_query = ['page']");

    edge.get("/?a=1&page=2").await;

    assert_eq!(origin.last().target, "/?page=2");
    assert!(edge.get("/?page=2&b=3").await.is_hit());
}

#[tokio::test]
async fn headers_and_cookies_can_be_part_of_the_key() {
    let origin = Origin::counting(&[]);
    let edge = Edge::with_route(
        &origin,
        "ttl = '1m'\nkey_headers = ['X-Device-*']\nkey_cookies = ['currency']",
    );

    for (headers, expected) in [
        (&["x-device-kind: phone"][..], "1"),
        (&["x-device-kind: desk"], "2"),
        (&["cookie: currency=eur"], "3"),
        (&["cookie: currency=usd"], "4"),
        (&["cookie: currency=eur"], "3"),
        (&["x-device-kind: phone"], "1"),
    ] {
        assert_eq!(edge.get_with("/", headers).await.text(), expected, "{headers:?}");
    }
}

#[tokio::test]
async fn removed_cookies_neither_reach_the_origin_nor_spoil_a_hit() {
    let origin = Origin::counting(&[]);
    let edge = Edge::with_route(&origin, "ttl = '1m'\nremove_cookies = ['_ga*']");

    edge.get_with("/", &["cookie: _ga=1; _ga_X=2"]).await;
    assert!(edge.get_with("/", &["cookie: _ga=3"]).await.is_hit());
    assert!(!edge.get_with("/", &["cookie: _ga=3; session=4"]).await.is_hit());

    assert_eq!(
        origin.requests().iter().map(|a| a.header("cookie")).collect::<Vec<_>>(),
        ["", "session=4"]
    );
}

#[tokio::test]
async fn a_cookie_or_a_header_can_send_a_request_past_the_cache() {
    let origin = Origin::counting(&[FRESH]);
    let edge =
        Edge::with_route(&origin, "bypass_cookies = ['login_*']\nbypass_headers = ['X-Preview']");
    edge.get("/").await;

    assert_eq!(edge.get_with("/", &["cookie: a=1; login_7=me"]).await.text(), "2");
    assert_eq!(edge.get_with("/", &["x-preview: 1"]).await.text(), "3");
    assert_eq!(edge.get_with("/", &["cookie: a=1"]).await.text(), "1");
}

#[tokio::test]
async fn a_clients_no_cache_reaches_the_origin_unless_the_route_ignores_it() {
    for (keys, outcome) in
        [("", "fwd=request; stored"), ("ignore_client_no_cache = true", "hit; detail=memory")]
    {
        let origin = Origin::counting(&[FRESH]);
        let edge = Edge::with_route(&origin, keys);
        edge.get("/").await;

        for header in ["cache-control: no-cache", "cache-control: max-age=0", "pragma: no-cache"] {
            assert_eq!(edge.get_with("/", &[header]).await.outcome(), outcome);
        }
    }
}

#[tokio::test]
async fn ignore_tracking_leaves_parameters_that_only_begin_like_a_campaigns() {
    let origin = Origin::new(|asked| ok(&[FRESH], asked.target));
    let edge = Edge::with_route(&origin, "ignore_tracking = true");

    let seen = edge.get("/?pk__in=1,2&pk_campaign=a&pk_id=7&utm_zone=33&utm_source=b").await;

    assert_eq!(seen.text(), "/?pk__in=1,2&pk_id=7&utm_zone=33");
}
