//! A filter and the time until which it may say "absent": all that a lookup touches.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use forestall_filter::{KeyType, PortableFilter};

use super::clock::Time;

/// What a reader knows of an id. Every answer but [`Absent`](Answer::Absent) means "maybe".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The set does not hold the id.
    Absent,
    /// The filter lets the id pass: it is in the set, or a false positive.
    Passes,
    /// The id is not spelled as its type's ids are, as with `042`, so the filter was not asked.
    OddSpelling,
    /// The reader has no filter yet, or its claim has ended.
    NoClaim,
}

/// Where lookups find the filter in use.
#[derive(Debug, Default)]
pub struct Current(pub(super) ArcSwapOption<ClaimedFilter>);

#[derive(Debug)]
pub(super) struct ClaimedFilter {
    pub(super) filter: PortableFilter,
    /// In microseconds.
    deadline: AtomicU64,
}

impl Current {
    /// Looks an id up. The clock is read only if the filter would refuse it.
    ///
    /// `is_id` gets the filter's key type. If it returns `false`, the id is not looked up.
    #[inline]
    pub fn check(
        &self,
        id: &[u8],
        is_id: impl FnOnce(KeyType) -> bool,
        now: impl FnOnce() -> Time,
    ) -> Answer {
        let guard = self.0.load();
        let Some(claimed) = &*guard else { return Answer::NoClaim };
        // Load the deadline before the bits: it only covers the additions that were applied before
        // it was set.
        let deadline = claimed.deadline();
        let key_type = claimed.filter.header().key_type();
        let key = match key_type.canonical(id) {
            Some(key) if is_id(key_type) => key,
            _ => return Answer::OddSpelling,
        };
        if claimed.filter.may_contain(&key) {
            Answer::Passes
        } else if now() < deadline {
            Answer::Absent
        } else {
            Answer::NoClaim
        }
    }

    /// What is left of the claim.
    pub fn claim_left(&self, now: Time) -> Duration {
        let deadline = self.0.load().as_ref().map(|claimed| claimed.deadline());
        deadline.unwrap_or_default().saturating_sub(now)
    }

    /// The key type and size in bytes of the filter in use.
    pub fn key_type_and_size(&self) -> Option<(KeyType, usize)> {
        let claimed = self.0.load_full()?;
        Some((claimed.filter.header().key_type(), claimed.filter.size_bytes()))
    }
}

impl ClaimedFilter {
    pub(super) fn new(filter: PortableFilter) -> Arc<ClaimedFilter> {
        Arc::new(ClaimedFilter { filter, deadline: AtomicU64::new(0) })
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        Duration::from_micros(self.deadline.load(Acquire))
    }

    pub(super) fn set_deadline(&self, deadline: Time) {
        self.deadline.store(deadline.as_micros().try_into().unwrap_or(u64::MAX), Release);
    }

    pub(super) fn insert(&self, id: &[u8]) {
        if let Some(key) = self.filter.header().key_type().canonical(id) {
            self.filter.insert(&key);
        }
    }
}
