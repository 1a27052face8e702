//! HTTPS for clients.

use std::process::Command;

use crate::support::*;

fn secure(origin: &Origin, keys: &str, tables: &str) -> Edge {
    Edge::with_route(origin, &format!("[tls]\nlisten = '127.0.0.1:0'\n{keys}\n{tables}"))
}

#[tokio::test]
async fn the_certificate_is_chosen_by_name_and_the_first_is_for_the_rest() {
    let (authority, origin) = (Authority::new(), Origin::counting(&[]));
    let names = ["127.0.0.1", "*.shop.test", "www.shop.test"];
    let issued = [0, 1, 2].map(|at| authority.issue(&at.to_string(), names[at]));
    let edge = secure(&origin, "", &["0", "1", "2"].map(|file| authority.table(file)).concat());

    for (name, wanted) in [("WWW.shop.test", 2), ("img.shop.test", 1), ("127.0.0.1", 0)] {
        let stream = tls_handshake(edge.tls(), authority.root(), name, &[]).await.unwrap();
        assert_eq!(peer_certificate(&stream), issued[wanted], "{name}");
    }
    assert!(tls_handshake(edge.tls(), authority.root(), "a.b.shop.test", &[]).await.is_err());
    until(async || edge.metric("tls_handshake_failures_total").await == 1).await;
}

#[tokio::test]
async fn both_versions_of_http_are_offered_and_carry_large_bodies() {
    let (authority, origin) = (Authority::new(), Origin::new(|_| ok(&[FRESH], noise(1, 3 << 20))));
    authority.issue("shop", "shop.test");
    let edge = secure(&origin, "", &authority.table("shop"));

    for offered in [&["h2", "http/1.1"][..], &["http/1.1"], &[]] {
        let stream =
            tls_handshake(edge.tls(), authority.root(), "shop.test", offered).await.unwrap();
        let chosen = stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
        assert_eq!(chosen.as_deref(), offered.first().map(|name| name.as_bytes()));
        let mut client = ClientConnection::over(stream, offered.contains(&"h2")).await;
        assert!(client.get("/", &[]).await.body == noise(1, 3 << 20), "{offered:?}");
    }
    assert_eq!(origin.count(), 1);
    assert_eq!(origin.last().header("x-forwarded-proto"), "https");
}

#[tokio::test]
async fn one_path_under_two_schemes_is_two_entries_and_one_purge() {
    let authority = Authority::new();
    let origin = Origin::new(|asked| ok(&[FRESH], asked.header("x-forwarded-proto")));
    authority.issue("shop", "shop.test");
    let edge = secure(&origin, "redirect = false", &authority.table("shop"));
    let stream = tls_handshake(edge.tls(), authority.root(), "shop.test", &[]).await.unwrap();
    let mut client = ClientConnection::over(stream, false).await;

    for _ in 0..2 {
        assert_eq!(edge.get("/").await.text(), "http");
        assert_eq!(client.get("/", &[]).await.text(), "https");
    }
    assert_eq!(origin.count(), 2);
    assert!(edge.explain("/", &[]).await.contains("key: http://shop.test/"));
    edge.purge(r#"{"urls": ["https://shop.test/"]}"#).await;
    assert!(!edge.get("/").await.is_hit() && !client.get("/", &[]).await.is_hit());
}

#[tokio::test]
async fn http_leads_to_https_except_on_the_health_path() {
    let (authority, origin) = (Authority::new(), Origin::counting(&[]));
    authority.issue("shop", "shop.test");
    let mut edge = secure(&origin, "", &authority.table("shop"));

    let moved = edge.get_with("/a%20b?c=d", &["host: shop.test:8080"]).await;
    assert_eq!(moved.status, 301);
    assert_eq!(
        moved.header("location"),
        format!("https://shop.test:{}/a%20b?c=d", edge.tls().port())
    );
    assert_eq!(edge.send("POST", "/", &[], "x").await.status, 308);

    let tls =
        format!("[tls]\nlisten = '127.0.0.1:0'\nredirect_port = 443\n{}", authority.table("shop"));
    edge.reload(&format!("health_path = '/up'\n{}{tls}", route_to(&origin))).unwrap();
    assert_eq!(edge.get("//evil.test").await.header("location"), "https://shop.test//evil.test");
    assert_eq!(edge.get_with("/up", &["host: 10.0.0.1"]).await.text(), "ok\n");
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_certificate_is_read_again_when_its_files_change_and_a_broken_one_is_not_used() {
    let (authority, origin) = (Authority::new(), Origin::counting(&[]));
    let first = authority.issue("shop", "shop.test");
    authority.issue("clock", "clock.test");
    let edge = secure(&origin, "", &(authority.table("shop") + &authority.table("clock")));
    let shows = async |name| {
        peer_certificate(&tls_handshake(edge.tls(), authority.root(), name, &[]).await.unwrap())
    };

    // The key is another's. Once the other certificate's change shows, this one was seen too.
    authority.issue("stranger", "shop.test");
    std::fs::copy(authority.folder().join("stranger.key"), authority.folder().join("shop.key"))
        .unwrap();
    let tick = authority.issue("clock", "clock.test");
    until(async || shows("clock.test").await == tick).await;
    assert_eq!(shows("shop.test").await, first);

    let second = authority.issue("shop", "shop.test");
    until(async || shows("shop.test").await == second).await;
}

#[tokio::test]
async fn a_wrong_key_or_a_port_without_a_certificate_is_an_error_that_says_so() {
    let (authority, origin) = (Authority::new(), Origin::counting(&[]));
    let mut edge = Edge::before(&origin);
    authority.issue("a", "a.test");
    authority.issue("b", "b.test");
    let port = "[tls]\nlisten = '127.0.0.1:0'\n";

    for (tables, advice) in [
        (port.to_owned(), "has no certificate"),
        (authority.table("a"), "no port uses"),
        (port.to_owned() + &authority.table("a").replace("a.key", "b.key"), "matching key"),
        (port.to_owned() + &authority.table("a").replace("a.key", "a.pem"), "no whole private key"),
        (format!("{port}[tls.acme]\nhosts = 'a.test'"), "accept_terms"),
        (format!("{port}[tls.acme]\naccept_terms = true\nhosts = '*.a.test'"), "no wildcard"),
    ] {
        let error = edge.reload(&(route_to(&origin) + &tables)).unwrap_err();
        assert!(error.contains(advice), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs h2spec; `make test-production` runs it"]
async fn production_h2spec_passes() {
    // Several cases send a request and then a faulty frame, and fail if the answer beats that.
    let origin = Origin::waiting(async |_| {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        Some(ok(&[], "A body of some length, to be held back by a window."))
    });
    let authority = Authority::new();
    authority.issue("own", "127.0.0.1");
    let edge = secure(&origin, "", &authority.table("own"));

    let mut report = String::new();
    for _ in 0..5 {
        let mut command = Command::new("h2spec");
        command.args(["--host", "127.0.0.1", "--port", &edge.tls().port().to_string()]);
        command.args(["--tls", "--insecure", "--timeout", "10"]);
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        report = String::from_utf8_lossy(&output.stdout).into_owned();
        println!("h2spec: {}", report.lines().last().unwrap_or_default());
        if report.contains(" passed, 0 skipped, 0 failed") {
            return;
        }
    }
    panic!("{report}");
}
