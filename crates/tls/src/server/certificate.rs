//! A certificate chain with its key, DNS names and validity period.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use forestall_setup::{read_certificates, read_private_key};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;
use x509_parser::time::ASN1Time;

#[derive(Clone, Debug)]
pub(super) struct Certificate {
    pub(super) key: Arc<CertifiedKey>,
    /// In lower case. Each may begin with `*.`.
    pub(super) names: Vec<String>,
    /// In hexadecimal.
    pub(super) serial: String,
    pub(super) not_before: SystemTime,
    pub(super) not_after: SystemTime,
}

impl Certificate {
    /// Reads the chain and the key from PEM files. Both may be in the same file.
    pub(super) fn read(chain: &Path, key: &Path) -> Result<Certificate, String> {
        Certificate::new(read_certificates(chain)?, read_private_key(key)?)
            .map_err(|why| format!("{} with {}: {why}", chain.display(), key.display()))
    }

    /// Parses a key and its chain.
    pub(super) fn from_pem(pem: &[u8]) -> Result<Certificate, String> {
        let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>();
        let chain = chain.map_err(|_| "a certificate in it is damaged")?;
        let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "it has no whole private key")?;
        Certificate::new(chain, key)
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Certificate, String> {
        let key = CertifiedKey::from_der(chain, key, &default_provider()).map_err(|e| match e {
            rustls::Error::InconsistentKeys(_) => "the key is not that of the first certificate; \
                name the matching key, and put the site's own certificate first"
                .to_owned(),
            other => format!("{other}; use an X.509 v3 certificate with an RSA or ECDSA key"),
        })?;
        let leaf = key.end_entity_cert().map_err(|error| error.to_string())?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)
            .map_err(|error| format!("the certificate cannot be read: {error}; get a new one"))?;
        let mut names = Vec::new();
        if let Ok(Some(extension)) = leaf.subject_alternative_name() {
            for name in &extension.value.general_names {
                if let GeneralName::DNSName(name) = name {
                    names.push(name.to_ascii_lowercase());
                }
            }
        }
        let time =
            |time: ASN1Time| UNIX_EPOCH + Duration::from_secs(time.timestamp().max(0) as u64);
        let not_before = time(leaf.validity().not_before);
        let not_after = time(leaf.validity().not_after);
        let serial = leaf.serial.to_str_radix(16);
        Ok(Certificate { names, serial, not_before, not_after, key: Arc::new(key) })
    }

    /// Its first DNS name, for logs and metrics.
    pub(super) fn name(&self) -> &str {
        self.names.first().map_or("unnamed", String::as_str)
    }

    pub(super) fn covers(&self, host: &str) -> bool {
        let parent = host.find('.').map(|at| &host[at..]);
        let is_wildcard_for = |name: &str| parent.is_some() && name.strip_prefix('*') == parent;
        self.names.iter().any(|name| name == host || is_wildcard_for(name))
    }

    /// When this fraction of its lifetime has passed, in Unix seconds.
    pub(super) fn time_at_fraction(&self, numerator: u64, denominator: u64) -> u64 {
        let start = unix_seconds(self.not_before);
        let lifetime = unix_seconds(self.not_after).saturating_sub(start);
        start + lifetime * numerator / denominator
    }
}

pub(super) fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
