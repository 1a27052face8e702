//! The path of a write: make room, append to the log, add to the memtable, and maybe sync.
//!
//! When a log fails, its memtable is the only good copy of what it held. The next write has that
//! memtable flushed before anything more is acknowledged, and then carries on with a new log.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{MappedMutexGuard, MutexGuard};

use super::{Engine, EngineState, JobKind};
use crate::log::LogWriter;
use crate::memtable::Memtable;
use crate::stats::Counter;
use crate::{Batch, Durability, Error, Result};

/// Writes wait when this many full memtables have not been flushed.
const FROZEN_MAX: usize = 2;

/// The shares of the disk cap that puts and deletes may fill. The rest is for compaction.
const PUT_EIGHTHS: u64 = 6;
const DELETE_EIGHTHS: u64 = 7;

#[derive(Debug)]
pub(super) struct Writer {
    log: LogWriter,
    memtable: Arc<Memtable>,
    /// A frozen memtable's log has failed.
    awaits_flush: bool,
}

impl Writer {
    pub(super) fn new(log: LogWriter, memtable: Arc<Memtable>) -> Self {
        Self { log, memtable, awaits_flush: false }
    }
}

impl Engine {
    pub(crate) fn write(&self, batch: &Batch, durability: Durability) -> Result<()> {
        let encoded = batch.encoded()?;
        let mut writer = self.healthy_writer()?;
        if !encoded.is_empty() {
            if writer.memtable.bytes() >= self.options.memtable_bytes {
                self.stall_if_behind()?;
                writer.log.drain()?;
                self.freeze(&mut writer)?;
            }
            let eighths = if batch.has_puts() { PUT_EIGHTHS } else { DELETE_EIGHTHS };
            self.folder.check_space(encoded.len() as u64, eighths)?;
            writer.log.append(encoded, durability == Durability::Buffered)?;
            writer.memtable.apply(encoded).expect("a batch decodes what it encoded");
            self.counters.add(Counter::BatchBytes, encoded.len() as u64);
        } else if durability != Durability::Buffered {
            writer.log.drain()?;
        }
        if durability == Durability::Synced {
            // Without the lock, so that others can append now and share the next sync.
            let log = Arc::clone(writer.log.log());
            drop(writer);
            log.sync(&self.folder, &self.counters)?;
        }
        Ok(())
    }

    /// Puts every write so far into a table.
    pub(crate) fn flush(&self) -> Result<()> {
        let mut writer = self.healthy_writer()?;
        if writer.memtable.entries() > 0 {
            self.wait_for(JobKind::Flush, |state| state.frozen_logs.len() < FROZEN_MAX)?;
            writer.log.drain()?;
            self.freeze(&mut writer)?;
        }
        let active = writer.log.log().id();
        drop(writer);
        self.wait_for(JobKind::Flush, |state| {
            state.frozen_logs.iter().all(|log| log.id() >= active)
        })?;
        self.folder.remove_unused();
        Ok(())
    }

    /// Syncs the log, and ends it with an empty record that says so. Damage to any record before
    /// that one can then be told from a torn tail.
    pub(crate) fn seal_log(&self) -> Result<()> {
        self.write(&Batch::new(), Durability::Synced)?;
        let mut writer = self.healthy_writer()?;
        // Nothing depends on this record, so a full disk is no reason to fail.
        if !writer.log.is_empty() {
            let _ = writer.log.append(&[], false);
        }
        Ok(())
    }

    pub(crate) fn refuse_writes(&self) {
        self.writer.lock().take();
    }

    /// Locks the writer, once every acknowledged write is in a good log or a table.
    fn healthy_writer(&self) -> Result<MappedMutexGuard<'_, Writer>> {
        let writer = MutexGuard::try_map(self.writer.lock(), Option::as_mut);
        let mut writer = writer.map_err(|_| Error::ReadOnly)?;
        if writer.log.log().has_failed() {
            self.freeze(&mut writer)?;
            writer.awaits_flush = true;
        }
        if writer.awaits_flush {
            self.wait_for(JobKind::Flush, |state| state.frozen_logs.is_empty())?;
            writer.awaits_flush = false;
        }
        Ok(writer)
    }

    /// Holds writes back while background work is behind, so that nothing grows without bound.
    fn stall_if_behind(&self) -> Result<()> {
        let has_few_frozen = |state: &EngineState| state.frozen_logs.len() < FROZEN_MAX;
        let has_few_runs = |_: &EngineState| {
            !self.options.auto_compaction || self.view.load().runs.len() < self.options.runs_max
        };
        let state = self.state.lock();
        if has_few_frozen(&state) && has_few_runs(&state) {
            return Ok(());
        }
        drop(state);
        self.counters.add(Counter::Stalls, 1);
        let start = Instant::now();
        let outcome = self.wait_for(JobKind::Flush, has_few_frozen);
        let outcome = outcome.and_then(|()| self.wait_for(JobKind::Merge, has_few_runs));
        self.counters.add(Counter::StallMicros, start.elapsed().as_micros() as u64);
        outcome
    }

    /// Hands the memtable and its log to the flusher, and starts new ones.
    fn freeze(&self, writer: &mut Writer) -> Result<()> {
        let full_log = Arc::clone(writer.log.log());
        writer.log = LogWriter::create(&self.folder, full_log.id() + 1, Some(&full_log))?;
        writer.memtable = Arc::new(Memtable::new(&self.options));
        self.change_view(|view, state| {
            let full = std::mem::replace(&mut view.active, Arc::clone(&writer.memtable));
            view.frozen.insert(0, full);
            state.frozen_logs.push_back(full_log);
        });
        Ok(())
    }
}
