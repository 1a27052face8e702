//! The write-ahead log: one file for each memtable, which holds the same changes.
//!
//! A log that has failed once is never trusted again. After a failed sync the kernel may have
//! thrown the bytes away while still showing them, so a second sync that succeeds proves nothing.

mod record;
mod replay;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::folder::{File, FileName, Folder};
use crate::stats::{Counter, Counters};
use crate::{Error, Result};

pub(crate) use replay::replay;

/// What [`Durability::Buffered`](crate::Durability::Buffered) may hold back.
const BUFFER_BYTES: usize = 64 << 10;

/// The side of a log that any thread can sync while another appends.
#[derive(Debug)]
pub(crate) struct Log {
    id: u64,
    file: Arc<File>,
    /// Gone once its memtable is in a table. Until then, syncing this log syncs that one first.
    previous: Weak<Log>,
    written: AtomicU64,
    synced: AtomicU64,
    syncing: Mutex<()>,
    failure: OnceLock<Error>,
}

impl Log {
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Makes durable all that the kernel had been given when this was called, here and in earlier
    /// logs. Callers that queue behind one sync are all served by the next.
    pub(crate) fn sync(&self, folder: &Folder, counters: &Counters) -> Result<()> {
        let wanted = self.written.load(Acquire);
        let _sync_guard = self.syncing.lock();
        self.check()?;
        let synced = self.synced.load(Acquire);
        let written = self.written.load(Acquire);
        if let Some(previous) = self.previous.upgrade() {
            self.record_failure(previous.sync(folder, counters))?;
        }
        if synced >= wanted {
            return Ok(());
        }
        if synced == 0 {
            self.record_failure(folder.sync())?;
        }
        counters.add(Counter::LogSyncs, 1);
        self.record_failure(self.file.sync())?;
        self.synced.store(written, Release);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    fn record_failure(&self, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|error| self.failure.get_or_init(|| error).clone())
    }
}

/// The side of a log that appends.
#[derive(Debug)]
pub(crate) struct LogWriter {
    log: Arc<Log>,
    buffer: Vec<u8>,
    /// What the header will say. It is written with the first record, so making a log needs no
    /// free space.
    previous_bytes: u64,
}

impl LogWriter {
    /// Starts a log. The one before it, if any, must have been drained or have failed.
    pub(crate) fn create(folder: &Folder, id: u64, previous: Option<&Arc<Log>>) -> Result<Self> {
        let log = Log {
            id,
            file: folder.create(FileName::Log(id))?,
            previous: previous.map_or_else(Weak::new, Arc::downgrade),
            written: AtomicU64::new(0),
            synced: AtomicU64::new(0),
            syncing: Mutex::new(()),
            failure: OnceLock::new(),
        };
        let previous_bytes = previous.map_or(0, |previous| previous.written.load(Acquire));
        Ok(Self { log: Arc::new(log), buffer: Vec::new(), previous_bytes })
    }

    pub(crate) fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.log.written.load(Acquire) == 0
    }

    /// Adds a record, and unless `may_buffer` hands it to the kernel.
    pub(crate) fn append(&mut self, payload: &[u8], may_buffer: bool) -> Result<()> {
        if self.is_empty() {
            record::put_header(&mut self.buffer, self.log.id, self.previous_bytes);
        }
        let offset = self.log.written.load(Acquire) + self.buffer.len() as u64;
        let follows_sync = self.log.synced.load(Acquire) == offset;
        record::put_record(&mut self.buffer, self.log.id, offset, follows_sync, payload);
        if may_buffer && self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.drain() }
    }

    /// Hands buffered records to the kernel.
    pub(crate) fn drain(&mut self) -> Result<()> {
        self.log.check()?;
        if !self.buffer.is_empty() {
            self.log.record_failure(self.log.file.append(&self.buffer))?;
            self.log.written.fetch_add(self.buffer.len() as u64, Release);
            self.buffer.clear();
            self.buffer.shrink_to(16 * BUFFER_BYTES);
        }
        Ok(())
    }
}
