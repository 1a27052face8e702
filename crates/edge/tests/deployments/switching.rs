//! From one deployment to the next. An edge's clock stands still, so it lags until it is advanced.

use forestall_site::publish::{self, DeployOptions, PruneOptions};

use crate::store::*;
use crate::support::*;

const SCRIPT: &[&str] = &["sec-fetch-dest: script"];
const DAY: u64 = 24 * 60 * 60;

#[tokio::test]
async fn a_new_deployment_is_live_in_two_seconds_and_an_idle_site_is_not_polled() {
    let store = Store::new().await;
    let edge = store.edge();
    assert_eq!(edge.get("/").await.status, 404);

    for version in ["one", "two", "three"] {
        store.deploy(&[("index.html", version), ("same.txt", "same")]).await;
        edge.advance(2);
        assert_eq!(edge.get("/").await.text(), version);
        assert_eq!(edge.get("/same.txt").await.is_hit(), version != "one");
    }
    edge.advance(3600);
    assert_eq!(edge.metric("deployment_looks_total").await, 4);

    // With steady traffic no request waits for a look.
    edge.get("/").await;
    store.deploy(&[("index.html", "four")]).await;
    edge.advance(1);
    assert_eq!(edge.get("/").await.text(), "three");
    until(async || edge.get("/").await.text() == "four").await;
    assert_eq!(edge.metric("deployment_looks_total").await, 6);
}

#[tokio::test]
async fn a_dropped_asset_stays_for_a_day_and_a_dropped_page_does_not() {
    let store = Store::new().await;
    let rules = ("_headers", "/fonts/*\n  Cache-Control: max-age=31536000, immutable");
    let old = [
        ("app.3f9a1c2e.js", "old"),
        ("fonts/a.woff2", "font"),
        ("old.html", "page"),
        ("plain.js", "plain"),
    ];
    store.deploy(&[&old[..], &[rules]].concat()).await;
    store.deploy(&[("app.77b0d4aa.js", "new"), rules]).await;
    store.deploy(&[("index.html", "newest"), rules]).await;
    let edge = store.edge();

    edge.advance(DAY - 600);
    assert_eq!(seen(&edge, "/app.3f9a1c2e.js", &[]).await, "200 old");
    assert_eq!(seen(&edge, "/app.77b0d4aa.js", &[]).await, "200 new");
    assert!(edge.get("/fonts/a.woff2").await.header("cache-control").contains("immutable"));
    assert!(edge.explain("/fonts/a.woff2", &[]).await.contains("dropped but is still kept"));
    for target in ["/old.html", "/plain.js"] {
        assert_eq!(edge.get(target).await.status, 404);
    }
    edge.advance(1200);
    for target in ["/app.3f9a1c2e.js", "/fonts/a.woff2"] {
        assert_eq!(edge.get(target).await.status, 404);
    }
}

#[tokio::test]
async fn a_rollback_keeps_the_assets_that_it_drops_and_a_deploy_can_withdraw_them() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one"), ("a.3f9a1c2e.js", "a")]).await;
    store.deploy(&[("index.html", "two"), ("b.77b0d4aa.js", "b")]).await;
    store.rollback(None).await.unwrap();
    let edge = store.edge();

    for (target, body) in [("/", "one"), ("/a.3f9a1c2e.js", "a"), ("/b.77b0d4aa.js", "b")] {
        assert_eq!(edge.get(target).await.text(), body);
    }

    let options = DeployOptions { keep_assets: std::time::Duration::ZERO, ..options() };
    deploy(&store.site("shop"), folder(&[("index.html", "")]).path(), options, &silent())
        .await
        .unwrap();
    edge.advance(2);
    for target in ["/a.3f9a1c2e.js", "/b.77b0d4aa.js"] {
        assert_eq!(edge.get(target).await.status, 404);
    }
}

#[tokio::test]
async fn a_lagging_edge_serves_a_newer_pages_assets() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "0"), ("_redirects", "/* /index.html 200")]).await;
    let edge = store.edge();
    edge.get("/").await;

    for (name, headers) in [
        ("app.3f9a1c2e.js", &[][..]),
        ("logo.png", &["referer: http://shop.test/"]),
        ("data", SCRIPT),
    ] {
        store
            .deploy(&[("index.html", name), (name, "asset"), ("_redirects", "/* /index.html 200")])
            .await;
        assert_ne!(edge.get("/").await.text(), name);
        assert_eq!(seen(&edge, &format!("/{name}"), headers).await, "200 asset");
        assert_eq!(edge.get("/").await.text(), name);
    }
    assert_eq!(edge.metric("deployment_looks_total").await, 4);
}

#[tokio::test]
async fn misses_share_their_looks_and_guesses_soon_get_none() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "home")]).await;
    let edge = store.edge();
    edge.get("/").await;

    let requests: Vec<_> = (0..200).map(|n| edge.spawn(&format!("/{n}.js"), &[])).collect();
    for request in requests {
        assert_eq!(request.await.unwrap().status, 404);
    }
    let looks = edge.metric("deployment_looks_total").await;
    assert!((2..=33).contains(&looks), "{looks}");
    edge.get("/one-more.js").await;
    assert_eq!(edge.metric("deployment_looks_total").await, looks);

    // A real page still gets its look.
    store.deploy(&[("new.js", "new")]).await;
    assert_eq!(seen(&edge, "/new.js", SCRIPT).await, "200 new");
    assert_eq!(edge.metric("storage_reads_total").await, 4);
}

#[tokio::test]
async fn dates_and_tags_follow_the_bytes_through_deploys_and_rollbacks() {
    let store = Store::new().await;
    let (root, edge) = (folder(&[("a.html", &prose()), ("same.txt", "same")]), store.edge());
    let look = async || {
        edge.advance(2);
        let (plain, brotli) =
            (edge.get("/a").await, edge.get_with("/a", &["accept-encoding: br"]).await);
        let same = edge.get("/same.txt").await.header("last-modified");
        ([plain.header("last-modified"), plain.header("etag"), brotli.header("etag")], same)
    };
    store.deploy_folder("shop", root.path()).await;
    let first = look().await;

    // The file keeps its size and its time.
    let path = root.path().join("a.html");
    let modified = path.metadata().unwrap().modified().unwrap();
    write(root.path(), "a.html", prose().replace("line 1 ", "line ! "));
    std::fs::File::open(path).unwrap().set_modified(modified).unwrap();
    store.deploy_folder("shop", root.path()).await;
    let second = look().await;
    assert!(first.0.iter().zip(&second.0).all(|(a, b)| a != b) && first.1 == second.1);

    store.rollback(None).await.unwrap();
    assert_eq!(look().await, first);
    assert_eq!(
        edge.get_with("/a", &[&format!("if-modified-since: {}", second.0[0])]).await.status,
        200
    );
}

#[tokio::test]
async fn a_lagging_edge_looks_for_the_target_of_a_forced_rewrite_too() {
    let (store, rules) = (Store::new().await, ("_redirects", "/assets/* /static/:splat 200!"));
    store.deploy(&[("index.html", "one"), rules]).await;
    let edge = store.edge();
    edge.get("/").await;

    store.deploy(&[("static/new.js", "new"), rules]).await;

    assert_eq!(seen(&edge, "/assets/new.js", SCRIPT).await, "200 new");
}

#[tokio::test]
async fn a_miss_waits_for_a_deployment_that_is_slow_to_load() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one")]).await;
    let edge = store.edge();
    edge.get("/").await;
    let id = store.deploy(&[("index.html", "two"), ("new.js", "new")]).await.id;
    let filter = format!("shop/deployments/{id}.filter");
    store.stall(&filter);
    edge.advance(2);
    assert_eq!(seen_at_last(&edge, "/").await, "200 one");

    let script = edge.spawn("/new.js", SCRIPT);
    edge.has_received(3).await;
    store.release(&filter);

    assert_eq!(script.await.unwrap().text(), "new");
}

#[tokio::test]
async fn a_slow_first_load_gives_no_404_for_a_page_that_was_deployed_meanwhile() {
    let store = Store::new().await;
    let id = store.deploy(&[("index.html", "one")]).await.id;
    let (edge, filter) = (store.edge(), format!("shop/deployments/{id}.filter"));
    store.stall(&filter);
    let first = edge.spawn("/", &[]);
    until(async || edge.metric("deployment_loads_total").await == 1).await;
    store.deploy(&[("index.html", "one"), ("new.html", "new")]).await;
    edge.advance(2);

    let page = edge.spawn("/new", &[]);
    edge.has_received(2).await;
    store.release(&filter);

    assert_eq!(page.await.unwrap().text(), "new");
    assert_eq!(first.await.unwrap().text(), "one");
}

#[tokio::test]
async fn an_edge_whose_deployment_is_pruned_under_it_waits_for_the_next() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one"), ("cold.txt", "old")]).await;
    let edge = store.edge();
    edge.get("/").await;
    let id = store.deploy(&[("index.html", "two"), ("cold.txt", "new")]).await.id;
    publish::prune(&store.site("shop"), PruneOptions { keep: 1, keep_previews: 0, dry_run: false })
        .await
        .unwrap();
    let filter = format!("shop/deployments/{id}.filter");
    store.stall(&filter);

    let cold = edge.spawn("/cold.txt", &[]);
    until(async || edge.metric("deployment_loads_total").await == 2).await;
    assert_eq!(edge.metric("storage_errors_total").await, 1);
    store.release(&filter);

    assert_eq!(cold.await.unwrap().text(), "new");
}

#[tokio::test]
async fn a_dropped_asset_whose_index_is_lost_is_a_503() {
    let store = Store::new().await;
    store.deploy(&[("a.3f9a1c2e.js", "a")]).await;
    let id = store.deploy(&[("index.html", "two")]).await.id;
    store.remove(&format!("shop/dropped/{id}.manifest")).await;
    let edge = store.edge();

    assert_eq!(edge.get("/a.3f9a1c2e.js").await.status, 503);
    assert_eq!((edge.get("/").await.status, edge.get("/nope").await.status), (200, 404));
}
