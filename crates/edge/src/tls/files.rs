//! Certificates in the operator's files, read again when those change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Certificate, Certificates};

/// A look follows links, so it also sees the swaps of certbot and Kubernetes, which a watch misses.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What changes when a file is rewritten or replaced.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Clone, Debug)]
pub(crate) struct CertificateFiles {
    chain: PathBuf,
    key: PathBuf,
    /// As they were before the last reading.
    stamps: [Stamp; 2],
    pub(crate) certificate: Certificate,
}

impl CertificateFiles {
    pub(crate) fn read(chain: PathBuf, key: PathBuf) -> Result<CertificateFiles, String> {
        let stamps = [stamp(&chain), stamp(&key)];
        Ok(CertificateFiles { certificate: Certificate::read(&chain, &key)?, stamps, chain, key })
    }

    /// `true` if it has a new certificate. One that is half written leaves the old in use.
    fn refresh(&mut self) -> bool {
        let stamps = [stamp(&self.chain), stamp(&self.key)];
        if std::mem::replace(&mut self.stamps, stamps) == stamps {
            return false;
        }
        let read = Certificate::read(&self.chain, &self.key);
        match &read {
            Ok(new) => tracing::info!("read the certificate for {} again", new.name()),
            Err(why) => tracing::warn!("{why}; the certificate before it stays in use"),
        }
        read.map(|new| self.certificate = new).is_ok()
    }
}

/// Runs until it is dropped.
pub(crate) async fn watch_files(mut all: Vec<CertificateFiles>, certificates: Arc<Certificates>) {
    certificates.shelve(&all);
    while !all.is_empty() {
        sleep(LOOK_EVERY).await;
        let look = spawn_blocking(move || {
            let changes = all.iter_mut().map(CertificateFiles::refresh).filter(|&is_new| is_new);
            (changes.count(), all)
        });
        let Ok((changes, looked_at)) = look.await else { return };
        all = looked_at;
        if changes > 0 {
            certificates.shelve(&all);
        }
    }
}

fn stamp(path: &Path) -> Stamp {
    let facts = path.metadata().ok()?;
    Some((facts.ino(), facts.len(), facts.ctime(), facts.ctime_nsec()))
}
