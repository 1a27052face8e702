//! The cache holds only what an anonymous client would get, and members still get hits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use futures_util::future::try_join_all;

use crate::support::*;

const PUBLIC: &str = "cache-control: public, max-age=60";
const ALICE: &str = "cookie: session=alice";
const BOB: &str = "cookie: session=bob";
const CREDENTIALS: [&str; 6] = [
    "cookie: session=alice",
    "cookie: _ga=1; id=alice",
    "authorization: Bearer alice",
    "x-api-key: alice",
    "private_token: alice",
    "remote-user: alice",
];

fn is_member(asked: &OriginRequest) -> bool {
    asked
        .headers
        .values()
        .any(|value| ["alice", "bob"].iter().any(|name| value.to_str().unwrap().contains(name)))
}

/// Gives members and strangers different pages, and marks both with `headers`.
fn personal(headers: &'static [&'static str]) -> Origin {
    Origin::new(|asked| ok(headers, if is_member(&asked) { "member" } else { "stranger" }))
}

async fn has_compared(edge: &Edge, matched: u64, differed: u64) {
    let counts = async || {
        let matched = edge.metric("comparisons_matched_total").await;
        (matched, edge.metric("comparisons_differed_total").await)
    };
    until(async || {
        let (same, other) = counts().await;
        same + other >= matched + differed
    })
    .await;
    assert_eq!(counts().await, (matched, differed));
}

#[tokio::test]
async fn a_members_page_reaches_no_stranger_and_the_strangers_no_member() {
    for credential in CREDENTIALS {
        let origin = personal(&[PUBLIC]);
        let edge = Edge::before(&origin);

        assert_eq!(edge.get_with("/", &[credential]).await.text(), "member");
        has_compared(&edge, 0, 1).await;

        let stranger = edge.get("/").await;
        assert_eq!((stranger.text(), stranger.is_hit()), ("stranger".into(), true), "{credential}");
        let member = edge.get_with("/", &[credential]).await;
        assert_eq!((member.text(), member.outcome()), ("member".into(), "fwd=bypass".into()));
        assert_eq!(origin.count(), 3, "{credential}");
    }
}

#[tokio::test]
async fn credentials_are_recognised_in_any_letter_case() {
    for credential in [
        "COOKIE: session=alice",
        "cOoKiE: _ga=1; id=alice",
        "AUTHORIZATION: Bearer alice",
        "X-API-Key: alice",
        "Private_Token: alice",
        "REMOTE-USER: alice",
    ] {
        let origin = personal(&[PUBLIC]);
        let edge = Edge::before(&origin);
        let request = format!("GET / HTTP/1.1\r\nHost: shop.test\r\n{credential}\r\n\r\n");

        assert!(edge.raw(&request).await.ends_with("member"), "{credential}");
        has_compared(&edge, 0, 1).await;

        assert_eq!(edge.get("/").await.text(), "stranger", "{credential}");
        assert!(edge.get("/").await.is_hit(), "{credential}");
        assert!(edge.raw(&request).await.ends_with("member"), "{credential}");
    }
}

#[tokio::test]
async fn a_public_file_is_fetched_once_more_with_nothing_of_its_first_client() {
    let origin = Origin::new(|_| ok(&[FRESH, "vary: x-theme"], "a{}"));
    let edge = Edge::with_route(&origin, "key_cookies = ['lang']");
    let shared = ["accept-language: de", "x-theme: dark"];
    let own = ["cookie: session=alice; lang=de", "referer: /secret", "if-none-match: \"x\""];

    edge.get_with("/", &[&shared[..], &own[..]].concat()).await;
    has_compared(&edge, 1, 0).await;

    let anonymous = origin.last();
    let is_ours = |name: &&str| {
        name.starts_with("x-forwarded-")
            || ["via", "cdn-loop", "surrogate-capability", "x-request-id"].contains(name)
    };
    let mut names: Vec<_> =
        anonymous.headers.keys().map(|it| it.as_str()).filter(|it| !is_ours(it)).collect();
    names.sort_unstable();
    assert_eq!(names, ["accept-language", "cookie", "host", "x-theme"]);
    assert_eq!(anonymous.header("cookie"), "lang=de");
    assert!(edge.get_with("/", &["cookie: session=bob; lang=de", "x-theme: dark"]).await.is_hit());
    assert_eq!((origin.count(), edge.metric("anonymous_fetches_total").await), (2, 1));
}

#[tokio::test]
async fn a_crowd_of_members_at_a_cold_file_makes_two_fetches() {
    let gate = Gate::closed();
    let origin = Origin::behind(&gate, |_| ok(&[FRESH], "a{}"));
    let edge = Edge::before(&origin);

    let crowd = (0..50).map(|number| edge.spawn("/", &[&format!("cookie: session={number}")]));
    let crowd = try_join_all(crowd);
    edge.has_received(50).await;
    gate.set_open(true);

    assert!(crowd.await.unwrap().iter().all(|seen| seen.text() == "a{}"));
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn bodies_are_compared_as_decoded() {
    let origin = Origin::new(|asked| {
        let level = flate2::Compression::new(if is_member(&asked) { 1 } else { 9 });
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
        std::io::Write::write_all(&mut encoder, prose().as_bytes()).unwrap();
        ok(&[FRESH, "content-type: text/css", "content-encoding: gzip"], encoder.finish().unwrap())
    });
    let edge = Edge::before(&origin);

    edge.get_with("/", &[ALICE, "accept-encoding: gzip"]).await;

    has_compared(&edge, 1, 0).await;
}

#[tokio::test]
async fn a_matching_url_is_refreshed_without_credentials_until_it_moves_behind_a_login() {
    let for_strangers = Arc::new(AtomicU16::new(200));
    let code = Arc::clone(&for_strangers);
    let origin = Origin::new(move |asked| {
        status(if is_member(&asked) { 200 } else { code.load(SeqCst) }, &[FRESH], "page")
    });
    let edge = Edge::before(&origin);
    edge.get_with("/", &[ALICE]).await;
    has_compared(&edge, 1, 0).await;

    edge.advance(60);
    assert_eq!(edge.get_with("/", &[BOB]).await.outcome(), "fwd=stale; stored");
    assert!(!is_member(&origin.last()) && origin.count() == 3);

    for_strangers.store(404, SeqCst);
    edge.advance(60);
    assert_eq!(edge.get_with("/", &[BOB]).await.status, 200);
    assert_eq!(edge.get("/").await.status, 404);
    assert_eq!(edge.get_with("/", &[BOB]).await.status, 200);
}

#[tokio::test]
async fn a_member_gets_a_strangers_error_or_redirect_only_after_a_match_for_such_cookies() {
    for (code, is_ever_shared) in [(404, true), (301, true), (302, false), (307, false)] {
        let origin = Origin::new(move |asked| {
            status(if is_member(&asked) { 200 } else { code }, &[FRESH], "")
        });
        let edge = Edge::before(&origin);
        edge.get("/").await;

        assert!(!edge.get_with("/", &["cookie: consent=1"]).await.is_hit());
        has_compared(&edge, is_ever_shared.into(), 0).await;

        assert_eq!(edge.get_with("/", &["cookie: consent=2"]).await.is_hit(), is_ever_shared);
        assert_eq!(edge.get_with("/", &[ALICE]).await.status, 200, "{code}");
    }
}

#[tokio::test]
async fn a_personal_url_stays_so_through_its_marks_end_and_a_restart() {
    let origin = personal(&["cache-control: max-age=9999"]);
    let mut edge = Edge::always(&origin, "");
    edge.get_with("/", &[ALICE]).await;
    has_compared(&edge, 0, 1).await;

    edge.advance(120);
    assert_eq!(edge.get_with("/", &[ALICE]).await.text(), "member");
    has_compared(&edge, 0, 2).await;
    edge.purge(r#"{"all": true}"#).await;
    edge.get("/").await;
    edge.restart().await;

    assert!(edge.get("/").await.is_hit());
    assert_eq!(edge.get_with("/", &[ALICE]).await.text(), "member");
}

#[tokio::test]
async fn a_personal_url_that_becomes_the_same_for_all_is_shared_again() {
    let origin = Origin::new(|asked| ok(&[FRESH], if asked.number == 1 { "own" } else { "same" }));
    let edge = Edge::before(&origin);
    edge.get_with("/", &[ALICE]).await;
    has_compared(&edge, 0, 1).await;

    edge.advance(120);
    edge.get_with("/", &[ALICE]).await;
    has_compared(&edge, 1, 1).await;

    assert!(edge.get_with("/", &[BOB]).await.is_hit());
}

#[tokio::test]
async fn a_credential_stops_counting_where_the_origin_or_the_route_says_so() {
    const KEY: &str = "x-api-key: alice";
    const CASES: &[(&str, &[&str], &str, bool)] = &[
        ("", &[FRESH, "vary: cookie"], ALICE, false),
        ("", &[FRESH, "vary: x-api-key"], KEY, false),
        ("key_headers = ['x-api-key']", &[FRESH], KEY, false),
        ("key_cookies = ['session']", &[FRESH], ALICE, false),
        ("", &["cdn-cache-control: max-age=60"], KEY, true),
        ("", &["surrogate-control: max-age=60"], ALICE, true),
        ("bypass_cookies = ['login']\nttl = '1m'", &[], ALICE, true),
        ("ttl = '1m'", &[], "cookie: _ga=alice", true),
        ("share_credentialed = true", &[PUBLIC], "authorization: alice", true),
    ];
    for &(keys, headers, credential, is_for_all) in CASES {
        let origin = personal(headers);
        let edge = Edge::with_route(&origin, keys);

        edge.get_with("/", &[credential]).await;

        assert!(edge.get_with("/", &[credential]).await.is_hit(), "{keys} {headers:?}");
        assert_eq!(edge.get("/").await.text() == "member", is_for_all, "{keys} {headers:?}");
    }
}

#[tokio::test]
async fn vary_excuses_only_the_credential_that_it_names() {
    let origin = personal(&[PUBLIC, "vary: cookie"]);
    let edge = Edge::before(&origin);

    edge.get_with("/", &["cookie: theme=1", "x-api-key: alice"]).await;

    assert_eq!(edge.get_with("/", &["cookie: theme=1"]).await.text(), "stranger");
}

#[tokio::test]
async fn override_ttl_shares_nothing_between_members_and_strangers_without_a_match() {
    let origin = Origin::new(|asked| {
        let is_own = is_member(&asked) && asked.target != "/same";
        ok(&["cache-control: no-cache, must-revalidate"], if is_own { "member" } else { "anybody" })
    });
    let edge = Edge::with_route(&origin, "override_ttl = '1m'");

    edge.get_with("/member-first", &[ALICE]).await;
    assert_eq!(edge.get("/member-first").await.text(), "anybody");
    edge.get("/stranger-first").await;
    assert_eq!(edge.get_with("/stranger-first", &[ALICE]).await.text(), "member");
    edge.get_with("/same", &[ALICE]).await;
    has_compared(&edge, 1, 2).await;
    assert!(edge.get_with("/same", &[BOB]).await.is_hit());
}

#[tokio::test]
async fn a_request_with_credentials_reaches_the_origin_as_it_was_sent() {
    let sent = [
        "authorization: AWS4-HMAC-SHA256 Signature=0",
        "range: bytes=5-9",
        "accept-encoding: deflate, gzip;q=0.5",
        "if-none-match: \"mine\"",
    ];
    let origin = Origin::new(|_| ok(&["cache-control: public, no-cache", "etag: \"a\""], ""));
    let edge = Edge::before(&origin);

    for method in ["HEAD", "GET", "HEAD", "GET"] {
        edge.send(method, "/", &sent, "").await;

        let asked = origin.last();
        assert_eq!(asked.method, method);
        for (name, value) in sent.map(|line| line.split_once(": ").unwrap()) {
            assert_eq!(asked.header(name), value);
        }
        // From here on, there is a stored response that the edge would like to revalidate.
        edge.get("/").await;
    }
    edge.send("HEAD", "/?X-Amz-Signature=0", &[], "").await;
    assert_eq!(origin.last().method, "HEAD");
}

#[tokio::test]
async fn a_large_body_is_fetched_again_only_when_it_is_asked_for_again() {
    const LENGTH: usize = 3 << 20;
    for (etag, last_byte, is_same) in
        [("etag: \"a\"", 0, true), ("x: y", 0, true), ("etag: W/\"a\"", 1, false)]
    {
        let origin = Origin::new(move |asked| {
            let mut body = vec![0; LENGTH];
            body[LENGTH - 1] = if is_member(&asked) { last_byte } else { 0 };
            ok(&[FRESH, etag], body)
        });
        let edge = Edge::before(&origin);

        edge.get_with("/", &[ALICE]).await;
        assert_eq!(edge.metric("anonymous_fetches_total").await, 0);
        edge.get_with("/", &[BOB]).await;
        has_compared(&edge, is_same.into(), (!is_same).into()).await;

        assert_eq!(edge.get_with("/", &[BOB]).await.is_hit(), is_same, "{etag}");
    }
}

#[tokio::test]
async fn members_who_ask_in_ranges_get_hits_from_pieces_that_were_fetched_anonymously() {
    const LENGTH: usize = 3 << 20;
    let origin = Origin::new(|asked| {
        let range = asked.header("range");
        let (first, last) = range.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
        let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
        let part = format!("content-range: bytes {first}-{last}/{LENGTH}");
        status(206, &[FRESH, "etag: \"a\"", &part], noise(1, LENGTH).slice(first..=last))
    });
    let edge = Edge::with_route(&origin, "[cache]\nmax_object = '2MiB'");
    for _ in 0..2 {
        edge.get_with("/", &[ALICE, "range: bytes=0-9"]).await;
    }
    has_compared(&edge, 1, 0).await;

    let far = edge.get_with("/", &[BOB, "range: bytes=2100000-2100009"]).await;

    assert_eq!(far.body, noise(1, LENGTH).slice(2_100_000..2_100_010));
    assert!(origin.requests()[2..].iter().all(|asked| !is_member(asked)));
    assert!(edge.get_with("/", &[ALICE, "range: bytes=2100010-2100019"]).await.is_hit());
}

#[tokio::test]
async fn anonymous_fetches_are_bounded_and_those_left_out_are_counted() {
    let origin = Origin::waiting(async |asked| match is_member(&asked) {
        true => Some(ok(&[FRESH], "")),
        false => std::future::pending().await,
    });
    let edge = Edge::before(&origin);

    for number in 0..70 {
        assert_eq!(edge.get_with(&format!("/{number}"), &[ALICE]).await.status, 200);
    }

    origin.has_received(70 + 64).await;
    assert_eq!(edge.metric("comparisons_skipped_total").await, 6);
}

#[tokio::test]
async fn a_member_who_does_not_read_a_large_body_holds_up_no_other() {
    let origin = Origin::new(|_| ok(&[FRESH], noise(1, 16 << 20)));
    let edge = Edge::always(&origin, "memory = '256MiB'");
    let _unread = edge.open("/", &[ALICE]).await;

    until(async || edge.get_with("/", &[BOB]).await.is_hit()).await;
}

#[tokio::test]
async fn a_withdrawn_page_goes_for_everyone_whoever_finds_that_out() {
    const LONG_WINDOW: &str = "cache-control: s-maxage=1, stale-while-revalidate=31536000";
    for (code, finder) in [
        (404, &[ALICE][..]),
        (403, &["authorization: alice"]),
        (401, &["cookie: _ga=1"]),
        (410, &[ALICE, "cache-control: no-cache"]),
    ] {
        let origin = Origin::new(move |asked| match asked.number {
            1 => ok(&[LONG_WINDOW], "withdrawn"),
            _ => status(code, &["cache-control: private, no-store"], ""),
        });
        let edge = Edge::before(&origin);
        edge.get("/").await;
        edge.advance(2);

        edge.get_with("/", finder).await;
        until(async || edge.metric("cache_entries").await == 0).await;

        assert_eq!(edge.get("/").await.status, code);
        assert_eq!(edge.get_with("/", &[BOB]).await.status, code);
    }
}

#[tokio::test]
async fn a_connection_that_was_logged_in_serves_its_own_client_alone() {
    for scheme in ["NTLM", "negotiate"] {
        let servers = [(); 2].map(|()| {
            let logged_in = parking_lot::Mutex::new(Vec::new());
            Origin::new(move |asked| {
                if is_member(&asked) {
                    logged_in.lock().push(asked.connection);
                }
                match logged_in.lock().contains(&asked.connection) {
                    true => ok(&[PUBLIC], "mailbox"),
                    false => status(401, &[], ""),
                }
            })
        });
        let urls = servers.each_ref().map(Origin::url);
        let edge = Edge::with_one_worker(&format!(
            "[[site]]\n[[site.route]]\npath = '/*'\norigin = {urls:?}"
        ));
        let mut alice = ClientConnection::open(edge.0).await;
        alice.get("/", &[&format!("authorization: {scheme} alice")]).await;

        for _ in 0..4 {
            assert_eq!(alice.get("/", &[]).await.text(), "mailbox");
            assert_eq!(edge.get("/").await.status, 401);
        }
    }
}

#[tokio::test]
async fn a_logged_in_connection_closes_with_its_client() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let edge =
        Edge::configured(&format!("[[site]]\n[[site.route]]\npath = '/*'\norigin = '{url}'"));
    let client = edge.spawn("/", &["authorization: NTLM alice"]);

    let (mut connection, _) = listener.accept().await.unwrap();
    connection.read_exact(&mut [0; 3]).await.unwrap();
    connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    assert_eq!(client.await.unwrap().status, 204);

    // A pooled connection would stay for 30 seconds.
    let mut rest = Vec::new();
    let closed =
        tokio::time::timeout(std::time::Duration::from_secs(25), connection.read_to_end(&mut rest));
    closed.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_members_page_is_not_compressed_for_another_site() {
    let origin =
        Origin::new(|_| ok(&["cache-control: private", "content-type: text/html"], prose()));
    let edge = Edge::with_route(&origin, "bypass_cookies = ['session']");

    for (credential, site, coding) in [
        (ALICE, "cross-site", ""),
        ("authorization: alice", "same-site", ""),
        (ALICE, "same-origin", "gzip"),
        ("cookie: _ga=1", "cross-site", "gzip"),
    ] {
        let site = format!("sec-fetch-site: {site}");
        let seen = edge.get_with("/", &[credential, &site, "accept-encoding: gzip"]).await;
        assert_eq!(seen.header("content-encoding"), coding, "{credential} {site}");
    }
}

#[tokio::test]
async fn explain_names_the_credential_and_the_key_that_changes_the_rule() {
    let origin = personal(&[PUBLIC]);
    let edge = Edge::before(&origin);
    let cold = edge.explain("/", &["x-api-key: alice"]).await;
    edge.get_with("/", &[ALICE]).await;
    has_compared(&edge, 0, 1).await;

    let marked = edge.explain("/", &["cookie: _ga=1; session=alice"]).await;

    assert!(
        cold.contains("the header `x-api-key`") && cold.contains("`share_credentialed`"),
        "{cold}"
    );
    assert!(marked.contains("has the cookie `session`, and the URL is personal"), "{marked}");
    assert!(!marked.contains("alice") && !marked.contains("_ga"), "{marked}");
}

#[tokio::test]
async fn a_match_for_a_consent_cookie_does_not_keep_a_member_from_the_origin() {
    let origin = Origin::new(|asked| match is_member(&asked) {
        true => ok(&["cache-control: private"], "member"),
        false => ok(&[PUBLIC], "stranger"),
    });
    let edge = Edge::before(&origin);
    edge.get_with("/", &["cookie: consent=1"]).await;
    has_compared(&edge, 1, 0).await;
    edge.advance(60);

    for _ in 0..3 {
        assert_eq!(edge.get_with("/", &[ALICE]).await.text(), "member");
        assert_eq!(edge.get("/").await.text(), "stranger");
    }
}

#[tokio::test]
async fn a_coding_that_only_a_member_accepts_reaches_nobody_else() {
    let origin = Origin::new(|asked| {
        let is_asked = asked.header("accept-encoding") == "deflate";
        ok(
            &[
                "cdn-cache-control: max-age=60",
                if is_asked { "content-encoding: deflate" } else { "x: y" },
            ],
            "",
        )
    });
    let edge = Edge::before(&origin);

    edge.get_with("/", &[ALICE, "accept-encoding: deflate"]).await;

    assert_eq!(edge.get("/").await.header("content-encoding"), "");
}

#[tokio::test]
async fn a_members_error_costs_strangers_nothing_and_the_origin_little() {
    for code in [401, 503] {
        let origin = Origin::new(move |asked| {
            status(if is_member(&asked) { code } else { 200 }, &[PUBLIC], "")
        });
        let edge = Edge::before(&origin);
        edge.get("/").await;

        for _ in 0..20 {
            edge.get_with("/", &["authorization: alice", "cache-control: no-cache"]).await;
        }

        assert_eq!(edge.get("/").await.status, 200);
        assert_eq!(edge.metric("anonymous_fetches_total").await, u64::from(code == 401));
    }
}

#[tokio::test]
async fn a_large_file_that_the_origin_has_just_confirmed_is_not_fetched_again() {
    let origin = Origin::new(|_| ok(&[FRESH, "etag: \"a\""], noise(1, 2 << 20)));
    let edge = Edge::before(&origin);
    edge.get("/").await;

    for _ in 0..3 {
        edge.get_with("/", &[ALICE, "cache-control: no-cache"]).await;
    }

    assert_eq!((origin.count(), edge.metric("anonymous_fetches_total").await), (4, 0));
}

#[tokio::test]
async fn a_personal_mark_ends_where_the_origin_permits_sharing() {
    let origin = Origin::new(|asked| match asked.header("cookie").as_str() {
        "admin=1" => ok(&["cache-control: private"], ""),
        _ => ok(&["cdn-cache-control: max-age=9999"], ""),
    });
    let edge = Edge::before(&origin);
    edge.get("/").await;
    edge.get_with("/", &["cookie: admin=1", "cache-control: no-cache"]).await;
    assert!(!edge.get_with("/", &[BOB]).await.is_hit());
    origin.has_received(4).await;

    edge.advance(120);

    until(async || edge.get_with("/", &[BOB]).await.is_hit()).await;
}

#[tokio::test]
async fn a_page_that_has_gone_goes_in_every_variant() {
    for (vary, other, finder) in [
        ("vary: accept-language", "accept-language: de", "cache-control: no-cache"),
        ("vary: cookie", "x: y", ALICE),
    ] {
        let code = Arc::new(AtomicU16::new(200));
        let current = Arc::clone(&code);
        let origin = Origin::new(move |_| match current.load(SeqCst) {
            200 => ok(&[FRESH, vary], ""),
            gone => status(gone, &[], ""),
        });
        let edge = Edge::before(&origin);
        edge.get("/").await;
        edge.get_with("/", &[other]).await;
        code.store(404, SeqCst);

        edge.get_with("/", &[finder]).await;

        until(async || edge.get_with("/", &[other]).await.status == 404).await;
    }
}
