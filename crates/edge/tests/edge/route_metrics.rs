//! Metrics by site and route, origins' latency, and the rankings.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_routes_series_add_up_to_the_totals_and_outlast_a_reload() {
    let origin = Origin::counting(&[FRESH]);
    let routes = ["path = '/api/*'\nORIGIN", "path_regex = '\\.php$'\nstatus = 403\nrespond = ''"];
    let config = site_with(&origin, &routes);
    let mut edge = Edge::configured(&config);

    for target in ["/api/a", "/api/a", "/x.php", "/none"] {
        edge.get(target).await;
    }
    edge.reload(&format!("client_timeout = '9s'\n{config}")).unwrap();
    edge.get("/api/a").await;

    let api = r#"site="default",route="/api/*""#;
    for (name, count) in [
        (format!(r#"route_responses_total{{{api},class="2xx"}}"#), 3),
        (format!(r#"route_cache_total{{{api},outcome="hit"}}"#), 2),
        (format!(r#"route_cache_total{{{api},outcome="miss"}}"#), 1),
        (format!("route_duration_seconds_count{{{api}}}"), 3),
        (r#"route_responses_total{site="default",route="~ \\.php$",class="4xx"}"#.to_owned(), 1),
        (r#"route_responses_total{site="",route="",class="4xx"}"#.to_owned(), 1),
        (r#"responses_total{class="4xx"}"#.to_owned(), 2),
        (format!(r#"origin_duration_seconds_count{{origin="{}"}}"#, origin.url()), 1),
    ] {
        assert_eq!(edge.metric(&name).await, count, "{name}");
    }
    edge.reaches(&format!("route_body_bytes_total{{{api}}}"), 3).await;
}

#[tokio::test]
async fn sites_and_routes_beyond_the_limit_share_a_series() {
    let site = |at| {
        format!(
            "[[site]]\nhosts = '*.s{at}.test'\nroute = [{{ path = ['/a', '/b'], respond = '' }}]\n"
        )
    };
    let edge = Edge::configured(&(0..202).map(site).collect::<String>());

    for (at, path) in [(99, "/b"), (100, "/a"), (100, "/b"), (200, "/a"), (201, "/a"), (201, "/b")]
    {
        edge.get_with(path, &[&format!("host: www.s{at}.test")]).await;
    }

    for (site, route, count) in
        [("*.s99.test", "/b", 1), ("*.s100.test", "other", 2), ("other", "other", 3)]
    {
        let name = format!(r#"route_responses_total{{site="{site}",route="{route}",class="2xx"}}"#);
        assert_eq!(edge.metric(&name).await, count, "{name}");
    }
}

#[tokio::test]
async fn reasons_and_costly_urls_are_ranked_without_credentials() {
    let origin = Origin::counting(&["cache-control: no-store"]);
    let edge = Edge::before(&origin);
    let get = async |path, headers| edge.admin.get_with(path, headers).await;
    let token = format!("authorization: Bearer {TOKEN}");
    let token = [token.as_str()];

    for secret in 0..3 {
        edge.get(&format!("/search?q=a&access_token={secret}")).await;
    }
    edge.send("POST", "/search?q=a&access_token=9", &[], "").await;

    let reasons: Value =
        serde_json::from_str(&get("/misses", &["host: localhost"]).await.text()).unwrap();
    let ranked = [0, 1].map(|at| json!([reasons[at]["reason"], reasons[at]["requests"]]));
    assert_eq!(ranked, [json!(["no-store", 3]), json!(["method", 1])]);
    assert_eq!(get("/costs", &["host: localhost"]).await.status, 401);
    let urls: Value = serde_json::from_str(&get("/costs", &token).await.text()).unwrap();
    assert_eq!(urls[0]["url"], "shop.test/search?q=a&access_token=REDACTED");
    assert_eq!((&urls[0]["requests"], &urls[1]), (&json!(4), &Value::Null));

    edge.advance(600);
    assert_eq!(get("/costs", &token).await.text(), "[]\n");
}
