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

use crate::{Stats, double_hashing};

fn stats(header: &PortableHeader, character_at: impl Fn(usize) -> u8) -> Stats {
    let (bits, probes) = (header.bits(), header.probes());
    let stats = Stats::independent(bits, base64::count_ones(bits, &character_at), probes);
    double_hashing::correct(stats, probes, |h1, h2| {
        let mut places =
            PortableHash::from_parts(h1, h2).positions(bits, probes).map(base64::locate);
        places.all(|(index, mask)| base64::value(character_at(index)) & mask != 0)
    })
}
