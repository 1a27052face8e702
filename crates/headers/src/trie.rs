//! The trie that decides every match.
//!
//! A node keeps one bit for each byte that leads to a child. Its children are neighbours,
//! so counting the bits below a byte's bit gives that child's place. The idea is that of
//! Cloudflare's `trie-hard`.
//!
//! Header names share long stretches, so there are nodes only where names part or end, as
//! in a Patricia tree. A lookup reads just those bytes on its way down, and then compares
//! the name with the one stem that it can still be. `x-debug`, `x-user` and `x-user-id` make:
//!
//! ```text
//! byte 2 ─d─ "x-debug"
//!        └u─ "x-user", byte 6 ─-─ "x-user-id"
//! ```
//!
//! There may be several roots. All of it is one block: the nodes, breadth first, and then
//! the stems.

use std::ops::Range;

use crate::alphabet::{fold, rank};

/// Stands for no node, or for no stem.
const NONE: u32 = u32::MAX;

/// Finds a name among stems that are numbered in the order in which they were given.
#[derive(Clone)]
pub(crate) struct Trie {
    block: Box<[u8]>,
}

impl Trie {
    /// Gives each range of `stems` a root. Within a range they must be sorted and distinct.
    pub(crate) fn new(stems: &[&[u8]], roots: impl IntoIterator<Item = Range<usize>>) -> Self {
        // `queue[i]` becomes `nodes[i]`. Recursion would let nested names overflow the stack.
        let mut queue: Vec<_> =
            roots.into_iter().map(|stems| Subtree { stems, shorter: NONE }).collect();
        let mut nodes = Vec::new();
        while let Some(subtree) = queue.get(nodes.len()).cloned() {
            nodes.push(subtree.split(narrow(nodes.len()), stems, &mut queue));
        }

        let mut block = vec![0; nodes.len() * Node::BYTES];
        for (index, mut node) in nodes.into_iter().enumerate() {
            if node.stem != NONE {
                node.stem_offset = narrow(block.len());
                block.extend(stems[node.stem as usize]);
            }
            node.write(&mut block.as_chunks_mut().0[index]);
        }
        Self { block: block.into() }
    }

    /// The stem under `root` that `name` is a spelling of.
    ///
    /// Few names get this far. Out of line, it leaves the screen small enough to be inlined.
    #[inline(never)]
    pub(crate) fn exact(&self, root: u32, name: &[u8]) -> Option<usize> {
        self.confirm(&self.descend(root, name), name)
    }

    /// The longest stem under `root` that `name` starts with.
    pub(crate) fn longest_prefix(&self, root: u32, name: &[u8]) -> Option<usize> {
        let shorter = |node: &Node| (node.shorter != NONE).then(|| self.node(node.shorter));
        std::iter::successors(Some(self.descend(root, name)), shorter)
            .find_map(|node| self.confirm(&node, name.get(..node.depth as usize)?))
    }

    /// The deepest node that `name` leads to. Whatever matches it ends there or on the way.
    #[inline]
    fn descend(&self, root: u32, name: &[u8]) -> Node {
        let mut node = self.node(root);
        while let Some(&byte) = name.get(node.depth as usize) {
            let bit = 1 << rank(byte);
            if node.children & bit == 0 {
                break;
            }
            node = self.node(node.first_child + (node.children & (bit - 1)).count_ones());
        }
        node
    }

    /// The stem that ends at `node`, if `name` is a spelling of it.
    #[inline]
    fn confirm(&self, node: &Node, name: &[u8]) -> Option<usize> {
        if node.stem == NONE || node.depth as usize != name.len() {
            return None;
        }
        let stem = &self.block[node.stem_offset as usize..][..name.len()];
        // `http` has lowered the case already, so a match is nearly always byte for byte.
        let same = name == stem || name.iter().zip(stem).all(|(&a, &b)| fold(a) == b);
        same.then_some(node.stem as usize)
    }

    #[inline]
    fn node(&self, index: u32) -> Node {
        Node::read(&self.block.as_chunks().0[index as usize])
    }
}

struct Node {
    /// One bit for the rank of each byte that may stand at `depth`.
    children: u64,
    first_child: u32,
    /// How many bytes all the stems here and below have in common.
    depth: u32,
    /// The stem that ends here, and where its `depth` bytes start in the block.
    stem: u32,
    stem_offset: u32,
    /// The nearest node above at which a stem ends.
    shorter: u32,
}

impl Node {
    /// Padded to a power of two, which makes an index cheap.
    const BYTES: usize = 32;

    fn write(self, bytes: &mut [u8; Self::BYTES]) {
        let fields = [self.first_child, self.depth, self.stem, self.stem_offset, self.shorter];
        bytes[..8].copy_from_slice(&self.children.to_ne_bytes());
        bytes[8..28].copy_from_slice(fields.map(u32::to_ne_bytes).as_flattened());
    }

    #[inline]
    fn read(bytes: &[u8; Self::BYTES]) -> Self {
        let children = u64::from_ne_bytes(bytes.as_chunks().0[0]);
        let [first_child, depth, stem, stem_offset, shorter] =
            std::array::from_fn(|i| u32::from_ne_bytes(bytes[8..].as_chunks().0[i]));
        Self { children, first_child, depth, stem, stem_offset, shorter }
    }
}

/// Stems that start alike, and still need a node.
#[derive(Clone)]
struct Subtree {
    stems: Range<usize>,
    shorter: u32,
}

impl Subtree {
    /// Makes this subtree's top node, and queues a subtree for each of its children.
    fn split(self, index: u32, all: &[&[u8]], queue: &mut Vec<Self>) -> Node {
        let stems = &all[self.stems.clone()];
        let depth = shared_bytes(stems);
        let mut node = Node {
            children: 0,
            first_child: narrow(queue.len()),
            depth: narrow(depth),
            stem: NONE,
            stem_offset: 0,
            shorter: self.shorter,
        };

        let mut children = Vec::new();
        let mut start = self.stems.start;
        for group in stems.chunk_by(|a, b| a.get(depth) == b.get(depth)) {
            match group[0].get(depth) {
                Some(&byte) => children.push((rank(byte), start..start + group.len())),
                None => node.stem = narrow(start),
            }
            start += group.len();
        }

        let shorter = if node.stem == NONE { self.shorter } else { index };
        children.sort_by_key(|&(rank, _)| rank);
        for (rank, stems) in children {
            node.children |= 1 << rank;
            queue.push(Self { stems, shorter });
        }
        node
    }
}

/// How many bytes all the stems start with. In sorted order, the outer two tell.
fn shared_bytes(stems: &[&[u8]]) -> usize {
    let (Some(first), Some(last)) = (stems.first(), stems.last()) else { return 0 };
    first.iter().zip(*last).take_while(|(a, b)| a == b).count()
}

fn narrow(number: usize) -> u32 {
    u32::try_from(number).ok().filter(|&n| n != NONE).expect("a compiled set is under 4 GiB")
}
