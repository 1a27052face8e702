//! Joins a fetch, starts one, or goes alone.
//!
//! Waiting pays only if the response can be shared. So a request never waits where the last
//! response was refused, and each waiter judges the result for itself.

use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Found, Join, Visit};
use forestall_policy::credentials::signs_request;
use forestall_policy::{Outage, Reuse, Variant};
use http::header::RANGE;
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::fetch::{Fetch, Mode};
use super::{Look, Trip, credentialed, respond};
use crate::metrics::Counter;
use crate::origin::Failure;
use crate::reply::{Forward, Reason, Reply, STALE_IF_ERROR};

/// One wait to learn that a URL varies, and one for the right variant.
const WAITS_MAX: usize = 2;

/// How a shared fetch ended, if that is of any use to its waiters.
#[derive(Clone, Debug)]
pub(crate) enum Landing {
    Stored(Found),
    ServerError(StatusCode),
    Failed(Failure),
}

impl Trip {
    pub(super) async fn miss(self: Box<Self>, mut look: Look) -> Reply {
        if self.query.asked.only_if_cached {
            return respond::not_cached();
        }
        if self.has_come_round() {
            return Failure::Loop.reply(Reason::UriMiss);
        }
        if self.query.asked.has_unshared_credentials() {
            return Box::pin(self.miss_with_credentials(look)).await;
        }
        let request = &self.query.request;
        if request.target.query().is_some_and(|query| signs_request(&request.method, query)) {
            return Box::pin(self.pass(self.plan(&look).0)).await;
        }
        let mut is_impatient = false;
        for waits in 0..=WAITS_MAX {
            let (reason, stale, variant) = self.plan(&look);
            if reason == Reason::Partial || self.query.asked.no_store {
                return Box::pin(self.pass(reason)).await;
            }
            let is_refused = self.was_refused();
            let is_futile = stale.as_ref().is_some_and(|stale| {
                !stale.head.freshness.is_shareable() || self.query.request.method == Method::HEAD
            });
            if is_refused
                || is_futile
                || is_impatient
                || waits == WAITS_MAX
                || self.query.asked.demands_origin()
            {
                let mode = if is_refused && stale.is_none() { Mode::AsSent } else { Mode::Shared };
                return Fetch { trip: self, reason, stale, mode, lead: None }.run().await;
            }
            match self.edge().flights.join(&self.query.key, &variant) {
                Join::Lead(lead) => {
                    // Another fetch may have landed between the lookup and the join.
                    if let Ok(reply) = self.try_memory() {
                        return reply;
                    }
                    let fetch =
                        Fetch { trip: self, reason, stale, mode: Mode::Shared, lead: Some(lead) };
                    // A task of its own, so that the fetch outlives this client.
                    let reply = tokio::spawn(fetch.run()).await;
                    return reply.unwrap_or_else(|_| Failure::Broken.reply(reason));
                }
                Join::Wait(wait) => {
                    let forward = Forward { collapsed: true, ..reason.into() };
                    let patience = if self.query.asked.has_credentials() {
                        credentialed::WAIT_MAX
                    } else {
                        Duration::MAX
                    };
                    let landed = timeout(patience, wait.landed()).await;
                    is_impatient = landed.is_err();
                    if let Ok(Some(landing)) = landed
                        && let Some(reply) = self.share(landing, stale.as_ref(), forward)
                    {
                        return reply;
                    }
                }
            }
            look = match self.try_memory_checked().await {
                Ok(reply) => return reply,
                Err(look) => look,
            };
        }
        unreachable!("the last round never waits")
    }

    /// Why the origin is asked, what it is asked to validate, and the flight that would do.
    pub(super) fn plan(&self, look: &Look) -> (Reason, Option<Found>, Variant) {
        let sibling = |variant: &Variant| variant.sibling(&self.query.request.headers);
        match look {
            Look::Stored(found, reuse) => {
                let is_fresh = *reuse == Reuse::ValidateForClient;
                let variant = sibling(&found.head.variant);
                (
                    if is_fresh { Reason::Request } else { Reason::Stale },
                    Some(found.clone()),
                    variant,
                )
            }
            Look::OtherVariant(head) => (Reason::VaryMiss, None, sibling(&head.variant)),
            Look::Unfit(found, _) => (Reason::Request, None, sibling(&found.head.variant)),
            Look::Purged | Look::Nothing => (Reason::UriMiss, None, Variant::default()),
            Look::Unusable | Look::Unchecked(_) => (Reason::Partial, None, Variant::default()),
        }
    }

    /// A waiter's answer from another's fetch, if the result is for this client too.
    pub(super) fn share(
        &self,
        landing: Landing,
        stale: Option<&Found>,
        forward: Forward,
    ) -> Option<Reply> {
        match landing {
            Landing::Stored(found) => {
                let (query, freshness) = (&self.query, &found.head.freshness);
                let rules = &self.route().rules;
                let is_ours = self.cache().suits(&found, &query.key, &query.request.headers)
                    && self.edge().vouches_for(&found, self.now())
                    && freshness.is_shareable()
                    && query.fits(self.cache(), self.route(), &found, self.now()).is_ok()
                    && !found.needs_decoding_check(&query.request.headers)
                    && found.soft_purged().is_none()
                    && (!query.asked.limits_age()
                        || freshness.reuse(&query.asked, rules, None, self.now()) == Reuse::Fresh);
                let reply = is_ours.then(|| self.respond(&found, Visit::Again))??;
                Some(respond::with_age(reply, &found, self.now()).because(forward))
            }
            Landing::ServerError(status) => self.stand_in(
                stale,
                Outage::ServerError,
                Forward { status: Some(status), ..forward },
            ),
            Landing::Failed(failure) => {
                // A broken answer may be the leader's doing, so a waiter tries for itself.
                let is_everyones = failure.is_before_sending()
                    || (failure == Failure::Slow && !self.query.asked.has_credentials());
                self.stand_in(stale, Outage::Unreachable, forward)
                    .or_else(|| is_everyones.then(|| failure.reply(forward)))
            }
        }
    }

    /// The stale response, if it may stand in for a failing origin (RFC 5861 §4).
    pub(super) fn stand_in(
        &self,
        stale: Option<&Found>,
        outage: Outage,
        forward: Forward,
    ) -> Option<Reply> {
        let (stale, query, now) = (stale?, &self.query, self.now());
        let rules = &self.route().rules;
        // A purge may have come while the origin was tried.
        let may = self.cache().suits(stale, &query.key, &query.request.headers)
            && self.edge().vouches_for(stale, now)
            && !self.would_mislead(stale)
            && query.fits(self.cache(), self.route(), stale, now).is_ok()
            && stale.head.freshness.covers(outage, &query.asked, rules, stale.soft_purged(), now);
        let reply = respond::with_age(may.then(|| self.respond(stale, Visit::Again))??, stale, now);
        self.client.count(Counter::StaleOnError);
        Some(reply.because(Forward { detail: Some(STALE_IF_ERROR), ..forward }))
    }

    /// Validates `stale`, or else fetches the whole, with nobody waiting for the answer.
    pub(super) fn refresh(&self, stale: Option<Found>) {
        let headers = &self.query.request.headers;
        let variant = stale.as_ref().map(|stale| stale.head.variant.sibling(headers));
        if self.query.asked.no_store || self.query.asked.only_if_cached {
            return;
        }
        let variant = variant.unwrap_or_default();
        let join = self.edge().flights.join(&self.query.key, &variant);
        let Join::Lead(lead) = join else { return };
        // Another fetch may have landed between the lookup and the join.
        if let (Some(stale), Ok(stored)) = (&stale, self.cache().lookup(&self.query.key, headers))
            && !Arc::ptr_eq(&stale.head, &stored.head)
        {
            return;
        }
        let mut trip = self.for_everybody(&variant);
        trip.query.request.method = Method::GET;
        let range = headers.get(RANGE).filter(|_| stale.as_ref().is_some_and(Found::is_in_pieces));
        match range {
            Some(range) => trip.query.request.headers.insert(RANGE, range.clone()),
            None => trip.query.request.headers.remove(RANGE),
        };
        let mode = Mode::Shared;
        Fetch { trip, reason: Reason::Stale, stale, mode, lead: Some(lead) }.run_unattended();
    }
}
