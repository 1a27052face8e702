//! Lets a writer wait until no reader can call its committed rows absent, without naming their ids.
//!
//! The publisher learns from the source that it has every commit up to the sync, and then waits for
//! the readers as an announce does. If the source is slow to say so, claims stop instead.

use std::time::Duration;

use forestall_ids::Mode;
use forestall_ids::protocol::clock::Time;
use forestall_ids::protocol::rules::Rule;

use super::terms::LIVE_STALENESS;
use super::{Feed, Wait};

/// How long a sync waits for the source before it stops claims.
const SOURCE_TIMEOUT: Duration = Duration::from_millis(250);
/// If scans take longer than this, the source cannot confirm a sync within the timeout.
const QUICK_SCAN: Duration = Duration::from_millis(40);

/// A sync that has yet to return.
#[derive(Debug)]
pub struct PendingSync {
    requested_at: Time,
    /// The epoch, and the number at which its log had every commit before the sync.
    caught_up: Option<(String, u64)>,
    /// The leases that were granted without those commits. It is set once no more such leases can
    /// be granted.
    leases: Option<Vec<(String, Time)>>,
}

impl Feed {
    /// Begins a sync. `None` if the set sees new rows only by announces and periodic scans.
    pub fn begin_sync(&self, now: Time) -> Option<PendingSync> {
        if self.terms.is_live() {
            Some(PendingSync { requested_at: now, caught_up: None, leases: None })
        } else {
            None
        }
    }

    /// Whether a sync may return.
    pub fn advance_sync(&mut self, sync: &mut PendingSync, now: Time) -> Wait {
        let is_current = self.current_as_of() >= Some(sync.requested_at);
        if sync.caught_up.is_none() && (is_current || !Rule::SyncAwaitsSource.holds()) {
            sync.caught_up = Some((self.epoch.name.clone(), self.epoch.log.head()));
        }
        let deadline = sync.requested_at + SOURCE_TIMEOUT;
        if sync.leases.is_none() {
            if sync.caught_up.is_none() && now < deadline && self.is_keeping_up(now) {
                return Wait::Until(deadline);
            }
            if Rule::SyncStopsOlderClaims.holds() {
                self.synced_at = self.synced_at.max(sync.requested_at);
            }
            sync.leases = Some(self.epoch.readers.leases(now));
        }
        let leases = sync.leases.iter().flatten().filter(|(name, _)| self.lags(name, sync));
        let until = leases.map(|&(_, until)| until).fold(self.quiet_until, Time::max);
        if until > now { Wait::Until(until) } else { Wait::Done }
    }

    /// Records whether a watched source, at the time `at`, was unchanged since the newest scan.
    pub fn record_source_check(&mut self, is_unchanged: bool, at: Time) {
        if is_unchanged {
            self.epoch.snapshots.renew(at);
        }
        self.has_source_changed = !is_unchanged;
        self.tickets.expire(self.terms.limits.ticket_ttl, at);
    }

    /// The time up to which the newest snapshot and the log have every commit.
    pub(super) fn current_as_of(&self) -> Option<Time> {
        match self.terms.mode {
            Mode::Follow => self.epoch.heartbeat,
            _ => self.epoch.snapshots.newest().map(|newest| newest.scanned),
        }
    }

    fn is_keeping_up(&self, now: Time) -> bool {
        self.current_as_of().is_some_and(|at| now < at + LIVE_STALENESS)
            && (self.terms.mode == Mode::Follow || self.last_scan < QUICK_SCAN)
    }

    /// Whether a reader may lack a commit from before the sync.
    fn lags(&self, reader: &str, sync: &PendingSync) -> bool {
        let readers = &self.epoch.readers;
        let snapshots = &self.epoch.snapshots;
        let Some((_, seq)) = sync.caught_up.as_ref().filter(|(name, _)| *name == self.epoch.name)
        else {
            return true;
        };
        // A scan that found very many ids is in a new snapshot alone, and not in the log.
        let has_old_snapshot = self.terms.mode != Mode::Follow
            && Rule::SyncAwaitsSnapshot.holds()
            && readers
                .snapshot(reader)
                .is_some_and(|it| snapshots.scanned(it) < Some(sync.requested_at));
        has_old_snapshot || readers.is_behind(reader, *seq)
    }
}
