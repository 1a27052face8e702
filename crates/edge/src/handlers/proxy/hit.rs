//! Entry point for a request that may use the cache: looks in memory, then on disk, and serves a
//! hit or calls `handle_miss`.
//!
//! A fresh hit in memory neither waits nor allocates. Every slower path is boxed, which keeps the
//! pipeline's future small.

use std::time::Duration;

use forestall_cache::{Access, CachedResponse, WouldBlock};
use forestall_policy::{Reuse, Time};
use tokio::time::timeout;

use super::cache_request::CacheRequest;
use super::lookup::LookupResult;
use super::respond::set_age;
use crate::message::{Outcome, Response};

/// How long a request waits to learn whether a stored body decompresses.
const DECODING_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// The result of trying to serve a request from the cache.
pub(super) enum HitOrMiss {
    Hit(Response),
    /// A file that is stored in pieces, some of which must still be fetched.
    PartialHit(Response),
    /// With what the cache has instead, such as a stale response.
    Miss(LookupResult),
}

impl CacheRequest {
    /// Serves the request from the cache if possible, and otherwise from the origin.
    pub(super) async fn serve(&self) -> Response {
        let mut now = self.now();
        let mut result = self.keyed.find_in_memory(&self.cx, now);
        if result.is_absent() {
            match self.try_read_disk() {
                Ok(None) => {}
                Ok(Some(cached)) => result = self.keyed.classify(&self.cx, cached, now),
                Err(WouldBlock) => {
                    result = Box::pin(self.read_disk()).await;
                    now = self.now();
                }
            }
        }
        if let Some(trace) = self.cx.dry_run() {
            return self.explain(trace, result, now);
        }

        let mut attempt = self.try_hit(result, now);
        loop {
            match attempt {
                HitOrMiss::PartialHit(response) => {
                    return Box::pin(self.wait_for_first_piece(response)).await;
                }
                HitOrMiss::Hit(response) => return response,
                HitOrMiss::Miss(LookupResult::NeedsDecodingCheck(cached)) => {
                    attempt = Box::pin(self.check_decoding_and_try_hit(cached)).await;
                }
                HitOrMiss::Miss(result) => return Box::pin(self.handle_miss(result)).await,
            }
        }
    }

    /// Looks on disk, if the kernel's page cache can answer without blocking this worker.
    fn try_read_disk(&self) -> Result<Option<CachedResponse>, WouldBlock> {
        if self.cx.dry_run().is_some() {
            // A dry run must not count a hit. Return `WouldBlock` to send it to `read_disk`, which
            // only peeks.
            return Err(WouldBlock);
        }
        self.cache().try_disk(self.keyed.for_disk(self.cx.route()))
    }

    /// Looks on disk, on a thread that may block.
    async fn read_disk(&self) -> LookupResult {
        let disk_lookup = self.keyed.for_disk(self.cx.route());
        let on_disk = match self.cx.dry_run() {
            None => self.cache().read_disk(disk_lookup).await,
            Some(_) => self.cache().peek_disk(disk_lookup).await,
        };
        match on_disk {
            Some(cached) => self.keyed.classify(&self.cx, cached, self.now()),
            // Another request may have fetched it while we waited.
            None => self.keyed.find_in_memory(&self.cx, self.now()),
        }
    }

    /// Serves what a lookup found, unless the origin must be asked first. Every hit comes here.
    #[inline]
    fn try_hit(&self, result: LookupResult, now: Time) -> HitOrMiss {
        let LookupResult::Found(cached, reuse) = &result else {
            return HitOrMiss::Miss(result);
        };
        let must_revalidate = matches!(reuse, Reuse::Revalidate | Reuse::RevalidateOnRequest);
        if must_revalidate || self.is_soft_purged_for_child(cached) {
            return HitOrMiss::Miss(result);
        }
        let Some(mut response) = self.respond_from_cache(cached, Access::Hit) else {
            return HitOrMiss::Miss(LookupResult::BodyUnavailable);
        };
        if *reuse != Reuse::Fresh {
            self.refresh_in_background(Some(cached.clone()));
        }
        set_age(&mut response, cached, now);
        response.outcome = outcome_of_cached_response(&response, cached, *reuse, now);
        match response.outcome {
            // Only a file with missing pieces is `Forwarded` here.
            Outcome::Forwarded(_) => HitOrMiss::PartialHit(response),
            _ => HitOrMiss::Hit(response),
        }
    }

    /// Repeats the lookup in memory, since another request's fetch may have stored a response.
    pub(super) fn retry_lookup(&self) -> HitOrMiss {
        let now = self.now();
        self.try_hit(self.keyed.find_in_memory(&self.cx, now), now)
    }

    /// The same, but it also waits for the decoding check if one is needed.
    pub(super) async fn retry_lookup_and_check_decoding(&self) -> HitOrMiss {
        match self.retry_lookup() {
            HitOrMiss::Miss(LookupResult::NeedsDecodingCheck(cached)) => {
                Box::pin(self.check_decoding_and_try_hit(cached)).await
            }
            other => other,
        }
    }

    /// Waits until the whole body is known to decompress, so that no client gets a truncated 200.
    async fn check_decoding_and_try_hit(&self, cached: CachedResponse) -> HitOrMiss {
        let checked = timeout(DECODING_CHECK_TIMEOUT, self.cache().check_decoding(&cached)).await;
        if checked != Ok(true) || !self.still_matches(&cached) {
            return HitOrMiss::Miss(LookupResult::BodyUnavailable);
        }
        let now = self.now();
        self.try_hit(self.keyed.classify(&self.cx, cached, now), now)
    }
}

/// What `Cache-Status` will say about a response from the cache.
#[inline]
fn outcome_of_cached_response(
    response: &Response,
    cached: &CachedResponse,
    reuse: Reuse,
    now: Time,
) -> Outcome {
    // For a file in pieces, `respond_from_pieces` has already set the outcome, since pieces may be
    // missing or in a slower tier. For other responses we set it here.
    let tier = match response.outcome {
        Outcome::Forwarded(_) => return response.outcome,
        Outcome::Hit(tier_of_pieces) => tier_of_pieces,
        // The body is stored whole, so no outcome has been set yet.
        _ => cached.tier,
    };
    if reuse == Reuse::Fresh {
        return Outcome::Hit(tier);
    }
    let expiry = cached.head.freshness.expiry(cached.soft_purged());
    Outcome::StaleHit(tier, now.since(expiry).as_secs())
}
