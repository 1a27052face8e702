//! Merges neighbouring runs into one, a table at a time.
//!
//! Each step writes one table and commits it, raising the inputs' floors past the keys that it
//! consumed. Input tables entirely below the floor are removed at once, so a merge of any size
//! needs only a few tables of spare disk and of filter memory, and a crash or a close loses one
//! step at most.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Engine, EngineState, JobKind, TICK};
use crate::Result;
use crate::cursor::{Cursor, Direction, MergingCursor, SeekStart};
use crate::policy::{self, RunShape};
use crate::run::Run;
use crate::stats::Counter;
use crate::table::Table;

/// The ids of a merge's runs. In the view, the output stands just before the inputs.
#[derive(Debug)]
struct Merge {
    inputs: Vec<u64>,
    output: u64,
}

impl Engine {
    pub(crate) fn merge_until_stopped(&self) {
        let mut state = self.state.lock();
        while !self.is_stopping() {
            let may_start = state.waiting_to_compact == 0 && state.merges.is_due();
            if may_start && let Some(inputs) = self.pick(&state) {
                let outcome = self.merge(&mut state, inputs);
                self.finish(&mut state, JobKind::Merge, outcome);
            } else {
                self.changed.wait_for(&mut state, TICK);
            }
        }
    }

    /// Merges all runs on the caller's thread.
    pub(crate) fn compact(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.waiting_to_compact += 1;
        self.changed.wait_while(&mut state, |state| !state.merging.is_empty());
        state.waiting_to_compact -= 1;
        let inputs: Vec<_> = self.view.load().runs.iter().map(|run| run.id).collect();
        let outcome = if inputs.is_empty() { Ok(()) } else { self.merge(&mut state, inputs) };
        self.changed.notify_all();
        outcome
    }

    pub(crate) fn wait_for_compaction(&self) -> Result<()> {
        self.wait_for(JobKind::Flush, |state| state.frozen_logs.is_empty() && !state.is_flushing)?;
        self.wait_for(JobKind::Merge, |state| {
            state.merging.is_empty() && self.pick(state).is_none()
        })?;
        self.folder.remove_unused();
        Ok(())
    }

    /// The ids of the runs that should be merged now.
    fn pick(&self, state: &EngineState) -> Option<Vec<u64>> {
        if !self.options.auto_compaction {
            return None;
        }
        let view = self.view.load();
        let shape = |run: &Run| RunShape {
            bytes: run.size(),
            entries: run.tables.iter().map(|table| table.summary.entries).sum(),
            tombstones: run.tables.iter().map(|table| table.summary.tombstones).sum(),
            is_merging: state.merging.contains(&run.id),
        };
        let range = policy::pick(&view.runs.iter().map(shape).collect::<Vec<_>>(), &self.options)?;
        Some(view.runs[range].iter().map(|run| run.id).collect())
    }

    /// Marks the runs as merging, merges them without the lock, and unmarks them.
    fn merge(&self, state: &mut MutexGuard<'_, EngineState>, inputs: Vec<u64>) -> Result<()> {
        let merge = Merge { inputs, output: self.new_id() };
        state.merging.extend(merge.inputs.iter().chain([&merge.output]));
        let outcome = MutexGuard::unlocked(state, || {
            while !self.is_stopping() {
                let step = self.merge_step(&merge);
                self.folder.remove_unused();
                if step? == MergeProgress::Done {
                    self.counters.add(Counter::Merges, 1);
                    break;
                }
            }
            Ok(())
        });
        state.merging.retain(|&id| !merge.has(id));
        outcome
    }

    fn merge_step(&self, merge: &Merge) -> Result<MergeProgress> {
        let runs = self.view.load().runs.clone();
        let is_input = |run: &&Run| merge.inputs.contains(&run.id);
        let cursors =
            runs.iter().filter(is_input).map(|run| run.cursor(SeekStart::From(b""), None));
        let mut source = MergingCursor::new(cursors.collect::<Result<_>>()?, Direction::Forward)?;

        let older = &runs[merge.span(&runs).end..];
        let hook = self.options.drop_when.as_ref();
        let table = self.write_table(&mut source, older, hook, || self.is_stopping())?;
        let floor = source.entry().map(|entry| Arc::from(entry.key));
        self.commit(None, |runs| merge.advance(runs, table, floor.as_ref()), |_, _| ())?;
        Ok(if floor.is_some() { MergeProgress::More } else { MergeProgress::Done })
    }
}

#[derive(Debug, PartialEq, Eq)]
enum MergeProgress {
    More,
    Done,
}

impl Merge {
    fn has(&self, run: u64) -> bool {
        run == self.output || self.inputs.contains(&run)
    }

    /// Where this merge's runs are now. Flushes and other merges shift them, but never separate
    /// them.
    fn span(&self, runs: &[Run]) -> std::ops::Range<usize> {
        let start = runs.iter().take_while(|run| !self.has(run.id)).count();
        start..start + runs.iter().filter(|run| self.has(run.id)).count()
    }

    /// Adds `table` to the output, and cuts the inputs down to `floor`, or with none to nothing.
    fn advance(&self, runs: &mut Vec<Run>, table: Option<Arc<Table>>, floor: Option<&Arc<[u8]>>) {
        let span = self.span(runs);
        let (output, inputs): (Vec<_>, Vec<_>) =
            runs.drain(span.clone()).partition(|run| run.id == self.output);
        let tables = output.iter().flat_map(|run| run.tables.iter().cloned()).chain(table);
        let output = Run::new(self.output, tables.collect());
        let inputs = inputs.iter().filter_map(|run| run.above(floor?));
        runs.splice(span.start..span.start, output.into_iter().chain(inputs));
    }
}
