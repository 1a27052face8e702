//! Reports the fleet's state: in metrics, at `/fleet`, and to `explain`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use forestall_metrics::Sample;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::Fleet;
use crate::connection::NATS_TIMEOUT;
use crate::membership::Member;

/// `/fleet` needs no token, so the member list is cached to keep requests from loading NATS.
const MEMBER_CACHE_TTL: Duration = Duration::from_secs(2);

/// When the member list was last read, and the list if that succeeded.
#[derive(Debug, Default)]
pub(crate) struct MemberCache(Mutex<Option<(Instant, Option<Vec<Member>>)>>);

impl Fleet {
    /// If the lease has expired, a message that explains why older responses are not served.
    pub fn lag_warning(&self) -> Option<String> {
        if self.lease.is_valid(self.now()) {
            return None;
        }
        let max_lag = humantime::format_duration(self.settings.max_lag);
        Some(format!(
            "this edge may have missed purges ({}), so it uses only what it fetched in the last \
             {max_lag}",
            self.lag_reason()
        ))
    }

    pub(crate) fn lag_reason(&self) -> String {
        self.last_error.lock().clone().unwrap_or_else(|| "it is waiting for NATS".to_owned())
    }

    /// The fleet's metrics.
    pub fn samples(&self) -> Vec<Sample> {
        let now = self.now();
        let gauge = Sample::gauge;
        let counter =
            |name, help, count: &AtomicU64| Sample::counter(name, help, count.load(Relaxed));
        let sequence = self.applied().map_or(0, |position| position.sequence);
        vec![
            gauge(
                "fleet_connected",
                "1 while NATS is connected",
                self.connection().is_some().into(),
            ),
            gauge(
                "fleet_current",
                "1 while the whole cache may be used, and not only young responses",
                self.lease.is_valid(now).into(),
            ),
            Sample::float_gauge(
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
    pub async fn report(&self) -> Value {
        let edges = self.cached_members().await;
        json!({
            "fleet": self.settings.name,
            "edge": self.edge_name,
            "connected": self.connection().is_some(),
            "current": self.lease.is_valid(self.now()),
            "trouble": *self.last_error.lock(),
            "max_lag_seconds": self.settings.max_lag.as_secs_f64(),
            "sequence": self.applied().map(|position| position.sequence),
            "unsent": self.outbox.len(),
            "edges": edges,
        })
    }

    async fn cached_members(&self) -> Option<Vec<Member>> {
        let connection = self.connection()?;
        let mut member_cache = self.member_cache.0.lock().await;
        if member_cache.as_ref().is_none_or(|(read, _)| read.elapsed() > MEMBER_CACHE_TTL) {
            let members =
                timeout(NATS_TIMEOUT, self.members(&connection)).await.ok().and_then(Result::ok);
            *member_cache = Some((Instant::now(), members));
        }
        member_cache.as_ref()?.1.clone()
    }
}
