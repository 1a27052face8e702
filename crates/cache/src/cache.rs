//! The cache's main operations: look up, freshen, remove and purge.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forestall_http1::Headers;
use forestall_policy::admission::{self, Admission, Sizing};
use forestall_policy::{ComparisonResult, NoCacheReason};
use parking_lot::Mutex;

use crate::buffers::Budget;
use crate::counters::Counters;
use crate::disk::{Disk, DiskThreads};
use crate::entry::Entry;
use crate::marker::{MarkerKind, MarkerValue};
use crate::memfd_pool::MemfdPool;
use crate::memory::Memory;
use crate::purges::PurgeLog;
use crate::{
    CachedResponse, Coalescer, DiskSettings, DiskUsage, FolderError, Head, Key, NewHead, Purge,
    PurgePeer, PurgeReceipt, Scope, Sequence, Transcoder,
};

/// Stored responses, shared by all workers.
#[derive(Debug)]
pub struct Cache {
    pub(crate) memory: Arc<Memory>,
    pub(crate) disk: Option<Arc<Disk>>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) limits: Limits,
    pub(crate) transcoder: Transcoder,
    pub(crate) memfd_pool: MemfdPool,
    /// The checks under way that a body can be decoded.
    pub(crate) decoding_checks: Coalescer<()>,
    budget: Arc<Budget>,
    pub(crate) purge_log: Arc<PurgeLog>,
    purge_peer: Mutex<Option<Arc<dyn PurgePeer>>>,
    disk_threads: Mutex<Option<DiskThreads>>,
}

/// How much the cache holds.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Everything: bodies, heads, keys and bookkeeping.
    pub memory_bytes: u64,
    /// The largest whole body that is kept in memory. A larger one can only go to disk.
    pub object_bytes: u64,
}

/// Why a lookup found nothing.
#[derive(Debug)]
pub enum Miss {
    /// Nothing is stored under the key.
    NotFound,
    /// What was stored has been purged.
    Purged,
    /// Only other variants are stored, and this is the newest.
    OtherVariant(Arc<Head>),
}

/// The cache's gauges and counters.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// What counts against [`Limits::memory_bytes`].
    pub bytes: u64,
    /// Stored responses.
    pub entries: u64,
    /// Responses, bodies and markers that were evicted.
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
    /// An empty cache with no disk tier.
    pub fn new(limits: Limits, transcoder: Transcoder) -> Arc<Cache> {
        Arc::new(Cache::without_disk(limits, transcoder, None))
    }

    /// A cache with a disk tier, which keeps what its folder holds. Damage there is not an error.
    pub fn with_disk(
        limits: Limits,
        transcoder: Transcoder,
        disk: DiskSettings,
    ) -> Result<Arc<Cache>, FolderError> {
        let cache = Cache::with_unopened_disk(limits, transcoder, disk)?;
        cache.open_disk(Duration::ZERO)?;
        Ok(cache)
    }

    /// The same, for a folder that another process still has. See [`Self::open_disk`].
    pub fn with_unopened_disk(
        limits: Limits,
        transcoder: Transcoder,
        settings: DiskSettings,
    ) -> Result<Arc<Cache>, FolderError> {
        let mut cache = Cache::without_disk(limits, transcoder, Some(&settings));
        let path = settings.folder.path().to_owned();
        let Cache { memory, purge_log, admission, counters, transcoder, .. } = &cache;
        let disk = Disk::new(settings, memory, purge_log, admission, counters, &transcoder.runtime);
        cache.disk = Some(Arc::new(disk.map_err(|error| FolderError::Unusable { path, error })?));
        Ok(Arc::new(cache))
    }

    fn without_disk(limits: Limits, transcoder: Transcoder, disk: Option<&DiskSettings>) -> Cache {
        let disk_bytes = disk.map_or(0, |disk| disk.bytes_max);
        let cache_dir = disk.map(|disk| disk.folder.path().to_owned());
        let spool_dirs = cache_dir.into_iter().chain([std::env::temp_dir()]).collect();
        let budget = Budget::new(limits.memory_bytes, spool_dirs, transcoder.runtime.clone());
        let admission = Arc::new(Admission::new(Sizing::new(limits.memory_bytes, disk_bytes)));
        let account = budget.new_account(None);
        Cache {
            memory: Arc::new(Memory::new(limits.memory_bytes, account, Arc::clone(&admission))),
            budget,
            disk: None,
            admission,
            counters: Arc::default(),
            limits,
            transcoder,
            memfd_pool: MemfdPool::new(limits.memory_bytes),
            decoding_checks: Coalescer::default(),
            purge_log: Arc::default(),
            purge_peer: Mutex::default(),
            disk_threads: Mutex::default(),
        }
    }

    /// Opens the disk tier, unless it is open. Waits up to `timeout` for the folder's lock.
    pub fn open_disk(&self, timeout: Duration) -> Result<(), FolderError> {
        let mut threads = self.disk_threads.lock();
        if let Some(disk) = &self.disk
            && threads.is_none()
        {
            *threads = Some(DiskThreads::start(disk, timeout)?);
        }
        Ok(())
    }

    /// Finishes the queued disk writes, and unlocks the folder for another process. What the tier
    /// holds now can still be read, and [`Self::open_disk`] takes it back.
    pub fn release_disk(&self) {
        self.disk_threads.lock().take();
    }

    /// Releases the disk tier, and closes its files.
    pub fn close(&self) {
        self.release_disk();
        if let Some(disk) = &self.disk {
            disk.close_tier();
        }
    }

    /// Closes and empties the cache of a process that will hear of no more purges. It never reuses
    /// an origin's response again. The bodies that are being read stay whole.
    pub fn retire(&self) {
        self.close();
        self.purge_here(&[Scope::All], Purge::Hard);
        self.purge_log.freeze_fetch_sequence();
        self.purge_here(&[Scope::Prefix { authority: None, target: "/".into() }], Purge::Hard);
    }

    /// The folder that holds the disk tier's files. It is deleted when the tier is discarded.
    pub fn tier_dir(&self) -> Option<PathBuf> {
        self.disk.as_ref()?.tier_dir()
    }

    /// Whether it has a disk tier.
    pub fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Its limits.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What buffers and connections take beside it.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Evicts what no longer fits beside the buffers and connections. Call it from time to time.
    pub fn shrink_to_budget(&self) {
        self.memory.shrink_to_budget();
    }

    /// The transcoder that compresses its bodies.
    pub fn transcoder(&self) -> &Transcoder {
        &self.transcoder
    }

    /// The newest response in memory that matches `key` and `request_headers` (RFC 9111 §4).
    pub fn lookup(&self, key: &Key, request_headers: &Headers) -> Result<CachedResponse, Miss> {
        let choose = |entries: &[Arc<Entry>]| {
            let mut miss = Miss::NotFound;
            for entry in entries.iter().filter(|entry| entry.key == *key) {
                let head = entry.head.load_full();
                if head.variant().mismatch(request_headers).is_some() {
                    if matches!(miss, Miss::NotFound) {
                        miss = Miss::OtherVariant(head);
                    }
                } else if self.purge_log.has_purged(key, &head) {
                    // The entries after this one are older, so they must not be served either.
                    return Err(Miss::Purged);
                } else {
                    return Ok(CachedResponse::in_memory(Arc::clone(entry), head));
                }
            }
            Err(miss)
        };
        self.memory.read(key.hash, choose).unwrap_or(Err(Miss::NotFound))
    }

    /// Whether `cached` matches this key and variant, and has not been purged.
    pub fn is_usable_for(
        &self,
        cached: &CachedResponse,
        key: &Key,
        request_headers: &Headers,
    ) -> bool {
        cached.entry.key == *key
            && cached.head.variant().mismatch(request_headers).is_none()
            && !self.purge_log.has_purged(key, &cached.head)
    }

    /// Gives a stored response a new head and keeps its bodies (RFC 9111 §4.3.4).
    pub fn freshen(&self, stale: &CachedResponse, new_head: NewHead) -> CachedResponse {
        let fresh = stale.with_private_head(new_head);
        // The new head may have lost the tag by which the old one was purged meanwhile.
        if !self.purge_log.has_purged(&stale.entry.key, &stale.head) {
            self.replace_head(stale, Arc::clone(&fresh.head));
            self.record_hit_for_admission(stale);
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
    pub fn remove(&self, cached: &CachedResponse) {
        self.discard(&cached.entry);
    }

    pub(crate) fn discard(&self, entry: &Entry) {
        self.memory.remove(entry.id);
        if let Some(disk) = &self.disk
            && entry.disk_state.is_some()
        {
            disk.cancel_streaming_write(entry);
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

    /// The hit-for-miss marker of `key`: why its last response was not stored. Requests for such a
    /// key are not coalesced, unless it was a 5xx or a 429.
    /// Clients with and without credentials have separate markers. With
    /// `record_hit`, this use delays the marker's eviction.
    pub fn hit_for_miss(
        &self,
        key: &Key,
        is_credentialed: bool,
        record_hit: bool,
    ) -> Option<NoCacheReason> {
        match self.memory.marker(key.hash, MarkerKind::hit_for_miss(is_credentialed), record_hit)? {
            MarkerValue::HitForMiss(reason) => Some(reason),
            MarkerValue::Comparison(_) => None,
        }
    }

    /// Sets or clears what [`Self::hit_for_miss`] returns.
    pub fn set_hit_for_miss(
        &self,
        key: &Key,
        is_credentialed: bool,
        reason: Option<NoCacheReason>,
    ) {
        let kind = MarkerKind::hit_for_miss(is_credentialed);
        let value = reason.map(MarkerValue::HitForMiss);
        // Most calls change nothing, and need no lock.
        if self.memory.marker(key.hash, kind, false) != value {
            self.memory.update_marker(key.hash, kind, |_| value);
        }
    }

    /// The result of comparing this key's credentialed and anonymous responses.
    pub fn comparison(&self, key: &Key) -> Option<ComparisonResult> {
        self.memory.marker(key.hash, MarkerKind::Comparison, true).and_then(MarkerValue::comparison)
    }

    /// Changes what [`Self::comparison`] returns.
    pub fn update_comparison(
        &self,
        key: &Key,
        change: impl FnOnce(Option<ComparisonResult>) -> Option<ComparisonResult>,
    ) {
        self.memory.update_marker(key.hash, MarkerKind::Comparison, |before| {
            change(before.and_then(MarkerValue::comparison)).map(MarkerValue::Comparison)
        });
    }

    /// Stops a stored response from being served to clients with credentials, in both tiers.
    pub fn keep_for_anonymous(&self, cached: &CachedResponse) {
        let head = Arc::new(cached.head.without_credentialed_use());
        // The copy does not know that the old head was purged, so that is checked after copying.
        if !self.purge_log.has_purged(&cached.entry.key, &cached.head) {
            self.replace_head(cached, head);
        }
    }

    /// The latest purge. A fetch records this first, so that a purge during the fetch also
    /// invalidates its response.
    pub fn latest_purge_sequence(&self) -> Sequence {
        self.purge_log.sequence()
    }

    /// Purges, and sends the purge to the [peer](Self::set_purge_peer). Once this returns, no lookup
    /// in this process finds what it covered.
    pub fn purge(&self, scopes: &[Scope], purge: Purge) -> PurgeReceipt {
        self.purge_by_name(scopes, scopes, purge)
    }

    /// The same for `names` that this process's routes key as `scopes`. The peer gets the names,
    /// since its routes may key them in another way.
    pub fn purge_by_name(&self, names: &[Scope], scopes: &[Scope], purge: Purge) -> PurgeReceipt {
        // In this order, a purge that misses a new peer comes before whatever is exported to it.
        let receipt = self.purge_here(scopes, purge);
        let peer = self.purge_peer.lock().clone();
        match peer {
            Some(peer) => receipt.sent_to(peer, names, purge),
            None => receipt,
        }
    }

    /// Purges only here: for a purge that the peer has sent or gets from elsewhere.
    pub fn purge_here(&self, scopes: &[Scope], purge: Purge) -> PurgeReceipt {
        let archive = |records| {
            if let Some(disk) = &self.disk {
                disk.archive_purges(records);
            }
        };
        let sequence = self.purge_log.record(scopes, purge, archive);
        PurgeReceipt::new(self.disk.clone(), sequence)
    }

    /// Names the other process that serves the same clients during a takeover.
    pub fn set_purge_peer(&self, peer: Option<Arc<dyn PurgePeer>>) {
        *self.purge_peer.lock() = peer;
    }

    /// Whether [`Self::sweep`] has work to do, and whether that is urgent.
    pub fn sweep_due(&self) -> Option<bool> {
        self.purge_log.sweep_due()
    }

    /// Checks every entry against the purges. That frees the memory of the purged ones, and keeps
    /// the others valid after old purges are forgotten. It is slow, so do not call it on a worker.
    pub fn sweep(&self) {
        self.purge_log.begin_sweep();
        let mut purged = Vec::new();
        self.memory.for_each_key(|entries| {
            for entry in entries {
                if self.purge_log.has_purged(&entry.key, &entry.head.load()) {
                    purged.push(entry.id);
                }
            }
        });
        for id in purged {
            self.memory.remove(id);
        }
    }

    /// How full it is.
    pub fn usage(&self) -> Usage {
        Usage {
            bytes: self.memory.bytes(),
            entries: self.memory.entries.load(Relaxed),
            evictions: self.memory.evictions.load(Relaxed),
            purge_records: self.purge_log.len() as u64,
            admission: self.admission.stats(),
            admission_bytes: self.admission.size_bytes(),
            disk: self.disk.as_ref().map(|disk| disk.usage()).unwrap_or_default(),
        }
    }

    /// The name, description and total of each thing that admission and the disk tier count.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        self.counters.all()
    }
}
