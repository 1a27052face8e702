//! The publisher's port, as a client in another language meets it.

use std::io::Read;

use forestall_filter::{GuavaFilter, GuavaKey, PortableView};
use forestall_ids::protocol::wire::Reply;
use forestall_ids::{Mode, Options, Reader};
use forestall_publisher::Funnel;

use crate::support::*;

const WRITER: &str = "Authorization: Bearer for-writers\r\n";
const FEED: &str = "GET /sets/things/feed?v=1&nonce=n";

#[test]
fn a_snapshot_is_immutable_tagged_and_compressible() {
    let file = IdFile::new(1..=50_000);
    let mut set = file.set(Mode::Strict);
    set.terms.every = NEVER;
    let mut running = Running::start(set);
    drop(running.reader());
    let feed = running.send(FEED, "", "");
    assert_eq!(feed.header("cache-control"), Some("no-store"));
    let hash = Reply::from_bytes(&feed.body).unwrap().snapshot.unwrap().hash;
    let get =
        |headers: &str| running.send(&format!("GET /sets/things/snapshots/{hash}"), headers, "");

    let plain = get("Accept-Encoding: gzip;q=0\r\n");
    assert!(PortableView::new(&plain.body).unwrap().may_contain(b"50000"));
    assert_says(plain.header("cache-control").unwrap(), "immutable");
    let again = get(&format!("If-None-Match: \"x\", {}\r\n", plain.header("etag").unwrap()));
    assert_eq!((again.status, again.body.len()), (304, 0));

    let packed = get("Accept-Encoding: br, gzip\r\n");
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&packed.body[..]).read_to_end(&mut unpacked).unwrap();
    assert!(unpacked == plain.body && packed.body.len() < plain.body.len() * 4 / 5);
    assert_ne!(packed.header("etag"), plain.header("etag"));
    assert_eq!(running.send("GET /sets/things/snapshots/0000000000000000", "", "").status, 404);
}

#[test]
fn the_guava_route_serves_the_set_by_the_chosen_funnel_if_it_is_on() {
    let file = IdFile::new([42]);
    assert_eq!(
        Running::start(file.set(Mode::Scan)).send("GET /sets/things/guava", "", "").status,
        404
    );
    for (funnel, key) in [(Funnel::Long, GuavaKey::Long(42)), (Funnel::Utf8, GuavaKey::Utf8("42"))]
    {
        let mut set = file.set(Mode::Scan);
        set.guava = Some(funnel);
        let running = Running::start(set);
        running.await_scan();
        let response = running.send("GET /sets/things/guava", "", "");
        let filter = GuavaFilter::from_bytes(&response.body).unwrap();
        assert!(filter.may_contain(key) && !filter.may_contain(GuavaKey::Long(43)));
        let held = format!("If-None-Match: {}\r\n", response.header("etag").unwrap());
        assert_eq!(running.send("GET /sets/things/guava", &held, "").status, 304);
    }
}

#[test]
fn reading_and_writing_each_need_their_own_token() {
    let file = IdFile::new([1]);
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start_in(folder, file.set(Mode::Scan), |settings| {
        settings.read_token = Some("for-readers".to_owned());
    });
    let reading = "Authorization: Bearer for-readers\r\n";
    let done = "POST /sets/things/done";
    let body = r#"{"v":1,"tickets":[]}"#;
    for (headers, feed_status, done_status) in
        [("", 401, 401), (reading, 200, 401), (WRITER, 401, 200)]
    {
        assert_eq!(running.send(FEED, headers, "").status, feed_status);
        assert_eq!(running.send(done, headers, body).status, done_status);
    }
    for route in ["snapshots/0", "guava", "tickets"] {
        assert_eq!(running.send(&format!("GET /sets/things/{route}"), "", "").status, 401);
    }
    let without = Reader::start(&running.url(), &Options::new()).unwrap();
    eventually("it is told why", || {
        without.status().trouble.is_some_and(|why| why.contains("READ_TOKEN"))
    });
    settles(
        &Reader::start(&running.url(), &Options::new().token("for-readers")).unwrap(),
        &["1"],
        &["2"],
    );
}

#[test]
fn only_pages_of_the_listed_origins_may_read() {
    let file = IdFile::new([1]);
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start_in(folder, file.set(Mode::Scan), |settings| {
        settings.allow_origins = vec!["https://shop.example".to_owned()];
    });
    for request in [FEED, "OPTIONS /sets/things/feed"] {
        for (origin, is_allowed) in
            [("https://shop.example", true), ("https://other.example", false)]
        {
            let response = running.send(request, &format!("Origin: {origin}\r\n"), "");
            assert_eq!(
                response.header("access-control-allow-origin"),
                if is_allowed { Some(origin) } else { None }
            );
            assert_eq!(response.header("vary"), Some("Origin"));
        }
    }
    let preflight = running.send("OPTIONS /sets/things/feed", "", "");
    assert_says(preflight.header("access-control-allow-headers").unwrap(), "Authorization");
}

#[test]
fn an_unsound_request_is_told_what_is_wrong() {
    let file = IdFile::new([1]);
    let running = Running::start(file.set(Mode::Scan));
    let announce = "POST /sets/things/announce";
    let long = format!(r#"{{"v":1,"ticket":"t","ids":["{}"]}}"#, "1".repeat(5000));
    for (request, body, status, words) in [
        ("GET /sets/things/feed", "", 400, "lacks `v`"),
        ("GET /sets/things/feed?v=2&nonce=n", "", 400, "version 2"),
        ("GET /sets/things/feed?v=1&nonce=%0A", "", 400, "`nonce` must be"),
        ("GET /sets/things/feed?v=1&nonce=n&seq=1", "", 400, "all of `epoch`"),
        ("GET /sets/things/feed?v=1&nonce=n&wait_ms=9007199254740992", "", 400, "below 2^53"),
        ("GET /sets/thing/feed?v=1&nonce=n", "", 404, "this publisher has things"),
        ("GET /sets/things/announce", "", 405, "use POST"),
        (announce, "{", 400, "JSON"),
        (announce, r#"{"v":1,"ticket":"t","ids":[42]}"#, 400, "expected a string"),
        (announce, r#"{"v":1,"ticket":"a/b","ids":[]}"#, 400, "`ticket` must be"),
        (
            announce,
            r#"{"v":1,"ticket":"t","ids":["1","x"]}"#,
            422,
            "\"x\" is not of the key type int",
        ),
        (announce, &long, 400, "at most 4096 bytes"),
    ] {
        let response = running.send(request, WRITER, body);
        assert_eq!(response.status, status, "{request} {}", response.text());
        assert_says(response.text(), words);
    }
    assert_eq!(running.metric("ticket_ids"), 0.0);
}

#[test]
fn the_metrics_give_the_age_the_fill_the_rate_and_the_readers() {
    let file = IdFile::new(1..=1000);
    let mut running = Running::start(file.set(Mode::Strict));
    let _reader = running.reader();
    let metrics = running.send("GET /metrics", "", "");
    for start in [
        "age_seconds{S} ",
        "fill{S} 0.",
        "false_positive_rate{S} ",
        "readers{S} 1\n",
        "rows{S} 1000\n",
    ] {
        assert_says(
            metrics.text(),
            &format!("\nforestall_publisher_{}", start.replace('S', "set=\"things\"")),
        );
    }
}
