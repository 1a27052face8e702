//! Forestall's cache: stored responses in memory and on disk, shared fetches and purges.
//! **Internal:** this API may change in any release.
//!
//! `forestall-policy` decides what may be stored and what is evicted; this crate holds the bytes.
//! An entry is a replaceable head and immutable bodies: one for each coding, or for each piece of
//! a file that is fetched in ranges. A body can be read while it arrives. A hit takes no lock.

mod admit;
mod body;
mod cache;
mod clock;
mod copies;
mod counts;
mod decoding;
mod disk;
mod entry;
mod filler;
mod flights;
mod head;
mod key;
mod memory;
mod pages;
mod pieces;
mod purges;
mod reader;
mod recode;
mod sealed;

pub use admit::AdmissionHint;
pub use body::Detached;
pub use cache::{Cache, Limits, Miss, Usage};
pub use clock::Clock;
pub use copies::{Access, OpenedBody};
#[cfg(feature = "fuzzing")]
pub use disk::fuzzing;
pub use disk::{
    DiskLookup, DiskSettings, DiskUsage, Folder, FolderError, IfInUse, NotDurable, Now,
    PurgeReceipt, WouldBlock,
};
pub use entry::{CachedResponse, Tier};
pub use filler::Filler;
pub use flights::{Coalescer, Join, Leader, Waiter};
pub use head::{Head, NewHead};
pub use key::{Key, canonical_host};
pub use pages::FileRange;
pub use pieces::{PIECE_BYTES, piece_range};
pub use purges::{Purge, Scope, Sequence, TAGS_MAX, Tags};
pub use reader::Reader;
pub use recode::{Effort, Recoder};

/// A number that no other entry, body or note in this process has.
fn next_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}
