//! Previews on their own host names, promotion, and the removal of sites.

use forestall_site::publish::{self, DeployOptions, PruneOptions, PublishError};

use crate::history::{Held, is_upload, prune};
use crate::store::*;
use crate::support::*;

/// An edge whose default site serves what is live. `guard` holds the previews' access rules.
fn edge(store: &Store, site: &str, guard: &str) -> Edge {
    let keys = format!("store = '{}', preview_domain = 'preview.test'", store.url);
    let keys = if site.contains("shop") { format!("{keys}, {site}") } else { keys };
    let previews =
        format!("[[site]]\nhosts = ['*.preview.test']\n{guard}\ndeployment = {{ {keys} }}");
    store.edge_with("cache.admit = 'always'", site, &previews)
}

async fn at(edge: &Edge, host: &str) -> String {
    seen(edge, "/", &[&format!("host: {host}")]).await
}

#[tokio::test]
async fn a_preview_has_its_own_host_marked_noindex_and_goes_live_only_when_promoted() {
    let store = Store::new().await;
    let live = store.deploy(&[("index.html", "live")]).await.id;
    let edge = edge(&store, "site = 'shop'", "");
    assert!(at(&edge, "0123456789ab.preview.test").await.starts_with("404"));

    let files = [("index.html", "next"), ("_headers", "/*\n  X-Robots-Tag: all")];
    let id = store.preview(&files).await.id;

    assert_eq!(at(&edge, &format!("{id}.preview.test")).await, "200 next");
    assert_eq!(at(&edge, &format!("{id}--SHOP.preview.test.:80")).await, "200 next");
    assert_eq!(at(&edge, &format!("{live}.preview.test")).await, "200 live");
    assert!(at(&edge, &format!("{id}--other.preview.test")).await.starts_with("404"));
    for target in ["/", "/nope"] {
        let seen = edge.get_with(target, &[&format!("host: {id}.preview.test")]).await;
        assert_eq!(seen.header("x-robots-tag"), "noindex");
    }
    edge.advance(2);
    assert_eq!(at(&edge, "shop.test").await, "200 live");

    store.promote(&id, "shop").await.unwrap();
    edge.advance(2);
    assert_eq!(edge.get("/").await.header("x-robots-tag"), "all");
    assert_eq!(store.rollback(None).await.unwrap(), live);
}

#[tokio::test]
async fn what_a_previews_rule_proxies_is_marked_noindex() {
    let store = Store::new().await;
    let origin = Origin::counting(&[]);
    let rules = format!("/blog/* {}/:splat 200", origin.url());
    let id = store.preview(&[("_redirects", &rules), ("a", "")]).await.id;
    let edge = edge(&store, "site = 'shop'", &format!("allow_proxy = '{}'", origin.url()));

    let seen = edge.get_with("/blog/a", &[&format!("host: {id}.preview.test")]).await;

    assert_eq!(seen.status, 200);
    assert_eq!(seen.header("x-robots-tag"), "noindex");
}

#[tokio::test]
async fn a_promotion_withdraws_the_assets_that_its_deployment_ignores() {
    let store = Store::new().await;
    store.deploy(&[("kept.3f9a1c2e.js", "kept"), ("paid.3f9a1c2e.js", "paid")]).await;
    let id = store.preview(&[("index.html", "next"), (".assetsignore", "paid*")]).await.id;
    prune(&store, 1).await.unwrap();

    store.promote(&id, "shop").await.unwrap();

    let edge = store.edge();
    assert_eq!(seen(&edge, "/kept.3f9a1c2e.js", &[]).await, "200 kept");
    assert_eq!(edge.get("/paid.3f9a1c2e.js").await.status, 404);
}

#[tokio::test]
async fn a_guarded_preview_cannot_be_reached_through_another_host() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "live")]).await;
    let id = store.preview(&[("index.html", "secret"), ("a.3f9a1c2e.js", "secret")]).await.id;

    for naming in ["site = 'shop'", "site = '{subdomain}'", ""] {
        let edge = edge(&store, naming, "deny = ['127.0.0.0/8']");
        assert!(at(&edge, &format!("{id}--shop.preview.test")).await.starts_with("403"));
        for host in ["--shop.preview.test..", "--shop.PREVIEW.test:1", "--shop.test", "--shop", ""]
        {
            let host = format!("host: {id}{host}");
            let forwarded = format!("x-forwarded-host: {id}--shop.preview.test");
            for target in ["/", "/a.3f9a1c2e.js"] {
                assert!(
                    !seen(&edge, target, &[&host, &forwarded]).await.contains("secret"),
                    "{host}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_preview_does_not_stand_in_for_the_live_site_while_storage_is_down() {
    let store = Store::new().await;
    store.deploy(&[("_redirects", "/ /live 302!"), ("a", "")]).await;
    let id = store.preview(&[("_redirects", "/ /secret 302!"), ("a", "")]).await.id;
    let mut edge = edge(&store, "site = 'shop'", "");
    assert_eq!(at(&edge, "shop.test").await, "302 /live");
    assert_eq!(at(&edge, &format!("{id}.preview.test")).await, "302 /secret");
    edge.has_written(1).await;

    store.set_down(true);
    edge.restart().await;

    assert_eq!(at(&edge, "shop.test").await, "302 /live");
    assert!(at(&edge, &format!("{id}.preview.test")).await.starts_with("503"));
}

#[tokio::test]
async fn a_prune_keeps_the_newest_previews_and_what_a_running_one_builds_on() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one"), ("shared.txt", "shared")]).await;
    let root = folder(&[("index.html", "next"), ("shared.txt", "shared")]);
    let options = DeployOptions { preview: true, ..options() };
    let running = Held::with_options(&store, root, options, is_upload).await;
    store.deploy(&[("index.html", "two")]).await;

    prune(&store, 1).await.unwrap();

    let id = running.finish().await.unwrap().id;
    let newer = store.preview(&[("index.html", "newer")]).await.id;
    prune(&store, 1).await.unwrap();
    let edge = edge(&store, "", "");
    let host = format!("host: {id}--shop.preview.test");
    assert_eq!(seen(&edge, "/shared.txt", &[&host]).await, "200 shared");

    let options = PruneOptions { keep: 1, keep_previews: 1, dry_run: false };
    assert_eq!(publish::prune(&store.site("shop"), options).await.unwrap().deployments, [id]);
    edge.advance(2);
    assert!(seen(&edge, "/shared.txt", &[&host]).await.starts_with("404"));
    assert_eq!(at(&edge, &format!("{newer}--shop.preview.test")).await, "200 newer");
}

#[tokio::test]
async fn a_deployment_promoted_to_another_site_outlives_its_first_site() {
    let store = Store::new().await;
    let large = noise(1, (1 << 20) + 9);
    let root = folder(&[("page.html", &prose().repeat(100)), ("_redirects", "/old /page")]);
    write(root.path(), "large.bin", &large);
    (0..100).for_each(|n| write(root.path(), &format!("{n}.txt"), n.to_string()));
    let id = store.deploy_folder("staging", root.path()).await.id;
    let before = store.deploy(&[("index.html", "before"), ("a.3f9a1c2e.js", "asset")]).await.id;

    store.promote(&id, "shop").await.unwrap();
    publish::remove_site(&store.site("staging"), false).await.unwrap();
    prune(&store, 2).await.unwrap();

    assert_eq!(store.keys("staging").await, [""; 0]);
    assert_eq!(store.keys("shop/unfinished").await, [""; 0]);
    let edge = store.edge();
    assert_eq!(seen(&edge, "/7.txt", &[]).await, "200 7");
    assert_eq!(seen(&edge, "/old", &[]).await, "301 /page");
    assert_eq!(seen(&edge, "/a.3f9a1c2e.js", &[]).await, "200 asset");
    let page = edge.get_with("/page", &["accept-encoding: br"]).await;
    assert!(page.decoded().await == prose().repeat(100));
    assert!(edge.get("/large.bin").await.body == large);
    assert_eq!(edge.get("/nope").await.outcome(), "detail=path-filter");
    assert_eq!(store.rollback(None).await.unwrap(), before);
}

#[tokio::test]
async fn a_site_is_not_removed_under_a_running_deploy_and_nothing_else_goes_with_it() {
    let store = Store::new().await;
    store.write(".acme/account", "private").await;
    store.write("shop/objects/notes.txt", "not ours").await;
    let running = Held::start(&store, folder(&[("index.html", "home")]), is_upload).await;
    let site = store.site("shop");

    assert!(matches!(publish::remove_site(&site, false).await, Err(PublishError::InUse(_))));
    running.finish().await.unwrap();
    publish::remove_site(&site, false).await.unwrap();

    let mut keys = store.keys("").await;
    keys.retain(|key| key != "shop/live.lock");
    assert_eq!(keys, [".acme/account", "shop/objects/notes.txt"]);
    assert!(matches!(publish::remove_site(&site, true).await, Err(PublishError::NoSite(_))));
}
