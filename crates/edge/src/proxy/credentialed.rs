//! Answers a request with credentials that the cache could not answer.
//!
//! Being wrong here hands a member's page to a stranger. So the request reaches the origin as it
//! was sent, and its response is stored only where the origin has said that the credentials do not
//! matter. All else that is stored comes from an anonymous fetch.

use std::time::Duration;

use forestall_cache::{Found, Join, Lead};
use forestall_policy::coding::Coding;
use forestall_policy::range::Extent;
use forestall_policy::{Asked, Comparison, Refusal, Variant, can_be_compared, vary_names};
use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, RANGE};
use http::{HeaderName, Method, StatusCode};
use tokio::time::timeout;

use super::fetch::{Fetch, Mode, Moment};
use super::{Landing, Look, Query, Trip, comparison, relay};
use crate::origin::{Answer, Failure};
use crate::reply::{Forward, Outcome, Reason, Reply};

/// A client with credentials is the likeliest to be waiting for a page that is not for it.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(5);

impl Trip {
    pub(super) async fn miss_with_credentials(self: Box<Self>, mut look: Look) -> Reply {
        if self.can_use_anonymous_fetch(&look) {
            look = match self.fetch_anonymously(look).await {
                Ok(reply) => return reply,
                Err(look) => look,
            };
        }
        let mut lead = None;
        if self.is_worth_waiting(&look) {
            let (reason, _, variant) = self.plan(&look);
            match self.edge().comparisons.flights.join(&self.query.key, &variant) {
                Join::Lead(ours) => lead = Some(ours),
                Join::Wait(wait) => _ = timeout(WAIT_MAX, wait.landed()).await,
            }
            // For a leader too, since a comparison may have ended between the lookup and the join.
            look = match self.try_memory_checked().await {
                Ok(reply) if lead.is_some() => return reply,
                Ok(reply) => return reply.because(Forward { collapsed: true, ..reason.into() }),
                Err(look) => look,
            };
        }
        let (reason, stale, _) = self.plan(&look);
        if reason == Reason::Partial {
            return Box::pin(self.pass(reason)).await;
        }
        let reason = if self.query.is_personal(self.cache()) { Reason::Bypass } else { reason };
        let stored = look.into_found();
        let is_awaited = lead.is_some();
        let mode = Mode::Credentialed { stored, lead };
        let fetch = Fetch { trip: self, reason, stale, mode, lead: None }.run();
        if !is_awaited {
            return fetch.await;
        }
        // A task of its own, so that the fetch outlives this client.
        tokio::spawn(fetch).await.unwrap_or_else(|_| Failure::Broken.reply(reason))
    }

    /// Whether this URL has been seen to give members what it gives anybody.
    fn can_use_anonymous_fetch(&self, look: &Look) -> bool {
        let Query { request, asked, key } = &self.query;
        let has_matched = self.cache().comparison(key).is_some_and(|comparison| {
            let names = self.route().rules.credential_names(&request.headers);
            comparison.matched_status(names, self.now()).is_some_and(|status| status.is_success())
        });
        has_matched
            && request.method == Method::GET
            && !asked.demands_origin()
            && !asked.no_store
            && !matches!(look, Look::Unfit(..) | Look::Unusable)
    }

    /// Joins or starts the anonymous fetch, and answers from it if it is fit for this client.
    async fn fetch_anonymously(&self, mut look: Look) -> Result<Reply, Look> {
        // One round to learn that a URL varies, and one for the right variant.
        for _ in 0..2 {
            let (reason, stale, variant) = self.plan(&look);
            if variant.names().any(|name| self.query.asked.credentials.are_in(name)) {
                return Err(look);
            }
            let join = || self.edge().flights.join(&self.query.key, &variant);
            let (wait, own_fetch) = match join() {
                Join::Wait(wait) => (wait, None),
                Join::Lead(lead) => {
                    let wait = lead.subscribe();
                    let mut trip = self.anonymous(variant.names());
                    if let Some(range) = self.query.request.headers.get(RANGE) {
                        trip.query.request.headers.insert(RANGE, range.clone());
                    }
                    let stale = stale.clone();
                    let fetch = Fetch { trip, reason, stale, mode: Mode::Shared, lead: Some(lead) };
                    // Its reply keeps the first bytes of a large body until we have a reader too.
                    (wait, Some(tokio::spawn(fetch.run_boxed())))
                }
            };
            // Another client's fetch may be slow for reasons of its own.
            let wait_max = if own_fetch.is_some() { Duration::MAX } else { WAIT_MAX };
            let Ok(landed) = timeout(wait_max, wait.landed()).await else { return Err(look) };
            if let Some(landing) = landed {
                let stored = own_fetch.is_some() && matches!(landing, Landing::Stored(_));
                let forward = Forward { stored, collapsed: own_fetch.is_none(), ..reason.into() };
                if let Some(reply) = self.share(landing, stale.as_ref(), forward) {
                    return Ok(reply);
                }
            }
            look = match self.try_memory_checked().await {
                Ok(reply) => return Ok(reply),
                Err(look) => look,
            };
            if !matches!(look, Look::OtherVariant(_)) {
                break;
            }
        }
        // The anonymous response is no longer for members, so the match no longer holds.
        self.cache().update_comparison(&self.query.key, |now| match now {
            Some(Comparison::Matched { .. }) => None,
            other => other,
        });
        Err(look)
    }

    /// Waiting pays only if another client's fetch may leave something for this one.
    fn is_worth_waiting(&self, look: &Look) -> bool {
        let Query { request, asked, .. } = &self.query;
        let is_futile = match look {
            Look::Stored(found, _) => !found.head.freshness.is_shareable(),
            Look::Unusable => true,
            _ => false,
        };
        // Its likely answer is a 304, which is of no use to others.
        let is_conditional = [IF_NONE_MATCH, IF_MODIFIED_SINCE]
            .iter()
            .any(|name| request.headers.contains_key(name));
        !is_futile
            && !is_conditional
            && request.method == Method::GET
            && !asked.demands_origin()
            && !asked.no_store
            && !self.was_refused()
            && !self.query.is_personal(self.cache())
    }

    /// This request as a client with no credentials would make it, for a response that varies by
    /// the headers in `vary`.
    pub(super) fn anonymous<'a>(&self, vary: impl Iterator<Item = &'a HeaderName>) -> Box<Trip> {
        let rules = &self.route().rules;
        let vary: Vec<_> = vary.cloned().collect();
        let mut trip = Box::new(self.clone());
        let request = &mut trip.query.request;
        request.method = Method::GET;
        request.takes_trailers = false;
        request.headers = rules.anonymous_headers(&request.headers, &vary);
        trip.query.asked = Asked::read(&request.headers, rules);
        trip
    }

    /// The request with which to fetch for everybody, in place of this one.
    pub(super) fn for_everybody(&self, variant: &Variant) -> Box<Trip> {
        if self.query.asked.has_unshared_credentials() {
            self.anonymous(variant.names())
        } else {
            Box::new(self.clone())
        }
    }
}

impl Fetch {
    /// Handles the response to a request that went to the origin with its credentials. `stored` is
    /// what the cache has for the URL, and `lead` what other such requests wait for.
    pub(super) async fn credentialed(
        mut self,
        answer: Answer,
        moment: Moment,
        stored: Option<Found>,
        lead: Option<Lead<()>>,
    ) -> Reply {
        let is_get = self.trip.query.request.method == Method::GET;
        let is_part = answer.status == StatusCode::PARTIAL_CONTENT;
        let status = if is_part { StatusCode::OK } else { answer.status };
        if matches!(status.as_u16(), 304 | 416) {
            return self.relay(answer);
        }
        let is_whole = self.extent(&answer, None) == Extent::Whole;
        let verdict = match self.judge(status, &answer.headers, moment) {
            Ok(_) | Err(Refusal::Credentials) if !is_whole => Err(Refusal::Partial),
            // Its own Accept-Encoding went to the origin, and may allow more than others can read.
            Ok(_) if is_get && !is_part && Coding::of(&answer.headers).is_some() => {
                let now = self.trip.now();
                self.trip.cache().update_comparison(&self.trip.query.key, |before| {
                    before.filter(|comparison| comparison.is_too_recent_to_repeat(now))
                });
                let reply = self.whole(answer, moment);
                let reply = reply.unwrap_or_else(|answer| Some(self.relay(*answer)));
                drop(lead);
                return self.or_pass(reply).await;
            }
            Ok(_) | Err(Refusal::Credentials) => Ok(()),
            Err(refusal) => Err(refusal),
        };
        let trip = &self.trip;
        let vary = vary_names(&answer.headers);
        let is_comparable = verdict.is_ok()
            && is_get
            && can_be_compared(status)
            && !is_trouble(status)
            && !vary.iter().any(|name| trip.query.asked.credentials.are_in(name));
        if is_comparable {
            if let Some(copy) = comparison::start(trip, &answer, &vary, stored.clone(), lead) {
                let request = &trip.query.request;
                return relay::unstored_with_copy(trip.way(), request, answer, Some(copy))
                    .because(self.reason);
            }
        } else if is_get {
            trip.note_refusal(verdict.err().unwrap_or(Refusal::Credentials), status);
        }
        trip.recheck(stored, status, verdict.err());
        self.relay(answer)
    }
}

/// Whether a status says that the origin is failing or overloaded, and nothing of the page.
pub(super) fn is_trouble(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// Whether a reply is the origin's own, and has been stored.
pub(super) fn was_stored(reply: &Reply) -> bool {
    matches!(reply.outcome, Outcome::Forwarded(Forward { stored: true, .. }))
}
