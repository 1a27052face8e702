//! The state that the workers and the disk tier's threads share.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use forestall_policy::admission::Admission;
use siphasher::sip::SipHasher13;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::fault::Fault;
use super::index::VariantHash;
use super::layout::DiskLayout;
use super::purge_queue::{Purger, TierStatus};
use super::queue::Queue;
use super::state::{Secret, State};
use super::streaming_state::StreamingWrites;
use super::tier::DiskTier;
use super::{DiskSettings, Folder, Now};
use crate::counters::{Counter, Counters};
use crate::entry::Entry;
use crate::file_io::ReadMode;
use crate::memory::Memory;
use crate::purges::PurgeLog;
use crate::{Head, Key};

/// How often the threads do their periodic work.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// A lookup that would wait behind this many others is a miss.
const READERS_MAX: usize = 1024;

#[derive(Debug)]
pub(crate) struct Disk {
    pub(super) folder: Folder,
    pub(super) layout: DiskLayout,
    pub(super) now: Now,
    pub(super) secret: Secret,
    /// `None` until it is opened, and from a discard until another could be made.
    pub(super) tier: ArcSwapOption<DiskTier>,
    /// The oldest segment, or the next if there is none.
    pub(super) oldest: AtomicU64,
    pub(super) last_object: AtomicU64,
    pub(super) index_needs_sync: AtomicBool,
    pub(super) queue: Queue,
    pub(super) purger: Purger,
    pub(super) streaming_writes: StreamingWrites,
    /// Where blocking reads run. A worker's own blocking threads also resolve names, and must not
    /// stall with a disk.
    pub(super) blocking: Handle,
    pub(super) readers: Arc<Semaphore>,
    pub(super) memory: Weak<Memory>,
    pub(crate) purge_log: Arc<PurgeLog>,
    pub(super) admission: Arc<Admission>,
    pub(super) counters: Arc<Counters>,
}

impl Disk {
    /// Its tier is not open yet: see [`super::DiskThreads::start`].
    pub(crate) fn new(
        settings: DiskSettings,
        memory: &Arc<Memory>,
        purge_log: &Arc<PurgeLog>,
        admission: &Arc<Admission>,
        counters: &Arc<Counters>,
        blocking: &Handle,
    ) -> io::Result<Disk> {
        let random = || getrandom::u64().map_err(io::Error::other);
        let tiers = settings.folder.tiers().unwrap_or_default();
        let stored_secret = tiers.first().and_then(|dir| State::peek_secret(dir));
        let memory_bytes = memory.bytes_max;
        Ok(Disk {
            layout: DiskLayout::new(&settings, memory_bytes),
            secret: stored_secret.unwrap_or([random()?, random()?]),
            tier: ArcSwapOption::empty(),
            oldest: 1.into(),
            last_object: random()?.into(),
            index_needs_sync: false.into(),
            queue: Queue::new((memory_bytes / 8).clamp(16 << 20, 128 << 20)),
            purger: Purger::default(),
            streaming_writes: Default::default(),
            blocking: blocking.clone(),
            readers: Arc::new(Semaphore::new(READERS_MAX)),
            memory: Arc::downgrade(memory),
            purge_log: Arc::clone(purge_log),
            admission: Arc::clone(admission),
            counters: Arc::clone(counters),
            folder: settings.folder,
            now: settings.now,
        })
    }

    /// A key's hash in the index and in the admission filters.
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.secret[0], self.secret[1]).hash(key)
    }

    /// How full it is.
    pub(crate) fn usage(&self) -> DiskUsage {
        let mut usage = DiskUsage { bytes_max: self.layout.bytes_max, ..DiskUsage::default() };
        usage.queued_bytes = self.queue.bytes();
        if let Some(tier) = self.active_tier() {
            let index = tier.index.store.stats();
            usage.bytes = tier.segments.bytes() + index.disk_bytes;
            usage.objects = tier.segments.objects();
            usage.index_filter_bytes = index.filter_bytes + index.resident_index_bytes;
            usage.index_cache_bytes = index.cache_bytes + index.memtable_bytes;
            usage.index_tables_skipped = index.tables_skipped;
        }
        usage
    }

    pub(crate) fn queued_bytes(&self) -> u64 {
        self.queue.bytes()
    }

    pub(crate) fn tier_dir(&self) -> Option<std::path::PathBuf> {
        if self.purger.status() != TierStatus::Open {
            return None;
        }
        self.active_tier().map(|tier| tier.dir.clone())
    }

    /// The current tier, unless it is to be discarded.
    pub(super) fn active_tier(&self) -> Option<Arc<DiskTier>> {
        self.tier.load_full().filter(|tier| tier.discard_reason.get().is_none())
    }

    /// Stops all use of `tier`, and has the purger discard it.
    pub(super) fn discard_tier(&self, tier: &DiskTier, fault: &Fault) {
        if tier.discard_reason.set(fault.to_string()).is_ok() {
            self.purger.wake();
        }
    }

    /// Whether a head from `tier` has been purged, by the purges in memory or those in its index.
    pub(super) fn is_purged(
        &self,
        tier: &DiskTier,
        key: &Key,
        head: &Head,
        mode: ReadMode,
    ) -> Result<bool, Fault> {
        let archive = |name| tier.index.purge(name, mode);
        self.purge_log.covers_stored(key, head, self.purger.written(), archive)
    }

    pub(super) fn next_object(&self) -> u64 {
        self.last_object.fetch_add(1, SeqCst)
    }

    /// Queues the removal of what a response of `variant` replaces. `false` if there is surely
    /// nothing to remove. That holds for nearly every new key, and costs no write.
    pub(super) fn remove(&self, hash: u64, variant: VariantHash) -> bool {
        // Check the queue first, since a job leaves it only after the index has its changes.
        let has_jobs = self.queue.has_jobs_for(hash);
        let tier = self.active_tier();
        let lacks = |tier: &DiskTier| {
            tier.index.index_entries(hash, ReadMode::NonBlocking).is_ok_and(|all| all.is_empty())
        };
        let is_unknown = !has_jobs && tier.as_deref().is_none_or(lacks);
        if !is_unknown
            && self.queue.remove(hash, variant).is_err()
            && let Some(tier) = tier
        {
            self.discard_tier(&tier, &Fault::Overrun);
        }
        !is_unknown
    }

    /// Removes a damaged object, so that the next request fetches it again.
    pub(super) fn remove_damaged(&self, key: &Key, variant: VariantHash, object: Option<u64>) {
        if self.counters.add(Counter::DiskDamage, 1).is_power_of_two() {
            let folder = self.folder.path().display();
            let key = key.as_bytes().escape_ascii();
            tracing::warn!("{folder}: the copy of {key} is damaged, and will be fetched again");
        }
        self.remove(self.hash(key.as_bytes()), variant);
        if let Some(object) = object
            && let Some(memory) = self.memory.upgrade()
        {
            for entry in self.in_memory(key, object) {
                memory.remove(entry.id);
            }
        }
    }

    /// The entries in memory that are copies of one object.
    pub(super) fn in_memory(&self, key: &Key, object: u64) -> Vec<Arc<Entry>> {
        let is_copy = |e: &&Arc<Entry>| e.object_id() == Some(object);
        let read = |memory: Arc<Memory>| {
            memory.read(key.hash, |entries| entries.iter().filter(is_copy).cloned().collect())
        };
        self.memory.upgrade().and_then(read).unwrap_or_default()
    }
}

/// The disk tier's gauges.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskUsage {
    /// In segments and the index.
    pub bytes: u64,
    /// The cap.
    pub bytes_max: u64,
    /// The heads in segments, with those that were replaced or purged.
    pub objects: u64,
    /// What waits to be written.
    pub queued_bytes: u64,
    /// The index's memory that grows with its keys.
    pub index_filter_bytes: u64,
    /// The index's memory that does not grow with its keys.
    pub index_cache_bytes: u64,
    /// Tables that lookups did not read, thanks to a filter.
    pub index_tables_skipped: u64,
}
