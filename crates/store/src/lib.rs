//! An embedded, ordered store of byte keys and values: a log-structured merge tree whose Bloom
//! filters let nearly every lookup of an absent key end in memory.
//!
//! ```
//! use forestall_store::{Batch, Store};
//!
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open(&dir)?;
//! store.put("fruit/apple", "red")?;
//! assert_eq!(store.get("fruit/apple")?, Some(b"red".to_vec()));
//!
//! // A batch is atomic, and a snapshot does not see later writes.
//! let before = store.snapshot();
//! store.write(Batch::new().delete("fruit/apple").put("fruit/lime", "green"))?;
//! assert_eq!(before.get("fruit/lime")?, None);
//!
//! for pair in store.prefix("fruit/") {
//!     let (key, value) = pair?;
//!     assert_eq!((&key[..], &value[..]), (&b"fruit/lime"[..], &b"green"[..]));
//! }
//! store.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Promises
//!
//! - **A crash keeps the writes up to some point**, in whole batches, and that point is never
//!   before the last sync. [`Durability`] chooses how far each write gets before it returns.
//! - **Damage is an error** that names the file and the offset, never a wrong answer. A damaged
//!   filter is the exception: it says "maybe", and is counted.
//! - **A full disk or a failed sync loses nothing** that was acknowledged. Reads go on, and writes
//!   resume when the cause is gone.
//! - **Memory is bounded** by three memtables, the block cache and ten bits of filter for each key,
//!   so data can be far larger. Writes wait when compaction falls behind.
//! - **Files written by one release open in every later one.**
//!
//! There is no compression, and there are no transactions beyond batches and snapshots. The crate
//! runs on Unix, and reports what it works around through [`tracing`].

mod batch;
mod cache;
mod codec;
mod cursor;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod disk;
#[cfg(not(feature = "simulation"))]
#[expect(unreachable_pub, reason = "the module is public with the `simulation` feature")]
mod disk;
mod engine;
mod error;
mod folder;
mod log;
mod lookup;
mod manifest;
mod memtable;
mod options;
mod policy;
mod run;
mod snapshot;
mod stats;
mod store;
mod table;
mod view;

pub use batch::Batch;
pub use error::{Error, Result};
pub use lookup::TryGet;
pub use options::{Durability, Options};
pub use snapshot::{Scan, Snapshot};
pub use stats::Stats;
pub use store::Store;

/// The longest key: 64 KiB. A key may be empty.
pub const KEY_BYTES_MAX: usize = 64 << 10;

/// The longest value: 256 MiB. A value may be empty.
pub const VALUE_BYTES_MAX: usize = 256 << 20;

/// The most that one [`Batch`] holds: 1 GiB.
pub const BATCH_BYTES_MAX: usize = 1 << 30;

/// Runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
