//! A request's way, step by step.
//!
//! The steps are inlined by force: a request and its reply are large, and each call would copy them.

use std::sync::Arc;
use std::time::Instant;

use forestall_site::RequestPath;
use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use http::request::Parts;
use http::{Request, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;

use crate::connection::{Client, Sent, Ticket};
use crate::fields::Fields;
use crate::inbound::{Inbound, routed_path};
use crate::present::site::is_read;
use crate::reply::{Reply, Step};
use crate::route::{Backend, Files};
use crate::strip::strip_headers;
use crate::{deployed, folder, gate, limits, local, proxy, purge_method};

/// Answers one request. On the way out its response is stripped, labelled and logged.
pub(crate) fn answer(
    client: Arc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Sent> {
    let (head, body) = request.into_parts();
    let (ticket, mut route) = (Ticket::new(client, &head, !body.is_end_stream()), None);
    match steps(ticket.client(), head, body, &mut route).unwrap_or_else(|reply| Step::Now(*reply)) {
        Step::Now(reply) => Either::Left(ready(ticket.send(reply, route, None))),
        Step::Later(reply) => {
            let began = Instant::now();
            Either::Right(reply.map(move |reply| ticket.send(reply, route, Some(began))))
        }
    }
}

/// The answer, or a refusal. `routed` gets the route as soon as there is one.
#[inline(always)]
fn steps(
    client: &Arc<Client>,
    mut head: Parts,
    body: Incoming,
    routed: &mut Option<usize>,
) -> Result<Step, Box<Reply>> {
    let edge = client.edge();
    limits::check_head(client, &head, &body)?;
    if purge_method::is_purge(&head.method) {
        return Ok(purge_method::answer(client, head));
    }

    // Clean the headers, and normalise the path.
    let upgrade = Inbound::take_websocket(&mut head, &body);
    let mut request = Inbound::of(client, head)?;
    if let Some(reply) = local::before_routes(edge, &request) {
        return Ok(Step::Now(reply));
    }
    let path = RequestPath::parse(routed_path(&request.method, &request.target))
        .map_err(|bad| Reply::refuse(StatusCode::BAD_REQUEST, bad))?;

    // Route.
    let unrouted = || Reply::refuse(StatusCode::NOT_FOUND, "no route matches this host and path");
    let index = edge.router.find(request.authority.as_bytes(), &path).ok_or_else(unrouted)?;
    let route = &edge.routes[*routed.insert(index)];
    limits::check_route(client, route, &body)?;
    if route.has_own_strip {
        strip_headers(&route.request_strip, &mut request.headers);
    }

    Ok(match (route.backend, route.files_first) {
        (Backend::Fixed(at), _) => Step::Now(edge.fixed[at].answer(client, &request)),
        (Backend::Origin(origin), Some(files)) if is_read(&request) && upgrade.is_none() => {
            match from_files(client, index, files, &request, &path) {
                Step::Now(reply) if reply.status != StatusCode::NOT_FOUND => Step::Now(reply),
                Step::Now(_) => from_origin(client, index, origin, request, body, None),
                Step::Later(reply) => {
                    let client = Arc::clone(client);
                    Step::later(reply.then(async move |reply| match reply.status {
                        StatusCode::NOT_FOUND => {
                            from_origin(&client, index, origin, request, body, None).finish().await
                        }
                        _ => reply,
                    }))
                }
            }
        }
        (Backend::Origin(origin), _) => from_origin(client, index, origin, request, body, upgrade),
        (Backend::Files(files), _) => {
            let step = from_files(client, index, files, &request, &path);
            Fields::recycle(request.headers);
            step
        }
    })
}

#[inline(always)]
fn from_origin(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    mut request: Inbound,
    body: Incoming,
    upgrade: Option<OnUpgrade>,
) -> Step {
    match (upgrade, &client.edge().routes[route].gate) {
        (Some(upgrade), _) => {
            request.is_websocket = true;
            Step::later(proxy::websocket(Arc::clone(client), route, origin, request, upgrade))
        }
        // Gate by the id filter, then go on as below.
        (None, Some(gate)) => gate::answer(client, route, origin, gate, request, body),
        // Try memory, then the disk, then join or start a fetch, and admit what it brings.
        (None, None) => proxy::answer(client, route, origin, request, body),
    }
}

#[inline(always)]
fn from_files(
    client: &Arc<Client>,
    route: usize,
    files: Files,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Step {
    match &client.edge().routes[route].prefix {
        None => look_in(client, route, files, request, path),
        Some(prefix) => {
            prefix.around(request, |request, path| look_in(client, route, files, request, path))
        }
    }
}

#[inline(always)]
fn look_in(
    client: &Arc<Client>,
    route: usize,
    files: Files,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Step {
    match files {
        // Gate by the path filter, try memory, then read the file.
        Files::Folder(at) => folder::answer(client, route, at, request, path),
        // The same, with the disk tier between memory and storage.
        Files::Deployment(at) => deployed::answer(client, route, at, request, path),
    }
}
