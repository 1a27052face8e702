//! Writes full memtables as runs, oldest first, on a thread that merges never hold up.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Engine, EngineState, JobKind, TICK};
use crate::Result;
use crate::cursor::{Cursor, SeekStart};
use crate::memtable::Memtable;
use crate::run::Run;
use crate::stats::Counter;
use crate::view::View;

impl Engine {
    pub(crate) fn flush_until_stopped(&self) {
        let mut state = self.state.lock();
        while !self.is_stopping() {
            let oldest = state.frozen_logs.front().map(|log| log.id());
            if let Some(log) = oldest
                && state.flushes.is_due()
            {
                state.is_flushing = true;
                let outcome = MutexGuard::unlocked(&mut state, || self.flush_oldest(log));
                state.is_flushing = false;
                self.finish(&mut state, JobKind::Flush, outcome);
            } else if self.changed.wait_for(&mut state, TICK).timed_out() {
                MutexGuard::unlocked(&mut state, || self.folder.remove_unused());
            }
        }
    }

    fn flush_oldest(&self, log: u64) -> Result<()> {
        let memtable = self.view.load().frozen.last().map(Arc::clone);
        let memtable = memtable.expect("each frozen log has a memtable");
        let outcome = self.flush_memtable(&memtable, log + 1, |view, state| {
            view.frozen.pop();
            state.frozen_logs.pop_front();
        });
        self.folder.remove_unused();
        outcome
    }

    /// Makes the oldest memtable the newest run. `retire` takes the memtable out of the view.
    pub(super) fn flush_memtable(
        &self,
        memtable: &Memtable,
        next_log: u64,
        retire: impl FnOnce(&mut View, &mut EngineState),
    ) -> Result<()> {
        let mut source = memtable.cursor(SeekStart::From(b""), u64::MAX);
        let mut tables = Vec::new();
        while source.entry().is_some() {
            let older = self.view.load().runs.clone();
            tables.extend(self.write_table(&mut source, &older, None, || false)?);
        }
        let run = Run::new(self.new_id(), tables);
        self.commit(Some(next_log), |runs| drop(runs.splice(..0, run)), retire)?;
        self.counters.add(Counter::Flushes, memtable.entries().min(1));
        Ok(())
    }
}
