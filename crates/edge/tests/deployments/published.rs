//! What a deploy publishes, and what it keeps of the deployment before.

use std::io::Write;

use forestall_edge::config::Flags;

use crate::store::*;
use crate::support::*;

const IMMUTABLE: &str = "/media/*\n  Cache-Control: max-age=31536000, immutable";

async fn served<'a>(edge: &Edge, names: &[&'a str]) -> Vec<&'a str> {
    let mut served = Vec::new();
    for &name in names {
        match edge.get(&format!("/{name}")).await.status {
            200 => served.push(name),
            status => assert_eq!(status, 404, "{name}"),
        }
    }
    served
}

#[tokio::test]
async fn a_removed_document_is_gone_at_once_whatever_its_name() {
    let store = Store::new().await;
    let kept = ["a.3f9a1c2e.js", "a.3f9a1c2e.css", "a.3f9a1c2e.woff2", "media/a.png"];
    let gone =
        ["salaries-2f9a1c2e.pdf", "scan-Jan2024a.jpg", "a.3f9a1c2e.json", "a.3f9a1c2e.js.map"];
    let all = [kept, gone].concat();
    let mut files = Vec::from_iter(all.iter().map(|&name| (name, name)));
    files.push(("_headers", IMMUTABLE));
    store.deploy(&files).await;

    store.deploy(&[("index.html", "home")]).await;

    assert_eq!(served(&store.edge(), &all).await, kept);
}

/// Release 0.1 deployed these files, and then the same without the first three.
const OF_RELEASE_0_1: [&str; 7] = [
    "earlier-2f9a1c2e.pdf",
    "app.3f9a1c2e.js",
    "media/earlier.png",
    "later-2f9a1c2e.pdf",
    "media/later.png",
    "_worker.js/chunk-3f9a1c2e.js",
    "_routes.json",
];

#[tokio::test]
async fn that_holds_for_a_store_that_release_0_1_wrote() {
    let store = Store::new().await;
    store.copy_fixture("tests/fixtures/deployments-0.1").await;

    assert_eq!(served(&store.edge(), &OF_RELEASE_0_1).await, OF_RELEASE_0_1[1..5]);

    store.deploy(&[("index.html", "home")]).await;
    assert_eq!(
        served(&store.edge(), &OF_RELEASE_0_1).await,
        ["app.3f9a1c2e.js", "media/earlier.png", "media/later.png"]
    );
}

#[tokio::test]
async fn a_script_that_assetsignore_comes_to_list_is_not_kept_and_none_is_uploaded() {
    let store = Store::new().await;
    let script = ("server/a.3f9a1c2e.js", "secret");
    store.deploy(&[("index.html", "home"), script]).await;

    let files =
        [("index.html", "home"), script, (".assetsignore", "server"), ("_worker.js", "worker")];
    assert_eq!(store.deploy(&files).await.files, 1);

    assert_eq!(served(&store.edge(), &[script.0]).await, [""; 0]);
    assert!(!store.keys("shop").await.contains(&key_of("worker")));
}

#[tokio::test]
async fn a_bad_pattern_in_assetsignore_fails_the_deploy_with_its_line() {
    let (store, root) = (Store::new().await, folder(&[("a", ""), (".assetsignore", "a\n[z-a]")]));

    let error = deploy(&store.site("shop"), root.path(), options(), &silent()).await.unwrap_err();

    assert!(error.to_string().contains(".assetsignore, line 2:"), "{error}");
}

#[tokio::test]
async fn svgz_is_sent_as_gzip_and_only_utf8_is_called_so() {
    let (store, root) = (Store::new().await, folder(&[("new.html", "café")]));
    let mut image = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    image.write_all(prose().as_bytes()).unwrap();
    write(root.path(), "a.svgz", image.finish().unwrap());
    write(root.path(), "old.html", b"<meta charset=latin1>caf\xE9.");
    store.deploy_folder("shop", root.path()).await;

    for edge in [store.edge(), Edge::serving(root.path(), Flags::default())] {
        let image = edge.get_with("/a.svgz", &["accept-encoding: gzip, br"]).await;
        assert_eq!(image.header("content-type"), "image/svg+xml");
        assert_eq!(image.decoded().await, prose());
        assert_eq!(edge.get("/old").await.header("content-type"), "text/html");
        assert_eq!(edge.get("/new").await.header("content-type"), "text/html; charset=utf-8");
    }
}

#[tokio::test]
async fn a_certainly_hashed_asset_is_immutable_only_under_its_own_name() {
    let store = Store::new().await;
    store
        .deploy(&[
            ("main.3f9a1c2e.js", "a"),
            ("short.3f9a1c2e.js", "b"),
            ("app.20240101.js", "c"),
            ("_redirects", "/latest.js /main.3f9a1c2e.js 200"),
            ("_headers", "/short.3f9a1c2e.js\n  Cache-Control: max-age=5"),
        ])
        .await;
    let edge = store.edge();

    for (target, expected) in [
        ("/main.3f9a1c2e.js", "public, max-age=31536000, immutable"),
        ("/short.3f9a1c2e.js", "max-age=5"),
        ("/app.20240101.js", "public, max-age=0, must-revalidate"),
        ("/latest.js", "public, max-age=0, must-revalidate"),
    ] {
        assert_eq!(edge.get(target).await.header("cache-control"), expected, "{target}");
    }
    assert!(!edge.get("/gone.3f9a1c2e.js").await.header("cache-control").contains("immutable"));
}
