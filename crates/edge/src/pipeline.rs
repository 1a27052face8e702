//! A request's way, step by step.
//!
//! The steps are inlined by force: a request and its reply are large, and each call would copy them.

use std::sync::{Arc, OnceLock};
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
use crate::present::site::{FileName, Waiting, is_read, unreadable};
use crate::reply::{Reply, Step};
use crate::route::{Backend, Files, RouteEntry, SiteRoutes, find_file};
use crate::strip::strip_headers;
use crate::{deployed, folder, gate, limits, local, proxy, purge_method};

/// The route that a request has taken, whose rules its response follows.
#[derive(Default)]
struct Routed {
    route: Option<usize>,
    /// For one that is known only after a look at storage.
    later: Option<Arc<OnceLock<usize>>>,
}

/// Answers one request. On the way out its response is stripped, labelled and logged.
pub(crate) fn answer(
    client: Arc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Sent> {
    let (head, body) = request.into_parts();
    let ticket = Ticket::new(client, &head, !body.is_end_stream());
    let mut routed = Routed::default();
    let step = steps(ticket.client(), head, body, &mut routed);
    match step.unwrap_or_else(|reply| Step::Now(*reply)) {
        Step::Now(reply) => Either::Left(ready(ticket.send(reply, routed.route, None))),
        Step::Later(reply) => {
            let began = Instant::now();
            Either::Right(reply.map(move |reply| {
                let route = routed.later.and_then(|later| later.get().copied()).or(routed.route);
                ticket.send(reply, route, Some(began))
            }))
        }
    }
}

/// The answer, or a refusal. `routed` gets the route as soon as there is one.
#[inline(always)]
fn steps(
    client: &Arc<Client>,
    mut head: Parts,
    body: Incoming,
    routed: &mut Routed,
) -> Result<Step, Box<Reply>> {
    limits::check_head(client, &head, &body)?;
    if purge_method::is_purge(&head.method) {
        return Ok(purge_method::answer(client, head));
    }

    // Clean the headers.
    let upgrade = Inbound::take_websocket(&mut head, &body);
    let request = Inbound::of(client, head)?;
    if let Some(reply) = local::before_routes(client.edge(), &request) {
        return Ok(Step::Now(reply));
    }
    route_and_answer(client, request, body, upgrade, routed)
}

/// The steps from the router on. A route that `routed` has already is kept.
#[inline(always)]
fn route_and_answer(
    client: &Arc<Client>,
    mut request: Inbound,
    body: Incoming,
    upgrade: Option<OnUpgrade>,
    routed: &mut Routed,
) -> Result<Step, Box<Reply>> {
    // Normalise the path, and route.
    let edge = client.edge();
    let raw = routed_path(&request.method, &request.target);
    let path =
        RequestPath::parse(raw).map_err(|bad| Reply::refuse(StatusCode::BAD_REQUEST, bad))?;
    let (site, entry) = edge.router.choose(request.authority.as_bytes(), raw, &path)?;
    let mut index = entry.route;
    if site.depends_on_file(entry, &path) && is_read(&request) {
        match routed.route.or_else(|| route_by_file_at_once(client, site, entry, &request)) {
            Some(by_file) => index = by_file,
            None => return Ok(route_by_file_later(client, request, body, upgrade, routed)),
        }
    }
    let route = &edge.routes[*routed.route.insert(index)];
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

/// The route for the file that a request stands for, if memory says which that is.
#[inline(never)]
fn route_by_file_at_once(
    client: &Arc<Client>,
    site: &SiteRoutes,
    entry: &RouteEntry,
    request: &Inbound,
) -> Option<usize> {
    match find_file(client, entry, request, Waiting::Never).now_or_never()? {
        FileName::Found(file) => Some(site.route_of_file(entry, &file)),
        FileName::None => Some(entry.route),
        FileName::Unknown => None,
    }
}

/// Asks storage which file a request stands for, and then goes on with that file's route.
#[inline(never)]
fn route_by_file_later(
    client: &Arc<Client>,
    request: Inbound,
    body: Incoming,
    upgrade: Option<OnUpgrade>,
    routed: &mut Routed,
) -> Step {
    let client = Arc::clone(client);
    let later = Arc::clone(routed.later.insert(Arc::default()));
    let answer = async move {
        let raw = request.target.path();
        let path =
            RequestPath::parse(raw).map_err(|bad| Reply::refuse(StatusCode::BAD_REQUEST, bad))?;
        let (site, entry) =
            client.edge().router.choose(request.authority.as_bytes(), raw, &path)?;
        let file = find_file(&client, entry, &request, Waiting::Allowed).await;
        let route = *later.get_or_init(|| match &file {
            FileName::Found(file) => site.route_of_file(entry, file),
            FileName::None | FileName::Unknown => entry.route,
        });
        if file == FileName::Unknown {
            return Ok(unreadable());
        }
        let mut routed = Routed { route: Some(route), later: None };
        let step = route_and_answer(&client, request, body, upgrade, &mut routed)?;
        Ok(step.finish().await)
    };
    Step::later(answer.map(|reply| reply.unwrap_or_else(|refusal: Box<Reply>| *refusal)))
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
    if let Some(reply) = local::count_forward(&mut request) {
        return Step::Now(reply);
    }
    let taken = &client.edge().routes[route];
    if !taken.site_sets.is_empty() && !request.method.is_safe() {
        return gate::write(client, route, origin, request, body);
    }
    match (upgrade, &taken.gate) {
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
