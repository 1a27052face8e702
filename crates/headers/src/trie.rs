//! The trie that decides every match.
//!
//! Its nodes lie in one slice, breadth first, so a node's children are neighbours. A node
//! keeps one bit for each byte that leads to a child, and counting the bits below that
//! one gives the child's place. The idea is that of Cloudflare's `trie-hard`.
//!
//! Header names share long stretches, so a node also holds up to eight bytes that must
//! come next, which are compared as one integer. `x-debug`, `x-internal-*` and
//! `x-internal-id` make:
//!
//! ```text
//! "x-" ─d─ "ebug" (exact)
//!      └i─ "nternal-" (prefix) ─i─ "d" (exact)
//! ```

use std::ops::Range;

use crate::alphabet::{fold_word, rank};
use crate::pattern::Pattern;

const RUN_BYTES_MAX: usize = size_of::<u64>();

/// Stands for no pattern in a node.
const NONE: u32 = u32::MAX;

/// Maps a name to the index of the most specific pattern that matches it.
#[derive(Clone)]
pub(crate) struct Trie {
    /// The root comes first, and is there even when there are no patterns.
    nodes: Box<[Node]>,
}

/// Aligned so that no node straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Node {
    /// The folded bytes that must come next, the first in the lowest bits.
    run: u64,
    run_bytes: u8,
    /// One bit for the rank of each byte that may follow the run.
    children: u64,
    first_child: u32,
    /// The pattern that matches if the name ends after the run.
    exact: u32,
    /// The longest prefix pattern that ends here or above.
    prefix: u32,
}

impl Trie {
    /// `patterns` must be sorted and distinct.
    pub(crate) fn new(patterns: &[Pattern]) -> Self {
        // `subtrees[i]` becomes `nodes[i]`. A queue, since recursion would let one long
        // name overflow the stack.
        let mut subtrees = vec![Subtree { patterns: 0..patterns.len(), depth: 0, prefix: NONE }];
        let mut nodes = Vec::new();
        while let Some(subtree) = subtrees.get(nodes.len()).cloned() {
            nodes.push(subtree.split(patterns, &mut subtrees));
        }
        Self { nodes: nodes.into() }
    }

    #[inline]
    pub(crate) fn find(&self, name: &[u8]) -> Option<usize> {
        let mut node = &self.nodes[0];
        let mut at = 0;
        let mut prefix = NONE;
        let found = loop {
            let run_bytes = usize::from(node.run_bytes);
            let mask = u64::MAX.unbounded_shr(64 - 8 * u32::from(node.run_bytes));
            // A run holds no NUL, so the zeros past the name's end never equal it.
            if fold_word(word_at(name, at)) & mask != node.run {
                break prefix;
            }
            at += run_bytes;
            prefix = node.prefix;
            let Some(&byte) = name.get(at) else {
                break if node.exact == NONE { prefix } else { node.exact };
            };
            let bit = 1 << rank(byte);
            if node.children & bit == 0 {
                break prefix;
            }
            let child = node.first_child + (node.children & (bit - 1)).count_ones();
            node = &self.nodes[child as usize];
            at += 1;
        };
        (found != NONE).then_some(found as usize)
    }
}

/// The eight bytes of `name` from `at`, with zeros past its end. `at` is at most its length.
#[inline]
fn word_at(name: &[u8], at: usize) -> u64 {
    let Some(last_start) = name.len().checked_sub(8) else { return pack(&name[at..]) };
    // Near the end, read the last eight bytes and shift out those already seen.
    let start = at.min(last_start);
    let word = name[start..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    word.unbounded_shr(8 * (at - start) as u32)
}

/// Up to eight bytes as an integer, the first in the lowest bits.
#[inline]
fn pack(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Patterns that agree in their first `depth` bytes, and still need a node.
#[derive(Clone)]
struct Subtree {
    patterns: Range<usize>,
    depth: usize,
    prefix: u32,
}

impl Subtree {
    /// Makes this subtree's top node, and queues a subtree for each of its children.
    fn split(self, all: &[Pattern], queue: &mut Vec<Self>) -> Node {
        let run = self.run(all);
        let depth = self.depth + run.len();
        let mut node = Node {
            run: pack(run),
            run_bytes: run.len() as u8,
            children: 0,
            first_child: index(queue.len()),
            exact: NONE,
            prefix: self.prefix,
        };

        // Sorting put the patterns that end here before those that go on.
        let mut start = self.patterns.start;
        let mut children = Vec::new();
        for group in all[self.patterns].chunk_by(|a, b| a.stem.get(depth) == b.stem.get(depth)) {
            let patterns = start..start + group.len();
            start = patterns.end;
            if let Some(&byte) = group[0].stem.get(depth) {
                children.push((rank(byte), patterns));
                continue;
            }
            for (i, pattern) in patterns.zip(group) {
                *(if pattern.is_prefix { &mut node.prefix } else { &mut node.exact }) = index(i);
            }
        }

        children.sort_by_key(|&(rank, _)| rank);
        for (rank, patterns) in children {
            node.children |= 1 << rank;
            queue.push(Self { patterns, depth: depth + 1, prefix: node.prefix });
        }
        node
    }

    /// The next bytes that all the patterns share. In sorted order, the outer two tell.
    fn run<'a>(&self, all: &'a [Pattern]) -> &'a [u8] {
        let patterns = &all[self.patterns.clone()];
        let (Some(first), Some(last)) = (patterns.first(), patterns.last()) else { return &[] };
        let (first, last) = (&first.stem[self.depth..], &last.stem[self.depth..]);
        let shared = first.iter().zip(last).take(RUN_BYTES_MAX).take_while(|(a, b)| a == b);
        &first[..shared.count()]
    }
}

fn index(i: usize) -> u32 {
    u32::try_from(i).ok().filter(|&i| i != NONE).expect("a trie has fewer than 2^32 nodes")
}
