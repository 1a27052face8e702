//! Keeps a message that traffic can cause from flooding the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Clock;

/// The second in which its message was last logged.
#[derive(Debug)]
pub(crate) struct Throttle(AtomicU64);

impl Throttle {
    pub(crate) const fn new() -> Throttle {
        Throttle(AtomicU64::new(0))
    }

    /// `true` once in any second.
    pub(crate) fn allows(&self) -> bool {
        let second = Clock::default().now().floor().0;
        self.0.swap(second, Relaxed) != second
    }
}
