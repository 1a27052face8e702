//! Certificates from Pebble, the ACME authority that Let's Encrypt makes for tests.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use forestall_testing::free_address;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::support::*;

const DAY: u64 = 24 * 3600;

struct Pebble {
    child: Child,
    authority: Authority,
    address: SocketAddr,
    /// Of the certificates that it issues.
    root: CertificateDer<'static>,
}

impl Pebble {
    /// It checks challenges on these ports of the host that is asked for.
    async fn start(http: SocketAddr, tls: SocketAddr) -> Pebble {
        let authority = Authority::new();
        authority.issue("pebble", "localhost");
        let address = free_address();
        let management = free_address();
        let config = serde_json::json!({ "pebble": {
            "listenAddress": address, "managementListenAddress": management,
            "certificate": "pebble.pem", "privateKey": "pebble.key",
            "httpPort": http.port(), "tlsPort": tls.port(),
        }});
        std::fs::write(authority.folder().join("pebble.json"), config.to_string()).unwrap();
        let mut command = Command::new("pebble");
        command.args(["-config", "pebble.json"]).current_dir(authority.folder());
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        let child = command.env("PEBBLE_AUTHZREUSE", "0").stdout(Stdio::null()).spawn().unwrap();
        let mut pebble = Pebble { child, root: authority.root().clone(), authority, address };
        let reach = async |port| tls_handshake(port, &pebble.root, "localhost", &[]).await;
        until(async || reach(address).await.is_ok() && reach(management).await.is_ok()).await;
        let root = ClientConnection::over(reach(management).await.unwrap(), false)
            .await
            .get("/roots/0", &[])
            .await;
        pebble.root = CertificateDer::from_pem_slice(&root.body).unwrap();
        pebble
    }

    fn table(&self, challenge: &str) -> String {
        format!(
            "[tls.acme]\naccept_terms = true\nemail = 'ops@example.com'\nhosts = 'localhost'\n\
             challenge = '{challenge}'\ndir = 'acme'\ndirectory = 'https://localhost:{}/dir'\n\
             directory_ca = {:?}\n",
            self.address.port(),
            self.authority.folder().join("root.pem")
        )
    }

    /// What the edge shows, if that is a certificate of Pebble's.
    async fn issued_to(&self, edge: &Edge) -> Option<CertificateDer<'static>> {
        tls_handshake(edge.tls(), &self.root, "localhost", &[])
            .await
            .ok()
            .map(|stream| peer_certificate(&stream))
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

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
        edge.advance((expiry - edge.clock.now().0 / 1000) * 2 / 3 + DAY);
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
