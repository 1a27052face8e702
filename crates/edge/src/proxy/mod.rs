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
use forestall_policy::{Bypass, Reuse, Time, bypass};
use hyper::body::{Body as _, Incoming};

use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::origin::Way;
use crate::reply::{Outcome, Reason, Reply};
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
pub(crate) async fn answer(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Incoming,
) -> Reply {
    let rules = &client.edge().routes[route].rules;
    if let Some(why) = bypass(
        &request.method,
        request.target.path(),
        &request.headers,
        !body.is_end_stream(),
        rules,
    ) {
        let reason = if why == Bypass::Method { Reason::Method } else { Reason::Bypass };
        return Box::pin(pass::past_the_cache(client, route, origin, request, body, reason)).await;
    }
    let trip =
        Trip { client: Arc::clone(client), route, origin, query: Query::new(request, rules) };
    let look = match trip.try_memory() {
        Ok(reply) if matches!(reply.outcome, Outcome::Forwarded(_)) => {
            return Box::pin(trip.await_first_piece(reply)).await;
        }
        Ok(reply) => return reply,
        Err(look) => look,
    };
    Box::pin(trip.miss(look)).await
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
