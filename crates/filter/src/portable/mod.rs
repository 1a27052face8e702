//! The portable filter: two lines of JSON, probed in place in their Base64.
//!
//! `spec/filter-formats.md` defines the format. Clients in other languages read it, so every bit
//! position here is a promise.

mod base64;
mod builder;
mod filter;
mod hash;
mod header;
mod view;

pub use builder::PortableBuilder;
pub use filter::PortableFilter;
pub use hash::PortableHash;
pub use header::{KeyType, PortableHeader};
pub use view::PortableView;

use crate::Stats;

fn stats(header: &PortableHeader, character_at: impl Fn(usize) -> u8) -> Stats {
    let bits_set = base64::count_ones(header.bits(), character_at);
    Stats::independent(header.bits(), bits_set, header.probes())
}
