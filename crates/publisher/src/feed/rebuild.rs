//! Turns a scan into a snapshot: record the feed's state, scan, merge the tickets, publish.
//!
//! Only the first and the last step touch the feed, so it serves on while a scan runs.

use bytes::Bytes;
use forestall_filter::{KeyType, PortableFilter, PortableHash, PortableView};
use forestall_ids::protocol::clock::Time;
use forestall_ids::protocol::rules::Rule;
use forestall_ids::protocol::wire::{Offer, snapshot_hash};

use super::Feed;
use super::snapshots::{NewestSnapshot, SnapshotDiff};

const HEADROOM_MIN: u64 = 1000;

/// The feed's state before a scan began.
#[derive(Debug)]
pub struct RebuildStart {
    epoch: String,
    seed: u64,
    key_type: KeyType,
    rate: f64,
    started: Time,
    seq: u64,
    ticket_ids: Vec<Vec<u8>>,
    /// The order of the newest ticket.
    last_ticket: u64,
    /// Some open tickets' ids are not known, so the snapshot could lack them.
    had_overflowed: bool,
    capacity: u64,
    previous: Option<PreviousSnapshot>,
    /// More new ids than this are better downloaded as a snapshot.
    new_ids_max: usize,
}

/// The newest snapshot, if the new one will have its size.
#[derive(Debug)]
struct PreviousSnapshot {
    file: Bytes,
    /// What its readers have added to it.
    added: Vec<PortableHash>,
}

/// A filter that a scan is filling.
#[derive(Debug)]
pub struct Rebuild<'a> {
    start: &'a RebuildStart,
    filter: PortableFilter,
    rows: u64,
    /// The previous snapshot, and the ids that it lacks, unless those are too many.
    difference: Option<(PortableView<'a>, Vec<PortableHash>)>,
}

/// A snapshot that is ready to be published.
#[derive(Debug)]
pub struct BuiltSnapshot {
    file: Bytes,
    rows: u64,
    change: SnapshotDiff,
    new_ids: Vec<PortableHash>,
    /// The tickets' ids that the scan saw. Empty while [`Rule::TicketsOutliveScans`] holds.
    seen: Vec<Vec<u8>>,
}

impl Feed {
    /// How many ids the next scan should find. `None` if they must be counted.
    pub(crate) fn expected_rows(&self) -> Option<u64> {
        self.epoch.snapshots.newest().map(|newest| newest.rows + newest.new_ids)
    }

    /// Whether the source has changed, the filter has filled past its rate, or the log is about to
    /// lose its note.
    pub(crate) fn needs_rebuild(&self) -> bool {
        self.epoch.snapshots.newest().is_none_or(|newest| {
            let added = self.epoch.log.head() - newest.offer.seq;
            self.has_source_changed
                || newest.rows + newest.new_ids > newest.capacity
                || added > self.terms.limits.log as u64 / 2
        })
    }

    /// Begins a rebuild. The scan must start after this, and after the transactions open now.
    pub fn begin_rebuild(&self, expected_rows: u64, now: Time) -> RebuildStart {
        let log = &self.epoch.log;
        let newest = self.epoch.snapshots.newest();
        let expected = expected_rows + self.tickets.id_count() as u64;
        let padded = expected + (expected / 4).max(HEADROOM_MIN);
        // A new size makes every reader download the filter, so the old size is kept while it is
        // close enough.
        let fits = |newest: &&NewestSnapshot| {
            (expected + expected / 20..=2 * padded).contains(&newest.capacity)
        };
        let same_size = newest.filter(fits);
        let previous = same_size.filter(|newest| log.reaches(newest.offer.seq)).map(|newest| {
            PreviousSnapshot {
                file: newest.file.clone(),
                added: log.after(newest.offer.seq, usize::MAX),
            }
        });
        let capacity = same_size.map_or(padded, |newest| newest.capacity);
        RebuildStart {
            epoch: self.epoch.name.clone(),
            seed: self.epoch.seed,
            key_type: self.terms.key_type,
            rate: self.terms.rate,
            started: now,
            seq: log.head(),
            ticket_ids: self.tickets.ids(),
            had_overflowed: self.has_overflowed(),
            last_ticket: self.tickets.recorded(),
            capacity,
            previous,
            // An addition takes 32 bytes to send, and an id in a snapshot between 2 and 3.
            new_ids_max: ((capacity / 16).max(HEADROOM_MIN) as usize)
                .min(self.terms.limits.log / 4),
        }
    }

    /// Publishes a snapshot, unless the epoch has ended since its rebuild began. Returns whether it
    /// did.
    ///
    /// A snapshot that may lack an id dropped by an overflow is not published either. Withholding
    /// its claim would not be enough, since a reader carries its claim over to a new snapshot.
    pub fn publish(&mut self, start: &RebuildStart, built: BuiltSnapshot, now: Time) -> bool {
        if start.epoch != self.epoch.name
            || start.had_overflowed && Rule::NoSnapshotDuringOverflow.holds()
        {
            return false;
        }
        let BuiltSnapshot { file, rows, change, new_ids, seen } = built;
        // Only the simulation switches these two rules off. A write can outlast any number of
        // scans, and a row that a scan saw can be deleted before the write commits.
        if !Rule::TicketsNeverAge.holds() {
            self.tickets.close_where(|ticket| ticket.order <= start.last_ticket);
        }
        if !Rule::TicketsOutliveScans.holds() {
            self.tickets.close_where(|ticket| ticket.ids.iter().all(|id| seen.contains(id)));
        }
        let offer = Offer {
            number: self.epoch.snapshots.next_number(),
            hash: snapshot_hash(&file).expect("our own files have a checksum"),
            seq: if Rule::ReplayFromRebuildStart.holds() {
                start.seq
            } else {
                self.epoch.log.head()
            },
        };
        for hash in new_ids {
            self.epoch.log.push(hash, self.terms.limits.log);
        }
        let scanned = if Rule::AgeFromScanStart.holds() { start.started } else { now };
        let newest =
            NewestSnapshot { offer, file, scanned, rows, capacity: start.capacity, new_ids: 0 };
        self.epoch.snapshots.publish(newest, change);
        self.last_scan = now - start.started;
        self.last_scan_failed = false;
        self.has_source_changed = false;
        self.has_source_shrunk = false;
        true
    }

    /// Records that a rebuild failed.
    pub fn scan_failed(&mut self) {
        self.last_scan_failed = true;
    }

    /// Stops claims until a scan is published, since one has lost most of the ids.
    pub(crate) fn source_shrank(&mut self) {
        self.has_source_shrunk = true;
    }
}

impl RebuildStart {
    /// The ids that the filter is sized for.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The ids of the tickets that were open.
    pub fn ticket_ids(&self) -> &[Vec<u8>] {
        &self.ticket_ids
    }
}

impl<'a> Rebuild<'a> {
    /// Makes the empty filter.
    pub fn new(start: &'a RebuildStart) -> Result<Rebuild<'a>, forestall_filter::Error> {
        let filter = PortableFilter::with_capacity(start.capacity, start.rate, start.seed)?;
        let previous =
            start.previous.as_ref().map(|previous| PortableView::unverified(&previous.file));
        let difference = previous.transpose()?.map(|view| (view, Vec::new()));
        Ok(Rebuild { start, filter: filter.with_key_type(start.key_type), rows: 0, difference })
    }

    /// Adds a row's key, in its canonical spelling.
    pub fn add(&mut self, key: &[u8]) {
        self.rows += 1;
        self.insert(key);
    }

    fn insert(&mut self, key: &[u8]) {
        let hash = self.filter.hash(key);
        self.filter.insert_hash(hash);
        if let Some((previous, new_ids)) = &mut self.difference
            && !previous.may_contain(key)
        {
            new_ids.push(hash);
            if new_ids.len() > self.start.new_ids_max {
                self.difference = None;
            }
        }
    }

    /// Merges the tickets that were open at the start, if every part of the scan succeeded.
    pub fn finish<E>(mut self, scan: Result<(), E>) -> Result<BuiltSnapshot, E> {
        if Rule::WholeScansOnly.holds() {
            scan?;
        }
        let mut seen = Vec::new();
        if !Rule::TicketsOutliveScans.holds() {
            let ids = self.start.ticket_ids.iter();
            seen.extend(ids.filter(|id| self.filter.may_contain(id)).cloned());
        }
        if Rule::MergeTickets.holds() {
            self.start.ticket_ids.iter().for_each(|id| self.insert(id));
        }
        let file = Bytes::from(self.filter.to_bytes());
        let rows = self.rows;
        let (Some((_, new_ids)), Some(previous)) = (self.difference, &self.start.previous) else {
            return Ok(BuiltSnapshot {
                file,
                rows,
                change: SnapshotDiff::Replaced,
                new_ids: Vec::new(),
                seen,
            });
        };
        let gone = previous.added.iter().filter(|&&hash| !self.filter.may_contain_hash(hash));
        let stale_bits =
            gone.count() as f64 / rows.max(1) as f64 + lost_bits(&file, &previous.file);
        let change = SnapshotDiff::Logged { stale_bits };
        Ok(BuiltSnapshot { file, rows, change, new_ids, seen })
    }
}

impl BuiltSnapshot {
    /// How many rows the scan found.
    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The snapshot's file.
    pub fn file(&self) -> &Bytes {
        &self.file
    }
}

/// Estimates the share of `other`'s set bits that is clear in `file`, which has the same size. An
/// error here only causes a download, or delays a delete.
fn lost_bits(file: &[u8], other: &[u8]) -> f64 {
    /// A file has six bits in each byte, and a filter that is nearly full has 40% of them set.
    const SET_BITS_PER_BYTE: f64 = 2.4;
    let value = |character: u8| match character {
        b'A'..=b'Z' => character - b'A',
        b'a'..=b'z' => character - b'a' + 26,
        b'0'..=b'9' => character - b'0' + 52,
        b'+' => 62,
        _ => 63,
    };
    let pairs = file.iter().zip(other).skip_while(|&(&byte, _)| byte != b'\n');
    let changed = pairs.filter(|(ours, theirs)| ours != theirs);
    let lost: u64 = changed.map(|(&a, &b)| u64::from((value(b) & !value(a)).count_ones())).sum();
    lost as f64 / (other.len() as f64 * SET_BITS_PER_BYTE)
}
