//! Requests that neither read from the cache nor write to it, and what they make stale.

use std::sync::Arc;

use forestall_cache::{Purge, Receipt};
use forestall_policy::conditional::restore_origin_tags;
use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderValue, Uri};

use super::{Trip, relay};
use crate::body::RequestBody;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::{Inbound, target_of};
use crate::origin::{Answer, Failure, Upload, Way};
use crate::reply::{Reason, Reply};

/// Sends a request to the origin as it came.
pub(crate) async fn past_the_cache(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: impl RequestBody,
    reason: Reason,
) -> Reply {
    let (client, edge, method) = (&client, client.edge(), &request.method);
    let way = Way { client, route: &edge.routes[route], origin };
    let upload = match Upload::new(body, method.is_idempotent(), client, route).await {
        Ok(upload) => upload,
        Err(failure) => return failure.reply(reason),
    };
    let mut write = Write { edge, request: &request, targets: Vec::new(), is_done: false };
    if !method.is_safe() {
        write.targets.push(request.target.as_str().to_owned());
    }
    match way.send(&request, method, restore_origin_tags, upload).await {
        Ok(answer) => {
            if let Some(receipt) = write.answered(&answer) {
                // So that a client who has seen its write succeed never reads the old copy, even
                // if the edge is killed now.
                Box::pin(receipt.written()).await;
            }
            relay::unstored(way, &request, answer).because(reason)
        }
        Err(failure) => {
            // In all other cases the origin never had the whole request.
            if !matches!(failure, Failure::Slow | Failure::Broken) {
                write.targets.clear();
            }
            failure.reply(reason)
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

/// The URLs that an unsafe request makes stale (RFC 9111 §4.4). They are purged when this is
/// dropped, so also if the client leaves and nobody learns what the origin did.
struct Write<'a> {
    edge: &'a Edge,
    request: &'a Inbound,
    targets: Vec<String>,
    /// Without an answer the purge is soft, since a failing origin needs its stand-ins.
    is_done: bool,
}

impl Write<'_> {
    fn answered(mut self, answer: &Answer) -> Option<Receipt> {
        self.is_done = true;
        if answer.status.as_u16() >= 400 {
            self.targets.clear();
        } else if !self.targets.is_empty() {
            let named = [LOCATION, CONTENT_LOCATION].map(|name| answer.headers.get(name));
            let request = self.request;
            self.targets
                .extend(named.into_iter().filter_map(|value| same_host_target(request, value?)));
        }
        self.purge()
    }

    fn purge(&mut self) -> Option<Receipt> {
        let (edge, host) = (self.edge, Some(self.request.host()));
        let scopes = self.targets.drain(..).flat_map(|target| edge.scopes_of_url(host, &target));
        let scopes = Some(scopes.collect::<Vec<_>>()).filter(|scopes| !scopes.is_empty())?;
        Some(
            edge.cache.purge(
                &scopes,
                if self.is_done { Purge::Hard } else { Purge::Soft(edge.clock.now()) },
            ),
        )
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        self.purge();
    }
}

/// Resolves a reference (RFC 3986 §5.2), unless it leads to another host.
fn same_host_target(request: &Inbound, reference: &HeaderValue) -> Option<String> {
    let reference = str::from_utf8(reference.as_bytes()).ok()?.split('#').next()?;
    let first_segment = reference.split(['/', '?']).next()?;
    let target = if reference.starts_with("//") || first_segment.contains(':') {
        let (_, rest) = reference.split_once("//")?;
        let uri: Uri = format!("http://{rest}").parse().ok()?;
        uri.authority().filter(|host| host.as_str().eq_ignore_ascii_case(request.host()))?;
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
