//! Writes a table from entries in key order. Only the keys' hashes and the index pile up in memory.

use std::mem::take;
use std::sync::Arc;

use forestall_filter::{KeyHash, SplitBlockFilter};

use super::Table;
use super::data::DataBuilder;
use super::index::IndexBuilder;
use super::summary::{Extent, TableSummary};
use crate::codec::compare;
use crate::cursor::Entry;
use crate::folder::{File, FileName, Folder};
use crate::{Options, Result};

/// Keeps the root, which stays in memory, small even when keys are as long as blocks.
const INDEX_CHILDREN_MIN: usize = 16;

/// An index locates its children with 32 bits. This leaves room for the largest block.
const INDEX_SPAN_MAX: u64 = 1 << 30;

const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct TableBuilder<'a> {
    options: &'a Options,
    output: Output,
    summary: TableSummary,
    hashes: Vec<KeyHash>,
    data: DataBuilder,
    /// The shortest key that tells the open data block from the one before it.
    separator: Vec<u8>,
    index: IndexBuilder,
    /// The finished index blocks, which follow all the data in the file.
    index_blocks: Vec<u8>,
    root: IndexBuilder,
}

#[derive(Debug)]
struct Output {
    file: Arc<File>,
    pending: Vec<u8>,
}

impl<'a> TableBuilder<'a> {
    pub(crate) fn create(folder: &Folder, id: u64, options: &'a Options) -> Result<Self> {
        Ok(Self {
            options,
            output: Output { file: folder.create(FileName::Table(id))?, pending: Vec::new() },
            summary: TableSummary { id, ..TableSummary::default() },
            hashes: Vec::new(),
            data: DataBuilder::default(),
            separator: Vec::new(),
            index: IndexBuilder::default(),
            index_blocks: Vec::new(),
            root: IndexBuilder::default(),
        })
    }

    /// Whether the file would be about `limit` bytes if it were finished now.
    pub(crate) fn is_full(&self, limit: u64) -> bool {
        let filter_bits = self.hashes.len() as u64 * u64::from(self.options.filter_bits_per_key);
        self.output.size() + self.data.size() + self.root.span() + filter_bits / 8 >= limit
            || self.root.span() >= INDEX_SPAN_MAX
    }

    /// Adds an entry whose key is greater than the last one's.
    pub(crate) fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        // A large value gets a block to itself, so that its neighbours stay cheap to read.
        let is_large = entry.value.is_some_and(|v| v.len() as u64 > self.options.block_bytes);
        if !self.data.is_empty() && (is_large || self.data.size() >= self.options.block_bytes) {
            self.end_data_block();
            let is_long = self.index.children() >= INDEX_CHILDREN_MIN
                && self.index.size() >= self.options.block_bytes;
            if is_long || self.index.span() >= INDEX_SPAN_MAX {
                self.end_index_block();
            }
            if self.output.pending.len() >= WRITE_BYTES {
                self.output.write()?;
            }
        }

        let (shared, order) = compare(&self.summary.last_key, entry.key);
        if self.summary.entries == 0 {
            self.summary.first_key = entry.key.to_vec();
        } else if order.is_ge() {
            return Err(self.output.file.damaged(self.output.size(), "a source is out of order"));
        } else if self.data.is_empty() {
            self.separator = entry.key[..=shared].to_vec();
        }
        self.data.add(entry, shared);

        self.summary.last_key.truncate(shared);
        self.summary.last_key.extend_from_slice(&entry.key[shared..]);
        self.summary.entries += 1;
        self.summary.tombstones += u64::from(entry.value.is_none());
        if self.options.filters {
            self.hashes.push(KeyHash::new(entry.key));
        }
        Ok(())
    }

    /// Ends a table that has an entry, syncs it, and opens it as a later run of the program would.
    pub(crate) fn finish(mut self) -> Result<Table> {
        self.end_data_block();
        self.end_index_block();
        let index = self.output.push(|out| out.append(&mut self.index_blocks));
        self.summary.root = self.output.push(|out| drop(self.root.finish(index.offset, out)));
        self.summary.index_bytes = index.size + self.summary.root.size;

        // A filter too large to allocate is left out: the table is right without one.
        let keys = self.hashes.len() as u64;
        let bits = self.options.filter_bits_per_key.into();
        if keys > 0
            && let Ok(mut filter) = SplitBlockFilter::with_bits_per_key(keys, bits)
        {
            filter.extend(self.hashes);
            self.summary.filter = self.output.push(|out| out.append(&mut filter.to_bytes()));
        }

        self.summary.encode(&mut self.output.pending);
        self.output.write()?;
        self.output.file.sync()?;
        Table::open(self.output.file, self.summary.id, self.options)
    }

    fn end_data_block(&mut self) {
        let block = self.output.push(|out| self.data.finish(out));
        self.index.add(take(&mut self.separator), block.size);
    }

    fn end_index_block(&mut self) {
        let start = self.output.size() - self.index.span();
        let before = self.index_blocks.len();
        let separator = take(&mut self.index).finish(start, &mut self.index_blocks);
        self.root.add(separator, (self.index_blocks.len() - before) as u64);
    }
}

impl Output {
    fn size(&self) -> u64 {
        self.file.size() + self.pending.len() as u64
    }

    fn push(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> Extent {
        let offset = self.size();
        append(&mut self.pending);
        Extent { offset, size: self.size() - offset }
    }

    fn write(&mut self) -> Result<()> {
        self.file.append(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}
