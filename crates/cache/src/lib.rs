//! Forestall's cache: stored responses in memory and on disk, coalesced fetches and purges.
//! **Internal:** this API may change in any release.
//!
//! `forestall-policy` decides what may be stored and what is evicted; this crate holds the bytes.
//! An entry is a replaceable head and immutable bodies: one for each coding, or for each piece of
//! a file that is fetched in ranges. A body can be read while it arrives. A small hit takes no lock.
//!
//! The buffers for bodies that are not stored are here too, since they share the cache's memory.

mod admit;
mod body;
mod buffers;
mod cache;
mod clock;
mod coalescer;
mod content;
mod copies;
mod counters;
mod decoding;
mod disk;
mod entry;
mod file_io;
mod filler;
mod footprint;
mod head;
mod id;
mod index;
mod key;
mod marker;
mod memfd;
mod memfd_pool;
mod memory;
mod pieces;
mod purge_receipt;
mod purge_state;
mod purges;
mod response;
mod shared;
mod sizes;
mod slices;
mod tags;
mod transcode;
mod transfer;

pub use admit::AdmissionHint;
pub use body::{BufferWriter, Reader, is_lost, lost};
pub use buffers::{Account, Budget, BufferUsage, Reservation, SpoolFull, SpoolLimits};
pub use cache::{Cache, Limits, Miss, Usage};
pub use clock::Clock;
pub use coalescer::{Coalescer, Join, Leader, Waiter};
pub use copies::OpenedBody;
#[cfg(feature = "fuzzing")]
pub use disk::fuzzing;
pub use disk::{
    DiskLookup, DiskSettings, DiskUsage, Folder, FolderError, IfInUse, Now, WouldBlock,
};
pub use file_io::{FileRange, read_cached};
pub use filler::Filler;
pub use head::{Head, NewHead};
pub use key::{Key, canonical_host};
pub use purge_receipt::{NotDurable, PurgePeer, PurgeReceipt};
pub use purge_state::{Purge, Sequence};
pub use purges::Scope;
pub use response::{Access, CachedResponse, Tier};
pub use sizes::{PIECE_BYTES, piece_range};
pub use tags::{TAGS_MAX, Tags};
pub use transcode::{Effort, Transcoder};
pub use transfer::{Export, InvalidObjects};
