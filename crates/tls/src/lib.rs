//! TLS for Forestall's clients and, with the `server` feature, its listeners. **Internal:** this
//! API may change in any release.
//!
//! A server is trusted if its certificate comes from a trusted authority, or if the user's CA file
//! holds that very certificate. Either way it must be in date and have the server's name. A mistake
//! here lets an attacker impersonate an origin.

mod client;
mod pinned;
#[cfg(feature = "server")]
pub mod server;

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

pub use client::{ClientBuilder, ClientError};
use pinned::Pinned;

/// The certificates that a client trusts.
#[derive(Debug)]
pub struct Trust {
    roots: RootCertStore,
    /// The certificates in the user's CA file. A server may present one of these as its own.
    named: Vec<CertificateDer<'static>>,
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

/// How much of a server's certificate is checked. Less than all is for a user who asks for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Its authority, its dates and its name.
    Name,
    /// Its authority and its dates.
    Authority,
    /// Nothing, so that anybody can pose as the server.
    Nothing,
}

impl Trust {
    /// Trusts the certificates of a user's CA file, or else the system's authorities. Any that
    /// cannot be parsed is left out.
    pub fn new(ca: Option<Vec<CertificateDer<'static>>>) -> Trust {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &ca {
            Some(named) => named.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let algorithms = default_provider().signature_verification_algorithms;
        Trust { roots, named: ca.unwrap_or_default(), check: Check::Name, algorithms }
    }

    /// Sets how much of a server's certificate is verified.
    #[must_use]
    pub fn checking(self, check: Check) -> Trust {
        Trust { check, ..self }
    }

    /// How many certificates it trusts.
    pub fn count(&self) -> usize {
        self.roots.len()
    }

    /// A rustls builder with this verifier. Prefer [`ClientBuilder`], which also reports an empty
    /// set of roots.
    pub fn into_builder(self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .expect("the default provider has ciphers for the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self))
    }

    fn pinned<'a>(&self, certificate: &'a CertificateDer<'_>) -> Option<Pinned<'a>> {
        if self.check != Check::Nothing && !self.named.iter().any(|named| named == certificate) {
            return None;
        }
        Pinned::parse(certificate)
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check == Check::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        if let Some(pinned) = self.pinned(certificate) {
            pinned.verify_dates(now)?;
            if self.check == Check::Name {
                pinned.verify_name(name)?;
            }
        } else {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.check == Check::Name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.pinned(certificate) {
            Some(pinned) => pinned.verify_tls12_signature(message, signed, &self.algorithms),
            None => crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.pinned(certificate) {
            Some(pinned) => pinned.verify_tls13_signature(message, signed, &self.algorithms),
            None => crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
