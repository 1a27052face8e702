//! Quick rejects: turns most names away by their length and three of their bytes.
//!
//! Walking the trie takes branches that the processor cannot foresee, while the screen's
//! nearly always go the same way. Exact names with the same [`Signature`] have a root of
//! their own in the trie, so a name that passes usually lands straight on its leaf.
//!
//! The screen may only save work: it passes every name that the trie would match, and the
//! trie decides.

use std::ops::Range;

use crate::alphabet::rank;
use crate::pattern::Pattern;

/// The first root leads to all the prefixes. One root for each signature follows, in order.
const PREFIX_ROOT: u32 = 0;

/// A byte can index this many words without a check. Many thousands of names fill them,
/// which only leaves more to the trie.
const WORDS: usize = 256;

#[derive(Clone)]
pub(crate) struct Screen {
    /// One bit for the signature of each exact name.
    signatures: [u64; WORDS],
    /// The root for the lowest bit of each word.
    first_roots: [u16; WORDS],
    /// For the rank of each first byte, the length of the shortest prefix that starts so.
    prefix_bytes_min: [usize; 64],
}

impl Screen {
    pub(crate) fn new(patterns: &[Pattern]) -> Self {
        let mut signatures = [0; WORDS];
        let mut prefix_bytes_min = [usize::MAX; 64];
        for pattern in patterns {
            if let Some(Signature { word, bit }) = Signature::of_pattern(pattern) {
                signatures[word] |= bit;
            } else {
                let shortest = &mut prefix_bytes_min[rank(pattern.stem[0])];
                *shortest = pattern.stem.len().min(*shortest);
            }
        }
        let mut next_root = PREFIX_ROOT + 1;
        let first_roots = signatures.map(|word: u64| {
            next_root += word.count_ones();
            (next_root - word.count_ones()) as u16
        });
        Self { signatures, first_roots, prefix_bytes_min }
    }

    /// The root of the exact names that `name` may be, if there are any.
    #[inline]
    pub(crate) fn exact_root(&self, name: &[u8]) -> Option<u32> {
        let Signature { word, bit } = Signature::of(name)?;
        let bits = self.signatures[word];
        (bits & bit != 0)
            .then(|| u32::from(self.first_roots[word]) + (bits & (bit - 1)).count_ones())
    }

    /// The root of the prefixes, if `name` may start with one.
    #[inline]
    pub(crate) fn prefix_root(&self, name: &[u8]) -> Option<u32> {
        (name.len() >= self.prefix_bytes_min[rank(*name.first()?)]).then_some(PREFIX_ROOT)
    }
}

/// The patterns under each root. They must be sorted by [`Signature::of_pattern`].
pub(crate) fn roots(patterns: &[Pattern]) -> Vec<Range<usize>> {
    let mut end = patterns.partition_point(|pattern| pattern.is_prefix);
    let prefixes = 0..end;
    let alike = |a: &Pattern, b: &Pattern| Signature::of_pattern(a) == Signature::of_pattern(b);
    let exact = patterns[end..].chunk_by(alike).map(|group| {
        end += group.len();
        end - group.len()..end
    });
    std::iter::once(prefixes).chain(exact).collect()
}

/// A cheap hash that is the same for every spelling of a name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Signature {
    word: usize,
    bit: u64,
}

impl Signature {
    /// `None` for a prefix, so that sorting by this puts patterns in the order of their roots.
    pub(crate) fn of_pattern(pattern: &Pattern) -> Option<Self> {
        if pattern.is_prefix { None } else { Self::of(&pattern.stem) }
    }

    /// Single bytes are sampled because a wider read would need a branch for short names.
    #[inline]
    fn of(name: &[u8]) -> Option<Self> {
        let [first, middle, last] = [*name.first()?, name[name.len() / 2], *name.last()?].map(rank);
        Some(Self { word: (middle + 8 * last) % WORDS, bit: 1 << ((name.len() + 8 * first) % 64) })
    }
}
