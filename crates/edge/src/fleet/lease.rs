//! Until when an edge may take its whole cache for true.
//!
//! A lease runs from the moment before NATS was asked for its newest purge, and is taken only once
//! that purge is applied. So no answer, however late, makes it too long.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use forestall_policy::Time;

/// Each clock must agree that the lease holds: the wall's can be set back, and the steady one
/// stands still while a virtual machine is suspended.
#[derive(Debug)]
pub(super) struct Lease {
    length: Duration,
    started: Moment,
    /// In milliseconds since 1970, and since `started`. Both are 0 before the first.
    until_wall: AtomicU64,
    until_steady: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) wall: Time,
    pub(super) steady: Instant,
}

impl Moment {
    pub(super) fn at(wall: Time) -> Moment {
        Moment { wall, steady: Instant::now() }
    }
}

impl Lease {
    pub(super) fn new(length: Duration, started: Moment) -> Lease {
        Lease { length, started, until_wall: 0.into(), until_steady: 0.into() }
    }

    /// Every purge that NATS had at `asked` has been applied.
    pub(super) fn renew(&self, asked: Moment) {
        self.until_wall.store((asked.wall + self.length).0, SeqCst);
        self.until_steady.store(self.steady_millis(asked) + self.length.as_millis() as u64, SeqCst);
    }

    pub(super) fn holds(&self, now: Moment) -> bool {
        now.wall.0 < self.until_wall.load(SeqCst)
            && self.steady_millis(now) < self.until_steady.load(SeqCst)
    }

    /// The age below which a response needs no lease. Any purge that it has missed is too recent to
    /// be overdue, and none that an earlier run of this edge confirmed can cover it.
    pub(super) fn young(&self, now: Moment) -> Duration {
        self.length.min(now.wall.since(self.started.wall))
    }

    /// How long ago the edge last knew that it had every purge, or else was started.
    pub(super) fn lag(&self, now: Moment) -> Duration {
        let known = Duration::from_millis(self.until_steady.load(SeqCst));
        (now.steady - self.started.steady).saturating_sub(known.saturating_sub(self.length))
    }

    fn steady_millis(&self, moment: Moment) -> u64 {
        (moment.steady - self.started.steady).as_millis() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_runs_from_the_question_and_ends_by_either_clock() {
        let (start, seconds) = (Moment::at(Time(1_000_000)), Duration::from_secs);
        let after = |wall, steady| Moment {
            wall: start.wall + seconds(wall),
            steady: start.steady + seconds(steady),
        };
        let lease = Lease::new(seconds(30), start);
        assert!(!lease.holds(start));
        assert_eq!([5, 50].map(|s| lease.young(after(s, s))), [seconds(5), seconds(30)]);

        lease.renew(after(10, 10));

        assert!(lease.holds(after(39, 39)));
        assert!(!lease.holds(after(40, 11)) && !lease.holds(after(11, 40)));
        assert_eq!(lease.lag(after(45, 45)), seconds(35));
    }
}
