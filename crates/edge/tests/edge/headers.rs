//! What is stripped, and what is added.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};

use crate::support::*;

const STRIP: &str = "[headers]\nstrip = ['x-internal-*', 'x-middleware-subrequest']";

#[tokio::test]
async fn a_stripped_name_never_passes_however_it_is_written() {
    let origin = Origin::counting(&[]);
    let edge = Edge::with_route(&origin, STRIP);
    let filler: String = (0..90).map(|n| format!("x-filler-{n}: 1\r\n")).collect();

    edge.raw(format!(
        "POST / HTTP/1.1\r\nHost: a\r\nX-InTeRnAl-User: 1\r\nx-internal-user: 2\r\n\
         X_Middleware_Subrequest: 3\r\napi_key: 4\r\n{filler}x-internal-late: 5\r\n\
         Trailer: x-internal-tail, checksum\r\nTransfer-Encoding: chunked\r\n\r\n\
         1\r\na\r\n0\r\nx-internal-tail: 6\r\nchecksum: 7\r\n\r\n"
    ))
    .await;

    let asked = origin.last();
    let names = asked.headers.keys().chain(asked.trailers.keys()).map(|name| name.as_str());
    let leaked: Vec<_> =
        names.filter(|n| n.contains("internal") || n.contains("middleware")).collect();
    assert_eq!(leaked, [""; 0]);
    assert_eq!(asked.header("api_key"), "4");
    assert_eq!(asked.header("x-filler-89"), "1");
    assert_eq!(asked.trailers["checksum"], "7");
}

#[tokio::test]
async fn responses_are_stripped_on_misses_hits_and_in_trailers() {
    let origin = Origin::new(|asked| match asked.target.as_str() {
        "/page" => ok(&[FRESH, "x-internal-db: 1", "x-public: 2", "surrogate-key: a"], "page"),
        _ => ok(&["trailer: x-internal-time, checksum"], "").map(|_| {
            let trailers = ok(&["x-internal-time: 3", "checksum: 4"], "").headers().clone();
            let body = http_body_util::StreamBody::new(Full::<Bytes>::from("x").into_stream());
            let body = body.map_err(std::io::Error::other);
            body.with_trailers(std::future::ready(Some(Ok(trailers)))).boxed_unsync()
        }),
    });
    let edge = Edge::with_route(&origin, STRIP);

    for seen in [edge.get("/page").await, edge.get("/page").await] {
        assert_eq!(seen.header("x-internal-db") + &seen.header("surrogate-key"), "");
        assert_eq!(seen.header("x-public"), "2");
        assert_eq!(seen.header("via"), "1.1 forestall");
    }
    let tail = edge.open("/tail", &["te: trailers"]).await.collect().await.unwrap();
    let names: Vec<_> = tail.trailers().unwrap().keys().collect();
    assert_eq!(names, ["checksum"]);
}

#[tokio::test]
async fn a_client_cannot_remove_our_headers_by_naming_them_in_connection() {
    let origin = Origin::counting(&["connection: x-hop", "x-hop: 1", "keep-alive: timeout=5"]);
    let edge = Edge::before(&origin);

    let headers = ["connection: x-forwarded-for, via, host, x-mine", "x-mine: 1", "upgrade: h2c"];
    let seen = edge.get_with("/", &headers).await;

    let asked = origin.last();
    assert_eq!(asked.header("x-forwarded-for"), "127.0.0.1");
    assert_eq!(asked.header("via"), "1.1 forestall");
    assert_eq!(asked.header("host"), "shop.test");
    assert_eq!(["x-mine", "upgrade", "connection"].map(|name| asked.header(name)), [""; 3]);
    assert_eq!(["x-hop", "keep-alive"].map(|name| seen.header(name)), [""; 2]);
}

#[tokio::test]
async fn a_routes_own_names_add_to_the_global_ones() {
    let origin = Origin::counting(&["x-debug: 1", "x-internal-a: 2"]);
    let edge =
        Edge::with_route(&origin, &format!("strip = ['x-debug', 'x-forwarded-for']\n{STRIP}"));

    let seen = edge.get_with("/", &["x-debug: 1", "x-internal-a: 2"]).await;

    for name in ["x-debug", "x-internal-a", "x-forwarded-for"] {
        assert_eq!(origin.last().header(name) + &seen.header(name), "", "{name}");
    }
}

#[tokio::test]
async fn our_cache_status_follows_that_of_caches_nearer_the_origin() {
    let origin = Origin::counting(&[FRESH, "cache-status: inner; hit"]);
    let edge = Edge::before(&origin);

    edge.get("/").await;

    assert_eq!(
        edge.get("/").await.header("cache-status"),
        "inner; hit | forestall; hit; detail=memory"
    );
}
