//! Moves popular large bodies into memory files, which a socket can send without a copy.
//!
//! Copying is 40% of the CPU of a 100 KB hit, and looking up small pages a tenth of the rest.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::memfd::{HUGE_BYTES, MemfdBody, MemoryFile};

/// Finds a file for each body: a huge page that it shares with others, or else a file of its own.
#[derive(Debug)]
pub(crate) struct MemfdPool {
    /// The shared file that is being filled.
    open: Mutex<Weak<MemoryFile>>,
    /// Each file holds a clone of one of these.
    shared: Arc<()>,
    own: Arc<()>,
    /// One live body keeps a whole shared file, and the gaps do not count against the memory limit.
    /// So shared files are few.
    shared_max: usize,
    /// Each file takes a descriptor and a mapping, and connections need those too.
    own_max: usize,
}

impl MemfdPool {
    pub(crate) fn new(memory_bytes: u64) -> MemfdPool {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let own_max = (descriptors / 16).min(8192) as usize;
        let shared_max = own_max.min((memory_bytes / 32 / HUGE_BYTES as u64) as usize);
        MemfdPool {
            open: Mutex::default(),
            shared: Arc::default(),
            own: Arc::default(),
            shared_max,
            own_max,
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        Arc::strong_count(&self.own) <= self.own_max
    }

    /// Copies a body into a memory file.
    pub(crate) fn store(&self, chunks: &[Bytes]) -> Option<MemfdBody> {
        let length = chunks.iter().map(Bytes::len).sum();
        if length <= HUGE_BYTES / 2
            && let Some(body) = self.store_shared(chunks)
        {
            return Some(body);
        }
        MemoryFile::new(length, &self.own).ok()?.append(chunks)
    }

    fn store_shared(&self, chunks: &[Bytes]) -> Option<MemfdBody> {
        let mut open = self.open.lock();
        if let Some(file) = open.upgrade()
            && let Some(body) = file.append(chunks)
        {
            return Some(body);
        }
        if Arc::strong_count(&self.shared) > self.shared_max {
            return None;
        }
        let file = MemoryFile::new(HUGE_BYTES, &self.shared).ok()?;
        *open = Arc::downgrade(&file);
        let body = file.append(chunks)?;
        file.make_huge();
        Some(body)
    }
}
