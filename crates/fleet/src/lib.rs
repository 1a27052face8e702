//! Sends purges to every edge, over NATS JetStream. **Internal:** this API may change in any
//! release.
//!
//! The guarantee: once NATS has stored a purge, no edge serves what it covers for longer than
//! `max_lag`, whatever fails. An edge that cannot prove that it has applied every older purge
//! serves only responses younger than `max_lag`. So it still protects its origins while NATS is
//! down.

mod auth;
mod batch;
mod connection;
mod follow;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod journal;
mod lease;
mod membership;
mod message;
mod order;
mod outbox;
mod position;
mod report;
mod settings;
mod siblings;
mod streams;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use forestall_cache::{Cache, Clock, Scope};
use forestall_policy::{Freshness, Time};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

pub use async_nats::ServerAddr;
pub use auth::{Auth, Credentials};
use connection::{Connection, ConnectionError, NATS_TIMEOUT};
use journal::{FileHeader, Journal};
use lease::{Lease, Timestamp};
pub use order::{Confirmations, PurgeOrder, split_url};
pub use outbox::ChangeId;
use outbox::Outbox;
use position::Position;
pub use settings::FleetSettings;
use siblings::RunFile;

/// The request header in which a child edge tells its parent which purges it has applied.
pub const PURGE_POSITION: HeaderName = HeaderName::from_static("forestall-position");

const RETRY_DELAY_MAX: Duration = Duration::from_secs(1);
const START_TIMEOUT: Duration = Duration::from_secs(2);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

#[cfg(test)]
const VECTORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../spec/vectors/fleet");

/// This edge's membership of a fleet. It is kept across reloads.
#[derive(Debug)]
pub struct Fleet {
    settings: FleetSettings,
    edge_name: String,
    run: String,
    cache: Arc<Cache>,
    clock: Clock,
    lease: Lease,
    outbox: Arc<Outbox>,
    journal: Journal,
    /// `None` if the outbox folder cannot be written, which the journal reports.
    run_file: Option<Arc<RunFile>>,

    /// A purge's position goes through these three in order: about to be applied, applied, and
    /// synced to disk.
    applying: ArcSwapOption<Position>,
    applied: watch::Sender<Option<Position>>,
    durable: Mutex<Option<Position>>,
    must_confirm: Notify,
    heartbeat_due: Notify,

    connection: watch::Sender<Option<Arc<Connection>>>,
    /// Why the last connection failed. Cleared once a new one has caught up.
    last_error: Mutex<Option<ConnectionError>>,
    first_attempt_done: watch::Sender<bool>,
    has_left: AtomicBool,
    member_cache: report::MemberCache,

    received: AtomicU64,
    drops: AtomicU64,
    failures: AtomicU64,
}

/// What the fleet needs from the edge to apply a purge that it receives.
pub trait PurgeTarget: Sync {
    /// The cache entries that `order` covers under the current routes. After an error the fleet
    /// drops the whole cache.
    fn scopes(&self, order: &PurgeOrder) -> Result<Vec<Scope>, String>;

    /// Called after each purge from the stream has been applied to the cache.
    fn after_purge(&self);
}

impl Fleet {
    /// Loads the saved position and any unsent purges. [`Fleet::run`] then connects to NATS.
    pub fn new(
        settings: FleetSettings,
        edge_name: String,
        state_dir: Option<&Path>,
        cache: Arc<Cache>,
        clock: Clock,
    ) -> Fleet {
        let saved = cache.tier_dir().and_then(|tier| Position::load(&tier));
        let run = format!("{:016x}", fastrand::u64(..));
        let outbox = Arc::new(Outbox::new(&edge_name));
        let dir = settings.outbox_dir.clone().or(state_dir.map(|dir| dir.join("outbox")));
        let header = FileHeader::new(&settings, &edge_name);
        let create = |dir: &Path| RunFile::create(dir, header.clone(), &run, saved).ok();
        let run_file = dir.as_deref().and_then(create).map(Arc::new);
        let journal = Journal::start(dir, header, &run, &outbox);
        Fleet {
            edge_name,
            run,
            lease: Lease::new(settings.max_lag, Timestamp::at(clock.now())),
            outbox,
            journal,
            run_file,
            applying: ArcSwapOption::from_pointee(saved),
            applied: watch::Sender::new(saved),
            durable: Mutex::new(saved),
            must_confirm: Notify::new(),
            heartbeat_due: Notify::new(),
            connection: watch::Sender::new(None),
            last_error: Mutex::new(None),
            first_attempt_done: watch::Sender::new(false),
            has_left: false.into(),
            member_cache: report::MemberCache::default(),
            received: 0.into(),
            drops: 0.into(),
            failures: 0.into(),
            settings,
            cache,
            clock,
        }
    }

    /// The newest purge that this process has applied, for [`Self::take_over_from`].
    pub fn applied_position(&self) -> Option<String> {
        self.applied().map(String::from)
    }

    /// Resumes from where both the disk tier, which is open now, and the objects from another
    /// process's memory stand. Call it before [`Self::run`].
    pub fn take_over_from(&self, position: Option<&str>) {
        let mut position: Option<Position> = position.and_then(|text| text.parse().ok());
        if self.cache.has_disk() {
            let saved = self.cache.tier_dir().and_then(|tier| Position::load(&tier));
            position = position.zip(saved).and_then(|(ours, saved)| ours.earlier(saved));
        }
        self.applying.store(position.map(Arc::new));
        self.applied.send_replace(position);
    }

    /// Whether a stored response can be served without breaking the `max_lag` guarantee. Its age
    /// includes the time that its fetch took, and any time in a parent's cache.
    pub fn may_serve(&self, freshness: &Freshness, now: Time) -> bool {
        let timestamp = Timestamp::at(now);
        self.lease.is_valid(timestamp)
            || freshness.age(now) < self.lease.max_age_without_lease(timestamp)
    }

    /// Waits briefly for the first attempt to catch up, so that a restart does not begin with
    /// misses.
    pub async fn ready(&self) {
        let _ = timeout(START_TIMEOUT, self.first_attempt_done.subscribe().wait_for(|&done| done))
            .await;
    }

    /// Publishes the remaining purges, and tells the other edges not to wait for this one, unless
    /// another process of it runs. Call it only after this process has stopped serving.
    pub async fn leave(&self) {
        // First, so that of two processes that leave at once, at least one finds itself the last.
        self.with_run_file(RunFile::remove).await;
        self.has_left.store(true, SeqCst);
        self.must_confirm.notify_one();
        self.outbox.flush_writes();
        let drain = async {
            let Some(connection) = self.connection() else { return };
            while self.outbox.len() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
            let _ = self.send_heartbeat(&connection).await;
        };
        let _ = timeout(NATS_TIMEOUT, drain).await;
        let is_saved = self.journal.close().await;
        match self.outbox.len() {
            0 => {}
            count if is_saved => {
                tracing::warn!("{count} purges have not reached NATS; the next process sends them");
            }
            count => {
                tracing::error!("{count} purges never reached NATS; purge again on another edge");
            }
        }
    }

    /// Publishes a purge that this edge has already applied. With `wait`, also waits that long for
    /// every edge to confirm it.
    pub async fn publish(
        &self,
        order: &PurgeOrder,
        wait: Option<Duration>,
    ) -> Result<Option<Confirmations>, String> {
        let mut pending = self.outbox.push(order);
        let began = Instant::now();
        let delivery_timeout = NATS_TIMEOUT.max(wait.unwrap_or_default());
        let Ok(Ok(position)) = timeout(delivery_timeout, &mut pending.delivered).await else {
            let consequence = if self.journal.synced(pending.change).await {
                "it is saved, and will be sent when this edge reaches NATS"
            } else {
                "it could not be saved, and is lost if this edge stops first"
            };
            return Err(format!(
                "the purge is in force on this edge, but has not reached the others ({}); \
                 {consequence}",
                self.lag_reason()
            ));
        };
        let Some(wait) = wait else { return Ok(None) };
        let confirmations = self.confirmations(position, began + wait).await;
        let no_member_list =
            "NATS has the purge, but the list of edges did not come in time; wait longer";
        confirmations.map(Some).ok_or_else(|| no_member_list.to_owned())
    }

    /// Adds the URLs that a write to an origin invalidated to the next batch. Pass the result to
    /// [`Self::wait_until_saved`].
    pub fn share_write(&self, host: &str, targets: &[String], soft: bool) -> Option<ChangeId> {
        if !self.settings.share_writes {
            return None;
        }
        let paths = targets.iter().filter(|target| target.starts_with('/'));
        let urls = paths.map(|target| format!("http://{host}{target}"));
        // Skip invalid URLs: an edge that cannot parse a purge drops its whole cache.
        Some(self.outbox.push_write(urls.filter(|url| PurgeOrder::is_valid_url(url)), soft))
    }

    /// Waits, with a short timeout, until a shared write would survive a crash of the process.
    pub async fn wait_until_saved(&self, change: ChangeId) {
        self.journal.written(change).await;
    }

    /// The value of [`PURGE_POSITION`] for a fetch from a parent. Call it after the fetch has taken
    /// its sequence number from the cache.
    pub fn position_header(&self) -> Option<HeaderValue> {
        self.applying.load().as_ref()?.to_string().try_into().ok()
    }

    /// Whether this edge has applied every purge that a child has. `child` is the value of its
    /// [`PURGE_POSITION`] header.
    pub fn has_reached(&self, child: &[u8]) -> bool {
        covers(self.applied(), child)
    }

    /// Like [`Self::has_reached`], but first waits briefly for purges that are still in transit.
    pub async fn reaches(&self, child: &[u8]) -> bool {
        if self.connection().is_some() {
            let mut applied = self.applied.subscribe();
            let _ = timeout(CATCH_UP_TIMEOUT, applied.wait_for(|&ours| covers(ours, child))).await;
        }
        self.has_reached(child)
    }

    fn set_applying(&self, position: Position) {
        self.applying.store(Some(Arc::new(position)));
    }

    fn applied(&self) -> Option<Position> {
        *self.applied.borrow()
    }

    fn connection(&self) -> Option<Arc<Connection>> {
        self.connection.borrow().clone()
    }

    async fn wait_for_connection(&self) -> Arc<Connection> {
        let mut connections = self.connection.subscribe();
        let connection = connections
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|connection| connection.clone());
        connection.expect("we hold the sender")
    }

    fn now(&self) -> Timestamp {
        Timestamp::at(self.clock.now())
    }
}

fn covers(ours: Option<Position>, child: &[u8]) -> bool {
    let Some(ours) = ours else { return false };
    let Ok(text) = str::from_utf8(child) else { return false };
    text.parse().is_ok_and(|theirs| ours.covers(theirs))
}
