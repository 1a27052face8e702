//! A sorted, immutable file with at most one entry for each key.
//!
//! Its filter and the root of its index stay in memory. The root lists index blocks, and those list
//! data blocks; both kinds are paged through the cache. A filter that cannot be read is left out,
//! which costs reads and changes no answer.

mod block;
mod builder;
mod cursor;
mod data;
mod index;
mod summary;
mod verify;

use std::borrow::Cow;
use std::sync::Arc;

use forestall_filter::{KeyHash, SplitBlockFilter};

use self::data::{DataBlock, Found};
use self::index::Index;
use self::summary::{Extent, TableSummary};
use crate::cache::{BlockCache, BlockKind};
use crate::codec::{Malformed, compare};
use crate::folder::File;
use crate::lookup::ReadMode;
use crate::{Error, Options, Result};

pub(crate) use block::Block;
pub(crate) use builder::TableBuilder;
pub(crate) use cursor::TableCursor;

#[derive(Debug)]
pub(crate) struct Table {
    filter: Option<SplitBlockFilter>,
    pub(crate) summary: TableSummary,
    pub(crate) filter_is_damaged: bool,
    root: Block,
    /// Every index block, if indexes are pinned. Otherwise none.
    pinned: Vec<Block>,
    file: Arc<File>,
}

/// What a table holds for a key.
pub(crate) enum TableLookup {
    Value(Vec<u8>),
    Tombstone,
    /// No entry, so older tables decide.
    Nothing,
    /// A non-blocking lookup needs a block from the disk.
    WouldWait,
}

impl Table {
    pub(crate) fn open(file: Arc<File>, id: u64, options: &Options) -> Result<Self> {
        let summary = TableSummary::read(&file, id)?;
        let root = check(&file, summary.root, summary.root.read(&file)?.into())?;
        let mut table =
            Self { filter: None, summary, filter_is_damaged: false, root, pinned: vec![], file };
        if options.filters {
            match table.read_filter() {
                Ok(filter) => table.filter = filter,
                Err(error @ Error::Damaged { .. }) => {
                    tracing::warn!(%error, "a table's filter will say \"maybe\" to every key");
                    table.filter_is_damaged = true;
                }
                Err(error) => return Err(error),
            }
        }
        if options.pin_indexes {
            let slots = 0..table.children(&table.root, table.summary.root)?;
            let blocks = slots.map(|slot| Ok(table.index(slot, None)?.1.into_owned()));
            table.pinned = blocks.collect::<Result<_>>()?;
        }
        Ok(table)
    }

    pub(crate) fn id(&self) -> u64 {
        self.summary.id
    }

    pub(crate) fn size(&self) -> u64 {
        self.file.size()
    }

    pub(crate) fn filter_bytes(&self) -> u64 {
        self.filter.as_ref().map_or(0, |filter| filter.size_bytes() as u64)
    }

    pub(crate) fn resident_index_bytes(&self) -> u64 {
        self.root.size() + self.pinned.iter().map(Block::size).sum::<u64>()
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// `false` only if the table has no entry for the key with this hash.
    #[inline]
    pub(crate) fn may_contain(&self, hash: KeyHash) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_contain_hash(hash))
    }

    #[inline]
    pub(crate) fn covers(&self, key: &[u8]) -> bool {
        compare(&self.summary.first_key, key).1.is_le()
            && compare(key, &self.summary.last_key).1.is_le()
    }

    /// Searches the table.
    pub(crate) fn get(
        &self,
        key: &[u8],
        cache: &BlockCache,
        mode: ReadMode,
    ) -> Result<TableLookup> {
        let (slot, extent) = self.route(&self.root, self.summary.root, key)?;
        let index = match self.pinned.get(slot) {
            Some(index) => Some(Cow::Borrowed(index)),
            None => self.fetch(extent, BlockKind::Index, cache, mode)?.map(Cow::Owned),
        };
        let Some(index) = index else { return Ok(TableLookup::WouldWait) };

        let (_, extent) = self.route(&index, extent, key)?;
        let Some(data) = self.fetch(extent, BlockKind::Data, cache, mode)? else {
            return Ok(TableLookup::WouldWait);
        };
        let data = DataBlock::parse(data).map_err(self.malformed(extent))?;
        Ok(match data.find(key).map_err(self.malformed(extent))? {
            Found::Value(value) => TableLookup::Value(value.to_vec()),
            Found::Tombstone => TableLookup::Tombstone,
            Found::Nothing => TableLookup::Nothing,
        })
    }

    /// A block from the cache or the file, or `None` if that would take a wait that is not allowed.
    #[inline]
    fn fetch(
        &self,
        extent: Extent,
        kind: BlockKind,
        cache: &BlockCache,
        mode: ReadMode,
    ) -> Result<Option<Block>> {
        let key = (self.id(), extent.offset);
        if let Some(block) = cache.get(key) {
            return Ok(Some(block));
        }
        let block = self.read(extent, mode)?;
        if let Some(block) = &block {
            cache.offer(key, kind, block);
        }
        Ok(block)
    }

    fn read(&self, extent: Extent, mode: ReadMode) -> Result<Option<Block>> {
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, extent.size as usize).collect();
        let buffer = Arc::get_mut(&mut bytes).expect("the buffer is new");
        match mode {
            ReadMode::Blocking => self.file.read_at(buffer, extent.offset)?,
            ReadMode::NonBlocking if self.file.try_read_at(buffer, extent.offset) => {}
            ReadMode::NonBlocking => return Ok(None),
        }
        check(&self.file, extent, bytes).map(Some)
    }

    /// A block, however long it takes. With no cache, nothing is kept or counted.
    fn block(&self, extent: Extent, kind: BlockKind, cache: Option<&BlockCache>) -> Result<Block> {
        let block = match cache {
            Some(cache) => self.fetch(extent, kind, cache, ReadMode::Blocking)?,
            None => self.read(extent, ReadMode::Blocking)?,
        };
        Ok(block.expect("a blocking read always has a result"))
    }

    /// The index block in a slot of the root.
    fn index(&self, slot: usize, cache: Option<&BlockCache>) -> Result<(Extent, Cow<'_, Block>)> {
        let extent = self.child(&self.root, self.summary.root, slot)?;
        Ok(match self.pinned.get(slot) {
            Some(index) => (extent, Cow::Borrowed(index)),
            None => (extent, Cow::Owned(self.block(extent, BlockKind::Index, cache)?)),
        })
    }

    fn data(&self, extent: Extent, cache: Option<&BlockCache>) -> Result<DataBlock> {
        DataBlock::parse(self.block(extent, BlockKind::Data, cache)?)
            .map_err(self.malformed(extent))
    }

    /// The slot and extent of the only child of `index` that could hold `key`.
    #[inline]
    fn route(&self, index: &Block, extent: Extent, key: &[u8]) -> Result<(usize, Extent)> {
        let route = |index: Index<'_>| {
            let slot = index.slot_for(key)?;
            Ok((slot, index.child(slot, self.size())?))
        };
        Index::parse(index.body()).and_then(route).map_err(self.malformed(extent))
    }

    fn child(&self, index: &Block, extent: Extent, slot: usize) -> Result<Extent> {
        let child = Index::parse(index.body()).and_then(|index| index.child(slot, self.size()));
        child.map_err(self.malformed(extent))
    }

    fn children(&self, index: &Block, extent: Extent) -> Result<usize> {
        Index::parse(index.body()).map(Index::children).map_err(self.malformed(extent))
    }

    fn read_filter(&self) -> Result<Option<SplitBlockFilter>> {
        let extent = self.summary.filter;
        if extent.size == 0 {
            return Ok(None);
        }
        let filter = SplitBlockFilter::from_bytes(&extent.read(&self.file)?);
        filter.map(Some).map_err(|_| self.file.damaged(extent.offset, "the filter cannot be read"))
    }

    fn malformed(&self, extent: Extent) -> impl Fn(Malformed) -> Error {
        move |_| self.file.damaged(extent.offset, "a block does not parse")
    }
}

fn check(file: &File, extent: Extent, bytes: Arc<[u8]>) -> Result<Block> {
    Block::check(bytes).map_err(|_| file.damaged(extent.offset, "a block's checksum is wrong"))
}
