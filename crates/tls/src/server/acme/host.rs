//! One host's certificate and schedule as this edge knows them, and the work that is due for it.

use super::schedule::{Failure, Schedule};
use super::storage::Issued;
use crate::server::Certificate;

/// How often the store is read when nothing is due, in seconds.
const SYNC_INTERVAL: u64 = 3600;
/// The same while a certificate is overdue, since another edge may get it at any time.
const OVERDUE_SYNC_INTERVAL: u64 = 30;

#[derive(Debug)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) issued: Option<Issued>,
    pub(super) schedule: Schedule,
    /// When to read the store again. It is 0 until the first read.
    pub(super) sync_at: u64,
    /// This edge's own pause, after the schedule could not be saved.
    pub(super) held_until: u64,
    /// A failure from before this edge started, whose cause the operator may have fixed.
    earlier_failure: Option<Failure>,
    /// The longest back-off after such a failure.
    earlier_backoff_max: u64,
}

/// Work that needs the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Order,
    CheckRenewal,
}

impl Host {
    pub(super) fn new(name: String, issued: Option<Issued>, earlier_backoff_max: u64) -> Host {
        Host {
            name,
            issued,
            schedule: Schedule::default(),
            sync_at: 0,
            held_until: 0,
            earlier_failure: None,
            earlier_backoff_max,
        }
    }

    pub(super) fn certificate(&self) -> Option<&Certificate> {
        self.issued.as_ref().map(|issued| &issued.certificate)
    }

    pub(super) fn is_overdue(&self, now: u64) -> bool {
        self.schedule.renewal_time(self.certificate()) <= now
    }

    pub(super) fn due_job(&self, now: u64) -> Option<Job> {
        if now < self.held_until {
            return None;
        }
        if self.is_overdue(now) {
            return if self.pause_end(now) <= now { Some(Job::Order) } else { None };
        }
        let check_time = self.schedule.check_time(self.certificate()?, now);
        if check_time <= now { Some(Job::CheckRenewal) } else { None }
    }

    pub(super) fn pause_end(&self, now: u64) -> u64 {
        // The pause after a success does not apply once its certificate has been deleted.
        if self.issued.is_none() && self.schedule.failure.is_none() {
            return 0;
        }
        let is_earlier = self.schedule.failure == self.earlier_failure;
        self.schedule.pause_end(if is_earlier { self.earlier_backoff_max } else { u64::MAX }, now)
    }

    /// Takes the schedule that was just read from the store.
    pub(super) fn set_schedule(&mut self, schedule: Schedule, now: u64) {
        if self.sync_at == 0 {
            self.earlier_failure.clone_from(&schedule.failure);
        }
        self.schedule = schedule;
        self.sync_at =
            now + if self.is_overdue(now) { OVERDUE_SYNC_INTERVAL } else { SYNC_INTERVAL };
    }
}
