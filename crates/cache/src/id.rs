//! Ids for what the memory tier holds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number that no other entry, body or marker in this process has. Later ids are higher.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}
