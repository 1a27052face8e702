//! A `PUT` or `POST` on a route that names a set. Whoever is told of a new row can read it back
//! through any edge.

use std::sync::Arc;

use forestall_ids::Ticket;
use forestall_site::RequestPath;
use http::header::{LOCATION, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;

use super::set::{Count, Set};
use super::upload::{HELD_BYTES_MAX, read_ahead};
use super::{Gate, IdPlace};
use crate::body::Body;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::{Inbound, target_of};
use crate::proxy;
use crate::reply::{Outcome, Reason, Reply};
use crate::route::Parameter;

pub(super) async fn answer(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Incoming,
) -> Reply {
    let (edge, gate) = (client.edge(), gate(client.edge(), route));
    let named = gate.place.as_ref().zip(RequestPath::parse(request.target.path()).ok());
    let named = named.map(|(place, path)| place.possible(&path, request.target.query()));
    let named = named.unwrap_or_default();
    let held_bytes = if named.is_empty() { 0 } else { HELD_BYTES_MAX };
    let body = match read_ahead(body, held_bytes, edge.limits.client_timeout).await {
        Ok(body) => body,
        Err(failure) => return failure.reply(Reason::Method),
    };
    let turn = gate.set(edge).take_turn().await;
    // A task of its own: if the client leaves, the origin may still commit.
    let write = tokio::spawn(async move {
        let reply = write(&client, route, origin, request, body, &named).await;
        drop(turn);
        reply
    });
    write
        .await
        .unwrap_or_else(|_| Reply::refuse(StatusCode::BAD_GATEWAY, "the write was cut short"))
}

async fn write(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Body,
    named: &[String],
) -> Reply {
    let edge = client.edge();
    let (set, ticket) = (gate(edge, route).set(edge), Ticket::new());
    let is_announced = set.announce_ahead(&ticket, named).await;
    if !is_announced && set.needs_announce() {
        set.announcer.close(&ticket).await;
        let why = "the new id cannot be announced, so nothing was written; try again";
        let mut reply = Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, why);
        reply.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        return reply;
    }

    let asked = request.clone();
    let client = Arc::clone(client);
    let reply = proxy::past_the_cache(client, route, origin, request, body, Reason::Method).await;
    if reply.status.as_u16() < 400 {
        if !is_announced {
            set.announce_committed(named).await;
        }
        match located(edge, set, &asked, &reply) {
            Some((other, ids)) if std::ptr::eq(other, set) && ids == named => {}
            Some((set, ids)) if reply.status == StatusCode::ACCEPTED => {
                let ticket = Ticket::new();
                set.announce_ahead(&ticket, &ids).await;
                set.leave_open(ticket);
            }
            Some((set, ids)) => set.announce_committed(&ids).await,
            None if reply.status == StatusCode::CREATED && named.is_empty() => {
                set.count(Count::Unnamed);
            }
            None => {}
        }
    }
    match named {
        [] => {}
        _ if is_settled(&reply) => set.announcer.close(&ticket).await,
        _ => set.leave_open(ticket),
    }
    reply
}

fn gate(edge: &Edge, route: usize) -> &Gate {
    edge.routes[route].gate.as_ref().expect("only a gated route's requests come here")
}

/// Whether the write has certainly been committed, or certainly never will be.
fn is_settled(reply: &Reply) -> bool {
    let detail =
        if let Outcome::Forwarded(forward) = reply.outcome { forward.detail } else { None };
    match (detail, reply.status) {
        // After any other failure the origin may have had the head, and may need no more.
        (Some(why), _) => matches!(why, "origin-unreachable" | "origin-connect-timeout" | "loop"),
        (None, StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED) => true,
        // A database may carry out a write that it has reported as timed out.
        (None, status) => !(status.is_server_error() || status == StatusCode::ACCEPTED),
    }
}

/// The set and the id that a response's `Location` names.
///
/// Its host is passed over, since an origin may know itself by another name. An id too many is only
/// a false positive.
fn located<'a>(
    edge: &'a Edge,
    own: &'a Set,
    request: &Inbound,
    reply: &Reply,
) -> Option<(&'a Set, Vec<String>)> {
    let reference = str::from_utf8(reply.headers.get(LOCATION)?.as_bytes()).ok()?;
    let target = target_of(request.target.path(), reference)?;
    let (path, query) = target.split_once('?').map_or((&*target, None), |(p, q)| (p, Some(q)));
    let path = RequestPath::parse(path).ok()?;
    let route = edge.router.find(request.authority.as_bytes(), &path);
    let gate = route.and_then(|route| edge.routes[route].gate.as_ref());
    let (set, ids) = match gate.and_then(|gate| Some((gate.set(edge), gate.place.as_ref()?))) {
        Some((set, place)) => (set, place.possible(&path, query)),
        None if reply.status == StatusCode::CREATED => {
            (own, IdPlace::Segment(Parameter::FromEnd(0)).possible(&path, None))
        }
        None => return None,
    };
    (!ids.is_empty()).then_some((set, ids))
}
