//! The server side of TLS: accepts handshakes, and picks a certificate by the client's SNI name.
//! Certificates come from the operator's files or from ACME.

mod acme;
mod certificate;
mod client_certificates;
mod files;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use acme::Challenges;
pub use acme::{
    Acme, AcmeSettings, AcmeStore, Challenge, ExternalAccount, LETS_ENCRYPT, StoreFuture,
};
use certificate::{Certificate, unix_seconds};
pub use client_certificates::{CertificateRequest, ClientAuthority, ClientIdentity};
pub use files::{CertificateFiles, watch_files};

/// The ALPN protocol of a `tls-alpn-01` challenge (RFC 8737 §6.2).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// The path of an `http-01` challenge, up to its token (RFC 8555 §8.3).
pub const ACME_PATH: &str = "/.well-known/acme-challenge/";

/// Accepts TLS handshakes. Keep it across reloads, so that clients can resume their sessions.
#[derive(Debug)]
pub struct Acceptor {
    config: Arc<ServerConfig>,
    /// The certificates that it presents.
    pub certificates: Arc<CertStore>,
}

/// Every certificate that a handshake can use.
#[derive(Debug, Default)]
pub struct CertStore {
    from_files: ArcSwap<FileCerts>,
    issued: RwLock<HashMap<String, Certificate>>,
    challenges: Challenges,
    /// What this process calls itself when it holds the lock on ACME orders.
    lock_name: OnceLock<String>,
}

#[derive(Debug, Default)]
struct FileCerts {
    /// The first is the default, for clients that send no name or an unknown one.
    all: Vec<Certificate>,
    /// Indexes into `all`. The key for `*.example.com` is `.example.com`.
    by_name: HashMap<String, Vec<usize>>,
}

/// Why the server side of TLS could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// rustls refused the configuration.
    #[error("cannot set TLS up: {0}")]
    Setup(rustls::Error),
    /// The ACME folder cannot be created or written.
    #[error("cannot keep certificates in {}: {error}; set `dir` under [tls.acme]", dir.display())]
    AcmeStorage {
        /// The folder.
        dir: PathBuf,
        /// What went wrong.
        error: io::Error,
    },
}

impl Acceptor {
    /// An acceptor with no certificates yet.
    pub fn new() -> Result<Acceptor, Error> {
        let certificates = Arc::<CertStore>::default();
        let config = server_config(&certificates, WebPkiClientVerifier::no_client_auth())?;
        Ok(Acceptor { config, certificates })
    }

    /// Makes the handshake with a client.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        Ok(self.accept_with_certificate(stream, |_| None).await?.0)
    }

    /// The same, but it asks for a client certificate if `request_for` has a request for the host
    /// that the client names. Also returns whether it asked.
    pub async fn accept_with_certificate<'a, S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        request_for: impl FnOnce(Option<&str>) -> Option<&'a CertificateRequest>,
    ) -> io::Result<(TlsStream<S>, bool)> {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
        if is_acme_challenge(&start.client_hello()) {
            Box::pin(self.certificates.refresh_challenge()).await;
        }
        let request = request_for(start.client_hello().server_name());
        let config = match request {
            None => &self.config,
            Some(CertificateRequest { config, .. }) if let Some(config) = config.get() => config,
            Some(request) => {
                let new = server_config(&self.certificates, request.verifier());
                let new = new.map_err(io::Error::other)?;
                request.config.get_or_init(|| new)
            }
        };
        Ok((start.into_stream(Arc::clone(config)).await?, request.is_some()))
    }
}

fn is_acme_challenge(hello: &ClientHello<'_>) -> bool {
    hello.alpn().is_some_and(|mut offered| offered.any(|name| name == ACME_PROTOCOL))
}

/// Each has its own ticket keys, so a session that showed no certificate is never resumed where one
/// is asked for.
fn server_config(
    certificates: &Arc<CertStore>,
    client_verifier: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, Error> {
    let builder = ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::Setup)?;
    let mut config = builder
        .with_client_cert_verifier(client_verifier)
        .with_cert_resolver(Arc::clone(certificates) as _);
    let protocols: [&[u8]; 4] = [b"h2", b"http/1.1", b"http/1.0", ACME_PROTOCOL];
    config.alpn_protocols = protocols.map(Vec::from).into();
    config.ticketer = Ticketer::new().map_err(Error::Setup)?;
    Ok(config.into())
}

impl CertStore {
    /// Replaces the certificates that come from files.
    pub fn set_files(&self, files: &[CertificateFiles]) {
        let all: Vec<_> = files.iter().map(|files| files.certificate.clone()).collect();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (at, certificate) in all.iter().enumerate() {
            for name in &certificate.names {
                by_name.entry(name.trim_start_matches('*').to_owned()).or_default().push(at);
            }
        }
        self.from_files.store(Arc::new(FileCerts { all, by_name }));
    }

    /// Drops the ACME certificates of all other hosts.
    pub fn retain_issued(&self, hosts: &[String]) {
        self.issued.write().retain(|host, _| hosts.contains(host));
    }

    /// Learns of a challenge that another edge has ordered. Call it before answering a request under
    /// [`ACME_PATH`]. It takes a few seconds at most, and any number of calls share one read.
    pub async fn refresh_challenge(&self) {
        self.challenges.refresh().await;
    }

    /// The response body for `path`, if that is a pending `http-01` challenge (RFC 8555 §8.3).
    pub fn http_challenge_response(&self, path: &str) -> Option<String> {
        self.challenges.http_response(path.strip_prefix(ACME_PATH)?)
    }

    /// When the certificates expire, in Unix seconds, by their first DNS name. Of several with one
    /// name, the earliest counts.
    pub fn expiry_times(&self) -> BTreeMap<String, u64> {
        let files = self.from_files.load();
        let issued = self.issued.read();
        let mut times = BTreeMap::new();
        for certificate in files.all.iter().chain(issued.values()) {
            let earliest = times.entry(certificate.name().to_owned()).or_insert(u64::MAX);
            *earliest = unix_seconds(certificate.not_after).min(*earliest);
        }
        times
    }
}

impl ResolvesServerCert for CertStore {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().unwrap_or_default().trim_end_matches('.');
        if is_acme_challenge(&hello) {
            return self.challenges.alpn_certificate(host);
        }
        let files = self.from_files.load();
        let issued = self.issued.read();
        let from_files =
            |name| files.by_name.get(name).into_iter().flatten().map(|&at| &files.all[at]);
        // A wildcard matches exactly one label.
        let parent = &host[host.find('.').unwrap_or(host.len())..];
        let named = issued.get(host).into_iter().chain(from_files(host)).chain(from_files(parent));
        // A name may have both an ECDSA and an RSA certificate.
        let mut keys = named.chain(&files.all).map(|certificate| &certificate.key);
        keys.find(|key| key.key.choose_scheme(hello.signature_schemes()).is_some()).cloned()
    }
}
