//! The path filter in front of an application.

use forestall_site::publish::PublishError;

use crate::store::*;
use crate::support::*;

const ROUTES: &str =
    r#"{"version": 1, "include": ["/about", "/api/*", "/feed*"], "exclude": ["/api/docs/*"]}"#;
const NEXT_ROUTES: &str = r#"{"version": 3, "basePath": "", "redirects": [], "headers": [],
    "rewrites": [], "staticRoutes": [], "dynamicRoutes": []}"#;

/// It has `/new`, and all paths that begin as those of [`ROUTES`] do. Like Next.js, it redirects any
/// path with a trailing slash.
fn application() -> Origin {
    Origin::new(|request| {
        let path = request.target.to_lowercase();
        if let Some(shorter) = path.strip_suffix('/') {
            return status(308, &[&format!("location: {shorter}")], "");
        }
        if ["/about", "/api", "/feed", "/new"].iter().any(|start| path.starts_with(start)) {
            return ok(&["cache-control: s-maxage=31536000"], request.number.to_string());
        }
        status(404, &[], "the application's")
    })
}

fn edge(store: &Store, origin: &Origin) -> Edge {
    let origin = format!("origin = '{}'", origin.url());
    let routes = format!("{origin}\n[[site.route]]\npath = '/api/own/*'\n{origin}");
    store.edge_with("cache.admit = 'always'", "site = 'shop'", &routes)
}

#[tokio::test]
async fn only_listed_paths_and_a_sample_of_the_rest_reach_the_application() {
    let store = Store::new().await;
    store.deploy(&[("_routes.json", ROUTES), ("a.txt", "a"), ("404.html", "lost")]).await;
    let origin = application();
    let edge = edge(&store, &origin);

    for n in 0..100 {
        edge.get(&format!("/guess/{n}/")).await;
    }
    assert_eq!(origin.count(), 4);
    assert_eq!(edge.metric("storage_reads_total").await, 0);
    for target in ["/about/us", "/api/docs/a", "/fee", "/x/..%2fy"] {
        assert_eq!(seen(&edge, target, &[]).await, "404 lost", "{target}");
    }
    assert_eq!(edge.send("POST", "/wp-login", &[], "a").await.outcome(), "detail=path-filter");
    assert!(edge.explain("/nope", &[]).await.contains("no such route"));
    assert_eq!(seen(&edge, "/a.txt", &[]).await, "200 a");
    assert_eq!(origin.count(), 4);

    let listed = ["/about", "/About/", "/%61bout", "/api", "/api/a/b", "/api%2Fa", "/feed.xml"];
    for target in listed {
        assert_ne!(seen(&edge, target, &[]).await, "404 lost", "{target}");
    }
    assert_eq!(edge.send("POST", "/api/orders", &[], "a").await.status, 200);
}

#[tokio::test]
async fn a_refusal_that_the_origin_answers_opens_the_filter_until_the_next_deploy() {
    let store = Store::new().await;
    store.deploy(&[("_routes.json", ROUTES), ("a.txt", "a")]).await;
    let origin = application();
    let edge = edge(&store, &origin);
    edge.get("/guess").await;
    assert_eq!(edge.get("/new").await.status, 404);

    edge.advance(30);
    assert_eq!(edge.get("/new").await.status, 200);
    edge.advance(2);
    assert_eq!(edge.get("/new/other").await.status, 200);
    assert_eq!(seen(&edge, "/guess", &[]).await, "404 the application's");

    store.deploy(&[("_routes.json", ROUTES), ("a.txt", "b")]).await;
    edge.advance(2);
    edge.get("/guess").await;
    assert_eq!(edge.get("/guess").await.outcome(), "detail=path-filter");
}

#[tokio::test]
async fn without_a_readable_list_a_filter_or_storage_every_path_reaches_the_application() {
    let origin = application();
    let reaches = async |edge: &Edge| {
        for _ in 0..3 {
            assert_eq!(seen(edge, "/guess", &[]).await, "404 the application's");
        }
    };
    for routes in
        ["", "{", r#"{"version": 2, "include": ["/a"]}"#, r#"{"version": 1, "include": ["a"]}"#]
    {
        let store = Store::new().await;
        store.deploy(&[("_routes.json", routes), ("a.txt", "a")]).await;
        reaches(&edge(&store, &origin)).await;
    }

    let store = Store::new().await;
    let id = store.deploy(&[("_routes.json", ROUTES)]).await.id;
    let loaded = edge(&store, &origin);
    loaded.get("/about").await;
    store.remove(&format!("shop/deployments/{id}.filter")).await;
    reaches(&edge(&store, &origin)).await;
    store.set_down(true);
    loaded.advance(2);
    reaches(&loaded).await;
    assert_eq!(loaded.get("/api/data.json").await.status, 200);
}

#[tokio::test]
async fn a_list_of_more_than_2000_patterns_matches_every_path() {
    let origin = application();
    for (count, is_filtered) in [(2000, true), (2001, false)] {
        let store = Store::new().await;
        let include = Vec::from_iter((0..count).map(|n| format!("/{n}/*")));
        let routes = serde_json::json!({ "version": 1, "include": include }).to_string();
        store.deploy(&[("_routes.json", &routes)]).await;
        let edge = edge(&store, &origin);

        edge.get("/guess").await;
        assert_eq!(edge.get("/guess").await.outcome() == "detail=path-filter", is_filtered);
    }
}

#[tokio::test]
async fn each_switch_invalidates_what_the_site_cached_from_that_origin() {
    let store = Store::new().await;
    store.deploy(&[("_routes.json", ROUTES), ("a.txt", "a")]).await;
    let origin = application();
    let edge = edge(&store, &origin);
    let pages = async || {
        edge.advance(2);
        [edge.get("/about").await.text(), edge.get("/api/own/a").await.text()]
    };
    assert_eq!(pages().await, ["1", "2"]);
    store.preview(&[("a.txt", "preview")]).await;
    assert_eq!(pages().await, ["1", "2"]);

    store.deploy(&[("_routes.json", ROUTES), ("a.txt", "b")]).await;
    assert_eq!(pages().await, ["3", "4"]);
    store.rollback(None).await.unwrap();
    assert_eq!(pages().await, ["5", "6"]);

    edge.purge(r#"{"urls": ["/about"]}"#).await;
    assert_eq!(pages().await, ["7", "6"]);
}

#[tokio::test]
async fn a_next_js_file_that_middleware_may_guard_is_left_to_the_application() {
    let middleware = |source: &str| {
        let matchers = serde_json::json!({ "matchers": [{ "originalSource": source }] });
        serde_json::json!({ "middleware": { "/": matchers } }).to_string()
    };
    let targets = ["/api/a.3f9a1c2e.js", "/robots.txt", "/_next/static/a.js", "/server.js"];
    let (deployed, promoted) = (Store::new().await, Store::new().await);
    let origin = application();

    for (manifest, expected) in [
        (middleware("/other"), [true, true, true, false]),
        (middleware("/api/:path*"), [false, true, true, false]),
        (middleware("/((?!_next/static|login).*)"), [false, false, true, false]),
        ("unreadable".to_owned(), [false; 4]),
    ] {
        let files = [
            (".next/BUILD_ID", "build"),
            (".next/routes-manifest.json", NEXT_ROUTES),
            (".next/server/pages-manifest.json", "{}"),
            (".next/server/middleware-manifest.json", &manifest),
            (".next/static/a.js", "file"),
            ("public/api/a.3f9a1c2e.js", "file"),
            ("public/robots.txt", "file"),
            ("server.js", "file"),
        ];
        deployed.deploy(&files).await;
        promoted.promote(&promoted.preview(&files).await.id, "shop").await.unwrap();
        for edge in [edge(&deployed, &origin), edge(&promoted, &origin)] {
            for (target, is_served) in targets.into_iter().zip(expected) {
                let text = edge.get(target).await.text();
                assert_eq!(text == "file", is_served, "{manifest}: {target}");
            }
        }
    }
}

#[tokio::test]
async fn a_next_js_project_whose_build_is_not_in_dot_next_is_refused() {
    let store = Store::new().await;
    let root = folder(&[("next.config.mjs", ""), ("build/prerender-manifest.json", "secret")]);

    let result = deploy(&store.site("shop"), root.path(), options(), &silent()).await;

    assert!(matches!(result, Err(PublishError::NotBuilt(_))));
}

#[tokio::test]
async fn a_next_js_build_without_its_project_refuses_nothing() {
    let store = Store::new().await;
    store
        .deploy(&[
            (".next/BUILD_ID", "build"),
            (".next/routes-manifest.json", NEXT_ROUTES),
            (".next/server/pages-manifest.json", "{}"),
            (".next/server/middleware-manifest.json", r#"{"middleware": {}}"#),
        ])
        .await;
    let origin = application();
    let edge = edge(&store, &origin);

    edge.get("/guess").await;

    assert_eq!(edge.get("/new").await.status, 200);
}

#[tokio::test]
async fn a_release_of_the_server_alone_is_a_switch() {
    let store = Store::new().await;
    let release =
        async |code| store.deploy(&[("_routes.json", ROUTES), ("_worker.js", code)]).await;

    release("one").await;

    assert!(release("one").await.unchanged);
    assert!(!release("two").await.unchanged);
}

#[tokio::test]
async fn a_write_that_the_origin_answers_opens_the_filter_too() {
    let store = Store::new().await;
    store.deploy(&[("_routes.json", ROUTES)]).await;
    let origin = application();
    let edge = edge(&store, &origin);

    for _ in 0..3 {
        assert_eq!(edge.send("POST", "/new/hook", &[], "a").await.status, 200);
    }
}
