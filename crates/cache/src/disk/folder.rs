//! The folder that the operator names. It is locked, and nothing in it that is not ours is touched.
//!
//! Each tier has its own folder inside it, so a discarded tier can never overwrite the next.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{Access, StatVfs, access, fstatvfs};

use super::fsync::sync_dir;
use super::state::State;

const TIER_PREFIX: &str = "forestall-";
/// Backup programs skip a folder with this file: <https://bford.info/cachedir/>.
const TAG_FILE: &str = "CACHEDIR.TAG";
const TAG_TEXT: &str =
    "Signature: 8a477f597d28d172789f06886806bc55\n# Forestall's cache. It is safe to delete.\n";
/// What file systems and file browsers leave in any folder.
const HARMLESS: [&str; 5] = [TAG_FILE, "lost+found", ".DS_Store", ".gitkeep", ".gitignore"];

const LOCK_PAUSE: Duration = Duration::from_millis(20);

/// A cache folder that this process alone may use.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    handle: Mutex<File>,
}

/// Why a folder cannot hold the disk tier.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum FolderError {
    #[error(
        "the cache folder {} is in use by another edge; stop that one, or choose another folder \
         with --cache-dir", .0.display()
    )]
    InUse(PathBuf),
    #[error(
        "the cache folder {} holds {name:?}, which is not Forestall's; choose an empty or a new \
         folder with --cache-dir", path.display()
    )]
    Foreign { path: PathBuf, name: String },
    #[error(
        "cannot write to the cache folder {}: {error}; fix that, choose another with \
         --cache-dir, or pass --disk 0", path.display()
    )]
    Unusable { path: PathBuf, error: io::Error },
    #[error("cannot start the disk tier's threads: {0}; raise the system's limits")]
    Threads(io::Error),
}

/// What [`Folder::mark_missed_purges`] does with a folder that an edge has locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfInUse {
    /// Leave it alone: that edge applies its own purges.
    Skip,
    /// It is marked all the same.
    Mark,
}

impl Folder {
    /// Makes sure that the next edge to open the folder at `path` discards what it holds.
    pub fn mark_missed_purges(path: &Path, if_in_use: IfInUse) -> io::Result<()> {
        // The lock keeps an edge from opening the tier meanwhile.
        let handle = File::open(path)?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) if if_in_use == IfInUse::Skip => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) | Err(TryLockError::WouldBlock) => {}
        }
        let folder = Folder { path: path.to_owned(), handle: Mutex::new(handle) };
        folder.tiers()?.iter().try_for_each(|dir| State::mark_missed_purges(dir))
    }

    /// Creates the folder if it is missing, and locks it. Waits up to `timeout` for an edge that is
    /// stopping, or was just killed, to unlock it.
    pub fn lock(path: &Path, timeout: Duration) -> Result<Folder, FolderError> {
        let folder = Folder::open_unlocked(path)?;
        folder.acquire(timeout)?;
        Ok(folder)
    }

    /// Creates the folder if it is missing, and checks it. It is locked when its tier is opened.
    pub fn open_unlocked(path: &Path) -> Result<Folder, FolderError> {
        let unusable = |error| FolderError::Unusable { path: path.to_owned(), error };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        access(path, Access::WRITE_OK).map_err(|errno| unusable(errno.into()))?;
        let folder = Folder {
            path: std::path::absolute(path).map_err(unusable)?,
            handle: Mutex::new(File::open(path).map_err(unusable)?),
        };
        let names = folder.names().map_err(unusable)?;
        if let Some(name) = names.iter().find(|n| !is_tier(n) && !HARMLESS.contains(&n.as_str())) {
            return Err(FolderError::Foreign { path: path.to_owned(), name: name.clone() });
        }
        if !names.iter().any(|name| name == TAG_FILE) {
            // On a full disk we do without.
            let _ = fs::write(path.join(TAG_FILE), TAG_TEXT);
        }
        Ok(folder)
    }

    /// Locks it, unless we have the lock already.
    pub(super) fn acquire(&self, timeout: Duration) -> Result<(), FolderError> {
        let began = Instant::now();
        loop {
            let locked = self.handle.lock().try_lock();
            match locked {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) if began.elapsed() < timeout => sleep(LOCK_PAUSE),
                Err(TryLockError::WouldBlock) => return Err(FolderError::InUse(self.path.clone())),
                Err(TryLockError::Error(error)) => {
                    return Err(FolderError::Unusable { path: self.path.clone(), error });
                }
            }
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tiers in it: one, unless a start or a discard was cut short.
    pub(super) fn tiers(&self) -> io::Result<Vec<PathBuf>> {
        if !self.is_ours()? {
            return Ok(Vec::new());
        }
        Ok(self.names()?.iter().filter(|name| is_tier(name)).map(|n| self.path.join(n)).collect())
    }

    /// Creates and locks it again, if somebody has cleared the cache by deleting it.
    pub(super) fn relock(&self) -> io::Result<()> {
        if !self.is_ours()? {
            let again = Folder::lock(&self.path, Duration::ZERO).map_err(io::Error::other)?;
            *self.handle.lock() = again.handle.into_inner();
        }
        Ok(())
    }

    pub(super) fn create_tier(&self, id: u64) -> io::Result<PathBuf> {
        let dir = self.path.join(format!("{TIER_PREFIX}{id:016x}"));
        DirBuilder::new().mode(0o700).create(&dir)?;
        sync_dir(&self.path)?;
        Ok(dir)
    }

    /// The free space on the file system, if it reports that.
    pub(super) fn free_bytes(&self) -> Option<u64> {
        let stats = self.file_system_stats()?;
        Some(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// The size of the file system.
    pub(super) fn size_bytes(&self) -> u64 {
        self.file_system_stats()
            .map_or(u64::MAX, |stats| stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    /// `None` if the file system reports no size.
    fn file_system_stats(&self) -> Option<StatVfs> {
        let stats = fstatvfs(&*self.handle.lock()).ok()?;
        if stats.f_blocks > 0 { Some(stats) } else { None }
    }

    pub(super) fn unlock(&self) {
        let _ = self.handle.lock().unlock();
    }

    /// Whether its path still leads to the folder that we locked.
    fn is_ours(&self) -> io::Result<bool> {
        let ours = self.handle.lock().metadata()?;
        match fs::metadata(&self.path) {
            Ok(there) => Ok((there.dev(), there.ino()) == (ours.dev(), ours.ino())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut names =
            fs::read_dir(&self.path)?.map(|e| e.map(name)).collect::<Result<Vec<_>, _>>()?;
        names.sort();
        Ok(names)
    }
}

fn is_tier(name: &str) -> bool {
    let id = name.strip_prefix(TIER_PREFIX).unwrap_or_default();
    id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
