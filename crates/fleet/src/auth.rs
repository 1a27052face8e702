//! Credentials and TLS for the connection to NATS.
//!
//! The files are read for each connection, so a secret can be replaced without a restart.

use std::path::{Path, PathBuf};

use async_nats::ConnectOptions;
use forestall_setup::{decode_text, read_certificates, read_private_key};
use forestall_tls::{ClientBuilder, ClientError};
use rustls::ClientConfig;

/// How the edge and NATS authenticate each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Auth {
    /// How the edge logs in, if NATS requires that.
    pub credentials: Option<Credentials>,
    /// A CA file for NATS's certificate. Without one, the system's roots are trusted.
    pub ca: Option<PathBuf>,
    /// A client certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The credentials that NATS accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credentials {
    /// A `.creds` file, or a user's NKey seed alone.
    Keys(PathBuf),
    /// A file that holds a token.
    Token(PathBuf),
    /// A user's name, and a file that holds the password.
    Password(String, PathBuf),
}

impl Auth {
    /// Checks that the files can be read and used.
    pub fn validate(&self) -> Result<(), String> {
        self.options().map(drop)
    }

    pub(crate) fn options(&self) -> Result<ConnectOptions, String> {
        let options = match &self.credentials {
            None => ConnectOptions::new(),
            Some(Credentials::Keys(path)) => with_keys(path)?,
            Some(Credentials::Token(path)) => ConnectOptions::with_token(read_secret(path)?),
            Some(Credentials::Password(user, path)) => {
                ConnectOptions::with_user_and_password(user.clone(), read_secret(path)?)
            }
        };
        if self.ca.is_none() && self.identity.is_none() {
            return Ok(options);
        }
        Ok(options.tls_client_config(self.tls()?).require_tls(true))
    }

    fn tls(&self) -> Result<ClientConfig, String> {
        let ca = self.ca.as_deref().map(read_certificates).transpose()?;
        let mut builder = ClientBuilder::new(ca);
        if let Some((certificate, key)) = &self.identity {
            builder = builder.identity(read_certificates(certificate)?, read_private_key(key)?);
        }
        builder.build().map_err(|error| match (&error, &self.identity) {
            (ClientError::Identity(_), Some((certificate, key))) => {
                format!("{} is not the key of {}: {error}", key.display(), certificate.display())
            }
            _ => format!("{error}, or set `ca` under [fleet]"),
        })
    }
}

fn with_keys(path: &Path) -> Result<ConnectOptions, String> {
    const SEED_LENGTH: usize = 58;
    let text = read_trimmed(path)?;
    if text.starts_with("SU") && text.len() == SEED_LENGTH {
        return Ok(ConnectOptions::with_nkey(text));
    }
    ConnectOptions::with_credentials(&(text + "\n")).map_err(|_| {
        format!("{} is neither a NATS .creds file nor a user's NKey seed", path.display())
    })
}

fn read_secret(path: &Path) -> Result<String, String> {
    let text = read_trimmed(path)?;
    if text.is_empty() || text.contains('\n') {
        return Err(format!("{} must hold the secret alone, on one line", path.display()));
    }
    Ok(text)
}

/// Reads a file, and trims the white space around each line.
fn read_trimmed(path: &Path) -> Result<String, String> {
    let text = decode_text(path).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(text.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n"))
}
