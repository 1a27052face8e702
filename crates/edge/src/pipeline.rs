//! A request's way, step by step.

use std::sync::Arc;

use forestall_site::RequestPath;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use crate::connection::{Client, Outgoing, Ticket};
use crate::inbound::Inbound;
use crate::reply::Reply;
use crate::route::Backend;
use crate::strip::strip_headers;
use crate::{folder, proxy, purge_method};

/// Answers one request. Whatever may wait is boxed further down, so a hit moves little memory.
pub(crate) async fn answer(client: Arc<Client>, request: Request<Incoming>) -> Response<Outgoing> {
    let (head, body) = request.into_parts();
    let ticket = Ticket::new(client, &head);
    let client = ticket.client();
    let edge = client.edge();

    if purge_method::is_purge(&head.method) {
        let reply = purge_method::answer(client, head);
        return ticket.send(reply, None);
    }

    // Clean the headers, and normalise the path.
    let mut request = match Inbound::clean(head, Some(&edge.entry_strip), &client.local) {
        Ok(request) => request,
        Err(reply) => return ticket.send(*reply, None),
    };
    let target = request.target.clone();
    let path = match RequestPath::parse(request.routed_path(&target)) {
        Ok(path) => path,
        Err(bad) => return ticket.send(Reply::refuse(StatusCode::BAD_REQUEST, bad), None),
    };

    // Route.
    let Some(index) = edge.router.find(request.authority.as_bytes(), &path) else {
        let reply = Reply::refuse(StatusCode::NOT_FOUND, "no route matches this host and path");
        return ticket.send(reply, None);
    };
    let route = &edge.routes[index];
    if route.has_own_strip {
        strip_headers(&route.request_strip, &mut request.headers);
    }

    let reply = match route.backend {
        // Gate by the path filter, try memory, then read the file.
        Backend::Folder(at) => folder::answer(client, route, at, &request, &path).await,
        // Try memory, then join or start a fetch, and admit what it brings.
        Backend::Origin(at) => proxy::answer(client, index, at, request, body).await,
    };

    // Strip the response, and say what the cache did.
    ticket.send(reply, Some(index))
}
