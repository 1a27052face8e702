//! Requests that try to get past a route to an origin, and honest ones that look like them.

use crate::support::*;

const CLOSED: &str = "respond = ''\nstatus = 403";

/// One site. A route without a `respond` or a `redirect` leads to `origin`, unless it names one.
fn site(origin: &Origin, routes: &[(&str, &str)]) -> Edge {
    let mut text = "[[site]]\n".to_owned();
    for (path, keys) in routes {
        text += &format!("[[site.route]]\npath = '{path}'\n{keys}\n");
        if !["respond", "redirect", "origin"].iter().any(|key| keys.starts_with(key)) {
            text += &format!("origin = '{}'\n", origin.url());
        }
    }
    Edge::configured(&text)
}

fn echo() -> Origin {
    Origin::new(|asked| ok(&[], asked.target))
}

async fn are_refused(edge: &Edge, status: u16, targets: &[&str]) {
    for target in targets {
        assert_eq!(edge.get(target).await.status, status, "{target}");
    }
}

async fn arrive_as_sent(edge: &Edge, targets: &[&str]) {
    for target in targets {
        assert_eq!(edge.get(target).await.text(), *target);
    }
}

#[tokio::test]
async fn a_closed_route_holds_however_an_origin_would_read_the_path() {
    let origin = echo();
    let edge = site(&origin, &[("/admin/*", CLOSED), ("/**/*.php", CLOSED), ("/*", "")]);

    // Each line is for one kind of server.
    for targets in [
        &[
            "/admin%2Fusers",
            "/admin%2fusers",
            "/%2Fadmin/users",
            "/x/..%2Fadmin",
            "/x%2F%2e%2e%2Fadmin",
        ][..],
        &["/admin%5Cusers", "/admin\\users", "/x\\..\\admin", "/admin./users", "/admin%20/users"],
        &["/admin::$INDEX_ALLOCATION/users", "/a.php::$DATA", "/a.php.", "/a.php%20"],
        &[
            "/admin;a=1/users",
            "/x/..;/admin",
            "/;/admin",
            "/.;/admin",
            "/a.php;.css",
            "/a%3B.php;b",
        ],
        &["/ADMIN/users", "/%41dmin", "/a.PHP", "/Admin%2Fusers"],
        &["/admin/../x", "/admin/%2e%2e/x", "/admin//../x", "/x/../admin/%2e%2e/x"],
        &["/admin%252Fusers", "/%2561dmin", "//host/admin", "/\\host/admin"],
        &["/uploads/a.php/b.png", "/uploads/a.PHP%2Fb"],
    ] {
        are_refused(&edge, 403, targets).await;
    }

    assert_eq!(origin.count(), 0);
    assert!(edge.explain("/admin%2Fusers", &[]).await.contains("route: /admin/* on"));
}

#[tokio::test]
async fn honest_encoded_slashes_and_their_kin_reach_the_origin_as_sent() {
    let origin = echo();
    let edge = site(
        &origin,
        &[
            ("/admin/*", CLOSED),
            ("/api/v4/projects/{id}/uploads", "max_body = '1MiB'"),
            ("/api/*", "rate = '1000/s'"),
            ("/{scope}/{name}", "ttl = '1m'"),
            ("/img/*.jpg", "ttl = '1m'"),
            ("/index.php", "redirect = '/'"),
            ("/About", "redirect = '/about'"),
            ("/*", ""),
        ],
    );

    arrive_as_sent(
        &edge,
        &[
            "/api/v4/projects/group%2Fadmin/repository/files/app%2Fkey%2Erb/raw",
            "/api/v4/projects/group%2Fproject/uploads",
            "/api/v4/files/a%2F..%2Fb",
            "/@scope%2fname",
            "/resize/https:%2F%2Fa.test%2Fadmin%2Fa%2520b.png;w=2",
            "/cart;jsessionid=1",
            "/img/A.JPG",
            "/wiki/Acme_Inc.",
            "/index.php/Main_Page",
            "/about",
            "/administrator",
        ],
    )
    .await;
}

#[tokio::test]
async fn a_path_cannot_climb_out_of_the_routes_that_are_open() {
    let origin = echo();
    let open = [("/public/*", ""), ("/users/{id}", ""), ("/**/*.css", "")];
    let climbs =
        ["/public/..%2Fsecret", "/public/..;/secret", "/public/..%5Csecret", "/secret/../public/a"];

    are_refused(&site(&origin, &open), 400, &climbs).await;
    let edge = site(&origin, &[&open[..], &[("/*", CLOSED)]].concat());
    are_refused(&edge, 403, &climbs).await;
    are_refused(&edge, 403, &["/users/7%2Fdelete", "/secret;.css"]).await;

    assert_eq!(origin.count(), 0);
    arrive_as_sent(&edge, &["/public/a%2Fb", "/public/a/..%2Fb", "/users/7"]).await;
}

#[tokio::test]
async fn a_page_cannot_be_fetched_under_the_caching_rules_of_another_route() {
    let origin = echo();
    let edge = site(&origin, &[("/static/*", "override_ttl = '1h'"), ("/*", "")]);

    are_refused(&edge, 400, &["/static/..%2Faccount", "/account%2F..%2Fstatic/a"]).await;

    assert!(edge.explain("/static/..%2Faccount", &[]).await.starts_with("Refused with a 400"));
}

#[tokio::test]
async fn a_routes_rate_and_headers_hold_for_other_spellings_of_its_path() {
    let origin = Origin::new(|asked| ok(&[], asked.header("x-area")));
    let login = "rate = '4/h'\nheaders.set_request.X-Area = 'login'";
    let edge = site(&origin, &[("/Account/login.php", login), ("/*", "")]);

    for target in [
        "/account/login.php",
        "/ACCOUNT/Login.php",
        "/Account/login.php;a=1",
        "/Account/login.php/a",
    ] {
        assert_eq!(edge.get_with(target, &["x-area: forged"]).await.text(), "login", "{target}");
        assert_eq!(origin.last().target, target);
    }

    are_refused(&edge, 429, &["/Account/login.php."]).await;
    are_refused(&edge, 400, &["/Account%2Flogin.php"]).await;
}

#[tokio::test]
async fn a_route_to_another_origin_or_a_redirect_is_not_passed_by() {
    let (origin, gateway) = (echo(), echo());
    let through_gateway = format!("origin = '{}'", gateway.url());
    let edge = site(
        &origin,
        &[("/admin/*", &through_gateway), ("/old/*", "redirect = '/new'"), ("/*", "")],
    );

    are_refused(&edge, 400, &["/admin%2Fa", "/admin;a/b", "/admin/../a", "/old%2Fa"]).await;
    are_refused(&edge, 301, &["/old;a/b"]).await;

    assert_eq!((origin.count(), gateway.count()), (0, 0));
}

#[tokio::test]
async fn a_path_is_judged_as_the_origin_gets_it_without_its_prefix() {
    let origin = echo();
    let edge = site(&origin, &[("/app/admin/*", CLOSED), ("/app/*", "strip_prefix = '/app'")]);

    are_refused(&edge, 403, &["/app/..%2Fadmin", "/app/admin%2Fa", "/app//host/admin"]).await;

    assert_eq!(edge.get("/app/a%2Fb").await.text(), "/a%2Fb");
}

#[tokio::test]
async fn a_route_of_its_own_opens_a_path_that_differs_only_in_case() {
    let origin = echo();
    let edge = site(&origin, &[("/Old", CLOSED), ("/old", ""), ("/*", "")]);

    arrive_as_sent(&edge, &["/old"]).await;
    are_refused(&edge, 403, &["/Old", "/OLD"]).await;
}

#[tokio::test]
async fn a_path_with_too_many_readings_is_refused_where_routes_differ() {
    let origin = echo();
    let target = "//a/b\\c/d;e/f/../g%2Fh/%2569/j%5Ck/l%3Bm/n./o";

    are_refused(&site(&origin, &[("/admin", CLOSED), ("/*", "")]), 400, &[target]).await;
    arrive_as_sent(&site(&origin, &[("/*", "")]), &[target]).await;
}

#[tokio::test]
async fn no_other_spelling_of_a_header_that_the_edge_sets_strips_or_keys_on_passes() {
    let origin = echo();
    let keys = "headers.set_request = { X-Tenant = 'ours', X_Role = 'guest', X-Query = '{query}' }
                strip = 'x-debug'
                key_headers = 'X-Device'";
    let edge = Edge::with_route(&origin, keys);
    let forged = "X_Tenant X.Tenant X~Tenant X-Role X_Query X_Debug X.Debug X_Device X_Forwarded_For \
                  X.Forwarded.Host X.Real.IP Content_Length";
    let fields: String = forged.split(' ').map(|name| format!("{name}: forged\r\n")).collect();

    edge.raw(format!(
        "POST / HTTP/1.1\r\nHost: a\r\n{fields}X-Device: phone\r\nOther_Name: kept\r\n\
         Trailer: X_Tenant, X-Tenant\r\nTransfer-Encoding: chunked\r\n\r\n\
         1\r\na\r\n0\r\nX_Tenant: forged\r\nX-Tenant: forged\r\n\r\n"
    ))
    .await;

    let asked = origin.last();
    let passed =
        asked.headers.iter().chain(&asked.trailers).filter(|(_, value)| *value == "forged");
    assert_eq!(passed.map(|(name, _)| name.as_str()).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(
        ["x-tenant", "x_role", "x-device", "other_name"].map(|name| asked.header(name)),
        ["ours", "guest", "phone", "kept"]
    );
}

#[tokio::test]
async fn a_closed_route_holds_behind_a_front_controller() {
    let origin = echo();
    let edge = site(&origin, &[("/admin/*", CLOSED), ("/cart/*", "cache = false"), ("/*", "")]);

    are_refused(&edge, 403, &["/index.php/admin/users", "/app.PHP/Admin"]).await;
    arrive_as_sent(&edge, &["/index.php/cart/1", "/index.php/blog"]).await;
}

#[tokio::test]
async fn a_fixed_answer_that_closes_nothing_takes_no_other_page() {
    let origin = echo();
    let edge = site(&origin, &[("/health", "respond = 'ok'"), ("/*", "")]);

    arrive_as_sent(&edge, &["/Health", "/health.html"]).await;
}

#[tokio::test]
async fn the_files_beside_an_applications_scripts_give_away_no_settings() {
    let (origin, root) = (echo(), tempfile::tempdir().unwrap());
    std::fs::create_dir(root.path().join("public")).unwrap();
    for name in ["config.inc", "db.sqlite", "logo.svg", "public/schema.sql"] {
        std::fs::write(root.path().join(name), name).unwrap();
    }
    let files = |path| format!("[[site.route]]\npath = '{path}'\ndir = {:?}\n", root.path());
    let scripts = route_to(&origin).replace("/*", "/**/*.php");
    let edge = Edge::configured(&(scripts + &files("/*") + &files("/public/*.sql")));

    are_refused(&edge, 404, &["/config.inc", "/db.sqlite"]).await;
    are_refused(&edge, 200, &["/logo.svg", "/public/schema.sql"]).await;
}
