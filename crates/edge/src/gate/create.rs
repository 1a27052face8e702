//! A `PUT` or `POST` on a route that names a set. Whoever is told of a new row can read it back
//! through any edge.

use std::sync::Arc;

use forestall_ids::Ticket;
use forestall_site::RequestPath;
use http::header::{LOCATION, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;

use super::set::{Count, Set};
use super::{Gate, IdPlace, resolve};
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::{Inbound, target_of};
use crate::proxy;
use crate::reply::{Outcome, Reply};
use crate::route::Parameter;

pub(super) async fn answer(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Incoming,
) -> Reply {
    let turn = gate(client.edge(), route).set(client.edge()).take_turn().await;
    // A task of its own: if the client leaves, the origin may still commit.
    let write = tokio::spawn(async move {
        let reply = write(&client, route, origin, request, body).await;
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
    body: Incoming,
) -> Reply {
    let (edge, gate) = (client.edge(), gate(client.edge(), route));
    let (set, ticket) = (gate.set(edge), Ticket::new());
    let path = RequestPath::parse(request.target.path()).ok();
    let named = gate.place.as_ref().zip(path);
    let named = named.map(|(place, path)| place.possible(&path, request.target.query()));
    let named = named.unwrap_or_default();

    let is_announced = set.announce_ahead(&ticket, &named).await;
    if !is_announced && set.needs_announce() {
        set.close_later(ticket);
        let why = "the new id cannot be announced, so nothing was written; try again";
        let mut reply = Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, why);
        reply.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        return reply;
    }

    let asked = request.clone();
    let reply = resolve(proxy::answer(client, route, origin, request, body)).await;
    if reply.status.as_u16() < 400 {
        if !is_announced {
            set.announce_committed(&named).await;
        }
        match located(edge, set, &asked, &reply) {
            Some((other, ids)) if std::ptr::eq(other, set) && ids == named => {}
            Some((set, ids)) if reply.status == StatusCode::ACCEPTED => {
                set.announce_ahead(&Ticket::new(), &ids).await;
            }
            Some((set, ids)) => set.announce_committed(&ids).await,
            None if reply.status == StatusCode::CREATED && named.is_empty() => {
                set.count(Count::Unnamed);
            }
            None => {}
        }
    }
    match (named.is_empty() || !is_settled(&asked, &reply), is_announced) {
        (true, _) => {}
        (false, true) => set.close(ticket).await,
        (false, false) => set.close_later(ticket),
    }
    reply
}

fn gate(edge: &Edge, route: usize) -> &Gate {
    edge.routes[route].gate.as_ref().expect("only a gated route's requests come here")
}

/// Whether the write has certainly been committed, or certainly never will be.
fn is_settled(request: &Inbound, reply: &Reply) -> bool {
    let detail =
        if let Outcome::Forwarded(forward) = reply.outcome { forward.detail } else { None };
    match detail {
        None => !(reply.status.is_server_error() || reply.status == StatusCode::ACCEPTED),
        // An idempotent request may have been sent once before its connection was refused.
        Some("origin-unreachable") => !request.method.is_idempotent(),
        // The origin may have had the head, and may need no more.
        Some(failure) => failure == "loop",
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
