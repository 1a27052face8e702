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
use crate::lookup::{ReadMode, TryGet};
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

    /// Searches the table. `None` means that it has no entry for the key, and older tables decide.
    pub(crate) fn get(
        &self,
        key: &[u8],
        cache: &BlockCache,
        mode: ReadMode,
    ) -> Result<Option<TryGet>> {
        let (slot, at) = self.route(&self.root, self.summary.root, key)?;
        let index = match self.pinned.get(slot) {
            Some(index) => Some(Cow::Borrowed(index)),
            None => self.fetch(at, BlockKind::Index, cache, mode)?.map(Cow::Owned),
        };
        let Some(index) = index else { return Ok(Some(TryGet::WouldWait)) };

        let (_, at) = self.route(&index, at, key)?;
        let Some(data) = self.fetch(at, BlockKind::Data, cache, mode)? else {
            return Ok(Some(TryGet::WouldWait));
        };
        let data = DataBlock::parse(data).map_err(self.malformed(at))?;
        Ok(match data.find(key).map_err(self.malformed(at))? {
            Found::Value(value) => Some(TryGet::Ready(Some(value.to_vec()))),
            Found::Tombstone => Some(TryGet::Ready(None)),
            Found::Nothing => None,
        })
    }

    /// A block from the cache or the file, or `None` if that would take a wait that is not allowed.
    #[inline]
    fn fetch(
        &self,
        at: Extent,
        kind: BlockKind,
        cache: &BlockCache,
        mode: ReadMode,
    ) -> Result<Option<Block>> {
        let key = (self.id(), at.offset);
        if let Some(block) = cache.get(key) {
            return Ok(Some(block));
        }
        let block = self.read(at, mode)?;
        if let Some(block) = &block {
            cache.offer(key, kind, block);
        }
        Ok(block)
    }

    fn read(&self, at: Extent, mode: ReadMode) -> Result<Option<Block>> {
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, at.size as usize).collect();
        let buffer = Arc::get_mut(&mut bytes).expect("the buffer is new");
        match mode {
            ReadMode::Blocking => self.file.read_at(buffer, at.offset)?,
            ReadMode::NonBlocking if self.file.try_read_at(buffer, at.offset) => {}
            ReadMode::NonBlocking => return Ok(None),
        }
        check(&self.file, at, bytes).map(Some)
    }

    /// A block, however long it takes. With no cache, nothing is kept or counted.
    fn block(&self, at: Extent, kind: BlockKind, cache: Option<&BlockCache>) -> Result<Block> {
        let block = match cache {
            Some(cache) => self.fetch(at, kind, cache, ReadMode::Blocking)?,
            None => self.read(at, ReadMode::Blocking)?,
        };
        Ok(block.expect("a blocking read always has a result"))
    }

    /// The index block in a slot of the root.
    fn index(&self, slot: usize, cache: Option<&BlockCache>) -> Result<(Extent, Cow<'_, Block>)> {
        let at = self.child(&self.root, self.summary.root, slot)?;
        Ok(match self.pinned.get(slot) {
            Some(index) => (at, Cow::Borrowed(index)),
            None => (at, Cow::Owned(self.block(at, BlockKind::Index, cache)?)),
        })
    }

    fn data(&self, at: Extent, cache: Option<&BlockCache>) -> Result<DataBlock> {
        DataBlock::parse(self.block(at, BlockKind::Data, cache)?).map_err(self.malformed(at))
    }

    /// The slot and extent of the only child of `index` that could hold `key`.
    #[inline]
    fn route(&self, index: &Block, at: Extent, key: &[u8]) -> Result<(usize, Extent)> {
        let route = |index: Index<'_>| {
            let slot = index.slot_for(key)?;
            Ok((slot, index.child(slot, self.size())?))
        };
        Index::parse(index.body()).and_then(route).map_err(self.malformed(at))
    }

    fn child(&self, index: &Block, at: Extent, slot: usize) -> Result<Extent> {
        let child = Index::parse(index.body()).and_then(|index| index.child(slot, self.size()));
        child.map_err(self.malformed(at))
    }

    fn children(&self, index: &Block, at: Extent) -> Result<usize> {
        Index::parse(index.body()).map(Index::children).map_err(self.malformed(at))
    }

    fn read_filter(&self) -> Result<Option<SplitBlockFilter>> {
        let at = self.summary.filter;
        if at.size == 0 {
            return Ok(None);
        }
        let filter = SplitBlockFilter::from_bytes(&at.read(&self.file)?);
        filter.map(Some).map_err(|_| self.file.damaged(at.offset, "the filter cannot be read"))
    }

    fn malformed(&self, at: Extent) -> impl Fn(Malformed) -> Error {
        move |_| self.file.damaged(at.offset, "a block does not parse")
    }
}

fn check(file: &File, at: Extent, bytes: Arc<[u8]>) -> Result<Block> {
    Block::check(bytes).map_err(|_| file.damaged(at.offset, "a block's checksum is wrong"))
}
