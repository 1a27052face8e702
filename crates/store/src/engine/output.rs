//! Writes a stream of entries as tables, dropping dead entries and needless tombstones.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Engine;
use crate::cursor::{Cursor, Entry};
use crate::lookup::LookupKey;
use crate::options::DropHook;
use crate::run::Run;
use crate::stats::Counter;
use crate::table::{Table, TableBuilder};
use crate::{Error, Result};

impl Engine {
    /// Writes entries from `source` until a table is full or the source ends, and leaves the source
    /// on the first entry not dealt with. `None` if every entry was dropped.
    ///
    /// `older` are all the runs beneath these entries. A tombstone is dropped when their filters
    /// show that it has nothing to hide; a false positive only keeps it longer.
    pub(super) fn write_table(
        &self,
        source: &mut impl Cursor,
        older: &[Run],
        hook: Option<&DropHook>,
        should_stop: impl Fn() -> bool,
    ) -> Result<Option<Arc<Table>>> {
        let limit = self.options.table_limit(self.view.load().runs.iter().map(Run::size).sum());
        let mut builder: Option<TableBuilder<'_>> = None;
        while let Some(mut entry) = source.entry() {
            if builder.as_ref().is_some_and(|builder| builder.is_full(limit)) || should_stop() {
                break;
            }
            if is_dead(hook, entry)? {
                self.counters.add(Counter::EntriesDropped, 1);
                entry.value = None;
            }
            if entry.value.is_some() || may_hide_a_value(older, entry.key) {
                let create = || TableBuilder::create(&self.folder, self.new_id(), &self.options);
                match &mut builder {
                    Some(builder) => builder.add(entry)?,
                    None => builder.insert(create()?).add(entry)?,
                }
            }
            source.advance()?;
        }
        builder.map(|builder| builder.finish().map(Arc::new)).transpose()
    }
}

fn may_hide_a_value(older: &[Run], key: &[u8]) -> bool {
    let probe = LookupKey::new(key);
    older.iter().any(|run| run.may_contain(probe))
}

fn is_dead(hook: Option<&DropHook>, entry: Entry<'_>) -> Result<bool> {
    let (Some(DropHook(hook)), Some(value)) = (hook, entry.value) else { return Ok(false) };
    // The hook sees none of the store's state, so a panic leaves none half changed.
    catch_unwind(AssertUnwindSafe(|| hook(entry.key, value))).map_err(|_| Error::HookPanicked)
}
