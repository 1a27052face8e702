//! Purges that reach every edge, on NATS JetStream.
//!
//! The promise: once NATS has stored a purge, no edge serves what it covers for longer than
//! `max_lag`, whatever fails. An edge that cannot show that it has every older purge uses only
//! responses that are younger than that. So without NATS it still shields its origins.

mod access;
mod batch;
mod follow;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod journal;
mod lease;
mod link;
mod message;
mod outbox;
mod position;
mod report;
mod roster;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use forestall_cache::Cache;
use forestall_policy::{Freshness, Time};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::Clock;
use crate::admin::{Confirmations, PurgeOrder};
use crate::config::fleet::FleetSettings;
pub(crate) use access::{Access, Login};
use journal::{Journal, Owner};
use lease::{Lease, Moment};
use link::{Link, PATIENCE, Trouble};
pub(crate) use outbox::Change;
use outbox::Outbox;
use position::Position;

/// In which a child edge tells its parent of the purges that it has applied.
pub(crate) const POSITION: HeaderName = HeaderName::from_static("forestall-position");

const RETRY_PAUSE_MAX: Duration = Duration::from_secs(1);
const START_PATIENCE: Duration = Duration::from_secs(2);
const CHILD_PATIENCE: Duration = Duration::from_secs(1);

#[cfg(test)]
const VECTORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../spec/vectors/fleet");

/// This edge's part in a fleet. It outlives reloads.
#[derive(Debug)]
pub(crate) struct Fleet {
    settings: FleetSettings,
    edge_name: String,
    run: String,
    cache: Arc<Cache>,
    clock: Clock,
    lease: Lease,
    outbox: Arc<Outbox>,
    journal: Journal,

    /// A purge passes these three in turn: it is about to be applied, it is, and it is on disk.
    claimed: ArcSwapOption<Position>,
    applied: watch::Sender<Option<Position>>,
    durable: Mutex<Option<Position>>,
    must_confirm: Notify,
    must_sign: Notify,

    link: watch::Sender<Option<Arc<Link>>>,
    /// Why the last link failed, until another has caught up.
    trouble: Mutex<Option<Trouble>>,
    has_tried: watch::Sender<bool>,
    has_left: AtomicBool,
    listing: report::Listing,

    received: AtomicU64,
    drops: AtomicU64,
    failures: AtomicU64,
}

impl Fleet {
    pub(crate) fn new(
        settings: FleetSettings,
        address: SocketAddr,
        state_dir: Option<&Path>,
        cache: Arc<Cache>,
        clock: Clock,
    ) -> Fleet {
        let saved = cache.tier_dir().and_then(|tier| Position::load(&tier));
        let edge_name = settings.edge_name(address);
        let run = format!("{:016x}", fastrand::u64(..));
        let outbox = Arc::new(Outbox::new(&edge_name));
        let dir = settings.outbox_dir.clone().or(state_dir.map(|dir| dir.join("outbox")));
        let journal = Journal::start(dir, Owner::new(&settings, &edge_name), &run, &outbox);
        Fleet {
            edge_name,
            run,
            lease: Lease::new(settings.max_lag, Moment::at(clock.now())),
            outbox,
            journal,
            claimed: ArcSwapOption::from_pointee(saved),
            applied: watch::Sender::new(saved),
            durable: Mutex::new(saved),
            must_confirm: Notify::new(),
            must_sign: Notify::new(),
            link: watch::Sender::new(None),
            trouble: Mutex::new(None),
            has_tried: watch::Sender::new(false),
            has_left: false.into(),
            listing: report::Listing::default(),
            received: 0.into(),
            drops: 0.into(),
            failures: 0.into(),
            settings,
            cache,
            clock,
        }
    }

    /// Whether a stored response can be used without breaking the promise. Its age counts the time
    /// that its fetch took, and any that it spent in a parent's cache.
    pub(crate) fn vouches_for(&self, freshness: &Freshness, now: Time) -> bool {
        let moment = Moment::at(now);
        self.lease.holds(moment) || freshness.age(now) < self.lease.young(moment)
    }

    /// Gives the first catching up a moment, so that a restart does not begin with misses.
    pub(crate) async fn ready(&self) {
        let _ = timeout(START_PATIENCE, self.has_tried.subscribe().wait_for(|&has| has)).await;
    }

    /// Sends what is left to send, and tells the others not to wait for this edge. It must have
    /// stopped serving.
    pub(crate) async fn leave(&self) {
        self.has_left.store(true, SeqCst);
        self.must_confirm.notify_one();
        self.outbox.flush_writes();
        let farewell = async {
            let Some(link) = self.link() else { return };
            while self.outbox.len() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
            let _ = self.sign(&link).await;
        };
        let _ = timeout(PATIENCE, farewell).await;
        let is_saved = self.journal.close().await;
        match self.outbox.len() {
            0 => {}
            count if is_saved => {
                tracing::warn!("{count} purges have not reached NATS; the next start sends them");
            }
            count => {
                tracing::error!("{count} purges never reached NATS; purge again on another edge");
            }
        }
    }

    /// Sends a purge that is in force here to the others. With `wait`, hears from each of them.
    pub(crate) async fn publish(
        &self,
        order: &PurgeOrder,
        wait: Option<Duration>,
    ) -> Result<Option<Confirmations>, String> {
        let mut echo = self.outbox.post(order);
        let (began, patience) = (Instant::now(), PATIENCE.max(wait.unwrap_or_default()));
        let Ok(Ok(position)) = timeout(patience, &mut echo.heard).await else {
            let outlook = match self.journal.synced(echo.change).await {
                true => "it is saved, and will be sent when this edge reaches NATS",
                false => "it could not be saved, and is lost if this edge stops first",
            };
            return Err(format!(
                "the purge is in force on this edge, but has not reached the others ({}); \
                 {outlook}",
                self.why_behind()
            ));
        };
        let Some(wait) = wait else { return Ok(None) };
        let answers = self.confirmations(position, began + wait).await;
        let unread = "NATS has the purge, but the list of edges did not come in time; wait longer";
        answers.map(Some).ok_or_else(|| unread.to_owned())
    }

    /// Passes on what a write to an origin has made stale, with the next batch. Returns what to
    /// give [`Self::has_saved`].
    pub(crate) fn share_write(&self, host: &str, targets: &[String], soft: bool) -> Option<Change> {
        if !self.settings.share_writes {
            return None;
        }
        let paths = targets.iter().filter(|target| target.starts_with('/'));
        let urls = paths.map(|target| format!("http://{host}{target}"));
        // One that the others could not read would cost them their caches.
        Some(self.outbox.post_write(urls.filter(|url| PurgeOrder::takes(url)), soft))
    }

    /// Waits, but not for long, until a shared write would survive the death of the process.
    pub(crate) async fn has_saved(&self, change: Change) {
        self.journal.written(change).await;
    }

    /// The value of [`POSITION`] for a fetch that has taken its sequence from the cache.
    pub(crate) fn position_header(&self) -> Option<HeaderValue> {
        self.claimed.load().as_ref()?.to_string().try_into().ok()
    }

    /// Whether this edge has applied every purge that a child has.
    pub(crate) fn has_reached(&self, child: &HeaderValue) -> bool {
        covers(self.applied(), child)
    }

    /// The same, after a moment for purges that are on their way.
    pub(crate) async fn reaches(&self, child: &HeaderValue) -> bool {
        if self.link().is_some() {
            let mut applied = self.applied.subscribe();
            let _ = timeout(CHILD_PATIENCE, applied.wait_for(|&ours| covers(ours, child))).await;
        }
        self.has_reached(child)
    }

    fn claim(&self, position: Position) {
        self.claimed.store(Some(Arc::new(position)));
    }

    fn applied(&self) -> Option<Position> {
        *self.applied.borrow()
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.link.borrow().clone()
    }

    async fn linked(&self) -> Arc<Link> {
        let mut links = self.link.subscribe();
        let link = links.wait_for(Option::is_some).await.ok().and_then(|link| link.clone());
        link.expect("we hold the sender")
    }

    fn now(&self) -> Moment {
        Moment::at(self.clock.now())
    }
}

fn covers(ours: Option<Position>, child: &HeaderValue) -> bool {
    let theirs = child.to_str().ok().and_then(|text| text.parse().ok());
    ours.zip(theirs).is_some_and(|(ours, theirs)| ours.covers(theirs))
}
