//! `_redirects` and `_headers`. Each story is told to a folder and to a deployment of it.

use forestall_edge::config::Flags;
use tempfile::TempDir;

use crate::store::*;
use crate::support::*;

const NAVIGATION: &[&str] = &["accept: text/html,*/*"];

/// With the filter on and off.
async fn edges(files: Files<'_>) -> ([Edge; 4], Store, TempDir) {
    let (store, root) = (Store::new().await, folder(files));
    store.deploy_folder("shop", root.path()).await;
    let serving = |filters: &str| {
        Edge::serving(root.path(), Flags { filters: filters.parse().ok(), ..Flags::default() })
    };
    let edges = [
        serving("on"),
        serving("off"),
        store.edge(),
        store.edge_with("filters = 'off'", "site = 'shop'", ""),
    ];
    (edges, store, root)
}

async fn check(files: Files<'_>, cases: &[(&str, &[&str], &str)]) {
    let (edges, _store, _root) = edges(files).await;
    for (at, edge) in edges.iter().enumerate() {
        // The second answer comes from memory.
        for (target, headers, expected) in cases.iter().flat_map(|case| [case, case]) {
            assert_eq!(seen(edge, target, headers).await, *expected, "{target} on edge {at}");
        }
    }
}

#[tokio::test]
async fn redirects_have_splats_placeholders_statuses_hosts_and_queries() {
    let rules = "
        # Moved
        /home              /                        # to the front
        /temporary         /elsewhere#part          302
        /news/*            /blog/:splat
        /p/:year/:slug.php /posts/:slug?year=:year  308
        /*.jpeg            /img/:splat.jpg
        /store id=:id      /items/:id
        /index.php page=2  /second
        /trailing          /trailing/
        /caf%C3%A9         /thé
        /go*               /:splat
        https://:name.old.test/*  https://new.test/:name/:splat  301!
        /to l=:l           https://:l.shop.test/
        /home              /never";
    check(
        &[("_redirects", rules), ("404.html", "lost")],
        &[
            ("/home", &[], "301 /"),
            ("/home/?a=1", &[], "301 /?a=1"),
            ("/homer", &[], "404 lost"),
            ("/temporary?a=1", &[], "302 /elsewhere?a=1#part"),
            ("/news", &[], "301 /blog/"),
            ("/news/a%20b/c%2Fd/", &[], "301 /blog/a%20b/c%2Fd/"),
            ("/%6eews/x/../%0d%0a", &[], "301 /blog/%0D%0A"),
            ("/newsletter", &[], "404 lost"),
            ("/p/a&b/hello.php?x=1", &[], "308 /posts/hello?year=a%26b"),
            ("/p/2024/more/hello.php", &[], "404 lost"),
            ("/a/b.jpeg", &[], "301 /img/a/b.jpg"),
            ("/store?x=1&id=a+b", &[], "301 /items/a%20b"),
            ("/store", &[], "404 lost"),
            ("/index.php?page=2", &[], "301 /second"),
            ("/index.php?page=22", &[], "404 lost"),
            ("/trailing", &[], "301 /trailing/"),
            ("/trailing/", &[], "404 lost"),
            ("/cafe%CC%81", &[], "301 /th%C3%A9"),
            ("/go/other.test", &[], "301 /other.test"),
            ("/go/%5Cother.test", &[], "301 /%5Cother.test"),
            ("/a/?b", &["host: shop.old.test:8080"], "301 https://new.test/shop/a/?b"),
            ("/to?l=de", &[], "301 https://de.shop.test/"),
            ("/to?l=other.test/", &[], "404 lost"),
            ("/_redirects", &[], "404 lost"),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_forced_rule_chooses_a_pages_trailing_slash_and_does_not_loop() {
    let rules = "
        /blog/    /blog    301!
        /about    /about/  301!
        /docs/:p/ /docs/:p 308!
        /shop/*   /shop/closed 302!
        /*        /app     200";
    let files = ["blog/index", "about", "docs/a b/index", "shop/closed/index", "app", "own/index"]
        .map(|name| (format!("{name}.html"), name));
    let mut files = Vec::from_iter(files.iter().map(|(name, text)| (&**name, *text)));
    files.push(("_redirects", rules));
    check(
        &files,
        &[
            ("/blog/?a=1", &[], "301 /blog?a=1"),
            ("/blog?a=1", &[], "200 blog/index"),
            ("/about", &[], "301 /about/"),
            ("/about/", &[], "200 about"),
            ("/docs/a%20b/", &[], "308 /docs/a%20b"),
            ("/docs/a%20b", &[], "200 docs/a b/index"),
            ("/docs/none", &[], "200 app"),
            ("/shop/closed/", &[], "302 /shop/closed"),
            ("/shop/closed", &[], "200 shop/closed/index"),
            ("/own", &[], "301 /own/"),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_file_wins_unless_the_rule_is_forced_and_rewrites_serve_other_files() {
    let rules = "
        /kept       /moved
        /forced     /moved            301!
        /docs/*     /v2/:splat        200
        /app        /shell            200
        /de/*       /de/404.html      404
        /gone       /de/404.html      410
        /legal      /no-page          451
        /broken     /no-page          200
        /f name=:n  /v2/:n            200
        /private/*  /moved
        /private/*  /404.html         404!";
    let files = [
        ("_redirects", rules),
        ("kept.html", "kept"),
        ("forced.html", "forced"),
        ("v2/a.html", "a"),
        ("shell/index.html", "shell"),
        ("de/404.html", "verloren"),
        ("de/da.html", "da"),
        ("private/key.txt", "secret"),
        ("404.html", "lost"),
    ];
    check(
        &files,
        &[
            ("/kept", &[], "200 kept"),
            ("/forced", &[], "301 /moved"),
            ("/docs/a", &[], "200 a"),
            ("/docs/b", &[], "404 lost"),
            ("/app", &["range: bytes=0-1"], "206 sh"),
            ("/de/da", &[], "200 da"),
            ("/de/nope", &["range: bytes=0-1", "if-none-match: *"], "404 verloren"),
            ("/gone", &[], "410 verloren"),
            ("/legal", &[], "451 451 Unavailable For Legal Reasons: the site's rules say so\n"),
            ("/broken", &[], "404 lost"),
            ("/f?name=a", &[], "200 a"),
            ("/f?name=../private/key.txt", &[], "404 lost"),
            ("/private/key.txt", &[], "404 lost"),
            ("/private/nope", &[], "301 /moved"),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_single_page_fallback_answers_navigations_but_not_missing_scripts() {
    check(
        &[
            ("_redirects", "/* /index.html 200"),
            ("index.html", "app"),
            ("main.js", "main"),
            ("404.html", "lost"),
        ],
        &[
            ("/main.js", &[], "200 main"),
            ("/users/7", &[], "200 app"),
            ("/users/jane.doe", &[], "200 app"),
            ("/projects/vue.js", NAVIGATION, "200 app"),
            ("/projects/vue.js", &["sec-fetch-dest: document"], "200 app"),
            ("/assets/gone.js", &["accept: */*"], "404 lost"),
            ("/assets/gone", &["sec-fetch-dest: script"], "404 lost"),
        ],
    )
    .await;
}

#[tokio::test]
async fn headers_add_up_and_a_missing_asset_is_never_cacheable() {
    let headers = "
/assets/*
  Cache-Control: public, max-age=31536000
  Cache-Control: immutable
  CDN-Cache-Control: max-age=31536000
  X-Robots-Tag: noindex
  ! X-Frame-Options
/*
  X-Frame-Options: DENY
  X-Robots-Tag: nosnippet
  Cache-Control: no-cache
  Vary: Origin
/movies/:title
  X-Title: You chose :title
  Set-Cookie: a=1
  Set-Cookie: b=2
/data
  Content-Type: application/json
/packed.js
  Content-Encoding: br";
    let page = prose();
    let files = [
        ("_headers", headers),
        ("_redirects", "/* /index.html 200"),
        ("index.html", &page),
        ("assets/a.js", "a"),
        ("data", "{}"),
        ("packed.js", &page),
    ];
    let (edges, _store, _root) = edges(&files).await;
    for edge in &edges {
        let asset = edge.get("/assets/a.js").await;
        let unchanged = edge
            .get_with("/assets/a.js", &[&format!("if-none-match: {}", asset.header("etag"))])
            .await;
        for seen in [&asset, &unchanged] {
            assert_eq!(seen.header("cache-control"), "public, max-age=31536000, immutable");
            assert_eq!(
                (seen.header("x-robots-tag"), seen.header("x-frame-options")),
                ("nosnippet, noindex".into(), "".into())
            );
        }

        let missing = edge.get("/assets/b.js").await;
        assert_eq!((missing.status, missing.header("cache-control")), (404, "no-store".into()));
        assert_eq!(
            (missing.header("cdn-cache-control"), missing.header("x-robots-tag")),
            ("".into(), "nosnippet, noindex".into())
        );
        let stand_in = edge.get_with("/assets/b.js", NAVIGATION).await;
        assert_eq!(stand_in.header("cache-control"), "public, max-age=0, must-revalidate");

        let movie = edge.get("/movies/a%0D%0Ab").await;
        assert_eq!(
            (movie.header("x-title"), movie.header("set-cookie")),
            ("You chose a%0D%0Ab".into(), "a=1 | b=2".into())
        );
        assert_eq!(
            (movie.header("cache-control"), movie.header("vary")),
            ("no-cache".into(), "Accept-Encoding, Origin".into())
        );
        assert_eq!(edge.get("/data").await.header("content-type"), "application/json");
        let packed = edge.get_with("/packed.js", &["accept-encoding: gzip, br"]).await;
        assert_eq!((packed.header("content-encoding"), packed.text()), ("br".into(), page.clone()));
    }
}

#[tokio::test]
async fn only_a_307_or_308_answers_a_post_and_explain_names_the_line() {
    let rules = "/form /new-form 307\n/old /new\n/here /there";
    let (edges, _store, _root) = edges(&[("_redirects", rules), ("here", "")]).await;
    for edge in &edges {
        assert_eq!(edge.send("POST", "/form", &[], "x").await.header("location"), "/new-form");
        assert_eq!(edge.send("POST", "/old", &[], "x").await.status, 405);
        assert!(
            edge.explain("/old", &[]).await.ends_with("A 301 to /new, by line 2 of _redirects.")
        );
        assert!(edge.explain("/here", &[]).await.contains("line 3 matches, but a file wins"));
    }
}

#[tokio::test]
async fn a_served_folder_follows_its_rules_files_and_keeps_the_last_good_ones() {
    let root = folder(&[("index.html", "home")]);
    let edge = Edge::serving(root.path(), Flags::default());
    let save = |name: &str, text: &str| {
        write(root.path(), ".draft", text);
        std::fs::rename(root.path().join(".draft"), root.path().join(name)).unwrap();
    };

    save("_redirects", "/a /b");
    until(async || seen(&edge, "/a", &[]).await == "301 /b").await;
    save("_redirects", "/a /c\n/bad");
    save("new.txt", "");
    // The thread that has scanned the new file has read the rules before it.
    until(async || {
        edge.get("/new.txt").await.status == 200 && edge.metric("filters_unavailable").await == 0
    })
    .await;
    assert_eq!(seen(&edge, "/a", &[]).await, "301 /b");
    std::fs::remove_file(root.path().join("_redirects")).unwrap();
    until(async || edge.get("/a").await.status == 404).await;
}
