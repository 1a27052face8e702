//! The extra rules for a chain of caches. A child is another Forestall edge that uses this one as
//! its origin.

use forestall_cache::CachedResponse;
use forestall_fleet::PURGE_POSITION;
use forestall_http1::Buffer;
use forestall_http1::name::CDN_LOOP;
use twox_hash::XxHash3_64;

use super::cache_request::CacheRequest;
use crate::context::Context;
use crate::message::Request;
use crate::route::Trust;

/// Waits until this edge has applied every purge that the child has, and removes the header in
/// which the child names its last one. Returns `false` if that takes too long. Our cache must then
/// be bypassed, or the child could get back a response that it has just purged.
pub(super) async fn catch_up_with_child_edge(cx: &Context, request: &mut Request) -> bool {
    let Some(purge_position) = request.headers.get(&PURGE_POSITION) else { return true };
    let purge_position = Buffer::concat([purge_position]);
    request.headers.remove(&PURGE_POSITION);
    let Some(fleet) = &cx.edge().fleet else { return true };
    fleet.has_reached(&purge_position) || Box::pin(fleet.reaches(&purge_position)).await
}

impl CacheRequest {
    /// A child must not be served a soft-purged response. Its headers do not show that it is stale,
    /// so the child would store it as fresh.
    #[inline]
    pub(super) fn is_soft_purged_for_child(&self, cached: &CachedResponse) -> bool {
        self.cx.client.trust == Trust::Child && cached.soft_purged().is_some()
    }

    /// What a leader adds to `CDN-Loop` (RFC 8586). It identifies this process and this cache key.
    pub(super) fn cdn_loop_value(&self) -> String {
        let hash = XxHash3_64::oneshot_with_seed(self.cx.edge().id, self.key().as_bytes());
        format!("forestall; fetch={hash:x}")
    }

    /// Whether this request is our own fetch, which the origin has routed back to us. Coalescing it
    /// would make it wait for itself.
    #[inline]
    pub(super) fn is_loop(&self) -> bool {
        if !self.headers().contains(CDN_LOOP) {
            return false;
        }
        let ours = self.cdn_loop_value();
        self.headers().members(CDN_LOOP).any(|member| member == ours.as_bytes())
    }
}
