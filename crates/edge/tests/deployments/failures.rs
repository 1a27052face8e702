//! Storage that is damaged, down or slow.

use forestall_site::publish::DeployOptions;

use crate::store::*;
use crate::support::*;

#[tokio::test]
async fn a_deployment_whose_filter_cannot_be_trusted_is_served_through_its_index() {
    let store = Store::new().await;
    let other = store.deploy(&[("other.html", "other")]).await.id;
    let key = format!("shop/deployments/{}.filter", store.deploy(&[("a.html", "a")]).await.id);
    let sound = store.read(&key).await;
    let text = String::from_utf8(sound.clone()).unwrap();
    let (header, bits) = text.split_once('\n').unwrap();
    let cleared = format!("{header}\n{}", bits.replace(|c: char| c.is_ascii_alphanumeric(), "A"));

    for (filter, why) in [
        (None, "is missing"),
        (Some(Vec::new()), "it is empty"),
        (Some(sound[..sound.len() / 2].to_vec()), "cut short"),
        (Some(cleared.into()), "checksum"),
        (Some(text.replace("forestall-1", "forestall-9").into()), "version"),
        (
            Some(store.read(&format!("shop/deployments/{other}.filter")).await),
            "another deployment's",
        ),
    ] {
        match filter {
            Some(bytes) => store.write(&key, bytes).await,
            None => store.remove(&key).await,
        }
        let edge = store.edge();
        assert_eq!(seen(&edge, "/a", &[]).await, "200 a", "{why}");
        assert_eq!(edge.get("/b").await.status, 404, "{why}");
        assert_eq!(edge.metric("filters_unavailable").await, 1);
        assert_eq!(edge.metric("filter_rejections_total").await, 0);
        assert!(edge.explain("/b", &[]).await.contains(why), "{why}");

        store.write(&key, sound.clone()).await;
        edge.advance(31);
        assert_eq!(edge.get("/b").await.outcome(), "detail=path-filter");
    }
}

#[tokio::test]
async fn while_storage_is_down_cached_files_are_served_and_the_rest_is_a_503() {
    let (store, page) = (Store::new().await, prose());
    let root = folder(&[
        ("a.html", &page),
        ("b.html", "b"),
        ("404.html", "lost"),
        ("_redirects", "/c /a\n/b /a"),
    ]);
    write(root.path(), "large.bin", noise(1, 2 << 20));
    store.deploy_folder("shop", root.path()).await;
    let edge = store.edge();
    edge.get_with("/a", &["accept-encoding: br"]).await;
    assert_eq!(seen(&edge, "/nope", &[]).await, "404 lost");

    store.set_down(true);
    edge.advance(2);

    let (cold, by_host) = (store.edge(), store.edge_with("", "", ""));
    for accepted in ["br", "gzip", "identity"] {
        let seen = edge.get_with("/a", &[&format!("accept-encoding: {accepted}")]).await;
        assert_eq!(seen.decoded().await, page);
    }
    assert_eq!(seen(&edge, "/c", &[]).await, "301 /a");
    for (edge, target) in
        [(&edge, "/b"), (&edge, "/large.bin"), (&edge, "/nope"), (&cold, "/a"), (&by_host, "/a")]
    {
        let seen = edge.get(target).await;
        assert_eq!(
            (seen.status, seen.header("cache-control")),
            (503, "no-store".into()),
            "{target}"
        );
    }
    assert!(edge.metric("storage_errors_total").await > 0);
    assert!(edge.metric("deployment_look_errors_total").await > 0);

    store.set_down(false);
    for edge in [&edge, &cold] {
        edge.advance(2);
        assert_eq!(seen(edge, "/b", &[]).await, "200 b");
        assert_eq!(seen(edge, "/nope", &[]).await, "404 lost");
    }
}

#[tokio::test]
async fn an_edge_that_restarts_while_storage_is_down_serves_what_its_disk_has() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one")]).await;
    let mut edge = store.edge_with("cache.admit = 'always'", "site = '{subdomain}'", "");
    edge.get("/").await;
    store.deploy(&[("index.html", "two"), ("_redirects", "/old / 302!")]).await;
    edge.advance(2);
    edge.get("/").await;
    edge.has_written(5).await;

    store.set_down(true);
    edge.restart().await;

    assert_eq!(seen(&edge, "/", &[]).await, "200 two");
    assert_eq!(seen(&edge, "/old", &[]).await, "302 /");
    assert_eq!(edge.get("/nope").await.status, 503);
    store.set_down(false);
    edge.advance(2);
    assert_eq!(edge.get("/nope").await.outcome(), "detail=path-filter");
}

#[tokio::test]
async fn a_download_whose_copy_on_disk_is_damaged_is_finished_from_storage() {
    for (length, writes) in [(MIB - 1, 3), (2 * MIB, 5)] {
        let (store, root, file) = (Store::new().await, folder(&[]), noise(1, length));
        std::fs::write(root.path().join("a.bin"), &file).unwrap();
        store.deploy_folder("shop", root.path()).await;
        let cache = "cache = { admit = 'always', memory = '4MiB' }";
        let mut edge = store.edge_with(cache, "site = 'shop'", "");
        edge.get("/a.bin").await;
        edge.has_written(writes).await;
        edge.stop().await;
        let mut on_disk = files(&edge.file("cache")).into_iter().map(|(path, _)| path);
        let segment = on_disk.find(|it| it.to_string_lossy().ends_with(".segment"));
        let mut bytes = std::fs::read(segment.as_ref().unwrap()).unwrap();
        bytes[600_000] ^= 1;
        std::fs::write(segment.unwrap(), bytes).unwrap();
        edge.restart().await;

        assert!(edge.get("/a.bin").await.body == file);

        assert_eq!(edge.metric("disk_damage_total").await, 1);
    }
}

#[tokio::test]
async fn an_outage_before_the_first_404_does_not_cost_a_site_its_404_page() {
    let store = Store::new().await;
    let page = prose();
    let headers = "/*\n  X-Site: shop";
    store.deploy(&[("index.html", "home"), ("404.html", &page), ("_headers", headers)]).await;
    let edge = store.edge();
    edge.get("/").await;
    assert!(edge.metric("sites_bytes").await > page.len() as u64);

    // The last poll is recent, so the edge still knows which paths are missing.
    store.set_down(true);

    for (accepted, coding) in [("br", "br"), ("gzip", "gzip"), ("identity", "")] {
        let accepted = format!("accept-encoding: {accepted}");
        let seen = edge.get_with("/nope", &[&accepted, "range: bytes=0-0"]).await;
        assert_eq!(seen.status, 404);
        assert_eq!(seen.decoded().await, page);
        assert_eq!(seen.outcome(), "detail=path-filter");
        assert_eq!(seen.header("content-encoding"), coding);
        assert_eq!(seen.header("content-type"), "text/html; charset=utf-8");
        assert!(seen.header("vary").eq_ignore_ascii_case("accept-encoding"));
        assert_eq!(seen.header("cache-control"), "no-store");
        assert_eq!(seen.header("etag"), "");
        assert_eq!(seen.header("x-site"), "shop");
    }
    assert_eq!(edge.metric("storage_errors_total").await, 0);
}

#[tokio::test]
async fn an_edge_that_restarts_while_storage_is_down_has_the_404_page_from_its_outline() {
    let store = Store::new().await;
    let page = prose();
    store.deploy(&[("404.html", &page), ("_redirects", "/old / 302!\n/gone /404.html 410!")]).await;
    let mut edge = store.edge();
    assert_eq!(seen(&edge, "/old", &[]).await, "302 /");
    edge.has_written(1).await;

    store.set_down(true);
    edge.restart().await;

    for accepted in ["br", "gzip", "identity"] {
        let seen = edge.get_with("/gone", &[&format!("accept-encoding: {accepted}")]).await;
        assert_eq!(seen.status, 410);
        assert_eq!(seen.decoded().await, page);
    }
}

#[tokio::test]
async fn a_404_page_that_is_too_large_to_hold_is_served_through_the_cache() {
    for (memory, length) in [("64KiB", 40 << 10), ("64MiB", (1 << 20) + 1)] {
        let store = Store::new().await;
        let page = "x".repeat(length);
        store.deploy(&[("404.html", &page)]).await;
        let edge =
            store.edge_with(&format!("deployments.memory = '{memory}'"), "site = 'shop'", "");

        assert!(seen(&edge, "/nope", &[]).await == format!("404 {page}"));
        assert!(edge.metric("sites_bytes").await < 8 << 10);
    }
}

#[tokio::test]
async fn a_damaged_404_page_does_not_take_its_site_down() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "home"), ("404.html", "lost")]).await;
    store.write(&key_of("lost"), "last").await;
    let edge = store.edge();

    assert_eq!(seen(&edge, "/", &[]).await, "200 home");
    assert!(seen(&edge, "/nope", &[]).await.starts_with("404 404 Not Found"));

    store.write(&key_of("lost"), "lost").await;
    assert_eq!(seen(&edge, "/nope", &[]).await, "404 lost");
}

#[tokio::test]
async fn storage_that_hangs_does_not_take_cached_files_with_it() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "home")]).await;
    let edge = store.edge();
    edge.get("/").await;

    store.stall("shop/live.json");
    edge.advance(2);

    assert_eq!(seen_at_last(&edge, "/").await, "200 home");
    assert!(seen_at_last(&edge, "/nope").await.starts_with("503"));
    store.release("shop/live.json");
}

#[tokio::test]
async fn damaged_or_missing_objects_give_a_503_until_a_deploy_repairs_them() {
    let (store, page) = (Store::new().await, prose());
    let root = folder(&[("a.txt", "right"), ("b.txt", "here"), ("c.html", &page)]);
    store.deploy_folder("shop", root.path()).await;
    store.write(&key_of("right"), "wrong").await;
    store.remove(&key_of("here")).await;
    let copy = format!("{}.br", key_of(&page));
    let mut bytes = store.read(&copy).await;
    bytes[100] ^= 1;
    store.write(&copy, bytes).await;
    let edge = store.edge();
    let statuses = async || {
        let requests = ["/a.txt", "/b.txt", "/c"]
            .map(|target| edge.get_with(target, &["accept-encoding: br"]));
        futures_util::future::join_all(requests)
            .await
            .iter()
            .map(|seen| seen.status)
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses().await, [503; 3]);

    let options = DeployOptions { repair: true, ..options() };
    deploy(&store.site("shop"), root.path(), options, &silent()).await.unwrap();

    assert_eq!(statuses().await, [200; 3]);
}

#[tokio::test]
async fn no_wrong_byte_of_a_large_file_is_sent_and_a_deploy_repairs_it() {
    let (store, root, large) = (Store::new().await, folder(&[]), noise(1, (2 << 20) + 9));
    write(root.path(), "large.bin", &large);
    store.deploy_folder("shop", root.path()).await;
    // A file that is carried over into a new piece of the index keeps its hashes.
    write(root.path(), "new.txt", "new");
    store.deploy_folder("shop", root.path()).await;
    let flip = async |key: &str, at: usize| {
        let mut bytes = store.read(key).await;
        bytes[at] ^= 1;
        store.write(key, bytes).await;
    };
    let status = async |edge: &Edge, at: usize| {
        edge.get_with("/large.bin", &[&format!("range: bytes={at}-{at}")]).await.status
    };

    flip(&key_of(&large), (1 << 20) + 77).await;
    let edge = store.edge();
    assert_eq!([status(&edge, 0).await, status(&edge, 1 << 20).await], [206, 503]);
    assert!(edge.try_get("/large.bin", &[]).await.is_err());

    flip(&format!("{}.parts", key_of(&large)), 40).await;
    assert_eq!(status(&store.edge(), 0).await, 503);

    let options = DeployOptions { repair: true, ..options() };
    deploy(&store.site("shop"), root.path(), options, &silent()).await.unwrap();
    assert!(store.edge().get("/large.bin").await.body == large);
}

#[tokio::test]
async fn a_damaged_index_gives_a_503_and_does_not_stop_the_next_deploy() {
    let store = Store::new().await;
    store.deploy(&[("a.txt", "a")]).await;
    let piece =
        store.keys("shop/objects").await.into_iter().find(|key| *key != key_of("a")).unwrap();
    store.write(&piece, "FSI1\0\0\0\0").await;
    let edge = store.edge();
    assert_eq!(edge.get("/a.txt").await.status, 503);

    store.deploy(&[("a.txt", "a"), ("b.txt", "b")]).await;
    edge.advance(2);

    assert_eq!(seen(&edge, "/a.txt", &[]).await, "200 a");
}

#[tokio::test]
async fn an_edge_that_cannot_read_the_new_deployment_keeps_the_old_and_sends_no_404() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "one")]).await;
    let edge = store.edge();
    edge.get("/").await;
    let key =
        format!("shop/deployments/{}.manifest", store.deploy(&[("new.html", "two")]).await.id);
    let sound = store.read(&key).await;
    let changed = |at: usize| [&sound[..at], b"9", &sound[at + 1..]].concat();

    for (manifest, why) in [
        (changed("{\"version\":".len()), "upgrade"),
        (sound[..sound.len() - 1].to_vec(), "damaged"),
    ] {
        store.write(&key, manifest).await;
        edge.advance(2);
        assert_eq!(seen(&edge, "/", &[]).await, "200 one");
        assert_eq!(edge.get("/new").await.status, 503);
        assert!(edge.explain("/new", &[]).await.contains(why));
    }
    store.rollback(None).await.unwrap();
    edge.advance(2);
    assert_eq!(edge.get("/new").await.status, 404);
}
