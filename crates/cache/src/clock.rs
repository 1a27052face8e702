//! The time by which responses age.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
            None => Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
        }
    }
}
