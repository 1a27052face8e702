//! The folder that keeps an ACME account and its certificates. `spec/acme.md` has the format.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use instant_acme::AccountCredentials;

use super::Certificate;
use crate::state_file;

const FORMAT: &str = "v1";
const ACCOUNT_FILE: &str = "account.json";

/// One authority's part of the folder.
#[derive(Debug)]
pub(super) struct Vault(PathBuf);

impl Vault {
    /// Without a folder that can be written, each start would spend the authority's rate limit.
    pub(super) fn open(dir: &Path, directory_url: &str) -> io::Result<Vault> {
        let address = directory_url.trim_start_matches("https://");
        let name = address.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let path = dir.join(FORMAT).join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        rustix::fs::access(&path, rustix::fs::Access::WRITE_OK)?;
        Ok(Vault(path))
    }

    pub(super) fn account(&self) -> Option<AccountCredentials> {
        serde_json::from_slice(&fs::read(self.0.join(ACCOUNT_FILE)).ok()?).ok()
    }

    pub(super) fn keep_account(&self, account: &AccountCredentials) -> io::Result<()> {
        self.write(ACCOUNT_FILE, &serde_json::to_vec(account)?)
    }

    pub(super) fn forget_account(&self) {
        let _ = fs::remove_file(self.0.join(ACCOUNT_FILE));
    }

    /// One that is damaged is as good as none: it is ordered again.
    pub(super) fn certificate(&self, host: &str) -> Option<Certificate> {
        let path = Some(self.0.join(format!("{host}.pem"))).filter(|path| path.exists())?;
        Certificate::read(&path, &path).inspect_err(|why| tracing::warn!("{why}")).ok()
    }

    /// `pem` has the key and the chain, so that the two can never be of different orders.
    pub(super) fn keep_certificate(&self, host: &str, pem: &str) -> io::Result<()> {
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
        let vault = Vault(fixture.join("v1/localhost-39005-dir"));

        assert!(vault.account().is_some());
        assert!(vault.certificate("localhost").is_some_and(|found| found.covers("localhost")));
    }
}
