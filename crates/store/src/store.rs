//! The public handle to a store.

use std::fmt;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::lookup::ReadMode;
use crate::{Batch, Durability, Error, Options, Result, Scan, Snapshot, Stats, TryGet};

/// One long merge must not keep the small runs that arrive meanwhile from being merged.
const MERGE_THREADS: usize = 2;

/// An open store. Share it between threads by reference or in an [`Arc`].
///
/// Reads never wait for writes, flushes or compaction. Writes take turns, and other threads can
/// see one as soon as it is in the log, which may be before its sync has ended.
///
/// A write that fails with [`Error::Io`] may still have taken effect, but only as a whole.
pub struct Store {
    engine: Arc<Engine>,
    /// Empty in a store that is read-only or closed.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Store {
    /// Opens the store in `dir` with the default [`Options`], and makes it if it is missing.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(dir)
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        Ok(self.look_up(key.as_ref(), ReadMode::Blocking)?.into_value())
    }

    /// Like [`get`](Self::get), but says [`TryGet::WouldWait`] rather than wait for the disk, so an
    /// event loop can call it and hand only cold lookups to another thread.
    ///
    /// It answers from memtables, filters and the block cache, and on Linux from the page cache.
    ///
    /// ```
    /// # use forestall_store::{Store, TryGet};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let value = match store.try_get("key")? {
    ///     TryGet::Ready(value) => value,
    ///     _ => store.get("key")?, // in a server, on a thread that may block
    /// };
    /// assert_eq!(value, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_get(&self, key: impl AsRef<[u8]>) -> Result<TryGet> {
        self.look_up(key.as_ref(), ReadMode::NonBlocking)
    }

    /// Sets `key` to `value`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(Batch::new().put(key, value))
    }

    /// Removes `key`, if it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(Batch::new().delete(key))
    }

    /// Applies a batch, atomically.
    pub fn write(&self, batch: &Batch) -> Result<()> {
        self.engine.write(batch, self.engine.options.durability)
    }

    /// Applies a batch with another durability than the store's.
    pub fn write_with(&self, batch: &Batch, durability: Durability) -> Result<()> {
        self.engine.write(batch, durability)
    }

    /// Makes every write so far survive a power cut.
    pub fn sync(&self) -> Result<()> {
        self.engine.write(&Batch::new(), Durability::Synced)
    }

    /// The store as it is now, for several reads that have to agree.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.engine.view.load_full())
    }

    /// Every key and value as they are now, in the order of the keys' bytes.
    pub fn scan(&self) -> Scan {
        self.snapshot().scan()
    }

    /// The keys in `range` as they are now, with their values.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Scan {
        self.snapshot().range(range)
    }

    /// The keys that start with `prefix` as they are now, with their values.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Scan {
        self.snapshot().prefix(prefix)
    }

    /// Writes the memtable as a table now, and waits for it. For durability alone,
    /// [`sync`](Self::sync) is cheaper.
    pub fn flush(&self) -> Result<()> {
        self.engine.flush()
    }

    /// Flushes, and merges everything into one run on this thread. That drops every old version
    /// and tombstone, and shows every entry to the [`drop_when`](Options::drop_when) hook. Other
    /// threads can read and write meanwhile.
    pub fn compact(&self) -> Result<()> {
        // A merge may free space, so try it even if the flush failed for lack of space.
        let flushed = self.engine.flush();
        if let Err(error) = &flushed
            && !error.is_full()
        {
            return flushed;
        }
        self.engine.compact().and(flushed)
    }

    /// Waits until no flush or merge is running or due, or returns the error that stops one.
    ///
    /// Closing does not wait for compaction, so a program that opens the store only briefly should
    /// call this now and then.
    pub fn wait_for_compaction(&self) -> Result<()> {
        if self.threads.lock().is_empty() { Ok(()) } else { self.engine.wait_for_compaction() }
    }

    /// Reads every file again, past the cache, and checks checksums, order, indexes and filters.
    /// Returns the first damage found, even to a filter that lookups are doing without.
    pub fn verify(&self) -> Result<()> {
        self.engine.verify()
    }

    /// Sizes and counters. It reads no file.
    pub fn stats(&self) -> Stats {
        Stats { disk_bytes: self.disk_bytes(), ..self.engine.view.load().stats() }
    }

    /// [`Stats::disk_bytes`] alone, which costs one atomic load. It is never less than the sum of
    /// the files' lengths.
    pub fn disk_bytes(&self) -> u64 {
        self.engine.folder.used_bytes()
    }

    /// Moves the cap of [`Options::disk_bytes_max`], for a store that shares its room with other
    /// files. Memtables and tables keep the sizes that the store was opened with.
    pub fn set_disk_bytes_max(&self, disk_bytes_max: u64) {
        self.engine.folder.set_bytes_max(disk_bytes_max);
    }

    /// Syncs, stops background work and unlocks the folder. Dropping the store does the same, but
    /// can only log an error. Snapshots and scans go on working.
    pub fn close(self) -> Result<()> {
        self.shut_down()
    }

    /// Like [`close`](Self::close), but reads go on working. They see the store as it is now, even
    /// after another process has opened the folder and changed it. Later writes fail with
    /// [`Error::ReadOnly`]. No other thread may be writing or compacting.
    pub fn release(&self) -> Result<()> {
        let outcome = self.shut_down();
        self.engine.refuse_writes();
        self.engine.folder.unlock();
        outcome
    }

    pub(crate) fn start(dir: &Path, options: Options) -> Result<Self> {
        let engine = Arc::new(Engine::open(dir, options)?);
        let store = Self { engine, threads: Mutex::default() };
        let Options { read_only, auto_compaction, .. } = store.engine.options;
        if !read_only {
            store.spawn("store-flush", Engine::flush_until_stopped)?;
            for _ in 0..if auto_compaction { MERGE_THREADS } else { 0 } {
                store.spawn("store-merge", Engine::merge_until_stopped)?;
            }
        }
        Ok(store)
    }

    fn spawn(&self, name: &str, work: fn(&Engine)) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || work(&engine));
        let dir = self.engine.folder.dir();
        self.threads.lock().push(thread.map_err(|e| Error::io(dir, "start a thread", e))?);
        Ok(())
    }

    fn look_up(&self, key: &[u8], mode: ReadMode) -> Result<TryGet> {
        let view = self.engine.view.load();
        view.get(key, view.active.sequence(), mode)
    }

    fn shut_down(&self) -> Result<()> {
        let threads = std::mem::take(&mut *self.threads.lock());
        if threads.is_empty() {
            return Ok(());
        }
        let outcome = self.engine.seal_log();
        self.engine.stop();
        // A hook that holds the last handle drops the store on a merge thread. The folder then
        // stays locked until that thread lets go of the engine.
        for thread in threads {
            if thread.thread().id() != thread::current().id() {
                // A panic there has been reported by its own thread.
                let _ = thread.join();
            }
        }
        self.engine.folder.remove_unused();
        outcome
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::error!(%error, "the store's last writes may not be durable");
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("dir", &self.engine.folder.dir()).finish_non_exhaustive()
    }
}
