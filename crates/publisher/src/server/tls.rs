//! The publisher's own TLS. Its files are read again now and then, so a renewal needs no restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forestall_setup::{read_certificates, read_private_key};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::TlsAcceptor;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// Two PEM files, which may be one and the same.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The publisher's certificate, and then any intermediate ones.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

pub(crate) struct Tls {
    files: TlsFiles,
    acceptor: TlsAcceptor,
    read_at: Instant,
    is_failing: bool,
}

impl TlsFiles {
    pub(crate) fn read(&self) -> Result<TlsAcceptor, String> {
        let chain = read_certificates(&self.certificate)?;
        let key = read_private_key(&self.key)?;
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        config.map(|config| Arc::new(config).into()).map_err(|error| {
            let certificate = self.certificate.display();
            let key = self.key.display();
            format!("{certificate} with {key}: {error}; name a certificate and its own key")
        })
    }
}

impl Tls {
    pub(crate) fn new(files: TlsFiles) -> Result<Tls, String> {
        Ok(Tls { acceptor: files.read()?, files, read_at: Instant::now(), is_failing: false })
    }

    /// For a new connection. Files that cannot be used leave the last certificate in place.
    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        if self.read_at.elapsed() >= RELOAD_INTERVAL {
            let outcome = self.files.read().map(|acceptor| self.acceptor = acceptor);
            if let Err(why) = &outcome
                && !self.is_failing
            {
                tracing::error!("the earlier certificate stays in use: {why}");
            }
            self.read_at = Instant::now();
            self.is_failing = outcome.is_err();
        }
        self.acceptor.clone()
    }
}
