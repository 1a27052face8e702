//! The time by which responses age.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use forestall_policy::Time;

/// The system's clock, or one that a test moves by hand. Timeouts never use it.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    /// A clock that stands at `start` until it is advanced.
    pub fn manual(start: Time) -> Clock {
        Clock(Some(Arc::new(start.0.into())))
    }

    /// Moves a manual clock and all its clones. The system's clock stays as it is.
    pub fn advance(&self, step: Duration) {
        if let Some(millis) = &self.0 {
            millis.fetch_add((Time(0) + step).0, SeqCst);
        }
    }

    /// The time.
    pub fn now(&self) -> Time {
        match &self.0 {
            Some(millis) => Time(millis.load(SeqCst)),
            None => system_time(),
        }
    }
}

/// The time of the kernel's last tick, at most 10 ms ago. Lifetimes are in seconds, and reading the
/// exact time four times would add 1% to a proxied request.
#[cfg(target_os = "linux")]
#[inline]
fn system_time() -> Time {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // Not rustix's, which finds the vDSO by itself and so crashes under Valgrind.
    // SAFETY: `now` is valid for the one write that the call makes.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) };
    Time(u64::try_from(now.tv_sec * 1000 + now.tv_nsec / 1_000_000).unwrap_or(0))
}

#[cfg(not(target_os = "linux"))]
fn system_time() -> Time {
    Time(0) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
