//! A body that one writer fills at the origin's pace, while each reader reads at its own.
//!
//! Its bytes may lie in memory, in spool files and in the disk tier, and may move while they are
//! read. [`Retention`] says which of them are kept. A reader whose bytes have gone gets an error for
//! which [`is_lost`] holds, and can ask the origin for the rest.

mod buffer;
mod lifecycle;
mod pace;
mod parts;
mod reader;
mod small;
mod state;

pub use buffer::BufferWriter;
pub(crate) use lifecycle::{Body, BodyKind};
pub use lifecycle::{is_lost, lost};
pub(crate) use parts::{BlockChecksums, ChunkRead, ChunkSource};
pub use reader::Reader;
pub(crate) use state::{DiskWrite, Retention, State};
