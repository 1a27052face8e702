//! What one request has collected on its way through one route or several.

use std::sync::Arc;

use forestall_http1::Headers;
use http::{HeaderName, StatusCode};
use smallvec::SmallVec;

use crate::access::Clearance;
use crate::access::require_known_address;
use crate::context::Context;
use crate::limits;
use crate::message::{Body, Request, Response};
use crate::metrics::Limit;
use crate::route::{Bandwidth, ClientSlot, RouteList};

#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) reroutes: usize,
    pub(super) clearance: Clearance,
    /// The addresses of the limits that have counted it, so that a reroute does not count twice.
    counted: SmallVec<[usize; 2]>,
    /// These count it as under way, until its response has been sent.
    pub(super) slots: Vec<ClientSlot>,
    /// The request headers that its route was chosen by.
    pub(super) vary: Vec<HeaderName>,
    /// Its response is for this client alone.
    pub(super) is_private: bool,
    /// The sticky cookie to set, if any.
    pub(super) cookies: Headers,
    /// From an origin's `X-Accel-Limit-Rate`.
    pub(super) bandwidth: Option<Bandwidth>,
    /// Another route has supplied the body of its error, which no error page may replace.
    pub(super) has_error_page: bool,
    /// The `X-Robots-Tag` of a preview whose rule has proxied it.
    pub(super) robots_tag: Option<Box<[u8]>>,
    /// An origin has had it, and its body is gone.
    pub(super) was_sent: bool,
}

impl Progress {
    /// Checks the route's limits on the body's size, and on a client's rate and open requests.
    pub(super) fn check_limits(&mut self, cx: &Context, body: &Body) -> Result<(), Box<Response>> {
        let route = cx.route();
        limits::check_body(cx, body)?;
        if let Some(rate) = &route.rate
            && self.is_first_count(Arc::as_ptr(rate).addr())
        {
            limits::check_rate(cx)?;
        }
        if let Some(limit) = &route.request_limit
            && !cx.is_subrequest()
            && self.is_first_count(Arc::as_ptr(&limit.counts).addr())
        {
            let Some(slot) = limit.counts.enter(cx.client.address, limit.count_max) else {
                let why = "this address has too many requests under way; wait for one to end";
                return Err(limits::refuse(
                    cx,
                    Limit::ClientRequests,
                    StatusCode::TOO_MANY_REQUESTS,
                    why,
                ));
            };
            self.slots.push(slot);
        }
        Ok(())
    }

    fn is_first_count(&mut self, limit: usize) -> bool {
        let is_first = !self.counted.contains(&limit);
        if is_first {
            self.counted.push(limit);
        }
        is_first
    }

    /// Records what the choice among `routes` depended on, beside the URL. It refuses if that is a
    /// client's address which is not known.
    pub(super) fn record_choice(
        &mut self,
        cx: &Context,
        routes: &RouteList,
        request: &Request,
    ) -> Result<(), Box<Response>> {
        if !routes.depends_on_client {
            return Ok(());
        }
        let path = request.target.decoded_path().unwrap_or(b"/".into());
        let info = cx.info(request);
        for entry in routes.search(&info).considered(&path) {
            for condition in entry.conditions.iter() {
                self.vary.extend(condition.header());
                if condition.is_on_client() {
                    self.is_private = true;
                    require_known_address(cx)?;
                }
            }
        }
        Ok(())
    }
}
