//! A deployment's files.

use tempfile::TempDir;

use crate::path_cases;
use crate::store::*;
use crate::support::*;

#[tokio::test]
async fn every_path_case_gets_its_answer_with_the_filter_on_and_off() {
    let (store, home) = (Store::new().await, TempDir::new().unwrap());
    store.deploy_folder("shop", &path_cases::make_site(home.path())).await;

    for filters in ["on", "off"] {
        let edge = store.edge_with(&format!("filters = '{filters}'"), "site = 'shop'", "");
        path_cases::check(&edge, filters).await;
    }
}

#[tokio::test]
async fn a_lookup_reads_one_piece_of_the_index_and_a_guess_reads_nothing() {
    let (store, root) = (Store::new().await, folder(&[("404.html", "lost")]));
    (0..3000).for_each(|n| write(root.path(), &format!("docs/{n}/index.html"), "page"));
    store.deploy_folder("shop", root.path()).await;
    let edge = store.edge();

    assert_eq!(edge.get("/docs/7/").await.outcome(), "fwd=uri-miss; stored");
    assert_eq!(edge.metric("storage_reads_total").await, 2);
    assert_eq!(seen(&edge, "/docs/7", &[]).await, "301 /docs/7/");
    assert_eq!(edge.get("/docs/7/index.html").await.outcome(), "hit; detail=memory");
    assert_eq!(edge.metric("storage_reads_total").await, 2);

    edge.get("/nope").await;
    let reads = edge.metric("storage_reads_total").await;
    for n in 0..200 {
        let seen = edge.get(&format!("/wp-admin/{n}.php")).await;
        assert_eq!(
            (seen.status, seen.text(), seen.outcome()),
            (404, "lost".into(), "detail=path-filter".into())
        );
        assert_eq!(
            (seen.header("cache-control"), seen.header("etag")),
            ("no-store".into(), "".into())
        );
    }
    assert_eq!(edge.metric("storage_reads_total").await, reads);
    assert_eq!(edge.metric("deployment_looks_total").await, 1);
    assert!(edge.explain("/nope", &[]).await.contains("path filter: absent"));
    assert!(edge.explain("/docs/9/", &[]).await.ends_with("The file /docs/9/index.html."));
}

#[tokio::test]
async fn small_and_large_files_answer_conditions_ranges_and_head_alike() {
    let (store, root) = (Store::new().await, folder(&[("empty.txt", "")]));
    let (small, large) = (noise(1, 5000), noise(2, (17 << 20) + 5));
    write(root.path(), "small.png", &small);
    write(root.path(), "large.mp4", &large);
    store.deploy_folder("shop", root.path()).await;
    let edge = store.edge();

    assert_eq!(seen(&edge, "/empty.txt", &[]).await, "200 ");
    let head = edge.send("HEAD", "/large.mp4", &[], "").await;
    assert_eq!(head.header("content-length"), large.len().to_string());
    let middle = edge.get_with("/large.mp4", &["range: bytes=2097150-2097160"]).await;
    assert_eq!(middle.body, large.slice(2097150..=2097160));
    // The piece of the index, the empty file, the two parts that the range touches, and their hashes.
    assert_eq!(edge.metric("storage_reads_total").await, 5);

    for (target, bytes, media_type) in
        [("/small.png", small, "image/png"), ("/large.mp4", large, "video/mp4")]
    {
        let first = edge.get(target).await;
        let (tag, date) = (first.header("etag"), first.header("last-modified"));
        assert!(first.body == bytes);
        assert_eq!(first.header("content-type"), media_type);
        assert_eq!(first.header("cache-control"), "public, max-age=0, must-revalidate");
        for (headers, status) in [
            ([format!("if-none-match: {tag}"), "x: y".into()], 304),
            ([format!("if-modified-since: {date}"), "x: y".into()], 304),
            (["if-match: \"other\"".into(), "x: y".into()], 412),
            (["range: bytes=0-1, 9-10".into(), format!("if-range: {tag}")], 206),
            (["range: bytes=0-1".into(), "if-range: \"other\"".into()], 200),
            (["range: bytes=99999999-".into(), "x: y".into()], 416),
        ] {
            let seen = edge.get_with(target, &[&headers[0], &headers[1]]).await;
            assert_eq!(
                (seen.status, seen.outcome()),
                (status, "hit; detail=memory".into()),
                "{headers:?}"
            );
        }
        let end = edge.get_with(target, &["range: bytes=-4000"]).await;
        assert_eq!(end.body, bytes.slice(bytes.len() - 4000..));
    }
}

#[tokio::test]
async fn text_is_compressed_by_the_deploy_and_a_true_copy_from_the_build_is_kept() {
    let (store, page) = (Store::new().await, prose());
    let root =
        folder(&[("a.html", &page), ("a.html.br", "from an earlier build"), ("short.css", "p {}")]);
    let mut gzip =
        flate2::GzBuilder::new().comment("ours").write(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, page.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    write(root.path(), "a.html.gz", &gzip);
    store.deploy_folder("shop", root.path()).await;
    let (edge, plain_edge) =
        (store.edge(), store.edge_with("", "site = 'shop'", "compress = false"));

    let brotli = store.read(&format!("{}.br", key_of(&page))).await;
    let mut tags = std::collections::HashSet::new();
    for (accepted, coding, body) in
        [("gzip, br", "br", brotli), ("gzip", "gzip", gzip), ("zstd", "", page.clone().into())]
    {
        let accept = format!("accept-encoding: {accepted}");
        let seen = edge.get_with("/a", &[&accept]).await;
        assert_eq!(
            (seen.header("content-encoding"), seen.header("vary")),
            (coding.into(), "Accept-Encoding".into())
        );
        assert!(
            seen.body == body && seen.decoded().await == page && tags.insert(seen.header("etag"))
        );
        let again = edge
            .get_with("/a", &[&accept, &format!("if-none-match: {}", seen.header("etag"))])
            .await;
        assert_eq!((again.status, again.header("etag")), (304, seen.header("etag")));
    }
    assert_eq!(seen(&edge, "/a", &["accept-encoding: br", "range: bytes=0-2"]).await, "206 <p>");
    assert_eq!(seen(&edge, "/short.css", &["accept-encoding: br"]).await, "200 p {}");
    assert_eq!(plain_edge.get_with("/a", &["accept-encoding: br"]).await.text(), page);
}

#[tokio::test]
async fn many_requests_for_a_cold_file_share_one_look_and_one_read() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "home")]).await;
    let edge = store.edge();

    for request in (0..30).map(|_| edge.spawn("/", &[])).collect::<Vec<_>>() {
        assert_eq!(request.await.unwrap().text(), "home");
    }

    assert_eq!(edge.metric("deployment_loads_total").await, 1);
    assert_eq!(edge.metric("storage_reads_total").await, 2);
}

#[tokio::test]
async fn a_deployment_is_served_with_no_memory_at_all() {
    let (store, root, large) =
        (Store::new().await, folder(&[("index.html", "home")]), noise(1, 3 << 20));
    write(root.path(), "large.bin", &large);
    store.deploy_folder("shop", root.path()).await;
    let edge = store.edge_with("cache = { memory = 0, disk = 0 }", "site = 'shop'", "");

    assert_eq!(seen(&edge, "/", &[]).await, "200 home");
    assert!(edge.get("/large.bin").await.body == large);
}

#[tokio::test]
async fn the_filter_never_answers_for_a_route_to_an_origin() {
    let (store, origin) = (Store::new().await, Origin::new(|_| ok(&[], "api")));
    store.deploy(&[("index.html", "home"), ("_redirects", "/* /index.html 200")]).await;
    let route = format!("[[site.route]]\npath = '/api/*'\norigin = '{}'", origin.url());
    let edge = store.edge_with("", "site = 'shop'", &route);

    assert_eq!(seen(&edge, "/api/a%2Fb", &[]).await, "200 api");
    assert_eq!(seen(&edge, "/apis", &[]).await, "200 home");

    assert_eq!(origin.last().target, "/api/a%2Fb");
    assert_eq!(edge.metric("filter_rejections_total").await, 0);
}

#[tokio::test]
async fn files_and_the_index_come_from_disk_after_a_restart_and_a_new_deployment() {
    let (store, root, large) = (Store::new().await, folder(&[("a.txt", "a")]), noise(1, 2 << 20));
    write(root.path(), "large.bin", &large);
    store.deploy_folder("shop", root.path()).await;
    // The parts of the large file do not fit in memory.
    let mut edge =
        store.edge_with("cache = { admit = 'always', memory = '4MiB' }", "site = 'shop'", "");
    edge.get("/a.txt").await;
    edge.get("/large.bin").await;
    edge.has_written(6).await;

    store.deploy_folder("shop", root.path()).await;
    edge.restart().await;

    assert_eq!(edge.get("/a.txt").await.outcome(), "hit; detail=disk");
    assert!(edge.get("/large.bin").await.body == large);
    assert_eq!(edge.metric("storage_reads_total").await, 0);
}
