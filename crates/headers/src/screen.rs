//! Quick rejects: turns most names away by their length and their first and last byte.
//!
//! Walking the trie takes branches that the processor cannot foresee. The screen takes
//! one, which nearly always goes the same way. It may only save work: it passes every
//! name that the trie would match, and the trie decides.

use crate::alphabet::rank;
use crate::pattern::Pattern;

/// For each byte's rank, the lengths (see [`length_bit`]) of the names that have it.
#[derive(Clone)]
pub(crate) struct Screen {
    exact_by_first: [u64; 64],
    exact_by_last: [u64; 64],
    prefix_by_first: [u64; 64],
}

impl Screen {
    pub(crate) fn new(patterns: &[Pattern]) -> Self {
        let mut screen =
            Self { exact_by_first: [0; 64], exact_by_last: [0; 64], prefix_by_first: [0; 64] };
        for Pattern { stem, is_prefix } in patterns {
            let (first, last) = (slot(stem[0]), slot(stem[stem.len() - 1]));
            let length = length_bit(stem);
            if *is_prefix {
                screen.prefix_by_first[first] |= !(length - 1);
            } else {
                screen.exact_by_first[first] |= length;
                screen.exact_by_last[last] |= length;
            }
        }
        screen
    }

    #[inline]
    pub(crate) fn may_match(&self, name: &[u8]) -> bool {
        let (Some(&first), Some(&last)) = (name.first(), name.last()) else { return false };
        let (first, last) = (slot(first), slot(last));
        let exact = self.exact_by_first[first] & self.exact_by_last[last];
        (exact | self.prefix_by_first[first]) & length_bit(name) != 0
    }
}

/// One bit for each length. The top bit stands for 63 bytes and more.
#[inline]
fn length_bit(name: &[u8]) -> u64 {
    1 << name.len().min(63)
}

#[inline]
fn slot(byte: u8) -> usize {
    usize::from(rank(byte) % 64)
}
