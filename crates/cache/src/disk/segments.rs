//! The segment files, which records are appended to and read from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use arc_swap::ArcSwap;
use bytes::Bytes;

use super::Fault;
use super::record::RecordLocation;
use crate::file_io::{ReadMode, read_exact};

/// What every segment begins with: its kind, and the format's version.
pub(super) const PREAMBLE: [u8; 8] = *b"FSSG\x01\0\0\0";

/// What a file system rounds a file's length up to.
pub(super) const BLOCK_BYTES: u64 = 4096;

#[derive(Debug)]
pub(super) struct Segment {
    pub(super) id: u64,
    pub(super) file: File,
    /// How much of it has been written. Only this much is read.
    pub(super) length: AtomicU64,
    /// Each head in it had been checked against every purge up to this one.
    pub(super) sequence: u64,
    /// The heads that were written to it.
    pub(super) objects: AtomicU64,
    pub(super) needs_sync: AtomicBool,
}

/// The segments that have not been evicted. Only the writer changes them.
#[derive(Debug)]
pub(super) struct Segments {
    dir: PathBuf,
    live: ArcSwap<BTreeMap<u64, Arc<Segment>>>,
}

impl Segment {
    /// The space that it takes on the file system.
    pub(super) fn bytes(&self) -> u64 {
        self.length.load(SeqCst).next_multiple_of(BLOCK_BYTES)
    }

    pub(super) fn read(&self, location: RecordLocation, mode: ReadMode) -> Result<Bytes, Fault> {
        let mut buffer = vec![0; location.bytes as usize];
        read_exact(&self.file, &mut buffer, location.offset.into(), mode)?;
        Ok(buffer.into())
    }
}

impl Segments {
    /// Opens the files in `dir`, and reads none. `rows` has each one's sequence and objects.
    pub(super) fn open(dir: &Path, rows: &BTreeMap<u64, (u64, u64)>) -> io::Result<Segments> {
        let mut live = BTreeMap::new();
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".segment"));
            let Some(id) = name.and_then(|name| name.parse().ok()) else { continue };
            let Some(&(sequence, objects)) = rows.get(&id) else {
                // The index has no row for it, so nothing in it can be found.
                fs::remove_file(&path)?;
                continue;
            };
            let file = File::options().read(true).write(true).open(&path)?;
            let length = file.metadata()?.len().into();
            let objects = objects.into();
            let needs_sync = false.into();
            live.insert(id, Arc::new(Segment { id, file, length, sequence, objects, needs_sync }));
        }
        Ok(Segments { dir: dir.to_owned(), live: ArcSwap::from_pointee(live) })
    }

    /// The segment that has all of `location`, unless it was evicted or cut short.
    pub(super) fn containing(&self, location: RecordLocation) -> Option<Arc<Segment>> {
        self.live
            .load()
            .get(&location.segment)
            .filter(|s| location.end() <= s.length.load(SeqCst))
            .cloned()
    }

    /// The oldest first.
    pub(super) fn all(&self) -> Arc<BTreeMap<u64, Arc<Segment>>> {
        self.live.load_full()
    }

    pub(super) fn oldest(&self) -> Option<Arc<Segment>> {
        self.live.load().values().next().cloned()
    }

    /// It changes with each eviction.
    pub(super) fn oldest_id(&self) -> Option<u64> {
        self.live.load().keys().next().copied()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.live.load().values().map(|segment| segment.bytes()).sum()
    }

    /// How many heads they hold, including those since replaced or purged.
    pub(super) fn objects(&self) -> u64 {
        self.live.load().values().map(|segment| segment.objects.load(SeqCst)).sum()
    }

    pub(super) fn create(&self, id: u64, sequence: u64) -> io::Result<Arc<Segment>> {
        let mut file = File::create_new(self.path(id))?;
        if let Err(error) = file.write_all(&PREAMBLE) {
            let _ = self.unlink(id);
            return Err(error);
        }
        let length = (PREAMBLE.len() as u64).into();
        let objects = 0.into();
        let segment =
            Arc::new(Segment { id, file, length, sequence, objects, needs_sync: true.into() });
        self.change(|live| live.insert(id, Arc::clone(&segment)));
        Ok(segment)
    }

    /// Deletes a segment's file. It can still be read until [`Self::remove`].
    pub(super) fn unlink(&self, id: u64) -> io::Result<()> {
        match fs::remove_file(self.path(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub(super) fn remove(&self, id: u64) {
        self.change(|live| live.remove(&id));
    }

    fn change<T>(&self, change: impl FnOnce(&mut BTreeMap<u64, Arc<Segment>>) -> T) {
        let mut live = BTreeMap::clone(&self.live.load());
        change(&mut live);
        self.live.store(Arc::new(live));
    }

    fn path(&self, id: u64) -> PathBuf {
        self.dir.join(format!("{id:010}.segment"))
    }
}
