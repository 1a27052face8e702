//! A skip list that one thread adds to while others read it without a lock.
//!
//! All of the crate's `unsafe` is here. It rests on three invariants:
//!
//! 1. A node lives in the list's arena, which frees nothing until the list is dropped.
//! 2. A node is filled before a `Release` store links it, and links are loaded with `Acquire`.
//!    After that only its links change, and they are atomic.
//! 3. A node is linked at a level only if its tower reaches that level.
//!
//! One allocation holds a node's links, key and value, so a step costs one cache miss, and dropping
//! the list costs nothing for each entry.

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
const TOMBSTONE: u32 = u32::MAX;

/// Entries ordered by key, and then from the highest sequence number down.
pub(super) struct SkipList {
    head: [Link; LEVELS],
    arena: Mutex<Arena>,
}

struct Arena {
    bump: Bump,
    random: u64,
}

type Link = AtomicPtr<Header>;

/// In memory: the links from the top level down, this header, the key, the value.
#[repr(C)]
struct Header {
    sequence: u64,
    key_bytes: u32,
    value_bytes: u32,
}

impl SkipList {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        let arena = Arena { bump: Bump::with_capacity(bytes), random: 0x9e37_79b9_7f4a_7c15 };
        Self { head: Default::default(), arena: Mutex::new(arena) }
    }

    /// Adds an entry, ahead of any with the same key and sequence number.
    pub(super) fn insert(&self, entry: Entry<'_>, sequence: u64) {
        let mut arena = self.arena.lock();
        let height = arena.next_height();
        let node = self.allocate(&arena.bump, height, entry, sequence);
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
        let (mut left, mut right) = (None, None);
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

    fn allocate(&self, bump: &Bump, height: usize, entry: Entry<'_>, sequence: u64) -> Node<'_> {
        let length =
            |bytes: &[u8]| i32::try_from(bytes.len()).expect("a batch is under 2 GiB") as u32;
        let (key, value) = (entry.key, entry.value.unwrap_or_default());
        let value_bytes = entry.value.map_or(TOMBSTONE, length);
        let fields = Header { sequence, key_bytes: length(key), value_bytes };
        let tower_bytes = (height * size_of::<Link>()).next_multiple_of(align_of::<Header>());
        let size = tower_bytes + size_of::<Header>() + key.len() + value.len();
        let layout = Layout::from_size_align(size, align_of::<Header>());
        let start = bump.alloc_layout(layout.expect("an entry fits in memory"));
        // SAFETY: the allocation is fresh, is aligned for links and the header, and has room for
        // exactly these four parts. Zero bytes are null links.
        unsafe {
            start.write_bytes(0, tower_bytes);
            let header = start.add(tower_bytes).cast::<Header>();
            header.write(fields);
            let bytes = header.add(1).cast::<u8>().as_ptr();
            ptr::copy_nonoverlapping(key.as_ptr(), bytes, key.len());
            ptr::copy_nonoverlapping(value.as_ptr(), bytes.add(key.len()), value.len());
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
    // Invariant, so that `Position::seek` cannot be handed a node of some other, longer-lived list.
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
        let &Header { key_bytes, value_bytes, .. } = self.header();
        // SAFETY: `allocate` put a key and value of these lengths after the header, in the same
        // allocation, and by invariants 1 and 2 they are live and never written again.
        unsafe {
            let key = self.header.add(1).cast::<u8>().as_ptr();
            let value = || slice::from_raw_parts(key.add(key_bytes as usize), value_bytes as usize);
            Entry {
                key: slice::from_raw_parts(key, key_bytes as usize),
                value: (value_bytes != TOMBSTONE).then(value),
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
        // SAFETY: the tower lies just below the header, and the caller vouches for its height.
        unsafe { self.header.cast::<Link>().sub(level + 1).as_ref() }
    }

    #[inline]
    fn precedes(self, key: &[u8], sequence: u64) -> bool {
        compare(self.entry().key, key).1.then(sequence.cmp(&self.sequence())) == Ordering::Less
    }
}

/// A place in a list that keeps the list alive, and so needs no lifetime.
pub(super) struct Position {
    list: Arc<SkipList>,
    header: Option<NonNull<Header>>,
}

// SAFETY: the pointer leads only into `list`, which is `Send + Sync` and which this keeps alive.
unsafe impl Send for Position {}

impl Position {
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
