//! Follows the stream: applies each purge in order, renews the lease, and saves the position.
//!
//! An edge that cannot tell which purges it has missed drops its cache. That causes misses, but
//! never a stale response.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use forestall_cache::{Purge, Scope};
use forestall_policy::Time;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until, timeout};

use crate::connection::{Connection, ConnectionError, Consumer, Delivery, NATS_TIMEOUT};
use crate::message::Message;
use crate::position::{Discontinuity, Position};
use crate::{Fleet, PurgeTarget, RETRY_DELAY_MAX};

const RETRY_DELAY_MIN: Duration = Duration::from_millis(50);
const RENEW_INTERVAL_MAX: Duration = Duration::from_secs(5);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

impl Fleet {
    /// Follows the stream, publishes the outbox and reconnects after errors. Never returns.
    pub async fn run(self: Arc<Self>, target: &dyn PurgeTarget) {
        tokio::join!(self.keep_following(target), self.keep_saving());
    }

    async fn keep_following(&self, target: &dyn PurgeTarget) {
        let mut delay = RETRY_DELAY_MIN;
        loop {
            let Err(why) = self.follow(target).await;
            self.connection.send_replace(None);
            self.failures.fetch_add(1, Relaxed);
            let previous = self.last_error.lock().replace(why.clone());
            if previous.as_ref() != Some(&why) {
                tracing::warn!("{why}; trying again");
            }
            if previous.is_none() {
                delay = RETRY_DELAY_MIN;
            }
            self.first_attempt_done.send_replace(true);
            // Add jitter, so that the edges do not all reconnect at once.
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = RETRY_DELAY_MAX.min(delay * 2);
        }
    }

    async fn follow(&self, target: &dyn PurgeTarget) -> Result<Infallible, ConnectionError> {
        let connection = Arc::new(Connection::open(&self.settings, &self.edge_name).await?);
        let work = async {
            // Register first, so that `purge --wait` knows every edge that holds a lease.
            let heartbeat_delay = self.send_heartbeat(&connection).await?;
            let position = self.resume(&connection).await?;
            // Start at the last applied purge, to check that its sequence number was not reused.
            let consumer = connection.consume(&connection.purges, position.sequence).await?;
            self.connection.send_replace(Some(Arc::clone(&connection)));
            tokio::select! {
                end = self.apply_purges(consumer, position, target) => end,
                end = self.keep_renewing_lease(&connection) => end,
                end = self.keep_sending_heartbeats(&connection, heartbeat_delay) => end,
                end = self.watch_own_entry(&connection) => end,
                end = self.outbox.send(&connection) => end,
                end = self.outbox.keep_flushing(self.settings.max_lag / 2) => end,
            }
        };
        tokio::select! {
            biased;
            why = connection.lost() => Err(why),
            end = work => end,
        }
    }

    /// The position to resume from. Purges the whole cache if there is none that can be used.
    async fn resume(&self, connection: &Connection) -> Result<Position, ConnectionError> {
        let mut range = connection.range().await?;
        if range.last.stored == 0 {
            connection.store(&connection.purges_subject, Message::marker().encode()).await?;
            range = connection.range().await?;
        }
        // NATS can change a stream's creation time when it restarts. No other stream has a purge
        // with the same number and the same nanosecond.
        if let Some(position) = self.applied()
            && position.stream != range.last.stream
            && connection.has_purge(position, range).await?
        {
            self.advance(Position { stream: range.last.stream, ..position }, &[], Purge::Hard);
            self.must_confirm.notify_one();
        }
        match self.applied() {
            Some(position) => match position.check_resumable(range) {
                Ok(()) => return Ok(position),
                Err(why) => self.drop_cache(range.last, why),
            },
            None => self.advance(range.last, &[Scope::All], Purge::Hard),
        }
        self.must_confirm.notify_one();
        Ok(range.last)
    }

    async fn apply_purges(
        &self,
        mut consumer: Consumer,
        mut position: Position,
        target: &dyn PurgeTarget,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let Delivery { sequence, stored, payload, .. } = consumer.next().await?;
            let next = Position { sequence, stored, ..position };
            if next.contradicts(position) {
                self.drop_cache(next, Discontinuity::Rewound);
            } else if sequence <= position.sequence {
                continue;
            } else if sequence > position.sequence + 1 {
                return Err(format!("purge {} did not arrive", position.sequence + 1));
            } else if let Err(why) = self.apply(next, &payload, target) {
                self.drop_cache(next, format_args!("purge {sequence} cannot be read: {why}"));
            }
            position = next;
        }
    }

    fn apply(
        &self,
        position: Position,
        payload: &[u8],
        target: &dyn PurgeTarget,
    ) -> Result<(), String> {
        let mut message = Message::decode(payload)?;
        let order = message.take_order();
        // Stale windows start at the purge, however late this edge hears of it.
        let time = self.clock.now().min(Time(position.stored / 1_000_000));
        self.advance(position, &target.scopes(&order)?, order.purge_at(time));
        self.received.fetch_add(1, Relaxed);
        self.outbox.record_sender(&message.from);
        target.after_purge();
        if message.confirm {
            self.must_confirm.notify_one();
        }
        if message.from == self.edge_name {
            self.outbox.mark_delivered(&message.id, position);
        }
        Ok(())
    }

    fn drop_cache(&self, position: Position, why: impl Display) {
        tracing::error!("dropping the cache, since {why}");
        self.drops.fetch_add(1, Relaxed);
        self.advance(position, &[Scope::All], Purge::Hard);
        self.must_confirm.notify_one();
    }

    /// The order matters. A fetch that starts after the purge must send the new position to its
    /// parent, and a child must not be told that the purge is applied before it is.
    fn advance(&self, position: Position, scopes: &[Scope], purge: Purge) {
        self.set_applying(position);
        self.cache.purge_here(scopes, purge);
        self.applied.send_replace(Some(position));
    }

    /// Asks for the newest purge, and renews the lease once that is applied.
    async fn keep_renewing_lease(
        &self,
        connection: &Connection,
    ) -> Result<Infallible, ConnectionError> {
        let delay = RENEW_INTERVAL_MAX.min(self.settings.max_lag / 4);
        let mut applied = self.applied.subscribe();
        loop {
            let asked = self.now();
            let before = self.applied();
            let range = connection.range().await?;
            // Ignore `Missed`: a busy stream may have trimmed purges that were applied after
            // `before` was read. `apply_purges` detects real gaps.
            if let Some(Err(why @ (Discontinuity::Recreated | Discontinuity::Rewound))) =
                before.map(|before| before.check_resumable(range))
            {
                return Err(why.to_string());
            }
            while applied.borrow_and_update().is_none_or(|at| at.sequence < range.last.sequence) {
                let _ =
                    timeout(NATS_TIMEOUT, applied.changed()).await.map_err(|_| "purges stalled")?;
            }
            self.lease.renew(asked);
            if self.last_error.lock().take().is_some() {
                tracing::info!("following the fleet's purges again");
            }
            self.first_attempt_done.send_replace(true);
            sleep_until((asked.monotonic + delay).into()).await;
        }
    }

    /// Syncs applied purges to disk, and only then saves and confirms their position. Runs once a
    /// second, or at once if a purge asks for confirmation.
    async fn keep_saving(&self) {
        let mut saved = None;
        loop {
            let is_awaited = timeout(SAVE_INTERVAL, self.must_confirm.notified()).await.is_ok();
            let Some(position) = self.applied() else { continue };
            if *self.durable.lock() != Some(position) {
                // Syncing an empty purge also syncs all earlier ones.
                if self.cache.purge_here(&[], Purge::Hard).synced().await.is_err() {
                    continue;
                }
                *self.durable.lock() = Some(position);
                self.with_run_file(move |file| file.set_position(position)).await;
            }
            if is_awaited && !self.has_left.load(SeqCst) {
                self.heartbeat_due.notify_one();
            }
            // Compare the folder too: a disk tier that replaces a damaged one needs its own file.
            let Some(tier) = self.cache.tier_dir() else { continue };
            let wanted = Some((tier.clone(), position));
            if wanted == saved {
                continue;
            }
            if let Ok(Ok(())) = spawn_blocking(move || position.save(&tier)).await {
                saved = wanted;
            }
        }
    }
}
