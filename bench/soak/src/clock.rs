//! The soak's time, which passes only while the soak itself gets to run.
//!
//! Every deadline is on this clock. So a machine that is suspended, or too busy to run us, uses up
//! none of the time that the edge was promised.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::faults::{Faults, Part};

/// Since the start.
pub(crate) type Time = Duration;

const TICK: Duration = Duration::from_millis(20);
/// The most that one tick counts for.
const STEP_MAX: Duration = Duration::from_millis(150);
/// A tick this late means that the edge's own timeouts may have passed.
const STALL: Duration = Duration::from_millis(400);

static NANOS: AtomicU64 = AtomicU64::new(0);

/// No two readings are equal, so they order events within a tick.
pub(crate) fn now() -> Time {
    Duration::from_nanos(NANOS.fetch_add(1, Relaxed))
}

/// A line for a log.
pub(crate) fn stamped(text: impl std::fmt::Display) -> String {
    format!("{:8.2} s  {text}\n", now().as_secs_f64())
}

pub(crate) async fn sleep(span: Duration) {
    let until = now() + span;
    while let Some(left) = until.checked_sub(now()) {
        tokio::time::sleep(left.max(TICK)).await;
    }
}

/// Sleeps for a random time within a range of seconds.
pub(crate) async fn sleep_about(random: &mut fastrand::Rng, seconds: std::ops::Range<u64>) {
    sleep(Duration::from_millis(random.u64(seconds.start * 1000..seconds.end * 1000))).await;
}

/// `None` if the work is not done in time.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(limit) => None,
    }
}

/// Makes time pass, and records each stall as a fault of the machine.
pub(crate) async fn run(faults: &Faults) {
    let mut last = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let gap = std::mem::replace(&mut last, Instant::now()).elapsed();
        let before = now();
        NANOS.fetch_add(gap.min(STEP_MAX).as_nanos() as u64, Relaxed);
        if gap >= STALL {
            faults.record(Part::Machine, before..now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pause_is_a_fault_and_uses_up_no_deadline() {
        let faults = Faults::default();
        let pause = async {
            sleep(TICK).await;
            let before = now();
            std::thread::sleep(STALL);
            while !faults.touched(&[Part::Machine], &(before..now())) {
                tokio::task::yield_now().await;
            }
            now() - before
        };

        let counted = tokio::select! {
            counted = pause => counted,
            () = run(&faults) => unreachable!(),
        };

        assert!(counted < STALL, "{counted:?}");
    }
}
