//! Certificates in the operator's files, read again when those change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{CertStore, Certificate};

/// Polling follows symlinks, so it sees certbot and Kubernetes swap them. A file watch would not.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Inode, size and ctime, one of which changes when a file is rewritten or replaced.
type FileVersion = Option<(u64, u64, i64, i64)>;

/// A certificate, and the files that it was read from.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    chain: PathBuf,
    key: PathBuf,
    /// The files' versions just before they were last read.
    versions: [FileVersion; 2],
    pub(super) certificate: Certificate,
}

impl CertificateFiles {
    /// Reads the chain and the key from PEM files. Both may be in the same file.
    pub fn read(chain: PathBuf, key: PathBuf) -> Result<CertificateFiles, String> {
        let versions = [file_version(&chain), file_version(&key)];
        Ok(CertificateFiles { certificate: Certificate::read(&chain, &key)?, versions, chain, key })
    }

    /// Whether the certificate is valid for `host`, which must be in lower case.
    pub fn covers(&self, host: &str) -> bool {
        self.certificate.covers(host)
    }

    /// Reloads the files if they changed, and returns whether that gave a new certificate. If they
    /// are half written, the old one stays in use.
    fn refresh(&mut self) -> bool {
        let versions = [file_version(&self.chain), file_version(&self.key)];
        if std::mem::replace(&mut self.versions, versions) == versions {
            return false;
        }
        match Certificate::read(&self.chain, &self.key) {
            Ok(new) => {
                tracing::info!("read the certificate for {} again", new.name());
                self.certificate = new;
                true
            }
            Err(why) => {
                tracing::warn!("{why}; the previous certificate stays in use");
                false
            }
        }
    }
}

/// Polls the files and updates `certificates` when they change. Runs until it is dropped.
pub async fn watch_files(mut all: Vec<CertificateFiles>, certificates: Arc<CertStore>) {
    certificates.set_files(&all);
    while !all.is_empty() {
        sleep(POLL_INTERVAL).await;
        let poll = spawn_blocking(move || {
            let mut has_changed = false;
            for files in &mut all {
                has_changed |= files.refresh();
            }
            (has_changed, all)
        });
        let Ok((has_changed, refreshed)) = poll.await else { return };
        all = refreshed;
        if has_changed {
            certificates.set_files(&all);
        }
    }
}

fn file_version(path: &Path) -> FileVersion {
    let metadata = path.metadata().ok()?;
    Some((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}
