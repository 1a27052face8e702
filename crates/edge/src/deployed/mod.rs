//! Serves deployments from object storage.

use std::sync::Arc;

use forestall_site::RequestPath;
use http::StatusCode;

use crate::StartError;
use crate::admin::Explanation;
use crate::config::deployment;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::metrics::Reading;
use crate::reply::{Reply, Step};

#[derive(Debug)]
pub(crate) struct Deployments {}

impl Deployments {
    pub(crate) fn new(_settings: deployment::Deployments) -> Result<Deployments, StartError> {
        Ok(Deployments {})
    }

    pub(crate) fn describe(&self, _at: usize) -> String {
        String::new()
    }

    pub(crate) fn readings(&self) -> Vec<Reading> {
        Vec::new()
    }

    /// How many loaded deployments have a filter that says "maybe" to everything.
    pub(crate) fn filters_unavailable(&self, _edge: &Edge) -> usize {
        0
    }
}

/// Runs on the control thread, and is dropped at the stop.
pub(crate) async fn follow(_edge: Arc<Edge>) {}

pub(crate) fn answer(
    _client: &Arc<Client>,
    _route: usize,
    _at: usize,
    _request: &Inbound,
    _path: &RequestPath<'_>,
) -> Step {
    Step::Now(Reply::refuse(StatusCode::NOT_IMPLEMENTED, "this build does not serve deployments"))
}

pub(crate) async fn explain(
    _steps: &mut Explanation,
    _edge: &Arc<Edge>,
    _at: usize,
    _request: &Inbound,
    _path: &RequestPath<'_>,
) -> String {
    String::new()
}
