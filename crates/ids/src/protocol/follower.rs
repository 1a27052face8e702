//! The reader's state machine: which poll to send, and how a reply changes the filter and its
//! claim.
//!
//! The caller sends one poll at a time, and runs downloads alongside. A mistake here is a 404 for a
//! row that exists.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use forestall_filter::PortableFilter;

use super::claim::{ClaimedFilter, Current};
use super::clock::Time;
use super::rules::Rule;
use super::wire::{Offer, Poll, Position, Reply, snapshot_hash};

/// How long the publisher may hold a poll after a reply with no claim and no additions.
const IDLE_WAIT: Duration = Duration::from_millis(250);
const WAIT_MAX: Duration = Duration::from_secs(10);

/// The next three snapshots may all come from scans that began before now: one that is being
/// downloaded, one that is published, and one that is being built.
const LOCAL_ID_SWAPS: u8 = 3;
const LOCAL_IDS_MAX: usize = 10_000;

/// One reader's state.
#[derive(Debug)]
pub struct Follower {
    name: Option<String>,
    current: Arc<Current>,
    /// The filter that lookups use.
    held: Option<Replica>,
    next: NextFilter,
    /// The poll that is in progress, and when it was sent.
    sent: Option<(Poll, Time)>,
    is_idle: bool,
    /// Ids that were inserted locally, each with the number of further snapshots to carry it into.
    local_ids: VecDeque<(Box<[u8]>, u8)>,
}

#[derive(Debug)]
struct Replica {
    at: Position,
    claimed: Arc<ClaimedFilter>,
}

/// The filter that will replace the held one.
#[derive(Debug)]
enum NextFilter {
    None,
    Downloading(Position, String),
    Replaying(Replica),
}

impl Follower {
    /// A reader that holds nothing. With a name, it is registered.
    pub fn new(name: Option<String>, current: Arc<Current>) -> Follower {
        let next = NextFilter::None;
        let local_ids = VecDeque::new();
        Follower { name, current, held: None, next, sent: None, is_idle: false, local_ids }
    }

    /// The poll to send now, which replaces any earlier one. `None` while there is no filter and a
    /// download is in progress.
    pub fn poll(&mut self, nonce: String, now: Time) -> Option<Poll> {
        self.swap_if_ready();
        if self.held.is_none() && self.download().is_some() {
            return None;
        }
        let mut held = self.held.as_ref().map(|held| held.at.clone());
        if let Some(at) = &mut held
            && let NextFilter::Replaying(next) = &self.next
        {
            at.seq = next.at.seq;
        }
        let wait = match self.current.claim_left(now) {
            Duration::ZERO if self.is_idle => IDLE_WAIT,
            left => (left / 3).min(WAIT_MAX),
        };
        let wait_ms = wait.as_millis() as u64;
        let poll = Poll { nonce, reader: self.name.clone(), held, wait_ms };
        self.sent = Some((poll.clone(), now));
        Some(poll)
    }

    /// Handles the response to the last poll. An error ends the claim.
    pub fn receive(&mut self, body: &[u8], now: Time) -> Result<Reply, String> {
        let checked = Reply::from_bytes(body).and_then(|reply| match self.sent.take() {
            Some((poll, sent)) if poll.nonce == reply.nonce => Ok((reply, poll, sent)),
            _ => Err("the reply is to another poll; no cache may keep the feed".to_owned()),
        });
        let (reply, poll, sent) = checked.inspect_err(|_| self.end_claim())?;
        self.is_idle = reply.valid_ms == 0 && reply.added.is_empty();
        match poll.held {
            Some(asked) if asked.epoch == reply.epoch && reply.from == Some(asked.seq) => {
                let start = if Rule::ClaimFromSending.holds() { sent } else { now };
                self.apply(&reply, asked.seq, start);
            }
            // A gap in the replay drops the new snapshot. The held filter is still valid.
            Some(asked) if asked.epoch == reply.epoch && self.is_replaying_from(asked.seq) => {
                self.next = NextFilter::None;
            }
            _ => self.reset(),
        }
        let was_swapped = self.swap_if_ready();
        if !was_swapped
            && matches!(self.next, NextFilter::None)
            && let Some(offer) = &reply.snapshot
        {
            let Offer { number, hash, seq } = offer.clone();
            let at = Position { epoch: reply.epoch.clone(), snapshot: number, seq };
            self.next = NextFilter::Downloading(at, hash);
        }
        Ok(reply)
    }

    /// The hash of the snapshot that should be downloading.
    pub fn download(&self) -> Option<&str> {
        if let NextFilter::Downloading(_, hash) = &self.next { Some(hash) } else { None }
    }

    /// Ends the download of `hash`, with the result of [`open_snapshot`], or `None` if it failed.
    pub fn downloaded(&mut self, hash: &str, filter: Option<PortableFilter>) {
        self.next = match (&self.next, filter) {
            (NextFilter::Downloading(at, wanted), Some(filter)) if wanted == hash => {
                NextFilter::Replaying(Replica {
                    at: at.clone(),
                    claimed: ClaimedFilter::new(filter),
                })
            }
            (NextFilter::Downloading(_, wanted), None) if wanted == hash => NextFilter::None,
            _ => return,
        };
    }

    /// Adds an id that the publisher has not heard of, until snapshots can be expected to hold it.
    pub fn insert(&mut self, id: &[u8]) {
        if let Some(held) = &self.held {
            held.claimed.insert(id);
        }
        if self.local_ids.len() == LOCAL_IDS_MAX {
            self.local_ids.pop_front();
        }
        self.local_ids.push_back((id.into(), LOCAL_ID_SWAPS));
    }

    /// Says "maybe" until the next claim.
    pub(crate) fn end_claim(&mut self) {
        if let Some(held) = &self.held {
            held.claimed.set_deadline(Time::ZERO);
        }
    }

    fn apply(&mut self, reply: &Reply, from: u64, start: Time) {
        let to = from + reply.added.len() as u64;
        let add = |replica: &Replica| {
            // Earlier additions may be of rows that its snapshot knows to be gone.
            let new =
                reply.added.iter().skip((replica.at.seq - from).try_into().unwrap_or(usize::MAX));
            new.for_each(|&hash| replica.claimed.filter.insert_hash(hash));
        };
        // A download that ended during the poll may start before this reply does.
        if let NextFilter::Replaying(next) = &mut self.next
            && next.at.seq >= from
        {
            add(next);
            next.at.seq = next.at.seq.max(to);
        }
        let Some(held) = &mut self.held else { return };
        if Rule::FeedOldFilter.holds() || matches!(self.next, NextFilter::None) {
            add(held);
        }
        held.at.seq = held.at.seq.max(to);
        if reply.valid_ms > 0 {
            let micros_per_ms = if Rule::DriftMargin.holds() { 980 } else { 1000 };
            held.claimed
                .set_deadline(start + Duration::from_micros(reply.valid_ms * micros_per_ms));
        }
    }

    fn is_replaying_from(&self, seq: u64) -> bool {
        let is_behind = self.held.as_ref().is_some_and(|held| seq < held.at.seq);
        is_behind && matches!(self.next, NextFilter::Replaying(_))
    }

    /// Switches to the new filter if it has caught up. Never called during a poll, whose reply is
    /// computed for the snapshot that the poll named.
    fn swap_if_ready(&mut self) -> bool {
        let acknowledged = self.held.as_ref().map_or(0, |held| held.at.seq);
        let next = match std::mem::replace(&mut self.next, NextFilter::None) {
            NextFilter::Replaying(next) if next.at.seq >= acknowledged => next,
            NextFilter::Replaying(next) if !Rule::ReplayBeforeSwap.holds() => next,
            other => {
                self.next = other;
                return false;
            }
        };
        self.local_ids.retain_mut(|(id, swaps)| {
            next.claimed.insert(id);
            *swaps -= 1;
            *swaps > 0
        });
        if let Some(held) = &self.held {
            next.claimed.set_deadline(held.claimed.deadline());
        }
        self.current.0.store(Some(Arc::clone(&next.claimed)));
        self.held = Some(next);
        self.is_idle = false;
        true
    }

    fn reset(&mut self) {
        self.end_claim();
        self.current.0.store(None);
        self.held = None;
        self.next = NextFilter::None;
    }
}

/// Verifies that `file` is whole, and the snapshot that was asked for. This reads every byte.
pub fn open_snapshot(hash: &str, file: Vec<u8>) -> Result<PortableFilter, String> {
    if snapshot_hash(&file).as_deref() != Some(hash) {
        return Err(format!("the download is not the snapshot {hash}"));
    }
    PortableFilter::from_bytes(file).map_err(|error| format!("the snapshot {hash}: {error}"))
}
