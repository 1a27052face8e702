//! The cache's front door: look up, store, freshen, purge.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_http1::Headers;
use forestall_policy::admission::{self, Admission};
use forestall_policy::{Comparison, NoCacheReason};
use parking_lot::Mutex;

use crate::counts::Counts;
use crate::disk::{Disk, Running};
use crate::entry::Entry;
use crate::memfd_pool::Sealer;
use crate::memory::{Memory, NoteKind, NoteValue, Slot};
use crate::purges::{History, Ledger};
use crate::{
    CachedResponse, DiskSettings, DiskUsage, Head, Key, NewHead, Purge, PurgeReceipt, Recoder,
    Scope, Sequence,
};

/// Stored responses, shared by all workers.
#[derive(Debug)]
pub struct Cache {
    pub(crate) memory: Arc<Memory>,
    pub(crate) disk: Option<Arc<Disk>>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) counts: Arc<Counts>,
    pub(crate) limits: Limits,
    pub(crate) recoder: Recoder,
    pub(crate) sealer: Sealer,
    ledger: Arc<Ledger>,
    running: Mutex<Option<Running>>,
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
    /// The admission filters' state.
    pub admission: admission::Stats,
    /// The memory that they take.
    pub admission_bytes: u64,
    /// All zeros if there is no disk tier.
    pub disk: DiskUsage,
}

impl Cache {
    /// An empty cache, in memory alone.
    pub fn new(limits: Limits, recoder: Recoder) -> Arc<Cache> {
        Arc::new(Cache::without_disk(limits, recoder, 0))
    }

    /// A cache that has whatever `disk` holds. Damage there is no error.
    pub fn with_disk(
        limits: Limits,
        recoder: Recoder,
        disk: DiskSettings,
    ) -> io::Result<Arc<Cache>> {
        let mut cache = Cache::without_disk(limits, recoder, disk.bytes_max);
        let running = Running::start(
            disk,
            &cache.memory,
            &cache.admission,
            &cache.counts,
            &cache.recoder.runtime,
        )?;
        cache.ledger = Arc::clone(&running.disk().ledger);
        cache.disk = Some(Arc::clone(running.disk()));
        cache.running = Mutex::new(Some(running));
        Ok(Arc::new(cache))
    }

    fn without_disk(limits: Limits, recoder: Recoder, disk_bytes: u64) -> Cache {
        Cache {
            memory: Arc::new(Memory::new(limits.memory_bytes)),
            disk: None,
            admission: Arc::new(Admission::new(limits.memory_bytes, disk_bytes)),
            counts: Arc::default(),
            limits,
            recoder,
            sealer: Sealer::new(limits.memory_bytes),
            ledger: Arc::new(Ledger::resume(History::default())),
            running: Mutex::default(),
        }
    }

    /// Writes what is waiting for the disk, and lets go of its folder.
    pub fn close(&self) {
        self.running.lock().take();
    }

    /// The folder that holds the disk tier's files, and goes when the tier is given up.
    pub fn tier_dir(&self) -> Option<std::path::PathBuf> {
        self.disk.as_ref()?.tier_dir()
    }

    /// Its limits.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Whether slow readers of evicted bodies hold so much that no more may be stored. What waits
    /// for the disk has a bound of its own, so a slow disk does not stop memory from filling.
    pub(crate) fn is_overcommitted(&self) -> bool {
        let (held, bytes_max) = (self.memory.held.load(Relaxed), self.limits.memory_bytes);
        let excess = held.saturating_sub(bytes_max.saturating_add(bytes_max / 4));
        excess > 0 && excess > self.disk.as_ref().map_or(0, |disk| disk.queued_bytes())
    }

    /// What compresses for it.
    pub fn recoder(&self) -> &Recoder {
        &self.recoder
    }

    /// The newest response in memory for `key` whose variant suits `request` (RFC 9111 §4).
    pub fn lookup(&self, key: &Key, request: &Headers) -> Result<CachedResponse, Miss> {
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
                    return Ok(CachedResponse::in_memory(Arc::clone(entry), head));
                }
            }
            Err(miss)
        };
        self.memory.read(key.hash, choose).unwrap_or(Err(Miss::Unknown))
    }

    /// Whether [`Self::lookup`] could return a response that another request fetched.
    pub fn is_usable_for(&self, found: &CachedResponse, key: &Key, request: &Headers) -> bool {
        found.entry.key == *key
            && found.head.variant.mismatch(request).is_none()
            && !self.ledger.covers(key, &found.head)
    }

    /// Gives a stored response a new head and keeps its bodies (RFC 9111 §4.3.4).
    pub fn freshen(&self, stale: &CachedResponse, draft: NewHead) -> CachedResponse {
        let fresh = stale.with_private_head(draft);
        // The new head may have lost the tag by which the old one was purged meanwhile.
        if !self.ledger.covers(&stale.entry.key, &stale.head) {
            self.replace_head(stale, Arc::clone(&fresh.head));
            stale.earn();
        }
        fresh
    }

    fn replace_head(&self, old: &CachedResponse, head: Arc<Head>) {
        self.memory.replace_head(&old.entry, head);
        if let Some(disk) = &self.disk {
            disk.replace_head(&old.entry, &old.head);
        }
    }

    /// Removes one stored response, from both tiers.
    pub fn remove(&self, found: &CachedResponse) {
        self.discard(&found.entry);
    }

    pub(crate) fn discard(&self, entry: &Entry) {
        self.memory.remove(entry.id);
        if entry.standing.is_some() {
            self.supersede(entry);
        }
    }

    /// Removes from both tiers the older responses that `entry` replaces.
    pub(crate) fn supersede(&self, entry: &Entry) {
        self.memory.supersede(entry);
        if self.disk.as_ref().is_some_and(|disk| disk.supersede(entry)) {
            // One may have been copied from the disk meanwhile.
            self.memory.supersede(entry);
        }
    }

    /// Why the last response for `key` was not stored, for clients with or without credentials.
    /// Such requests do not wait for each other. With `counts`, the note is kept for longer.
    pub fn hit_for_miss(
        &self,
        key: &Key,
        credentials: bool,
        counts: bool,
    ) -> Option<NoCacheReason> {
        match self.memory.note(key.hash, NoteKind::refusal(credentials), counts)? {
            NoteValue::NoCacheReason(refusal) => Some(refusal),
            NoteValue::Comparison(_) => None,
        }
    }

    /// Sets or clears what [`Self::hit_for_miss`] returns.
    pub fn set_hit_for_miss(&self, key: &Key, credentials: bool, refusal: Option<NoCacheReason>) {
        let (kind, value) = (NoteKind::refusal(credentials), refusal.map(NoteValue::NoCacheReason));
        // Most calls change nothing, and need no lock.
        if self.memory.note(key.hash, kind, false) != value {
            self.memory.update_note(key.hash, kind, |_| value);
        }
    }

    /// What is known of whether `key` gives clients with credentials what it gives anonymous ones.
    pub fn comparison(&self, key: &Key) -> Option<Comparison> {
        self.memory.note(key.hash, NoteKind::Comparison, true).and_then(NoteValue::comparison)
    }

    /// Changes what [`Self::comparison`] returns.
    pub fn update_comparison(
        &self,
        key: &Key,
        change: impl FnOnce(Option<Comparison>) -> Option<Comparison>,
    ) {
        self.memory.update_note(key.hash, NoteKind::Comparison, |before| {
            change(before.and_then(NoteValue::comparison)).map(NoteValue::Comparison)
        });
    }

    /// Keeps a stored response from clients with credentials, in both tiers.
    pub fn keep_for_anonymous(&self, found: &CachedResponse) {
        let head = Arc::new(found.head.without_credentialed_use());
        // The copy does not know that the old head was purged, so that is checked after copying.
        if !self.ledger.covers(&found.entry.key, &found.head) {
            self.replace_head(found, head);
        }
    }

    /// The latest purge. A fetch takes this before it begins, so that later purges cover it.
    pub fn sequence(&self) -> Sequence {
        self.ledger.sequence()
    }

    /// Purges. Once this returns, no lookup finds what it covered.
    pub fn purge(&self, scopes: &[Scope], purge: Purge) -> PurgeReceipt {
        let archive = |notes| self.disk.as_ref().map_or((), |disk| disk.note_purges(notes));
        let sequence = self.ledger.record(scopes, purge, archive);
        PurgeReceipt(self.disk.clone().map(|disk| (disk, sequence)))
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
            admission: self.admission.stats(),
            admission_bytes: self.admission.size_bytes(),
            disk: self.disk.as_ref().map(|disk| disk.usage()).unwrap_or_default(),
        }
    }

    /// The name, description and total of each thing that admission and the disk tier count.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        self.counts.all()
    }
}
