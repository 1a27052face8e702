//! Opens the cache, with its disk tier if it can have one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Cache, Clock, DiskSettings, Folder, FolderError, Now, Transcoder};

use crate::cache_folders;
use crate::config::cache::{CacheDir, CacheSettings};
use crate::error::StartError;

/// How long to wait for a folder's lock, which an edge that was just killed may still hold.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
/// The same if the lock's holder must be an edge that is draining its connections.
pub(crate) const DRAINING_LOCK_TIMEOUT: Duration = Duration::from_secs(15);

/// Where a running edge's disk tier is.
#[derive(Clone, Debug)]
pub struct DiskTier {
    /// Its folder.
    pub dir: PathBuf,
    /// The limit on the size of that folder.
    pub bytes_max: u64,
}

/// When the disk tier is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenDisk {
    Now,
    /// Once the process that is being taken over has released it.
    Later,
}

pub(crate) fn open(
    settings: &CacheSettings,
    clock: &Clock,
    transcoder: Transcoder,
    when: OpenDisk,
) -> Result<(Arc<Cache>, Option<DiskTier>), StartError> {
    let Some(folder) = open_folder(settings, when)? else {
        return Ok((Cache::new(settings.limits, transcoder), None));
    };
    cache_folders::apply_pending_mark(settings, &folder)?;
    let bytes_max = settings.disk_bytes;
    let clock = clock.clone();
    let tier = DiskTier { dir: folder.path().to_owned(), bytes_max };
    let now = Now(Box::new(move || clock.now()));
    let disk = DiskSettings { folder, bytes_max, write_budget: settings.write_budget, now };
    let cache = match when {
        OpenDisk::Now => Cache::with_disk(settings.limits, transcoder, disk)?,
        OpenDisk::Later => Cache::with_unopened_disk(settings.limits, transcoder, disk)?,
    };
    Ok((cache, Some(tier)))
}

/// `None` if the cache is to use memory alone. A configured folder must work, but the default one
/// need not.
fn open_folder(settings: &CacheSettings, when: OpenDisk) -> Result<Option<Folder>, FolderError> {
    if settings.disk_bytes == 0 {
        return Ok(None);
    }
    let open = |dir: &Path, timeout| match when {
        OpenDisk::Now => Folder::lock(dir, timeout),
        OpenDisk::Later => Folder::open_unlocked(dir),
    };
    let why = match (&settings.dir, settings.folder()) {
        (CacheDir::Configured(dir), _) => return open(dir, LOCK_TIMEOUT).map(Some),
        (&CacheDir::Default { has_fixed_port, .. }, Some(dir)) => {
            // We have bound the port, so the edge that holds the folder is stopping. If we went on
            // without the folder, it would keep the responses that we purge.
            let timeout = if has_fixed_port { DRAINING_LOCK_TIMEOUT } else { LOCK_TIMEOUT };
            match open(&dir, timeout) {
                Ok(folder) => return Ok(Some(folder)),
                Err(error @ FolderError::InUse(_)) if has_fixed_port => return Err(error),
                Err(error) => error.to_string(),
            }
        }
        (CacheDir::Default { .. }, None) => {
            "this user has no cache folder; name one with --cache-dir".into()
        }
    };
    tracing::warn!("{why}; going on with memory alone");
    Ok(None)
}
