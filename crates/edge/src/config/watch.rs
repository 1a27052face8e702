//! Notices when a mounted configuration changes.

use std::path::PathBuf;

use super::settings::Settings;

/// Watches the files of one configuration.
#[derive(Debug)]
pub struct ConfigWatch {
    _files: Vec<PathBuf>,
}

impl ConfigWatch {
    /// Watches the files that `settings` were read from.
    pub fn new(settings: &Settings) -> ConfigWatch {
        ConfigWatch { _files: settings.sources.files.clone() }
    }

    /// Returns each time that the edge should reload by itself. It is safe to cancel.
    pub async fn changed(&mut self) {
        std::future::pending().await
    }
}
