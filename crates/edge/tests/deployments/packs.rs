//! Small files in packs, and deployments of the first format beside them.

use forestall_site::publish::{DeployOptions, Event};
use tempfile::TempDir;

use crate::history::{Held, prune};
use crate::store::*;
use crate::support::*;

fn many_files(version: &str) -> TempDir {
    let root = folder(&[("empty", ""), ("page.html", &prose()), ("404.html", "lost")]);
    (0..200).for_each(|n| write(root.path(), &format!("{n}.txt"), format!("<{version} {n}>")));
    root
}

/// The key and the bytes of the one pack that has `text`.
async fn pack_with(store: &Store, text: &str) -> Option<(String, Vec<u8>)> {
    for key in store.keys("shop/objects").await {
        let bytes = store.read(&key).await;
        if String::from_utf8_lossy(&bytes).contains(text) {
            return Some((key, bytes));
        }
    }
    None
}

#[tokio::test]
async fn small_files_share_one_object_and_a_cold_one_costs_two_reads() {
    let store = Store::new().await;
    let root = many_files("a");
    assert_eq!(store.deploy_folder("shop", root.path()).await.uploaded_files, 203);
    let edge = store.edge();

    // The pack, and one piece of the index.
    assert_eq!(store.keys("shop/objects").await.len(), 2);
    assert_eq!(seen(&edge, "/7.txt", &[]).await, "200 <a 7>");
    assert_eq!(edge.metric("storage_reads_total").await, 2);
    assert_eq!(seen(&edge, "/empty", &[]).await, "200 ");
    assert_eq!(seen(&edge, "/nope", &[]).await, "404 lost");
    assert_eq!(seen(&edge, "/8.txt", &["range: bytes=1-3"]).await, "206 a 8");
    for (accepted, coding) in [("br", "br"), ("gzip", "gzip"), ("identity", "")] {
        let page = edge.get_with("/page", &[&format!("accept-encoding: {accepted}")]).await;
        assert_eq!(page.header("content-encoding"), coding);
        assert_eq!(page.decoded().await, prose());
    }

    std::fs::rename(root.path().join("7.txt"), root.path().join("moved.txt")).unwrap();
    write(root.path(), "9.txt", "changed");
    assert_eq!(store.deploy_folder("shop", root.path()).await.uploaded_files, 1);
    assert_eq!(seen(&store.edge(), "/moved.txt", &[]).await, "200 <a 7>");
}

#[tokio::test]
async fn of_very_many_new_files_only_scripts_and_styles_get_brotli() {
    let store = Store::new().await;
    let root = folder(&[("page.html", &prose()), ("app.js", &format!("//{}", prose()))]);
    (0..2000).for_each(|n| write(root.path(), &format!("{n}.txt"), n.to_string()));
    store.deploy_folder("shop", root.path()).await;
    let edge = store.edge();

    for (target, coding) in [("/page", "gzip"), ("/app.js", "br")] {
        let seen = edge.get_with(target, &["accept-encoding: br, gzip"]).await;
        assert_eq!(seen.header("content-encoding"), coding);
        assert!(seen.decoded().await.ends_with(&prose()));
    }
}

#[tokio::test]
async fn no_wrong_byte_of_a_pack_is_sent_and_a_deploy_repairs_it() {
    let store = Store::new().await;
    let root = many_files("a");
    store.deploy_folder("shop", root.path()).await;
    let (key, mut bytes) = pack_with(&store, "<a 7>").await.unwrap();
    let find = |text: &[u8]| bytes.windows(text.len()).position(|it| it == text).unwrap();
    let flipped = find(b"<a 7>");
    let end = find(b"<a 98>") + 2;
    bytes[flipped] ^= 1;
    store.write(&key, &bytes[..end]).await;
    let edge = store.edge();

    for (target, status) in [("/7.txt", 503), ("/8.txt", 200), ("/98.txt", 503), ("/99.txt", 503)] {
        assert_eq!(edge.get(target).await.status, status, "{target}");
    }

    let options = DeployOptions { repair: true, ..options() };
    deploy(&store.site("shop"), root.path(), options, &silent()).await.unwrap();
    assert_eq!(seen(&edge, "/7.txt", &[]).await, "200 <a 7>");
}

#[tokio::test]
async fn a_prune_keeps_a_pack_while_one_file_or_a_running_deploy_needs_it() {
    let store = Store::new().await;
    for version in ["old", "again", "kept"] {
        store.deploy_folder("shop", many_files(version).path()).await;
    }
    store.deploy(&[("only.txt", "<kept 7>")]).await;
    // Its files are those of the second deployment, whose pack it finds and does not upload.
    let has_checked = |event: &Event| matches!(event, Event::Advanced(1000..));
    let running = Held::start(&store, many_files("again"), has_checked).await;

    prune(&store, 1).await.unwrap();

    assert!(pack_with(&store, "<old 7>").await.is_none());
    assert_eq!(seen(&store.edge(), "/only.txt", &[]).await, "200 <kept 7>");
    running.finish().await.unwrap();
    assert_eq!(seen(&store.edge(), "/7.txt", &[]).await, "200 <again 7>");
}

#[tokio::test]
async fn a_deployment_of_the_first_format_is_served_rolled_back_to_promoted_and_pruned() {
    let store = Store::new().await;
    store.copy_fixture("../site/tests/fixtures/v1").await;
    let old = store.site("shop").live().await.unwrap().unwrap().live;
    let new = store.deploy_folder("shop", many_files("a").path()).await.id;

    assert_eq!(store.rollback(None).await.unwrap(), old);
    assert_eq!(prune(&store, 3).await.unwrap().deployments, []);
    assert_eq!(seen(&store.edge(), "/caf%C3%A9", &[]).await, "200 open\n");
    store.promote(&old, "other").await.unwrap();
    store.rollback(Some(&new)).await.unwrap();
    assert!(prune(&store, 1).await.unwrap().deployments.contains(&old));

    assert!(!store.keys("shop").await.contains(&key_of("open\n")));
    assert_eq!(seen(&store.edge(), "/7.txt", &[]).await, "200 <a 7>");
    let other = store.edge_with("", "site = 'other'", "");
    assert_eq!(seen(&other, "/caf%C3%A9", &[]).await, "200 open\n");
}
