//! Keeps a message that traffic can cause from flooding the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_cache::Clock;

/// Limits one log message to once a second. It holds the second in which that was last logged.
#[derive(Debug)]
pub(crate) struct Throttle(AtomicU64);

impl Throttle {
    pub(crate) const fn new() -> Throttle {
        Throttle(AtomicU64::new(0))
    }

    /// Whether the message may be logged now.
    pub(crate) fn allows(&self) -> bool {
        let second = Clock::default().now().floor().0;
        self.0.swap(second, Relaxed) != second
    }
}
