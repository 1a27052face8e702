//! The caching proxy: look in memory, then on disk, and else go to the origin.

mod fetch;
mod miss;
mod pass;
mod pieces;
mod query;
mod relay;
mod respond;
mod tier;
mod websocket;

use std::sync::Arc;

use forestall_cache::{Cache, Found, Seek, Visit, WouldWait};
use forestall_policy::{Bypass, Refusal, Reuse, Time, bypass};
use hyper::body::{Body as _, Incoming};

use crate::connection::{Client, Trust};
use crate::edge::Edge;
use crate::fields::Fields;
use crate::inbound::Inbound;
use crate::origin::Way;
use crate::reply::{Outcome, Reason, Reply, Step};
use crate::route::Route;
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
    let trip = Trip { client, route, origin, query: Query::new(request, rules) };
    let answered = match trip.try_memory() {
        Err(look) if look.is_absent() => match trip.cache().try_disk(trip.seek()) {
            Ok(found) => trip.try_found(found, look),
            Err(WouldWait) => return Step::later(trip.read_disk(look)),
        },
        answered => answered,
    };
    trip.go_on(answered)
}

impl Trip {
    fn go_on(self, answered: Result<Reply, Look>) -> Step {
        match answered {
            Ok(reply) if matches!(reply.outcome, Outcome::Forwarded(_)) => {
                Step::later(self.await_first_piece(reply))
            }
            Ok(reply) => {
                Fields::recycle(self.query.request.headers);
                Step::Now(reply)
            }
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
        self.try_hit(self.query.judge(self.edge(), found, now), now)
    }

    /// The one hit path.
    fn try_hit(&self, look: Look, now: Time) -> Result<Reply, Look> {
        let Look::Stored(found, reuse) = &look else { return Err(look) };
        if matches!(reuse, Reuse::Validate | Reuse::ValidateForClient) || self.would_mislead(found)
        {
            return Err(look);
        }
        let reply = self.respond(found, Visit::Again).ok_or(Look::Unusable)?;
        if *reuse == Reuse::StaleWhileRevalidate {
            self.refresh(Some(found.clone()));
        }
        Ok(respond::as_hit(reply, found, *reuse, now))
    }

    /// Sets or clears the reason that responses to requests like this one are not stored.
    fn note(&self, refusal: Option<Refusal>) {
        self.cache().note(&self.query.key, self.query.asked.has_credentials(), refusal);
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
