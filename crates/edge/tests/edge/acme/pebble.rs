//! A Pebble of the test's own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command};

use forestall_testing::free_address;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

pub(super) struct Pebble {
    child: Child,
    authority: Authority,
    address: SocketAddr,
    management: SocketAddr,
    /// Of the certificates that it issues.
    root: CertificateDer<'static>,
}

impl Pebble {
    /// It checks challenges on these ports of the host that is asked for.
    pub(super) async fn start(http: SocketAddr, tls: SocketAddr) -> Pebble {
        Pebble::with(json!({}), http, tls).await
    }

    /// The same, with more settings.
    pub(super) async fn with(mut settings: Value, http: SocketAddr, tls: SocketAddr) -> Pebble {
        let authority = Authority::new();
        authority.issue("pebble", "localhost");
        let address = free_address();
        let management = free_address();
        settings["listenAddress"] = json!(address);
        settings["managementListenAddress"] = json!(management);
        settings["certificate"] = json!("pebble.pem");
        settings["privateKey"] = json!("pebble.key");
        settings["httpPort"] = json!(http.port());
        settings["tlsPort"] = json!(tls.port());
        let folder = authority.folder();
        fs::write(folder.join("pebble.json"), json!({ "pebble": settings }).to_string()).unwrap();
        let mut command = Command::new("pebble");
        command.args(["-config", "pebble.json"]).current_dir(folder);
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        command.env("PEBBLE_AUTHZREUSE", "0").stdout(File::create(folder.join("log")).unwrap());
        let child = command.spawn().unwrap();
        let root = authority.root().clone();
        let mut pebble = Pebble { child, root, authority, address, management };
        let reach = async |port| tls_handshake(port, &pebble.root, "localhost", &[]).await;
        until(async || reach(address).await.is_ok() && reach(management).await.is_ok()).await;
        let root = ClientConnection::over(reach(management).await.unwrap(), false)
            .await
            .get("/roots/0", &[])
            .await;
        pebble.root = CertificateDer::from_pem_slice(&root.body).unwrap();
        pebble
    }

    pub(super) fn table(&self, challenge: &str) -> String {
        format!(
            "[tls.acme]\naccept_terms = true\nemail = 'ops@example.com'\nhosts = 'localhost'\n\
             challenge = '{challenge}'\ndir = 'acme'\ndirectory = 'https://localhost:{}/dir'\n\
             directory_ca = {:?}\n",
            self.address.port(),
            self.authority.folder().join("root.pem")
        )
    }

    /// Its subfolder in an ACME folder or a store.
    pub(super) fn prefix(&self) -> String {
        format!("v1/localhost-{}-dir", self.address.port())
    }

    /// What the edge shows, if that is a certificate of Pebble's.
    pub(super) async fn issued_to(&self, edge: &Edge) -> Option<CertificateDer<'static>> {
        tls_handshake(edge.tls(), &self.root, "localhost", &[])
            .await
            .ok()
            .map(|stream| peer_certificate(&stream))
    }

    /// How many accounts and orders it has been asked for.
    pub(super) fn accounts_and_orders(&self) -> [usize; 2] {
        ["POST /sign-me-up", "POST /order-plz"].map(|request| self.times_logged(request))
    }

    pub(super) fn times_logged(&self, words: &str) -> usize {
        fs::read_to_string(self.authority.folder().join("log")).unwrap().matches(words).count()
    }

    /// Has it suggest a window of renewal for a certificate.
    pub(super) async fn suggest(&self, certificate_pem: &str, start: &str, end: &str) {
        let answer = json!({ "suggestedWindow": { "start": start, "end": end } }).to_string();
        let body = json!({ "Certificate": certificate_pem, "ARIResponse": answer }).to_string();
        let fields = format!("User-Agent: tests\r\nContent-Length: {}\r\n", body.len());
        let request = format!("POST /set-renewal-info/ HTTP/1.0\r\n{fields}\r\n");
        let root = self.authority.root();
        let mut stream = tls_handshake(self.management, root, "localhost", &[]).await.unwrap();
        stream.write_all((request + &body).as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.0 200");
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
