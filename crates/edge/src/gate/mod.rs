//! Stops requests for ids that do not exist.

use std::sync::Arc;

use forestall_site::RequestPath;
use hyper::body::Incoming;

use crate::StartError;
use crate::admin::Explanation;
use crate::config::ids::SetSettings;
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::metrics::Reading;
use crate::reply::Step;

#[derive(Debug)]
pub(crate) struct Gate {}

#[derive(Debug)]
pub(crate) struct Sets {}

impl Gate {
    /// Notes its finding. Returns the verdict, if it would refuse.
    pub(crate) fn explain(
        &self,
        _steps: &mut Explanation,
        _edge: &Edge,
        _request: &Inbound,
        _path: &RequestPath<'_>,
    ) -> Option<String> {
        None
    }
}

impl Sets {
    pub(crate) fn new(_settings: Vec<SetSettings>, _workers: usize) -> Result<Sets, StartError> {
        Ok(Sets {})
    }

    pub(crate) fn readings(&self, _edge: &Edge) -> Vec<Reading> {
        Vec::new()
    }

    /// The JSON at `/ids`.
    pub(crate) fn report(&self, _edge: &Edge) -> String {
        String::new()
    }
}

/// Runs on the control thread, and is dropped at the stop.
pub(crate) async fn follow(_edge: Arc<Edge>) {}

pub(crate) fn answer(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    _gate: &Gate,
    request: Inbound,
    body: Incoming,
) -> Step {
    crate::proxy::answer(client, route, origin, request, body)
}
