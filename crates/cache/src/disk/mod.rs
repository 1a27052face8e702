//! The disk tier: objects appended to large segment files, and an LSM store that indexes them.
//! `spec/cache.md` has the formats.
//!
//! No worker waits for it. A worker reads only what the page cache has, and hands all else to
//! threads: `fills` writes and evicts, `purger` records purges, and one more syncs each second.
//!
//! Anything here may be lost, at the price of a miss, except the knowledge that something was
//! purged or replaced. If that may have been lost, the whole tier is discarded.

mod budget;
mod chunks;
mod fills;
mod folder;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod index;
mod log;
mod lookup;
mod object;
mod plan;
mod purger;
mod queue;
mod record;
mod renewal;
mod rescue;
mod room;
mod running;
mod segments;
mod spool;
mod standing;
mod state;
#[cfg(test)]
mod tests;
mod tier;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use arc_swap::ArcSwapOption;
use forestall_policy::Time;
use forestall_policy::admission::Admission;
use siphasher::sip::SipHasher13;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

pub(crate) use chunks::{Chunks, Reading};
pub use folder::{Folder, FolderError, IfInUse};
use index::Digest;
pub use lookup::{DiskLookup, WouldBlock};
use plan::Plan;
use purger::Purger;
pub use purger::{NotDurable, PurgeReceipt};
use queue::Queue;
pub(crate) use running::Running;
pub(crate) use spool::Spool;
pub(crate) use standing::Standing;
use tier::Tier;

use crate::Key;
use crate::counts::{Count, Counts};
use crate::entry::Entry;
use crate::memory::Memory;
use crate::purges::Ledger;

const TICK: Duration = Duration::from_secs(1);
const ADMISSION_FILE: &str = "admission";

/// A lookup that would wait behind this many others, or for this long, is a miss.
const READERS_MAX: usize = 1024;
const READ_PATIENCE: Duration = Duration::from_secs(2);

/// Where the disk tier is, and what it may use.
#[derive(Debug)]
pub struct DiskSettings {
    /// Its folder.
    pub folder: Folder,
    /// The cap on everything in the folder.
    pub bytes_max: u64,
    /// The bytes that it may write in a day.
    pub write_budget: Option<u64>,
    /// The clock of that day.
    pub now: Now,
}

/// Tells the time.
pub struct Now(pub Box<dyn Fn() -> Time + Send + Sync>);

#[derive(Debug)]
pub(crate) struct Disk {
    folder: Folder,
    plan: Plan,
    now: Now,
    secret: state::Secret,
    /// `None` from a discard until another could be made.
    tier: ArcSwapOption<Tier>,
    /// The oldest segment, or the next if there is none.
    oldest: AtomicU64,
    last_object: AtomicU64,
    index_needs_sync: AtomicBool,
    queue: Queue,
    purger: Purger,
    spools: spool::Spools,
    /// Where reads wait. A worker's own threads also resolve names, and must not stall with a disk.
    blocking: Handle,
    readers: Arc<Semaphore>,
    memory: Weak<Memory>,
    pub(crate) ledger: Arc<Ledger>,
    admission: Arc<Admission>,
    counts: Arc<Counts>,
}

/// Whether a read may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Patience {
    Wait,
    GiveUp,
}

/// What went wrong. All but the first two cost the whole tier.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the read would wait for the disk")]
    WouldBlock,
    #[error("the cache's copy on disk is damaged")]
    Damaged,
    #[error("its index failed: {}", .0.to_string().split(';').next().unwrap_or_default())]
    Index(#[from] forestall_store::Error),
    #[error("its index holds a row that cannot be read")]
    Unreadable,
    #[error("its index is damaged, and cannot be compacted")]
    Stuck,
    #[error("its index has lost purges or removals")]
    LostChanges,
    #[error("it missed a purge or a write while an edge ran without this folder")]
    MissedPurges,
    #[error("its state file is missing or damaged")]
    State,
    #[error("it has format {0}, which is a later release's")]
    TooNew(u32),
    #[error("the disk is too slow to record purges and removals")]
    Overrun,
    #[error("the disk failed: {0}")]
    Io(#[from] io::Error),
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

    fn sound_tier(&self) -> Option<Arc<Tier>> {
        self.tier.load_full().filter(|tier| tier.condemned.get().is_none())
    }

    fn condemn(&self, tier: &Tier, fault: &Fault) {
        if tier.condemned.set(fault.to_string()).is_ok() {
            self.purger.wake();
        }
    }

    fn next_object(&self) -> u64 {
        self.last_object.fetch_add(1, SeqCst)
    }

    /// Unlists what a response of `variant` replaces. `false` if there is surely nothing, as for
    /// nearly every new key, which costs no write.
    fn forget(&self, hash: u64, variant: Digest) -> bool {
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
    fn heal(&self, key: &Key, variant: Digest, object: Option<u64>) {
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
    fn in_memory(&self, key: &Key, object: u64) -> Vec<Arc<Entry>> {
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

impl fmt::Debug for Now {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Now")
    }
}
