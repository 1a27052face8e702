//! A file has several names, and a rule for one holds for all. Each story is told to a folder and
//! to a deployment of it.

use tempfile::TempDir;

use crate::store::*;
use crate::support::*;

const CLOSED: &str = "respond = 'closed'\nstatus = 403";

struct Sites {
    /// With the filter on and off.
    edges: Vec<Edge>,
    _kept: (Store, TempDir),
}

/// In a route's keys, `FILES` stands for the folder or the deployment.
async fn sites(files: Files<'_>, routes: &[(&str, &str)]) -> Sites {
    let (store, root) = (Store::new().await, folder(files));
    store.deploy_folder("shop", root.path()).await;
    let tables =
        routes.iter().map(|(path, keys)| format!("[[site.route]]\npath = '{path}'\n{keys}\n"));
    let tables: String = tables.collect();
    let mut edges = Vec::new();
    for files in [
        format!("dir = {:?}", root.path()),
        format!("deployment = {{ store = '{}', site = 'shop' }}", store.url),
    ] {
        for filters in ["on", "off"] {
            let tables = tables.replace("FILES", &files);
            edges.push(Edge::configured(&format!("filters = '{filters}'\n[[site]]\n{tables}")));
        }
    }
    Sites { edges, _kept: (store, root) }
}

impl Sites {
    /// The second answer comes from memory.
    async fn answer(&self, expected: &str, targets: &[&str]) {
        for (at, edge) in self.edges.iter().enumerate() {
            for target in targets.iter().flat_map(|target| [target, target]) {
                assert_eq!(seen(edge, target, &[]).await, expected, "{target} on edge {at}");
            }
        }
    }

    async fn send_header(&self, name: &str, expected: &str, targets: &[&str]) {
        for (at, edge) in self.edges.iter().enumerate() {
            for target in targets.iter().flat_map(|target| [target, target]) {
                assert_eq!(edge.get(target).await.header(name), expected, "{target} on edge {at}");
            }
        }
    }
}

#[tokio::test]
async fn a_route_that_closes_one_name_of_a_file_closes_them_all() {
    let secrets = [
        "draft.html",
        "draft.html.gz",
        "plan.html",
        "plan.html.br",
        "team/index.html",
        "board/index.html",
        "café.html",
        "twice.html.html",
        "data.json.zst",
    ];
    let mut files = Vec::from_iter(secrets.map(|name| (name, "secret")));
    files.extend([("LICENSE", "open"), ("LICENSE.html", "secret"), ("team/list.html", "open")]);
    let closed = [
        "/draft.html",
        "/plan",
        "/team/index.html",
        "/board",
        "/café.html",
        "/twice.html.html",
        "/data.json",
        "/LICENSE.html",
    ];
    let mut routes = Vec::from_iter(closed.map(|path| (path, CLOSED)));
    routes.push(("/*", "FILES"));
    let sites = sites(&files, &routes).await;

    for names in [
        &["/draft", "/%64raft", "/draft.html.gz", "/plan.html", "/plan.html.br"][..],
        &["/team/", "/team/index", "/board/index.html", "/board/index"],
        &["/cafe%CC%81.html", "/cafe%CC%81", "/twice.html", "/data.json.zst"],
    ] {
        sites.answer("403 closed", names).await;
    }
    sites.answer("200 open", &["/LICENSE", "/team/list"]).await;
    for edge in &sites.edges {
        assert!(edge.explain("/draft", &[]).await.contains("route: /draft.html on"));
    }
}

#[tokio::test]
async fn that_holds_below_a_prefix_and_before_an_origin() {
    let origin = Origin::new(|_| ok(&[], "origin"));
    let keys = format!("FILES\nstrip_prefix = '/docs'\norigin = '{}'", origin.url());
    let files = [("index.html", "secret"), ("draft.html", "secret"), ("app.js", "script")];
    let sites = sites(&files, &[("/docs/**/*.html", CLOSED), ("/docs/*", &keys)]).await;

    sites.answer("403 closed", &["/docs", "/docs/", "/docs/index", "/docs/draft"]).await;
    sites.answer("200 script", &["/docs/app.js"]).await;
    sites.answer("200 origin", &["/docs/users", "/docs/users/"]).await;
}

#[tokio::test]
async fn a_page_gets_the_headers_and_the_origin_of_its_route_under_any_name() {
    let origin = Origin::new(|_| ok(&[], "origin"));
    let to_origin = format!("origin = '{}'", origin.url());
    let files = [
        ("about.html", "page"),
        ("assets.html", ""),
        ("app.js", ""),
        ("report.html", "secret"),
        ("api.html", "page"),
    ];
    let routes = [
        ("/**/*.html", "FILES\nheaders.set_response.X-Frame-Options = 'DENY'"),
        ("/report.html", &to_origin),
        ("/api/*", &to_origin),
        ("/assets/*", "FILES\nheaders.set_response.Cache-Control = 'immutable'"),
        ("/*", "FILES"),
    ];
    let sites = sites(&files, &routes).await;

    sites.send_header("x-frame-options", "DENY", &["/about.html", "/about"]).await;
    sites.send_header("x-frame-options", "", &["/app.js", "/missing"]).await;
    sites
        .send_header("cache-control", "public, max-age=0, must-revalidate", &["/assets.html"])
        .await;
    sites.answer("200 origin", &["/report"]).await;
    sites.answer("200 page", &["/api.html"]).await;
}

#[tokio::test]
async fn a_redirect_holds_for_other_names_unless_it_leads_to_one() {
    let files = [("index.html", "home"), ("old.html", "old"), ("open.html", "open")];
    let routes = [
        ("/index.html", "redirect = '/{query}'"),
        ("/old.html", "redirect = '/new'"),
        ("/open.html", CLOSED),
        ("/open", "FILES"),
        ("/*", "FILES"),
    ];
    let sites = sites(&files, &routes).await;

    sites.answer("200 home", &["/"]).await;
    sites.answer("301 /new", &["/old"]).await;
    sites.answer("200 open", &["/open"]).await;
}

#[tokio::test]
async fn a_file_that_has_just_been_deployed_is_closed_from_its_first_request() {
    let store = Store::new().await;
    store.deploy(&[("index.html", "home")]).await;
    let edge = store.edge_with(
        "",
        "site = 'shop'",
        &format!("[[site.route]]\npath = '/draft.html'\n{CLOSED}"),
    );
    edge.get("/").await;
    store.deploy(&[("index.html", "home"), ("draft.html", "secret")]).await;

    // A request that a page makes has the edge look for a newer deployment.
    assert_eq!(edge.get_with("/draft", &["sec-fetch-dest: empty"]).await.status, 503);
    assert_eq!(edge.get("/draft").await.status, 403);
}

#[tokio::test]
async fn a_block_of_headers_holds_for_every_name_of_its_page() {
    let rules = "
        /secure/page
          X-Rule: page
        /secure/other.html
          X-Rule: other
        /secure/folder/
          X-Rule: folder
        /both
          X-Rule: short
        /both.html
          X-Rule: long
        /*.html
          Link: <a>
        /assets/*
          X-Rule: assets";
    let pages = ["secure/page.html", "secure/other.html", "secure/folder/index.html", "both.html"];
    let mut files = Vec::from_iter(pages.map(|name| (name, "")));
    files.extend([("_headers", rules), ("assets.html", ""), ("app.js", "")]);
    let sites = sites(&files, &[("/*", "FILES")]).await;

    sites.send_header("x-rule", "page", &["/secure/page", "/secure/page.html"]).await;
    sites.send_header("x-rule", "other", &["/secure/other", "/secure/other.html"]).await;
    sites.send_header("x-rule", "folder", &["/secure/folder/", "/secure/folder/index.html"]).await;
    sites.send_header("x-rule", "short", &["/both"]).await;
    sites.send_header("x-rule", "long", &["/both.html"]).await;
    sites.send_header("x-rule", "", &["/assets.html"]).await;
    sites.send_header("link", "<a>", &["/both", "/both.html", "/secure/folder/"]).await;
    sites.send_header("link", "", &["/app.js", "/missing"]).await;
}

#[tokio::test]
async fn a_forced_error_in_redirects_holds_for_every_name_of_its_page() {
    let files = [
        ("_redirects", "/draft.html /404.html 404!\n/plan /404.html 404!\n/a.html /a 301!"),
        ("404.html", "lost"),
        ("draft.html", "secret"),
        ("draft.html.gz", "secret"),
        ("plan/index.html", "secret"),
        ("a.html", "open"),
    ];
    let sites = sites(&files, &[("/*", "FILES")]).await;

    sites.answer("404 lost", &["/draft", "/draft.html.gz", "/plan/index.html"]).await;
    sites.answer("200 open", &["/a"]).await;
}

#[tokio::test]
async fn files_before_an_origin_leave_source_settings_and_backups_to_it() {
    let origin = Origin::new(|_| ok(&[], "origin"));
    let sources = [
        "wp-config.php",
        "a.PHP",
        "a.phtml",
        "a.php.",
        "a.php.bak",
        "a.php~",
        "a.php.gz",
        "a.aspx",
        "settings.py",
        "web.config",
        "dump.sql",
        "WEB-INF/web.xml",
    ];
    let mut files = Vec::from_iter(sources.map(|name| (name, "secret")));
    files.extend([("app.js", "script"), ("_redirects", "/get f=:f /:f 200")]);
    let sites = sites(&files, &[("/*", &format!("FILES\norigin = '{}'", origin.url()))]).await;

    for name in sources {
        sites.answer("200 origin", &[&format!("/{name}")]).await;
    }
    sites.answer("200 origin", &["/wp-config.%70hp", "/get?f=wp-config.php"]).await;
    sites.answer("200 script", &["/app.js", "/get?f=app.js"]).await;
    assert!(sites.edges[0].explain("/a.phtml", &[]).await.contains("server-side file"));
}

#[tokio::test]
async fn files_beside_an_origin_give_away_no_script_unless_their_route_asks_for_it() {
    let origin = Origin::new(|_| ok(&[], "origin"));
    let files = [
        ("404.html", "lost"),
        ("content/a.php", "secret"),
        ("content/a.py", "sample"),
        ("samples/a.php", "sample"),
    ];
    let to_origin = format!("origin = '{}'", origin.url());
    let routes = [("/content/*", "FILES"), ("/samples/*.php", "FILES"), ("/*", &to_origin)];
    let with_origin = sites(&files, &routes).await;

    with_origin.answer("404 lost", &["/content/a.php"]).await;
    with_origin.answer("200 sample", &["/content/a.py", "/samples/a.php"]).await;
    sites(&files, &[("/*", "FILES")]).await.answer("200 sample", &["/samples/a.php"]).await;
}

#[tokio::test]
async fn what_is_meant_for_cloudflares_servers_is_not_served() {
    let hidden = [
        "_worker.js/index.js",
        "_routes.json",
        "server/a.js",
        "server/kept.js",
        "a/b.js.map",
        "notes.html",
    ];
    let mut files = Vec::from_iter(hidden.map(|name| (name, "secret")));
    files.extend([
        (
            ".assetsignore",
            "# Ours\r\n/server/\r\n!server/kept.js\r\n*.map\r\n!open.map\r\nnotes.html\r\n",
        ),
        ("404.html", "lost"),
        ("open.map", "open"),
        ("js/_worker.js", "open"),
        ("js/server/a.js", "open"),
    ]);
    let sites = sites(&files, &[("/*", "FILES")]).await;

    for name in hidden.iter().chain(&["notes", ".assetsignore"]) {
        sites.answer("404 lost", &[&format!("/{name}")]).await;
    }
    sites.answer("200 open", &["/open.map", "/js/_worker.js", "/js/server/a.js"]).await;
}

#[tokio::test]
async fn types_are_those_that_browsers_and_players_expect() {
    let types = [
        ("a.m3u8", "application/vnd.apple.mpegurl"),
        ("a.TS", "video/mp2t"),
        ("a.m4s", "video/iso.segment"),
        ("a.m4a", "audio/mp4"),
        ("a.mpd", "application/dash+xml"),
        ("a.cjs", "text/javascript; charset=utf-8"),
        ("a.xml", "application/xml"),
        ("a.woff", "font/woff"),
        ("a.wasm", "application/wasm"),
        (".well-known/apple-app-site-association", "application/json"),
    ];
    let sites = sites(&types, &[("/*", "FILES")]).await;

    for (name, media_type) in types {
        sites.send_header("content-type", media_type, &[&format!("/{name}")]).await;
    }
}
