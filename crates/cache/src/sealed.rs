//! Moves popular large bodies into sealed memory files, which a socket can send without a copy.
//!
//! Copying was 40% of the CPU of a 100 KB hit. The kernel goes on reading a sent page long after
//! `sendfile` returns, so each body has a file of its own that can never be written again.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use memmap2::Mmap;
use rustix::process::{Resource, getrlimit};

use crate::Cache;
use crate::body::{Body, CHUNK_BYTES};
use crate::entry::{Entry, Place};

/// Below this, a copy costs less than the second system call.
const SEALED_BYTES_MIN: u64 = 64 << 10;
/// The move costs about as much as this many copies.
const HITS_BEFORE_SEALING: u8 = 4;

/// Each file takes a descriptor and a mapping, and connections need those too.
static FILES_MAX: LazyLock<usize> = LazyLock::new(|| {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).min(8192) as usize
});
static FILES: AtomicUsize = AtomicUsize::new(0);

/// A body's bytes, both as a file and in memory.
#[derive(Debug)]
pub struct Sealed {
    file: File,
    map: Mmap,
}

/// Keeps a mapping alive for the chunks that point into it.
struct Mapped(Arc<Sealed>);

impl Sealed {
    /// The file and the offset in it, if `bytes` point into this body.
    pub fn find(&self, bytes: &[u8]) -> Option<(BorrowedFd<'_>, u64)> {
        let offset = bytes.as_ptr().addr().checked_sub(self.map.as_ptr().addr())?;
        (offset < self.map.len()).then(|| (self.file.as_fd(), offset as u64))
    }

    #[cfg(target_os = "linux")]
    fn new(chunks: &[Bytes]) -> io::Result<Sealed> {
        use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(memfd_create("forestall-body", flags)?);
        chunks.iter().try_for_each(|chunk| io::Write::write_all(&mut file, chunk))?;
        fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
        // SAFETY: a mapping is unsound only if its file changes. The seals, which can never be
        // lifted, stop every process from writing to this one or changing its length.
        let map = unsafe { memmap2::MmapOptions::new().map_copy_read_only(&file)? };
        FILES.fetch_add(1, Relaxed);
        Ok(Sealed { file, map })
    }

    #[cfg(not(target_os = "linux"))]
    fn new(_: &[Bytes]) -> io::Result<Sealed> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for Sealed {
    fn drop(&mut self) {
        FILES.fetch_sub(1, Relaxed);
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

impl Cache {
    /// Counts a hit on `body`, and has it sealed once that pays. Where that fails it stays as it is.
    pub(crate) fn consider_sealing(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        place: Place,
        body: &Arc<Body>,
    ) {
        let is_due = body.sends.load(Relaxed) < HITS_BEFORE_SEALING
            && body.sealed.is_none()
            && body.complete.get().is_some()
            && body.length() >= Some(SEALED_BYTES_MIN)
            && FILES.load(Relaxed) < *FILES_MAX
            && !self.recoder.is_busy()
            && body.sends.fetch_add(1, Relaxed) + 1 == HITS_BEFORE_SEALING;
        if !is_due {
            return;
        }
        let (cache, entry, body) = (Arc::clone(self), Arc::clone(entry), Arc::clone(body));
        self.recoder.run(move || {
            let Some(Ok(sealed)) = body.complete.get().map(|chunks| Sealed::new(chunks)) else {
                return;
            };
            let sealed = Arc::new(sealed);
            let bytes = Bytes::from_owner(Mapped(Arc::clone(&sealed)));
            let chunks = bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)).collect();
            cache.memory.replace_body(&entry, place, body.moved_to(sealed, chunks));
        });
    }
}
