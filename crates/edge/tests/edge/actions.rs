//! What a route does beside caching: headers, prefixes, redirects, fixed answers, error pages.

use std::fs;

use crate::support::*;

fn site(routes: &[&str]) -> String {
    routes
        .iter()
        .fold("[[site]]\n".to_owned(), |text, keys| format!("{text}[[site.route]]\n{keys}\n"))
}

#[tokio::test]
async fn a_routes_header_rules_add_to_the_sites_and_the_files() {
    let origin =
        Origin::counting(&[FRESH, "server: app", "x-powered-by: php", "x-frame-options: ALLOW"]);
    let edge = Edge::configured(&format!(
        r#"[headers]
        strip = "x-internal-*"
        set_response = {{ X-Frame-Options = "DENY", X-Wide = 1, NEL = '{{"report_to":"a"}}' }}
        remove_response = "server"
        [[site]]
        headers.set_request.X-Real-IP = "{{client}}"
        [[site.route]]
        path = "/users/{{name}}/*"
        origin = "{}"
        headers.set_request.X-Internal-Where = "{{scheme}} {{host}} {{name}} {{rest}}{{query}}"
        headers.remove_request = "x-debug"
        headers.remove_response = ["x-powered-by", "x-wide"]"#,
        origin.url()
    ));

    for _ in ["a miss", "a hit"] {
        let forged = ["x-real-ip: 10.0.0.1", "x-internal-where: here", "x-debug: 1"];
        let seen = edge.get_with("/users/a%0d%0ab/c/d?e", &forged).await;
        assert_eq!(seen.header("x-frame-options"), "DENY");
        assert_eq!(seen.header("nel"), r#"{"report_to":"a"}"#);
        assert!(
            ["server", "x-powered-by", "x-wide"].iter().all(|name| seen.header(name).is_empty())
        );
    }
    let asked = origin.last();
    assert_eq!((asked.number, asked.header("x-debug")), (1, String::new()));
    assert_eq!(asked.header("x-real-ip"), "127.0.0.1");
    assert_eq!(asked.header("x-internal-where"), "http shop.test a%0D%0Ab c/d?e");
}

#[tokio::test]
async fn a_lifetime_that_a_route_sets_is_not_for_its_errors() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("app.js"), "x").unwrap();
    let rule = "headers.set_response = { Cache-Control = 'max-age=31536000', X-Always = 'yes' }";
    let edge =
        Edge::configured(&site(&[&format!("path = '/*'\ndir = {:?}\n{rule}", folder.path())]));

    assert_eq!(edge.get("/app.js").await.header("cache-control"), "max-age=31536000");
    let missing = edge.get("/gone.js").await;
    assert!(!missing.header("cache-control").contains("31536000"));
    assert_eq!(missing.header("x-always"), "yes");
}

#[tokio::test]
async fn a_prefix_is_stripped_however_it_is_spelt_and_the_rest_stays_as_sent() {
    let origin = Origin::new(|asked| ok(&[FRESH], asked.target));
    let keys =
        format!("path = '/api/v1/*'\norigin = '{}'\nstrip_prefix = '/api/v1/'", origin.url());
    let edge = Edge::configured(&site(&[&keys]));

    for (sent, passed) in [
        ("/api/v1/a%2Fb/%7e//c?d=%2f", "/a%2Fb/%7e//c?d=%2f"),
        ("/api/v1", "/"),
        ("/api/v1?a", "/?a"),
        ("/%61pi//v1/a%2Fb/", "/a%2Fb/"),
        ("/api/v1/../v1/x", "/x"),
        ("/other/../api/v1/x", "/x"),
    ] {
        assert_eq!(edge.get(sent).await.text(), passed, "{sent}");
    }
    assert_eq!(origin.last().header("x-forwarded-prefix"), "/api/v1");
    assert!(edge.get("/api/v1").await.is_hit());
    edge.purge(r#"{"urls": ["/api/v1"]}"#).await;
    assert!(!edge.get("/api/v1").await.is_hit());
}

#[tokio::test]
async fn a_folder_can_stand_under_a_prefix_and_its_redirects_keep_that() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("guide")).unwrap();
    fs::write(folder.path().join("guide/index.html"), "the guide").unwrap();
    let keys = format!("path = '/docs/*'\ndir = {:?}\nstrip_prefix = '/docs'", folder.path());
    let edge = Edge::configured(&site(&[&keys]));

    assert_eq!(edge.get("/docs/guide/").await.text(), "the guide");
    assert_eq!(edge.get("/docs/guide?a").await.header("location"), "/docs/guide/?a");
}

#[tokio::test]
async fn redirects_and_fixed_responses_need_no_origin_and_a_path_cannot_name_a_host() {
    let edge = Edge::configured(&site(&[
        "path = '/old/{id}/*'\nredirect = 'https://new.test/{rest}/{id}{query}'\nstatus = 302",
        "path = '/go/*'\nredirect = '/{rest}'",
        "path = '/robots.txt'\nrespond = \"User-agent: *\\n\"",
        "path = '/**/*.php'\nrespond = ''\nstatus = 410",
    ]));

    let moved = edge.get("/old/7/a%20b?c").await;
    assert_eq!(
        (moved.status, moved.header("location")),
        (302, "https://new.test/a%20b/7?c".into())
    );
    assert_eq!(edge.get("/go///evil.test").await.header("location"), "/evil.test");
    assert_eq!(edge.get("/go/%5Cevil.test").await.header("location"), "/%5Cevil.test");
    assert_eq!(edge.get("/robots.txt").await.text(), "User-agent: *\n");
    assert_eq!(edge.send("POST", "/a/wp-login.php", &[], "x").await.status, 410);
    assert!(edge.explain("/go/x", &[]).await.contains("301 Moved Permanently to /{rest}"));
}

#[tokio::test]
async fn error_pages_replace_the_edges_errors_and_the_origins_only_if_asked() {
    let folder = tempfile::tempdir().unwrap();
    let page = |name: &str| {
        fs::write(folder.path().join(name), name).unwrap();
        folder.path().join(name)
    };
    let origin = Origin::waiting(async |asked| {
        asked.target.ends_with("/own").then(|| status(500, &["etag: \"a\""], "the origin's"))
    });
    let route = |path, keys| format!("path = '{path}'\norigin = '{}'\n{keys}", origin.url());
    let own = format!("replace_origin_errors = true\nerror_pages.500 = {:?}", page("500.json"));
    let routes = site(&[&route("/*", ""), &route("/api/*", &own)]);
    let edge = Edge::configured(&format!("error_pages.5xx = {:?}\n{routes}", page("5xx.html")));

    let broken = edge.get("/broken").await;
    assert_eq!((broken.status, broken.text()), (502, "5xx.html".into()));
    assert_eq!(broken.header("content-type"), "text/html; charset=utf-8");
    assert_eq!(edge.get("/own").await.text(), "the origin's");
    let replaced = edge.get("/api/own").await;
    assert_eq!((replaced.status, replaced.text()), (500, "500.json".into()));
    assert_eq!(replaced.header("etag"), "");
    assert_eq!(edge.get("/api/broken").await.text(), "5xx.html");
}

#[tokio::test]
async fn a_folder_is_tried_before_the_origin_with_the_filter_on_or_off() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("logo.svg"), "a file").unwrap();
    fs::write(folder.path().join("404.html"), "never shown").unwrap();
    for filters in ["on", "off"] {
        let origin = Origin::new(|asked| ok(&[FRESH], asked.method));
        let keys = format!("path = '/*'\ndir = {:?}\norigin = '{}'", folder.path(), origin.url());
        let edge = Edge::configured(&format!("filters = '{filters}'\n{}", site(&[&keys])));

        assert_eq!(edge.get("/logo.svg").await.text(), "a file");
        assert_eq!(edge.get("/users/7").await.text(), "GET");
        assert!(edge.get("/users/7").await.is_hit());
        assert_eq!(edge.send("POST", "/logo.svg", &[], "x").await.text(), "POST");
        assert_eq!(origin.count(), 2);
        assert!(edge.explain("/users/7", &[]).await.contains("A hit"));
    }
}

#[tokio::test]
async fn keys_that_cannot_work_are_errors_that_say_what_to_do() {
    let mut edge = Edge::configured(&site(&["path = '/*'\nrespond = ''"]));
    let origin = "origin = 'http://127.0.0.1:1'";

    for (keys, advice) in [
        ("redirect = '/{nope}'".to_owned(), "{nope} is not known"),
        ("redirect = 'example.com'".to_owned(), "with its scheme"),
        ("redirect = '/'\nstatus = 200".to_owned(), "301, 302"),
        (format!("{origin}\nrespond = ''"), "remove the other"),
        (format!("{origin}\nstatus = 404"), "is for a `redirect`"),
        (format!("{origin}\nstrip_prefix = '/ap'"), "does not begin with"),
        (format!("{origin}\nheaders.set_request.Host = 'a'"), "origin_host"),
        (format!("{origin}\nheaders.set_response.X = \"a\\nb\""), "line break"),
        (format!("{origin}\nerror_pages.502 = 'missing.html'"), "check the path"),
        (format!("{origin}\nrate = '10'"), "is not a rate"),
        (format!("{origin}\nburst = 10"), "needs a `rate`"),
        ("origin = 'app'".to_owned(), "[origins.NAME]"),
        ("origin = []".to_owned(), "list a server"),
    ] {
        let error = edge.reload(&site(&[&format!("path = '/api/*'\n{keys}")])).unwrap_err();
        assert!(error.contains(advice) && error.contains("forestall.toml:"), "{keys}: {error}");
    }
}

#[tokio::test]
async fn a_response_that_varies_by_a_header_that_names_the_client_is_not_stored() {
    let origin = Origin::counting(&[FRESH, "vary: X-Real-IP"]);
    let edge = Edge::with_route(&origin, "headers.set_request.X-Real-IP = '{client}'");

    edge.get("/").await;

    assert_eq!(edge.get("/").await.text(), "2");
}
