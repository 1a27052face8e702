//! Follows the stream: applies each purge in order, renews the lease, and saves the position.
//!
//! An edge that cannot know what it has missed drops its cache. The price is misses, never a stale
//! page.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use forestall_cache::{Purge, Scope};
use forestall_policy::Time;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until, timeout};

use super::link::{Delivery, Feed, Link, PATIENCE, Trouble};
use super::message::Message;
use super::position::{Break, Position};
use super::{Fleet, RETRY_PAUSE_MAX};
use crate::edge::Edge;

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(50);
const CHECK_PAUSE_MAX: Duration = Duration::from_secs(5);
const SAVE_PAUSE: Duration = Duration::from_secs(1);

impl Fleet {
    /// Never returns. `edge` gives the routes in force, which say how a URL is keyed.
    pub(crate) async fn run(self: Arc<Self>, edge: impl Fn() -> Arc<Edge> + Send + Sync) {
        tokio::join!(self.keep_following(&edge), self.keep_saving());
    }

    async fn keep_following(&self, edge: &impl Fn() -> Arc<Edge>) {
        let mut pause = RETRY_PAUSE_MIN;
        loop {
            let Err(why) = self.follow(edge).await;
            self.link.send_replace(None);
            self.failures.fetch_add(1, Relaxed);
            match self.trouble.lock().replace(why.clone()) {
                Some(before) if before == why => {}
                before => {
                    tracing::warn!("{why}; trying again");
                    pause = if before.is_none() { RETRY_PAUSE_MIN } else { pause };
                }
            }
            self.has_tried.send_replace(true);
            // At random, so that a fleet does not come back all at once.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = RETRY_PAUSE_MAX.min(pause * 2);
        }
    }

    async fn follow(&self, edge: &impl Fn() -> Arc<Edge>) -> Result<Infallible, Trouble> {
        let link = Arc::new(Link::open(&self.settings, &self.edge_name).await?);
        let work = async {
            // First, so that no edge has a lease and is unknown to `purge --wait`.
            self.sign(&link).await?;
            let position = self.resume(&link).await?;
            // From the last purge that was applied, to see that it is still the same one.
            let feed = link.feed(&link.purges, position.sequence).await?;
            self.link.send_replace(Some(Arc::clone(&link)));
            tokio::select! {
                end = self.read(feed, position, edge) => end,
                end = self.keep_checking(&link) => end,
                end = self.keep_signing(&link) => end,
                end = self.watch_for_namesakes(&link) => end,
                end = self.outbox.send(&link) => end,
                end = self.outbox.keep_flushing(self.settings.max_lag / 2) => end,
            }
        };
        tokio::select! {
            biased;
            why = link.lost() => Err(why),
            end = work => end,
        }
    }

    /// Where to read on from.
    async fn resume(&self, link: &Link) -> Result<Position, Trouble> {
        let extent = link.extent().await?;
        match self.applied().map(|position| (position, position.leads_into(extent))) {
            Some((position, Ok(()))) => return Ok(position),
            Some((_, Err(why))) => self.drop_cache(extent.last, why),
            None => self.advance(extent.last, &[Scope::All], Purge::Hard),
        }
        self.must_confirm.notify_one();
        Ok(extent.last)
    }

    async fn read(
        &self,
        mut feed: Feed,
        mut position: Position,
        edge: &impl Fn() -> Arc<Edge>,
    ) -> Result<Infallible, Trouble> {
        loop {
            let Delivery { sequence, stored, payload, .. } = feed.next().await?;
            let next = Position { sequence, stored, ..position };
            if next.contradicts(position) {
                self.drop_cache(next, Break::Rewound);
            } else if sequence <= position.sequence {
                continue;
            } else if sequence > position.sequence + 1 {
                return Err(format!("purge {} did not arrive", position.sequence + 1));
            } else if let Err(why) = self.apply(next, &payload, &edge()) {
                self.drop_cache(next, format_args!("purge {sequence} cannot be read: {why}"));
            }
            position = next;
        }
    }

    fn apply(&self, position: Position, payload: &[u8], edge: &Edge) -> Result<(), String> {
        let mut message = Message::decode(payload)?;
        let order = message.take_order();
        // Stale windows start at the purge, however late this edge hears of it.
        let time = self.clock.now().min(Time(position.stored / 1_000_000));
        self.advance(position, &order.scopes(edge)?, order.purge_at(time));
        self.received.fetch_add(1, Relaxed);
        self.outbox.heard_from(&message.from);
        edge.cache_folders.mark_soon();
        if message.confirm {
            self.must_confirm.notify_one();
        }
        if message.from == self.edge_name {
            self.outbox.came_back(&message.id, position);
        }
        Ok(())
    }

    fn drop_cache(&self, position: Position, why: impl Display) {
        tracing::error!("dropping the cache, since {why}");
        self.drops.fetch_add(1, Relaxed);
        self.advance(position, &[Scope::All], Purge::Hard);
        self.must_confirm.notify_one();
    }

    /// A fetch that begins after the purge must already tell a parent of it, and no child may hear
    /// that we have it before we do.
    fn advance(&self, position: Position, scopes: &[Scope], purge: Purge) {
        self.claim(position);
        self.cache.purge(scopes, purge);
        self.applied.send_replace(Some(position));
    }

    /// Asks for the newest purge, and renews the lease once that is applied.
    async fn keep_checking(&self, link: &Link) -> Result<Infallible, Trouble> {
        let pause = CHECK_PAUSE_MAX.min(self.settings.max_lag / 4);
        let mut applied = self.applied.subscribe();
        loop {
            let (asked, before) = (self.now(), self.applied());
            let extent = link.extent().await?;
            // A busy stream may trim what we have applied since we asked, so that is left to `read`.
            if let Some(Err(why @ (Break::Remade | Break::Rewound))) =
                before.map(|before| before.leads_into(extent))
            {
                return Err(why.to_string());
            }
            while applied.borrow_and_update().is_none_or(|at| at.sequence < extent.last.sequence) {
                let _ = timeout(PATIENCE, applied.changed()).await.map_err(|_| "purges stalled")?;
            }
            self.lease.renew(asked);
            if self.trouble.lock().take().is_some() {
                tracing::info!("following the fleet's purges again");
            }
            self.has_tried.send_replace(true);
            sleep_until((asked.steady + pause).into()).await;
        }
    }

    /// Syncs the purges, and only then saves and confirms the position that covers them. That is
    /// done once a second, or at once if somebody waits.
    async fn keep_saving(&self) {
        let mut saved = None;
        loop {
            let is_awaited = timeout(SAVE_PAUSE, self.must_confirm.notified()).await.is_ok();
            let Some(position) = self.applied() else { continue };
            if *self.durable.lock() != Some(position) {
                // An empty purge's receipt stands for all before it.
                if self.cache.purge(&[], Purge::Hard).synced().await.is_err() {
                    continue;
                }
                *self.durable.lock() = Some(position);
            }
            if is_awaited && !self.has_left.load(SeqCst) {
                self.must_sign.notify_one();
            }
            // A tier that replaces a damaged one needs the file too.
            let wanted = self.cache.tier_dir().map(|tier| (tier, position));
            if let Some((tier, _)) = wanted.clone().filter(|_| wanted != saved)
                && let Ok(Ok(())) = spawn_blocking(move || position.save(&tier)).await
            {
                saved = wanted;
            }
        }
    }
}
