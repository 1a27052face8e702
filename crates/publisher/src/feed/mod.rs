//! The publisher's rules for one set: what it may claim, and when an announce may return.
//!
//! There is no I/O here, and time and randomness are arguments, so the simulation runs this very
//! code. A mistake is a 404 for a row that exists.

mod log;
mod readers;
mod rebuild;
mod snapshots;
mod sync;
mod terms;
mod tickets;
mod transactions;

use std::time::Duration;

use bytes::Bytes;
use forestall_filter::{PortableHash, PortableView};
use forestall_ids::Mode;
use forestall_ids::protocol::clock::Time;
use forestall_ids::protocol::rules::Rule;
use forestall_ids::protocol::wire::{self, Announce, Poll, Reply};

use crate::spelling::spell;
use log::Log;
use readers::Readers;
pub use rebuild::{Built, Note, Rebuild};
use snapshots::Snapshots;
pub use sync::PendingSync;
pub use terms::{Limits, Terms};
use tickets::Tickets;
pub use tickets::{Record, Saved};
pub use transactions::Transactions;

/// Why a set that [cannot see new rows](Terms::is_blind) gives no claims.
pub(crate) const BLIND: &str = "scans alone miss new rows, so nothing is called absent; use the mode \
    follow or strict, or set `staleness` to accept that delay";

/// One set, as its publisher knows it.
#[derive(Debug)]
pub struct Feed {
    terms: Terms,
    epoch: Epoch,
    tickets: Tickets,
    /// Claims from earlier epochs may be live until then, with readers that we no longer know.
    quiet_until: Time,
    /// No claim may rest on what was known of the source before this.
    synced_at: Time,
    last_scan: Duration,
    last_scan_failed: bool,
    has_source_changed: bool,
    has_source_shrunk: bool,
}

/// One unbroken run of the feed.
#[derive(Debug)]
struct Epoch {
    name: String,
    seed: u64,
    log: Log,
    snapshots: Snapshots,
    readers: Readers,
    /// When the last heartbeat that came back was sent.
    heartbeat: Option<Time>,
}

/// What an announce is waiting for.
#[derive(Debug)]
pub struct Pending {
    epoch: String,
    seq: u64,
    record: u64,
    /// The readers that had a lease at the announce, and until when.
    leases: Vec<(String, Time)>,
}

/// How an announce stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It may return.
    Over,
    /// Ask again at this time, or after a poll.
    Until(Time),
    /// Ask again after the next sync.
    ForDisk,
}

/// An announce was not taken, since one of its ids is not of the set's type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotAnId(String);

impl Feed {
    /// Starts with what the last run saved. `entropy` names the epoch and seeds its hashes.
    pub fn new(terms: Terms, saved: Saved, entropy: [u64; 2], now: Time) -> Feed {
        Feed {
            quiet_until: now + terms.lease.max(saved.lease),
            epoch: Epoch::new(entropy),
            tickets: Tickets::new(saved, now),
            terms,
            synced_at: Time::ZERO,
            last_scan: Duration::ZERO,
            last_scan_failed: false,
            has_source_changed: false,
            has_source_shrunk: false,
        }
    }

    /// Forgets every snapshot, after something that may have hidden rows from us.
    pub fn start_epoch(&mut self, entropy: [u64; 2], now: Time) {
        if Rule::NewEpoch.holds() {
            self.epoch = Epoch::new(entropy);
            self.quiet_until = self.quiet_until.max(now + self.terms.lease);
        }
    }

    /// Takes a poll's acknowledgement. Call it when the poll arrives.
    pub fn acknowledge(&mut self, poll: &Poll) {
        if let (Some(name), Some(held), Some(seq)) =
            (&poll.reader, &poll.held, self.continues(poll))
        {
            self.epoch.readers.acknowledge(name, held.snapshot, seq);
        }
    }

    /// Whether the poll should be answered now, rather than held.
    pub fn has_news(&self, poll: &Poll) -> bool {
        match self.continues(poll) {
            Some(seq) => seq < self.epoch.log.head(),
            None => poll.held.is_some() || self.epoch.snapshots.offer(&self.epoch.log).is_some(),
        }
    }

    /// Answers a poll that came at `arrived`.
    pub fn reply(&mut self, poll: &Poll, arrived: Time, now: Time) -> Reply {
        let from = self.continues(poll);
        let limit = self.terms.limits.additions_per_reply;
        let added = from.map(|from| self.epoch.log.after(from, limit)).unwrap_or_default();
        let held = poll.held.as_ref().filter(|_| from.is_some());
        let held = held.and_then(|held| self.epoch.snapshots.touch(held.snapshot, now));
        let to = from.map(|from| from + added.len() as u64);
        let claim = match held {
            _ if self.epoch.snapshots.newest().is_none() => Err(self.why_no_snapshot()),
            None => Err("the reader holds no snapshot that the publisher knows"),
            Some(_) if to != Some(self.epoch.log.head()) && Rule::ClaimOnlyAtHead.holds() => {
                Err("more additions follow")
            }
            Some(held) => self.grant(poll, held.scanned, now),
        };
        let is_wanted = held.is_none_or(|held| held.is_outdated);
        Reply {
            v: wire::VERSION,
            nonce: poll.nonce.clone(),
            epoch: self.epoch.name.clone(),
            mode: self.terms.mode,
            lease_ms: self.terms.lease.as_millis() as u64,
            staleness_ms: self.terms.promised_staleness().map(|bound| bound.as_millis() as u64),
            live: self.terms.is_live().then_some(true),
            from,
            added,
            valid_ms: claim
                .map_or(0, |left| (left + now.saturating_sub(arrived)).as_millis() as u64),
            covers: held.filter(|_| claim.is_ok()).map(|held| held.covers),
            snapshot: self.epoch.snapshots.offer(&self.epoch.log).filter(|_| is_wanted),
            why: claim.err().map(str::to_owned),
        }
    }

    /// The poll's sequence number, if the log can go on from it.
    fn continues(&self, poll: &Poll) -> Option<u64> {
        let held = poll.held.as_ref().filter(|held| held.epoch == self.epoch.name)?;
        self.epoch.log.reaches(held.seq).then_some(held.seq)
    }

    fn grant(&mut self, poll: &Poll, scanned: Time, now: Time) -> Result<Duration, &'static str> {
        let newest = self.epoch.snapshots.newest().filter(|_| !Rule::ClaimForHeldSnapshot.holds());
        let left = self.claim_for(newest.map_or(scanned, |newest| newest.scanned), now)?;
        let readers_max = self.terms.limits.readers;
        match &poll.reader {
            Some(name) if !self.epoch.readers.lease(name, now, now + left, readers_max) => {
                Err("too many readers are registered; raise the publisher's `max_readers`")
            }
            _ => Ok(left),
        }
    }

    /// How long a reader at the head may be trusted, if its snapshot is as good as a scan that
    /// began at `scanned`.
    fn claim_for(&self, scanned: Time, now: Time) -> Result<Duration, &'static str> {
        self.check_operator_needed()?;
        let (known, lapsed) = match self.terms.mode {
            Mode::Strict if self.last_scan_failed => return Err("the last scan failed"),
            Mode::Strict => return Ok(self.terms.lease),
            _ if !Rule::ClaimWithinStaleness.holds() => return Ok(self.terms.lease),
            Mode::Follow => (
                self.epoch.heartbeat,
                "the change stream is behind, or lost; see the publisher's log",
            ),
            _ if self.terms.is_watched => (Some(scanned), "the source has changed since its scan"),
            _ => (Some(scanned), "the snapshot is older than the staleness bound"),
        };
        let known = known.filter(|&known| known >= self.synced_at);
        let left = known.map(|known| (known + self.terms.staleness_bound()).saturating_sub(now));
        left.filter(|left| !left.is_zero()).map(|left| left.min(self.terms.lease)).ok_or(lapsed)
    }

    /// The causes for giving no claims that do not pass by themselves.
    fn check_operator_needed(&self) -> Result<(), &'static str> {
        if self.terms.is_blind() {
            return Err(BLIND);
        }
        if self.has_source_shrunk {
            return Err("the source has lost most of its ids; see `forestall ids confirm`");
        }
        let is_past_cap = self.tickets.id_count() > self.terms.limits.tickets;
        if (is_past_cap || self.has_forgotten()) && Rule::CapStopsClaims.holds() {
            return Err("too many tickets were left open; see `forestall ids tickets`");
        }
        Ok(())
    }

    fn why_no_snapshot(&self) -> &'static str {
        self.check_operator_needed().err().unwrap_or("the first scan is not finished")
    }

    /// Whether a write may be open whose ids are not known. No snapshot can be made meanwhile.
    pub(crate) fn has_forgotten(&self) -> bool {
        self.tickets.has_forgotten()
    }

    /// Opens the ticket, and adds its ids to the log.
    pub fn announce(&mut self, announce: &Announce, now: Time) -> Result<Pending, NotAnId> {
        let spelled = announce.ids.iter().map(|id| spell(self.terms.key_type, id.as_bytes()));
        let ids: Vec<_> = spelled.collect::<Result<_, _>>().map_err(NotAnId)?;
        let cap = self.terms.limits.tickets;
        if !announce.committed && (self.tickets.id_count() <= cap || Rule::CapStopsClaims.holds()) {
            self.tickets.open(&announce.ticket, &ids, now);
            while self.tickets.id_count() > cap.saturating_mul(2).max(1) {
                self.tickets.forget(cap.div_ceil(2).max(1), &self.epoch.name, now);
            }
        }
        self.add(&ids);
        Ok(Pending {
            epoch: self.epoch.name.clone(),
            seq: self.epoch.log.head(),
            record: if announce.committed { 0 } else { self.tickets.recorded() },
            leases: self.epoch.readers.leases(now),
        })
    }

    /// Whether an announce may return.
    ///
    /// A lease that began after the announce came with its ids, so only earlier ones count.
    pub fn wait(&self, pending: &Pending, now: Time) -> Wait {
        let is_behind = |name: &str| {
            pending.epoch != self.epoch.name || self.epoch.readers.is_behind(name, pending.seq)
        };
        let leases = pending.leases.iter().filter(|_| Rule::AwaitReaders.holds());
        let leases = leases.filter(|(name, _)| is_behind(name)).map(|&(_, until)| until);
        let quiet = Rule::QuietAfterNewEpoch.holds().then_some(self.quiet_until);
        match leases.chain(quiet).max() {
            Some(until) if until > now => Wait::Until(until),
            _ if !self.tickets.is_synced(pending.record) && Rule::SyncTickets.holds() => {
                Wait::ForDisk
            }
            _ => Wait::Over,
        }
    }

    /// Closes a ticket. In a set that is not live, nothing else does.
    pub fn done(&mut self, ticket: &str) {
        self.tickets.close(ticket);
    }

    /// A wait for every change to the tickets so far to be written.
    pub(crate) fn all_written(&self) -> impl Fn(&Feed) -> bool + use<> {
        let record = self.tickets.recorded();
        move |feed| feed.tickets.is_synced(record)
    }

    /// Forgets a reader that has ended its claim for good.
    pub fn leave(&mut self, reader: &str) {
        self.epoch.readers.remove(reader);
    }

    /// Adds keys, in their canonical spelling, to the log.
    pub fn add(&mut self, keys: &[impl AsRef<[u8]>]) {
        let Epoch { log, snapshots, seed, .. } = &mut self.epoch;
        let file = snapshots.file().cloned().unwrap_or_default();
        let newest = PortableView::unverified(&file).ok();
        for key in keys.iter().map(AsRef::as_ref) {
            // Even a key that the newest snapshot holds: a rebuild under way may have missed it.
            log.push(PortableHash::new(key, *seed), self.terms.limits.log);
            snapshots.grow(newest.as_ref().is_some_and(|view| !view.may_contain(key)));
        }
    }

    /// A heartbeat to commit to the database. It proves nothing until the stream brings it back.
    pub fn send_heartbeat(&mut self, now: Time) -> String {
        if !Rule::HeartbeatThroughDatabase.holds() {
            self.epoch.heartbeat = Some(now);
        }
        now.as_micros().to_string()
    }

    /// Takes a heartbeat from the stream, once every commit before it has been [added](Self::add).
    pub fn receive_heartbeat(&mut self, heartbeat: &[u8], now: Time) {
        let micros = str::from_utf8(heartbeat).ok().and_then(|micros| micros.parse().ok());
        let Some(sent) = micros.map(Duration::from_micros).filter(|&sent| sent <= now) else {
            return;
        };
        self.epoch.heartbeat = Some(if Rule::AgeFromHeartbeatSending.holds() { sent } else { now });
        self.tickets.expire(self.terms.limits.ticket_life, now);
    }

    /// Changes to the tickets that have yet to be written, and the number to give to
    /// [`synced`](Self::synced) once they are on the disk.
    pub fn take_records(&mut self) -> (Vec<Record>, u64) {
        self.tickets.take_records()
    }

    /// See [`take_records`](Self::take_records).
    pub fn synced(&mut self, number: u64) {
        self.tickets.synced(number);
    }

    /// The open tickets, the oldest first.
    pub fn open_tickets(&self) -> Vec<&str> {
        self.tickets.names()
    }

    /// The newest snapshot's file, if it has this hash.
    pub fn snapshot(&self, hash: &str) -> Option<Bytes> {
        self.epoch.snapshots.newest().filter(|newest| newest.offer.hash == hash)?;
        self.epoch.snapshots.file().cloned()
    }

    /// The set's figures.
    pub fn health(&self, now: Time) -> Health {
        let newest = self.epoch.snapshots.newest();
        let known = newest.and(self.current_as_of());
        let claim = newest.map(|newest| self.claim_for(newest.scanned, now));
        Health {
            trouble: claim.unwrap_or(Err(self.why_no_snapshot())).err(),
            age: known.map(|known| now.saturating_sub(known)),
            rows: newest.map_or(0, |newest| newest.rows),
            new_ids: newest.map_or(0, |newest| newest.new_ids),
            snapshot_bytes: self.epoch.snapshots.file().map_or(0, Bytes::len),
            last_scan: self.last_scan,
            readers: self.epoch.readers.leases(now).len(),
            ticket_ids: self.tickets.id_count(),
        }
    }
}

/// How a set stands.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    /// Why no claims are given.
    pub trouble: Option<&'static str>,
    /// Since the newest scan began or was found to be current, or the last heartbeat was sent.
    pub age: Option<Duration>,
    /// In the newest scan.
    pub rows: u64,
    /// Additions since then that its filter lacked.
    pub new_ids: u64,
    /// The newest snapshot's size.
    pub snapshot_bytes: usize,
    /// How long the newest scan took.
    pub last_scan: Duration,
    /// Registered readers with a lease.
    pub readers: usize,
    /// Ids in open tickets.
    pub ticket_ids: usize,
}

impl Epoch {
    fn new([name, seed]: [u64; 2]) -> Epoch {
        Epoch {
            name: format!("{name:016x}"),
            seed: seed & wire::NUMBER_MAX,
            log: Log::default(),
            snapshots: Snapshots::default(),
            readers: Readers::default(),
            heartbeat: None,
        }
    }
}
