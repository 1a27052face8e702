//! Certificates from Pebble, the ACME authority that Let's Encrypt makes for tests.

mod pebble;
mod shared;

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::support::*;
use pebble::Pebble;

const DAY: u64 = 24 * 3600;

/// An edge that has its ports, and another name's certificate to begin with.
fn edge_with_ports(origin: &Origin, authority: &Authority) -> (Edge, String) {
    authority.issue("other", "other.test");
    let text =
        format!("{}[tls]\nlisten = '127.0.0.1:0'\n{}", route_to(origin), authority.table("other"));
    (Edge::with_real_time(&text), text)
}

#[tokio::test]
#[ignore = "needs Pebble; `make test-production` runs it"]
async fn production_a_certificate_is_issued_kept_and_renewed_by_either_challenge() {
    for challenge in ["tls-alpn-01", "http-01"] {
        let (origin, authority) = (Origin::counting(&[]), Authority::new());
        let (mut edge, text) = edge_with_ports(&origin, &authority);
        let pebble = Pebble::start(edge.0, edge.tls()).await;

        let text = text + &pebble.table(challenge);
        edge.reload(&text).unwrap();
        until(async || pebble.issued_to(&edge).await.is_some()).await;
        let first = pebble.issued_to(&edge).await;
        edge.reload(&text).unwrap();
        assert_eq!(pebble.issued_to(&edge).await, first);

        // Past two thirds of its life.
        let expiry = edge.metric("certificate_expiry_seconds{name=\"localhost\"}").await;
        edge.advance((expiry - edge.clock.now().0 / 1000) * 2 / 3 + 2 * DAY);
        until(async || pebble.issued_to(&edge).await != first).await;
        let second = pebble.issued_to(&edge).await;
        assert!(second.is_some(), "{challenge}");
        assert_eq!(edge.metric("certificate_failures_total").await, 0);

        // On other ports, where no challenge could reach it.
        edge.restart().await;
        assert_eq!(pebble.issued_to(&edge).await, second);
        assert_eq!(origin.count(), 0);
    }
}

#[tokio::test]
#[ignore = "needs Pebble; `make test-production` runs it"]
async fn production_a_failed_order_is_counted_and_tried_again_after_a_pause() {
    let (origin, authority) = (Origin::counting(&[]), Authority::new());
    let (mut edge, text) = edge_with_ports(&origin, &authority);
    // The name leads to the origin, and not to the edge.
    let pebble = Pebble::start(origin.address, origin.address).await;

    edge.reload(&(text + &pebble.table("http-01"))).unwrap();
    until(async || edge.metric("certificate_failures_total").await == 1).await;
    edge.advance(120);
    until(async || edge.metric("certificate_failures_total").await == 2).await;

    assert!(tls_handshake(edge.tls(), authority.root(), "other.test", &[]).await.is_ok());
}

/// An authority that refuses each new account with `Retry-After: 10800`.
fn busy_authority(authority: &Authority) -> Origin {
    let chain = vec![authority.issue("busy", "127.0.0.1")];
    let key = PrivateKeyDer::from_pem_file(authority.folder().join("busy.key")).unwrap();
    let config = ServerConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(config.with_single_cert(chain, key).unwrap()).into();
    Origin::start(Some(tls), async |request: OriginRequest| {
        let base = format!("https://{}", request.header("host"));
        let directory = serde_json::json!({
            "newNonce": format!("{base}/nonce"),
            "newAccount": format!("{base}/account"),
            "newOrder": format!("{base}/order"),
        });
        let problem = r#"{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many"}"#;
        Some(match &*request.target {
            "/dir" => ok(&[], directory.to_string()),
            "/nonce" => ok(&["replay-nonce: bm9uY2U"], ""),
            _ => status(429, &["retry-after: 10800"], problem),
        })
    })
}

#[tokio::test]
async fn retry_after_holds_every_edge_back_even_after_a_restart() {
    let authority = Authority::new();
    let busy = busy_authority(&authority);
    let tries = || busy.requests().iter().filter(|it| it.target == "/account").count();
    let store = folder_with(&[]);
    // The second host sorts last, and has no pause. Its try shows that the first was passed over.
    let file = |hosts: &str| {
        format!(
            "[[site]]\n[[site.route]]\npath = '/*'\nrespond = 'hello'\n[tls]\nlisten = '127.0.0.1:0'\n\
             [tls.acme]\naccept_terms = true\nhosts = [{hosts}]\ndir = 'acme'\nstore = {:?}\n\
             directory = 'https://{}/dir'\ndirectory_ca = {:?}\n",
            store.root(),
            busy.address,
            authority.folder().join("root.pem")
        )
    };
    let mut first = Edge::configured(&file("'a.test'"));
    first.reaches("certificate_failures_total", 1).await;
    first.stop().await;

    let mut second = Edge::configured(&file("'b.test'"));
    second.reaches("certificate_failures_total", 1).await;
    second.advance(10_799);
    second.reload(&file("'a.test', 'c.test'")).unwrap();
    second.reaches("certificate_failures_total", 2).await;
    assert_eq!(tries(), 3);

    second.advance(1);
    second.reaches("certificate_failures_total", 3).await;
    assert_eq!(tries(), 4);
}

#[tokio::test]
async fn a_mistake_in_the_store_or_the_binding_is_named_and_the_key_is_not() {
    let origin = Origin::counting(&[]);
    let mut edge = Edge::before(&origin);
    std::fs::write(edge.file("wrong"), "my secret!").unwrap();
    let table = "[tls]\nlisten = '127.0.0.1:0'\n[tls.acme]\naccept_terms = true\nhosts = 'a.test'\n\
                 dir = 'acme'\ndirectory = 'https://127.0.0.1:9/dir'\n";

    for (keys, advice) in [
        ("store = 'ftp://certificates'", "not a kind of store"),
        ("eab_key_id = 'id'", "set FORESTALL_ACME_EAB_KEY or `eab_key_file`"),
        ("eab_key_id = ' '", "write the key id"),
        ("eab_key_file = 'wrong'", "set `eab_key_id`"),
        ("eab_key_id = 'id'\neab_key_file = 'missing'", "check the path"),
        ("eab_key_id = 'id'\neab_key_file = 'wrong'", "in Base64"),
    ] {
        let error = edge.reload(&(route_to(&origin) + table + keys)).unwrap_err();
        assert!(error.contains(advice) && !error.contains("my secret"), "{error}");
    }
}
