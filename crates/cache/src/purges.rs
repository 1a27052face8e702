//! Purges that cost the same however many objects they cover.
//!
//! A purge touches no entry. It writes its sequence number under the hash of what it names. An
//! entry is purged if a record for its URL, a prefix of it or one of its tags is newer than its
//! fetch. Each entry remembers the sequence at which it last looked, so a hit compares two numbers.
//!
//! Records are bounded. Forgetting one raises a floor, and an entry that has not looked since then
//! counts as purged; a sweep makes every entry look well before that. Hashes that collide purge
//! too much. Either way the price is a miss, never a stale page.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use arc_swap::ArcSwap;
use forestall_policy::{Refusal, Time};
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use percent_encoding::percent_decode;
use twox_hash::XxHash3_64;

use crate::{Head, Key};

/// A response with more tags than this is served but not stored.
pub const TAGS_MAX: usize = 16_384;

/// About 12 MB.
const RECORDS_MAX: usize = 1 << 17;

/// A moment in the order of purges.
#[derive(Clone, Copy, Debug)]
pub struct Sequence(u64);

/// What a purge covers. A URL's scheme never counts, and nor does how it is percent-encoded.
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

/// What a purge does.
#[derive(Clone, Copy, Debug)]
pub enum Purge {
    /// Responses are gone.
    Hard,
    /// Responses are stale from this time on.
    Soft(Time),
}

/// The hashes of a response's tags.
#[derive(Clone, Debug, Default)]
pub struct Tags(Box<[u64]>);

impl Tags {
    /// Reads the tags in the fields `names`, which are separated by spaces or commas.
    /// `None` if there is no such field.
    pub fn read(response: &HeaderMap, names: &[HeaderName]) -> Result<Option<Tags>, Refusal> {
        let mut lines = names.iter().flat_map(|name| response.get_all(name)).peekable();
        if lines.peek().is_none() {
            return Ok(None);
        }
        let words =
            lines.flat_map(|line| line.as_bytes().split(|b| matches!(b, b' ' | b'\t' | b',')));
        let mut tags: Vec<_> = words.filter(|w| !w.is_empty()).map(|w| hash(TAG, w)).collect();
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > TAGS_MAX { Err(Refusal::TooManyTags) } else { Ok(Some(Tags(tags.into()))) }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// What a head knows of purges.
#[derive(Debug)]
pub(crate) struct Stamp {
    born: u64,
    /// Every purge up to this one has been applied to it.
    checked: AtomicU64,
    purged: AtomicBool,
    /// `u64::MAX` if it has not been.
    soft_purged: AtomicU64,
}

impl Stamp {
    pub(crate) fn new(Sequence(born): Sequence) -> Stamp {
        Stamp { born, checked: born.into(), purged: false.into(), soft_purged: u64::MAX.into() }
    }

    pub(crate) fn soft_purged(&self) -> Option<Time> {
        Some(Time(self.soft_purged.load(SeqCst))).filter(|time| time.0 != u64::MAX)
    }
}

#[derive(Debug)]
pub(crate) struct Ledger {
    sequence: AtomicU64,
    /// The newest purge that has been forgotten.
    floor: AtomicU64,
    records: papaya::HashMap<u64, Record, foldhash::fast::RandomState>,
    /// The lengths of all prefixes ever purged, in order. There are no more than a URL has bytes.
    prefix_lengths: ArcSwap<Vec<usize>>,
    /// The newest purge of something other than a URL. Writes to an origin purge URLs all day, and
    /// must not make every hit go through its tags.
    newest_broad: AtomicU64,
    swept: AtomicU64,
    /// Each purge's sequence and hash, the oldest first. Purges take turns on this lock.
    log: Mutex<VecDeque<(u64, u64)>>,
}

/// The newest purges of one thing.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    hard: u64,
    soft: u64,
    soft_time: Time,
}

impl Ledger {
    pub(crate) fn new() -> Ledger {
        Ledger {
            sequence: AtomicU64::new(0),
            floor: AtomicU64::new(0),
            records: papaya::HashMap::default(),
            prefix_lengths: ArcSwap::default(),
            newest_broad: AtomicU64::new(0),
            swept: AtomicU64::new(0),
            log: Mutex::default(),
        }
    }

    pub(crate) fn sequence(&self) -> Sequence {
        Sequence(self.sequence.load(SeqCst))
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn record(&self, scopes: &[Scope], purge: Purge) {
        let mut log = self.log.lock();
        let records = self.records.pin();
        let mut sequence = self.sequence.load(SeqCst);
        for scope in scopes {
            sequence += 1;
            let name = self.name(scope);
            let mut record = records.get(&name).copied().unwrap_or_default();
            match purge {
                Purge::Hard => record.hard = sequence,
                Purge::Soft(now) => (record.soft, record.soft_time) = (sequence, now),
            }
            records.insert(name, record);
            if !matches!(scope, Scope::Url { .. }) {
                self.newest_broad.store(sequence, SeqCst);
            }
            log.push_back((sequence, name));
            if log.len() > RECORDS_MAX
                && let Some((oldest, name)) = log.pop_front()
                && records.get(&name).is_some_and(|record| record.hard.max(record.soft) == oldest)
            {
                self.floor.store(oldest, SeqCst);
                records.remove(&name);
            }
        }
        // Published last: whoever sees this number finds every record up to it.
        self.sequence.store(sequence, SeqCst);
    }

    fn name(&self, scope: &Scope) -> u64 {
        let seed = |kind, authority: &Option<String>| {
            authority.as_ref().map_or(kind, |a| seed(kind, a.to_ascii_lowercase().as_bytes()))
        };
        match scope {
            Scope::Url { authority, target } => {
                hash(seed(URL, authority), &decode(target.as_bytes()))
            }
            Scope::Prefix { authority, target } => {
                let prefix = decode(target.as_bytes());
                if let Err(at) = self.prefix_lengths.load().binary_search(&prefix.len()) {
                    let mut lengths = Vec::clone(&self.prefix_lengths.load());
                    lengths.insert(at, prefix.len());
                    self.prefix_lengths.store(lengths.into());
                }
                hash(seed(PREFIX, authority), &prefix)
            }
            Scope::Tag(tag) => hash(TAG, tag.as_bytes()),
            Scope::All => ALL,
        }
    }

    /// Whether a hard purge covers `head`. Soft ones are noted in its stamp.
    pub(crate) fn covers(&self, key: &Key, head: &Head) -> bool {
        let (sequence, checked) = (self.sequence.load(SeqCst), head.stamp.checked.load(SeqCst));
        if checked < sequence {
            self.apply(key, head, checked);
            head.stamp.checked.fetch_max(sequence, SeqCst);
        }
        head.stamp.purged.load(SeqCst)
    }

    #[cold]
    fn apply(&self, key: &Key, head: &Head, checked: u64) {
        let (stamp, records) = (&head.stamp, self.records.pin());
        let look = |name: u64| {
            let Some(record) = records.get(&name) else { return };
            if record.hard > stamp.born {
                stamp.purged.store(true, SeqCst);
            } else if record.soft > stamp.born {
                stamp.soft_purged.fetch_min(record.soft_time.0, SeqCst);
            }
        };
        let (authority, target) = key.url();
        let target = decode(target);
        look(hash(URL, &target));
        look(hash(seed(URL, authority), &target));
        if self.newest_broad.load(SeqCst) > checked {
            look(ALL);
            head.tags.0.iter().copied().for_each(look);
            let on_host = seed(PREFIX, authority);
            for prefix in self.prefix_lengths.load().iter().map_while(|&n| target.get(..n)) {
                look(hash(PREFIX, prefix));
                look(hash(on_host, prefix));
            }
        }
        // Read last, since a record may have been forgotten while we looked.
        if self.floor.load(SeqCst) > checked {
            stamp.purged.store(true, SeqCst);
        }
    }

    /// `Some(true)` once a quarter of the records' life has passed since the last sweep.
    pub(crate) fn sweep_due(&self) -> Option<bool> {
        let swept = self.swept.load(SeqCst);
        let unswept = self.sequence.load(SeqCst) - swept;
        (unswept > 0).then_some(unswept > RECORDS_MAX as u64 / 4)
    }

    pub(crate) fn begin_sweep(&self) {
        self.swept.store(self.sequence.load(SeqCst), SeqCst);
    }
}

// Seeds, which keep the kinds of name apart.
const URL: u64 = 1;
const PREFIX: u64 = 2;
const TAG: u64 = 3;
const ALL: u64 = 4;

fn hash(seed: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}

/// The seed for one host's names of a kind.
fn seed(kind: u64, authority: &[u8]) -> u64 {
    let host = authority.strip_suffix(b":80").or(authority.strip_suffix(b":443"));
    hash(kind, host.unwrap_or(authority))
}

fn decode(target: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(target).into()
}
