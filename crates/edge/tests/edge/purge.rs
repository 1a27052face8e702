//! Purges, from the admin port and from applications.

use crate::support::*;

const TARGETS: [&str; 4] = ["/a/1", "/a/2?q=caf%C3%A9", "/ab", "/b"];

/// Tags each response with its path's first letter.
fn tagging(header: &'static str) -> Origin {
    Origin::new(move |asked| {
        ok(&[FRESH, &format!("{header}: all, node:{}", &asked.target[1..2])], "")
    })
}

/// Fetches every target, and returns those that were not hits.
async fn missing(edge: &Edge) -> Vec<&'static str> {
    let mut missing = Vec::new();
    for target in TARGETS {
        if !edge.get(target).await.is_hit() {
            missing.push(target);
        }
    }
    missing
}

#[tokio::test]
async fn a_purge_covers_what_it_names_and_no_more() {
    for header in ["surrogate-key", "cache-tag"] {
        let origin = tagging(header);
        let edge = Edge::before(&origin);
        missing(&edge).await;

        for (order, gone) in [
            (r#"{"urls": ["http://shop.test/a/1"]}"#, &TARGETS[..1]),
            (r#"{"urls": ["https://SHOP.test:443/a/2?q=café#top"]}"#, &TARGETS[1..2]),
            (r#"{"urls": ["/b", "http://other.test/a/1", "/a"]}"#, &TARGETS[3..]),
            (r#"{"prefixes": ["http://shop.test/a/"]}"#, &TARGETS[..2]),
            (r#"{"prefixes": ["/a*", "http://other.test/"]}"#, &TARGETS[..3]),
            (r#"{"urls": ["http://user:secret@shop.test/b"]}"#, &TARGETS[3..]),
            (r#"{"prefixes": [" /a/*\r\n"]}"#, &TARGETS[..2]),
            (r#"{"tags": ["node:b", "node"]}"#, &TARGETS[3..]),
            (r#"{"all": true}"#, &TARGETS),
        ] {
            edge.purge(order).await;
            assert_eq!(missing(&edge).await, gone, "{order}");
        }
    }
}

#[tokio::test]
async fn a_purge_of_a_url_covers_every_variant_and_key() {
    let origin = Origin::counting(&[FRESH, "vary: x-a"]);
    let edge = Edge::with_route(&origin, "key_cookies = ['c']\nignore_tracking = true");
    let requests = [&["x-a: 1"][..], &["x-a: 2"], &["x-a: 1", "cookie: c=1"]];
    for headers in requests {
        edge.get_with("/", headers).await;
    }

    edge.purge(r#"{"urls": ["/?utm_source=mail"]}"#).await;

    for headers in requests {
        assert!(!edge.get_with("/", headers).await.is_hit(), "{headers:?}");
    }
}

#[tokio::test]
async fn a_fetch_under_way_cannot_bring_back_what_was_purged() {
    for order in [r#"{"urls": ["/"]}"#, r#"{"tags": ["t"]}"#, r#"{"all": true, "soft": true}"#] {
        let gate = Gate::closed();
        let origin =
            Origin::behind(&gate, |asked| ok(&[FRESH, "cache-tag: t"], asked.number.to_string()));
        let edge = Edge::before(&origin);
        let before = edge.spawn("/", &[]);
        origin.has_received(1).await;

        edge.purge(order).await;
        let after = edge.spawn("/", &[]);
        edge.has_received(2).await;
        gate.set_open(true);

        assert_eq!(before.await.unwrap().text(), "1");
        assert_eq!(after.await.unwrap().text(), "2", "{order}");
        assert_eq!(edge.get("/").await.text(), "2");
    }
}

#[tokio::test]
async fn a_soft_purge_keeps_the_body_for_validation_and_for_errors_but_a_hard_one_does_not() {
    let origin = Origin::new(|asked| match asked.number {
        1 => ok(&["cache-control: max-age=60, stale-if-error=60", "etag: \"a\""], "page"),
        2 => status(304, &[], ""),
        _ => status(503, &[], ""),
    });
    let edge = Edge::before(&origin);
    edge.get("/").await;

    edge.purge(r#"{"all": true, "soft": true}"#).await;
    assert_eq!(edge.get("/").await.outcome(), "fwd=stale; fwd-status=304; stored");
    assert!(edge.get("/").await.is_hit());
    edge.purge(r#"{"all": true, "soft": true}"#).await;
    assert_eq!(edge.get("/").await.text(), "page");
    edge.purge(r#"{"all": true}"#).await;
    assert_eq!(edge.get("/").await.status, 503);
}

#[tokio::test]
async fn ten_thousand_tags_are_purgeable_and_past_the_limit_a_response_is_only_served() {
    let origin = Origin::new(|asked| {
        let tags: String =
            (0..asked.target[1..].parse().unwrap()).map(|n| format!("node:{n:06} ")).collect();
        ok(&[FRESH, &format!("surrogate-key: {tags}")], "page")
    });
    let edge = Edge::before(&origin);

    edge.get("/10000").await;
    assert!(edge.get("/10000").await.is_hit());
    edge.purge(r#"{"tags": ["node:009999"]}"#).await;
    assert!(!edge.get("/10000").await.is_hit());

    for _ in 0..2 {
        let seen = edge.get("/20000").await;
        assert_eq!((seen.text(), seen.outcome()), ("page".into(), "fwd=uri-miss".into()));
    }
}

#[tokio::test]
async fn purged_memory_is_given_back() {
    let origin = tagging("cache-tag");
    let edge = Edge::before(&origin);
    missing(&edge).await;

    edge.purge(r#"{"urls": ["/b"]}"#).await;
    until(async || edge.metric("cache_entries").await == 3).await;
    edge.purge(r#"{"tags": ["all"]}"#).await;

    until(async || edge.metric("cache_bytes").await == 0).await;
    assert_eq!(edge.metric("cache_entries").await, 0);
}

#[tokio::test]
async fn purge_and_ban_are_refused_by_default_from_unlisted_addresses_and_through_a_proxy() {
    for (keys, header) in [
        ("", "x: y"),
        ("[purge]\nallow = ['10.0.0.0/8']", "x: y"),
        ("[purge]\nallow = ['127.0.0.1', '10.0.0.0/8']", "x-forwarded-for: 10.0.0.1"),
        ("[purge]\nallow = ['127.0.0.1']", "x-forwarded-proto: https"),
        ("[purge]\nallow = ['127.0.0.1']", "sec-fetch-site: same-origin"),
        ("[purge]\nallow = ['127.0.0.1']\nlisten = '127.0.0.1:0'", "x: y"),
        (
            "[purge]\nallow = ['127.0.0.1']\n\
             [clients]\ntrusted_proxies = ['127.0.0.1']\naddress_header = 'x-visitor'",
            "x-visitor: 127.0.0.1",
        ),
    ] {
        let origin = tagging("cache-tag");
        let edge = Edge::with_route(&origin, keys);
        missing(&edge).await;

        for method in ["PURGE", "BAN"] {
            assert_eq!(edge.send(method, "/b", &[header], "").await.status, 405);
        }

        assert_eq!((missing(&edge).await, origin.count()), (vec![], 4));
    }
}

#[tokio::test]
async fn what_nginx_relays_with_no_settings_is_refused_except_on_the_port_for_purges() {
    let request = "PURGE /.* HTTP/1.0\r\nHost: 127.0.0.1:8080\r\nConnection: close\r\n\r\n";
    let origin = tagging("cache-tag");
    let settings = route_to(&origin) + "[purge]\nallow = ['127.0.0.1']\n";
    let mut edge = Edge::configured(&settings);
    missing(&edge).await;

    assert!(edge.raw(request).await.contains("405 Method Not Allowed: HTTP/1.0 suggests"));
    assert!(missing(&edge).await.is_empty());

    edge.reload(&(settings + "listen = '127.0.0.1:0'")).unwrap();
    assert!(edge.purge_port().raw(request).await.contains("200 OK: purged"));
    assert_eq!(missing(&edge).await, TARGETS);
}

#[tokio::test]
async fn a_purge_or_a_write_covers_every_spelling_of_its_host() {
    let names = ["shop.test", "SHOP.test.", "shop.test:1234", "shop.test.:443", "shop.test:"];
    let addresses = ["[::1]", "[0:0::01]:8080"];
    let origin = Origin::counting(&[FRESH]);
    let edge = Edge::with_route(&origin, "[purge]\nallow = ['127.0.0.1']");
    let is_hit = async |host: &str| edge.get_with("/p", &[&format!("host: {host}")]).await.is_hit();

    for spellings in [&names[..], &addresses] {
        for named in spellings {
            for way in ["urls", "prefixes", "PURGE", "POST"] {
                for host in spellings.iter().chain(&["other.test"]) {
                    is_hit(host).await;
                }
                match way {
                    "PURGE" | "POST" => {
                        _ = edge.send(way, "/p", &[&format!("host: {named}")], "").await
                    }
                    _ => edge.purge(&format!(r#"{{"{way}": ["https://{named}/p"]}}"#)).await,
                }
                for host in spellings {
                    assert!(!is_hit(host).await, "{way} for {named} left {host}");
                }
                // On the admin port, an address stands for every host.
                let covers_all = matches!(way, "urls" | "prefixes") && named.starts_with('[');
                assert_eq!(is_hit("other.test").await, !covers_all, "{way} for {named}");
            }
        }
    }
}

#[tokio::test]
async fn tags_in_the_headers_of_varnish_plugins_are_purgeable_without_being_listed() {
    for header in ["xkey", "cache-tags", "x-cache-tags", "x-magento-tags"] {
        let origin = tagging(header);
        let edge = Edge::before(&origin);
        missing(&edge).await;

        edge.purge(r#"{"tags": ["node:b"]}"#).await;

        assert_eq!(missing(&edge).await, ["/b"], "{header}");
    }
}

#[tokio::test]
async fn applications_purge_as_they_would_varnish() {
    let origin = tagging("x-own-tags");
    let edge = Edge::with_route(
        &origin,
        "[purge]\nallow = ['127.0.0.1']\ntag_headers = ['X-Own-Tags']\n[headers]\nstrip = 'x-magento-*'",
    );
    missing(&edge).await;

    for (method, target, header, status, gone) in [
        ("PURGE", "/b", "x: y", 200, &TARGETS[3..]),
        ("PURGE", "/a/.*", "x-purge-method: regex", 200, &TARGETS[..2]),
        ("BAN", "/", "cache-tags: node:b|node:c", 200, &TARGETS[3..]),
        ("BAN", "/", "x-own-tags: node:a node:c", 200, &TARGETS[..3]),
        (
            "PURGE",
            "/",
            "x-magento-tags-pattern: ((^|,)node:b(,|$))|((^|,)node(,|$))",
            200,
            &TARGETS[3..],
        ),
        ("PURGE", "/", "x-magento-tags-pattern: .*", 200, &TARGETS),
        ("BAN", "/", "cache-tags: node:[ab]", 400, &[]),
        ("BAN", "/a/[0-9]+", "x: y", 400, &[]),
        ("PURGE", "/a/(.*)", "x: y", 400, &[]),
        ("BAN", "/", "x-unknown: node:a", 400, &[]),
    ] {
        assert_eq!(edge.send(method, target, &[header], "").await.status, status, "{header}");
        assert_eq!(missing(&edge).await, gone, "{method} {target} {header}");
    }
}

#[tokio::test]
async fn a_purge_never_uncovers_an_older_version() {
    let origin = Origin::new(|asked| match asked.number {
        1 => ok(&[FRESH], "first"),
        number => ok(&[FRESH, "vary: origin", "cache-tag: t"], number.to_string()),
    });
    let edge = Edge::before(&origin);
    edge.get("/").await;
    edge.get_with("/", &["cache-control: no-cache"]).await;

    edge.purge(r#"{"tags": ["t"]}"#).await;
    until(async || edge.metric("cache_entries").await == 0).await;

    assert_eq!(edge.get("/").await.text(), "3");
}
