//! The file system operations that the store uses, so that tests can simulate them.
//!
//! This module is public only with the `simulation` feature, and may change in any release.

mod os;
#[cfg(feature = "simulation")]
mod simulated;

use std::fmt::Debug;
use std::io;
use std::path::Path;

pub use os::OsDisk;
#[cfg(feature = "simulation")]
pub use simulated::SimulatedDisk;

/// A file system. A change to a folder may be lost in a power cut until [`Disk::sync_dir`].
pub trait Disk: Debug + Send + Sync {
    /// Makes a folder and its parents, durably, if they are missing.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Locks a folder until the result is dropped, or fails with [`io::ErrorKind::WouldBlock`].
    fn lock(&self, dir: &Path, shared: bool) -> io::Result<Box<dyn Debug + Send + Sync>>;

    /// The names in a folder, apart from any that are not UTF-8.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes an empty file, in place of any with that name, to append to and read.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Opens a file to read.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Gives a file another name in the same folder, atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a name. A file that is open can still be read.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the changes to a folder's names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

/// An open file. What is appended may be lost or torn in a power cut until [`DiskFile::sync`].
pub trait DiskFile: Debug + Send + Sync {
    /// The length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Adds to the end, from one thread at a time. A failure may leave any prefix of `bytes`.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Fills `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Fills `buffer` from `offset` if that needs no wait, and says whether it did.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool;

    /// Makes the contents durable. After a failure, a later success proves nothing about them.
    fn sync(&self) -> io::Result<()>;
}
