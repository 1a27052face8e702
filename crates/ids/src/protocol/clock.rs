//! The clock for claims. It must count suspend, or a machine could wake with a claim that expired
//! hours ago.

use std::time::Duration;

/// A point in time, as the duration since an origin that is fixed within one process.
pub type Time = Duration;

/// The present, on a clock that never goes back, and counts suspend.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
#[inline]
pub fn now() -> Time {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(target_vendor = "apple")]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The present, on a clock that never goes back.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub fn now() -> Time {
    use std::sync::LazyLock;
    use std::time::Instant;

    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}
