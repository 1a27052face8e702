//! A purge that would cover less than its sender means is refused, and purges nothing.

use serde_json::{Value, json};

use crate::support::*;

async fn order(edge: &Edge, order: Value) -> Message {
    let bearer = format!("authorization: Bearer {TOKEN}");
    edge.admin.send("POST", "/purge", &[&bearer], &order.to_string()).await
}

#[tokio::test]
async fn the_admin_port_refuses_patterns_lists_and_urls_given_as_tags() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::before(&origin);
    edge.get("/kept").await;

    for (key, name, words) in [
        ("urls", "/a/*", "a pattern"),
        ("urls", "http://shop.test/*.css", "a pattern"),
        ("urls", "http://*.shop.test/a", "a pattern"),
        ("urls", "/a?page=*", "a pattern"),
        ("urls", "/a/[0-9]+", "a pattern"),
        ("urls", "/a/{id}", "a pattern"),
        ("urls", "/(a|b)", "a pattern"),
        ("urls", "/a/.+", "a pattern"),
        ("urls", "/a$", "a pattern"),
        ("urls", "//shop.test/a", "a leading `//`"),
        ("urls", "/a/../b", "a `..`"),
        ("urls", "/a/:id", "a parameter"),
        ("urls", "/a /b", "several URLs"),
        ("urls", "/a#top\n/b", "several URLs"),
        ("urls", "/a,/b", "several URLs"),
        ("urls", "http://shop.test/a;https://shop.test/b", "several URLs"),
        ("urls", "http://shop.test/ahttp://shop.test/b", "several URLs"),
        ("prefixes", "/a/.*", "leave out the `.*`"),
        ("prefixes", "/a/**", "a pattern"),
        ("prefixes", "/*/b/", "a pattern"),
        ("prefixes", "/a/ /b/", "several URLs"),
        ("tags", "/products/7", "looks like a URL"),
        ("tags", "sale HTTPS://shop.test/a", "looks like a URL"),
        ("tags", "product-*", "a pattern"),
        ("tags", "a|b", "a pattern"),
    ] {
        let good = if key == "tags" { "t" } else { "/kept" };
        let seen = order(&edge, json!({ key: [good, name] })).await;

        assert!(seen.status == 400 && seen.text().contains(words), "{name}: {}", seen.text());
        assert!(edge.get("/kept").await.is_hit(), "{name}");
    }
}

#[tokio::test]
async fn real_urls_with_odd_signs_are_purged_and_the_rest_when_they_are_said_to_be_literal() {
    let origin = Origin::new(|asked| ok(&[FRESH, &format!("cache-tag: {}", asked.target)], ""));
    let edge = Edge::before(&origin);
    let plain = ["/wiki/C++_(a)", "/w_1,h_2/https://a.test/b", "/$data?a[]=b|c&to=http://a.test/"];
    let plain = plain.map(|target| (target, json!({ "urls": [target] })));
    let escaped = [
        ("/a/*", json!({"urls": ["/a/%2A"]})),
        ("/a/*", json!({"urls": ["/a/*"], "literal": true})),
        ("/b", json!({"tags": ["/b"], "literal": true})),
    ];

    for (target, json) in plain.into_iter().chain(escaped) {
        edge.get(target).await;
        assert_eq!(order(&edge, json).await.status, 200, "{target}");
        assert!(!edge.get(target).await.is_hit(), "{target}");
    }
}

#[tokio::test]
async fn the_answer_says_what_was_accepted_as_it_was_read() {
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::with_route(&origin, "ignore_tracking = true");
    let urls = ["https://Shop.test.:8443/a?utm_source=b#c", " /d"];

    let json = json!({"urls": urls, "prefixes": ["/e/*"], "tags": ["f, g"], "soft": true});
    let answer: Value = serde_json::from_slice(&order(&edge, json).await.body).unwrap();

    let expected = json!({
        "accepted": 5,
        "urls": ["shop.test/a", "/d"],
        "prefixes": ["/e/"],
        "tags": ["f", "g"],
        "soft": true,
    });
    assert_eq!(answer, expected);
}

#[tokio::test]
async fn purge_and_ban_refuse_what_they_do_not_read() {
    let origin = Origin::counting(&[FRESH, "cache-tag: t"]);
    let edge = Edge::with_route(&origin, "[purge]\nallow = ['127.0.0.1']");
    edge.get("/").await;

    for (method, target, headers, body, words) in [
        ("PURGE", "/", &["xkey: t"][..], "", "xkey seems to name"),
        ("PURGE", "/", &["x-cache-key: t"], "", "x-cache-key seems to name"),
        ("PURGE", "/", &["xkey-softpurge: t"], "", "xkey-softpurge seems to name"),
        ("PURGE", "/", &["x-purge-regex: ^/a"], "", "x-purge-regex seems to name"),
        ("PURGE", "/", &["x-cache-tags-pattern: t"], "", "x-cache-tags-pattern seems to name"),
        ("PURGE", "/", &["cache-tags: t", "x-ban-url: /a"], "", "x-ban-url seems to name"),
        ("BAN", "/", &["x-url: /a"], "", "x-url seems to name"),
        ("PURGE", "/", &["x-purge-method: regex"], "", "ends in `.*`"),
        ("PURGE", "/", &["x-purge-method: directory"], "", "`default` or `exact`"),
        ("PURGE", "/", &["cache-tags: http://shop.test/a"], "", "not a list of tags"),
        ("PURGE", "/", &["surrogate-key: /a"], "", "not a list of tags"),
        ("PURGE", "/", &[], r#"{"urls": ["/a"]}"#, "a body is not read"),
        ("PURGE", "/*/a", &[], "", "an expression or a list"),
        ("PURGE", "/a/[0-9]+", &[], "", "an expression or a list"),
        ("PURGE", "/a,/b", &[], "", "an expression or a list"),
        ("PURGEKEYS", "/", &["xkey-purge: t"], "", "send PURGE or BAN"),
    ] {
        let seen = edge.send(method, target, headers, body).await;

        assert!(seen.status == 400 && seen.text().contains(words), "{words}: {}", seen.text());
        assert!(edge.get("/").await.is_hit(), "{words}");
    }
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn purge_and_ban_take_headers_that_name_nothing_or_are_listed() {
    let origin = Origin::counting(&[FRESH, "xkey: t /path"]);
    let keys = "[purge]\nallow = ['127.0.0.1']\nrequest_headers = ['xkey']\n\
                ignore_headers = ['x-purge-key']";
    let edge = Edge::with_route(&origin, keys);

    for (method, target, headers) in [
        ("PURGE", "/", &["xkey: t"][..]),
        ("PURGE", "/", &["xkey: \\/path"]),
        ("BAN", "/", &["x-cache-tags: (t)", "x-host: .*", "x-url: .*", "x-content-type: .*"]),
        ("PURGE", "/a", &["x-purge-key: secret", "x-purge-token: secret"]),
        ("PURGE", "/a", &["fastly-soft-purge: 1", "traceparent: 00", "x-datadog-tags: a=b"]),
    ] {
        edge.get("/a").await;

        assert_eq!(edge.send(method, target, headers, "").await.status, 200, "{headers:?}");

        assert!(!edge.get("/a").await.is_hit(), "{headers:?}");
    }
}

#[tokio::test]
async fn a_host_that_no_site_has_is_refused_and_an_address_stands_for_every_host() {
    let origin = Origin::counting(&[FRESH]);
    let site = route_to(&origin).replace("[[site]]", "[[site]]\nhosts = ['shop.test']");
    let edge = Edge::configured(&(site + "[purge]\nallow = ['127.0.0.1']"));
    edge.get("/a").await;

    let unknown = order(&edge, json!({ "urls": ["https://www.shop.test/a"] })).await;
    assert!(unknown.status == 400 && unknown.text().contains("no site has"), "{}", unknown.text());
    // As a proxy that adds no header would relay a visitor's.
    assert_eq!(edge.send("PURGE", "/.*", &["host: 127.0.0.1:8080"], "").await.status, 400);
    assert!(edge.get("/a").await.is_hit());

    order(&edge, json!({ "urls": ["http://localhost:8080/a"] })).await;
    assert!(!edge.get("/a").await.is_hit());
}

#[tokio::test]
async fn a_ban_covers_all_below_its_path_and_may_have_a_header_that_is_ignored() {
    let origin = Origin::counting(&[FRESH]);
    let keys = "[purge]\nallow = ['127.0.0.1']\nignore_headers = ['X-Forwarded-Proto']";
    let edge = Edge::with_route(&origin, keys);
    edge.get("/a/b").await;

    assert_eq!(edge.send("BAN", "/a/", &["x-forwarded-proto: https"], "").await.status, 200);

    assert!(!edge.get("/a/b").await.is_hit());
}
