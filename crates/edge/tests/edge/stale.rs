//! Validation, and the uses of a stale response.

use futures_util::future::try_join_all;

use crate::support::*;

/// Answers first with `headers`, and then with `later`.
fn changing(headers: &'static [&'static str], later: fn() -> Option<OriginResponse>) -> Origin {
    Origin::waiting(move |asked| {
        std::future::ready(if asked.number == 1 { Some(ok(headers, "old")) } else { later() })
    })
}

#[tokio::test]
async fn a_304_gives_the_stored_body_new_headers_and_a_new_lifetime() {
    let origin =
        changing(&[FRESH, "etag: \"a\"", "x-kept: 1", "x-new: 1", "surrogate-key: t"], || {
            Some(status(304, &["cache-control: max-age=100", "x-new: 2"], ""))
        });
    let edge = Edge::before(&origin);
    edge.get("/").await;
    edge.advance(60);

    let validated = edge.get("/").await;
    edge.advance(99);
    let hit = edge.get("/").await;

    assert_eq!(origin.last().header("if-none-match"), "\"a\"");
    assert_eq!(validated.outcome(), "fwd=stale; fwd-status=304; stored");
    assert!(hit.is_hit());
    assert_eq!([hit.text(), hit.header("x-kept"), hit.header("x-new")], ["old", "1", "2"]);
    assert!(edge.explain("/", &[]).await.contains("tags: 1"));
}

#[tokio::test]
async fn a_cookie_on_a_304_goes_to_its_own_client_alone() {
    let origin = Origin::new(|asked| match asked.number {
        2 => status(304, &[FRESH, "set-cookie: mine=1"], ""),
        _ => ok(&[FRESH, "etag: \"a\""], "page"),
    });
    let edge = Edge::before(&origin);
    edge.get("/").await;
    edge.advance(60);

    let (own, other) = (edge.get("/").await, edge.get("/").await);

    assert_eq!([own.text(), own.header("set-cookie")], ["page", "mine=1"]);
    assert_eq!([other.text(), other.header("set-cookie")], ["page", ""]);
}

#[tokio::test]
async fn a_304_for_another_version_is_not_believed() {
    let origin = Origin::new(|asked| match asked.number {
        2 => status(304, &[FRESH, "etag: \"b\""], ""),
        number => ok(&[FRESH, "etag: \"a\""], number.to_string()),
    });
    let edge = Edge::before(&origin);
    edge.get("/").await;
    edge.advance(60);

    assert_eq!(edge.get("/").await.text(), "3");
}

#[tokio::test]
async fn a_head_request_freshens_the_same_version_and_outdates_another() {
    let origin = Origin::new(|asked| {
        let is_changed = asked.target == "/changes" && asked.method == "HEAD";
        ok(&[FRESH, if is_changed { "etag: \"b\"" } else { "etag: \"a\"" }], "page")
    });
    let edge = Edge::before(&origin);

    for (target, outcome) in
        [("/stays", "hit; detail=memory"), ("/changes", "fwd=uri-miss; stored")]
    {
        edge.get(target).await;
        edge.advance(60);
        edge.send("HEAD", target, &[], "").await;
        assert_eq!(edge.get(target).await.outcome(), outcome);
    }
}

#[tokio::test]
async fn within_stale_while_revalidate_nobody_waits_and_one_fetch_refreshes() {
    let gate = Gate::closed();
    let origin = Origin::behind(&gate, |asked| {
        ok(&["cache-control: max-age=60, stale-while-revalidate=30"], asked.number.to_string())
    });
    let edge = Edge::before(&origin);
    gate.set_open(true);
    edge.get("/").await;
    gate.set_open(false);
    edge.advance(70);

    for seen in try_join_all((0..10).map(|_| edge.spawn("/", &[]))).await.unwrap() {
        assert_eq!(
            (seen.text(), seen.outcome()),
            ("1".into(), "hit; ttl=-10; detail=memory".into())
        );
    }
    gate.set_open(true);
    until(async || edge.get("/").await.text() == "2").await;
    assert_eq!(origin.count(), 2);

    edge.advance(90);
    assert_eq!(edge.get("/").await.text(), "3");
}

#[tokio::test]
async fn stale_if_error_covers_server_errors_for_its_window_only() {
    let origin =
        changing(&["cache-control: max-age=60, stale-if-error=30"], || Some(status(503, &[], "")));
    let edge = Edge::before(&origin);
    edge.get("/").await;

    edge.advance(89);
    let covered = edge.get("/").await;
    edge.advance(1);

    assert_eq!(covered.text(), "old");
    assert_eq!(covered.outcome(), "fwd=stale; fwd-status=503; detail=stale-if-error");
    assert_eq!(edge.get("/").await.status, 503);
}

#[tokio::test]
async fn an_unreachable_origin_is_covered_for_ten_seconds_unless_a_directive_forbids_it() {
    const CASES: &[(&[&str], u16)] = &[
        (&[FRESH], 200),
        (&["cache-control: max-age=60, must-revalidate"], 502),
        (&["cache-control: max-age=60, proxy-revalidate"], 502),
        (&["cache-control: s-maxage=60"], 502),
        (&["cache-control: no-cache", "etag: \"a\""], 502),
    ];
    for &(headers, status) in CASES {
        let origin = changing(headers, || None);
        let edge = Edge::before(&origin);
        edge.get("/").await;

        edge.advance(69);
        assert_eq!(edge.get("/").await.status, status, "{headers:?}");
        assert_eq!(edge.get_with("/", &["cache-control: no-cache"]).await.status, 502);
        edge.advance(1);
        assert_eq!(edge.get("/").await.status, 502, "{headers:?}");
    }
}

#[tokio::test]
async fn a_client_gets_a_stale_response_only_inside_a_window_that_somebody_else_gave() {
    for directive in ["cache-control: max-stale", "cache-control: stale-if-error=999"] {
        for (keys, seconds, status) in [
            ("", 61, 503),
            ("stale_if_error = '30s'", 89, 200),
            ("stale_if_error = '30s'", 90, 503),
        ] {
            let origin = changing(&[FRESH], || Some(crate::support::status(503, &[], "")));
            let edge = Edge::with_route(&origin, keys);
            edge.get("/").await;
            edge.advance(seconds);

            assert_eq!(edge.get_with("/", &[directive]).await.status, status, "{directive} {keys}");
        }
    }
}

#[tokio::test]
async fn a_head_request_can_find_a_page_withdrawn_but_one_clients_bad_request_cannot() {
    for (method, code, entries) in [("HEAD", 404, 0), ("GET", 403, 0), ("GET", 400, 1)] {
        let origin = Origin::new(move |asked| {
            status(if asked.number == 1 { 200 } else { code }, &[FRESH], "")
        });
        let edge = Edge::before(&origin);
        edge.get("/").await;

        edge.send(method, "/", &["cache-control: no-cache"], "").await;

        assert_eq!(edge.metric("cache_entries").await, entries, "{method} {code}");
    }
}
