//! The cache's front door: look up, store, freshen, purge.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_policy::Refusal;
use forestall_policy::coding::Coding;
use http::HeaderMap;

use crate::body::Body;
use crate::entry::{Content, Entry, Place};
use crate::memory::{Memory, Slot};
use crate::purges::Ledger;
use crate::sealed::Sealer;
use crate::{Draft, Filler, Found, Head, Key, Purge, Recoder, Scope, Sequence};

/// Stored responses, shared by all workers.
#[derive(Debug)]
pub struct Cache {
    pub(crate) memory: Memory,
    pub(crate) limits: Limits,
    pub(crate) recoder: Recoder,
    pub(crate) sealer: Sealer,
    ledger: Ledger,
}

/// How much the cache holds.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Everything: bodies, heads, keys and bookkeeping.
    pub memory_bytes: u64,
    /// One body that is fetched whole.
    pub object_bytes: u64,
}

/// Why a lookup found nothing.
#[derive(Debug)]
pub enum Miss {
    /// Nothing is stored under the key.
    Unknown,
    /// What was stored has been purged.
    Purged,
    /// Only other variants are stored, and this is the newest.
    Variant(Arc<Head>),
}

/// The cache's gauges and counters.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// What counts against [`Limits::memory_bytes`].
    pub bytes: u64,
    /// Stored responses.
    pub entries: u64,
    /// Heads, bodies and notes that made way for others.
    pub evictions: u64,
    /// Purges that are remembered.
    pub purge_records: u64,
}

impl Cache {
    /// An empty cache.
    pub fn new(limits: Limits, recoder: Recoder) -> Arc<Cache> {
        let memory = Memory::new(limits.memory_bytes);
        Arc::new(Cache {
            memory,
            limits,
            recoder,
            sealer: Sealer::new(limits.memory_bytes),
            ledger: Ledger::new(),
        })
    }

    /// Its limits.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What compresses for it.
    pub fn recoder(&self) -> &Recoder {
        &self.recoder
    }

    /// The newest stored response for `key` whose variant suits `request` (RFC 9111 §4).
    pub fn lookup(&self, key: &Key, request: &HeaderMap) -> Result<Found, Miss> {
        let choose = |slot: &Slot| {
            let mut miss = Miss::Unknown;
            for entry in slot.entries.iter().filter(|entry| entry.key == *key) {
                let head = entry.head.load_full();
                if head.variant.mismatch(request).is_some() {
                    if matches!(miss, Miss::Unknown) {
                        miss = Miss::Variant(head);
                    }
                } else if self.ledger.covers(key, &head) {
                    // Older ones are older still than what the purge was meant to remove.
                    return Err(Miss::Purged);
                } else {
                    return Ok(Found { entry: Arc::clone(entry), head });
                }
            }
            Err(miss)
        };
        self.memory.read(key.hash, choose).unwrap_or(Err(Miss::Unknown))
    }

    /// Whether [`Self::lookup`] could return a response that another request fetched.
    pub fn suits(&self, found: &Found, key: &Key, request: &HeaderMap) -> bool {
        found.entry.key == *key
            && found.head.variant.mismatch(request).is_none()
            && !self.ledger.covers(key, &found.head)
    }

    /// Stores a head, and returns the writer of its body. Others can find it at once.
    pub fn store(
        self: &Arc<Self>,
        key: &Key,
        draft: Draft,
        length: Option<u64>,
    ) -> Result<(Found, Filler), Refusal> {
        if length.is_some_and(|length| length > self.limits.object_bytes) {
            return Err(Refusal::TooLarge);
        }
        if self.memory.is_overcommitted() {
            return Err(Refusal::NoRoom);
        }
        let place = Place::Copy(draft.recodable.unwrap_or(Coding::Identity));
        let head = Arc::new(Head::new(draft));
        let content = Content::Whole(Default::default());
        let entry = Arc::new(Entry::new(key.clone(), Arc::clone(&head), content, length));
        let body = Body::new(length, false, &self.memory.held);
        self.memory.insert(&entry, Some((place, &body)));
        let filler =
            Filler { cache: Arc::clone(self), entry: Arc::clone(&entry), body, is_first: true };
        Ok((Found { entry, head }, filler))
    }

    /// Gives a stored response a new head and keeps its bodies (RFC 9111 §4.3.4).
    pub fn freshen(&self, stale: &Found, draft: Draft) -> Found {
        let fresh = stale.with_private_head(draft);
        // The new head may have lost the tag by which the old one was purged meanwhile.
        if !self.ledger.covers(&stale.entry.key, &stale.head) {
            self.memory.replace_head(&stale.entry, Arc::clone(&fresh.head));
        }
        fresh
    }

    /// Removes one stored response.
    pub fn remove(&self, found: &Found) {
        self.memory.remove(found.entry.id);
    }

    /// Why the last response for `key` was not stored, for clients with or without credentials.
    /// Such requests do not wait for each other. With `counts`, the note is kept for longer.
    pub fn refusal(&self, key: &Key, credentials: bool, counts: bool) -> Option<Refusal> {
        self.memory.read(key.hash, |slot| {
            let note = slot.notes[usize::from(credentials)].as_ref()?;
            if counts {
                note.hits.record();
            }
            Some(note.refusal)
        })?
    }

    /// Sets or clears what [`Self::refusal`] returns.
    pub fn note(&self, key: &Key, credentials: bool, refusal: Option<Refusal>) {
        self.memory.set_note(key.hash, credentials, refusal);
    }

    /// The latest purge. A fetch takes this before it begins, so that later purges cover it.
    pub fn sequence(&self) -> Sequence {
        self.ledger.sequence()
    }

    /// Purges. Once this returns, no lookup finds what it covered.
    pub fn purge(&self, scopes: &[Scope], purge: Purge) {
        self.ledger.record(scopes, purge);
    }

    /// Whether [`Self::sweep`] has work to do, and whether that is urgent.
    pub fn sweep_due(&self) -> Option<bool> {
        self.ledger.sweep_due()
    }

    /// Checks every entry against the purges. That frees the memory of the purged ones, and lets
    /// the others outlive the records. It takes time, so it is not for a worker.
    pub fn sweep(&self) {
        self.ledger.begin_sweep();
        let mut purged = Vec::new();
        self.memory.for_each_entry(|entry| {
            if self.ledger.covers(&entry.key, &entry.head.load()) {
                purged.push(entry.id);
            }
        });
        purged.into_iter().for_each(|id| self.memory.remove(id));
    }

    /// How full it is.
    pub fn usage(&self) -> Usage {
        Usage {
            bytes: self.memory.bytes(),
            entries: self.memory.entries.load(Relaxed),
            evictions: self.memory.evictions.load(Relaxed),
            purge_records: self.ledger.len() as u64,
        }
    }
}
