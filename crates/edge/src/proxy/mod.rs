//! The caching proxy: look in memory, and else go to the origin.

mod fetch;
mod miss;
mod pass;
mod pieces;
mod query;
mod relay;
mod respond;

use std::sync::Arc;

use forestall_cache::{Cache, Visit};
use forestall_policy::{Bypass, Refusal, Reuse, Time, bypass};
use hyper::body::{Body as _, Incoming};

use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::origin::Way;
use crate::reply::{Outcome, Reason, Reply, Step};
use crate::route::Route;
pub(crate) use miss::Landing;
pub(crate) use query::{Look, Query};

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
    let (client, rules) = (Arc::clone(client), &client.edge().routes[route].rules);
    let (path, has_body) = (request.target.path(), !body.is_end_stream());
    if let Some(why) = bypass(&request.method, path, &request.headers, has_body, rules) {
        let reason = if why == Bypass::Method { Reason::Method } else { Reason::Bypass };
        return Step::later(pass::past_the_cache(client, route, origin, request, body, reason));
    }
    let trip = Trip { client, route, origin, query: Query::new(request, rules) };
    match trip.try_memory() {
        Ok(reply) if matches!(reply.outcome, Outcome::Forwarded(_)) => {
            Step::later(trip.await_first_piece(reply))
        }
        Ok(reply) => Step::Now(reply),
        Err(look) => Step::later(trip.miss(look)),
    }
}

impl Trip {
    /// The one hit path.
    fn try_memory(&self) -> Result<Reply, Look> {
        let now = self.now();
        let look = self.query.look(self.cache(), now);
        let Look::Stored(found, reuse) = &look else { return Err(look) };
        if matches!(reuse, Reuse::Validate | Reuse::ValidateForClient) {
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
