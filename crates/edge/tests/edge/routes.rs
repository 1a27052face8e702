//! Which route a request gets.

use crate::support::*;

/// A site whose routes each tell the origin their index, as the `Host`.
fn site(origin: &Origin, hosts: &str, name: &str, paths: &[&str]) -> String {
    let url = origin.url();
    let route = |(at, path)| {
        format!("[[site.route]]\npath = '{path}'\norigin = '{url}'\norigin_host = '{name}{at}'\n")
    };
    format!("[[site]]\n{hosts}\n{}", paths.iter().enumerate().map(route).collect::<String>())
}

#[tokio::test]
async fn the_most_specific_path_wins_in_any_order() {
    let mut paths = [
        "/*",
        "/api/*",
        "/api",
        "/api/products/{id}",
        "/api/products/new",
        "/api/*/reviews",
        "/**/*.php",
        "/admin/*",
        "/img/*.jpg",
        "/img/thumb-*.jpg",
        "/img/{name}",
        "/café",
    ];
    for _ in 0..2 {
        paths.reverse();
        let origin = Origin::new(|asked| ok(&[], asked.header("host")));
        let edge = Edge::configured(&site(&origin, "", "r", &paths));

        for (target, expected) in [
            ("/", "/*"),
            ("/apiary", "/*"),
            ("/api", "/api"),
            ("/api/", "/api"),
            ("/api/x/y/z", "/api/*"),
            ("/api/products/7?x=1", "/api/products/{id}"),
            ("/api/products/a%2Fb", "/api/products/{id}"),
            ("/api/products/new", "/api/products/new"),
            ("/api/shops/reviews", "/api/*/reviews"),
            ("/index.php", "/**/*.php"),
            ("/a/b/c.php", "/**/*.php"),
            ("/api/x.php", "/api/*"),
            ("/admin", "/admin/*"),
            ("/%61dmin/x", "/admin/*"),
            ("/x/../admin", "/admin/*"),
            ("//admin//", "/admin/*"),
            ("/img/a.jpg", "/img/*.jpg"),
            ("/img/thumb-a.jpg", "/img/thumb-*.jpg"),
            ("/img/a.png", "/img/{name}"),
            ("/caf%C3%A9", "/café"),
        ] {
            let at: usize = edge.get(target).await.text()[1..].parse().unwrap();
            assert_eq!(paths[at], expected, "{target}");
        }
    }
}

#[tokio::test]
async fn an_exact_host_beats_a_wildcard_which_beats_any_host() {
    let origin = Origin::new(|asked| ok(&[], asked.header("host")));
    let sites = [
        site(&origin, "", "any", &["/*"]),
        site(&origin, "hosts = ['*.shop.test']", "wild", &["/*"]),
        site(&origin, "hosts = ['WWW.shop.test', '[::1]']", "exact", &["/"]),
    ];
    let edge = Edge::configured(&sites.concat());

    for (host, expected) in [
        ("www.shop.test:8080", "exact0"),
        ("WWW.SHOP.TEST.", "exact0"),
        ("[::1]", "exact0"),
        ("[::1]:80", "exact0"),
        ("a.b.shop.test", "wild0"),
        ("shop.test", "any0"),
        ("myshop.test", "any0"),
    ] {
        assert_eq!(
            edge.get_with("/", &[&format!("host: {host}")]).await.text(),
            expected,
            "{host}"
        );
    }
    let unrouted = edge.get_with("/x", &["host: www.shop.test"]).await;
    assert_eq!((unrouted.status, unrouted.outcome()), (404, "detail=edge".into()));
}
