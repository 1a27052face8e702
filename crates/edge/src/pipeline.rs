//! A request's way, step by step.

use std::sync::Arc;

use forestall_site::RequestPath;
use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use http::request::Parts;
use http::{Request, StatusCode};
use hyper::body::Incoming;

use crate::connection::{Client, Sent, Ticket};
use crate::inbound::{Inbound, routed_path};
use crate::reply::{Reply, Step};
use crate::route::Backend;
use crate::strip::strip_headers;
use crate::{deployed, folder, gate, proxy, purge_method};

/// Answers one request. On the way out its response is stripped, labelled and logged.
pub(crate) fn answer(
    client: Arc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Sent> {
    let (head, body) = request.into_parts();
    let ticket = Ticket::new(client, &head);
    match steps(ticket.client(), head, body) {
        (Step::Now(reply), route) => Either::Left(ready(ticket.send(reply, route))),
        (Step::Later(reply), route) => {
            Either::Right(reply.map(move |reply| ticket.send(reply, route)))
        }
    }
}

/// The answer, and the route that gave it.
fn steps(client: &Arc<Client>, head: Parts, body: Incoming) -> (Step, Option<usize>) {
    let (edge, unrouted) = (client.edge(), |reply| (Step::Now(reply), None));
    if purge_method::is_purge(&head.method) {
        return (purge_method::answer(client, head), None);
    }

    // Clean the headers, and normalise the path.
    let mut request = match Inbound::clean(head, Some(&edge.entry_strip), &client.local) {
        Ok(request) => request,
        Err(reply) => return unrouted(*reply),
    };
    let path = match RequestPath::parse(routed_path(&request.method, &request.target)) {
        Ok(path) => path,
        Err(bad) => return unrouted(Reply::refuse(StatusCode::BAD_REQUEST, bad)),
    };

    // Route.
    let Some(index) = edge.router.find(request.authority.as_bytes(), &path) else {
        return unrouted(Reply::refuse(
            StatusCode::NOT_FOUND,
            "no route matches this host and path",
        ));
    };
    let route = &edge.routes[index];
    if route.has_own_strip {
        strip_headers(&route.request_strip, &mut request.headers);
    }

    let step = match (route.backend, &route.gate) {
        // Gate by the path filter, try memory, then read the file.
        (Backend::Folder(site), _) => folder::answer(client, index, site, &request, &path),
        // The same, with the disk tier between memory and storage.
        (Backend::Deployment(at), _) => deployed::answer(client, index, at, &request, &path),
        // Gate by the id filter, then go on as below.
        (Backend::Origin(origin), Some(gate)) => {
            gate::answer(client, index, origin, gate, request, body)
        }
        // Try memory, then the disk, then join or start a fetch, and admit what it brings.
        (Backend::Origin(origin), None) => proxy::answer(client, index, origin, request, body),
    };
    (step, Some(index))
}
