//! Checks a deployment's list of routes against its origin.
//!
//! The origin does not switch with the deployment, so the list may be out of date. A sample of the
//! refusals is therefore forwarded, and one that the origin answers opens the filter.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forestall_http1::name::LOCATION;
use forestall_policy::Time;
use forestall_site::RequestPath;
use http::Uri;

use super::poller::time_between;
use crate::message::Response;

/// The 1st, 4th, 16th, … refusal since a switch is forwarded, and one in each such interval.
const AUDIT_INTERVAL: Duration = Duration::from_secs(30);

/// Each switch has its own.
#[derive(Debug, Default)]
pub(super) struct RouteAudit {
    /// The origin has answered a path that the list lacks.
    is_open: AtomicBool,
    refusals: AtomicU64,
    /// In Unix milliseconds.
    last_audit: AtomicU64,
}

impl RouteAudit {
    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Lets every path through from now on. `false` if it did already.
    pub(super) fn open(&self) -> bool {
        !self.is_open.swap(true, Relaxed)
    }

    /// Counts a refusal, and says whether to forward it.
    pub(super) fn is_due(&self, now: Time) -> bool {
        let count = self.refusals.fetch_add(1, Relaxed) + 1;
        let is_power_of_four = count.is_power_of_two() && count.ilog2().is_multiple_of(2);
        let claim = |last| {
            let is_due = is_power_of_four || time_between(now, Time(last)) >= AUDIT_INTERVAL;
            if is_due { Some(now.0) } else { None }
        };
        self.last_audit.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }
}

/// Whether the origin's response shows that it has a route for `path`. An error that any path can
/// get does not, and neither does a redirect to another spelling of the same path.
pub(super) fn shows_route(response: &Response, path: &RequestPath<'_>, is_read: bool) -> bool {
    let only_respells = || {
        let location = response.headers.get_str(LOCATION)?.parse::<Uri>().ok()?;
        let with_slashes = path.encode().replace("%5C", "/");
        let respelled = RequestPath::parse(&with_slashes).ok()?;
        let target = RequestPath::parse(location.path()).ok()?;
        Some([path.as_bytes(), respelled.as_bytes()].contains(&target.as_bytes()))
    };
    match response.status.as_u16() {
        101 | 200..=299 | 401 | 403 => true,
        // Many servers refuse a write before they look at its path.
        405 => is_read,
        300..=399 => only_respells() != Some(true),
        _ => false,
    }
}
