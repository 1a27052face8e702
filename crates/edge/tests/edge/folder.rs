//! A served folder.

mod changes;
#[path = "path_cases.rs"]
mod path_cases;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use async_compression::Level;
use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZstdEncoder};
use forestall_edge::config::Flags;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, BufReader};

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
    let (small, large) = (noise(1, 5000), noise(2, 16 * MIB + 1));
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

/// `plain` in the coding of the sibling with this `suffix`.
async fn packed(plain: &[u8], suffix: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    match suffix {
        "br" => BrotliEncoder::with_quality(plain, Level::Fastest).read_to_end(&mut bytes).await,
        "zst" => ZstdEncoder::with_quality(plain, Level::Fastest).read_to_end(&mut bytes).await,
        _ => GzipEncoder::with_quality(plain, Level::Fastest).read_to_end(&mut bytes).await,
    }
    .unwrap();
    bytes
}

const SIBLINGS: [(&str, &str); 3] = [("br", "br"), ("zst", "zstd"), ("gz", "gzip")];

#[tokio::test]
async fn siblings_are_served_to_clients_that_can_read_them() {
    let root = TempDir::new().unwrap();
    write(root.path(), "a.js", "plain");
    for (suffix, _) in SIBLINGS {
        write(root.path(), &format!("a.js.{suffix}"), packed(b"plain", suffix).await);
    }
    // A true copy is used whatever its date.
    File::open(root.path().join("a.js.gz")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let edge = Edge::serving(root.path(), Flags::default());

    for (accepted, coding) in
        [("gzip, br", "br"), ("zstd", "zstd"), ("gzip", "gzip"), ("", "")].repeat(2)
    {
        let seen = edge.get_with("/a.js", &[&format!("accept-encoding: {accepted}")]).await;
        assert_eq!(seen.header("content-encoding"), coding);
        assert_eq!(seen.decoded().await, "plain");
        assert_eq!(seen.header("content-type"), "text/javascript; charset=utf-8");
        assert_eq!(seen.header("vary"), "Accept-Encoding");
    }
}

#[tokio::test]
async fn a_sibling_that_is_outdated_or_damaged_is_not_served_however_new_it_is() {
    let (old, new) = (prose(), prose().replace("line 399", "LINE 399"));
    let root = TempDir::new().unwrap();
    for (suffix, _) in SIBLINGS {
        let whole = packed(new.as_bytes(), suffix).await;
        for (name, sibling) in [
            ("outdated", packed(old.as_bytes(), suffix).await),
            ("longer", packed(format!("{new}.").as_bytes(), suffix).await),
            ("cut", whole[..whole.len() / 2].to_vec()),
            ("plain", new.clone().into_bytes()),
        ] {
            write(root.path(), &format!("{name}.html"), &new);
            write(root.path(), &format!("{name}.html.{suffix}"), sibling);
        }
    }
    let edge = Edge::serving(root.path(), Flags::default());

    for target in ["/outdated", "/longer", "/cut", "/plain"] {
        for (_, coding) in SIBLINGS {
            let seen = edge.get_with(target, &[&format!("accept-encoding: {coding}")]).await;
            assert_eq!(seen.header("content-encoding"), coding);
            assert!(seen.decoded().await == new, "{target} in {coding}");
        }
    }
}

#[tokio::test]
async fn a_large_files_sibling_is_dropped_when_the_file_changes() {
    let mut bytes = noise(1, 2 << 20).to_vec();
    let sibling = packed(&bytes, "zst").await;
    let (edge, root) = serve(&[("a.bin", &bytes), ("a.bin.zst", &sibling)]).await;
    assert!(edge.get_with("/a.bin", &["accept-encoding: zstd"]).await.body == sibling);

    bytes.push(0);
    write(root.path(), "a.bin", &bytes);

    until(async || edge.get_with("/a.bin", &["accept-encoding: zstd"]).await.body == bytes).await;
}

#[tokio::test]
async fn a_date_that_a_build_gives_to_every_file_is_no_validator() {
    let root = TempDir::new().unwrap();
    let dates = [
        (1, "Thu, 01 Jan 1970 00:00:01 GMT"),
        (315_532_801, "Tue, 01 Jan 1980 00:00:01 GMT"),
        (499_162_500, "Sat, 26 Oct 1985 08:15:00 GMT"),
        (1_262_304_000, "Fri, 01 Jan 2010 00:00:00 GMT"),
        (1_540_000_000, "Sat, 20 Oct 2018 01:46:40 GMT"),
        (4_102_444_801, "Fri, 01 Jan 2100 00:00:01 GMT"),
    ];
    for (seconds, _) in dates {
        write(root.path(), &seconds.to_string(), "new");
        let file = File::open(root.path().join(seconds.to_string())).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }
    let edge = Edge::serving(root.path(), Flags::default());

    for (seconds, date) in dates {
        let target = format!("/{seconds}");
        let seen = edge.get_with(&target, &[&format!("if-modified-since: {date}")]).await;
        assert_eq!((seen.text(), seen.header("last-modified")), ("new".into(), "".into()));
        let rest = edge.get_with(&target, &["range: bytes=1-", &format!("if-range: {date}")]).await;
        assert_eq!(rest.status, 200);
        let tag = format!("if-none-match: {}", seen.header("etag"));
        assert_eq!(edge.get_with(&target, &[&tag]).await.status, 304);
    }
}

#[tokio::test]
async fn a_configmap_is_served_and_its_swap_shows_while_its_dot_names_stay_hidden() {
    let home = TempDir::new().unwrap();
    let root = home.path();
    let publish = |version: &str| {
        write(root, &format!("..{version}/index.html"), version);
        write(root, &format!("..{version}/css/a.css"), version);
        write(root, &format!("..{version}/_headers"), format!("/*\n  X-Version: {version}"));
        symlink(format!("..{version}"), root.join("..data_tmp")).unwrap();
        fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
    };
    publish("one");
    for name in ["index.html", "css", "_headers"] {
        symlink(format!("..data/{name}"), root.join(name)).unwrap();
    }
    let edge = Edge::serving(root, Flags::default());
    settled(&edge).await;
    assert_eq!(edge.get("/").await.text() + &edge.get("/css/a.css").await.text(), "oneone");

    publish("two");
    fs::remove_dir_all(root.join("..one")).unwrap();

    until(async || edge.get("/").await.text() == "two").await;
    until(async || edge.get("/css/a.css").await.text() == "two").await;
    until(async || edge.get("/").await.header("x-version") == "two").await;
    for target in ["/..data/index.html", "/..two/index.html", "/_headers"] {
        assert_eq!(edge.get(target).await.status, 404, "{target}");
    }
}

#[tokio::test]
async fn a_link_leads_through_a_dot_folder_but_not_to_a_dot_file_or_into_git() {
    let root = TempDir::new().unwrap();
    for (link, target) in
        [("a.js", ".store/a.js"), ("env", ".store/.env"), ("config", ".git/config")]
    {
        write(root.path(), target, "old");
        symlink(target, root.path().join(link)).unwrap();
    }
    let edge = Edge::serving(root.path(), Flags::default());
    settled(&edge).await;
    assert_eq!(edge.get("/a.js").await.text(), "old");
    assert_eq!((edge.get("/env").await.status, edge.get("/config").await.status), (404, 404));

    // No watch is set on a dot folder. Change times move in ticks, so the write is repeated.
    until(async || {
        write(root.path(), ".store/a.js", "new");
        edge.get("/a.js").await.text() == "new"
    })
    .await;
}

#[tokio::test]
async fn a_file_that_assetsignore_comes_to_list_is_withdrawn() {
    let (edge, root) = serve(&[("notes.txt", b"secret")]).await;
    assert_eq!(edge.get("/notes.txt").await.status, 200);

    write(root.path(), ".assetsignore", "*.txt");

    until(async || edge.get("/notes.txt").await.status == 404).await;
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
    file.set_modified(UNIX_EPOCH).unwrap();

    assert!(Message::read(response).await.is_err());
}

#[tokio::test]
async fn so_is_one_whose_last_pages_wait_in_the_socket() {
    let length = MIB + 1;
    let (edge, root) = serve(&[("big.bin", &vec![1; length])]).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut client = RawConnection(BufReader::new(socket.connect(edge.0).await.unwrap()));
    client.send("GET /big.bin HTTP/1.1\r\nHost: a\r\n\r\n").await;
    client.read_head().await;
    client.read_bytes(length - 100_000).await;

    let file = File::options().write(true).open(root.path().join("big.bin")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"new", length as u64 - 1000).unwrap();
    file.set_modified(UNIX_EPOCH).unwrap();

    assert!(client.read_at_most(100_000).await.len() < 100_000);
}

#[tokio::test]
async fn a_large_file_that_is_replaced_or_removed_shows_at_once() {
    let (edge, root) = serve(&[("big.bin", &noise(1, 2 * MIB)), ("new", &noise(2, 2 * MIB))]).await;
    let mut client = ClientConnection::open(edge.0).await;
    assert!(client.get("/big.bin", &[]).await.body == noise(1, 2 * MIB));

    fs::rename(root.path().join("new"), root.path().join("big.bin")).unwrap();
    assert!(client.get("/big.bin", &[]).await.body == noise(2, 2 * MIB));

    fs::remove_file(root.path().join("big.bin")).unwrap();
    assert_eq!(client.get("/big.bin", &[]).await.status, 404);
}

#[tokio::test]
async fn a_popular_file_moves_to_memory_with_the_same_tag_and_its_changes_still_show() {
    let root = TempDir::new().unwrap();
    write(root.path(), "big.bin", noise(1, MIB + 1));
    let route = format!("[[site]]\n[[site.route]]\npath = '/*'\ndir = '{}'", root.path().display());
    let edge = Edge::with_one_worker(&format!("{route}\n[cache]\nmemory = '256MiB'"));
    let streamed = edge.get("/big.bin").await;

    until(async || edge.get_with("/big.bin", &["range: bytes=0-0"]).await.is_hit()).await;

    let hit = edge.get("/big.bin").await;
    assert!(hit.body == streamed.body && hit.header("etag") == streamed.header("etag"));
    write(root.path(), "big.bin", noise(2, MIB + 1));
    until(async || edge.get("/big.bin").await.body == noise(2, MIB + 1)).await;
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
