//! The publisher's state machine for one set: which claims it may give, and when an announce may
//! return.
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

use crate::spelling::canonicalize;
use log::AdditionLog;
use readers::ReaderTable;
pub use rebuild::{BuiltSnapshot, Rebuild, RebuildStart};
use snapshots::Snapshots;
pub use sync::PendingSync;
pub use terms::{Limits, Terms};
use tickets::TicketTable;
pub use tickets::{SavedTickets, TicketRecord};
pub use transactions::OpenTransactions;

/// Why a set that [cannot see new rows](Terms::misses_new_rows) gives no claims.
pub(crate) const MISSES_NEW_ROWS: &str = "scans alone miss new rows, so nothing is called \
    absent; use the mode follow or strict, or set `staleness` to accept that delay";

/// The state of one set.
#[derive(Debug)]
pub struct Feed {
    terms: Terms,
    epoch: Epoch,
    tickets: TicketTable,
    /// Until this time, readers that we no longer track may hold claims from earlier epochs.
    quiet_until: Time,
    /// Claims must be based on knowledge of the source from this time or later.
    synced_at: Time,
    last_scan: Duration,
    last_scan_failed: bool,
    has_source_changed: bool,
    has_source_shrunk: bool,
}

/// The state that is dropped when the feed may have missed a row.
#[derive(Debug)]
struct Epoch {
    name: String,
    seed: u64,
    log: AdditionLog,
    snapshots: Snapshots,
    readers: ReaderTable,
    /// When the last heartbeat that came back was sent.
    heartbeat: Option<Time>,
}

/// What an announce is waiting for.
#[derive(Debug)]
pub struct PendingAnnounce {
    epoch: String,
    seq: u64,
    record: u64,
    /// The readers that had a lease at the announce, and until when.
    leases: Vec<(String, Time)>,
}

/// Whether an announce or a sync may return yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It may return.
    Done,
    /// Ask again at this time, or after a poll.
    Until(Time),
    /// Ask again after the journal's next write.
    ForDisk,
}

/// An announce was rejected, since one of its ids is not of the set's key type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidId(String);

impl Feed {
    /// Starts from the saved tickets. `entropy` gives the epoch's name and its hash seed.
    pub fn new(terms: Terms, saved: SavedTickets, entropy: [u64; 2], now: Time) -> Feed {
        Feed {
            quiet_until: now + terms.lease.max(saved.lease),
            epoch: Epoch::new(entropy),
            tickets: TicketTable::new(saved, now),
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

    /// Records a poll's acknowledgement. Call it when the poll arrives.
    pub fn acknowledge(&mut self, poll: &Poll) {
        if let Some(name) = &poll.reader
            && let Some(held) = &poll.held
            && let Some(seq) = self.resume_seq(poll)
        {
            self.epoch.readers.acknowledge(name, held.snapshot, seq);
        }
    }

    /// Whether the poll should be answered now, rather than held.
    pub fn has_update(&self, poll: &Poll) -> bool {
        match self.resume_seq(poll) {
            Some(seq) => seq < self.epoch.log.head(),
            None => poll.held.is_some() || self.epoch.snapshots.offer(&self.epoch.log).is_some(),
        }
    }

    /// Answers a poll that came at `arrived`.
    pub fn reply(&mut self, poll: &Poll, arrived: Time, now: Time) -> Reply {
        let from = self.resume_seq(poll);
        let limit = self.terms.limits.additions_per_reply;
        let added = from.map(|from| self.epoch.log.after(from, limit)).unwrap_or_default();
        let held = match &poll.held {
            Some(held) if from.is_some() => self.epoch.snapshots.touch(held.snapshot, now),
            _ => None,
        };
        let to = from.map(|from| from + added.len() as u64);
        let claim = match held {
            _ if self.epoch.snapshots.newest().is_none() => Err(self.why_no_snapshot()),
            None => Err("the reader holds no snapshot that the publisher knows"),
            Some(_) if to != Some(self.epoch.log.head()) && Rule::ClaimOnlyAtHead.holds() => {
                Err("more additions follow")
            }
            Some(held) => self.grant_claim(poll, held.scanned, now),
        };
        let needs_snapshot = held.is_none_or(|held| held.is_outdated);
        Reply {
            v: wire::VERSION,
            nonce: poll.nonce.clone(),
            epoch: self.epoch.name.clone(),
            mode: self.terms.mode,
            lease_ms: self.terms.lease.as_millis() as u64,
            staleness_ms: self.terms.promised_staleness().map(|bound| bound.as_millis() as u64),
            live: if self.terms.is_live() { Some(true) } else { None },
            from,
            added,
            valid_ms: claim
                .map_or(0, |left| (left + now.saturating_sub(arrived)).as_millis() as u64),
            covers: if claim.is_ok() { held.map(|held| held.covers) } else { None },
            snapshot: if needs_snapshot {
                self.epoch.snapshots.offer(&self.epoch.log)
            } else {
                None
            },
            why: claim.err().map(str::to_owned),
        }
    }

    /// The poll's sequence number, if the log can go on from it.
    fn resume_seq(&self, poll: &Poll) -> Option<u64> {
        let held = poll.held.as_ref()?;
        if held.epoch == self.epoch.name && self.epoch.log.reaches(held.seq) {
            Some(held.seq)
        } else {
            None
        }
    }

    fn grant_claim(
        &mut self,
        poll: &Poll,
        scanned: Time,
        now: Time,
    ) -> Result<Duration, &'static str> {
        let scanned = match self.epoch.snapshots.newest() {
            Some(newest) if !Rule::ClaimForHeldSnapshot.holds() => newest.scanned,
            _ => scanned,
        };
        let left = self.claim_for(scanned, now)?;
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
        let (known, why_lapsed) = match self.terms.mode {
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
        let known = known.ok_or(why_lapsed)?;
        let left = (known + self.terms.staleness_bound()).saturating_sub(now);
        if known < self.synced_at || left.is_zero() {
            return Err(why_lapsed);
        }
        Ok(left.min(self.terms.lease))
    }

    /// Fails if claims are stopped for a reason that only the operator can fix.
    fn check_operator_needed(&self) -> Result<(), &'static str> {
        if self.terms.misses_new_rows() {
            return Err(MISSES_NEW_ROWS);
        }
        if self.has_source_shrunk {
            return Err("the source has lost most of its ids; see `forestall ids confirm`");
        }
        let is_past_cap = self.tickets.id_count() > self.terms.limits.tickets;
        if (is_past_cap || self.has_overflowed()) && Rule::CapStopsClaims.holds() {
            return Err("too many tickets were left open; see `forestall ids tickets`");
        }
        Ok(())
    }

    fn why_no_snapshot(&self) -> &'static str {
        self.check_operator_needed().err().unwrap_or("the first scan is not finished")
    }

    /// Whether the ticket table has overflowed, and dropped ids of writes that may still be open.
    /// No snapshot can be made meanwhile.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.tickets.has_overflowed()
    }

    /// Opens the ticket, and adds its ids to the log.
    pub fn announce(
        &mut self,
        announce: &Announce,
        now: Time,
    ) -> Result<PendingAnnounce, InvalidId> {
        let canonical =
            announce.ids.iter().map(|id| canonicalize(self.terms.key_type, id.as_bytes()));
        let ids: Vec<_> = canonical.collect::<Result<_, _>>().map_err(InvalidId)?;
        let cap = self.terms.limits.tickets;
        if !announce.committed && (self.tickets.id_count() <= cap || Rule::CapStopsClaims.holds()) {
            self.tickets.open(&announce.ticket, &ids, now);
            while self.tickets.id_count() > cap.saturating_mul(2).max(1) {
                self.tickets.overflow(cap.div_ceil(2).max(1), &self.epoch.name, now);
            }
        }
        self.add(&ids);
        Ok(PendingAnnounce {
            epoch: self.epoch.name.clone(),
            seq: self.epoch.log.head(),
            record: if announce.committed { 0 } else { self.tickets.recorded() },
            leases: self.epoch.readers.leases(now),
        })
    }

    /// Whether an announce may return.
    ///
    /// A lease granted after the announce already includes its ids, so only earlier leases count.
    pub fn wait(&self, pending: &PendingAnnounce, now: Time) -> Wait {
        let is_behind = |name: &str| {
            pending.epoch != self.epoch.name || self.epoch.readers.is_behind(name, pending.seq)
        };
        let mut until = Time::ZERO;
        if Rule::AwaitReaders.holds() {
            let leases = pending.leases.iter().filter(|(name, _)| is_behind(name));
            until = leases.map(|&(_, until)| until).fold(until, Time::max);
        }
        if Rule::QuietAfterNewEpoch.holds() {
            until = until.max(self.quiet_until);
        }
        if until > now {
            Wait::Until(until)
        } else if !self.tickets.is_synced(pending.record) && Rule::SyncTickets.holds() {
            Wait::ForDisk
        } else {
            Wait::Done
        }
    }

    /// Closes a ticket. In a set that is not live, nothing else does.
    pub fn done(&mut self, ticket: &str) {
        self.tickets.close(ticket);
    }

    /// Returns a predicate that holds once all changes to the tickets so far are on disk.
    pub(crate) fn all_written(&self) -> impl Fn(&Feed) -> bool + use<> {
        let record = self.tickets.recorded();
        move |feed| feed.tickets.is_synced(record)
    }

    /// Forgets a reader that has ended its claim permanently.
    pub fn leave(&mut self, reader: &str) {
        self.epoch.readers.remove(reader);
    }

    /// Adds keys, in their canonical spelling, to the log.
    pub fn add(&mut self, keys: &[impl AsRef<[u8]>]) {
        let Epoch { log, snapshots, seed, .. } = &mut self.epoch;
        let file = snapshots.file().cloned().unwrap_or_default();
        let newest = PortableView::unverified(&file).ok();
        for key in keys.iter().map(AsRef::as_ref) {
            // Log even a key that the newest snapshot holds, since a rebuild in progress may have
            // missed it.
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

    /// Records a heartbeat from the stream. Every commit before it must have been
    /// [added](Self::add).
    pub fn receive_heartbeat(&mut self, heartbeat: &[u8], now: Time) {
        let micros = str::from_utf8(heartbeat).ok().and_then(|micros| micros.parse().ok());
        let Some(sent) = micros.map(Duration::from_micros) else { return };
        if sent > now {
            return;
        }
        self.epoch.heartbeat = Some(if Rule::AgeFromHeartbeatSending.holds() { sent } else { now });
        self.tickets.expire(self.terms.limits.ticket_ttl, now);
    }

    /// Changes to the tickets that have yet to be written, and the number to give to
    /// [`synced`](Self::synced) once they are on the disk.
    pub fn take_records(&mut self) -> (Vec<TicketRecord>, u64) {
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
        let newest = self.epoch.snapshots.newest()?;
        if newest.offer.hash == hash { Some(newest.file.clone()) } else { None }
    }

    /// The set's health and statistics.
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

/// A set's health and statistics.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    /// Why no claims are given.
    pub trouble: Option<&'static str>,
    /// Since the newest scan began or was found to be current, or the last heartbeat was sent.
    pub age: Option<Duration>,
    /// The rows in the newest scan.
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
            log: AdditionLog::default(),
            snapshots: Snapshots::default(),
            readers: ReaderTable::default(),
            heartbeat: None,
        }
    }
}
