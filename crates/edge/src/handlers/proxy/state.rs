//! The proxy's state: what one worker has, and what all workers share.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_cache::{CachedResponse, Coalescer, Key};
use forestall_policy::Time;
use http::StatusCode;
use tokio::sync::Semaphore;
use twox_hash::XxHash3_64;

use crate::upstream::{Failure, Upstream};

/// How many comparisons of small bodies may run at once.
const SMALL_COMPARISONS_MAX: usize = 64;
/// The same for large bodies. These run at a client's speed, so they have a separate limit.
const LARGE_COMPARISONS_MAX: usize = 8;
/// The most rechecks in one second, over all URLs.
const RECHECK_SLOTS: usize = 256;

/// One worker's caching proxy for one origin.
pub(crate) struct Proxy {
    pub(crate) upstream: Rc<Upstream>,
    pub(super) fetches: Arc<Fetches>,
}

/// The fetches in progress on all workers, and their limits. Each configuration has its own.
#[derive(Debug)]
pub(crate) struct Fetches {
    /// Coalesces fetches whose response may be stored.
    pub(super) coalescer: Coalescer<FetchResult>,
    /// Coalesces credentialed misses. The waiters never get the leader's response: they wait until
    /// its comparison has ended, and then look in the cache again.
    pub(super) credentialed_coalescer: Coalescer<()>,
    pub(super) small_comparisons: Arc<Semaphore>,
    pub(super) large_comparisons: Arc<Semaphore>,
    pub(super) recheck_limit: RecheckLimit,
}

/// What a leader tells its waiters. If it stored nothing and did not fail, they get no result.
#[derive(Clone, Debug)]
pub(super) enum FetchResult {
    Stored(CachedResponse),
    /// The origin sent this 5xx, and the leader served a stale response instead.
    ServerError(StatusCode),
    /// The origin sent no response.
    Failed(Failure),
    /// The leader's credentialed request timed out, which may say nothing about other clients. A
    /// waiter serves a stale response if it may, and otherwise fetches for itself.
    RetryYourself,
}

/// Allows each URL one recheck a second. Without it, every request with an expired token would
/// cause two requests to the origin.
///
/// URLs are hashed to slots, and each slot holds the second of its last recheck.
#[derive(Debug)]
pub(super) struct RecheckLimit([AtomicU64; RECHECK_SLOTS]);

impl Proxy {
    pub(crate) fn new(upstream: Rc<Upstream>, fetches: Arc<Fetches>) -> Proxy {
        Proxy { upstream, fetches }
    }
}

impl Default for Fetches {
    fn default() -> Fetches {
        Fetches {
            coalescer: Coalescer::default(),
            credentialed_coalescer: Coalescer::default(),
            small_comparisons: Arc::new(Semaphore::new(SMALL_COMPARISONS_MAX)),
            large_comparisons: Arc::new(Semaphore::new(LARGE_COMPARISONS_MAX)),
            recheck_limit: RecheckLimit([const { AtomicU64::new(0) }; RECHECK_SLOTS]),
        }
    }
}

impl RecheckLimit {
    /// Whether `key` may be rechecked now. If so, that uses up its slot for this second.
    pub(super) fn try_acquire(&self, key: &Key, now: Time) -> bool {
        let slot = &self.0[XxHash3_64::oneshot(key.as_bytes()) as usize % RECHECK_SLOTS];
        let this_second = now.floor().0;
        slot.swap(this_second, Relaxed) != this_second
    }
}
