//! An epoch's snapshots: the newest one's file, and how current each one that readers hold is.
//!
//! A scan's new ids go into the log, where that is possible. An older snapshot with the log is then
//! as good as the new one, and its readers download nothing until enough ids have been deleted.

use std::collections::BTreeMap;

use bytes::Bytes;
use forestall_ids::protocol::clock::Time;
use forestall_ids::protocol::wire::Offer;

use super::log::AdditionLog;

/// A reader whose snapshot has been forgotten gets no claim until it has the newest.
const KNOWN_SNAPSHOTS_MAX: usize = 64;
/// A snapshot up to this size is downloaded for a single deleted id.
const SMALL_BYTES: usize = 256 << 10;
/// A larger one is, once this share of the bits that its readers hold is no longer needed.
const STALE_BITS_MAX: f64 = 0.1;

#[derive(Debug, Default)]
pub(super) struct Snapshots {
    newest: Option<NewestSnapshot>,
    known: BTreeMap<u64, KnownSnapshot>,
}

#[derive(Debug)]
pub(super) struct NewestSnapshot {
    pub(super) offer: Offer,
    pub(super) file: Bytes,
    /// When its scan began, or the source was last seen unchanged since.
    pub(super) scanned: Time,
    pub(super) rows: u64,
    /// The ids that it was sized for.
    pub(super) capacity: u64,
    /// Later additions that it lacks.
    pub(super) new_ids: u64,
}

/// What a reader knows if it holds one snapshot and has applied the log.
#[derive(Clone, Copy, Debug)]
pub(super) struct KnownSnapshot {
    /// The newest snapshot whose ids it has all of, and when that one's scan began.
    pub(super) covers: u64,
    pub(super) scanned: Time,
    /// Whether its readers should download the newest snapshot.
    pub(super) is_outdated: bool,
    /// The share of its set bits that only deleted ids need.
    stale_bits: f64,
    /// `None` until a reader holds it, so that frequent scans evict no snapshot that is in use.
    last_used: Option<Time>,
}

/// How a new snapshot differs from the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SnapshotDiff {
    /// By ids that are in the log, and by ids that are gone, which had this share of the set bits.
    Logged { stale_bits: f64 },
    /// By more than the log records, so readers must download it.
    Replaced,
}

impl Snapshots {
    pub(super) fn newest(&self) -> Option<&NewestSnapshot> {
        self.newest.as_ref()
    }

    pub(super) fn file(&self) -> Option<&Bytes> {
        self.newest().map(|newest| &newest.file)
    }

    /// The newest snapshot, if a reader could replay from it.
    pub(super) fn offer(&self, log: &AdditionLog) -> Option<Offer> {
        let offer = &self.newest()?.offer;
        if log.reaches(offer.seq) { Some(offer.clone()) } else { None }
    }

    pub(super) fn touch(&mut self, number: u64, now: Time) -> Option<KnownSnapshot> {
        let known = self.known.get_mut(&number)?;
        known.last_used = Some(now);
        Some(*known)
    }

    /// The time up to which this snapshot and the log have every row.
    pub(super) fn scanned(&self, number: u64) -> Option<Time> {
        self.known.get(&number).map(|known| known.scanned)
    }

    /// Sets the scan time of the newest snapshot, and of those that cover it, to `at`.
    pub(super) fn renew(&mut self, at: Time) {
        let Some(newest) = &mut self.newest else { return };
        newest.scanned = newest.scanned.max(at);
        let covering = self.known.values_mut().filter(|known| known.covers == newest.offer.number);
        covering.for_each(|known| known.scanned = newest.scanned);
    }

    pub(super) fn grow(&mut self, is_new_id: bool) {
        if let Some(newest) = &mut self.newest {
            newest.new_ids += u64::from(is_new_id);
        }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.newest().map_or(1, |newest| newest.offer.number + 1)
    }

    pub(super) fn publish(&mut self, newest: NewestSnapshot, change: SnapshotDiff) {
        let number = newest.offer.number;
        let scanned = newest.scanned;
        let stale_bits =
            if let SnapshotDiff::Logged { stale_bits } = change { stale_bits } else { 1.0 };
        let stale_bits_max = if newest.file.len() <= SMALL_BYTES { 0.0 } else { STALE_BITS_MAX };
        for known in self.known.values_mut() {
            if known.covers + 1 == number && change != SnapshotDiff::Replaced {
                known.covers = number;
                known.scanned = scanned;
            }
            known.stale_bits += stale_bits;
            known.is_outdated |= known.stale_bits > stale_bits_max;
        }
        if self.known.len() >= KNOWN_SNAPSHOTS_MAX
            && let Some((&unused, _)) = self.known.iter().min_by_key(|(_, known)| known.last_used)
        {
            self.known.remove(&unused);
        }
        let known = KnownSnapshot {
            covers: number,
            scanned,
            is_outdated: false,
            stale_bits: 0.0,
            last_used: None,
        };
        self.known.insert(number, known);
        self.newest = Some(newest);
    }
}
