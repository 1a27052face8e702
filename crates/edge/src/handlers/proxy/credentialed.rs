//! Handles a miss for a credentialed request.
//!
//! Being wrong here serves a logged-in user's page to someone else. So the request reaches the
//! origin unchanged, and its response is stored only if the origin says that the credentials do not
//! matter. Everything else that is stored comes from an anonymous fetch: see `comparison`.

use std::time::Duration;

use forestall_cache::{CachedResponse, Join, Leader};
use forestall_http1::name::{IF_MODIFIED_SINCE, IF_NONE_MATCH, RANGE};
use forestall_policy::coding::Coding;
use forestall_policy::range::Completeness;
use forestall_policy::{ComparisonResult, NoCacheReason, can_be_compared, vary_names};
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::cache_request::CacheRequest;
use super::fetch::{Fetch, FetchMode, FetchStamp, NextStep};
use super::hit::HitOrMiss;
use super::lookup::LookupResult;
use super::miss::{CREDENTIALED_WAIT_TIMEOUT, FetchPlan, WAITS_MAX};
use super::state::FetchResult;
use super::status::{is_origin_error, status_without_range};
use super::{comparison, relay};
use crate::message::{ForwardInfo, ForwardReason, MissReason, Response};
use crate::upstream::OriginResponse;

impl CacheRequest {
    pub(super) async fn handle_credentialed_miss(&self, mut result: LookupResult) -> Response {
        if self.can_use_anonymous_fetch(&result) {
            match Box::pin(self.try_anonymous_fetch(result)).await {
                HitOrMiss::Hit(response) | HitOrMiss::PartialHit(response) => return response,
                HitOrMiss::Miss(new_result) => result = new_result,
            }
        }

        // One credentialed request fetches, and the others wait for the comparison that it starts.
        let mut comparison_leader = None;
        if self.can_wait_for_comparison(&result) {
            let FetchPlan { reason, variant, .. } = self.plan_fetch(&result);
            match self.fetches().credentialed_coalescer.join(self.key(), &variant) {
                Join::Leader(leader) => comparison_leader = Some(leader),
                Join::Waiter(waiter) => {
                    let _ = timeout(CREDENTIALED_WAIT_TIMEOUT, waiter.result()).await;
                }
            }
            // A leader looks again too, since a comparison may have ended after its lookup.
            match self.retry_lookup_and_check_decoding().await {
                HitOrMiss::Hit(response) | HitOrMiss::PartialHit(response)
                    if comparison_leader.is_some() =>
                {
                    return response;
                }
                HitOrMiss::Hit(response) | HitOrMiss::PartialHit(response) => {
                    return response.with_outcome(ForwardInfo { collapsed: true, ..reason.into() });
                }
                HitOrMiss::Miss(new_result) => result = new_result,
            }
        }

        let FetchPlan { mut reason, stale, is_body_unavailable, .. } = self.plan_fetch(&result);
        if is_body_unavailable {
            return Box::pin(self.fetch_uncached(reason)).await;
        }
        if self.keyed.is_personal(self.cache()) {
            reason = ForwardReason::Bypass;
            self.cx.set_miss_reason(MissReason::Personal);
        }
        let is_leader = comparison_leader.is_some();
        let mode = FetchMode::Credentialed { cached: result.into_cached(), comparison_leader };
        if !is_leader {
            return Fetch { cache_request: self, reason, stale, mode, leader: None }.run().await;
        }
        // In its own task, so that it goes on for the waiters if this client leaves.
        self.clone().share_fetch(reason, stale, mode, None).await
    }

    /// Whether a comparison has shown that clients with this kind of credentials get the same
    /// response as anonymous clients, so that an anonymous fetch can serve this request.
    fn can_use_anonymous_fetch(&self, result: &LookupResult) -> bool {
        let Some(comparison) = self.cache().comparison(self.key()) else { return false };
        let names = self.rules().credential_names(self.headers());
        comparison.matched_status(names, self.now()).is_some_and(|status| status.is_success())
            && self.accepts_shared_fetch()
            && !matches!(result, LookupResult::NotForClient(..) | LookupResult::BodyUnavailable)
    }

    /// Whether the method and `Cache-Control` let another request's fetch serve this one.
    fn accepts_shared_fetch(&self) -> bool {
        let directives = self.directives();
        self.method() == Method::GET && !directives.demands_origin() && !directives.no_store
    }

    /// Starts or joins an anonymous fetch, and serves its response if this client may have it.
    async fn try_anonymous_fetch(&self, mut result: LookupResult) -> HitOrMiss {
        for _ in 0..WAITS_MAX {
            let FetchPlan { reason, stale, variant, .. } = self.plan_fetch(&result);
            if self.varies_by_credentials(variant.names()) {
                return HitOrMiss::Miss(result);
            }
            // The task's response is never sent. We hold its handle because that response's reader
            // keeps a large body shared until we have opened our own.
            let mut our_task = None;
            let waiter = match self.fetches().coalescer.join(self.key(), &variant) {
                Join::Waiter(waiter) => waiter,
                Join::Leader(leader) => {
                    let waiter = leader.subscribe();
                    let mut anonymous = self.anonymous(variant.names());
                    anonymous.cx.log_as_clients_own();
                    if let Some(range) = self.headers().get(RANGE) {
                        anonymous.keyed.request.headers.insert(RANGE, range);
                    }
                    let mode = FetchMode::ForCache;
                    our_task =
                        Some(anonymous.share_fetch(reason, stale.clone(), mode, Some(leader)));
                    waiter
                }
            };
            let is_our_fetch = our_task.is_some();
            // Another client's fetch may be slow for reasons that do not apply to this client.
            let wait_timeout = if is_our_fetch { Duration::MAX } else { CREDENTIALED_WAIT_TIMEOUT };
            let Ok(fetch_result) = timeout(wait_timeout, waiter.result()).await else {
                return HitOrMiss::Miss(result);
            };
            if let Some(fetch_result) = fetch_result {
                let stored = is_our_fetch && matches!(fetch_result, FetchResult::Stored(_));
                let forward = ForwardInfo { stored, collapsed: !is_our_fetch, ..reason.into() };
                let response = self.use_leaders_result(fetch_result, stale.as_ref(), forward);
                if let Some(response) = response {
                    return HitOrMiss::Hit(response);
                }
            }
            match self.retry_lookup_and_check_decoding().await {
                HitOrMiss::Hit(response) | HitOrMiss::PartialHit(response) => {
                    return HitOrMiss::Hit(response);
                }
                HitOrMiss::Miss(new_result) => result = new_result,
            }
            if !matches!(result, LookupResult::OtherVariant(_)) {
                break;
            }
        }
        // The anonymous response no longer serves credentialed clients, so forget the match.
        self.cache().update_comparison(self.key(), |before| match before {
            Some(ComparisonResult::Matched { .. }) => None,
            other => other,
        });
        HitOrMiss::Miss(result)
    }

    /// Whether to coalesce with other credentialed requests. That helps only if one request's
    /// comparison may store something that the others can use.
    fn can_wait_for_comparison(&self, result: &LookupResult) -> bool {
        let may_be_shareable = match result {
            LookupResult::Found(cached, _) => cached.head.freshness.was_fresh_on_arrival(),
            LookupResult::BodyUnavailable => false,
            _ => true,
        };
        // A conditional request probably gets a 304, which cannot be compared.
        let is_conditional =
            self.headers().contains(IF_NONE_MATCH) || self.headers().contains(IF_MODIFIED_SINCE);
        may_be_shareable
            && !is_conditional
            && self.accepts_shared_fetch()
            && !self.is_known_uncacheable()
            && !self.keyed.is_personal(self.cache())
    }
}

impl Fetch<'_> {
    /// Handles the response to a request that went to the origin with its credentials. The last two
    /// arguments are the fields of [`FetchMode::Credentialed`].
    pub(super) fn handle_credentialed_response(
        &mut self,
        fetched: OriginResponse,
        stamp: FetchStamp,
        cached: Option<CachedResponse>,
        comparison_leader: Option<Leader<()>>,
    ) -> NextStep {
        let request = self.cache_request;
        let status = status_without_range(fetched.status);
        if matches!(status, StatusCode::NOT_MODIFIED | StatusCode::RANGE_NOT_SATISFIABLE) {
            return NextStep::Respond(self.pass_through_response(fetched));
        }
        let is_get = request.method() == Method::GET;
        let is_206 = fetched.status == StatusCode::PARTIAL_CONTENT;
        let may_be_partial_200 = matches!(
            self.check_completeness(&fetched, None),
            Completeness::Part | Completeness::Unknown
        );
        // The client's own `Accept-Encoding` went to the origin, and may allow a coding that
        // neither we nor other clients can read.
        let has_known_coding = Coding::of(&fetched.headers).is_some();

        // Why an anonymous fetch of the URL could not be stored either, if we can tell.
        let why_uncacheable = match self.check_storable(status, &fetched.headers, stamp) {
            Ok(_) | Err(NoCacheReason::NeedsAnonymousFetch) if may_be_partial_200 => {
                Some(NoCacheReason::IncompleteBody)
            }
            Ok(_) if is_get && !is_206 && has_known_coding => {
                // The origin allows sharing this very response. That replaces the result of any
                // comparison, except one that recently found a difference.
                let now = request.now();
                request.cache().update_comparison(request.key(), |before| match before {
                    Some(recent) if recent.is_too_recent_to_repeat(now) => before,
                    _ => None,
                });
                let next_step = self.store_or_relay(fetched, stamp);
                drop(comparison_leader);
                return next_step;
            }
            Ok(_) | Err(NoCacheReason::NeedsAnonymousFetch) => None,
            Err(why) => Some(why),
        };

        let vary = vary_names(&fetched.headers);
        let is_comparable = why_uncacheable.is_none()
            && is_get
            && can_be_compared(status)
            && !is_origin_error(status)
            && !request.varies_by_credentials(vary.iter());
        if is_comparable {
            let copy =
                comparison::start(request, &fetched, &vary, cached.clone(), comparison_leader);
            if copy.is_some() {
                let response =
                    relay::build_response(&request.cx, request.http_request(), fetched, copy);
                return NextStep::Respond(response.with_outcome(self.reason));
            }
        } else if is_get {
            request.update_hit_for_miss(
                why_uncacheable.unwrap_or(NoCacheReason::NeedsAnonymousFetch),
                status,
            );
        }
        request.recheck_if_different(cached, status, why_uncacheable);
        NextStep::Respond(self.pass_through_response(fetched))
    }
}
