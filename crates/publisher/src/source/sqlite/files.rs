//! Inspects the files of an SQLite database without connecting to it.
//!
//! Closing a descriptor drops all of a process's locks on that file, SQLite's included. So the
//! database and its WAL index stay open here for as long as they are in use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::source::FileStamp;

/// The first copy of the index's header, which a commit writes last.
const WAL_HEADER_BYTES: usize = 48;
/// Where a database's header has a 2 in WAL mode.
const WRITE_VERSION_OFFSET: u64 = 18;
/// The bytes that each of SQLite's readers locks.
const SHARED_LOCK: (libc::off_t, libc::off_t) = (0x4000_0002, 510);

pub(super) struct Files {
    pub(super) path: PathBuf,
    database: OpenFile,
    wal_index: OpenFile,
}

#[derive(Default)]
struct OpenFile(Mutex<Option<Arc<File>>>);

/// A reader's lock. In WAL mode it delays nobody, but the application's last connection then leaves
/// the log and its index in place.
pub(super) struct SharedLock(Arc<File>);

impl Files {
    pub(super) fn new(path: PathBuf) -> Files {
        Files { path, database: OpenFile::default(), wal_index: OpenFile::default() }
    }

    pub(super) fn stamp(&self) -> io::Result<FileStamp> {
        // The log comes first, since a checkpoint writes the database before it empties the log.
        let wal = if self.has_wal() {
            let mut header = vec![0; WAL_HEADER_BYTES];
            self.wal_index.at(&self.sibling_path("-shm")?)?.read_exact_at(&mut header, 0)?;
            // A writer in exclusive mode keeps its index in memory, and changes the log alone.
            Some((header, Box::new(FileStamp::of(&self.sibling_path("-wal")?)?)))
        } else {
            None
        };
        let mut stamp = FileStamp::of(&self.path)?;
        stamp.wal = wal;
        Ok(stamp)
    }

    /// Whether there is a write-ahead log with anything in it.
    pub(super) fn has_wal(&self) -> bool {
        self.sibling_path("-wal").and_then(fs::metadata).is_ok_and(|log| log.len() > 0)
    }

    pub(super) fn is_in_wal_mode(&self) -> io::Result<bool> {
        let mut version = [0];
        self.database.at(&self.path)?.read_at(&mut version, WRITE_VERSION_OFFSET)?;
        Ok(version == [2])
    }

    /// Keeps the WAL and its index from being removed. Otherwise our connection would create new
    /// ones, owned by our user. `None` if either is gone, or the application has an exclusive lock.
    pub(super) fn keep_wal(&self) -> io::Result<Option<SharedLock>> {
        let file = self.database.at(&self.path)?;
        if !set_lock(&file, libc::F_RDLCK as _) {
            return Ok(None);
        }
        let lock = SharedLock(file);
        if self.has_wal() && self.sibling_path("-shm")?.exists() {
            Ok(Some(lock))
        } else {
            Ok(None)
        }
    }

    /// Whether the database may hold a part of a transaction. Its journal starts with zeros until then.
    pub(super) fn has_hot_journal(&self) -> bool {
        let mut first = [0];
        match self
            .sibling_path("-journal")
            .and_then(File::open)
            .and_then(|mut it| it.read(&mut first))
        {
            Ok(_) => first != [0],
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// SQLite names its other files after the database's real path.
    fn sibling_path(&self, suffix: &str) -> io::Result<PathBuf> {
        let mut path = fs::canonicalize(&self.path)?.into_os_string();
        path.push(suffix);
        Ok(path.into())
    }
}

impl OpenFile {
    /// The file that is now at `path`. One that it has replaced is closed.
    fn at(&self, path: &Path) -> io::Result<Arc<File>> {
        let mut open = self.0.lock();
        Ok(Arc::clone(match &mut *open {
            Some(file) if file.metadata()?.ino() == fs::metadata(path)?.ino() => file,
            other => other.insert(Arc::new(File::open(path)?)),
        }))
    }
}

impl Drop for SharedLock {
    fn drop(&mut self) {
        set_lock(&self.0, libc::F_UNLCK as _);
    }
}

/// Sets an open file description lock, which does not interact with the POSIX locks of our own
/// connections.
fn set_lock(file: &File, kind: libc::c_short) -> bool {
    // SAFETY: `flock` is plain integers, for which zeros are valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind;
    lock.l_start = SHARED_LOCK.0;
    lock.l_len = SHARED_LOCK.1;
    // SAFETY: the descriptor is open, and this command only reads the `flock` during the call.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0 }
}
