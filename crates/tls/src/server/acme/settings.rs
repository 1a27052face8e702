//! ACME's settings. The edge reads them from its `[tls.acme]` table.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use instant_acme::{ExternalAccountKey, LetsEncrypt};

use super::AcmeStore;

/// The URL of Let's Encrypt's production directory.
pub const LETS_ENCRYPT: &str = LetsEncrypt::Production.url();

/// Which certificates to order, from whom, and where to store them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcmeSettings {
    /// One certificate is ordered for each.
    pub hosts: Vec<String>,
    /// The account's contact address.
    pub email: Option<String>,
    /// Binds a new account to one that the operator has with the authority.
    pub external_account: Option<ExternalAccount>,
    /// How control of a host is proved.
    pub challenge: Challenge,
    /// The URL of the authority's directory.
    pub directory: String,
    /// A CA file for the authority's own HTTPS. Without one, the system's roots are trusted.
    pub directory_ca: Option<PathBuf>,
    /// The folder for the account and the certificates.
    pub dir: PathBuf,
    /// Where they are shared with other edges. The folder then holds copies.
    pub store: Option<Arc<dyn AcmeStore>>,
}

/// How the server proves that it controls a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Challenge {
    /// `tls-alpn-01` (RFC 8737).
    TlsAlpn01,
    /// `http-01` (RFC 8555 §8.3).
    Http01,
}

/// The credentials for an external account binding (RFC 8555 §7.3.4).
#[derive(Clone, PartialEq, Eq)]
pub struct ExternalAccount {
    key_id: String,
    hmac_key: Vec<u8>,
}

impl AcmeSettings {
    /// The authority's subfolder, in the folder and in the store.
    pub(super) fn prefix(&self) -> String {
        let address = self.directory.trim_start_matches("https://");
        format!("v1/{}", address.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"))
    }
}

impl Challenge {
    /// The port that the authority connects to.
    pub(super) fn port(self) -> u16 {
        match self {
            Challenge::TlsAlpn01 => 443,
            Challenge::Http01 => 80,
        }
    }
}

impl ExternalAccount {
    /// `None` unless `hmac_key` is Base64. Authorities use both alphabets, with or without padding.
    pub fn new(key_id: &str, hmac_key: &str) -> Option<ExternalAccount> {
        let url_safe = hmac_key.trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
        let hmac_key = BASE64_URL_SAFE_NO_PAD.decode(url_safe).ok()?;
        if hmac_key.is_empty() {
            return None;
        }
        Some(ExternalAccount { key_id: key_id.to_owned(), hmac_key })
    }

    pub(super) fn key(&self) -> ExternalAccountKey {
        ExternalAccountKey::new(self.key_id.clone(), &self.hmac_key)
    }
}

impl fmt::Debug for ExternalAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalAccount").field("key_id", &self.key_id).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bindings_key_is_read_in_either_alphabet_and_is_never_printed() {
        let account = ExternalAccount::new("id", "-_8").expect("it is Base64url");

        assert_eq!(account.hmac_key, [0xfb, 0xff]);
        assert_eq!(ExternalAccount::new("id", " +/8=\r\n"), Some(account.clone()));
        assert_eq!(format!("{account:?}"), r#"ExternalAccount { key_id: "id", .. }"#);
        for wrong in ["", "==", "two words", "k\u{e9}y"] {
            assert_eq!(ExternalAccount::new("id", wrong), None, "{wrong}");
        }
    }
}
