//! The folder that keeps an ACME account and its certificates. `spec/acme.md` has the format.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use forestall_setup::state_file;
use instant_acme::AccountCredentials;

use super::Certificate;

const FORMAT: &str = "v1";
const ACCOUNT_FILE: &str = "account.json";

/// The subfolder for one certificate authority.
#[derive(Debug)]
pub(super) struct AcmeStorage(PathBuf);

impl AcmeStorage {
    /// Fails if the folder is not writable. Otherwise every start would order new certificates, and
    /// use up the authority's rate limit.
    pub(super) fn open(dir: &Path, directory_url: &str) -> io::Result<AcmeStorage> {
        let address = directory_url.trim_start_matches("https://");
        let name = address.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let path = dir.join(FORMAT).join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        rustix::fs::access(&path, rustix::fs::Access::WRITE_OK)?;
        Ok(AcmeStorage(path))
    }

    pub(super) fn account(&self) -> Option<AccountCredentials> {
        serde_json::from_slice(&fs::read(self.0.join(ACCOUNT_FILE)).ok()?).ok()
    }

    pub(super) fn save_account(&self, account: &AccountCredentials) -> io::Result<()> {
        self.write(ACCOUNT_FILE, &serde_json::to_vec(account)?)
    }

    pub(super) fn remove_account(&self) {
        let _ = fs::remove_file(self.0.join(ACCOUNT_FILE));
    }

    /// A damaged file counts as missing, so the certificate is ordered again.
    pub(super) fn certificate(&self, host: &str) -> Option<Certificate> {
        let path = self.0.join(format!("{host}.pem"));
        if !path.exists() {
            return None;
        }
        Certificate::read(&path, &path).inspect_err(|why| tracing::warn!("{why}")).ok()
    }

    /// `pem` holds both the key and the chain, so a crash cannot leave a mismatched pair.
    pub(super) fn save_certificate(&self, host: &str, pem: &str) -> io::Result<()> {
        self.write(&format!("{host}.pem"), pem.as_bytes())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        state_file::replace(&self.0.join(name), |file| file.write_all(bytes)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/acme");
        let storage = AcmeStorage(fixture.join("v1/localhost-39005-dir"));

        assert!(storage.account().is_some());
        assert!(storage.certificate("localhost").is_some_and(|found| found.covers("localhost")));
    }
}
