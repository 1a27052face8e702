//! The bounded cache that data and index blocks are paged through.
//!
//! Once it is full, a data block gets in only on its second miss within a short time. A block that
//! is read once then evicts nothing, and is read into memory that the processor has just used,
//! which is much of the cost of a miss. Table ids are never reused, so nothing is invalidated.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use quick_cache::{DefaultHashBuilder, Weighter};

use crate::stats::{Counter, Counters};
use crate::table::Block;

/// What a cached block costs beyond its bytes: its slot, its allocation's header, and the memory
/// of a block that was evicted.
const OVERHEAD_BYTES: u64 = 128;

/// A table's id and a block's offset.
type Key = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Index,
    Data,
}

#[derive(Debug)]
pub(crate) struct BlockCache {
    blocks: quick_cache::sync::Cache<Key, Block, BySize>,
    /// Bytes that may yet be admitted without a second miss. It is used up once.
    free_bytes: AtomicU64,
    /// A few bits of the hashes of recent misses. A collision only admits a block early or late.
    missed: Box<[AtomicU16]>,
    hasher: DefaultHashBuilder,
    pub(crate) counters: Arc<Counters>,
}

impl BlockCache {
    pub(crate) fn new(bytes: u64, block_bytes: u64, counters: Arc<Counters>) -> Self {
        let blocks = (bytes / (block_bytes + OVERHEAD_BYTES)) as usize;
        Self {
            blocks: quick_cache::sync::Cache::with_weighter(blocks, bytes, BySize),
            free_bytes: bytes.into(),
            missed: (0..=(blocks / 2).min(1 << 20)).map(|_| AtomicU16::new(0)).collect(),
            hasher: DefaultHashBuilder::default(),
            counters,
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<Block> {
        self.blocks.get(&key).inspect(|_| self.counters.add(Counter::CacheHits, 1))
    }

    /// Counts a block that was read from its file, and caches it if the admission rule allows.
    pub(crate) fn offer(&self, key: Key, kind: BlockKind, block: &Block) {
        let counter = match kind {
            BlockKind::Index => Counter::IndexBlocksRead,
            BlockKind::Data => Counter::BlocksRead,
        };
        self.counters.add(counter, 1);
        let take = |free_bytes: u64| free_bytes.checked_sub(BySize.weight(&key, block));
        let fits = self.free_bytes.fetch_update(Relaxed, Relaxed, take).is_ok();
        if fits || kind == BlockKind::Index || self.missed_recently(key) {
            self.blocks.insert(key, block.clone());
        }
    }

    fn missed_recently(&self, key: Key) -> bool {
        let hash = self.hasher.hash_one(key);
        let slot = &self.missed[(hash >> 16) as usize % self.missed.len()];
        let was_there = slot.load(Relaxed) == hash as u16;
        slot.store(hash as u16, Relaxed);
        was_there
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.blocks.weight()
    }
}

#[derive(Clone, Debug)]
struct BySize;

impl Weighter<Key, Block> for BySize {
    fn weight(&self, _: &Key, block: &Block) -> u64 {
        block.size() + OVERHEAD_BYTES
    }
}
