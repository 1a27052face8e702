//! The edge's own ACME folder. `spec/acme.md` has the format.
//!
//! Without a shared store, the folder is the store. So two processes that overlap during an upgrade
//! work together as two edges of a fleet do.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forestall_setup::state_file;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{AcmeStore, StoreFuture};

/// Locked for the time of each write.
const WRITE_LOCK: &str = "write.lock";

#[derive(Clone, Debug)]
pub(super) struct AcmeFolder {
    root: PathBuf,
    /// What could not be written, by key. A full disk must not keep a certificate from renewing.
    unsaved: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl AcmeFolder {
    /// Fails if the folder is not writable. Otherwise every start would order new certificates, and
    /// use up the authority's rate limit.
    pub(super) fn open(root: &Path, prefix: &str) -> io::Result<AcmeFolder> {
        let path = root.join(prefix);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        rustix::fs::access(&path, rustix::fs::Access::WRITE_OK)?;
        Ok(AcmeFolder { root: root.to_owned(), unsaved: Arc::default() })
    }

    /// A file that cannot be read counts as missing, so it is made again.
    pub(super) fn read_blocking(&self, key: &str) -> Option<Vec<u8>> {
        let unsaved = self.unsaved.lock().get(key).cloned();
        unsaved.or_else(|| fs::read(self.root.join(key)).ok())
    }

    fn swap_blocking(&self, key: &str, old: Option<&[u8]>, new: Vec<u8>) -> bool {
        let path = self.root.join(key);
        // Without the lock, the worst case is that two processes both order.
        let _lock = lock(&path.with_file_name(WRITE_LOCK));
        if self.read_blocking(key).as_deref() != old {
            return false;
        }
        match state_file::replace(&path, |file| file.write_all(&new)) {
            Ok(_) => drop(self.unsaved.lock().remove(key)),
            Err(error) => {
                if self.unsaved.lock().insert(key.to_owned(), new).is_none() {
                    tracing::error!("cannot write {}: {error}; a restart loses it", path.display());
                }
            }
        }
        true
    }
}

impl AcmeStore for AcmeFolder {
    fn identity(&self) -> String {
        self.root.display().to_string()
    }

    fn read<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        let folder = self.clone();
        let key = key.to_owned();
        blocking(move || folder.read_blocking(&key))
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        old: Option<&'a [u8]>,
        new: &'a [u8],
    ) -> StoreFuture<'a, bool> {
        let folder = self.clone();
        let key = key.to_owned();
        let old = old.map(Vec::from);
        let new = new.to_vec();
        blocking(move || folder.swap_blocking(&key, old.as_deref(), new))
    }
}

fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> StoreFuture<'static, T> {
    Box::pin(async { spawn_blocking(work).await.map_err(|error| error.to_string()) })
}

fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    file.lock()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use instant_acme::AccountCredentials;

    use super::*;
    use crate::server::Certificate;

    #[test]
    fn format_1_opens() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/acme");
        let folder = AcmeFolder { root, unsaved: Arc::default() };
        let read = |name| folder.read_blocking(&format!("v1/localhost-39005-dir/{name}"));

        let account = read("account.json").expect("the account");
        assert!(serde_json::from_slice::<AccountCredentials>(&account).is_ok());
        let pem = read("localhost.pem").expect("the certificate");
        assert!(Certificate::from_pem(&pem).is_ok_and(|found| found.covers("localhost")));
    }

    #[test]
    fn of_many_writers_that_read_the_same_bytes_one_wins() {
        let root = tempfile::tempdir().expect("a folder");
        let write = |number: u8| {
            let folder = AcmeFolder::open(root.path(), "v1").expect("it opens");
            folder.swap_blocking("v1/object", None, vec![number])
        };

        let wins = std::thread::scope(|scope| {
            let writers = Vec::from_iter((0..8).map(|number| scope.spawn(move || write(number))));
            writers.into_iter().map(|it| u8::from(it.join().expect("it ends"))).sum::<u8>()
        });

        assert_eq!(wins, 1);
    }

    #[test]
    fn what_cannot_be_written_is_kept_in_memory() {
        let root = tempfile::tempdir().expect("a folder");
        let folder = AcmeFolder::open(root.path(), "v1").expect("it opens");
        fs::write(root.path().join("file"), "").expect("a file in place of a folder");

        assert!(folder.swap_blocking("file/object", None, vec![1]));

        assert_eq!(folder.read_blocking("file/object"), Some(vec![1]));
        assert!(!folder.swap_blocking("file/object", None, vec![2]));
    }
}
