//! Notices when a mounted ConfigMap or Secret changes.
//!
//! A change to an ordinary file never starts a reload, since the file may be half saved.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use forestall_setup::config::{Options, Texts};

use super::mounts::{Mounts, OrdinaryFiles, Version};
use super::settings::Settings;
use super::sources::{read_document, read_options};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Watches the volumes that hold one configuration's files, and the files that those name.
#[derive(Debug)]
pub struct ConfigWatch {
    main_file: PathBuf,
    /// With the versions that were last read or reported.
    mounts: Mounts,
    last_polled: BTreeMap<PathBuf, Version>,
    ordinary_files: OrdinaryFiles,
}

impl ConfigWatch {
    /// Watches the files that `settings` were read from.
    pub fn new(settings: &Settings) -> ConfigWatch {
        let sources = &settings.sources;
        ConfigWatch {
            main_file: sources.files.first().cloned().unwrap_or_default(),
            mounts: sources.mounts.clone(),
            last_polled: sources.mounts.versions.clone(),
            ordinary_files: sources.ordinary_files.clone(),
        }
    }

    /// Returns each time that the edge should reload by itself. It is safe to cancel.
    pub async fn changed(&mut self) {
        // A pipe cannot be read again.
        if self.mounts.is_empty() || self.main_file.metadata().is_ok_and(|it| !it.is_file()) {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.poll() {
                return;
            }
        }
    }

    /// Looks once. A change is reported when two polls in a row agree on it, so that the kubelet
    /// has finished.
    pub fn poll(&mut self) -> bool {
        let versions = self.mounts.current_versions();
        if versions != self.last_polled {
            self.last_polled = versions;
            return false;
        }
        if versions == self.mounts.versions {
            return false;
        }
        self.mounts.versions = versions;
        if let Some(path) = self.ordinary_files.edited() {
            tracing::warn!(
                "a mounted volume has changed, but so has {}, which may be half saved; run \
                 `forestall reload` to take up both",
                path.display()
            );
            return false;
        }
        self.add_new_mounts();
        true
    }

    /// The reload may fail because a volume that is newly named has not been updated yet. This
    /// watch then goes on, and must notice that volume too.
    fn add_new_mounts(&mut self) {
        let mounts = RefCell::new(&mut self.mounts);
        let on_path = |path: &Path| mounts.borrow_mut().add_around(path);
        let options = Options { on_path: &on_path, ..read_options() };
        // The reload reports any error.
        drop(read_document(&self.main_file, &Texts::default(), options));
    }
}
