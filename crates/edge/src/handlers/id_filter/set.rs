//! One id set at the edge: its reader, its publishers, its counters and its mismatches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use forestall_ids::{Error, Reader};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::publishers::Publishers;
use super::sync_state::SyncState;
use crate::config::ids::{Announce, GateMode, SetSettings};
use crate::edge::Edge;

const MISMATCHES_MAX: usize = 100;
const TARGET_BYTES_MAX: usize = 256;
const WRITES_MAX: usize = 4096;

#[derive(Debug)]
pub(super) struct Set {
    pub(super) name: String,
    pub(super) mode: GateMode,
    pub(super) announce: Announce,
    pub(super) reader: Reader,
    pub(super) publishers: Publishers,
    pub(super) sync_state: SyncState,
    /// By target.
    pub(super) mismatches: Mutex<BTreeMap<String, Mismatch>>,
    audit_every: u64,
    /// One for each worker.
    counters: Vec<CounterShard>,
    /// Unless it is 0, the filter is suspended until the reader has had this many snapshots.
    suspended_until_snapshot: AtomicU64,
    write_permits: Arc<Semaphore>,
}

/// A target that the filter called absent, and for which the origin gave no 404.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mismatch {
    /// The origin's last status.
    pub(super) status: u16,
    pub(super) count: u64,
}

/// Something that a set counts. `sets.rs` describes each.
#[derive(Clone, Copy, Debug)]
pub(super) enum SetCounter {
    Absent,
    Compared,
    Mismatched,
    WrongAbsent,
    Announced,
    AnnounceFailures,
    SyncFailures,
    UnsettledWrites,
    UnnamedCreates,
}

/// One thread's counters, on cache lines of their own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct CounterShard([AtomicU64; SetCounter::UnnamedCreates as usize + 1]);

impl Set {
    pub(super) fn start(settings: SetSettings, workers: usize) -> Result<Set, Error> {
        let mut writer_options = settings.writing;
        if settings.announce != Announce::Off
            && let Some(token) = settings.token.for_server()
        {
            writer_options = writer_options.token(token);
        }
        Ok(Set {
            reader: Reader::start(&settings.urls[0], &settings.reading)?,
            publishers: Publishers::new(&settings.urls, &writer_options, settings.settle_after)?,
            sync_state: SyncState::default(),
            name: settings.name,
            mode: settings.mode,
            announce: settings.announce,
            mismatches: Mutex::default(),
            audit_every: settings.audit_every,
            counters: (0..workers).map(|_| CounterShard::default()).collect(),
            suspended_until_snapshot: AtomicU64::new(0),
            write_permits: Arc::new(Semaphore::new(WRITES_MAX)),
        })
    }

    /// Adds one in this thread's shard. Returns that shard's new count.
    pub(super) fn count(&self, counter: SetCounter) -> u64 {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static THREAD: usize = THREADS.fetch_add(1, Relaxed);
        }
        let shard = &self.counters[THREAD.with(|&thread| thread % self.counters.len())];
        shard.0[counter as usize].fetch_add(1, Relaxed) + 1
    }

    /// Counts a request for an absent id. Returns whether it is the one to audit.
    pub(super) fn count_absent(&self) -> bool {
        self.count(SetCounter::Absent).is_multiple_of(self.audit_every)
    }

    pub(super) fn total(&self, counter: SetCounter) -> u64 {
        self.counters.iter().map(|shard| shard.0[counter as usize].load(Relaxed)).sum()
    }

    /// Why the filter lets every request pass, even with a live claim.
    #[inline]
    pub(super) fn why_suspended(&self, edge: &Edge) -> Option<&'static str> {
        if !edge.filters {
            Some("filters are off")
        } else if self.suspended_until_snapshot.load(Relaxed) != 0 {
            Some("the origin had an id that the filter lacked; it waits for a snapshot")
        } else if self.sync_state.is_filter_suspended() {
            Some("a write could not wait for the publisher")
        } else {
            None
        }
    }

    /// Ends a suspension once the filter has a newer snapshot, or has had time to catch up.
    pub(super) fn resume_if_due(&self) {
        self.sync_state.resume_filter_if_due();
        let until = self.suspended_until_snapshot.load(Relaxed);
        if until != 0 && self.reader.status().snapshots >= until {
            let _ = self.suspended_until_snapshot.compare_exchange(until, 0, Relaxed, Relaxed);
        }
    }

    pub(super) fn record_mismatch(&self, target: &str, status: StatusCode) {
        self.count(SetCounter::Mismatched);
        let status = status.as_u16();
        let target = &target[..target.floor_char_boundary(TARGET_BYTES_MAX)];
        let mut mismatches = self.mismatches.lock();
        if mismatches.len() == MISMATCHES_MAX && !mismatches.contains_key(target) {
            // Evict the highest status, so that a flood of 401s cannot hide a row that exists.
            let evicted = match mismatches.iter().max_by_key(|(_, mismatch)| mismatch.status) {
                Some((other, highest)) if highest.status > status => other.clone(),
                _ => return,
            };
            mismatches.remove(&evicted);
        }
        let mismatch = mismatches.entry(target.to_owned()).or_default();
        mismatch.status = status;
        mismatch.count += 1;
    }

    /// The origin has a row that the filter lacks. It may have others, so an enforcing filter is
    /// suspended until the next snapshot.
    pub(super) fn record_wrong_absent(&self, target: &str) {
        self.count(SetCounter::WrongAbsent);
        if self.mode == GateMode::Enforce {
            self.suspended_until_snapshot.store(self.reader.status().snapshots + 1, Relaxed);
            let name = &self.name;
            let target = target.escape_debug();
            tracing::error!("{name} lacks {target}, which exists; the gate waits for a snapshot");
        }
    }

    /// Creates outlive their clients, so the connection limit does not bound them. This does.
    pub(super) async fn acquire_write_permit(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.write_permits).acquire_owned().await.ok()
    }
}
