//! Purges that cost the same however many objects they cover.
//!
//! A purge touches no entry. It writes its sequence number under the hash of what it names. An
//! entry is purged if a record for its URL, a prefix of it or one of its tags is newer than its
//! fetch. Each entry remembers the sequence at which it was last checked, so a hit compares two
//! numbers.
//!
//! The number of records is bounded. Dropping one raises a floor, and an entry that was last
//! checked before the floor counts as purged; a sweep checks every entry well before that. Hashes
//! that collide purge too much. Either way the cost is a miss, never a stale page.
//!
//! The disk cannot be swept, so its index archives every record for as long as it has an older
//! object. A head from the disk that was last checked before the floor is checked against the
//! archive too.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};
use percent_encoding::percent_decode;

use crate::purge_state::{ALL, LatestPurges, PREFIX, Purge, Sequence, TAG, URL, hash};
use crate::{Head, Key, canonical_host};

/// About 12 MB.
const RECORDS_MAX: usize = 1 << 17;

/// Each run numbers its purges from a multiple of this. A crash can leave heads on disk that have
/// seen purges which the archive never got, and new purges must be newer than those.
const RUN_SEQUENCES: u64 = 1 << 36;

/// What a purge covers. A URL's scheme and port never count, and nor does how its host is spelt or
/// how it is percent-encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every variant of one URL.
    Url {
        /// `None` stands for every host.
        authority: Option<String>,
        /// The path and query.
        target: String,
    },
    /// Every URL that begins so.
    Prefix {
        /// `None` stands for every host.
        authority: Option<String>,
        /// How the path and query begin.
        target: String,
    },
    /// Every response with this tag.
    Tag(String),
    /// Everything.
    All,
}

#[derive(Debug, Default)]
pub(crate) struct PurgeLog {
    run: AtomicU64,
    sequence: AtomicU64,
    /// The newest purge that has been forgotten.
    floor: AtomicU64,
    /// The newest purge that the archive had when it was opened. Those concern only the disk.
    archive_floor: AtomicU64,
    /// Once it is set, every fetch counts as having begun at this sequence.
    frozen: OnceLock<u64>,
    records: papaya::HashMap<u64, LatestPurges, foldhash::fast::RandomState>,
    /// The lengths of all prefixes ever purged, in order. There are no more than a URL has bytes.
    prefix_lengths: ArcSwap<Vec<usize>>,
    /// The newest purge of something other than a URL. Writes to an origin purge URLs all day, and
    /// must not make every hit go through its tags.
    newest_broad: AtomicU64,
    /// Purges since the last sweep began.
    unswept: AtomicU64,
    /// Each purge's sequence and name, the oldest first. This lock serialises purges.
    order: Mutex<VecDeque<(u64, u64)>>,
}

/// One purge, on its way to the archive.
#[derive(Debug)]
pub(crate) struct PurgeRecord {
    pub(crate) name: u64,
    pub(crate) sequence: u64,
    pub(crate) purge: Purge,
    pub(crate) prefix_length: Option<usize>,
    /// It names something other than a URL.
    pub(crate) is_broad: bool,
}

/// What the purge log carries over a restart, apart from the archived records.
#[derive(Clone, Debug, Default)]
pub(crate) struct PurgeHistory {
    pub(crate) run: u64,
    pub(crate) sequence: u64,
    pub(crate) newest_broad: u64,
    pub(crate) prefix_lengths: Vec<usize>,
}

impl PurgeHistory {
    /// Whether later purges can be numbered after it without overflow. That holds unless it is
    /// damaged.
    pub(crate) fn has_room(&self) -> bool {
        self.run.max(self.sequence / RUN_SEQUENCES) < u64::MAX / RUN_SEQUENCES / 2
    }

    pub(crate) fn next_run(self) -> PurgeHistory {
        PurgeHistory { run: self.run.max(self.sequence / RUN_SEQUENCES) + 1, ..self }
    }
}

impl PurgeLog {
    /// Carries on from an archive that has just been opened: later purges are newer than anything
    /// that its heads have seen.
    pub(crate) fn resume(&self, history: PurgeHistory) {
        let _order = self.order.lock();
        for length in history.prefix_lengths {
            self.add_prefix_length(length);
        }
        self.run.fetch_max(history.run, SeqCst);
        self.newest_broad.fetch_max(history.newest_broad, SeqCst);
        self.archive_floor.fetch_max(history.sequence, SeqCst);
        self.sequence.fetch_max(history.sequence, SeqCst);
    }

    /// Without the prefixes' lengths, which the archive keeps as they come.
    pub(crate) fn history(&self) -> PurgeHistory {
        let sequence = self.newest();
        let newest_broad = self.newest_broad.load(SeqCst);
        let run = self.run.load(SeqCst);
        PurgeHistory { run, sequence, newest_broad, prefix_lengths: Vec::new() }
    }

    pub(crate) fn sequence(&self) -> Sequence {
        Sequence(self.frozen.get().copied().unwrap_or_else(|| self.newest()))
    }

    /// Makes each later purge cover the responses that are fetched after it, too.
    pub(crate) fn freeze_fetch_sequence(&self) {
        self.frozen.get_or_init(|| self.newest());
    }

    pub(crate) fn newest(&self) -> u64 {
        self.sequence.load(SeqCst)
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    /// Applies purges, hands them to `archive`, and returns the last one's sequence.
    pub(crate) fn record(
        &self,
        scopes: &[Scope],
        purge: Purge,
        archive: impl FnOnce(Vec<PurgeRecord>),
    ) -> u64 {
        let order = self.order.lock();
        let to_record = |scope: &Scope| {
            let (name, prefix_length) = self.name(scope);
            let is_broad = !matches!(scope, Scope::Url { .. });
            PurgeRecord { name, sequence: 0, purge, prefix_length, is_broad }
        };
        self.number_and_apply(order, scopes.iter().map(to_record).collect(), archive)
    }

    /// Applies purges once more, under new sequences.
    pub(crate) fn record_again(
        &self,
        new_records: Vec<PurgeRecord>,
        archive: impl FnOnce(Vec<PurgeRecord>),
    ) {
        self.number_and_apply(self.order.lock(), new_records, archive);
    }

    fn number_and_apply(
        &self,
        mut order: MutexGuard<'_, VecDeque<(u64, u64)>>,
        mut new_records: Vec<PurgeRecord>,
        archive: impl FnOnce(Vec<PurgeRecord>),
    ) -> u64 {
        let records = self.records.pin();
        let mut sequence = self.newest();
        for record in &mut new_records {
            sequence = (sequence + 1).max(self.run.load(SeqCst) * RUN_SEQUENCES);
            record.sequence = sequence;
            let name = record.name;
            let before = records.get(&name).copied().unwrap_or_default();
            records.insert(name, before.after(record.purge, sequence));
            if record.is_broad {
                self.newest_broad.store(sequence, SeqCst);
            }
            order.push_back((sequence, name));
            if order.len() > RECORDS_MAX
                && let Some((oldest, name)) = order.pop_front()
                && records.get(&name).is_some_and(|record| record.hard.max(record.soft) == oldest)
            {
                self.floor.store(oldest, SeqCst);
                records.remove(&name);
            }
        }
        // Published last: whoever sees this number finds every record up to it.
        self.sequence.store(sequence, SeqCst);
        self.unswept.fetch_add(new_records.len() as u64, SeqCst);
        archive(new_records);
        sequence
    }

    /// The hash of what it names, and for a prefix its length.
    fn name(&self, scope: &Scope) -> (u64, Option<usize>) {
        let seed = |kind, authority: &Option<String>| {
            authority.as_ref().map_or(kind, |a| hash(kind, &canonical_host(a.as_bytes())))
        };
        match scope {
            Scope::Url { authority, target } => {
                (hash(seed(URL, authority), &decode(target.as_bytes())), None)
            }
            Scope::Prefix { authority, target } => {
                let prefix = decode(target.as_bytes());
                self.add_prefix_length(prefix.len());
                (hash(seed(PREFIX, authority), &prefix), Some(prefix.len()))
            }
            Scope::Tag(tag) => (hash(TAG, tag.as_bytes()), None),
            Scope::All => (ALL, None),
        }
    }

    /// The caller holds the lock on `order`.
    fn add_prefix_length(&self, length: usize) {
        if let Err(at) = self.prefix_lengths.load().binary_search(&length) {
            let mut lengths = Vec::clone(&self.prefix_lengths.load());
            lengths.insert(at, length);
            self.prefix_lengths.store(lengths.into());
        }
    }

    /// Whether a hard purge covers `head`. A soft purge is recorded in its purge state.
    pub(crate) fn has_purged(&self, key: &Key, head: &Head) -> bool {
        let sequence = self.sequence.load(SeqCst);
        let checked = head.purge_state.checked();
        if checked < sequence {
            if self.apply(key, head, checked) > checked {
                head.purge_state.set_purged();
            }
            head.purge_state.set_checked(sequence);
        }
        head.purge_state.is_purged()
    }

    /// The same for a head from the disk, whose `archive` has every purge up to `archived`.
    pub(crate) fn covers_stored<E>(
        &self,
        key: &Key,
        head: &Head,
        archived: u64,
        mut archive: impl FnMut(u64) -> Result<LatestPurges, E>,
    ) -> Result<bool, E> {
        let sequence = self.newest();
        let checked = head.purge_state.checked();
        let mut floor = 0;
        if checked < sequence {
            floor = self.apply(key, head, checked).max(self.archive_floor.load(SeqCst));
        }
        if floor > checked.max(archived) {
            return Ok(true);
        }
        if floor > checked {
            let mut result = Ok(());
            self.for_each_name(key, head, checked, |name| {
                if result.is_ok() {
                    result = archive(name).map(|record| head.purge_state.apply(&record));
                }
            });
            result?;
        }
        head.purge_state.set_checked(sequence);
        Ok(head.purge_state.is_purged())
    }

    /// Applies the records that are in memory, and returns the floor.
    #[cold]
    fn apply(&self, key: &Key, head: &Head, checked: u64) -> u64 {
        let records = self.records.pin();
        self.for_each_name(key, head, checked, |name| {
            if let Some(record) = records.get(&name) {
                head.purge_state.apply(record);
            }
        });
        // Read last, since a record may have been dropped meanwhile.
        self.floor.load(SeqCst)
    }

    /// Each name under which a purge since `checked` could cover `head`.
    fn for_each_name(&self, key: &Key, head: &Head, checked: u64, mut check: impl FnMut(u64)) {
        let (authority, target) = key.url();
        let target = decode(target);
        let host = canonical_host(authority);
        let old_host = host_in_format_1(authority);
        let old_host = if old_host == &*host { None } else { Some(old_host) };
        let seeds = |kind| {
            let hosts = [Some(&*host), old_host].into_iter().flatten();
            hosts.map(move |host| hash(kind, host)).chain([kind])
        };
        seeds(URL).for_each(|seed| check(hash(seed, &target)));
        if self.newest_broad.load(SeqCst) > checked {
            check(ALL);
            head.tags().hashes().iter().copied().for_each(&mut check);
            let lengths = self.prefix_lengths.load();
            for seed in seeds(PREFIX) {
                for prefix in lengths.iter().map_while(|&n| target.get(..n)) {
                    check(hash(seed, prefix));
                }
            }
        }
    }

    /// `None` if nothing was purged since the last sweep. `Some(true)` once a quarter of
    /// `RECORDS_MAX` were.
    pub(crate) fn sweep_due(&self) -> Option<bool> {
        let unswept = self.unswept.load(SeqCst);
        if unswept == 0 {
            return None;
        }
        Some(unswept > RECORDS_MAX as u64 / 4)
    }

    pub(crate) fn begin_sweep(&self) {
        self.unswept.store(0, SeqCst);
    }
}

/// The host under which format 1 recorded a purge. Its records stay in the archive.
fn host_in_format_1(authority: &[u8]) -> &[u8] {
    let host = authority.strip_suffix(b":80").or(authority.strip_suffix(b":443"));
    host.unwrap_or(authority)
}

fn decode(target: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(target).into()
}
