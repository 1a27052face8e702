//! Checks a server's certificate that is, byte for byte, in the user's CA file.
//!
//! It needs no chain. It is also allowed what OpenSSL's usual commands make and webpki refuses: the
//! mark of an authority, a name that is only in the subject, and X.509 version 1.

use std::net::IpAddr;
use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::verify_server_name;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error};
use webpki::RawPublicKeyEntity;
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;

pub(crate) struct Pinned<'a> {
    der: CertificateDer<'a>,
    fields: X509Certificate<'a>,
}

impl<'a> Pinned<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Option<Pinned<'a>> {
        let (_, fields) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(Pinned { der: der.into(), fields })
    }

    pub(crate) fn verify_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        let not_before = unix_time(self.fields.validity().not_before);
        let not_after = unix_time(self.fields.validity().not_after);
        if time < not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before });
        }
        if time > not_after {
            return Err(CertificateError::ExpiredContext { time, not_after });
        }
        Ok(())
    }

    /// The subject's common name counts only if there are no alternative names (RFC 6125 §6.4.4).
    pub(crate) fn verify_name(&self, name: &ServerName<'_>) -> Result<(), Error> {
        if !matches!(self.fields.subject_alternative_name(), Ok(None)) {
            return verify_server_name(&ParsedCertificate::try_from(&self.der)?, name);
        }
        let common_names = self.fields.subject().iter_common_name();
        let presented: Vec<_> =
            common_names.filter_map(|name| name.as_str().ok()).map(str::to_owned).collect();
        if presented.iter().any(|common_name| covers(common_name, name)) {
            return Ok(());
        }
        let expected = name.to_owned();
        Err(CertificateError::NotValidForNameContext { expected, presented }.into())
    }

    /// In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
    pub(crate) fn verify_tls12_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        supported: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.public_key();
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = supported.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        for &algorithm in of_scheme.flat_map(|(_, algorithms)| algorithms.iter()) {
            if key.verify_signature(algorithm, message, signed.signature()).is_ok() {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    pub(crate) fn verify_tls13_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        supported: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.public_key(), signed, supported)
    }

    fn public_key(&self) -> SubjectPublicKeyInfoDer<'a> {
        self.fields.tbs_certificate.subject_pki.raw.into()
    }
}

fn covers(common_name: &str, name: &ServerName<'_>) -> bool {
    match name {
        ServerName::IpAddress(address) => common_name.parse() == Ok(IpAddr::from(*address)),
        ServerName::DnsName(host) => {
            let host = host.as_ref().trim_end_matches('.');
            match (common_name.strip_prefix("*."), host.split_once('.')) {
                // A wildcard stands for one label.
                (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
                _ => common_name.eq_ignore_ascii_case(host),
            }
        }
        _ => false,
    }
}

fn unix_time(time: ASN1Time) -> UnixTime {
    UnixTime::since_unix_epoch(Duration::from_secs(time.timestamp().try_into().unwrap_or(0)))
}
