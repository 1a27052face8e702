//! Opens the cache, with its disk tier if it can have one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Cache, DiskSettings, Folder, FolderError, Now, Recoder};

use crate::cache_folders;
use crate::config::cache::{CacheDir, CacheSettings};
use crate::{Clock, StartError};

const KILLED_EDGE_PATIENCE: Duration = Duration::from_millis(500);
const STOPPING_EDGE_PATIENCE: Duration = Duration::from_secs(15);

/// Where a running edge's disk tier is.
#[derive(Clone, Debug)]
pub struct DiskTier {
    /// Its folder.
    pub dir: PathBuf,
    /// The cap on everything in that.
    pub bytes_max: u64,
}

pub(crate) fn open(
    settings: &CacheSettings,
    clock: &Clock,
    recoder: Recoder,
) -> Result<(Arc<Cache>, Option<DiskTier>), StartError> {
    let Some(folder) = claim(settings)? else {
        return Ok((Cache::new(settings.limits, recoder), None));
    };
    cache_folders::catch_up(settings, &folder)?;
    let (bytes_max, clock) = (settings.disk_bytes, clock.clone());
    let tier = DiskTier { dir: folder.path().to_owned(), bytes_max };
    let now = Now(Box::new(move || clock.now()));
    let disk = DiskSettings { folder, bytes_max, write_budget: settings.write_budget, now };
    Ok((Cache::with_disk(settings.limits, recoder, disk).map_err(StartError::Thread)?, Some(tier)))
}

/// A folder that the operator chose must work. Without the usual one, memory will do.
fn claim(settings: &CacheSettings) -> Result<Option<Folder>, FolderError> {
    let why = match (&settings.dir, settings.folder()) {
        _ if settings.disk_bytes == 0 => return Ok(None),
        (CacheDir::Chosen(dir), _) => return Folder::claim(dir, KILLED_EDGE_PATIENCE).map(Some),
        (&CacheDir::Usual { has_own_port, .. }, Some(usual)) => {
            // We have the port, so whoever has the folder is stopping. Going on without it would
            // leave it with what we purge.
            let patience = if has_own_port { STOPPING_EDGE_PATIENCE } else { KILLED_EDGE_PATIENCE };
            match Folder::claim(&usual, patience) {
                Ok(folder) => return Ok(Some(folder)),
                Err(error @ FolderError::InUse(_)) if has_own_port => return Err(error),
                Err(error) => error.to_string(),
            }
        }
        (CacheDir::Usual { .. }, None) => {
            "this user has no cache folder; name one with --cache-dir".into()
        }
    };
    tracing::warn!("{why}; going on with memory alone");
    Ok(None)
}
