//! One set at the edge: its reader and writer, its counts, and what the origin has said against it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use forestall_ids::{Error, Options, Reader};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::announcer::Announcer;
use super::sync::Syncs;
use crate::config::ids::{Announce, GateMode, SetSettings};

const MISMATCHES_MAX: usize = 100;
const TARGET_BYTES_MAX: usize = 256;
const WRITES_MAX: usize = 4096;

#[derive(Debug)]
pub(super) struct Set {
    pub(super) name: String,
    pub(super) mode: GateMode,
    pub(super) audit_every: u64,
    pub(super) announce: Announce,
    pub(super) reader: Reader,
    pub(super) announcer: Announcer,
    pub(super) syncs: Syncs,
    /// One for each worker.
    counts: Vec<Counts>,
    /// Unless it is 0, the gate says "maybe" until the reader has had this many snapshots.
    distrusted_until: AtomicU64,
    /// Targets that were called absent, with the origin's last status and how often.
    pub(super) mismatches: Mutex<BTreeMap<String, (u16, u64)>>,
    writes: Arc<Semaphore>,
}

/// Something that a set counts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Count {
    Absent,
    Compared,
    Mismatched,
    WrongAbsent,
    Announced,
    AnnounceFailed,
    SyncFailed,
    Unsettled,
    Unnamed,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Counts([AtomicU64; Count::Unnamed as usize + 1]);

impl Set {
    pub(super) fn start(settings: SetSettings, workers: usize) -> Result<Set, Error> {
        let SetSettings {
            name,
            urls,
            mode,
            audit_every,
            announce,
            reading,
            writing,
            token,
            settle_after,
        } = settings;
        let token = (announce != Announce::Off).then(|| token.for_server()).flatten();
        let writing = token.into_iter().fold(writing, Options::token);
        Ok(Set {
            reader: Reader::start(&urls[0], &reading)?,
            announcer: Announcer::new(&urls, &writing, settle_after)?,
            syncs: Syncs::default(),
            name,
            mode,
            audit_every,
            announce,
            counts: (0..workers).map(|_| Counts::default()).collect(),
            distrusted_until: AtomicU64::new(0),
            mismatches: Mutex::default(),
            writes: Arc::new(Semaphore::new(WRITES_MAX)),
        })
    }

    /// Counts one, on a cache line of this thread's own. Returns the count on that line.
    pub(super) fn count(&self, what: Count) -> u64 {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static THREAD: usize = THREADS.fetch_add(1, Relaxed);
        }
        let counts = &self.counts[THREAD.with(|&thread| thread % self.counts.len())];
        counts.0[what as usize].fetch_add(1, Relaxed) + 1
    }

    pub(super) fn total(&self, what: Count) -> u64 {
        self.counts.iter().map(|counts| counts.0[what as usize].load(Relaxed)).sum()
    }

    /// Why the gate says "maybe" to everything, whatever its claim.
    pub(super) fn distrust(&self) -> Option<&'static str> {
        if self.distrusted_until.load(Relaxed) != 0 {
            Some("the origin had an id that the filter lacked; it waits for a snapshot")
        } else {
            self.syncs.is_in_doubt().then_some("a write could not wait for the publisher")
        }
    }

    pub(super) fn note_mismatch(&self, target: &str, status: StatusCode) {
        self.count(Count::Mismatched);
        let target = &target[..target.floor_char_boundary(TARGET_BYTES_MAX)];
        let mut all = self.mismatches.lock();
        if all.len() == MISMATCHES_MAX && !all.contains_key(target) {
            // A flood of 401s must not hide a row that exists.
            let worst = all.iter().max_by_key(|&(_, &(status, _))| status);
            let Some((worst, _)) = worst.filter(|&(_, &(other, _))| other > status.as_u16()) else {
                return;
            };
            let worst = worst.clone();
            all.remove(&worst);
        }
        let entry = all.entry(target.to_owned()).or_default();
        *entry = (status.as_u16(), entry.1 + 1);
    }

    /// The origin has a row that the filter lacks, so it may have others.
    pub(super) fn note_wrong_absent(&self, target: &str) {
        self.count(Count::WrongAbsent);
        if self.mode == GateMode::Enforce {
            self.distrusted_until.store(self.reader.status().snapshots + 1, Relaxed);
            let (name, target) = (&self.name, target.escape_debug());
            tracing::error!("{name} lacks {target}, which exists; the gate waits for a snapshot");
        }
    }

    /// Trusts the filter again once it has a newer snapshot, and has had time to catch up.
    pub(super) fn review(&self) {
        self.syncs.review();
        let until = self.distrusted_until.load(Relaxed);
        if until != 0 && self.reader.status().snapshots >= until {
            let _ = self.distrusted_until.compare_exchange(until, 0, Relaxed, Relaxed);
        }
    }

    /// Writes outlive their clients, so their number is bounded here.
    pub(super) async fn take_turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.writes).acquire_owned().await.ok()
    }
}
