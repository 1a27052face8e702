//! One running set: its feed behind a lock, and the tasks that wait for it to change.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use forestall_filter::Stats;
use forestall_ids::protocol::clock::{self, Time};
use forestall_ids::protocol::random;
use forestall_ids::protocol::wire::{Announce, Poll, Reply};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::SetSettings;
use crate::feed::{Feed, InvalidId, SavedTickets, Wait};
use crate::journal::Journal;
use crate::shrinkage::ShrinkGuard;
use crate::source::FileStamp;

const HOLD_MAX: Duration = Duration::from_secs(30);
/// Syncs that come within this time share one heartbeat, however many they are.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(4);
/// Several heartbeats fit in the staleness bound, so that one slow heartbeat does not end claims.
const HEARTBEATS_PER_BOUND: u32 = 8;
const HEARTBEAT_INTERVAL_MAX: Duration = Duration::from_secs(1);
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
const DISK_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Set {
    pub(crate) settings: SetSettings,
    feed: Mutex<Feed>,
    /// Wakes long polls.
    feed_changed: Notify,
    /// Wakes waiting announces and syncs.
    progress: Notify,
    /// Triggers the next heartbeat, or the next check of a watched source, early.
    check_wanted: Notify,
    /// Wakes the thread that writes tickets.
    records: Condvar,
    is_disk_failing: AtomicBool,
    pub(crate) signals: watch::Sender<ScanSignals>,
    pub(crate) scanned: Mutex<ScanArtifacts>,
    /// A watched source's stamp at the newest snapshot's scan. It is used under the feed's lock.
    pub(crate) published_stamp: Mutex<Option<FileStamp>>,
    pub(crate) shrinkage: Mutex<ShrinkGuard>,
    pub(crate) counters: Counters,
}

/// Signals to the scanner thread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScanSignals {
    pub(crate) stop: bool,
    pub(crate) stream_lost: bool,
    /// Start the next scan without waiting for the interval.
    pub(crate) rebuild_now: bool,
    /// The cause of the last failure may have been fixed.
    pub(crate) retry: bool,
}

/// What the newest scan produced besides its snapshot.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScanArtifacts {
    /// Of the snapshot, with its number of probes.
    pub(crate) stats: Option<(Stats, u8)>,
    /// The Guava file, and its hash.
    pub(crate) guava: Option<(Bytes, String)>,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) scans: AtomicU64,
    pub(crate) failures: AtomicU64,
    pub(crate) rows_read: AtomicU64,
    pub(crate) announces: AtomicU64,
    pub(crate) syncs: AtomicU64,
    pub(crate) downloads: AtomicU64,
}

/// Why a writer's request failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error(transparent)]
    InvalidId(#[from] InvalidId),
    #[error("the ticket cannot be written to the publisher's disk; see its log")]
    Disk,
}

impl Set {
    pub(crate) fn new(settings: SetSettings, saved: SavedTickets, saved_rows: u64) -> Set {
        let feed = Feed::new(settings.terms.clone(), saved, [random(), random()], clock::now());
        Set {
            settings,
            feed: Mutex::new(feed),
            feed_changed: Notify::new(),
            progress: Notify::new(),
            check_wanted: Notify::new(),
            records: Condvar::new(),
            is_disk_failing: AtomicBool::new(false),
            signals: watch::Sender::default(),
            scanned: Mutex::default(),
            published_stamp: Mutex::default(),
            shrinkage: Mutex::new(ShrinkGuard::new(saved_rows)),
            counters: Counters::default(),
        }
    }

    /// Locks the feed without waking anyone. Read the clock after this, so that the feed's time
    /// never goes back.
    pub(crate) fn feed(&self) -> MutexGuard<'_, Feed> {
        self.feed.lock()
    }

    /// Changes the feed, and wakes all waiters.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Feed, Time) -> T) -> T {
        let mut feed = self.feed();
        let result = change(&mut feed, clock::now());
        let rebuild_now = feed.needs_rebuild();
        self.signals.send_if_modified(|now| {
            std::mem::replace(&mut now.rebuild_now, rebuild_now) != rebuild_now
        });
        drop(feed);
        self.feed_changed.notify_waiters();
        self.progress.notify_waiters();
        self.records.notify_one();
        result
    }

    pub(crate) async fn poll(&self, poll: &Poll) -> Reply {
        let arrived = clock::now();
        let end = Instant::now() + Duration::from_millis(poll.wait_ms).min(HOLD_MAX);
        if poll.reader.is_some() {
            self.feed().acknowledge(poll);
            self.progress.notify_waiters();
        }
        loop {
            let feed_changed = self.feed_changed.notified();
            if poll.wait_ms == 0 || self.feed().has_update(poll) {
                break;
            }
            if timeout_at(end, feed_changed).await.is_err() {
                break;
            }
        }
        self.feed().reply(poll, arrived, clock::now())
    }

    pub(crate) async fn announce(&self, announce: &Announce) -> Result<(), WriteError> {
        if self.is_disk_failing.load(Relaxed) && !announce.committed {
            return Err(WriteError::Disk);
        }
        let pending = self.change(|feed, now| feed.announce(announce, now))?;
        self.counters.announces.fetch_add(1, Relaxed);
        let start = Instant::now();
        loop {
            let progress = self.progress.notified();
            let now = clock::now();
            let wait = self.feed().wait(&pending, now);
            let wait_time = match wait {
                Wait::Done => return Ok(()),
                Wait::Until(until) => until - now,
                Wait::ForDisk => {
                    let allowed = self.settings.terms.lease + DISK_TIMEOUT;
                    allowed.checked_sub(start.elapsed()).ok_or(WriteError::Disk)?
                }
            };
            let _ = timeout(wait_time, progress).await;
        }
    }

    /// Returns once no registered reader can lack a row that was committed before the call.
    pub(crate) async fn sync(&self) {
        let Some(mut sync) = self.feed().begin_sync(clock::now()) else { return };
        self.counters.syncs.fetch_add(1, Relaxed);
        self.check_now();
        loop {
            let progress = self.progress.notified();
            let wait = self.feed().advance_sync(&mut sync, clock::now());
            let Wait::Until(until) = wait else { return };
            let _ = timeout(until.saturating_sub(clock::now()), progress).await;
        }
    }

    /// The time between heartbeats on a change stream.
    pub(crate) fn heartbeat_interval(&self) -> Duration {
        (self.settings.terms.staleness_bound() / HEARTBEATS_PER_BOUND).min(HEARTBEAT_INTERVAL_MAX)
    }

    pub(crate) fn check_now(&self) {
        self.check_wanted.notify_one();
    }

    /// Waits until the next heartbeat or check is due: after `pause`, or sooner for a sync.
    pub(crate) async fn await_next_check(&self, pause: Duration) {
        sleep(CHECK_INTERVAL_MIN).await;
        let _ =
            timeout(pause.saturating_sub(CHECK_INTERVAL_MIN), self.check_wanted.notified()).await;
    }

    /// Accepts the scan that was held back for having lost most of its ids.
    pub(crate) fn confirm(&self) {
        self.shrinkage.lock().confirm();
        self.retry_now();
    }

    pub(crate) fn retry_now(&self) {
        self.signals.send_modify(|signals| signals.retry = true);
    }

    /// Returns once a crash would no longer open the tickets again, so that the writer retries.
    pub(crate) async fn done(&self, tickets: &[String]) -> Result<(), WriteError> {
        let is_written = self.change(|feed, _| {
            tickets.iter().for_each(|ticket| feed.done(ticket));
            feed.all_written()
        });
        let end = Instant::now() + DISK_TIMEOUT;
        loop {
            let progress = self.progress.notified();
            if is_written(&self.feed()) {
                return Ok(());
            }
            timeout_at(end, progress).await.map_err(|_| WriteError::Disk)?;
        }
    }

    pub(crate) fn leave(&self, reader: &str) {
        self.feed().leave(reader);
        self.progress.notify_waiters();
    }

    pub(crate) fn stop(&self) {
        self.signals.send_modify(|signals| signals.stop = true);
        self.change(|_, _| ());
    }

    /// Writes tickets to the journal until the publisher stops. Announces that arrive during one
    /// fsync share the next.
    ///
    /// Once claims under the previous run's `earlier` lease have expired, the current lease is
    /// saved.
    pub(crate) fn journal_loop(&self, journal: &Journal, earlier: Duration, mut saved_rows: u64) {
        let lease = self.settings.terms.lease;
        let mut lower_at = if earlier > lease { Some(clock::now() + earlier) } else { None };
        let source = self.settings.source.to_string();
        loop {
            // The next run needs only to know about how many there were.
            let rows = self.shrinkage.lock().trusted_rows();
            if rows.abs_diff(saved_rows) > rows / 10 && journal.save_rows(&source, rows).is_ok() {
                saved_rows = rows;
            }
            if lower_at.is_some_and(|at| clock::now() >= at) && journal.save_lease(lease).is_ok() {
                lower_at = None;
            }
            let mut feed = self.feed();
            let (records, number) = feed.take_records();
            if records.is_empty() {
                if self.signals.borrow().stop {
                    return;
                }
                self.records.wait_for(&mut feed, DISK_RETRY_DELAY);
                continue;
            }
            drop(feed);
            while let Err(error) = journal.write(&records) {
                if !self.is_disk_failing.swap(true, Relaxed) {
                    tracing::error!("{}: announces fail: {error}", self.settings.name);
                }
                if self.signals.borrow().stop {
                    return;
                }
                std::thread::sleep(DISK_RETRY_DELAY);
            }
            self.is_disk_failing.store(false, Relaxed);
            self.feed().synced(number);
            self.progress.notify_waiters();
        }
    }
}
