//! The caching proxy: look in memory, then on disk, and else go to the origin.

mod comparison;
mod credentialed;
mod fetch;
mod miss;
mod pass;
mod pieces;
mod query;
mod recheck;
mod relay;
mod respond;
mod tier;
mod websocket;

use std::sync::Arc;

use forestall_cache::{Cache, Found, Seek, Visit, WouldWait};
use forestall_policy::{Bypass, Refusal, Reuse, Rules, Time, bypass};
use http::header::LOCATION;
use http::{HeaderValue, StatusCode};
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use crate::connection::{Client, Trust};
use crate::edge::Edge;
use crate::fields::Fields;
use crate::inbound::Inbound;
use crate::origin::Way;
use crate::reply::{Outcome, Reason, Reply, Step};
use crate::route::Route;
pub(crate) use comparison::Comparisons;
pub(crate) use miss::Landing;
pub(crate) use pass::past_the_cache;
pub(crate) use query::{Look, Query};
pub(crate) use websocket::answer as websocket;

/// A request that may use the cache, with all that a fetch for it needs. It can outlive its client.
#[derive(Clone, Debug)]
struct Trip {
    client: Arc<Client>,
    route: usize,
    origin: usize,
    query: Query,
}

/// Answers a request whose route leads to an origin.
pub(crate) fn answer(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Incoming,
) -> Step {
    match client.trust {
        Trust::Child => tier::answer_child(client, route, origin, request, body),
        _ => answer_anyone(client, route, origin, request, body),
    }
}

fn answer_anyone(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Incoming,
) -> Step {
    let (client, rules) = (Arc::clone(client), &client.edge().routes[route].rules);
    let (path, has_body) = (request.target.path(), !body.is_end_stream());
    if let Some(why) = bypass(&request.method, path, &request.headers, has_body, rules) {
        let reason = if why == Bypass::Method { Reason::Method } else { Reason::Bypass };
        return Step::later(past_the_cache(client, route, origin, request, body, reason));
    }
    if client.activity.logins.any() {
        return Step::later(past_the_cache(client, route, origin, request, body, Reason::Bypass));
    }
    if rules.drops_parameters() && request.target.query().is_some() {
        return answer_with_query(client, route, origin, request, rules);
    }
    Trip { client, route, origin, query: Query::new(request, rules) }.answer()
}

/// The route may drop some of the query, which a redirect must then get back.
#[inline(never)]
fn answer_with_query(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    rules: &Rules,
) -> Step {
    let (target, host) = (request.target.clone(), request.authority.clone());
    let query = Query::new(request, rules);
    if query.request.target == target {
        return Trip { client, route, origin, query }.answer();
    }
    let trip = Trip { client: Arc::clone(&client), route, origin, query };
    trip.answer().map(move |mut reply| {
        let rules = &client.edge().routes[route].rules;
        let own = |location: &HeaderValue| {
            let query = target.query()?;
            let own =
                rules.location_for_client(location.to_str().ok()?, host.to_str().ok()?, query);
            HeaderValue::try_from(own?).ok()
        };
        if reply.status.is_redirection()
            && let Some(location) = reply.headers.get(LOCATION).and_then(own)
        {
            reply.headers.insert(LOCATION, location);
        }
        reply
    })
}

impl Trip {
    #[inline(always)]
    fn answer(self) -> Step {
        let answered = match self.try_memory() {
            Err(look) if look.is_absent() => match self.cache().try_disk(self.seek()) {
                Ok(found) => self.try_found(found, look),
                Err(WouldWait) => return Step::later(self.read_disk(look)),
            },
            answered => answered,
        };
        self.go_on(answered)
    }

    fn go_on(self, answered: Result<Reply, Look>) -> Step {
        match answered {
            Ok(reply) if matches!(reply.outcome, Outcome::Forwarded(_)) => {
                Step::later(self.await_first_piece(reply))
            }
            Ok(reply) => {
                Fields::recycle(self.query.request.headers);
                Step::Now(reply)
            }
            Err(Look::Unchecked(found)) => Step::later(async move {
                let answered = self.try_checked(found).await;
                self.go_on(answered).finish().await
            }),
            // In a box, or each step of the future would hold a copy of it.
            Err(look) => Step::later(Box::new(self).miss(look)),
        }
    }

    async fn read_disk(self, in_memory: Look) -> Reply {
        let found = self.cache().read_disk(self.seek()).await;
        // Another request may have fetched it meanwhile.
        let answered =
            found.map_or_else(|| self.try_memory(), |f| self.try_found(Some(f), in_memory));
        self.go_on(answered).finish().await
    }

    fn try_memory(&self) -> Result<Reply, Look> {
        let now = self.now();
        self.try_hit(self.query.look(self.edge(), self.route(), now), now)
    }

    fn try_found(&self, on_disk: Option<Found>, in_memory: Look) -> Result<Reply, Look> {
        let (found, now) = (on_disk.ok_or(in_memory)?, self.now());
        self.try_hit(self.query.judge(self.edge(), self.route(), found, now), now)
    }

    async fn try_memory_checked(&self) -> Result<Reply, Look> {
        match self.try_memory() {
            Err(Look::Unchecked(found)) => self.try_checked(found).await,
            answered => answered,
        }
    }

    /// Answers from a response once it is known to decode.
    async fn try_checked(&self, found: Found) -> Result<Reply, Look> {
        let check = timeout(credentialed::WAIT_MAX, self.cache().check_decoding(&found));
        let decodes = Box::pin(check).await == Ok(true);
        // A purge may have come meanwhile.
        if decodes && self.cache().suits(&found, &self.query.key, &self.query.request.headers) {
            self.try_found(Some(found), Look::Nothing)
        } else {
            Err(Look::Unusable)
        }
    }

    /// The one hit path.
    fn try_hit(&self, look: Look, now: Time) -> Result<Reply, Look> {
        let Look::Stored(found, reuse) = &look else { return Err(look) };
        if matches!(reuse, Reuse::Validate | Reuse::ValidateForClient) || self.would_mislead(found)
        {
            return Err(look);
        }
        let reply = self.respond(found, Visit::Again).ok_or(Look::Unusable)?;
        if *reuse != Reuse::Fresh {
            self.refresh(Some(found.clone()));
        }
        Ok(respond::as_hit(reply, found, *reuse, now))
    }

    /// Sets or clears the reason that responses to requests like this one are not stored.
    fn note(&self, refusal: Option<Refusal>) {
        self.cache().note(&self.query.key, self.query.asked.has_credentials(), refusal);
    }

    /// Notes that a response with `status` was not stored.
    fn note_refusal(&self, refusal: Refusal, status: StatusCode) {
        self.note(match refusal {
            // The next one is a second hit, and is worth waiting for.
            Refusal::FirstHit => None,
            _ if credentialed::is_trouble(status) => Some(Refusal::Trouble(status.as_u16())),
            _ => Some(refusal),
        });
    }

    /// Whether the last response to a request like this one was not stored. Requests keep being
    /// coalesced after a 5xx or a 429, to protect the origin.
    fn was_refused(&self) -> bool {
        let refusal = self.query.last_refusal(self.cache(), true);
        refusal.is_some_and(|refusal| !matches!(refusal, Refusal::Trouble(_)))
    }

    fn seek(&self) -> Seek<'_> {
        self.query.seek(self.route())
    }

    fn edge(&self) -> &Edge {
        self.client.edge()
    }

    fn cache(&self) -> &Arc<Cache> {
        &self.edge().cache
    }

    fn route(&self) -> &Route {
        &self.edge().routes[self.route]
    }

    fn way(&self) -> Way<'_> {
        Way { client: &self.client, route: self.route(), origin: self.origin }
    }

    fn now(&self) -> Time {
        self.edge().clock.now()
    }
}
