//! The edge as a writer: it announces to each of a set's publishers, and closes its tickets there.
//!
//! Each publisher has readers of its own, so one's silence never shortens the wait for another.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use forestall_ids::protocol::round::Round;
use forestall_ids::protocol::wire::ID_BYTES_MAX;
use forestall_ids::{Error, Mode, Options, Ticket, Writer};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::set::{Count, Set};
use crate::config::ids::{Announce, GateMode};

/// In each list. Past this a ticket leaks, which costs a false positive.
const TICKETS_MAX: usize = 200_000;
/// A response waits this long for its ticket to be closed, so that a stop leaks none.
const CLOSE_PATIENCE: Duration = Duration::from_millis(100);
const SILENT_PATIENCE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A publisher's default, for when the one that is read has never told its own.
const LIKELY_LEASE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Announcer {
    /// The one that is read comes first.
    publishers: Vec<Publisher>,
    settle_after: Option<Duration>,
    /// Tickets of writes whose outcome is unknown, and since when. The oldest is first.
    unsettled: Mutex<VecDeque<(Instant, Ticket)>>,
    is_failing: AtomicBool,
}

#[derive(Debug)]
struct Publisher {
    writer: Writer,
    /// When the first of the announces was sent that have all failed.
    silent_since: Mutex<Option<Instant>>,
    /// Tickets whose `done` has yet to get through.
    unclosed: Mutex<Vec<Ticket>>,
}

impl Announcer {
    pub(super) fn new(
        urls: &[String],
        options: &Options,
        settle_after: Option<Duration>,
    ) -> Result<Announcer, Error> {
        let publisher = |url| {
            let (silent_since, unclosed) = Default::default();
            Ok(Publisher { writer: Writer::new([url], options)?, silent_since, unclosed })
        };
        Ok(Announcer {
            publishers: urls.iter().map(publisher).collect::<Result<_, _>>()?,
            settle_after,
            unsettled: Mutex::default(),
            is_failing: AtomicBool::new(false),
        })
    }

    /// For a write that has certainly been committed, or certainly never will be.
    pub(super) async fn close(&self, ticket: &Ticket) {
        let close = async |publisher: &Publisher| {
            let done = timeout(CLOSE_PATIENCE, publisher.writer.done([ticket]));
            if publisher.silent_since.lock().is_some() || !matches!(done.await, Ok(Ok(()))) {
                publisher.close_later([ticket.clone()]);
            }
        };
        join_all(self.publishers.iter().map(close).collect::<Vec<_>>()).await;
    }

    /// Closes what could not be closed at once, and what the operator's `settle_after` has settled.
    pub(super) async fn close_the_rest(&self) {
        let settled: Vec<_> = {
            let mut unsettled = self.unsettled.lock();
            let is_over = |since: &Instant| self.settle_after.is_some_and(|t| since.elapsed() >= t);
            let count = unsettled.partition_point(|(since, _)| is_over(since));
            unsettled.drain(..count).map(|(_, ticket)| ticket).collect()
        };
        self.publishers.iter().for_each(|publisher| publisher.close_later(settled.clone()));
        join_all(self.publishers.iter().map(Publisher::close_the_rest).collect::<Vec<_>>()).await;
    }

    pub(super) fn awaits_settling(&self) -> bool {
        !self.unsettled.lock().is_empty()
    }

    /// Whether it has no ticket left to close.
    pub(super) fn is_idle(&self) -> bool {
        !self.awaits_settling()
            && self.publishers.iter().all(|each| each.unclosed.lock().is_empty())
    }
}

impl Publisher {
    fn close_later(&self, tickets: impl IntoIterator<Item = Ticket>) {
        let mut unclosed = self.unclosed.lock();
        let room = TICKETS_MAX - unclosed.len();
        unclosed.extend(tickets.into_iter().take(room));
    }

    async fn close_the_rest(&self) {
        // They stay listed meanwhile, since a reload may drop this future.
        let tickets = self.unclosed.lock().clone();
        // A ticket that was never opened finds out whether a silent publisher is back.
        let probe = self.silent_since.lock().map(|_| Ticket::new());
        if self.writer.done(tickets.iter().chain(&probe)).await.is_ok() {
            let closed: HashSet<_> = tickets.into_iter().collect();
            self.unclosed.lock().retain(|ticket| !closed.contains(ticket));
            self.silent_since.lock().take_if(|_| probe.is_some());
        }
    }
}

impl Set {
    /// Whether a write must fail if its announce does.
    pub(super) fn needs_announce(&self) -> bool {
        self.announce == Announce::Required
            || self.mode == GateMode::Enforce && self.reader.status().mode == Some(Mode::Strict)
    }

    /// Announces ids that a write may create. Returns whether every reader has them.
    pub(super) async fn announce_ahead(&self, ticket: &Ticket, ids: &[String]) -> bool {
        // One by one, since a text that is no id fails all that come with it.
        for id in ids.iter().filter(|id| id.len() <= ID_BYTES_MAX) {
            if !self.announce_to_all(id, |index| self.try_announce(index, Some(ticket), id)).await {
                return false;
            }
        }
        true
    }

    /// Announces ids that a write has created, or else waits until other edges' claims have ended.
    pub(super) async fn announce_committed(&self, ids: &[String]) {
        let start = Instant::now();
        for id in ids.iter().filter(|id| id.len() <= ID_BYTES_MAX) {
            let send = move |index| self.try_announce(index, None, id);
            self.announce_to_all(id, |index| self.keep_trying(index, start, send)).await;
        }
    }

    /// Waits until every reader has all that is committed, or else until their claims have ended.
    pub(super) async fn sync_all_publishers(&self) -> Result<(), Error> {
        let (publishers, start) = (&self.announcer.publishers, Instant::now());
        let send = |index: usize| self.call(index, publishers[index].writer.sync());
        Round::new(publishers.len()).run(|index| self.keep_trying(index, start, send)).await
    }

    /// Sends until that works, or until a lease has passed since `start`.
    async fn keep_trying<T, F>(
        &self,
        index: usize,
        start: Instant,
        send: impl Fn(usize) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut outcome = send(index).await;
        while outcome.as_ref().is_err_and(Error::is_temporary)
            && self.live_lease(index).is_some_and(|lease| start.elapsed() < lease)
        {
            sleep(RETRY_PAUSE).await;
            outcome = send(index).await;
        }
        outcome
    }

    /// For a write that may yet be committed. Only the operator can say for how long.
    pub(super) fn leave_open(&self, ticket: Ticket) {
        self.count(Count::Unsettled);
        let mut unsettled = self.announcer.unsettled.lock();
        if self.announcer.settle_after.is_some() && unsettled.len() < TICKETS_MAX {
            unsettled.push_back((Instant::now(), ticket));
        }
    }

    /// Returns whether every reader has the id.
    async fn announce_to_all<F>(&self, id: &str, send: impl Fn(usize) -> F) -> bool
    where
        F: Future<Output = Result<bool, Error>>,
    {
        let is_id = &AtomicBool::new(false);
        let send = |index| {
            let sent = send(index);
            async move {
                is_id.fetch_or(sent.await?, Relaxed);
                Ok::<(), Error>(())
            }
        };
        let outcome = Round::new(self.announcer.publishers.len()).run(send).await;
        let was_failing = self.announcer.is_failing.swap(outcome.is_err(), Relaxed);
        let Err(error) = outcome else {
            if is_id.load(Relaxed) {
                self.count(Count::Announced);
            }
            return true;
        };
        self.reader.insert(id);
        self.count(Count::AnnounceFailed);
        if !was_failing {
            tracing::warn!("{}: announces fail: {error}", self.name);
        }
        false
    }

    /// Returns whether `id` is of the set's type. If not, no filter will call it absent.
    async fn try_announce(
        &self,
        index: usize,
        ticket: Option<&Ticket>,
        id: &str,
    ) -> Result<bool, Error> {
        let writer = &self.announcer.publishers[index].writer;
        let announce = async {
            let outcome = match ticket {
                Some(ticket) => writer.announce(ticket, [id]).await,
                None => writer.announce_committed([id]).await,
            };
            match outcome {
                Err(Error::Refused { status: 422, .. }) => Ok(false),
                outcome => outcome.map(|()| true),
            }
        };
        self.call(index, announce).await
    }

    /// A publisher that has long been silent must not slow the writes that can do without it.
    async fn call<T>(
        &self,
        index: usize,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (publisher, start) = (&self.announcer.publishers[index], Instant::now());
        let outcome = if self.live_lease(index).is_some() || self.needs_announce() {
            call.await
        } else {
            let silent = |_| Err(Error::Invalid("a publisher is silent".to_owned()));
            timeout(SILENT_PATIENCE, call).await.unwrap_or_else(silent)
        };
        let mut silent_since = publisher.silent_since.lock();
        *silent_since = outcome.is_err().then(|| silent_since.unwrap_or(start));
        outcome
    }

    /// The lease, if a publisher's claims may be live. One that has died gave the last of them
    /// about when it fell silent.
    fn live_lease(&self, index: usize) -> Option<Duration> {
        let status = self.reader.status();
        let (lease, silence) = if index == 0 {
            (status.lease?, status.silence?)
        } else {
            let since = *self.announcer.publishers[index].silent_since.lock();
            (status.lease.unwrap_or(LIKELY_LEASE), since.map(|at| at.elapsed()).unwrap_or_default())
        };
        (silence < 2 * lease).then_some(lease)
    }
}
