//! A certificate with its key, and what it says of itself.

use std::path::Path;
use std::sync::Arc;

use forestall_policy::Time;
use forestall_setup::{read_certificates, read_private_key};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;
use x509_parser::time::ASN1Time;

#[derive(Clone, Debug)]
pub(crate) struct Certificate {
    pub(super) key: Arc<CertifiedKey>,
    /// In lower case. Each may begin with `*.`.
    pub(super) names: Vec<String>,
    not_before: Time,
    pub(super) not_after: Time,
}

impl Certificate {
    /// Reads two PEM files, which may be one and the same.
    pub(super) fn read(chain: &Path, key: &Path) -> Result<Certificate, String> {
        Certificate::new(read_certificates(chain)?, read_private_key(key)?)
            .map_err(|why| format!("{} with {}: {why}", chain.display(), key.display()))
    }

    pub(super) fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Certificate, String> {
        let key = CertifiedKey::from_der(chain, key, &default_provider()).map_err(|e| match e {
            rustls::Error::InconsistentKeys(_) => "the key is not that of the first certificate; \
                name the matching key, and put the site's own certificate first"
                .to_owned(),
            other => format!("{other}; use an X.509 v3 certificate with an RSA or ECDSA key"),
        })?;
        let own = key.end_entity_cert().map_err(|error| error.to_string())?;
        let (_, own) = x509_parser::parse_x509_certificate(own)
            .map_err(|error| format!("the certificate cannot be read: {error}; get a new one"))?;
        let listed = own.subject_alternative_name().ok().flatten();
        let listed = listed.iter().flat_map(|listed| &listed.value.general_names);
        let names = listed.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            _ => None,
        });
        let time = |time: ASN1Time| Time(time.timestamp().max(0) as u64 * 1000);
        let (not_before, not_after) = (own.validity().not_before, own.validity().not_after);
        let (names, not_before, not_after) = (names.collect(), time(not_before), time(not_after));
        Ok(Certificate { names, not_before, not_after, key: Arc::new(key) })
    }

    /// For people.
    pub(super) fn name(&self) -> &str {
        self.names.first().map_or("unnamed", String::as_str)
    }

    pub(crate) fn covers(&self, host: &str) -> bool {
        let parent = host.find('.').map(|at| &host[at..]);
        let is_wildcard_for = |name: &str| parent.is_some() && name.strip_prefix('*') == parent;
        self.names.iter().any(|name| name == host || is_wildcard_for(name))
    }

    /// When two thirds of its life are over.
    pub(super) fn renewal_time(&self) -> Time {
        self.not_before + self.not_after.since(self.not_before) * 2 / 3
    }
}
