//! The state that writers and background threads share, and how they wait for each other.
//!
//! Readers take none of these locks. The others take them in this order: `writer`, `manifest_state`,
//! `state`. No I/O happens under `state`.

mod commit;
mod flush;
mod merge;
mod open;
mod output;
mod write;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::{Condvar, Mutex};

use self::commit::ManifestState;
use self::write::Writer;
use crate::folder::Folder;
use crate::log::Log;
use crate::stats::{Counter, Counters};
use crate::view::View;
use crate::{Error, Options, Result};

/// How often background threads look for retries that are due, and files that scans have let go.
const TICK: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) options: Options,
    pub(crate) folder: Folder,
    /// Replaced only under `state`.
    pub(crate) view: ArcSwap<View>,
    counters: Arc<Counters>,
    /// `None` in a read-only store.
    writer: Mutex<Option<Writer>>,
    manifest_state: Mutex<ManifestState>,
    state: Mutex<EngineState>,
    /// Signals every change of `state` or `view`.
    changed: Condvar,
    /// For tables and runs.
    next_id: AtomicU64,
    is_stopping: AtomicBool,
}

#[derive(Debug, Default)]
struct EngineState {
    /// The log of each frozen memtable, oldest first. Holding it keeps its file.
    frozen_logs: VecDeque<Arc<Log>>,
    /// Stays set until the flushed log is removed.
    is_flushing: bool,
    /// The runs that merges are reading or writing.
    merging: HashSet<u64>,
    /// Callers of `compact` that wait for all runs to be free. No new merge starts meanwhile.
    waiting_to_compact: usize,
    flushes: RetryState,
    merges: RetryState,
}

#[derive(Clone, Copy, Debug)]
enum JobKind {
    Flush,
    Merge,
}

/// Failures and backoff of one kind of background job.
#[derive(Debug, Default)]
struct RetryState {
    failures: u64,
    last_error: Option<Error>,
    backoff: Duration,
    not_before: Option<Instant>,
}

impl EngineState {
    fn retry_state(&mut self, job: JobKind) -> &mut RetryState {
        match job {
            JobKind::Flush => &mut self.flushes,
            JobKind::Merge => &mut self.merges,
        }
    }
}

impl RetryState {
    fn is_due(&self) -> bool {
        self.not_before.is_none_or(|time| time <= Instant::now())
    }
}

impl Engine {
    /// Tells background threads to abandon their work and return.
    pub(crate) fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
        let _state = self.state.lock();
        self.changed.notify_all();
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Waits until `job` has made `is_done` true, or has failed trying. A job that is backing off
    /// is retried at once, so the caller gets a current result without delay.
    fn wait_for(&self, job: JobKind, is_done: impl Fn(&EngineState) -> bool) -> Result<()> {
        let mut state = self.state.lock();
        let failures = state.retry_state(job).failures;
        while !is_done(&state) {
            let retry_state = state.retry_state(job);
            if retry_state.failures > failures
                && let Some(error) = &retry_state.last_error
            {
                return Err(error.clone());
            }
            if retry_state.not_before.take().is_some() {
                self.changed.notify_all();
            }
            self.changed.wait(&mut state);
        }
        Ok(())
    }

    /// Records how a background job ended, and wakes those who wait for it.
    fn finish(&self, state: &mut EngineState, job: JobKind, outcome: Result<()>) {
        let retry_state = state.retry_state(job);
        match outcome {
            Ok(()) => retry_state.backoff = Duration::ZERO,
            Err(error) => {
                tracing::warn!(%error, ?job, "background work failed, and will be tried again");
                self.counters.add(Counter::BackgroundErrors, 1);
                if matches!(error, Error::Damaged { .. }) {
                    self.counters.add(Counter::BackgroundDamage, 1);
                }
                retry_state.failures += 1;
                retry_state.last_error = Some(error);
                retry_state.backoff = (retry_state.backoff * 2).clamp(TICK, BACKOFF_MAX);
                retry_state.not_before = Some(Instant::now() + retry_state.backoff);
            }
        }
        self.changed.notify_all();
    }
}
