//! The provided buffers that the kernel receives into.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

pub(crate) const GROUP: u16 = 0;
const BUFFERS: u16 = 1024;
const BUFFER_BYTES: usize = 4096;

/// A ring of free buffers, shared with the kernel. Its memory is never freed.
pub(crate) struct BufRing {
    entries: *mut BufRingEntry,
    pool: *mut u8,
    tail: u16,
}

/// The kernel requires the ring to start on a page.
#[repr(C, align(4096))]
struct Entries([MaybeUninit<BufRingEntry>; BUFFERS as usize]);

impl BufRing {
    pub(crate) fn register(submitter: &Submitter) -> io::Result<Self> {
        let entries = Box::new(Entries([const { MaybeUninit::zeroed() }; BUFFERS as usize]));
        let entries = Box::into_raw(entries).cast::<BufRingEntry>();
        let pool = vec![0; usize::from(BUFFERS) * BUFFER_BYTES].leak().as_mut_ptr();
        // SAFETY: `entries` is page-aligned, has `BUFFERS` zeroed entries, and is never freed.
        unsafe { submitter.register_buf_ring_with_flags(entries as u64, BUFFERS, GROUP, 0) }?;
        let mut ring = Self { entries, pool, tail: 0 };
        for buffer in 0..BUFFERS {
            ring.recycle(buffer);
        }
        Ok(ring)
    }

    pub(crate) fn address(&self, buffer: u16) -> *const u8 {
        self.pool.wrapping_add(usize::from(buffer % BUFFERS) * BUFFER_BYTES)
    }

    /// Gives a buffer back to the kernel, behind all the other free ones.
    pub(crate) fn recycle(&mut self, buffer: u16) {
        // SAFETY: the index is within the ring, and zeroed bytes are a valid entry. The kernel
        // reads the ring only while this thread is in `io_uring_enter`, as task work is deferred.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(self.address(buffer) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(buffer);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the ring's first entry, which holds the tail as an aligned `u16`.
        // No reference to that entry is in use.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}
