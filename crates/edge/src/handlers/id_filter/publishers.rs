//! The edge's writer for each of a set's publishers, and the tickets that it has yet to close there.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use forestall_ids::{Error, Options, Ticket, Writer};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// The most tickets in each list. Further ones leak, which costs a false positive each.
const TICKETS_MAX: usize = 200_000;
/// A response waits this long for its ticket to be closed, so that a shutdown leaks none.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Publishers {
    /// The first is the one that the set's reader polls.
    pub(super) all: Vec<Publisher>,
    /// The last announce failed. Only the first failure in a row is logged.
    pub(super) is_failing: AtomicBool,
    settle_after: Option<Duration>,
    /// The tickets of writes whose outcome is unknown, and since when. The oldest is first.
    unsettled: Mutex<VecDeque<(Instant, Ticket)>>,
}

#[derive(Debug)]
pub(super) struct Publisher {
    pub(super) writer: Writer,
    /// When the first call was sent, if all calls since have failed.
    pub(super) failing_since: Mutex<Option<Instant>>,
    /// Tickets whose `done` it has not confirmed yet.
    to_close: Mutex<Vec<Ticket>>,
}

/// Why a call to a publisher failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The edge stopped waiting before the publisher answered or the connection failed.
    #[error("a publisher is silent")]
    Timeout,
    #[error(transparent)]
    Writer(#[from] Error),
}

impl Publishers {
    pub(super) fn new(
        urls: &[String],
        options: &Options,
        settle_after: Option<Duration>,
    ) -> Result<Publishers, Error> {
        let mut all = Vec::new();
        for url in urls {
            all.push(Publisher {
                writer: Writer::new([url], options)?,
                failing_since: Mutex::default(),
                to_close: Mutex::default(),
            });
        }
        Ok(Publishers { all, is_failing: false.into(), settle_after, unsettled: Mutex::default() })
    }

    /// For a write that has certainly been committed, or certainly never will be.
    pub(super) async fn close_ticket(&self, ticket: &Ticket) {
        join_all(self.all.iter().map(|publisher| publisher.close_ticket(ticket))).await;
    }

    /// Closes the ticket once the operator's `settle_after` has passed. Without that setting, the
    /// edge never closes it.
    pub(super) fn close_when_settled(&self, ticket: Ticket) {
        let mut unsettled = self.unsettled.lock();
        if self.settle_after.is_some() && unsettled.len() < TICKETS_MAX {
            unsettled.push_back((Instant::now(), ticket));
        }
    }

    /// Closes the tickets that could not be closed at once, and those that have settled.
    pub(super) async fn close_pending_tickets(&self) {
        let settled = self.take_settled();
        for publisher in &self.all {
            publisher.close_later(settled.iter().cloned());
        }
        let closes: Vec<_> = self.all.iter().map(Publisher::close_pending_tickets).collect();
        join_all(closes).await;
    }

    fn take_settled(&self) -> Vec<Ticket> {
        let Some(settle_after) = self.settle_after else { return Vec::new() };
        let mut unsettled = self.unsettled.lock();
        let count = unsettled.partition_point(|(since, _)| since.elapsed() >= settle_after);
        unsettled.drain(..count).map(|(_, ticket)| ticket).collect()
    }

    pub(super) fn has_unsettled_tickets(&self) -> bool {
        !self.unsettled.lock().is_empty()
    }

    /// Whether any ticket is left to close, now or later.
    pub(super) fn has_pending_tickets(&self) -> bool {
        self.has_unsettled_tickets()
            || self.all.iter().any(|publisher| !publisher.to_close.lock().is_empty())
    }
}

impl Publisher {
    async fn close_ticket(&self, ticket: &Ticket) {
        if !self.is_failing()
            && let Ok(Ok(())) = timeout(CLOSE_TIMEOUT, self.writer.done([ticket])).await
        {
            return;
        }
        self.close_later([ticket.clone()]);
    }

    fn close_later(&self, tickets: impl IntoIterator<Item = Ticket>) {
        let mut to_close = self.to_close.lock();
        let free_slots = TICKETS_MAX - to_close.len();
        to_close.extend(tickets.into_iter().take(free_slots));
    }

    async fn close_pending_tickets(&self) {
        // They stay in the list meanwhile, since a reload may drop this future.
        let tickets = self.to_close.lock().clone();
        // Closing a ticket that was never opened shows whether a failing publisher is back.
        let probe = if self.is_failing() { Some(Ticket::new()) } else { None };
        if self.writer.done(tickets.iter().chain(&probe)).await.is_err() {
            return;
        }
        let closed: HashSet<_> = tickets.into_iter().collect();
        self.to_close.lock().retain(|ticket| !closed.contains(ticket));
        if probe.is_some() {
            *self.failing_since.lock() = None;
        }
    }

    fn is_failing(&self) -> bool {
        self.failing_since.lock().is_some()
    }
}

impl CallError {
    /// Whether the call is worth repeating.
    pub(super) fn is_temporary(&self) -> bool {
        matches!(self, CallError::Writer(error) if error.is_temporary())
    }
}
