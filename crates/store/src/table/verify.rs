//! Reads every byte of a table from its file, and checks that the parts agree.

use std::sync::Arc;

use forestall_filter::KeyHash;

use super::summary::Extent;
use super::{Table, TableCursor};
use crate::cursor::{Cursor, SeekStart};
use crate::{Options, Result};

impl Table {
    pub(crate) fn verify(&self) -> Result<()> {
        // Opened again, so that nothing is taken from memory.
        let options = Options::new().filters(false).pin_indexes(true);
        let table = Arc::new(Self::open(Arc::clone(&self.file), self.id(), &options)?);
        let filter = table.read_filter()?;

        let mut cursor = TableCursor::new(Arc::clone(&table), SeekStart::From(b""), None)?;
        let mut entries = 0;
        let mut tombstones = 0;
        let mut last_key = Vec::new();
        let mut verified = None;
        while let Some(entry) = cursor.entry() {
            let is_in_order = entries == 0 || last_key.as_slice() < entry.key;
            if !is_in_order || !table.covers(entry.key) {
                return Err(table.file.damaged(cursor.offset(), "keys are out of order"));
            }
            let extent = table.block_for(entry.key)?;
            if extent.offset != cursor.offset() {
                return Err(table.file.damaged(cursor.offset(), "the index misses this block"));
            }
            if verified.replace(extent) != Some(extent) {
                table.data(extent, None)?.verify().map_err(table.malformed(extent))?;
            }
            if filter.as_ref().is_some_and(|f| !f.may_contain_hash(KeyHash::new(entry.key))) {
                let offset = table.summary.filter.offset;
                return Err(table.file.damaged(offset, "the filter denies a key of its table"));
            }
            entries += 1;
            tombstones += u64::from(entry.value.is_none());
            entry.key.clone_into(&mut last_key);
            cursor.advance()?;
        }
        if (entries, tombstones) != (table.summary.entries, table.summary.tombstones) {
            return Err(table.file.damaged(cursor.offset(), "the count of entries is wrong"));
        }
        Ok(())
    }

    /// The data block that a lookup of `key` would read.
    fn block_for(&self, key: &[u8]) -> Result<Extent> {
        let (slot, _) = self.route(&self.root, self.summary.root, key)?;
        let (extent, index) = self.index(slot, None)?;
        Ok(self.route(&index, extent, key)?.1)
    }
}
