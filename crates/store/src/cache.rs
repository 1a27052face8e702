//! The bounded cache that data and index blocks are paged through.
//!
//! It is sharded, and a block has to be asked for again to displace those that have been, so a
//! scan does not empty it. Table ids are never reused, so nothing has to be invalidated.

use std::sync::Arc;

use quick_cache::Weighter;

use crate::stats::{Counter, Counters};
use crate::table::Block;

/// What a cached block costs beyond its bytes: its slot, its allocation's header, and the memory
/// of a block that was evicted.
const OVERHEAD_BYTES: u64 = 128;

/// A table's id and a block's offset.
type Key = (u64, u64);

#[derive(Debug)]
pub(crate) struct BlockCache {
    blocks: quick_cache::sync::Cache<Key, Block, BySize>,
    pub(crate) counters: Arc<Counters>,
}

impl BlockCache {
    pub(crate) fn new(bytes: u64, block_bytes: u64, counters: Arc<Counters>) -> Self {
        let blocks = (bytes / (block_bytes + OVERHEAD_BYTES)) as usize;
        Self { blocks: quick_cache::sync::Cache::with_weighter(blocks, bytes, BySize), counters }
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<Block> {
        self.blocks.get(&key).inspect(|_| self.counters.add(Counter::CacheHits, 1))
    }

    pub(crate) fn insert(&self, key: Key, block: &Block) {
        self.blocks.insert(key, block.clone());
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
