//! Servers with a self-signed certificate, wherever a CA file can be named.

use std::sync::Arc;

use forestall_testing::Certificate;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::support::*;

/// A certificate as `openssl req -x509` makes it, and a file that holds it after another.
fn self_signed(name: &str, last_year: i32) -> (TlsAcceptor, NamedTempFile) {
    let mut fields = CertificateParams::new([name.to_owned()]).unwrap();
    fields.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fields.not_after = date_time_ymd(last_year, 12, 31);
    let key = KeyPair::generate().unwrap();
    let certificate = fields.self_signed(&key).unwrap();
    let another = Certificate::self_signed("other.test");
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, another.pem + &certificate.pem()).unwrap();
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())
        .unwrap();
    (Arc::new(config).into(), file)
}

fn route(url: &str, ca: &NamedTempFile) -> String {
    format!("[[site]]\n[[site.route]]\npath = '/*'\norigin = '{url}'\norigin_ca = {:?}", ca.path())
}

#[tokio::test]
async fn a_self_signed_origin_works_if_its_name_and_dates_are_right() {
    for (name, last_year, status, explanation) in [
        ("127.0.0.1", 4000, 200, "has not been asked for"),
        ("127.0.0.2", 4000, 502, "not valid for name"),
        ("127.0.0.1", 2020, 502, "certificate expired"),
    ] {
        let (tls, ca) = self_signed(name, last_year);
        let origin = Origin::start(Some(tls), async |_| Some(ok(&[], "")));
        let edge = Edge::configured(&route(&format!("https://{}", origin.address), &ca));

        let text = edge.explain("/", &[]).await;

        assert_eq!(text.contains("(down)"), status == 502, "{text}");
        assert!(text.contains(explanation), "{text}");
        assert_eq!(edge.get("/").await.status, status);
    }
}

/// Anything less would be a line in the log of Go's server, for one.
#[tokio::test]
async fn a_probe_completes_the_handshake_and_closes_in_good_order() {
    let (tls, ca) = self_signed("127.0.0.1", 4000);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let edge = Edge::configured(&route(&url, &ca));
    let serve = async {
        let mut stream = tls.accept(listener.accept().await?.0).await?;
        stream.read_to_end(&mut Vec::new()).await
    };

    let (bytes, _) = tokio::join!(with_timeout(serve), edge.metric("requests_total"));

    assert_eq!(bytes.unwrap(), 0);
}

#[tokio::test]
async fn a_publisher_and_an_acme_authority_may_be_self_signed_too() {
    let (tls, ca) = self_signed("127.0.0.1", 4000);
    let peer = Origin::start(Some(tls), async |_| Some(status(503, &[], "")));
    let url = format!("https://{}", peer.address);
    let ca = ca.path();

    let _edge = Edge::configured(&format!(
        "[[site]]\n[[site.route]]\npath = '/*'\nrespond = 'hello'\n\
         [ids.products]\nurl = '{url}/sets/products'\nca = {ca:?}\n\
         [tls]\nlisten = '127.0.0.1:0'\n\
         [tls.acme]\naccept_terms = true\nhosts = 'localhost'\ndir = 'acme'\n\
         directory = '{url}/directory'\ndirectory_ca = {ca:?}"
    ));

    for path in ["/sets/products", "/directory"] {
        until(async || peer.requests().iter().any(|asked| asked.target.starts_with(path))).await;
    }
}
