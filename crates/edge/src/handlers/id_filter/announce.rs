//! Announces new ids to each of a set's publishers, with retries and timeouts.
//!
//! Each publisher has its own readers, so one's failure never shortens the wait for another.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use forestall_ids::protocol::round::Round;
use forestall_ids::protocol::wire::ID_BYTES_MAX;
use forestall_ids::{Error, Mode, Ticket};
use tokio::time::{Instant, sleep, timeout};

use super::publishers::CallError;
use super::set::{Set, SetCounter};
use crate::config::ids::{Announce, GateMode};

/// For a call to a publisher whose claims have all expired.
const EXPIRED_PUBLISHER_TIMEOUT: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// A publisher's default, which is assumed until the reader has learnt the real one.
const DEFAULT_LEASE: Duration = Duration::from_secs(2);

impl Set {
    /// Whether a write must fail if its announce does.
    pub(super) fn requires_announce(&self) -> bool {
        self.announce == Announce::Required
            || (self.mode == GateMode::Enforce && self.reader.status().mode == Some(Mode::Strict))
    }

    /// Announces ids that a write may create. Returns whether every reader has them.
    pub(super) async fn announce_before_write(&self, ticket: &Ticket, ids: &[String]) -> bool {
        // One at a time, since a publisher refuses a whole batch for one text that is not an id.
        for id in ids.iter().filter(|id| id.len() <= ID_BYTES_MAX) {
            let send = |index| self.announce_to_one(index, Some(ticket), id);
            if !self.announce_to_all(id, send).await {
                return false;
            }
        }
        true
    }

    /// Announces ids that a write has created, or else waits until other edges' claims have expired.
    pub(super) async fn announce_committed(&self, ids: &[String]) {
        let start = Instant::now();
        for id in ids.iter().filter(|id| id.len() <= ID_BYTES_MAX) {
            let send = move |index| self.announce_to_one(index, None, id);
            self.announce_to_all(id, |index| self.retry_for_a_lease(index, start, send)).await;
        }
    }

    /// Waits until every reader has all that is committed, or else until their claims have expired.
    pub(super) async fn sync_all_publishers(&self) -> Result<(), CallError> {
        let publishers = &self.publishers.all;
        let start = Instant::now();
        let send = |index: usize| self.call(index, publishers[index].writer.sync());
        Round::new(publishers.len()).run(|index| self.retry_for_a_lease(index, start, send)).await
    }

    /// For a write that may yet be committed. Only the operator can say for how long.
    pub(super) fn leave_ticket_open(&self, ticket: Ticket) {
        self.count(SetCounter::UnsettledWrites);
        self.publishers.close_when_settled(ticket);
    }

    /// Calls `send` until it succeeds, or until a lease has passed since `start`.
    async fn retry_for_a_lease<T, F>(
        &self,
        index: usize,
        start: Instant,
        send: impl Fn(usize) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut result = send(index).await;
        while result.as_ref().is_err_and(CallError::is_temporary)
            && self.live_lease(index).is_some_and(|lease| start.elapsed() < lease)
        {
            sleep(RETRY_DELAY).await;
            result = send(index).await;
        }
        result
    }

    /// Calls `send` with each publisher's index. Returns whether every reader has the id.
    async fn announce_to_all<F>(&self, id: &str, send: impl Fn(usize) -> F) -> bool
    where
        F: Future<Output = Result<bool, CallError>>,
    {
        let is_valid_id = &AtomicBool::new(false);
        let send = |index| {
            let sent = send(index);
            async move {
                is_valid_id.fetch_or(sent.await?, Relaxed);
                Ok::<(), CallError>(())
            }
        };
        let result = Round::new(self.publishers.all.len()).run(send).await;
        let was_failing = self.publishers.is_failing.swap(result.is_err(), Relaxed);
        if let Err(error) = result {
            self.reader.insert(id);
            self.count(SetCounter::AnnounceFailures);
            if !was_failing {
                tracing::warn!("{}: announces fail: {error}", self.name);
            }
            return false;
        }
        if is_valid_id.load(Relaxed) {
            self.count(SetCounter::Announced);
        }
        true
    }

    /// Returns whether `id` is of the set's key type. If not, no filter will call it absent.
    async fn announce_to_one(
        &self,
        index: usize,
        ticket: Option<&Ticket>,
        id: &str,
    ) -> Result<bool, CallError> {
        let writer = &self.publishers.all[index].writer;
        let announce = async {
            let result = match ticket {
                Some(ticket) => writer.announce(ticket, [id]).await,
                None => writer.announce_committed([id]).await,
            };
            match result {
                Ok(()) => Ok(true),
                Err(Error::Refused { status: 422, .. }) => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.call(index, announce).await
    }

    /// Runs one call to a publisher, and records whether it failed.
    async fn call<T>(
        &self,
        index: usize,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, CallError> {
        let start = Instant::now();
        let result = if self.live_lease(index).is_some() || self.requires_announce() {
            call.await.map_err(CallError::Writer)
        } else {
            // A publisher that has long been down must not slow the writes that can do without it.
            match timeout(EXPIRED_PUBLISHER_TIMEOUT, call).await {
                Ok(result) => result.map_err(CallError::Writer),
                Err(_) => Err(CallError::Timeout),
            }
        };
        let mut failing_since = self.publishers.all[index].failing_since.lock();
        if result.is_ok() {
            *failing_since = None;
        } else {
            failing_since.get_or_insert(start);
        }
        result
    }

    /// The lease, if any of a publisher's claims may still be live. One that has died gave its last
    /// claim at about the time that it stopped answering.
    fn live_lease(&self, index: usize) -> Option<Duration> {
        let status = self.reader.status();
        let lease;
        let silence;
        if index == 0 {
            // The reader polls this one.
            lease = status.lease?;
            silence = status.silence?;
        } else {
            let failing_since = *self.publishers.all[index].failing_since.lock();
            lease = status.lease.unwrap_or(DEFAULT_LEASE);
            silence = failing_since.map_or(Duration::ZERO, |since| since.elapsed());
        }
        if silence < 2 * lease { Some(lease) } else { None }
    }
}
