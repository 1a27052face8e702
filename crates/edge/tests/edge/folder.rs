//! A served folder.

#[path = "path_cases.rs"]
mod path_cases;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use forestall_edge::config::Flags;
use tempfile::TempDir;

use crate::support::*;
use path_cases::write;

async fn settled(edge: &Edge) {
    until(async || edge.metric("filters_unavailable").await == 0).await;
}

async fn serve(files: &[(&str, &[u8])]) -> (Edge, TempDir) {
    let root = TempDir::new().unwrap();
    files.iter().for_each(|(name, content)| write(root.path(), name, content));
    let edge = Edge::serving(root.path(), Flags::default());
    settled(&edge).await;
    (edge, root)
}

#[tokio::test]
async fn every_path_case_gets_its_answer_with_the_filter_on_and_off() {
    let home = TempDir::new().unwrap();
    let root = path_cases::make_site(home.path());

    for filters in ["on", "off"] {
        let edge =
            Edge::serving(&root, Flags { filters: filters.parse().ok(), ..Flags::default() });
        if filters == "on" {
            settled(&edge).await;
        }
        path_cases::check(&edge, filters).await;
    }
}

#[tokio::test]
async fn unknown_paths_get_the_sites_404_without_touching_storage() {
    let (edge, _root) = serve(&[("404.html", b"lost"), ("index.html", b"home")]).await;

    for n in 0..200 {
        let seen = edge.get(&format!("/wp-admin/{n}.php")).await;
        assert_eq!(
            (seen.status, seen.text(), seen.outcome()),
            (404, "lost".into(), "detail=path-filter".into())
        );
        assert_eq!(seen.header("cache-control"), "no-store");
    }

    // The one read is of the page.
    assert_eq!(edge.metric("storage_reads_total").await, 1);
    assert_eq!(edge.metric("filter_rejections_total").await, 200);
    assert!(edge.explain("/nope", &[]).await.contains("path filter: absent"));
    assert!(edge.explain("/", &[]).await.ends_with("The file /index.html, from storage."));
}

#[tokio::test]
async fn small_and_large_files_answer_conditions_ranges_and_head_alike() {
    let (small, large) = (noise(1, 5000), noise(2, 3 << 20));
    let (edge, _root) = serve(&[("small.png", &small), ("large.mp4", &large)]).await;

    for (target, bytes, media_type, outcome) in [
        ("/small.png", small, "image/png", "hit; detail=memory"),
        ("/large.mp4", large, "video/mp4", "fwd=uri-miss"),
    ] {
        let first = edge.get(target).await;
        let (tag, date) = (first.header("etag"), first.header("last-modified"));
        assert!(first.body == bytes);
        assert_eq!(first.header("content-type"), media_type);
        assert_eq!(first.header("cache-control"), "public, max-age=0, must-revalidate");

        for (headers, status) in [
            ([format!("if-none-match: {tag}"), "x: y".into()], 304),
            ([format!("if-modified-since: {date}"), "x: y".into()], 304),
            (["if-modified-since: Fri, 01 Jan 2100 00:00:00 GMT".into(), "x: y".into()], 200),
            (["if-match: \"other\"".into(), "x: y".into()], 412),
            (["range: bytes=0-1".into(), format!("if-range: {tag}")], 206),
            (["range: bytes=0-1".into(), "if-range: \"other\"".into()], 200),
            (["range: bytes=99999999-".into(), "x: y".into()], 416),
        ] {
            let seen = edge.get_with(target, &[&headers[0], &headers[1]]).await;
            assert_eq!((seen.status, seen.outcome()), (status, outcome.into()), "{headers:?}");
        }
        assert_eq!(
            edge.get_with(target, &["range: bytes=-4000"]).await.body,
            bytes.slice(bytes.len() - 4000..)
        );
        assert_eq!(
            edge.send("HEAD", target, &[], "").await.header("content-length"),
            bytes.len().to_string()
        );
    }
}

#[tokio::test]
async fn siblings_are_served_to_clients_that_can_read_them_and_other_text_is_compressed() {
    let page = prose();
    let (edge, root) = serve(&[
        ("a.js", b"plain"),
        ("a.js.br", b"br"),
        ("a.js.zst", b"zstd"),
        ("a.js.gz", b"gzip"),
        ("b.html", page.as_bytes()),
        ("b.html.gz", b"from an earlier build"),
    ])
    .await;
    File::open(root.path().join("b.html.gz")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    for (accepted, body) in
        [("gzip, br", "br"), ("zstd", "zstd"), ("gzip", "gzip"), ("", "plain")].repeat(2)
    {
        let seen = edge.get_with("/a.js", &[&format!("accept-encoding: {accepted}")]).await;
        assert_eq!(
            (seen.text(), seen.header("content-encoding")),
            (body.into(), body.replace("plain", ""))
        );
        assert_eq!(seen.header("content-type"), "text/javascript; charset=utf-8");
        assert_eq!(seen.header("vary"), "Accept-Encoding");
    }
    let compressed = edge.get_with("/b", &["accept-encoding: gzip"]).await;
    assert_eq!(
        (compressed.header("content-encoding"), compressed.decoded().await),
        ("gzip".into(), page)
    );
}

#[tokio::test]
async fn files_that_are_added_changed_and_removed_show() {
    let (edge, root) = serve(&[("old.html", b"old")]).await;
    assert_eq!(edge.get("/deep/er/new").await.outcome(), "detail=path-filter");
    edge.get("/old").await;

    write(root.path(), "deep/er/new.html", "new");
    until(async || edge.get("/deep/er/new").await.text() == "new").await;
    settled(&edge).await;
    write(root.path(), "deep/er/new.html", "newer");
    until(async || edge.get("/deep/er/new").await.text() == "newer").await;
    fs::remove_file(root.path().join("old.html")).unwrap();
    until(async || edge.get("/old").await.status == 404).await;
    write(root.path(), "404.html", "lost");
    until(async || edge.get("/old").await.text() == "lost").await;
}

#[tokio::test]
async fn a_release_that_swaps_the_root_link_shows() {
    let home = TempDir::new().unwrap();
    write(home.path(), "v1/index.html", "one");
    write(home.path(), "v2/index.html", "two");
    write(home.path(), "v2/new.html", "new");
    symlink("v1", home.path().join("current")).unwrap();
    let edge = Edge::serving(&home.path().join("current"), Flags::default());
    settled(&edge).await;
    assert_eq!(edge.get("/").await.text(), "one");

    symlink("v2", home.path().join("next")).unwrap();
    fs::rename(home.path().join("next"), home.path().join("current")).unwrap();

    until(async || edge.get("/").await.text() == "two").await;
    assert_eq!(edge.get("/new").await.text(), "new");
    until(async || edge.get("/nope").await.outcome() == "detail=path-filter").await;
}

/// `/proc` stands in for a network file system: it too changes without telling a watch.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn where_a_watch_would_miss_changes_the_filter_says_maybe() {
    let edge = Edge::serving(Path::new("/proc/sys/kernel/random"), Flags::default());
    until(async || !edge.explain("/nope", &[]).await.contains("being built")).await;

    let (missing, first) = (edge.get("/nope").await, edge.get("/uuid").await);

    assert_eq!((missing.status, missing.outcome()), (404, "fwd=uri-miss".into()));
    assert_eq!(edge.metric("filters_unavailable").await, 1);
    until(async || edge.get("/uuid").await.body != first.body).await;
}

#[tokio::test]
async fn a_file_that_changes_but_keeps_its_size_and_time_gets_new_tags() {
    let (small, large) = (prose().into_bytes(), noise(1, 2 << 20).to_vec());
    let (edge, root) = serve(&[("a.html", &small), ("b.bin", &large)]).await;

    for (name, mut bytes) in [("a.html", small), ("b.bin", large)] {
        let tags = async || {
            let plain = edge.get(&format!("/{name}")).await;
            [
                plain.header("etag"),
                edge.get_with(&format!("/{name}"), &["accept-encoding: br"]).await.header("etag"),
            ]
        };
        let (path, before) = (root.path().join(name), tags().await);
        let modified = path.metadata().unwrap().modified().unwrap();

        bytes[0] ^= 1;
        until(async || {
            // Change times move in ticks, so a change within the first one is made again.
            fs::write(&path, &bytes).unwrap();
            File::open(&path).unwrap().set_modified(modified).unwrap();
            let after = tags().await;
            after[0] != before[0] && after[1] != before[1]
        })
        .await;
        assert_eq!(before[0] != before[1], name == "a.html");
    }
}

#[tokio::test]
async fn a_large_file_that_is_rewritten_while_it_is_sent_is_aborted() {
    let (edge, root) = serve(&[("big.bin", &vec![1; 40 << 20])]).await;
    let response = edge.open("/big.bin", &[]).await;

    let file = File::options().write(true).open(root.path().join("big.bin")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"new", 39 << 20).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();

    assert!(Seen::read(response).await.is_err());
}

#[tokio::test]
async fn a_link_out_of_the_root_is_followed_only_into_an_allowed_folder() {
    let home = TempDir::new().unwrap();
    write(home.path(), "shared/lib.js", "lib");
    write(home.path(), "site/index.html", "");
    symlink("../shared/lib.js", home.path().join("site/lib.js")).unwrap();

    for (allow_link, status) in [(vec![], 404), (vec![home.path().join("shared")], 200)] {
        let edge =
            Edge::serving(&home.path().join("site"), Flags { allow_link, ..Flags::default() });
        settled(&edge).await;
        assert_eq!(edge.get("/lib.js").await.status, status);
    }
}

#[tokio::test]
async fn a_folder_is_served_with_no_memory_at_all_and_only_read() {
    let root = TempDir::new().unwrap();
    write(root.path(), "guide/index.html", "guide");
    let edge = Edge::serving(root.path(), Flags { memory: "0".parse().ok(), ..Flags::default() });

    assert_eq!(edge.get("/guide/").await.text(), "guide");
    assert_eq!(edge.get("/guide").await.header("location"), "/guide/");
    assert!(edge.raw("GET /guide?q=é HTTP/1.0\r\n\r\n").await.contains("location: /guide/?q=é"));
    assert_eq!(edge.get("/nope").await.status, 404);
    let write = edge.send("PUT", "/guide/", &[], "x").await;
    assert_eq!((write.status, write.header("allow")), (405, "GET, HEAD".into()));
}

#[tokio::test]
async fn a_root_that_is_removed_and_made_again_is_watched_again() {
    let home = TempDir::new().unwrap();
    let root = home.path().join("dist");
    write(&root, "0.html", "");
    let edge = Edge::serving(&root, Flags::default());

    for release in 1..4 {
        settled(&edge).await;
        fs::remove_dir_all(&root).unwrap();
        write(&root, &format!("{release}.html"), "");
        until(async || edge.get(&format!("/{release}")).await.status == 200).await;
    }
}

#[tokio::test]
async fn a_write_through_another_hard_link_shows() {
    let home = TempDir::new().unwrap();
    write(home.path(), "site/a.txt", "old");
    fs::hard_link(home.path().join("site/a.txt"), home.path().join("other")).unwrap();
    let edge = Edge::serving(&home.path().join("site"), Flags::default());
    settled(&edge).await;
    assert_eq!(edge.get("/a.txt").await.text(), "old");

    write(home.path(), "other", "new");

    until(async || edge.get("/a.txt").await.text() == "new").await;
}
