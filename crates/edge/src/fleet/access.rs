//! How an edge proves itself to NATS, and NATS to it.
//!
//! The files are read for each connection, so a secret can be replaced without a restart.

use std::path::{Path, PathBuf};

use async_nats::ConnectOptions;
use forestall_setup::{decode_text, read_certificates};
use forestall_tls::Trust;
use rustls::ClientConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) login: Option<Login>,
    pub(crate) ca: Option<PathBuf>,
    /// A client certificate, and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Login {
    /// A `.creds` file, or a user's NKey seed alone.
    Keys(PathBuf),
    Token(PathBuf),
    Password(String, PathBuf),
}

impl Access {
    pub(crate) fn options(&self) -> Result<ConnectOptions, String> {
        let options = match &self.login {
            None => ConnectOptions::new(),
            Some(Login::Keys(path)) => with_keys(path)?,
            Some(Login::Token(path)) => ConnectOptions::with_token(secret(path)?),
            Some(Login::Password(user, path)) => {
                ConnectOptions::with_user_and_password(user.clone(), secret(path)?)
            }
        };
        if self.ca.is_none() && self.identity.is_none() {
            return Ok(options);
        }
        Ok(options.tls_client_config(self.tls()?).require_tls(true))
    }

    fn tls(&self) -> Result<ClientConfig, String> {
        let ca = self.ca.as_deref().map(read_certificates).transpose()?;
        let builder = Trust::new(ca).into_builder();
        let Some((certificate, path)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(lines(path)?.as_bytes())
            .map_err(|_| format!("{} holds no private key; name a PEM file", path.display()))?;
        builder.with_client_auth_cert(read_certificates(certificate)?, key).map_err(|error| {
            format!("{} is not the key of {}: {error}", path.display(), certificate.display())
        })
    }
}

fn with_keys(path: &Path) -> Result<ConnectOptions, String> {
    const SEED_LETTERS: usize = 58;
    let text = lines(path)?;
    if text.starts_with("SU") && text.len() == SEED_LETTERS {
        return Ok(ConnectOptions::with_nkey(text));
    }
    ConnectOptions::with_credentials(&(text + "\n")).map_err(|_| {
        format!("{} is neither a NATS .creds file nor a user's NKey seed", path.display())
    })
}

fn secret(path: &Path) -> Result<String, String> {
    let text = Some(lines(path)?).filter(|text| !text.is_empty() && !text.contains('\n'));
    text.ok_or_else(|| format!("{} must hold the secret alone, on one line", path.display()))
}

/// A file's lines, without the space around them.
fn lines(path: &Path) -> Result<String, String> {
    let text = decode_text(path).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(text.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n"))
}
