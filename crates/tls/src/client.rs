//! Builds the rustls configuration of a TLS client.

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Check, Trust};

/// Builds a [`ClientConfig`] from trusted certificates, a client certificate and ALPN protocols.
#[derive(Debug)]
pub struct ClientBuilder {
    trust: Trust,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    alpn: Vec<Vec<u8>>,
}

/// Why a client's configuration could not be built. The caller adds which setting to change.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// No server could ever be verified.
    #[error("no trusted certificate was found; install the system's ca-certificates")]
    NoTrustedCertificate,
    /// The client's key is unusable, or does not match its certificate.
    #[error(transparent)]
    Identity(rustls::Error),
}

impl ClientBuilder {
    /// Trusts the certificates of a CA file, or the system's roots if there is none.
    pub fn new(ca: Option<Vec<CertificateDer<'static>>>) -> ClientBuilder {
        ClientBuilder { trust: Trust::new(ca), identity: None, alpn: Vec::new() }
    }

    /// Sets how much of the server's certificate is verified. The default is all of it.
    #[must_use]
    pub fn check(self, check: Check) -> ClientBuilder {
        ClientBuilder { trust: self.trust.checking(check), ..self }
    }

    /// Presents this client certificate to servers that ask for one.
    #[must_use]
    pub fn identity(
        self,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> ClientBuilder {
        ClientBuilder { identity: Some((chain, key)), ..self }
    }

    /// Offers these protocols by ALPN, most preferred first. The default is none.
    #[must_use]
    pub fn alpn(self, protocols: &[&[u8]]) -> ClientBuilder {
        ClientBuilder { alpn: protocols.iter().map(|name| name.to_vec()).collect(), ..self }
    }

    /// Builds the configuration.
    pub fn build(self) -> Result<ClientConfig, ClientError> {
        if self.trust.count() == 0 && self.trust.check != Check::Nothing {
            return Err(ClientError::NoTrustedCertificate);
        }
        let builder = self.trust.into_builder();
        let mut config = match self.identity {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain, key).map_err(ClientError::Identity)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = self.alpn;
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_trusts_nothing_is_refused_unless_it_verifies_nothing() {
        let builder = || ClientBuilder::new(Some(Vec::new()));

        assert!(matches!(builder().build(), Err(ClientError::NoTrustedCertificate)));
        let config = builder().check(Check::Nothing).alpn(&[b"h2"]).build().expect("it is built");
        assert_eq!(config.alpn_protocols, [b"h2"]);
    }
}
