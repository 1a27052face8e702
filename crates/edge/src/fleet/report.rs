//! What an edge says of its fleet: in metrics, at `/fleet`, and to `explain`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Fleet;
use super::link::PATIENCE;
use super::roster::Member;
use crate::metrics::Reading;

/// Asking needs no token, so it must not become load on NATS.
const LISTING_LIFETIME: Duration = Duration::from_secs(2);

/// When the roster was last read, and its members if that worked.
#[derive(Debug, Default)]
pub(super) struct Listing(Mutex<Option<(Instant, Option<Vec<Member>>)>>);

impl Fleet {
    /// Why older responses are not used, if they are not.
    pub(crate) fn doubt(&self) -> Option<String> {
        let max_lag = humantime::format_duration(self.settings.max_lag);
        (!self.lease.holds(self.now())).then(|| {
            format!(
                "this edge may have missed purges ({}), so it uses only what it fetched in the \
                 last {max_lag}",
                self.why_behind()
            )
        })
    }

    pub(super) fn why_behind(&self) -> String {
        self.trouble.lock().clone().unwrap_or_else(|| "it is waiting for NATS".to_owned())
    }

    pub(crate) fn readings(&self) -> Vec<Reading> {
        let (gauge, now) = (Reading::gauge, self.now());
        let counter =
            |name, help, count: &AtomicU64| Reading::counter(name, help, count.load(Relaxed));
        let sequence = self.applied().map_or(0, |position| position.sequence);
        vec![
            gauge("fleet_connected", "1 while NATS is connected", self.link().is_some().into()),
            gauge(
                "fleet_current",
                "1 while the whole cache may be used, and not only young responses",
                self.lease.holds(now).into(),
            ),
            Reading::fraction(
                "fleet_lag_seconds",
                "Time since the edge last knew that it had every purge",
                self.lease.lag(now).as_secs_f64(),
            ),
            gauge("fleet_sequence", "The stream's last purge that was applied", sequence),
            gauge("fleet_unsent", "Purges that wait to be published", self.outbox.len() as u64),
            counter("fleet_published", "Purges that this edge published", &self.outbox.published),
            counter("fleet_received", "Purges from the stream that were applied", &self.received),
            counter(
                "fleet_cache_drops",
                "Times that purges were lost, and so the cache",
                &self.drops,
            ),
            counter("fleet_failures", "Connections to NATS that failed or ended", &self.failures),
        ]
    }

    /// The JSON at `/fleet`.
    pub(crate) async fn report(&self) -> Value {
        let edges = self.listed().await;
        json!({
            "fleet": self.settings.name,
            "edge": self.edge_name,
            "connected": self.link().is_some(),
            "current": self.lease.holds(self.now()),
            "trouble": *self.trouble.lock(),
            "max_lag_seconds": self.settings.max_lag.as_secs_f64(),
            "sequence": self.applied().map(|position| position.sequence),
            "unsent": self.outbox.len(),
            "edges": edges,
        })
    }

    async fn listed(&self) -> Option<Vec<Member>> {
        let (link, mut listing) = (self.link()?, self.listing.0.lock().await);
        if listing.as_ref().is_none_or(|(read, _)| read.elapsed() > LISTING_LIFETIME) {
            let members = timeout(PATIENCE, self.members(&link)).await.ok().and_then(Result::ok);
            *listing = Some((Instant::now(), members));
        }
        listing.as_ref()?.1.clone()
    }
}
