//! The clock that claims run on. One that stood still during a suspend would let a machine wake
//! with a claim that ended hours ago.

use std::time::Duration;

/// A moment, as the time since some start that one process keeps to.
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
