//! TLS for clients: the handshake, and the choice of a certificate by the name that it asks for.

mod acme;
mod certificate;
mod files;
mod vault;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;
use forestall_tcp::Tcp;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::{Accept, TlsAcceptor};

use crate::StartError;
use crate::metrics::Reading;
pub(crate) use acme::Acme;
pub(crate) use certificate::Certificate;
pub(crate) use files::{CertificateFiles, watch_files};

/// RFC 8737 §6.2
pub(crate) const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// Outlasts reloads, so that clients can resume their sessions.
#[derive(Debug)]
pub(crate) struct Tls {
    config: Arc<ServerConfig>,
    pub(crate) certificates: Arc<Certificates>,
}

/// All that a handshake can choose from.
#[derive(Debug, Default)]
pub(crate) struct Certificates {
    from_files: ArcSwap<Shelf>,
    issued: RwLock<HashMap<String, Certificate>>,
    /// For challenges under way: certificates by host, and answers by token.
    handshake_proofs: RwLock<HashMap<String, Arc<CertifiedKey>>>,
    http_proofs: RwLock<HashMap<String, String>>,
}

#[derive(Debug, Default)]
struct Shelf {
    /// The first is for clients that name no host, or one that none of them has.
    all: Vec<Certificate>,
    /// `*.example.com` is here as `.example.com`.
    by_name: HashMap<String, Vec<usize>>,
}

impl Tls {
    pub(crate) fn new() -> Result<Tls, StartError> {
        let failed =
            |error: rustls::Error| StartError::Source(format!("cannot set TLS up: {error}"));
        let certificates = Arc::<Certificates>::default();
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
        let mut config =
            builder.with_no_client_auth().with_cert_resolver(Arc::clone(&certificates) as _);
        let protocols: [&[u8]; 4] = [b"h2", b"http/1.1", b"http/1.0", ACME_PROTOCOL];
        config.alpn_protocols = protocols.map(Vec::from).into();
        config.ticketer = Ticketer::new().map_err(failed)?;
        Ok(Tls { config: config.into(), certificates })
    }

    pub(crate) fn accept(&self, stream: Tcp) -> Accept<Tcp> {
        TlsAcceptor::from(Arc::clone(&self.config)).accept(stream)
    }
}

impl Certificates {
    /// Replaces those that come from files.
    pub(crate) fn shelve(&self, files: &[CertificateFiles]) {
        let all: Vec<_> = files.iter().map(|files| files.certificate.clone()).collect();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (at, certificate) in all.iter().enumerate() {
            for name in &certificate.names {
                by_name.entry(name.trim_start_matches('*').to_owned()).or_default().push(at);
            }
        }
        self.from_files.store(Arc::new(Shelf { all, by_name }));
    }

    /// Forgets what was issued for other hosts than these.
    pub(crate) fn keep_issued(&self, hosts: &[String]) {
        self.issued.write().retain(|host, _| hosts.contains(host));
    }

    /// The answer to an `http-01` challenge, while that is under way (RFC 8555 §8.3).
    pub(crate) fn http_proof(&self, path: &str) -> Option<String> {
        let token = path.strip_prefix("/.well-known/acme-challenge/")?;
        self.http_proofs.read().get(token).cloned()
    }

    pub(crate) fn readings(&self) -> Vec<Reading> {
        let (shelf, issued, mut ends) =
            (self.from_files.load(), self.issued.read(), BTreeMap::new());
        for certificate in shelf.all.iter().chain(issued.values()) {
            let end = ends.entry(certificate.name()).or_insert(u64::MAX);
            *end = (certificate.not_after.0 / 1000).min(*end);
        }
        let help = "When a certificate expires, in Unix time";
        let reading = |(name, end)| {
            Reading::gauge("certificate_expiry_seconds", help, end).labelled("name", name)
        };
        ends.into_iter().map(reading).collect()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().unwrap_or_default().trim_end_matches('.');
        if hello.alpn().is_some_and(|mut offered| offered.any(|name| name == ACME_PROTOCOL)) {
            return self.handshake_proofs.read().get(host).cloned();
        }
        let (shelf, issued) = (self.from_files.load(), self.issued.read());
        let shelved =
            |name| shelf.by_name.get(name).into_iter().flatten().map(|&at| &shelf.all[at]);
        // A wildcard stands for one label.
        let parent = &host[host.find('.').unwrap_or(host.len())..];
        let named = issued.get(host).into_iter().chain(shelved(host)).chain(shelved(parent));
        // A name may have both an ECDSA and an RSA certificate.
        let mut keys = named.chain(&shelf.all).map(|certificate| &certificate.key);
        keys.find(|key| key.key.choose_scheme(hello.signature_schemes()).is_some()).cloned()
    }
}
