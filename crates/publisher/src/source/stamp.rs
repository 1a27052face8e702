//! Tells whether a file has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

/// Two writes this close together may leave a file with the same time.
const CLOCK_TICK: Duration = Duration::from_millis(12);
/// The same, on a file system that keeps whole seconds.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// A file's identity, size and times. Once it has settled, an equal stamp means unchanged contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FileStamp {
    pub(super) inode: u64,
    len: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    /// The head of an SQLite database's WAL index, which each commit changes, and the log's stamp.
    pub(super) wal: Option<(Vec<u8>, Box<FileStamp>)>,
}

impl FileStamp {
    pub(super) fn of(path: &Path) -> io::Result<FileStamp> {
        let file = fs::metadata(path)?;
        Ok(FileStamp {
            inode: file.ino(),
            len: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
            wal: None,
        })
    }

    /// The time since the file last changed. Another machine's clock may have put that ahead.
    pub(super) fn age(&self) -> Duration {
        let (seconds, nanos) = self.changed;
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        SystemTime::now().duration_since(changed).unwrap_or_else(|ahead| ahead.duration())
    }

    /// How long until any further write would show in the stamp.
    pub(crate) fn settles_in(&self) -> Duration {
        match (&self.wal, self.changed) {
            (Some(_), _) => Duration::ZERO,
            (None, (_, 0)) => COARSE_CLOCK_TICK.saturating_sub(self.age()),
            (None, _) => CLOCK_TICK.saturating_sub(self.age()),
        }
    }
}
