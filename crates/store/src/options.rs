//! The settings of a store, their defaults and their ranges.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::disk::{Disk, OsDisk};
use crate::{Error, Result, Store};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// How far a write has got when its call returns.
///
/// Whatever the choice, a crash keeps the writes up to some point and none after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// In a buffer of the process. If the process dies, the last 64 KiB of writes may be lost.
    Buffered,
    /// With the kernel. It survives the death of the process, but maybe not a power cut.
    #[default]
    Written,
    /// On the disk, as is every earlier write. Threads that write at once share one sync.
    Synced,
}

/// How to open a store. No setting is stored, so each may differ from one open to the next.
///
/// ```
/// use forestall_store::{Durability, Options};
/// # let dir = tempfile::tempdir()?;
///
/// let store = Options::new().cache_bytes(256 << 20).durability(Durability::Synced).open(&dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) durability: Durability,
    pub(crate) read_only: bool,
    pub(crate) memtable_bytes: u64,
    pub(crate) cache_bytes: u64,
    pub(crate) block_bytes: u64,
    pub(crate) table_bytes: u64,
    pub(crate) filters: bool,
    pub(crate) filter_bits_per_key: u32,
    pub(crate) pin_indexes: bool,
    pub(crate) auto_compaction: bool,
    pub(crate) slack_percent: u32,
    pub(crate) runs_max: usize,
    pub(crate) disk_bytes_max: Option<u64>,
    pub(crate) drop_when: Option<DropHook>,
    pub(crate) disk: Arc<dyn Disk>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            read_only: false,
            memtable_bytes: 16 * MIB,
            cache_bytes: 32 * MIB,
            block_bytes: 2 * KIB,
            table_bytes: 16 * MIB,
            filters: true,
            filter_bits_per_key: 10,
            pin_indexes: false,
            auto_compaction: true,
            slack_percent: 100,
            runs_max: 32,
            disk_bytes_max: None,
            drop_when: None,
            disk: Arc::new(OsDisk),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens the store in `dir`, and recovers it if it was not closed. Unless the open is
    /// read-only, a missing folder or store is made.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Store> {
        Store::start(dir.as_ref(), self.validated()?)
    }

    /// How far each write gets before it returns. The default is [`Durability::Written`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Changes no file, starts no thread and refuses writes. Any number of read-only opens can
    /// share a folder, but none beside a writable one. Off by default.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// How much is gathered in memory before it is written as a table: from 1 KiB to 1 GiB, and
    /// 16 MiB by default. A change counts as its key, its value and 40 bytes. Up to three
    /// memtables exist at once.
    pub fn memtable_bytes(self, memtable_bytes: u64) -> Self {
        Self { memtable_bytes, ..self }
    }

    /// The size of the cache of data and index blocks: up to 1 TiB, and 32 MiB by default.
    pub fn cache_bytes(self, cache_bytes: u64) -> Self {
        Self { cache_bytes, ..self }
    }

    /// The size at which a block ends, and so about what a lookup reads: from 64 bytes to 1 MiB,
    /// and 2 KiB by default.
    pub fn block_bytes(self, block_bytes: u64) -> Self {
        Self { block_bytes, ..self }
    }

    /// The size at which a table ends: from 256 bytes to 64 GiB, and 16 MiB by default. It grows
    /// to a 128th of the store, which keeps the open files to a few hundred.
    pub fn table_bytes(self, table_bytes: u64) -> Self {
        Self { table_bytes, ..self }
    }

    /// Whether Bloom filters are built, loaded and asked. On by default. Turning them off changes
    /// no answer, and shows what they save.
    pub fn filters(self, filters: bool) -> Self {
        Self { filters, ..self }
    }

    /// The memory that new tables' filters take for each key: from 1 to 64 bits, and 10 by
    /// default. At 10 a filter errs for about 1.3% of absent keys, and at 16 for about 0.13%.
    pub fn filter_bits_per_key(self, filter_bits_per_key: u32) -> Self {
        Self { filter_bits_per_key, ..self }
    }

    /// Keeps every table's whole index in memory, outside the cache. Off by default.
    pub fn pin_indexes(self, pin_indexes: bool) -> Self {
        Self { pin_indexes, ..self }
    }

    /// Whether runs are merged in the background. On by default. When it is off, only
    /// [`Store::compact`] merges them, and [`runs_max`](Self::runs_max) does not apply.
    pub fn auto_compaction(self, auto_compaction: bool) -> Self {
        Self { auto_compaction, ..self }
    }

    /// Everything is merged when newer runs add up to this share of the oldest: from 10 to
    /// 10,000 percent, and 100 by default. Less saves space and filter memory; more saves writes.
    pub fn slack_percent(self, slack_percent: u32) -> Self {
        Self { slack_percent, ..self }
    }

    /// Writes wait for compaction when there are this many sorted runs: from 4 to 1,000, and 32
    /// by default. A lookup asks one filter in each run.
    pub fn runs_max(self, runs_max: usize) -> Self {
        Self { runs_max, ..self }
    }

    /// A cap, of at least 1 MiB, that the store's files never exceed together, even in the middle
    /// of a compaction. There is none by default.
    ///
    /// To leave compaction its room, puts fail with [`Error::Full`] past three quarters of the
    /// cap, and deletes past seven eighths. A memtable is kept to a 32nd of the cap, and a table
    /// to a 256th.
    pub fn disk_bytes_max(self, disk_bytes_max: u64) -> Self {
        Self { disk_bytes_max: Some(disk_bytes_max), ..self }
    }

    /// Lets compaction drop dead entries, such as expired ones, without a delete for each.
    ///
    /// `is_dead` gets the key and value of each entry that a merge rewrites. `true` acts as a
    /// delete of that version: no older value returns, and a newer one stays. Until then the entry
    /// can be read. The hook runs on several threads; it may read the store but must not write to
    /// it.
    pub fn drop_when(self, is_dead: impl Fn(&[u8], &[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { drop_when: Some(DropHook(Arc::new(is_dead))), ..self }
    }

    /// Puts the store on another disk than the operating system's.
    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub fn disk(self, disk: impl Disk + 'static) -> Self {
        Self { disk: Arc::new(disk), ..self }
    }

    fn validated(&self) -> Result<Self> {
        let cap = self.disk_bytes_max.unwrap_or(u64::MAX);
        for (name, found, min, max) in [
            ("memtable_bytes", self.memtable_bytes, KIB, GIB),
            ("cache_bytes", self.cache_bytes, 0, 1024 * GIB),
            ("block_bytes", self.block_bytes, 64, MIB),
            ("table_bytes", self.table_bytes, 256, 64 * GIB),
            ("filter_bits_per_key", self.filter_bits_per_key.into(), 1, 64),
            ("slack_percent", self.slack_percent.into(), 10, 10_000),
            ("runs_max", self.runs_max as u64, 4, 1000),
            ("disk_bytes_max", cap, MIB, u64::MAX),
        ] {
            if !(min..=max).contains(&found) {
                return Err(Error::InvalidOption { name, found, min, max });
            }
        }
        Ok(self.clone().memtable_bytes(self.memtable_bytes.min(cap / 32)))
    }

    /// The size at which a table ends, in a store whose tables hold `store_bytes`.
    pub(crate) fn table_limit(&self, store_bytes: u64) -> u64 {
        let under_cap = self.disk_bytes_max.unwrap_or(u64::MAX) / 256;
        self.table_bytes.max(store_bytes / 128).min(under_cap)
    }
}

type IsDead = dyn Fn(&[u8], &[u8]) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct DropHook(pub(crate) Arc<IsDead>);

impl fmt::Debug for DropHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DropHook")
    }
}
