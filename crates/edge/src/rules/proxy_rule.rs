//! Follows a line of `_redirects` that proxies, to the route that `allow_proxy` has for its origin.
//!
//! The rule only chooses among those routes. No connection is made to a host that it names.

use forestall_site::ResolvedRule;
use http::StatusCode;

use super::reroute::Destination;
use crate::config::OriginUrl;
use crate::context::Context;
use crate::handlers::files::{RULE_PROXY, report_refused_proxy};
use crate::message::{Outcome, Response, Target};
use crate::pipeline::Pipeline;
use crate::route::may_have_dot_dot;

impl Pipeline {
    /// `None` if the files' response stands. For an origin that is not allowed, that is a 502.
    pub(super) fn proxy_destination(
        &self,
        cx: &Context,
        response: &mut Response,
    ) -> Option<Destination> {
        // An origin behind the files could send this header too.
        if response.status != StatusCode::BAD_GATEWAY || response.outcome != Outcome::Local {
            return None;
        }
        let url = response.headers.get_str(RULE_PROXY)?.to_owned();
        response.headers.remove(RULE_PROXY);
        let (origin, target) = ResolvedRule::split_origin(&url)?;
        let name = origin.parse::<OriginUrl>().map(|url| url.proxy_route_name());
        let Some(name) = name.ok().filter(|name| self.site_of(cx).list(Some(name)).is_some())
        else {
            report_refused_proxy(cx, origin);
            return None;
        };
        // An origin that decodes `..%2F` would be led out of the rule's folder.
        let path = target.split('?').next().unwrap_or_default();
        if may_have_dot_dot(path) || target.contains(|c: char| c == ' ' || c.is_control()) {
            *response = Response::message(StatusCode::BAD_REQUEST, "this path cannot be proxied");
            return None;
        }
        Some(Destination::of_proxy_rule(name, Target::new(target)))
    }
}
