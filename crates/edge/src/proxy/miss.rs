//! Joins a fetch, starts one, or goes alone.
//!
//! Waiting pays only if the response can be shared. So a request never waits where the last
//! response was refused, and each waiter judges the result for itself.

use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Found, Join, Visit};
use forestall_policy::{Outage, Refusal, Reuse, Variant};
use http::header::RANGE;
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::fetch::Fetch;
use super::{Look, Trip, respond};
use crate::metrics::Counter;
use crate::origin::Failure;
use crate::reply::{Forward, Reason, Reply, STALE_IF_ERROR};

/// One wait to learn that a URL varies, and one for the right variant.
const WAITS_MAX: usize = 2;
/// A client with credentials is the likeliest to be waiting for a page that is not for it.
const USER_WAIT_MAX: Duration = Duration::from_secs(5);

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
        let mut is_impatient = false;
        for waits in 0..=WAITS_MAX {
            let (reason, stale, variant) = self.plan(look);
            if reason == Reason::Partial || self.query.asked.no_store {
                return Box::pin(self.pass(reason)).await;
            }
            // An origin in trouble is the last that should lose the queue in front of it.
            let is_refused = self
                .query
                .last_refusal(self.cache(), true)
                .is_some_and(|refusal| !matches!(refusal, Refusal::Trouble(_)));
            let is_futile = stale.as_ref().is_some_and(|stale| {
                !stale.head.freshness.is_shareable() || self.query.request.method == Method::HEAD
            });
            if is_refused
                || is_futile
                || is_impatient
                || waits == WAITS_MAX
                || self.query.asked.demands_origin()
            {
                let as_sent = is_refused && stale.is_none();
                return Fetch { trip: self, reason, stale, as_sent, lead: None }.run().await;
            }
            match self.edge().flights.join(&self.query.key, &variant) {
                Join::Lead(lead) => {
                    // Another fetch may have landed between the lookup and the join.
                    if let Ok(reply) = self.try_memory() {
                        return reply;
                    }
                    let fetch =
                        Fetch { trip: self, reason, stale, as_sent: false, lead: Some(lead) };
                    // A task of its own, so that the fetch outlives this client.
                    let reply = tokio::spawn(fetch.run()).await;
                    return reply.unwrap_or_else(|_| Failure::Broken.reply(reason));
                }
                Join::Wait(wait) => {
                    let forward = Forward { collapsed: true, ..reason.into() };
                    let patience = if self.query.asked.has_credentials() {
                        USER_WAIT_MAX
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
            look = match self.try_memory() {
                Ok(reply) => return reply,
                Err(look) => look,
            };
        }
        unreachable!("the last round never waits")
    }

    /// Why the origin is asked, what it is asked to validate, and the flight that would do.
    fn plan(&self, look: Look) -> (Reason, Option<Found>, Variant) {
        let sibling = |variant: &Variant| variant.sibling(&self.query.request.headers);
        match look {
            Look::Stored(found, reuse) => {
                let is_fresh = reuse == Reuse::ValidateForClient;
                let variant = sibling(&found.head.variant);
                (if is_fresh { Reason::Request } else { Reason::Stale }, Some(found), variant)
            }
            Look::OtherVariant(head) => (Reason::VaryMiss, None, sibling(&head.variant)),
            Look::Unfit(_) => (Reason::Request, None, Variant::default()),
            Look::Purged | Look::Nothing => (Reason::UriMiss, None, Variant::default()),
            Look::Unusable => (Reason::Partial, None, Variant::default()),
        }
    }

    /// A waiter's answer from another's fetch, if the result is for this client too.
    fn share(&self, landing: Landing, stale: Option<&Found>, forward: Forward) -> Option<Reply> {
        match landing {
            Landing::Stored(found) => {
                let (query, freshness) = (&self.query, &found.head.freshness);
                let is_ours = self.cache().suits(&found, &query.key, &query.request.headers)
                    && self.edge().vouches_for(&found, self.now())
                    && freshness.is_shareable()
                    && freshness.fits(&query.asked).is_ok()
                    && found.soft_purged().is_none()
                    && (!query.asked.limits_age()
                        || freshness.reuse(&query.asked, None, self.now()) == Reuse::Fresh);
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
        // A purge may have come while the origin was tried.
        let may = self.cache().suits(stale, &query.key, &query.request.headers)
            && self.edge().vouches_for(stale, now)
            && !self.would_mislead(stale)
            && stale.head.freshness.covers(outage, &query.asked, stale.soft_purged(), now);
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
        let join = self.edge().flights.join(&self.query.key, &variant.unwrap_or_default());
        let Join::Lead(lead) = join else { return };
        // Another fetch may have landed between the lookup and the join.
        if let (Some(stale), Ok(stored)) = (&stale, self.cache().lookup(&self.query.key, headers))
            && !Arc::ptr_eq(&stale.head, &stored.head)
        {
            return;
        }
        let mut trip = Box::new(self.clone());
        trip.query.request.method = Method::GET;
        if !stale.as_ref().is_some_and(Found::is_in_pieces) {
            trip.query.request.headers.remove(RANGE);
        }
        let fetch = Fetch { trip, reason: Reason::Stale, stale, as_sent: false, lead: Some(lead) };
        fetch.run_unattended();
    }
}
