//! A cache folder that an earlier release wrote opens whole.
//!
//! Each fixture was made once by [`write_fixture`], and never changes.

use std::fs;
use std::path::Path;

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// What a route's origin is called is part of what it stores, so that is fixed. No test asks it.
const ROUTE: &str = "[[site]]\n[[site.route]]\npath = '/*'\norigin = 'http://127.0.0.1:18471'\n\
                     [cache]\nadmit = 'always'\ndisk = '16MiB'\nmemory = '8MiB'";
const KEPT: &str = "cache-control: only-if-cached";

fn large() -> String {
    "0123456789".repeat(27_000)
}

fn copy(from: &Path, to: &Path) {
    for (path, _) in files(from).into_iter().filter(|(path, _)| !path.ends_with("reserve")) {
        let copy = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(path, copy).unwrap();
    }
}

/// Each object in a fixture: its target, a header to ask with, and its body.
fn objects() -> [(&'static str, &'static str, String); 7] {
    [
        ("/plain", "x: y", "/plain".to_owned()),
        ("/refreshed", "x: y", "/refreshed".to_owned()),
        ("/varies", "x-theme: a", "a".to_owned()),
        ("/varies", "x-theme: b", "b".to_owned()),
        ("/text", "accept-encoding: gzip", prose()),
        ("/large", "x: y", large()),
        ("/pieces", "range: bytes=2097152-", "end".to_owned()),
    ]
}

/// An edge on a copy of `fixture`, 100 seconds after that was written.
async fn opened(fixture: &str, config: &str) -> Edge {
    let mut edge = Edge::configured(config);
    edge.stop().await;
    fs::remove_dir_all(edge.file("cache")).unwrap();
    copy(&Path::new(FIXTURES).join(fixture), &edge.file("cache"));
    edge.restart().await;
    edge.advance(100);
    edge
}

async fn has_kept_its_purges(edge: &Edge) {
    for target in ["/by-url", "/by-prefix/a", "/by-tag"] {
        assert!(edge.explain(target, &[]).await.contains("stored: nothing"), "{target}");
    }
    assert!(edge.explain("/soft", &[]).await.contains("stale for 1m 40s"));
    assert_eq!(edge.metric("disk_damage_total").await, 0);
}

#[tokio::test]
async fn format_1_opens_with_its_purges_and_each_object_is_revalidated_before_its_first_use() {
    let origin = Origin::new(|_| status(304, &["etag: \"a\""], ""));
    let edge = opened("cache-v1", &ROUTE.replace("http://127.0.0.1:18471", &origin.url())).await;

    for (target, header, body) in objects() {
        assert_eq!(edge.get_with(target, &[KEPT, header]).await.status, 504, "{target}");

        let seen = edge.get_with(target, &[header]).await;

        assert_eq!(seen.outcome(), "fwd=stale; fwd-status=304; stored", "{target}");
        assert!(seen.decoded().await == body, "{target}");
        assert!(edge.get_with(target, &[header]).await.is_hit(), "{target}");
    }
    has_kept_its_purges(&edge).await;
}

#[tokio::test]
async fn format_2_opens_with_its_objects_and_its_purges() {
    let edge = opened("cache-v2", ROUTE).await;

    for (target, header, body) in objects() {
        let seen = edge.get_with(target, &[KEPT, header]).await;

        assert_eq!(seen.outcome(), "hit; detail=disk", "{target}");
        assert_eq!(seen.header("age"), "100", "{target}");
        assert!(seen.decoded().await == body, "{target}");
    }
    has_kept_its_purges(&edge).await;
}

#[tokio::test]
#[ignore = "writes a fixture for a new format, named by FORESTALL_FIXTURE"]
async fn write_fixture() {
    let to = Path::new(FIXTURES).join(std::env::var("FORESTALL_FIXTURE").unwrap());
    assert!(!to.exists(), "a fixture never changes");
    let _origin = Origin::on_port(18471, |asked| {
        let tag = format!("cache-tag: {}", &asked.target[1..]);
        let with = |field| ["cache-control: max-age=600", "etag: \"a\"", &tag, field];
        match asked.target.as_str() {
            _ if asked.header("if-none-match") == "\"a\"" => status(304, &with("x: y"), ""),
            "/varies" => ok(&with("vary: x-theme"), asked.header("x-theme")),
            "/text" => ok(&with("content-type: text/html"), prose()),
            "/large" => ok(&with("x: y"), large()),
            "/pieces" => status(206, &with("content-range: bytes 2097152-2097154/2097155"), "end"),
            _ => ok(&with("x: y"), asked.target.clone()),
        }
    });
    let mut edge = Edge::configured(ROUTE);
    for target in "/plain /refreshed /text /large /by-url /by-prefix/a /by-tag /soft".split(' ') {
        edge.get(target).await;
    }
    edge.get_with("/varies", &["x-theme: a"]).await;
    edge.get_with("/varies", &["x-theme: b"]).await;
    edge.get_with("/pieces", &["range: bytes=2097152-"]).await;
    edge.has_written(11).await;
    edge.purge(r#"{"urls": ["http://shop.test/by-url"], "prefixes": ["/by-prefix/"]}"#).await;
    edge.restart().await;
    edge.get_with("/refreshed", &["cache-control: no-cache"]).await;
    edge.purge(r#"{"tags": ["by-tag"]}"#).await;
    edge.purge(r#"{"urls": ["/soft"], "soft": true}"#).await;
    edge.stop().await;
    copy(&edge.file("cache"), &to);
}
