//! Stores an origin's response if it is cacheable, and sets a hit-for-miss marker if it is not.
//!
//! Being wrong here serves one user's page to another. So a response reaches the cache, and the
//! waiters, only after [`Fetch::check_storable`] has passed it.

use forestall_cache::{
    Access, AdmissionHint, CachedResponse, Filler, Leader, NewHead, Sequence, Tags,
};
use forestall_http1::Headers;
use forestall_policy::coding::{self, Coding};
use forestall_policy::conditional::Validators;
use forestall_policy::{
    ComparisonResult, Freshness, NoCacheReason, Variant, check_storable, credentials,
    is_request_specific_error, update,
};
use http::{Method, StatusCode};
use tokio::task::spawn_local;

use super::fetch::{Fetch, FetchMode, FetchStamp, NextStep};
use super::request_ids;
use super::state::FetchResult;
use super::status::{is_gone, is_origin_error};
use crate::message::{Body, ForwardInfo, Response, X_ACCEL_REDIRECT};
use crate::upstream::OriginResponse;

/// What the cache keeps with a response, besides its status, headers and body.
pub(super) struct CacheMetadata {
    pub(super) freshness: Freshness,
    /// The tags that it can be purged by. `None` if it has no tag header.
    pub(super) tags: Option<Tags>,
    pub(super) purge_sequence: Sequence,
}

/// A response whose head is in the cache, and whose body has yet to be written there.
pub(super) struct NewEntry {
    cached: CachedResponse,
    filler: Filler,
    private_headers: Headers,
}

impl Fetch<'_> {
    /// Handles a non-partial response to a `GET`. Its body may still be arriving.
    pub(super) fn store_or_relay(
        &mut self,
        fetched: OriginResponse,
        stamp: FetchStamp,
    ) -> NextStep {
        match self.store_head(&fetched, stamp) {
            Ok(entry) => self.store_body_and_respond(entry, fetched.body),
            Err(why) => {
                self.handle_not_stored(why, fetched.status);
                NextStep::Respond(self.pass_through_response(fetched))
            }
        }
    }

    /// Puts the response's head in the cache, if it is cacheable and admission accepts it.
    pub(super) fn store_head(
        &self,
        fetched: &OriginResponse,
        stamp: FetchStamp,
    ) -> Result<NewEntry, NoCacheReason> {
        let request = self.cache_request;
        let cache = request.cache();
        let metadata = self.check_storable(fetched.status, &fetched.headers, stamp)?;
        let length = fetched.body.remaining();
        if request.method() == Method::HEAD
            && length.is_some_and(|length| length > cache.limits().object_bytes)
        {
            // Do not download a large body that no client has asked for.
            return Err(NoCacheReason::TooLarge);
        }
        let mut transcode_from = None;
        if request.cx.route().compress {
            transcode_from = coding::transcodable_from(fetched.status, &fetched.headers);
        }
        let (head, private_headers) =
            self.build_head(fetched.status, fetched.headers.clone(), metadata, transcode_from);
        // Most small bodies arrive with their head, and need no buffers.
        let is_small = matches!(fetched.body, Body::Full(_));
        let account = if is_small { None } else { Some(request.cx.client.account()) };
        let (cached, filler) = cache.insert_if_admitted(
            request.key(),
            head,
            length,
            self.admission_hint(),
            account,
        )?;
        Ok(NewEntry { cached, filler, private_headers })
    }

    /// Writes `body` to the cache, and gives the client a response that reads it from there.
    pub(super) fn store_body_and_respond(&mut self, entry: NewEntry, body: Body) -> NextStep {
        let NewEntry { cached, filler, private_headers } = entry;
        match body {
            // Most small bodies arrive with their head, and need no task. A compressible body still
            // needs a task, because `fill_from_stream` starts its compression.
            Body::Full(data) if filler.is_for_memory() && cached.head.transcode_from.is_none() => {
                filler.fill_from_bytes(&data);
                self.respond_and_wake_waiters(&cached, private_headers, None)
            }
            body => {
                // Open this client's reader before the fill starts, or early chunks could be freed.
                let next_step = self.respond_and_wake_waiters(&cached, private_headers, None);
                spawn_local(filler.fill_from_stream(body.into_data()));
                next_step
            }
        }
    }

    /// Decides whether a response may be stored, and for how long.
    pub(super) fn check_storable(
        &self,
        status: StatusCode,
        headers: &Headers,
        stamp: FetchStamp,
    ) -> Result<CacheMetadata, NoCacheReason> {
        let request = self.cache_request;
        let route = request.cx.route();
        if route.follows_internal_redirects && headers.contains(X_ACCEL_REDIRECT) {
            return Err(NoCacheReason::InternalRedirect);
        }
        let rules = route.caching_rules_for(status, headers);
        let mut freshness =
            check_storable(status, headers, request.directives(), rules, stamp.timing)?;
        // If the URL is known to differ by user, record that in the response too. The comparison's
        // result can be evicted, or lost in a restart, while the response is still stored.
        if !matches!(self.mode, FetchMode::Comparison)
            && !request.directives().has_credentials()
            && let Some(ComparisonResult::Personal { .. }) =
                request.cache().comparison(request.key())
        {
            freshness = freshness.without_credentialed_use();
        }
        if route.varies_by_client_address(headers) || request_ids::is_varied(&request.cx, headers) {
            return Err(NoCacheReason::Vary);
        }
        let tags = Tags::read(headers, &request.cx.edge().purge.tag_headers)?;
        Ok(CacheMetadata { freshness, tags, purge_sequence: stamp.purge_sequence })
    }

    /// Splits a response's head into what is stored, and the private headers, such as `Set-Cookie`,
    /// which only this client gets. `transcode_from` is the body's coding, if we may convert it.
    pub(super) fn build_head(
        &self,
        status: StatusCode,
        mut headers: Headers,
        metadata: CacheMetadata,
        transcode_from: Option<Coding>,
    ) -> (NewHead, Headers) {
        let request = self.cache_request;
        let is_uncompressed = Coding::of(&headers) == Some(Coding::Identity);
        // A compressed body is only for clients that accept it, even if the origin sends no `Vary`.
        if transcode_from.is_some() || !is_uncompressed {
            coding::vary_by_coding(&mut headers);
        }
        let suits_any_accept_encoding =
            transcode_from.is_some() || (is_uncompressed && !coding::is_text(&headers));
        let variant = Variant::new(&headers, request.headers(), suits_any_accept_encoding);
        let mut private_headers = update::take_private_headers(&mut headers);
        request_ids::move_echoes(&request.cx, &mut headers, &mut private_headers);

        // Keep the tag headers only if a child edge may need them. They are stripped for others.
        let edge = request.cx.edge();
        if !edge.clients.has_children() {
            for name in &edge.purge.tag_headers {
                headers.remove(name);
            }
        }
        let CacheMetadata { freshness, tags, purge_sequence } = metadata;
        let is_credentialed =
            credentials::has_any(request.headers()) || request.directives().has_credentials();
        let settings_hash =
            request.cx.route().settings_hashes.for_response(is_credentialed, &freshness);
        let head = NewHead {
            status,
            headers,
            freshness,
            variant,
            tags: tags.unwrap_or_default(),
            transcode_from,
            source_version: settings_hash,
            purge_sequence,
        };
        (head, private_headers)
    }

    /// A stale copy or a waiter proves that this is at least the second request for the URL.
    pub(super) fn admission_hint(&self) -> AdmissionHint {
        let has_waiters = self.leader.as_ref().is_some_and(Leader::has_waiters);
        AdmissionHint {
            policy: self.cache_request.cx.route().admit,
            is_repeat_request: self.stale.is_some() || has_waiters,
        }
    }

    /// Serves the client from the response that was just stored, and hands that to the waiters.
    /// `origin_status` is for `Cache-Status`, where it differs from the stored status.
    pub(super) fn respond_and_wake_waiters(
        &mut self,
        cached: &CachedResponse,
        private_headers: Headers,
        origin_status: Option<StatusCode>,
    ) -> NextStep {
        let response = self.cache_request.respond_from_cache(cached, Access::Fill);
        self.wake_waiters_and_send(response, cached, private_headers, origin_status)
    }

    /// The same with the client's `response` built already.
    pub(super) fn wake_waiters_and_send(
        &mut self,
        response: Option<Response>,
        cached: &CachedResponse,
        private_headers: Headers,
        origin_status: Option<StatusCode>,
    ) -> NextStep {
        let stored = cached.is_kept();
        self.cache_request.set_hit_for_miss(None);
        self.send_to_waiters(FetchResult::Stored(cached.clone()));

        let Some(mut response) = response else { return NextStep::FetchUncached };
        add_private_headers(&mut response, &private_headers);
        let forward = ForwardInfo { status: origin_status, stored, ..self.reason.into() };
        NextStep::Respond(response.with_outcome(forward))
    }

    /// Sets the hit-for-miss marker, removes a stale copy that is now outdated, and releases the
    /// waiters.
    pub(super) fn handle_not_stored(&mut self, why: NoCacheReason, status: StatusCode) {
        self.cache_request.update_hit_for_miss(why, status);
        // A 206, 304, 416 or incomplete 200 says nothing about the stale copy.
        if !matches!(why, NoCacheReason::UnstorableStatus(_) | NoCacheReason::IncompleteBody) {
            self.remove_stale_if_outdated(status);
        }
        self.release_waiters();
    }

    /// The origin answered with `status` and did not confirm the stale copy. Removes that copy,
    /// unless the origin is failing, or its response was only about this user or this request.
    pub(super) fn remove_stale_if_outdated(&self, status: StatusCode) {
        let Some(stale) = &self.stale else { return };
        let request = self.cache_request;
        let is_user_specific = request.directives().has_credentials()
            && !is_gone(status)
            && !request.varies_by_credentials(stale.head.variant().names());
        // A 401 or a 403 may mean that the page is no longer public.
        let says_nothing_about_url = is_request_specific_error(status)
            && !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if !is_origin_error(status) && !is_user_specific && !says_nothing_about_url {
            request.cache().remove(stale);
        }
    }

    /// A 206 for the client's own range is not stored, but its headers may show that the URL has
    /// become cacheable. The next request then asks for whole pieces, and stores them.
    pub(super) fn clear_hit_for_miss_if_cacheable(
        &self,
        partial: &OriginResponse,
        stamp: FetchStamp,
    ) {
        let request = self.cache_request;
        if self.check_storable(StatusCode::OK, &partial.headers, stamp).is_ok()
            && Validators::of(&partial.headers).for_if_range().is_some()
            && request.keyed.peek_hit_for_miss(request.cache())
                != Some(NoCacheReason::NotStorableInPieces)
        {
            request.set_hit_for_miss(None);
        }
    }
}

/// Gives the client whose request fetched a response the headers that were kept out of the cache.
pub(super) fn add_private_headers(response: &mut Response, private_headers: &Headers) {
    if !private_headers.is_empty() {
        response.headers.remove_all(private_headers.names());
        response.headers.extend(private_headers.iter());
    }
}
