//! Writes a table from entries in key order. Only the keys' hashes and the root pile up in memory.

use std::sync::Arc;

use forestall_filter::{KeyHash, SplitBlockFilter};

use super::Table;
use super::block::BlockBuilder;
use super::summary::{Extent, Summary};
use crate::codec::compare;
use crate::cursor::Entry;
use crate::folder::{File, Folder, Name};
use crate::{Options, Result};

/// A lookup walks half this many entries; a restart costs four bytes and the shared prefix.
const RESTART_EVERY: usize = 8;

/// Keeps the root, which stays in memory, small even when keys are as long as blocks.
const INDEX_ENTRIES_MIN: usize = 16;

const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct TableBuilder<'a> {
    options: &'a Options,
    output: Output,
    summary: Summary,
    hashes: Vec<KeyHash>,
    data: Level,
    index: Level,
    root: BlockBuilder,
}

/// A block that is being filled, and the key that its parent will list it under: one that is
/// greater than every key before the block, and not greater than any in it.
#[derive(Debug)]
struct Level {
    block: BlockBuilder,
    separator: Vec<u8>,
}

#[derive(Debug)]
struct Output {
    file: Arc<File>,
    pending: Vec<u8>,
}

impl<'a> TableBuilder<'a> {
    pub(crate) fn create(folder: &Folder, id: u64, options: &'a Options) -> Result<Self> {
        let level = |every| Level { block: BlockBuilder::new(every), separator: Vec::new() };
        Ok(Self {
            options,
            output: Output { file: folder.create(Name::Table(id))?, pending: Vec::new() },
            summary: Summary { id, ..Summary::default() },
            hashes: Vec::new(),
            data: level(RESTART_EVERY),
            index: level(1),
            root: BlockBuilder::new(1),
        })
    }

    /// About the size that the file would have if it were finished now.
    pub(crate) fn size(&self) -> u64 {
        let filter_bits = self.hashes.len() as u64 * u64::from(self.options.filter_bits_per_key);
        self.output.size() + self.data.block.size() + filter_bits / 8
    }

    /// Adds an entry whose key is greater than the last one's.
    pub(crate) fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        // A large value gets a block to itself, so that its neighbours stay cheap to read.
        let is_large = entry.value.is_some_and(|v| v.len() as u64 > self.options.block_bytes);
        if is_large || self.data.block.size() >= self.options.block_bytes {
            self.end_data_block();
            if self.output.pending.len() >= WRITE_BYTES {
                self.output.write()?;
            }
        }

        let (shared, order) = compare(&self.summary.last_key, entry.key);
        if self.summary.entries == 0 {
            self.summary.first_key = entry.key.to_vec();
        } else if order.is_ge() {
            return Err(self.output.file.damaged(self.output.size(), "a source is out of order"));
        } else if self.data.block.entries() == 0 {
            self.data.separator.extend_from_slice(&entry.key[..=shared]);
        }
        self.data.block.add(entry, shared);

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
        self.summary.root = self.output.push(|out| self.root.finish(out));
        self.summary.index_bytes += self.summary.root.size;

        // A filter too large to allocate is left out: the table is right without one.
        let (keys, bits) = (self.hashes.len() as u64, self.options.filter_bits_per_key.into());
        if let (1.., Ok(mut filter)) = (keys, SplitBlockFilter::with_bits_per_key(keys, bits)) {
            filter.extend(self.hashes);
            self.summary.filter = self.output.push(|out| out.append(&mut filter.to_bytes()));
        }

        self.summary.encode(&mut self.output.pending);
        self.output.write()?;
        self.output.file.sync()?;
        Table::open(self.output.file, self.summary.id, self.options)
    }

    fn end_data_block(&mut self) {
        let index = &self.index.block;
        if index.size() >= self.options.block_bytes && index.entries() >= INDEX_ENTRIES_MIN {
            self.end_index_block();
        }
        if self.index.block.entries() == 0 {
            self.index.separator.clone_from(&self.data.separator);
        }
        self.data.end(&mut self.output, &mut self.index.block);
    }

    fn end_index_block(&mut self) {
        self.summary.index_bytes += self.index.end(&mut self.output, &mut self.root);
    }
}

impl Level {
    /// Writes the block if it has entries, lists it in `parent`, and returns its size.
    fn end(&mut self, output: &mut Output, parent: &mut BlockBuilder) -> u64 {
        if self.block.entries() == 0 {
            return 0;
        }
        let extent = output.push(|out| self.block.finish(out));
        let mut value = Vec::new();
        extent.encode(&mut value);
        parent.add(Entry { key: &self.separator, value: Some(&value) }, 0);
        self.separator.clear();
        extent.size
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
