//! Handles a miss: the request leads a coalesced fetch, waits for one, or fetches by itself.
//!
//! Waiting helps only if the response can be shared. So a request does not wait for a URL with a
//! hit-for-miss marker, unless that is for a 5xx or a 429. Each waiter checks for itself that it
//! may have the leader's response.

use std::time::Duration;

use forestall_cache::{Access, CachedResponse, Join};
use forestall_policy::credentials::signs_request;
use forestall_policy::{OriginFailure, Reuse, Variant};
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::cache_request::CacheRequest;
use super::fetch::{Fetch, FetchMode};
use super::hit::HitOrMiss;
use super::lookup::LookupResult;
use super::respond::set_age;
use super::state::FetchResult;
use crate::message::{ForwardInfo, ForwardReason, MissReason, Response};
use crate::upstream::Failure;

/// How many fetches a request may wait for: one that reveals the URL's `Vary`, and one for its own
/// variant.
pub(super) const WAITS_MAX: usize = 2;

/// How long a credentialed request waits for another's fetch. It is short, because such a client
/// often may not have the result anyway.
pub(super) const CREDENTIALED_WAIT_TIMEOUT: Duration = Duration::from_secs(5);

/// What a miss needs from the origin.
pub(super) struct FetchPlan {
    /// Why the origin is asked, for `Cache-Status`.
    pub(super) reason: ForwardReason,
    /// The stored response to revalidate, if there is one. It may be fresh, if the request demands
    /// revalidation.
    pub(super) stale: Option<CachedResponse>,
    /// The variant that this request needs. Only requests for the same variant are coalesced.
    pub(super) variant: Variant,
    /// The head is stored, but its body cannot be read now. Fetch without storing.
    pub(super) is_body_unavailable: bool,
}

impl CacheRequest {
    /// Gets a response from the origin. `result` is what the cache has in place of a hit.
    pub(super) async fn handle_miss(&self, mut result: LookupResult) -> Response {
        let directives = self.directives();
        if directives.only_if_cached {
            // RFC 9111 §5.2.1.7
            let why = "the request says only-if-cached, and no usable response is cached";
            return Response::message(StatusCode::GATEWAY_TIMEOUT, why);
        }
        if self.is_loop() {
            return Failure::Loop.to_response(ForwardReason::UriMiss);
        }
        match result {
            LookupResult::Purged => self.cx.set_miss_reason(MissReason::Purged),
            LookupResult::NotForClient(..) => self.cx.set_miss_reason(MissReason::Credentials),
            _ if directives.no_store => self.cx.set_miss_reason(MissReason::ClientNoCache),
            _ => {}
        }
        if directives.needs_credentialed_handling() {
            return self.handle_credentialed_miss(result).await;
        }
        if self.is_signed_url() {
            self.cx.set_miss_reason(MissReason::Credentials);
            return Box::pin(self.fetch_uncached(self.plan_fetch(&result).reason)).await;
        }

        let mut waits_left = WAITS_MAX;
        loop {
            let FetchPlan { reason, stale, variant, is_body_unavailable } =
                self.plan_fetch(&result);
            if is_body_unavailable || directives.no_store {
                return Box::pin(self.fetch_uncached(reason)).await;
            }
            let is_uncacheable = self.is_known_uncacheable();
            if is_uncacheable || waits_left == 0 || !self.can_coalesce(stale.as_ref()) {
                let mode = if is_uncacheable && stale.is_none() {
                    FetchMode::HitForMiss
                } else {
                    FetchMode::ForCache
                };
                return Fetch { cache_request: self, reason, stale, mode, leader: None }
                    .run()
                    .await;
            }

            let waiter = match self.fetches().coalescer.join(self.key(), &variant) {
                Join::Waiter(waiter) => waiter,
                Join::Leader(leader) => {
                    // Another fetch may have finished between our lookup and the join.
                    if let HitOrMiss::Hit(response) | HitOrMiss::PartialHit(response) =
                        self.retry_lookup()
                    {
                        return response;
                    }
                    // In its own task, so that it goes on for the waiters if this client leaves.
                    let mode = FetchMode::ForCache;
                    return self.clone().share_fetch(reason, stale, mode, Some(leader)).await;
                }
            };
            waits_left -= 1;
            self.proxy.upstream.lend_turn(&self.cx, self.key().hash());
            match timeout(self.wait_timeout(), waiter.result()).await {
                Ok(Some(fetch_result)) => {
                    let forward = ForwardInfo { collapsed: true, ..reason.into() };
                    let response = self.use_leaders_result(fetch_result, stale.as_ref(), forward);
                    if let Some(response) = response {
                        return response;
                    }
                }
                // The leader stored nothing.
                Ok(None) => {}
                Err(_timed_out) => waits_left = 0,
            }
            match self.retry_lookup_and_check_decoding().await {
                HitOrMiss::Hit(response) | HitOrMiss::PartialHit(response) => return response,
                HitOrMiss::Miss(new_result) => result = new_result,
            }
        }
    }

    #[inline]
    pub(super) fn plan_fetch(&self, result: &LookupResult) -> FetchPlan {
        let reason = match result {
            // It is fresh, but the request's `Cache-Control` demands revalidation.
            LookupResult::Found(_, Reuse::RevalidateOnRequest) => ForwardReason::Request,
            LookupResult::Found(..) => ForwardReason::Stale,
            LookupResult::NotForClient(..) => ForwardReason::Request,
            LookupResult::OtherVariant(_) => ForwardReason::VaryMiss,
            LookupResult::Purged | LookupResult::NotFound => ForwardReason::UriMiss,
            // RFC 9211 has no reason for an unreadable body; `partial` is the nearest.
            LookupResult::BodyUnavailable | LookupResult::NeedsDecodingCheck(_) => {
                ForwardReason::Partial
            }
        };
        let stale = match result {
            LookupResult::Found(cached, _) => Some(cached.clone()),
            _ => None,
        };
        // Any stored response for the URL tells us which headers it varies by.
        let variant = match result {
            LookupResult::Found(cached, _) | LookupResult::NotForClient(cached, _) => {
                cached.head.variant().for_request(self.headers())
            }
            LookupResult::OtherVariant(head) => head.variant().for_request(self.headers()),
            _ => Variant::default(),
        };
        let is_body_unavailable =
            matches!(result, LookupResult::BodyUnavailable | LookupResult::NeedsDecodingCheck(_));
        FetchPlan { reason, stale, variant, is_body_unavailable }
    }

    /// Whether the query holds a signature that covers the request, so that we must not change it.
    fn is_signed_url(&self) -> bool {
        self.http_request()
            .client_target()
            .query()
            .is_some_and(|query| signs_request(self.method(), query))
    }

    /// Whether one fetch could serve both this request and others.
    fn can_coalesce(&self, stale: Option<&CachedResponse>) -> bool {
        if self.directives().demands_origin() {
            return false;
        }
        match stale {
            None => true,
            // A `HEAD` is revalidated with a `HEAD`, which brings no body for the waiters.
            Some(stale) => {
                stale.head.freshness.was_fresh_on_arrival() && self.method() != Method::HEAD
            }
        }
    }

    /// An anonymous waiter needs no timeout, since the leader's own timeouts end the wait.
    fn wait_timeout(&self) -> Duration {
        if self.directives().has_credentials() { CREDENTIALED_WAIT_TIMEOUT } else { Duration::MAX }
    }

    /// A waiter's response, made from the result of the leader's fetch. `None` if the result does
    /// not apply to this client, which must then look in the cache again or fetch.
    pub(super) fn use_leaders_result(
        &self,
        fetch_result: FetchResult,
        stale: Option<&CachedResponse>,
        forward: ForwardInfo,
    ) -> Option<Response> {
        match fetch_result {
            FetchResult::Stored(cached) => {
                if !self.may_use_leaders_response(&cached) {
                    return None;
                }
                let mut response = self.respond_from_cache(&cached, Access::Hit)?;
                set_age(&mut response, &cached, self.now());
                Some(response.with_outcome(forward))
            }
            FetchResult::ServerError(status) => {
                let forward = ForwardInfo { status: Some(status), ..forward };
                self.serve_stale_on_error(stale, OriginFailure::ServerError, forward)
            }
            FetchResult::RetryYourself => {
                self.serve_stale_on_error(stale, OriginFailure::Unreachable, forward)
            }
            FetchResult::Failed(failure) => {
                let response =
                    self.serve_stale_on_error(stale, OriginFailure::Unreachable, forward);
                if response.is_some() {
                    return response;
                }
                // Share a connect failure, or a timeout if we are anonymous. Anything else may be
                // specific to the leader's request, so fetch again.
                let would_fail_too = (failure.is_before_sending()
                    && failure != Failure::Overloaded)
                    || (failure == Failure::ResponseTimeout
                        && !self.directives().has_credentials());
                if would_fail_too { Some(failure.to_response(forward)) } else { None }
            }
        }
    }

    /// The checks of a lookup, for a response that was just fetched. It need not be fresh, unless
    /// the request's `Cache-Control` limits its age.
    fn may_use_leaders_response(&self, cached: &CachedResponse) -> bool {
        let now = self.now();
        let freshness = &cached.head.freshness;
        self.still_matches(cached)
            && !self.cx.edge().may_have_missed_purge(cached, now)
            && freshness.was_fresh_on_arrival()
            && self.keyed.check_credentials(&self.cx, cached, now).is_ok()
            && !cached.needs_decoding_check(self.headers())
            && cached.soft_purged().is_none()
            && (!self.directives().limits_age()
                || freshness.reuse(self.directives(), self.rules(), None, now) == Reuse::Fresh)
    }
}
