//! Appends records to the newest segment, and then lists them in the index.
//!
//! The order is what makes a crash harmless: the index never points at bytes that the kernel does
//! not have. After a power cut it may, and then the checksum makes them a miss.

use std::fmt::Display;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use forestall_store::{Batch, Error};
use parking_lot::MutexGuard;

use super::fault::Patience;
use super::index::{Digest, Listing, Row};
use super::object::{Object, Stored};
use super::queue::BATCH_BYTES;
use super::record::{Record, Spot};
use super::segments::BLOCK_BYTES;
use super::state::Witness;
use super::tier::Tier;
use super::writer_state::Log;
use super::{Disk, Fault};
use crate::counts::Count;
use crate::memory::VARIANTS_MAX;
use crate::{Head, Key};

/// The one who holds a tier's log.
#[derive(Debug)]
pub(super) struct Writer<'a> {
    pub(super) disk: &'a Disk,
    pub(super) tier: &'a Tier,
    pub(super) log: MutexGuard<'a, Log>,
    /// The newest purge when the lock was taken. Each head is checked after that.
    pub(super) sequence: u64,
}

impl<'a> Writer<'a> {
    pub(super) fn new(disk: &'a Disk, tier: &'a Tier) -> Writer<'a> {
        let log = tier.log.lock();
        Writer { disk, tier, log, sequence: disk.ledger.newest() }
    }

    /// Appends a record, if there is room for it.
    pub(super) fn append(&mut self, record: &Record<'_>) -> Option<Spot> {
        let (bytes, segment_bytes) = (record.bytes() as u64, self.disk.plan.segment_bytes);
        let end =
            |log: &Log| Some(log.open.as_ref()?.length.load(SeqCst) + log.buffer.len() as u64);
        if self.log.buffer.len() as u64 >= BATCH_BYTES {
            self.flush()?;
        }
        if end(&self.log).is_none_or(|end| end >= segment_bytes) {
            self.begin_segment()?;
        }
        self.log.room = self.log.room.checked_sub(bytes)?;
        let (segment, offset) = (self.log.open.as_ref()?.id, end(&self.log)? as u32);
        record.append_to(&mut self.log.buffer);
        Some(Spot { segment, offset, bytes: bytes as u32 })
    }

    /// Appends an object's head and lists it. With `data`, the record holds the whole body too.
    pub(super) fn append_head(
        &mut self,
        (hash, key, head): (u64, &Key, &Head),
        object: &mut Object,
        data: Option<&[u8]>,
        append: fn(&mut Self, &Record<'_>) -> Option<Spot>,
    ) -> Option<Spot> {
        let description = object.describe(head);
        // A worker may just have applied a purge to it, which the description would count as passed.
        (!head.stamp.is_purged()).then_some(())?;
        let (key, id) = (key.as_bytes(), object.id);
        let record = Record {
            object: id,
            chunk: 0,
            key,
            head: &description,
            data: data.unwrap_or_default(),
        };
        let spot = append(self, &record)?;
        if data.is_some() {
            object.add(0, spot);
        }
        let (mut listings, variant) = (self.listings(hash)?, Digest::of(&head.variant));
        listings.retain(|older| !variant.replaces(older.variant));
        listings.insert(0, Listing { spot, variant });
        listings.truncate(VARIANTS_MAX);
        self.log.changes.insert(hash, listings);
        let open = Arc::clone(self.log.open.as_ref()?);
        open.objects.fetch_add(1, SeqCst);
        Some(spot)
    }

    /// Unlists what a response of `variant` replaces.
    pub(super) fn forget(&mut self, hash: u64, variant: Digest) {
        let Some(mut listings) = self.listings(hash) else { return };
        let count = listings.len();
        listings.retain(|older| !variant.replaces(older.variant));
        if listings.len() < count {
            self.log.changes.insert(hash, listings);
            self.log.has_removals = true;
        }
    }

    /// The listed head of one object.
    pub(super) fn find(&mut self, hash: u64, key: &Key, object: u64) -> Option<Stored> {
        let listings = self.listings(hash)?;
        if !listings.is_empty() {
            self.flush()?;
        }
        let heads =
            listings.iter().map(|listing| self.tier.head(listing.spot, key, Patience::Wait));
        heads.flatten().flatten().find(|stored| stored.object.id == object)
    }

    /// Hands the buffer to the kernel. After a failure, what it held reads as evicted.
    pub(super) fn flush(&mut self) -> Option<()> {
        let Some(open) = self.log.open.clone().filter(|_| !self.log.buffer.is_empty()) else {
            return Some(());
        };
        let (length, bytes) = (open.length.load(SeqCst), self.log.buffer.len() as u64);
        let outcome = open.file.write_all_at(&self.log.buffer, length);
        self.log.buffer.clear();
        if let Err(error) = outcome {
            let _ = open.file.set_len(length);
            self.log.open = None;
            return self.fail(error);
        }
        open.length.store(length + bytes, SeqCst);
        open.needs_sync.store(true, SeqCst);
        if self.log.touched.last().is_none_or(|last| last.id != open.id) {
            self.log.touched.push(open);
        }
        self.count_written(bytes);
        Some(())
    }

    /// Puts every change into the index. If a removal cannot be, the tier is condemned.
    pub(super) fn commit(&mut self) {
        self.flush();
        if self.log.changes.is_empty() && self.log.touched.is_empty() {
            return;
        }
        let has_removals = std::mem::take(&mut self.log.has_removals);
        self.log.progress.removals += u64::from(has_removals);
        self.log.progress.balance = self.log.budget.map(|budget| budget.saved());
        let (batch, removals) = (self.batch(), self.log.progress.removals);
        let outcome = match self.tier.index.store.write(&batch) {
            Err(error) if has_removals || matches!(error, Error::Full { .. }) => {
                self.insist(error, |tier| tier.index.store.write(&batch))
            }
            outcome => outcome,
        };
        match outcome {
            Ok(()) => self.log.touched.clear(),
            Err(error) if has_removals || !matches!(error, Error::Io { .. }) => {
                return self.disk.condemn(self.tier, &error.into());
            }
            Err(error) => return self.fail(error).unwrap_or(()),
        }
        if has_removals && let Err(error) = self.tier.state.witness(Witness::Removals, removals) {
            self.disk.condemn(self.tier, &error.into());
        }
        self.disk.index_needs_sync.store(true, SeqCst);
        self.log.is_failing &= self.disk.queue.is_paused.load(SeqCst);
        self.count_index_writes();
    }

    pub(super) fn count_written(&mut self, bytes: u64) {
        self.disk.counts.add(Count::DiskWrittenBytes, bytes);
        if let Some(budget) = &mut self.log.budget {
            budget.spend(bytes);
        }
    }

    pub(super) fn count_index_writes(&mut self) {
        let written = self.tier.index.store.stats().written_bytes;
        let before = std::mem::replace(&mut self.log.index_written, written);
        self.count_written(written - before);
    }

    /// Drops fills until the next tick.
    pub(super) fn fail<T>(&mut self, why: impl Display) -> Option<T> {
        self.disk.counts.add(Count::DiskErrors, 1);
        self.disk.queue.is_paused.store(true, SeqCst);
        self.log.room = 0;
        if !std::mem::replace(&mut self.log.is_failing, true) {
            let folder = self.disk.folder.path().display();
            tracing::warn!(
                "{folder}: {why}; serving goes on, and writing will when that is mended"
            );
        }
        None
    }

    fn begin_segment(&mut self) -> Option<()> {
        self.flush()?;
        self.log.open = None;
        // For the preamble, and for what the file system rounds up to.
        self.log.room = self.log.room.checked_sub(2 * BLOCK_BYTES)?;
        self.log.progress.last_segment += 1;
        match self.tier.segments.create(self.log.progress.last_segment, self.sequence) {
            Ok(segment) => self.log.open = Some(segment),
            Err(error) => return self.fail(error),
        }
        Some(())
    }

    /// `None` if the index cannot say. Then it cannot be changed either, and is condemned.
    fn listings(&self, hash: u64) -> Option<Vec<Listing>> {
        if let Some(listings) = self.log.changes.get(&hash) {
            return Some(listings.clone());
        }
        let condemn = |fault: &Fault| self.disk.condemn(self.tier, fault);
        self.tier.index.listings(hash, Patience::Wait).inspect_err(condemn).ok()
    }

    fn batch(&mut self) -> Batch {
        let mut batch = Batch::new();
        for (hash, mut listings) in self.log.changes.drain() {
            listings.retain(|listing| self.tier.segments.holding(listing.spot).is_some());
            if listings.is_empty() {
                batch.delete(Row::Object.key(hash));
            } else {
                Row::Object.put(&mut batch, hash, &listings);
            }
        }
        for segment in &self.log.touched {
            Row::Segment.put(
                &mut batch,
                segment.id,
                &(segment.sequence, segment.objects.load(SeqCst)),
            );
        }
        Row::Writer.put(&mut batch, 0, &self.log.progress);
        batch
    }
}
