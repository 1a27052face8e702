//! What the files of an SQLite database tell without a connection to it.
//!
//! Closing a descriptor drops all of a process's locks on that file, SQLite's included. So the
//! database is never opened here, and the WAL index stays open for as long as it is in use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::source::Stamp;

/// The first copy of the index's header, which a commit writes last.
const WAL_HEADER_BYTES: usize = 48;

pub(super) struct Files {
    pub(super) path: PathBuf,
    wal_index: Mutex<Option<File>>,
}

impl Files {
    pub(super) fn new(path: PathBuf) -> Files {
        Files { path, wal_index: Mutex::default() }
    }

    pub(super) fn stamp(&self) -> io::Result<Stamp> {
        // The log comes first, since a checkpoint writes the database before it empties the log.
        let wal_header = self.has_wal().then(|| self.read_wal_header()).transpose()?;
        let mut stamp = Stamp::of(&self.path)?;
        stamp.wal_header = wal_header;
        Ok(stamp)
    }

    /// Whether there is a write-ahead log with anything in it.
    pub(super) fn has_wal(&self) -> bool {
        self.beside("-wal").and_then(fs::metadata).is_ok_and(|log| log.len() > 0)
    }

    /// Whether the database may hold a part of a transaction. Its journal starts with zeros until then.
    pub(super) fn has_hot_journal(&self) -> bool {
        let mut first = [0];
        match self.beside("-journal").and_then(File::open).and_then(|mut it| it.read(&mut first)) {
            Ok(_) => first != [0],
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    fn read_wal_header(&self) -> io::Result<Vec<u8>> {
        let (path, mut open) = (self.beside("-shm")?, self.wal_index.lock());
        let index = match &mut *open {
            Some(index) if is_at(index, &path)? => index,
            other => other.insert(File::open(path)?),
        };
        let mut header = vec![0; WAL_HEADER_BYTES];
        index.read_exact_at(&mut header, 0).map(|()| header)
    }

    /// SQLite names its other files after the database's real path.
    fn beside(&self, suffix: &str) -> io::Result<PathBuf> {
        let mut path = fs::canonicalize(&self.path)?.into_os_string();
        path.push(suffix);
        Ok(path.into())
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    Ok(file.metadata()?.ino() == fs::metadata(path)?.ino())
}
