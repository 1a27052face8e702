//! The store's files: their names, their total size, and when they are removed.
//!
//! A table or log lives as long as anything holds its [`File`]: the current view, a scan, a table
//! being built, or a manifest that may have reached the disk. [`Folder::remove_unused`] removes the
//! others, so no failure needs cleaning up of its own, and no reader ever waits for an unlink.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::disk::{Disk, DiskFile};
use crate::stats::{Counter, Counters};
use crate::{Error, Options, Result};

/// A locked folder. Files with names that are not the store's are never touched or counted.
#[derive(Debug)]
pub(crate) struct Folder {
    disk: Arc<dyn Disk>,
    usage: Arc<DiskUsage>,
    files: Mutex<BTreeMap<FileName, Arc<File>>>,
    /// Held during `remove_unused`, so that when a call returns, every file that was unused at its
    /// start is gone.
    removal_lock: Mutex<()>,
    lock: Mutex<Option<Box<dyn Debug + Send + Sync>>>,
}

/// The count of bytes that all of a folder's files share.
#[derive(Debug)]
struct DiskUsage {
    dir: PathBuf,
    /// Raised before a write and lowered after a removal, so never below the truth.
    used: AtomicU64,
    max: AtomicU64,
    counters: Arc<Counters>,
}

impl Folder {
    /// Its open files can still be read. Nothing in it may be changed afterwards.
    pub(crate) fn unlock(&self) {
        self.lock.lock().take();
    }

    pub(crate) fn open(dir: &Path, options: &Options, counters: Arc<Counters>) -> Result<Self> {
        let disk = Arc::clone(&options.disk);
        if !options.read_only {
            disk.create_dir(dir).map_err(|e| Error::io(dir, "make the folder", e))?;
        }
        let lock = disk.lock(dir, options.read_only).map_err(|e| match e.kind() {
            ErrorKind::WouldBlock => Error::Locked { path: dir.to_owned() },
            ErrorKind::NotFound => Error::NoStore { path: dir.to_owned() },
            _ => Error::io(dir, "lock the folder", e),
        })?;
        let max = options.disk_bytes_max.unwrap_or(u64::MAX).into();
        let usage =
            Arc::new(DiskUsage { dir: dir.to_owned(), used: AtomicU64::new(0), max, counters });
        let folder = Self {
            disk,
            usage,
            files: Mutex::default(),
            removal_lock: Mutex::new(()),
            lock: Mutex::new(Some(lock)),
        };

        let names = folder.disk.list(dir).map_err(|e| Error::io(dir, "list the folder", e))?;
        for name in names.iter().filter_map(|name| FileName::parse(name)) {
            let path = folder.path(name);
            let inner = folder.disk.open(&path).map_err(|e| Error::io(&path, "open", e))?;
            let size = inner.size().map_err(|e| Error::io(&path, "open", e))?;
            folder.add(name, inner, size);
        }
        Ok(folder)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.usage.dir
    }

    pub(crate) fn path(&self, name: FileName) -> PathBuf {
        self.dir().join(name.to_string())
    }

    pub(crate) fn set_bytes_max(&self, bytes: u64) {
        self.usage.max.store(bytes, Relaxed);
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.usage.used.load(Relaxed)
    }

    /// Fails unless `bytes` more would fit in so many eighths of the cap.
    pub(crate) fn check_space(&self, bytes: u64, eighths: u64) -> Result<()> {
        let fits = self.used_bytes() + bytes <= self.usage.max.load(Relaxed) / 8 * eighths;
        if fits { Ok(()) } else { Err(self.usage.full()) }
    }

    /// The files' names in order, so logs and tables by rising id.
    pub(crate) fn names(&self) -> Vec<FileName> {
        self.files.lock().keys().copied().collect()
    }

    /// A file that has to exist.
    pub(crate) fn file(&self, name: FileName) -> Result<Arc<File>> {
        let file = self.files.lock().get(&name).cloned();
        file.ok_or_else(|| Error::damaged(&self.path(name), 0, "the file is missing"))
    }

    pub(crate) fn create(&self, name: FileName) -> Result<Arc<File>> {
        let path = self.path(name);
        let inner = self.disk.create(&path).map_err(|e| Error::io(&path, "create", e))?;
        Ok(self.add(name, inner, 0))
    }

    /// Renames the temporary manifest over the manifest.
    pub(crate) fn replace_manifest(&self) -> Result<()> {
        let path = self.path(FileName::Manifest);
        let renamed = self.disk.rename(&self.path(FileName::TempManifest), &path);
        renamed.map_err(|e| Error::io(&path, "replace", e))?;
        let draft = self.files.lock().remove(&FileName::TempManifest).and_then(Arc::into_inner);
        let File { inner, size, .. } = draft.expect("the draft was written and let go");
        let size = size.into_inner();
        self.add(FileName::Manifest, inner, size);
        self.usage.used.fetch_sub(size, Relaxed);
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.disk.sync_dir(self.dir()).map_err(|e| Error::io(self.dir(), "sync the folder", e))
    }

    /// Removes the tables and logs that nothing holds. One that cannot be removed is left for the
    /// next call.
    pub(crate) fn remove_unused(&self) {
        let _removal = self.removal_lock.lock();
        let is_garbage = |name: &FileName, file: &mut Arc<File>| {
            matches!(name, FileName::Log(_) | FileName::Table(_)) && Arc::strong_count(file) == 1
        };
        let garbage: Vec<_> = self.files.lock().extract_if(.., is_garbage).collect();
        for (name, file) in garbage {
            if self.disk.remove(&file.path).is_err_and(|e| e.kind() != ErrorKind::NotFound) {
                self.files.lock().insert(name, file);
            } else {
                let size = file.size();
                drop(file);
                self.usage.used.fetch_sub(size, Relaxed);
            }
        }
    }

    fn add(&self, name: FileName, inner: Box<dyn DiskFile>, size: u64) -> Arc<File> {
        let usage = Arc::clone(&self.usage);
        usage.used.fetch_add(size, Relaxed);
        let file = Arc::new(File { inner, path: self.path(name), size: size.into(), usage });
        let replaced = self.files.lock().insert(name, Arc::clone(&file));
        self.usage.used.fetch_sub(replaced.map_or(0, |old| old.size()), Relaxed);
        file
    }
}

impl DiskUsage {
    fn full(&self) -> Error {
        Error::Full { path: self.dir.clone(), disk_bytes_max: self.max.load(Relaxed) }
    }
}

/// An open file whose errors carry its name.
#[derive(Debug)]
pub(crate) struct File {
    inner: Box<dyn DiskFile>,
    path: PathBuf,
    size: AtomicU64,
    usage: Arc<DiskUsage>,
}

impl File {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The length. After a failed append, the most that it can be.
    pub(crate) fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub(crate) fn append(&self, bytes: &[u8]) -> Result<()> {
        let usage = &self.usage;
        let count = bytes.len() as u64;
        let grow =
            |used: u64| used.checked_add(count).filter(|&total| total <= usage.max.load(Relaxed));
        usage.used.fetch_update(Relaxed, Relaxed, grow).map_err(|_| usage.full())?;
        self.size.fetch_add(count, Relaxed);
        usage.counters.add(Counter::WrittenBytes, count);
        self.inner.append(bytes).map_err(|e| Error::io(&self.path, "write", e))
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.inner.read_at(buffer, offset).map_err(|e| match e.kind() {
            ErrorKind::UnexpectedEof => self.damaged(offset, "the file is cut short"),
            _ => Error::io(&self.path, "read", e),
        })
    }

    pub(crate) fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.inner.try_read_at(buffer, offset)
    }

    pub(crate) fn read_all(&self) -> Result<Vec<u8>> {
        let size = self.inner.size().map_err(|e| Error::io(&self.path, "read", e))?;
        let mut bytes = vec![0; size as usize];
        self.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.inner.sync().map_err(|e| Error::io(&self.path, "sync", e))
    }

    #[cold]
    pub(crate) fn damaged(&self, offset: u64, problem: &'static str) -> Error {
        Error::damaged(&self.path, offset, problem)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    Manifest,
    /// The next manifest, until it is whole.
    TempManifest,
    Log(u64),
    Table(u64),
}

impl FileName {
    fn parse(text: &str) -> Option<Self> {
        // An id with no room for successors is not one of ours.
        let id = text.split('.').next()?.parse().ok().filter(|&id| id < 1 << 63).unwrap_or(0);
        let candidates = [Self::Manifest, Self::TempManifest, Self::Log(id), Self::Table(id)];
        candidates.into_iter().find(|name| name.to_string() == text)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("MANIFEST"),
            Self::TempManifest => f.write_str("MANIFEST.new"),
            Self::Log(id) => write!(f, "{id:08}.wal"),
            Self::Table(id) => write!(f, "{id:08}.table"),
        }
    }
}
