//! Holds the answer to a write until every edge's filter has what it committed.
//!
//! Nothing is read from the request or the response, so it covers any route and any API.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use forestall_ids::Error;
use futures_util::future::join_all;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::set::{Count, Set};
use crate::config::ids::Announce;
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::proxy;
use crate::reply::{Outcome, Step};

/// A publisher that works answers within a lease and this.
const MARGIN: Duration = Duration::from_millis(500);

/// How a set's syncs stand.
#[derive(Debug, Default)]
pub(super) struct Syncs {
    last: tokio::sync::Mutex<LastSync>,
    /// After a sync that failed, our own filter may lack a row until then.
    doubt_until: Mutex<Option<Instant>>,
    /// The same for requests, which take no lock.
    is_in_doubt: AtomicBool,
}

#[derive(Debug, Default)]
struct LastSync {
    began: Option<Instant>,
    has_failed: bool,
    /// It got neither an answer nor a refusal.
    was_late: bool,
}

/// Answers an unsafe method, on a route whose site has a gate.
pub(crate) fn write(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    body: Incoming,
) -> Step {
    let edge = Arc::clone(client.edge());
    let step = match &edge.routes[route].gate {
        Some(gate) => super::answer(client, route, origin, gate, request, body),
        None => proxy::answer(client, route, origin, request, body),
    };
    Step::later(async move {
        let reply = step.finish().await;
        // Whatever its status says, the origin may have committed something.
        if matches!(reply.outcome, Outcome::Forwarded(_)) {
            let sets = edge.routes[route].site_sets.iter();
            join_all(sets.map(|&index| edge.sets.get(index).sync()).collect::<Vec<_>>()).await;
        }
        reply
    })
}

impl Set {
    /// One sync is under way at a time, and it serves all who asked before it began.
    async fn sync(&self) {
        if self.announce == Announce::Off || self.reader.status().is_live == Some(false) {
            return;
        }
        let asked = Instant::now();
        let mut last = self.syncs.last.lock().await;
        if last.began > Some(asked) {
            return;
        }
        let (began, status) = (Instant::now(), self.reader.status());
        let lease = status.lease.unwrap_or_default();
        // The claims of a publisher that hangs have ended, and our reader hears when it is back.
        let is_hung = last.was_late && status.silence.is_none_or(|silence| silence >= lease);
        let sync = timeout(lease + MARGIN, self.sync_all_publishers());
        let outcome = if is_hung { None } else { sync.await.ok() };
        let was_late = outcome.as_ref().is_none_or(|it| matches!(it, Err(Error::Invalid(_))));
        let outcome = outcome.unwrap_or_else(|| Err(Error::Invalid("it is silent".to_owned())));
        if let Err(error) = &outcome {
            self.count(Count::SyncFailed);
            // A reader that has had no reply holds no claim either.
            self.syncs.doubt_for(self.reader.status().staleness.unwrap_or_default());
            if !last.has_failed {
                tracing::warn!("{}: writes cannot wait for the publisher: {error}", self.name);
            }
        }
        *last = LastSync { began: Some(began), has_failed: outcome.is_err(), was_late };
    }
}

impl Syncs {
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Relaxed)
    }

    fn doubt_for(&self, time: Duration) {
        let mut until = self.doubt_until.lock();
        *until = Some(Instant::now() + time);
        self.is_in_doubt.store(true, Relaxed);
    }

    /// Ends the doubt once its time is over.
    pub(super) fn review(&self) {
        let mut until = self.doubt_until.lock();
        until.take_if(|until| *until <= Instant::now());
        self.is_in_doubt.store(until.is_some(), Relaxed);
    }
}
