//! The caching proxy, which handles every request whose route leads to an origin.
//!
//! | Path | What happens | Files, in order |
//! |---|---|---|
//! | Hit | A stored response is sent | `hit`, `lookup`, `respond` |
//! | Miss | The origin's response is stored and sent | `miss`, `fetch`, `store`, `respond` |
//! | Pass-through | The origin's response is uncacheable | `miss`, `fetch`, `store`, `relay` |
//! | Bypass | The request may not use the cache (Varnish's `pass`) | `bypass`, `relay` |
//!
//! The first pass-through for a URL is fetched like any miss. Later ones find its hit-for-miss
//! marker, and use `FetchMode::HitForMiss`.
//!
//! These terms are used throughout:
//!
//! - Concurrent misses for one URL are **coalesced**: one request, the **leader**, fetches, and the
//!   other requests, the **waiters**, wait for its result.
//! - A **hit-for-miss marker** records, as in Varnish, that a URL's last response was uncacheable.
//!   Requests for such a URL are not coalesced, unless the marker is for a 5xx or a 429. The next
//!   cacheable response clears the marker.
//! - A request is **credentialed** if it has a cookie or a header that may identify a user, and
//!   **anonymous** otherwise. `credentialed` and `comparison` keep one user's page from another.
//! - A **comparison** fetches a URL anonymously, and checks whether the credentialed response was
//!   the same. Its result decides whether credentialed clients get the stored copy.
//! - A **recheck** is an anonymous revalidation, made when a credentialed response suggests that a
//!   stored page is gone or private.
//! - A **child** is another Forestall edge that uses this one, its **parent**, as its origin.
//! - A large file that clients ask for in ranges is stored in fixed-size **pieces** (nginx's
//!   slices).

mod bypass;
mod cache_request;
mod comparison;
mod credentialed;
mod explain;
mod explain_admission;
mod fetch;
mod hierarchy;
mod hit;
mod invalidate;
mod key;
mod lookup;
mod miss;
mod origin_range;
mod piece_ranges;
mod piece_run;
mod pieces;
mod recheck;
mod relay;
mod request_ids;
mod respond;
mod resume;
mod revalidate;
mod shared_fetch;
mod stale;
mod state;
mod status;
mod store;
mod upgrade;

use std::rc::Rc;

use forestall_http1::name::LOCATION;
use forestall_policy::{Bypass, Rules};

use crate::context::Context;
use crate::message::{Body, ForwardReason, MissReason, Request, Response, Target};
use crate::route::Trust;
use cache_request::CacheRequest;
pub(crate) use state::{Fetches, Proxy};

impl Proxy {
    /// Answers a request from the cache or from the origin.
    pub(crate) async fn handle(
        self: &Rc<Self>,
        cx: &Context,
        request: &mut Request,
        body: &mut Body,
    ) -> Response {
        if let Some(protocol) = request.upgrade() {
            cx.set_miss_reason(MissReason::Upgrade);
            return Box::pin(self.open_tunnel(cx, request, protocol)).await;
        }
        if cx.client.trust == Trust::Child
            && !hierarchy::catch_up_with_child_edge(cx, request).await
        {
            return self.bypass_cache(cx, request, body, ForwardReason::Bypass).await;
        }
        if let Some(reason) = reason_to_bypass(cx, request, body) {
            return self.bypass_cache(cx, request, body, reason).await;
        }

        // `CacheRequest::new` removes the query parameters that the route ignores.
        let rules = &cx.route().rules;
        let mut original_target = None;
        if rules.changes_query() && request.client_target().query().is_some() {
            original_target = Some(request.client_target().clone());
        }
        let cache_request = CacheRequest::new(self, cx, request.take());
        let mut response = cache_request.serve().await;
        if let Some(original_target) = &original_target {
            let request = cache_request.http_request();
            restore_query_in_redirect(&mut response, request, original_target, rules);
        }
        response
    }
}

/// `Some` if the request must neither read from the cache nor write to it.
#[inline]
fn reason_to_bypass(cx: &Context, request: &Request, body: &Body) -> Option<ForwardReason> {
    match bypass::check_policy(cx, request, body) {
        Some(why) => {
            cx.set_miss_reason(&why);
            Some(if matches!(why, Bypass::Method) {
                ForwardReason::Method
            } else {
                ForwardReason::Bypass
            })
        }
        // After an NTLM or Negotiate login, the connection itself identifies the user.
        None if cx.client.activity.has_connection_auth() => {
            cx.set_miss_reason(MissReason::Credentials);
            Some(ForwardReason::Bypass)
        }
        // The service may decide by anything: the method, the client's address, the time.
        None if request.annotations().is_for_auth => Some(ForwardReason::Bypass),
        // A non-UTF-8 target would share a cache key with its percent-encoded form.
        None if !request.client_target().is_utf8() => Some(ForwardReason::Bypass),
        None => None,
    }
}

/// The origin never saw the ignored query parameters, such as `utm_source`, so its redirect lacks
/// them. This puts this client's parameters back into `Location`.
fn restore_query_in_redirect(
    response: &mut Response,
    request: &Request,
    original_target: &Target,
    rules: &Rules,
) {
    if response.status.is_redirection()
        && original_target.as_str() != request.client_target().as_str()
        && let Some(query) = original_target.query()
        && let Some(location) = response.headers.get_str(LOCATION)
        && location.is_ascii()
        && let Some(location) = rules.location_for_client(location, &request.authority, query)
    {
        response.headers.insert(LOCATION, location);
    }
}
