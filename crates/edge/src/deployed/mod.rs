//! Serves deployments from object storage: which site, which deployment, then its rules and files.
//!
//! A 404 says that the live deployment lacks a path. So while the edge cannot tell which deployment
//! is live, it answers 503 instead.

mod explain;
mod files;
mod looks;
mod objects;
mod outline;
mod room;
mod site;
mod sites;
mod store;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use forestall_site::{RequestPath, StorageError, is_asset, is_from_a_page};
use futures_util::FutureExt;
use http::StatusCode;

use crate::connection::Client;
use crate::inbound::Inbound;
use crate::present::site::{FileName, Files, Waiting, edits};
use crate::reply::{Reason, Reply, Step};
pub(crate) use explain::{explain, explain_file_name};
use files::Deployed;
use objects::Objects;
use site::{Known, Need, Site, View};
pub(crate) use sites::Deployments;

/// One request for a deployed site.
#[derive(Clone, Copy)]
struct Query<'a> {
    client: &'a Arc<Client>,
    route: usize,
    /// The index of the route's source.
    at: usize,
    request: &'a Inbound,
    path: &'a RequestPath<'a>,
}

/// What one deployment makes of a request.
struct Answer {
    reply: Reply,
    /// It has no file for the path.
    is_missing: bool,
    /// It has one, but the store does not.
    is_lost: bool,
}

/// Answers a request whose route leads to a deployment.
pub(crate) fn answer(
    client: &Arc<Client>,
    route: usize,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Step {
    if let Some(reply) = (Query { client, route, at, request, path }).at_once() {
        return Step::Now(reply);
    }
    let (client, request, path) = (Arc::clone(client), request.clone(), path.to_owned());
    Step::later(async move {
        Query { client: &client, route, at, request: &request, path: &path }.in_time().await
    })
}

/// Which file of the live deployment a path stands for.
pub(crate) async fn file_name(
    client: &Arc<Client>,
    route: usize,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
    waiting: Waiting,
) -> FileName {
    let edge = client.edge();
    let (store, name) = edge.deployments.place(at, request);
    let loaded = store.sites.pin().get(name).cloned();
    let site = match loaded.filter(|site| !site.known.load().is_overdue(edge.clock.now())) {
        Some(site) => site,
        None => {
            waiting.begin().await;
            match edge.deployments.site(edge, at, request).await {
                Ok(site) => site,
                Err(reply) if reply.status.is_server_error() => return FileName::Unknown,
                Err(_) => return FileName::None,
            }
        }
    };
    let (known, _) = site.settled(edge).await;
    let Some(view) = &known.view else { return FileName::None };
    let is_lost = AtomicBool::new(false);
    let query = Query { client, route, at, request, path };
    query.files(&site, view, &is_lost, waiting).name(request, path).await
}

impl<'a> Query<'a> {
    fn files(
        self,
        site: &'a Arc<Site>,
        view: &'a View,
        is_lost: &'a AtomicBool,
        waiting: Waiting,
    ) -> Deployed<'a> {
        let edge = self.client.edge();
        let route = &edge.routes[self.route];
        let objects = Objects { client: self.client, site, admit: route.admit, waiting };
        Deployed { objects, view, route, now: edge.clock.now(), is_lost }
    }

    /// The answer, if the site is loaded and nothing has to be waited for.
    fn at_once(self) -> Option<Reply> {
        let edge = self.client.edge();
        let (store, name) = edge.deployments.place(self.at, self.request);
        let sites = store.sites.pin();
        let site = sites.get(name)?;
        let (known, now) = (site.known.load(), edge.clock.now());
        site.hits.record();
        if known.is_overdue(now) {
            return None;
        }
        site.refresh(edge, &known, now);
        let is_sure = known.is_sure(now);
        let answer = self.answer_from(site, &known, is_sure, Waiting::Never).now_or_never()?;
        (!(is_sure && self.needs_look(site, &known, &answer, false))).then_some(answer.reply)
    }

    async fn in_time(self) -> Reply {
        let edge = self.client.edge();
        let site = match edge.deployments.site(edge, self.at, self.request).await {
            Ok(site) => site,
            Err(reply) => return *reply,
        };
        let (known, is_sure) = site.settled(edge).await;
        let answer = self.answer_from(&site, &known, is_sure, Waiting::Allowed).await;
        // A look that is slow, as the load of a large deployment is, has not failed yet.
        let is_pending = answer.is_missing && !is_sure && known.trouble.is_none();
        let need = if answer.is_lost {
            Need::Successor
        } else if is_pending || is_sure && self.needs_look(&site, &known, &answer, true) {
            Need::Newest
        } else {
            return answer.reply;
        };
        let (newer, is_sure) = site.after_look(edge, need).await;
        if is_sure && !is_pending && newer.is_same(&known) {
            return answer.reply;
        }
        if self.is_new_file_of_another_route(&site, &newer).await {
            return no_deployment(false);
        }
        self.answer_from(&site, &newer, is_sure, Waiting::Allowed).await.reply
    }

    /// The route was chosen by the files of an earlier deployment than `newer`.
    async fn is_new_file_of_another_route(self, site: &Arc<Site>, newer: &Known) -> bool {
        let Some(view) = &newer.view else { return false };
        let is_lost = AtomicBool::new(false);
        let files = self.files(site, view, &is_lost, Waiting::Allowed);
        let FileName::Found(file) = files.name(self.request, self.path).await else { return false };
        let authority = self.request.authority.as_bytes();
        self.client.edge().router.has_other_route_for_file(authority, self.route, &file)
    }

    async fn answer_from(
        self,
        site: &Arc<Site>,
        known: &Known,
        is_sure: bool,
        waiting: Waiting,
    ) -> Answer {
        let Some(view) = &known.view else {
            return Answer { reply: no_deployment(is_sure), is_missing: false, is_lost: false };
        };
        let is_lost = AtomicBool::new(false);
        let files = self.files(site, view, &is_lost, waiting);
        let crate::present::site::Answer { mut reply, is_missing } =
            crate::present::site::answer(&files, view.live.rules(), self.request, self.path).await;
        let may_be_dropped = view.lacks_dropped && is_asset(self.path.as_bytes());
        if (!is_sure || may_be_dropped) && reply.status == StatusCode::NOT_FOUND {
            reply = no_deployment(false);
        }
        let is_lost = is_lost.into_inner() && reply.status == StatusCode::SERVICE_UNAVAILABLE;
        Answer { reply, is_missing, is_lost }
    }

    /// Whether a page from an edge that has a newer deployment may be asking for one of its assets.
    /// A request that does not show a page behind it may be a guess, and only so many of those wait.
    fn needs_look(self, site: &Site, known: &Known, answer: &Answer, spends: bool) -> bool {
        let Query { request, path, .. } = self;
        let looks_like_one = || {
            let rules = known.view.as_ref().and_then(|view| view.live.rules());
            is_asset(path.as_bytes()) || edits(rules, request, path).is_immutable()
        };
        answer.is_missing
            && (is_from_a_page(path.as_bytes(), &request.headers)
                || (site.allows_guess(self.client.edge().clock.now(), false)
                    && looks_like_one()
                    && site.allows_guess(self.client.edge().clock.now(), spends)))
    }
}

fn no_deployment(is_sure: bool) -> Reply {
    match is_sure {
        true => Reply::refuse(StatusCode::NOT_FOUND, "nothing has been deployed to this site"),
        false => Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read")
            .because(Reason::UriMiss),
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StorageError>>,
) -> Result<T, StorageError> {
    let late = |_| Err(StorageError::Failed(format!("the store gave no answer within {limit:?}")));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}
