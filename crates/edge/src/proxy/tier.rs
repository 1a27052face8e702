//! What a cache must mind when other caches are before or behind it.

use std::sync::Arc;

use forestall_cache::Found;
use forestall_fleet::POSITION;
use forestall_policy::fields::members;
use forestall_policy::update::is_for_us;
use http::{HeaderName, HeaderValue};
use hyper::body::Incoming;
use twox_hash::XxHash3_64;

use super::{Trip, past_the_cache};
use crate::connection::{Client, Trust};
use crate::inbound::Inbound;
use crate::reply::{Reason, Reply, Step};

/// RFC 8586
pub(super) const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");

/// A child that has applied a purge must not be given the purged response by a parent that has not.
pub(super) fn answer_child(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    mut request: Inbound,
    body: Incoming,
) -> Step {
    let ahead = client.edge().fleet.clone().zip(request.headers.remove(POSITION));
    let Some((fleet, position)) =
        ahead.filter(|(fleet, position)| !fleet.has_reached(position.as_bytes()))
    else {
        return super::answer_anyone(client, route, origin, request, body);
    };
    let client = Arc::clone(client);
    Step::later(async move {
        if fleet.reaches(position.as_bytes()).await {
            super::answer_anyone(&client, route, origin, request, body).finish().await
        } else {
            past_the_cache(client, route, origin, request, body, Reason::Bypass).await
        }
    })
}

/// A child is a cache of our kind, so what the origin addressed to us is for it too.
pub(super) fn for_child(mut reply: Reply, found: &Found) -> Reply {
    for (name, value) in found.head.stored_headers().iter().filter(|(name, _)| is_for_us(name)) {
        reply.headers.append(name.clone(), value.clone());
    }
    reply
}

impl Trip {
    /// Nothing in a softly purged response shows that it is stale, so a child would keep it as fresh.
    pub(super) fn would_mislead(&self, found: &Found) -> bool {
        self.client.trust == Trust::Child && found.soft_purged().is_some()
    }

    /// What a fetch for which others may wait says of itself: this edge, and this key.
    pub(super) fn loop_mark(&self) -> HeaderValue {
        let mark = XxHash3_64::oneshot_with_seed(self.edge().lasting.id, self.query.key.as_bytes());
        HeaderValue::try_from(format!("forestall; fetch={mark:x}")).expect("our own words")
    }

    /// Whether this request is one of our own fetches, which would otherwise wait for itself.
    pub(super) fn has_come_round(&self) -> bool {
        members(&self.query.request.headers, CDN_LOOP).any(|mark| self.loop_mark() == *mark)
    }
}
