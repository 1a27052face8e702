//! Requests that neither read from the cache nor write to it, and what they make stale.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use forestall_cache::{Purge, canonical_host};
use forestall_policy::conditional::restore_origin_tags;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use tokio::runtime::Handle;

use super::{Trip, relay};
use crate::body::RequestBody;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::{Inbound, target_of};
use crate::origin::{Answer, Failure, Upload, Way};
use crate::reply::{Reason, Reply};
use crate::worker::{Counted, Worker};
use crate::writes::{self, Invalidation};

/// Sends a request to the origin as it came.
pub(crate) async fn past_the_cache(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: impl RequestBody,
    reason: Reason,
) -> Reply {
    if request.method.is_safe() {
        return forward(client, route, origin, request, body, reason).await;
    }
    let worker = Arc::clone(&client.worker);
    let write = Box::pin(forward(client, route, origin, request, body, reason));
    Uncancellable { write: Some(write), worker }.await
}

async fn forward(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: impl RequestBody,
    reason: Reason,
) -> Reply {
    let (client, edge, method) = (&client, client.edge(), &request.method);
    let way = Way { client, route: &edge.routes[route], origin };
    let upload = match Upload::new(body, &request, client, route).await {
        Ok(upload) => upload,
        Err(failure) => return failure.reply(reason),
    };
    let write = Write { edge, request: &request, is_pending: !method.is_safe() };
    let result = way.send(&request, method, restore_origin_tags, upload).await;
    if let Some(invalidation) = write.ended(result.as_ref()) {
        // So that a client who has seen its write succeed never reads the old copy, even if the
        // edge is killed now.
        Box::pin(invalidation.written(edge)).await;
    }
    match result {
        Ok(answer) => relay::unstored(way, &request, answer).because(reason),
        Err(failure) => failure.reply(reason),
    }
}

/// A write that goes on in a task of its own if its client leaves. The origin may still commit it,
/// and only its answer says when a fetch is sure to see that.
struct Uncancellable {
    write: Option<BoxFuture<'static, Reply>>,
    worker: Arc<Worker>,
}

impl Future for Uncancellable {
    type Output = Reply;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        // Taken out, so that a write that has ended or panicked is not resumed.
        let mut write = self.write.take().expect("it is not polled after its end");
        let poll = write.as_mut().poll(cx);
        if poll.is_pending() {
            self.write = Some(write);
        }
        poll
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        if let Some(write) = self.write.take()
            && let Ok(runtime) = Handle::try_current()
        {
            // It counts as a connection, so the limit on those bounds it and a stop waits for it.
            let counted = Counted::new(&self.worker);
            runtime.spawn(async move {
                write.await;
                drop(counted);
            });
        }
    }
}

impl Trip {
    /// Asks the origin for just what the client asked, and stores nothing.
    pub(super) async fn pass(&self, reason: Reason) -> Reply {
        let (way, request) = (self.way(), &self.query.request);
        match way.send(request, &request.method, restore_origin_tags, Upload::NONE).await {
            Ok(answer) => relay::unstored(way, request, answer).because(reason),
            Err(failure) => failure.reply(reason),
        }
    }
}

/// Purges the URLs that an unsafe request makes stale (RFC 9111 §4.4).
struct Write<'a> {
    edge: &'a Edge,
    request: &'a Inbound,
    /// The request is unsafe, and has not ended.
    is_pending: bool,
}

impl Write<'_> {
    fn ended(mut self, result: Result<&Answer, &Failure>) -> Option<Invalidation> {
        if !std::mem::take(&mut self.is_pending) {
            return None;
        }
        match result {
            Ok(answer) => match answer.status {
                // A gateway before the application has lost sight of the request.
                StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => Some(self.unanswered()),
                status if status.as_u16() >= 400 => None,
                _ => Some(self.succeeded(&answer.headers)),
            },
            Err(Failure::Slow | Failure::Broken) => Some(self.unanswered()),
            Err(Failure::InternalRedirect) => Some(self.succeeded(&HeaderMap::new())),
            // In all other cases the origin never had the whole request.
            Err(_) => None,
        }
    }

    fn succeeded(&self, response: &HeaderMap) -> Invalidation {
        let named = [LOCATION, CONTENT_LOCATION].map(|name| response.get(name));
        let named = named.into_iter().filter_map(|value| same_host_target(self.request, value?));
        let targets: Vec<_> = named.chain([self.request.target.as_str().to_owned()]).collect();
        writes::invalidate(self.edge, self.request.host(), &targets, Purge::Hard)
    }

    fn unanswered(&self) -> Invalidation {
        writes::invalidate_unanswered(self.edge, self.request.host(), self.request.target.as_str())
    }
}

impl Drop for Write<'_> {
    /// The edge is stopping, and cannot wait for the answer any longer.
    fn drop(&mut self) {
        if self.is_pending {
            self.unanswered();
        }
    }
}

/// Resolves a reference (RFC 3986 §5.2), unless it leads to another host.
fn same_host_target(request: &Inbound, reference: &HeaderValue) -> Option<String> {
    let reference = str::from_utf8(reference.as_bytes()).ok()?.split('#').next()?;
    let first_segment = reference.split(['/', '?']).next()?;
    let target = if reference.starts_with("//") || first_segment.contains(':') {
        let (_, rest) = reference.split_once("//")?;
        let uri: Uri = format!("http://{rest}").parse().ok()?;
        let host = canonical_host(uri.authority()?.as_str().as_bytes());
        if host != canonical_host(request.authority.as_bytes()) {
            return None;
        }
        uri.path_and_query()?.to_string()
    } else {
        target_of(request.target.path(), reference)?
    };
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        segments.push("");
    }
    Some(format!("/{}{query}", segments.join("/")))
}
