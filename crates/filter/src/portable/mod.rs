//! The portable filter: two lines of JSON, probed in place in their Base64.
//!
//! `spec/filters.md` defines the format. Clients in other languages read it, so no bit position may
//! change.

mod base64;
mod builder;
mod filter;
mod hash;
mod header;
mod key_type;
mod view;

pub use builder::PortableBuilder;
pub use filter::PortableFilter;
pub use hash::PortableHash;
pub use header::PortableHeader;
pub use key_type::KeyType;
pub use view::PortableView;

use crate::{Stats, double_hashing};

fn stats(header: &PortableHeader, character_at: impl Fn(usize) -> u8) -> Stats {
    let bits = header.bits();
    let probes = header.probes();
    let stats = Stats::independent(bits, base64::count_ones(bits, &character_at), probes);
    double_hashing::correct(stats, probes, |h1, h2| {
        let mut probe_targets =
            PortableHash::from_parts(h1, h2).positions(bits, probes).map(base64::locate);
        probe_targets.all(|(index, mask)| base64::value(character_at(index)) & mask != 0)
    })
}
