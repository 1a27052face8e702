//! The request type that the proxy's steps share. Each step's file adds its own methods to it.

use std::rc::Rc;
use std::sync::Arc;

use forestall_cache::{Cache, CachedResponse, Key};
use forestall_http1::Headers;
use forestall_policy::{NoCacheReason, RequestDirectives, Rules, Time, Variant};
use http::{HeaderName, Method, StatusCode};

use super::lookup::KeyedRequest;
use super::state::{Fetches, Proxy};
use super::status::is_origin_error;
use crate::context::Context;
use crate::message::{Body, MissReason, Request};
use crate::upstream::{Failure, OriginResponse, Turn};

/// A `GET` or `HEAD` request that may use the cache. It owns everything that a fetch needs, so a
/// clone can go on in a background task after the client has left.
#[derive(Clone)]
pub(super) struct CacheRequest {
    pub(super) cx: Context,
    pub(super) proxy: Rc<Proxy>,
    pub(super) keyed: KeyedRequest,
}

impl CacheRequest {
    #[inline]
    pub(super) fn new(proxy: &Rc<Proxy>, cx: &Context, request: Request) -> CacheRequest {
        let keyed = KeyedRequest::new(cx, request);
        CacheRequest { cx: cx.clone(), proxy: Rc::clone(proxy), keyed }
    }

    /// A copy for a fetch in the background. The origin's 1xx responses do not reach the client.
    pub(super) fn detached(&self) -> CacheRequest {
        CacheRequest {
            cx: self.cx.detached(),
            proxy: Rc::clone(&self.proxy),
            keyed: self.keyed.clone(),
        }
    }

    /// A detached copy, as a client without credentials would send it. It keeps the headers in
    /// `vary`, so that it selects the same variant.
    pub(super) fn anonymous<'a>(&self, vary: impl Iterator<Item = &'a HeaderName>) -> CacheRequest {
        let vary: Vec<HeaderName> = vary.cloned().collect();
        let mut copy = self.detached();
        // An origin that repeats its answer for a repeated id would give this one the user's page.
        copy.cx.renew_request_id();
        let request = &mut copy.keyed.request;
        request.method = Method::GET;
        request.accepts_trailers = false;
        if !self.cx.route().keyed_values.is_empty() {
            request.annotate().client_headers.get_or_insert_with(|| self.headers().clone());
        }
        request.headers = self.rules().anonymous_headers(self.headers(), &vary);
        copy.keyed.directives = RequestDirectives::read(&request.headers, self.rules());
        copy
    }

    /// A detached copy whose response may be stored for all clients. It is anonymous, unless the
    /// route shares responses to credentialed requests.
    pub(super) fn for_shared_fetch(&self, variant: &Variant) -> CacheRequest {
        if self.directives().needs_credentialed_handling() {
            self.anonymous(variant.names())
        } else {
            self.detached()
        }
    }

    /// Waits until the origin may be sent another request.
    pub(super) fn wait_for_turn(&self) -> impl Future<Output = Result<Turn, Failure>> {
        self.proxy.upstream.wait_for_turn(&self.cx, Some(self.key().hash()))
    }

    /// Sends it to the origin with this `method`, after `adjust` has edited a copy of its headers.
    pub(super) fn send(
        &self,
        turn: Turn,
        method: &Method,
        adjust: impl FnOnce(&mut Headers),
    ) -> impl Future<Output = Result<OriginResponse, Failure>> {
        self.proxy.upstream.send(
            &self.cx,
            Some(turn),
            self.http_request(),
            method,
            adjust,
            Body::EMPTY,
        )
    }

    /// Whether `cached` is for this request's key and variant, and has not been purged. Check this
    /// for a response that another request fetched, or that was found before a wait.
    pub(super) fn still_matches(&self, cached: &CachedResponse) -> bool {
        self.cache().is_usable_for(cached, self.key(), self.headers())
    }

    /// Whether a response with this `Vary` is stored separately for each value of this request's
    /// credentials, as with `Vary: Cookie`.
    pub(super) fn varies_by_credentials<'a>(
        &self,
        mut vary: impl Iterator<Item = &'a HeaderName>,
    ) -> bool {
        vary.any(|name| self.directives().credentials.are_in(name))
    }

    /// Whether the URL has a hit-for-miss marker, so that waiting for another fetch is pointless.
    /// The marker of a 5xx or a 429 does not count: we keep coalescing then, to protect the origin.
    /// The marker's reason becomes the request's reason for a miss.
    pub(super) fn is_known_uncacheable(&self) -> bool {
        match self.keyed.touch_hit_for_miss(self.cache()) {
            None | Some(NoCacheReason::OriginError(_)) => false,
            Some(why) => {
                self.cx.set_miss_reason(why);
                true
            }
        }
    }

    /// Updates the hit-for-miss marker after a response with `status` was not stored.
    pub(super) fn update_hit_for_miss(&self, why: NoCacheReason, status: StatusCode) {
        self.cx.set_miss_reason(if is_origin_error(status) {
            MissReason::Status
        } else {
            why.into()
        });
        if why == NoCacheReason::NotYetAdmitted {
            // Second-hit admission will store the next response, so that one is worth waiting for.
            self.set_hit_for_miss(None);
        } else if is_origin_error(status) {
            self.set_hit_for_miss(Some(NoCacheReason::OriginError(status.as_u16())));
        } else {
            self.set_hit_for_miss(Some(why));
        }
    }

    /// Sets or clears the marker. A URL has one for credentialed requests, and one for anonymous.
    pub(super) fn set_hit_for_miss(&self, why: Option<NoCacheReason>) {
        self.cache().set_hit_for_miss(self.key(), self.directives().has_credentials(), why);
    }

    #[inline]
    pub(super) fn http_request(&self) -> &Request {
        &self.keyed.request
    }

    #[inline]
    pub(super) fn method(&self) -> &Method {
        &self.keyed.request.method
    }

    #[inline]
    pub(super) fn headers(&self) -> &Headers {
        &self.keyed.request.headers
    }

    #[inline]
    pub(super) fn key(&self) -> &Key {
        &self.keyed.key
    }

    #[inline]
    pub(super) fn directives(&self) -> &RequestDirectives {
        &self.keyed.directives
    }

    /// The route's caching rules.
    #[inline]
    pub(super) fn rules(&self) -> &Rules {
        &self.cx.route().rules
    }

    #[inline]
    pub(super) fn cache(&self) -> &Arc<Cache> {
        &self.cx.edge().cache
    }

    #[inline]
    pub(super) fn fetches(&self) -> &Fetches {
        &self.proxy.fetches
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        self.cx.now()
    }
}
