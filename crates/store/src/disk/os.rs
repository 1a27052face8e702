//! The operating system's file system.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Disk, DiskFile};

/// The real disk.
#[derive(Clone, Copy, Debug)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&dir)?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_dir(parent))
    }

    // The lock is on the folder itself: there is no lock file to go stale or to be deleted, and a
    // store on read-only media can be locked too.
    fn lock(&self, dir: &Path, shared: bool) -> io::Result<Box<dyn Debug + Send + Sync>> {
        let folder = File::open(dir)?;
        if shared { folder.try_lock_shared() } else { folder.try_lock() }?;
        Ok(Box::new(Lock(folder)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(Result::transpose).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
        Ok(Box::new(OsFile { file, appended: AtomicU64::new(0) }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OsFile { file: File::open(path)?, appended: AtomicU64::new(0) }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

#[derive(Debug)]
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

#[derive(Debug)]
struct OsFile {
    file: File,
    appended: AtomicU64,
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.appended.fetch_add(bytes.len() as u64, Relaxed))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    // Any failure counts as "would wait". The read that waits will meet a real one and report it.
    #[cfg(target_os = "linux")]
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let wanted = buffer.len();
        let buffers = &mut [io::IoSliceMut::new(buffer)];
        preadv2(&self.file, buffers, offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }

    #[cfg(not(target_os = "linux"))]
    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
