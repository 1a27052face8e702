//! The disk tier: objects appended to large segment files, and an LSM store that indexes them.
//! `spec/cache.md` has the formats.
//!
//! No worker waits for the disk. A worker reads only what is in the page cache, and hands
//! everything else to threads: `fills` writes and evicts, `purger` records purges, and a third
//! syncs each second.
//!
//! Anything here may be lost, at the price of a miss, except the knowledge that something was
//! purged or replaced. If that may have been lost, the whole tier is discarded.

mod budget;
mod chunks;
mod entries;
mod fault;
mod fills;
mod folder;
mod fsync;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod index;
mod layout;
mod lookup;
mod object;
mod open_extents;
mod purge_queue;
mod purger;
mod queue;
mod record;
mod replacement;
mod rewrite;
mod segments;
mod settings;
mod shared;
mod space;
mod state;
mod streaming;
mod streaming_state;
#[cfg(test)]
mod tests;
mod threads;
mod tier;
mod writer;
mod writer_state;

pub(crate) use fault::Fault;
pub use folder::{Folder, FolderError, IfInUse};
pub use lookup::{DiskLookup, WouldBlock};
pub(crate) use object::{CODINGS, Object, decode_lone_head, encode_lone_head};
pub(crate) use record::RecordLocation;
pub use settings::{DiskSettings, Now};
pub(crate) use shared::Disk;
pub use shared::DiskUsage;
pub(crate) use streaming::StreamingWrite;
pub(crate) use threads::DiskThreads;
