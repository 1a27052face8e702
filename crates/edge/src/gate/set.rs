//! One set at the edge: its reader and writer, its counts, and what the origin has said against it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use forestall_ids::protocol::wire::ID_BYTES_MAX;
use forestall_ids::{Error, Mode, Reader, Ticket, Writer};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::config::ids::{Announce, GateMode, SetSettings};

const MISMATCHES_MAX: usize = 100;
const TARGET_BYTES_MAX: usize = 256;
const WRITES_MAX: usize = 4096;
const UNCLOSED_MAX: usize = 100_000;
/// A response waits this long for its ticket to be closed, so that a stop leaks none.
const CLOSE_PATIENCE: Duration = Duration::from_millis(100);
const SILENT_PATIENCE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Set {
    pub(super) name: String,
    pub(super) mode: GateMode,
    pub(super) audit_every: u64,
    pub(super) announce: Announce,
    pub(super) reader: Reader,
    writer: Writer,
    /// One for each worker.
    counts: Vec<Counts>,
    /// Unless it is 0, the gate says "maybe" until the reader has had this many snapshots.
    distrusted_until: AtomicU64,
    /// Targets that were called absent, with the origin's last status and how often.
    pub(super) mismatches: Mutex<BTreeMap<String, (u16, u64)>>,
    writes: Arc<Semaphore>,
    /// Tickets whose `done` has yet to get through.
    unclosed: Mutex<Vec<Ticket>>,
    is_announce_failing: AtomicBool,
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
    Unnamed,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Counts([AtomicU64; Count::Unnamed as usize + 1]);

impl Set {
    pub(super) fn start(settings: SetSettings, workers: usize) -> Result<Set, Error> {
        let SetSettings { name, urls, mode, audit_every, announce, reading, writing, token } =
            settings;
        let token = (announce != Announce::Off).then(|| token.for_server()).flatten();
        Ok(Set {
            reader: Reader::start(&urls[0], &reading)?,
            writer: Writer::new(
                &urls,
                &token.into_iter().fold(writing, |all, token| all.token(token)),
            )?,
            name,
            mode,
            audit_every,
            announce,
            counts: (0..workers).map(|_| Counts::default()).collect(),
            distrusted_until: AtomicU64::new(0),
            mismatches: Mutex::default(),
            writes: Arc::new(Semaphore::new(WRITES_MAX)),
            unclosed: Mutex::default(),
            is_announce_failing: AtomicBool::new(false),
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

    pub(super) fn is_distrusted(&self) -> bool {
        self.distrusted_until.load(Relaxed) != 0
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

    /// Trusts the filter again once it has a newer snapshot.
    pub(super) fn review(&self) {
        let until = self.distrusted_until.load(Relaxed);
        if until != 0 && self.reader.status().snapshots >= until {
            let _ = self.distrusted_until.compare_exchange(until, 0, Relaxed, Relaxed);
        }
    }

    /// Writes outlive their clients, so their number is bounded here.
    pub(super) async fn take_turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.writes).acquire_owned().await.ok()
    }

    /// Whether a write must fail if its announce does.
    pub(super) fn needs_announce(&self) -> bool {
        self.announce == Announce::Required
            || self.mode == GateMode::Enforce && self.reader.status().mode == Some(Mode::Strict)
    }

    /// Announces ids that a write may create. Returns whether every reader has them.
    pub(super) async fn announce_ahead(&self, ticket: &Ticket, ids: &[String]) -> bool {
        let mut is_whole = true;
        // One by one, since a text that is no id fails all that come with it.
        for id in ids.iter().filter(|id| id.len() <= ID_BYTES_MAX) {
            let announce = self.writer.announce(ticket, [id]);
            is_whole = is_whole && self.note_announce(id, self.in_time(announce).await);
        }
        is_whole
    }

    /// Announces ids that a write has created, or else waits until other edges' claims have ended.
    pub(super) async fn announce_committed(&self, ids: &[String]) {
        let start = Instant::now();
        for id in ids.iter().filter(|id| id.len() <= ID_BYTES_MAX) {
            let announce = || self.in_time(self.writer.announce_committed([id]));
            let mut outcome = announce().await;
            while outcome.as_ref().is_err_and(Error::is_temporary)
                && self.live_lease().is_some_and(|lease| start.elapsed() < lease)
            {
                sleep(RETRY_PAUSE).await;
                outcome = announce().await;
            }
            self.note_announce(id, outcome);
        }
    }

    /// The lease, if claims may be live. A publisher that has died gave the last of them about when
    /// this edge last heard from it.
    fn live_lease(&self) -> Option<Duration> {
        let status = self.reader.status();
        status.lease.filter(|&lease| status.silence.is_some_and(|silence| silence < 2 * lease))
    }

    /// A publisher that has long been silent must not slow the writes that can do without it.
    async fn in_time(
        &self,
        announce: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        if self.live_lease().is_some() || self.needs_announce() {
            return announce.await;
        }
        let silent = || Err(Error::Invalid("the publisher is silent".to_owned()));
        timeout(SILENT_PATIENCE, announce).await.unwrap_or_else(|_| silent())
    }

    fn note_announce(&self, id: &str, outcome: Result<(), Error>) -> bool {
        match outcome {
            Ok(()) => {
                self.count(Count::Announced);
                self.is_announce_failing.store(false, Relaxed);
            }
            // It is no id of this set, so no filter will call it absent.
            Err(Error::Refused { status: 422, .. }) => {}
            Err(error) => {
                self.reader.insert(id);
                self.count(Count::AnnounceFailed);
                if !self.is_announce_failing.swap(true, Relaxed) {
                    tracing::warn!("{}: announces fail: {error}", self.name);
                }
                return false;
            }
        }
        true
    }

    pub(super) async fn close(&self, ticket: Ticket) {
        if !matches!(timeout(CLOSE_PATIENCE, self.writer.done([&ticket])).await, Ok(Ok(()))) {
            self.close_later(ticket);
        }
    }

    /// Past the limit a ticket leaks, which costs a false positive.
    pub(super) fn close_later(&self, ticket: Ticket) {
        let mut unclosed = self.unclosed.lock();
        if unclosed.len() < UNCLOSED_MAX {
            unclosed.push(ticket);
        }
    }

    pub(super) async fn close_the_rest(&self) {
        let tickets = std::mem::take(&mut *self.unclosed.lock());
        if self.writer.done(&tickets).await.is_err() {
            tickets.into_iter().for_each(|ticket| self.close_later(ticket));
        }
    }
}
