//! Fails an input that makes a parser ask for much memory, as a length that is trusted does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Inputs have a few KiB. The most that any needs is the fixed buffers of a log's analysis.
const GROWTH_BYTES_MAX: usize = 32 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above, and `pointer` came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn count(layout: Layout) {
    let held = HELD.fetch_add(layout.size(), Relaxed).saturating_add(layout.size());
    if held > PEAK.load(Relaxed) {
        PEAK.store(held, Relaxed);
    }
}

pub(crate) fn bounded(work: impl FnOnce()) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    work();
    let growth = PEAK.load(Relaxed).saturating_sub(before);
    assert!(growth <= GROWTH_BYTES_MAX, "one input took {growth} bytes of memory");
}
