//! What sites bring from Netlify, Vercel and Cloudflare Pages. Each story is told to a folder and to
//! a deployment of it.

use std::sync::{Arc, Mutex};

use forestall_site::publish::{Event, Report, Source};
use tempfile::TempDir;

use crate::store::*;
use crate::support::*;

/// `keys` follow the site's `dir` or `deployment`.
async fn edges(files: Files<'_>, keys: &str) -> (Vec<Edge>, (Store, TempDir)) {
    let store = Store::new().await;
    let root = folder(files);
    store.deploy_folder("shop", root.path()).await;
    let mut edges = Vec::new();
    for source in [
        format!("dir = {:?}", root.path()),
        format!("deployment = {{ store = '{}', site = 'shop' }}", store.url),
    ] {
        for filters in ["on", "off"] {
            let text = format!("filters = '{filters}'\n[[site]]\n{source}\n{keys}");
            edges.push(Edge::configured(&text));
        }
    }
    (edges, (store, root))
}

/// The second answer comes from memory.
async fn check(edges: &[Edge], cases: &[(&str, &str)]) {
    for (at, edge) in edges.iter().enumerate() {
        for (target, expected) in cases.iter().chain(cases) {
            assert_eq!(seen(edge, target, &[]).await, *expected, "{target} on edge {at}");
        }
    }
}

const NETLIFY: &str = r#"
[build.environment]
TOKEN = "secret"

[[redirects]]
from = "/first"
to = "/from-toml"

[[redirects]]
from = "/news/*"
to = "/blog/:splat"
status = 302

[[redirects]]
from = "/kept"
to = "/elsewhere"

[[redirects]]
from = "/forced"
to = "/elsewhere"
force = true

[[redirects]]
from = "/store"
to = "/items/:id"
query = {id = ":id"}

[[redirects]]
from = "/"
to = "/de/"
force = true
conditions = {Language = ["de"]}

[[headers]]
for = "/secure/page"
[headers.values]
X-Frame-Options = "DENY"
Cache-Control = '''
  max-age=0,
  no-store'''
"#;

#[tokio::test]
async fn netlify_toml_is_followed_after_redirects_and_is_not_published() {
    let mut files = vec![("netlify.toml", NETLIFY), ("_redirects", "/first /from-redirects")];
    files.extend(["index.html", "kept.html", "forced.html", "secure/page.html"].map(|it| (it, it)));
    files.extend([("404.html", "lost"), ("netlify.toml.gz", "secret")]);
    let (edges, _kept) = edges(&files, "").await;

    let cases = [
        ("/first", "301 /from-redirects"),
        ("/news/a/b?x=1", "302 /blog/a/b?x=1"),
        ("/kept", "200 kept.html"),
        ("/forced", "301 /elsewhere"),
        ("/store?id=7", "301 /items/7"),
        ("/", "200 index.html"),
        ("/netlify.toml", "404 lost"),
        ("/netlify.toml.gz", "404 lost"),
    ];
    check(&edges, &cases).await;
    for edge in &edges {
        let page = edge.get("/secure/page.html").await;
        assert_eq!(page.header("x-frame-options"), "DENY");
        assert_eq!(page.header("cache-control"), "max-age=0, no-store");
        assert!(edge.explain("/forced", &[]).await.contains("netlify.toml, redirect 4"));
    }
}

const VERCEL: &str = r#"{
  "redirects": [
    { "source": "/old", "destination": "/new" },
    { "source": "/docs/:path*", "destination": "/v2/:path*", "permanent": false }
  ],
  "rewrites": [{ "source": "/((?!api/).*)", "destination": "/index.html" }],
  "headers": [
    { "source": "/app.js", "headers": [{ "key": "X-Rule", "value": "first" }] },
    { "source": "/(.*)", "headers": [{ "key": "X-Rule", "value": "last" }] },
    { "source": "/(.*)\\.(js|css)", "headers": [{ "key": "X-Asset", "value": "yes" }] }
  ]
}"#;

#[tokio::test]
async fn in_vercel_json_a_redirect_beats_a_file_and_a_file_beats_a_rewrite() {
    let mut files = vec![("vercel.json", VERCEL), ("404.html", "lost")];
    files.extend(["index.html", "old.html", "app.js"].map(|it| (it, it)));
    let (edges, _kept) = edges(&files, "").await;

    let cases = [
        ("/old", "308 /new"),
        ("/docs", "307 /v2"),
        ("/docs/a/b?x=1", "307 /v2/a/b?x=1"),
        ("/app.js", "200 app.js"),
        ("/any/page", "200 index.html"),
        ("/api/x", "404 lost"),
        ("/vercel.json", "404 lost"),
    ];
    check(&edges, &cases).await;
    for edge in &edges {
        let script = edge.get("/app.js").await;
        assert_eq!([script.header("x-rule"), script.header("x-asset")], ["last", "yes"]);
    }
}

#[test]
fn a_deploy_names_the_rules_and_the_dot_named_assets_that_it_leaves_out() {
    let root = folder(&[
        ("netlify.toml", NETLIFY),
        ("_redirects", "/api/* https://api.test/:splat 200"),
        ("assets/.chunk.js", ""),
        (".vite/a.js", ""),
        (".git/config", ""),
        (".DS_Store", ""),
    ]);
    let warnings = Arc::new(Mutex::new(String::new()));
    let sink = Arc::clone(&warnings);
    let report: Report = Arc::new(move |event| {
        if let Event::Warning(text) = event {
            sink.lock().unwrap().push_str(&text);
        }
    });

    Source::read(root.path(), &[], &report).unwrap();

    let warnings = warnings.lock().unwrap();
    for named in ["netlify.toml, redirect 6", "Language", ".chunk.js", ".vite", "allow_proxy"] {
        assert!(warnings.contains(named), "{named}: {warnings}");
    }
    assert!(!warnings.contains(".git") && !warnings.contains(".DS_Store"), "{warnings}");
}

#[tokio::test]
async fn the_nearest_404_page_is_served() {
    let pages = ["404.html", "de/404.html", "de/shop/a/404.html", "a b/404.html"];
    let deepest = "1/2/3/4/5/6/7/8/404.html";
    let too_deep = "1/2/3/4/5/6/7/8/9/404.html";
    let files: Vec<_> = pages.into_iter().chain([deepest, too_deep]).map(|it| (it, it)).collect();
    let (edges, _kept) = edges(&files, "").await;

    let cases = [
        ("/nope", "404 404.html"),
        ("/design/nope", "404 404.html"),
        ("/de/", "404 de/404.html"),
        ("/de/shop/nope", "404 de/404.html"),
        ("/de/shop/a/b/c.js", "404 de/shop/a/404.html"),
        ("/a%20b/nope", "404 a b/404.html"),
        ("/1/2/3/4/5/6/7/8/9/nope", &format!("404 {deepest}")),
    ];
    check(&edges, &cases).await;
    for edge in &edges {
        let page = edge.get_with("/de/nope", &["range: bytes=0-1"]).await;
        assert_eq!((page.status, page.header("cache-control")), (404, "no-store".into()));
    }
}

#[tokio::test]
async fn a_rule_proxies_to_an_allowed_origin_with_the_proxys_caching() {
    let origin = Origin::new(|asked| {
        let text = format!("{} {} {}", asked.method, asked.target, asked.body.escape_ascii());
        ok(if asked.target.contains("public") { &[FRESH] } else { &[] }, text)
    });
    let rules = format!("/api/* {}/v1/:splat 200\n/* /index.html 200", origin.url());
    let headers = "/*\n  Cache-Control: public, max-age=600";
    let files = [("_redirects", &*rules), ("_headers", headers), ("api/own.txt", "own")];
    let (edges, _kept) = edges(&files, &format!("allow_proxy = '{}'", origin.url())).await;

    check(&edges, &[("/api/a%20b?x=1", "200 GET /v1/a%20b?x=1 "), ("/api/own.txt", "200 own")])
        .await;
    for edge in &edges {
        assert_eq!(edge.send("POST", "/api/a", &[], "body").await.text(), "POST /v1/a body");
        assert_eq!(origin.last().header("host"), origin.address.to_string());
        edge.get("/api/me").await;
        let private = edge.get("/api/me").await;
        assert!(!private.is_hit() && !private.header("cache-control").contains("public"));
        edge.get("/api/public").await;
        assert!(edge.get("/api/public").await.is_hit());
        assert_eq!(edge.get("/api/..%2Fadmin").await.status, 400);
        assert!(edge.explain("/api/a", &[]).await.contains("proxies to"));
    }
}

#[tokio::test]
async fn a_rule_reaches_no_origin_that_its_own_site_does_not_allow() {
    let allowed = Origin::counting(&[]);
    let other = Origin::counting(&[]);
    let rules = format!("/a {} 200\n/b /b 502", other.url());
    let headers = format!("/b\n  X-Forestall-Rule-Proxy: {}", other.url());
    let files = [("_redirects", &*rules), ("_headers", &*headers), ("index.html", "")];
    let others_site =
        format!("[[site]]\nhosts = 'b.test'\ndir = '.'\nallow_proxy = '{}'", other.url());

    for keys in [String::new(), format!("allow_proxy = '{}'\n{others_site}", allowed.url())] {
        let (edges, _kept) = edges(&files, &keys).await;
        for edge in &edges {
            let refused = edge.get("/a").await;
            assert_eq!(
                (refused.status, refused.header("x-forestall-rule-proxy")),
                (502, "".into())
            );
            assert_eq!(edge.get("/b").await.status, 502);
            assert!(edge.explain("/a", &[]).await.contains("`allow_proxy` does not have"));
        }
    }
    assert_eq!(allowed.count() + other.count(), 0);
}

#[tokio::test]
async fn access_rules_hold_for_a_path_that_is_proxied_to_a_named_origin() {
    let origin = Origin::counting(&[]);
    let rules = format!("/* {}/:splat 200!", origin.url());
    let keys = format!(
        "allow_proxy = 'api'\n[[site.route]]\npath = '/admin/*'\nallow = ['10.0.0.0/8']\n\
         [origins.api]\nservers = '{}'\nhost = 'api.test'",
        origin.url()
    );
    let (edges, _kept) = edges(&[("_redirects", &rules), ("a", "")], &keys).await;

    for edge in &edges {
        assert_eq!(edge.get("/admin/users").await.status, 403);
        assert_eq!(edge.get("/open").await.status, 200);
        assert_eq!(origin.last().header("host"), "api.test");
    }
    assert_eq!(origin.count(), edges.len());
}
