//! A skip list that one thread adds to while others read it without a lock.
//!
//! All of the crate's `unsafe` is here. It rests on three invariants:
//!
//! 1. A node and its value live in the list's arena, which frees nothing until the list is dropped.
//! 2. A node is filled before a `Release` store links it, and links are loaded with `Acquire`.
//!    After that only its links change, and they are atomic.
//! 3. A node is linked at a level only if its tower reaches that level.
//!
//! A search is a chain of cache misses, so what it visits is packed tightly: a node's links and key
//! lie together, values lie elsewhere, and the tall nodes that every search meets lie side by side.

use std::alloc::Layout;
use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{fmt, slice};

use bumpalo::Bump;
use parking_lot::Mutex;

use crate::codec::compare;
use crate::cursor::Entry;

/// Each level has a quarter of the nodes of the one below, so this suits 16 million.
const LEVELS: usize = 12;

/// Entries ordered by key, and then from the highest sequence number down.
pub(super) struct SkipList {
    head: [Link; LEVELS],
    arena: Mutex<Arena>,
}

struct Arena {
    /// For nodes of one level, of two, and of more.
    nodes: [Bump; 3],
    values: Bump,
    random: u64,
}

type Link = AtomicPtr<Header>;

/// In memory: the links from the top level down, this header, the key.
#[repr(C)]
struct Header {
    sequence: u64,
    /// `None` in a tombstone.
    value: Option<NonNull<u8>>,
    value_bytes: u32,
    key_bytes: u32,
}

impl SkipList {
    pub(super) fn new() -> Self {
        let arena =
            Arena { nodes: Default::default(), values: Bump::new(), random: 0x9e37_79b9_7f4a_7c15 };
        Self { head: Default::default(), arena: Mutex::new(arena) }
    }

    /// Adds an entry, ahead of any with the same key and sequence number.
    pub(super) fn insert(&self, entry: Entry<'_>, sequence: u64) {
        let mut arena = self.arena.lock();
        let height = arena.next_height();
        let node = self.allocate(&arena, height, entry, sequence);
        let mut before = [None; LEVELS];
        self.descend(|node| node.precedes(entry.key, sequence), |level, at| before[level] = at);
        for (level, &previous) in before.iter().enumerate().take(height) {
            // SAFETY: `descend` met `previous` at this level, and the new node has `height` links.
            let (from, own) = unsafe { (self.link(previous, level), self.link(Some(node), level)) };
            own.store(from.load(Relaxed), Relaxed);
            from.store(node.header.as_ptr(), Release);
        }
    }

    /// The newest entry for `key` up to `sequence`, or else whatever would follow it.
    pub(super) fn seek(&self, key: &[u8], sequence: u64) -> Option<Node<'_>> {
        self.descend(|node| node.precedes(key, sequence), |_, _| ()).1
    }

    /// The last node with a key less than `key`, or the very last.
    pub(super) fn last_below(&self, key: Option<&[u8]>) -> Option<Node<'_>> {
        self.descend(|node| key.is_none_or(|key| node.precedes(key, u64::MAX)), |_, _| ()).0
    }

    /// Finds the last node that `precedes` accepts and the one after it, and reports the last at
    /// each level on the way down. `None` on the left is the head.
    #[inline]
    fn descend<'a>(
        &'a self,
        precedes: impl Fn(Node<'a>) -> bool,
        mut passed: impl FnMut(usize, Option<Node<'a>>),
    ) -> (Option<Node<'a>>, Option<Node<'a>>) {
        let mut left = None;
        let mut right = None;
        for level in (0..LEVELS).rev() {
            loop {
                // SAFETY: `left` is the head, or was reached at this level or a higher one.
                let next = Node::load(unsafe { self.link(left, level) });
                if next == right || !next.is_some_and(&precedes) {
                    right = next;
                    break;
                }
                left = next;
            }
            passed(level, left);
        }
        (left, right)
    }

    /// # Safety
    ///
    /// The node, if it is not the head, must be taller than `level`.
    #[inline]
    unsafe fn link<'a>(&'a self, node: Option<Node<'a>>, level: usize) -> &'a Link {
        // SAFETY: the caller's promise is the one that `Node::link` needs.
        node.map_or(&self.head[level], |node| unsafe { node.link(level) })
    }

    fn allocate(&self, arena: &Arena, height: usize, entry: Entry<'_>, sequence: u64) -> Node<'_> {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a batch is under 4 GiB");
        let fields = Header {
            sequence,
            value: entry
                .value
                .map(|value| NonNull::from(arena.values.alloc_slice_copy(value)).cast()),
            value_bytes: entry.value.map_or(0, length),
            key_bytes: length(entry.key),
        };
        let tower_bytes = (height * size_of::<Link>()).next_multiple_of(align_of::<Header>());
        let size = tower_bytes + size_of::<Header>() + entry.key.len();
        let layout = Layout::from_size_align(size, align_of::<Header>());
        let bump = &arena.nodes[height.min(arena.nodes.len()) - 1];
        let start = bump.alloc_layout(layout.expect("a key fits in memory"));
        // SAFETY: the allocation is fresh, is aligned for links and the header, and has room for
        // exactly these three parts. Zero bytes are null links.
        unsafe {
            start.write_bytes(0, tower_bytes);
            let header = start.add(tower_bytes).cast::<Header>();
            header.write(fields);
            let key = header.add(1).cast::<u8>().as_ptr();
            ptr::copy_nonoverlapping(entry.key.as_ptr(), key, entry.key.len());
            Node { header, list: PhantomData }
        }
    }
}

impl fmt::Debug for SkipList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SkipList")
    }
}

impl Arena {
    fn next_height(&mut self) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (1 + self.random.leading_zeros() as usize / 2).min(LEVELS)
    }
}

/// A filled node of a list that outlives `'a`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Node<'a> {
    header: NonNull<Header>,
    // Invariant, so that `ListCursor::seek` cannot be handed a node of another, longer-lived list.
    list: PhantomData<fn(&'a SkipList) -> &'a SkipList>,
}

impl<'a> Node<'a> {
    #[inline]
    fn load(link: &'a Link) -> Option<Self> {
        NonNull::new(link.load(Acquire)).map(|header| Self { header, list: PhantomData })
    }

    #[inline]
    fn header(self) -> &'a Header {
        // SAFETY: by invariants 1 and 2 the header is live and never written again.
        unsafe { self.header.as_ref() }
    }

    #[inline]
    pub(super) fn sequence(self) -> u64 {
        self.header().sequence
    }

    #[inline]
    pub(super) fn entry(self) -> Entry<'a> {
        let &Header { value, value_bytes, key_bytes, .. } = self.header();
        // SAFETY: `allocate` put a key of this length after the header, in the same allocation, and
        // a value of this length in the arena. By invariants 1 and 2 both are live and unchanging.
        unsafe {
            let key = self.header.add(1).cast::<u8>().as_ptr();
            Entry {
                key: slice::from_raw_parts(key, key_bytes as usize),
                value: value
                    .map(|value| slice::from_raw_parts(value.as_ptr(), value_bytes as usize)),
            }
        }
    }

    pub(super) fn next(self) -> Option<Self> {
        // SAFETY: every node has a link at the lowest level.
        Self::load(unsafe { self.link(0) })
    }

    /// # Safety
    ///
    /// The node must be taller than `level`.
    #[inline]
    unsafe fn link(self, level: usize) -> &'a Link {
        // SAFETY: the tower lies just below the header, and the caller guarantees its height.
        unsafe { self.header.cast::<Link>().sub(level + 1).as_ref() }
    }

    #[inline]
    fn precedes(self, key: &[u8], sequence: u64) -> bool {
        compare(self.entry().key, key).1.then(sequence.cmp(&self.sequence())) == Ordering::Less
    }
}

/// A position in a list that keeps the list alive, and so needs no lifetime.
pub(super) struct ListCursor {
    list: Arc<SkipList>,
    header: Option<NonNull<Header>>,
}

// SAFETY: the pointer leads only into `list`, which is `Send + Sync` and which this keeps alive.
unsafe impl Send for ListCursor {}

impl ListCursor {
    pub(super) fn new(list: Arc<SkipList>) -> Self {
        Self { list, header: None }
    }

    #[inline]
    pub(super) fn node(&self) -> Option<Node<'_>> {
        self.header.map(|header| Node { header, list: PhantomData })
    }

    /// Moves to the node that `choose` finds from the list and the current node.
    pub(super) fn seek(
        &mut self,
        choose: impl for<'a> FnOnce(&'a SkipList, Option<Node<'a>>) -> Option<Node<'a>>,
    ) {
        self.header = choose(&self.list, self.node()).map(|node| node.header);
    }
}
