//! Walks a table's entries in either direction, one block at a time.

use std::sync::Arc;

use super::data::DataCursor;
use super::{Block, Extent, Table};
use crate::Result;
use crate::cache::BlockCache;
use crate::codec::successor;
use crate::cursor::{Cursor, Direction, Entry, SeekStart};

#[derive(Debug)]
pub(crate) struct TableCursor {
    table: Arc<Table>,
    /// `None` for a merge, whose inputs are about to be deleted.
    cache: Option<Arc<BlockCache>>,
    direction: Direction,
    root_slot: usize,
    index: Block,
    index_extent: Extent,
    index_slot: usize,
    data: DataCursor,
    data_extent: Extent,
    is_done: bool,
}

impl TableCursor {
    pub(crate) fn new(
        table: Arc<Table>,
        start: SeekStart<'_>,
        cache: Option<Arc<BlockCache>>,
    ) -> Result<Self> {
        let key = match start {
            SeekStart::From(key) | SeekStart::Below(Some(key)) => key,
            SeekStart::Below(None) => &successor(&table.summary.last_key),
        };
        let (root_slot, _) = table.route(&table.root, table.summary.root, key)?;
        let (index_extent, index) = table.index(root_slot, cache.as_deref())?;
        let index = index.into_owned();
        let (index_slot, data_extent) = table.route(&index, index_extent, key)?;
        let mut data = DataCursor::new(table.data(data_extent, cache.as_deref())?);
        data.seek(key).map_err(table.malformed(data_extent))?;

        let direction = start.direction();
        let mut cursor = Self {
            table,
            cache,
            direction,
            root_slot,
            index,
            index_extent,
            index_slot,
            data,
            data_extent,
            is_done: false,
        };
        if direction == Direction::Backward || cursor.data.entry().is_none() {
            cursor.advance()?;
        }
        Ok(cursor)
    }

    /// Where the current entry's block starts.
    pub(super) fn offset(&self) -> u64 {
        self.data_extent.offset
    }

    /// Loads the next data block and positions the cursor before its entries. Returns `false` at
    /// the end.
    fn enter_next_block(&mut self) -> Result<bool> {
        let table = &self.table;
        let cache = self.cache.as_deref();
        let data_blocks = table.children(&self.index, self.index_extent)?;
        let index_blocks = table.children(&table.root, table.summary.root)?;
        if let Some(slot) = self.direction.step(self.index_slot, data_blocks) {
            self.index_slot = slot;
        } else if let Some(slot) = self.direction.step(self.root_slot, index_blocks) {
            let (at, index) = table.index(slot, cache)?;
            self.root_slot = slot;
            self.index_extent = at;
            self.index = index.into_owned();
            self.index_slot = match self.direction {
                Direction::Forward => 0,
                Direction::Backward => table.children(&self.index, at)? - 1,
            };
        } else {
            return Ok(false);
        }
        self.data_extent = table.child(&self.index, self.index_extent, self.index_slot)?;
        self.data.enter(table.data(self.data_extent, cache)?, self.direction);
        Ok(true)
    }
}

impl Cursor for TableCursor {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        if self.is_done { None } else { self.data.entry() }
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        while !self.is_done {
            let moved = match self.direction {
                Direction::Forward => self.data.next(),
                Direction::Backward => self.data.previous(),
            };
            if moved.map_err(self.table.malformed(self.data_extent))? {
                break;
            }
            self.is_done = !self.enter_next_block()?;
        }
        Ok(())
    }
}
