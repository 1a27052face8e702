//! Moves popular large bodies into memory files, which a socket can send without a copy.
//!
//! Copying is 40% of the CPU of a 100 KB hit, and looking up small pages a tenth of the rest.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::memfd::{HUGE_BYTES, MemfdBody, Pages};

/// Finds a file for each body: a huge page that it shares with others, or else one of its own.
#[derive(Debug)]
pub(crate) struct Sealer {
    /// The shared file that is being filled.
    open: Mutex<Weak<Pages>>,
    /// Each file holds a clone of one of these.
    shared: Arc<()>,
    own: Arc<()>,
    /// One survivor keeps a whole shared file, and nobody counts the gaps. So there are few.
    shared_max: usize,
    /// Each file takes a descriptor and a mapping, and connections need those too.
    own_max: usize,
}

impl Sealer {
    pub(crate) fn new(memory_bytes: u64) -> Sealer {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let own_max = (descriptors / 16).min(8192) as usize;
        let shared_max = own_max.min((memory_bytes / 32 / HUGE_BYTES as u64) as usize);
        Sealer {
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

    pub(crate) fn seal(&self, chunks: &[Bytes]) -> Option<MemfdBody> {
        let length = chunks.iter().map(Bytes::len).sum();
        let shared = (length <= HUGE_BYTES / 2).then(|| self.share(chunks)).flatten();
        shared.or_else(|| Pages::new(length, &self.own).ok()?.append(chunks))
    }

    fn share(&self, chunks: &[Bytes]) -> Option<MemfdBody> {
        let mut open = self.open.lock();
        open.upgrade().and_then(|pages| pages.append(chunks)).or_else(|| {
            let may_add = Arc::strong_count(&self.shared) <= self.shared_max;
            let pages = may_add.then(|| Pages::new(HUGE_BYTES, &self.shared))?.ok()?;
            *open = Arc::downgrade(&pages);
            pages.append(chunks).inspect(|_| pages.make_huge())
        })
    }
}
