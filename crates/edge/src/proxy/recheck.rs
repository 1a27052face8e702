//! Acts on signs that a stored response is no longer what the origin gives.
//!
//! What one user is told proves nothing about anybody else. So it only causes an anonymous
//! revalidation, and that decides whether the page has been withdrawn.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_cache::{Found, Key, Purge};
use forestall_policy::{Comparison, Refusal, Time, is_about_the_request};
use http::StatusCode;
use twox_hash::XxHash3_64;

use super::Trip;
use super::credentialed::is_trouble;
use crate::metrics::Counter;

/// The most such revalidations in one second. URLs that share a slot take turns.
const SLOTS: usize = 256;

/// For each slot, the second of its last revalidation. Without this, every request with an expired
/// token would cost the origin two.
#[derive(Debug)]
pub(super) struct RecheckLimit([AtomicU64; SLOTS]);

impl Default for RecheckLimit {
    fn default() -> RecheckLimit {
        RecheckLimit([const { AtomicU64::new(0) }; SLOTS])
    }
}

impl RecheckLimit {
    fn allows(&self, key: &Key, now: Time) -> bool {
        let slot = &self.0[XxHash3_64::oneshot(key.as_bytes()) as usize % SLOTS];
        slot.swap(now.floor().0, Relaxed) != now.floor().0
    }
}

impl Trip {
    /// This request has credentials, and got a response with `status` that is not compared. If the
    /// cache has another, the page may be personal, or the origin may have withdrawn it.
    pub(super) fn recheck(
        &self,
        stored: Option<Found>,
        status: StatusCode,
        refusal: Option<Refusal>,
    ) {
        let Some(stored) = stored else {
            if is_gone(status) {
                self.recheck_anonymous_variant();
            }
            return;
        };
        let says_private = matches!(refusal, Some(Refusal::Private(_) | Refusal::NoStore(_)));
        if (status == stored.head.status && !says_private) || is_trouble(status) {
            return;
        }
        if stored.head.variant.names().any(|name| self.query.asked.credentials.are_in(name)) {
            // It is this user's own variant.
            return self.cache().remove(&stored);
        }
        if !status.is_client_error() && !is_about_the_request(status) {
            let now = self.now();
            self.cache().update_comparison(&self.query.key, |before| match before {
                Some(recent) if recent.is_too_recent_to_repeat(now) => before,
                _ => Some(Comparison::personal(now)),
            });
        }
        self.revalidate(stored);
    }

    /// With `Vary: Cookie`, a member's request never finds the variant that strangers get.
    fn recheck_anonymous_variant(&self) {
        let credentials = &self.query.asked.credentials;
        let others = self.query.request.headers.keys().filter(|name| !credentials.are_in(name));
        let stranger = self.anonymous(others);
        if let Ok(stored) = self.cache().lookup(&self.query.key, &stranger.query.request.headers) {
            self.anonymous(stored.head.variant.names().filter(|name| !credentials.are_in(name)))
                .revalidate(stored);
        }
    }

    fn revalidate(&self, stored: Found) {
        let limit = &self.edge().comparisons.rechecks;
        if stored.head.status.is_success() && limit.allows(&self.query.key, self.now()) {
            self.client.count(Counter::AnonymousFetches);
            self.refresh(Some(stored));
        }
    }

    /// The origin has answered with `status` where `stored` was. A page that has gone has gone in
    /// its other variants too.
    pub(super) fn purge_if_gone(&self, stored: &Found, status: StatusCode) {
        let has_variants = stored.head.variant.names().next().is_some();
        if is_gone(status) && stored.head.status.is_success() && has_variants {
            let request = &self.query.request;
            let scopes = self.edge().scopes_of_url(Some(request.host()), request.target.as_str());
            self.cache().purge(&scopes, Purge::Hard);
        }
    }
}

fn is_gone(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}
