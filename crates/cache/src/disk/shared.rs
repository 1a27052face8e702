//! The state that the workers and the disk tier's threads share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use forestall_policy::admission::Admission;
use siphasher::sip::SipHasher13;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::fault::{Fault, Patience};
use super::index::Digest;
use super::layout::Plan;
use super::purge_queue::Purger;
use super::queue::Queue;
use super::spool_state::Spools;
use super::state::Secret;
use super::tier::Tier;
use super::{Folder, Now};
use crate::counts::{Count, Counts};
use crate::entry::{Entry, Standing};
use crate::memory::Memory;
use crate::purges::Ledger;
use crate::{Head, Key};

/// How often the threads do their periodic work.
pub(super) const TICK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Disk {
    pub(super) folder: Folder,
    pub(super) plan: Plan,
    pub(super) now: Now,
    pub(super) secret: Secret,
    /// `None` from a discard until another could be made.
    pub(super) tier: ArcSwapOption<Tier>,
    /// The oldest segment, or the next if there is none.
    pub(super) oldest: AtomicU64,
    pub(super) last_object: AtomicU64,
    pub(super) index_needs_sync: AtomicBool,
    pub(super) queue: Queue,
    pub(super) purger: Purger,
    pub(super) spools: Spools,
    /// Where reads wait. A worker's own threads also resolve names, and must not stall with a disk.
    pub(super) blocking: Handle,
    pub(super) readers: Arc<Semaphore>,
    pub(super) memory: Weak<Memory>,
    pub(crate) ledger: Arc<Ledger>,
    pub(super) admission: Arc<Admission>,
    pub(super) counts: Arc<Counts>,
}

impl Disk {
    /// What the index and admission know a key by.
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.secret[0], self.secret[1]).hash(key)
    }

    /// How full it is.
    pub(crate) fn usage(&self) -> DiskUsage {
        let mut usage = DiskUsage { bytes_max: self.plan.bytes_max, ..DiskUsage::default() };
        usage.queued_bytes = self.queue.bytes();
        if let Some(tier) = self.sound_tier() {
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
        self.sound_tier().map(|tier| tier.dir.clone())
    }

    pub(super) fn sound_tier(&self) -> Option<Arc<Tier>> {
        self.tier.load_full().filter(|tier| tier.condemned.get().is_none())
    }

    pub(super) fn condemn(&self, tier: &Tier, fault: &Fault) {
        if tier.condemned.set(fault.to_string()).is_ok() {
            self.purger.wake();
        }
    }

    /// Whether a head from `tier` has been purged, by the purges in memory or those in its index.
    pub(super) fn is_purged(
        &self,
        tier: &Tier,
        key: &Key,
        head: &Head,
        patience: Patience,
    ) -> Result<bool, Fault> {
        let archive = |name| tier.index.purge(name, patience);
        self.ledger.covers_stored(key, head, self.purger.written(), archive)
    }

    pub(super) fn next_object(&self) -> u64 {
        self.last_object.fetch_add(1, SeqCst)
    }

    /// Unlists what a response of `variant` replaces. `false` if there is surely nothing, as for
    /// nearly every new key, which costs no write.
    pub(super) fn forget(&self, hash: u64, variant: Digest) -> bool {
        // In this order, since a job leaves the queue only after the index has its work.
        let (has_jobs, tier) = (self.queue.has_jobs_for(hash), self.sound_tier());
        let lacks = |tier: &Tier| {
            tier.index.listings(hash, Patience::GiveUp).is_ok_and(|all| all.is_empty())
        };
        let is_unknown = !has_jobs && tier.as_deref().is_none_or(lacks);
        if !is_unknown
            && self.queue.forget(hash, variant).is_err()
            && let Some(tier) = tier
        {
            self.condemn(&tier, &Fault::Overrun);
        }
        !is_unknown
    }

    /// Forgets a damaged object, so that the next request fetches it again.
    pub(super) fn heal(&self, key: &Key, variant: Digest, object: Option<u64>) {
        if self.counts.add(Count::DiskDamage, 1).is_power_of_two() {
            let (folder, key) = (self.folder.path().display(), key.as_bytes().escape_ascii());
            tracing::warn!("{folder}: the copy of {key} is damaged, and will be fetched again");
        }
        self.forget(self.hash(key.as_bytes()), variant);
        if let (Some(memory), Some(object)) = (self.memory.upgrade(), object) {
            self.in_memory(key, object).iter().for_each(|entry| memory.remove(entry.id));
        }
    }

    /// The entries in memory that stand for one object.
    pub(super) fn in_memory(&self, key: &Key, object: u64) -> Vec<Arc<Entry>> {
        let is_it =
            |e: &&Arc<Entry>| e.standing.as_ref().and_then(Standing::object_id) == Some(object);
        let read = |memory: Arc<Memory>| {
            memory.read(key.hash, |slot| slot.entries.iter().filter(is_it).cloned().collect())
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
    /// And its memory that does not.
    pub index_cache_bytes: u64,
    /// Tables that lookups did not read, thanks to a filter.
    pub index_tables_skipped: u64,
}
