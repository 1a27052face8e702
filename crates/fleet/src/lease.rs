//! The lease: the time during which an edge may serve anything in its cache.
//!
//! A lease starts just before NATS is asked for its newest purge, and takes effect only once that
//! purge is applied. So a slow reply can never extend it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use forestall_policy::Time;

/// The lease must be valid by both clocks: the wall clock can be set back, and the monotonic clock
/// stops while a virtual machine is suspended.
#[derive(Debug)]
pub(crate) struct Lease {
    length: Duration,
    started: Timestamp,
    /// In milliseconds since 1970, and since `started`. Both are 0 until the first renewal.
    until_wall: AtomicU64,
    until_monotonic: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timestamp {
    pub(crate) wall: Time,
    pub(crate) monotonic: Instant,
}

impl Timestamp {
    pub(crate) fn at(wall: Time) -> Timestamp {
        Timestamp { wall, monotonic: Instant::now() }
    }
}

impl Lease {
    pub(crate) fn new(length: Duration, started: Timestamp) -> Lease {
        Lease { length, started, until_wall: 0.into(), until_monotonic: 0.into() }
    }

    /// Call this once every purge that NATS had at `asked` has been applied.
    pub(crate) fn renew(&self, asked: Timestamp) {
        self.until_wall.store((asked.wall + self.length).0, SeqCst);
        self.until_monotonic
            .store(self.monotonic_millis(asked) + self.length.as_millis() as u64, SeqCst);
    }

    pub(crate) fn is_valid(&self, now: Timestamp) -> bool {
        now.wall.0 < self.until_wall.load(SeqCst)
            && self.monotonic_millis(now) < self.until_monotonic.load(SeqCst)
    }

    /// The age below which a response may be served without a lease. A purge that covers such a
    /// response is less than `max_lag` old, and cannot be one that an earlier run confirmed.
    pub(crate) fn max_age_without_lease(&self, now: Timestamp) -> Duration {
        self.length.min(now.wall.since(self.started.wall))
    }

    /// The time since the edge last knew that it had every purge, or since it started.
    pub(crate) fn lag(&self, now: Timestamp) -> Duration {
        let known = Duration::from_millis(self.until_monotonic.load(SeqCst));
        (now.monotonic - self.started.monotonic).saturating_sub(known.saturating_sub(self.length))
    }

    fn monotonic_millis(&self, timestamp: Timestamp) -> u64 {
        (timestamp.monotonic - self.started.monotonic).as_millis() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_runs_from_the_request_and_ends_by_either_clock() {
        let start = Timestamp::at(Time(1_000_000));
        let seconds = Duration::from_secs;
        let after = |wall, monotonic| Timestamp {
            wall: start.wall + seconds(wall),
            monotonic: start.monotonic + seconds(monotonic),
        };
        let lease = Lease::new(seconds(30), start);
        assert!(!lease.is_valid(start));
        assert_eq!(
            [5, 50].map(|s| lease.max_age_without_lease(after(s, s))),
            [seconds(5), seconds(30)]
        );

        lease.renew(after(10, 10));

        assert!(lease.is_valid(after(39, 39)));
        assert!(!lease.is_valid(after(40, 11)) && !lease.is_valid(after(11, 40)));
        assert_eq!(lease.lag(after(45, 45)), seconds(35));
    }
}
