//! The thread that records purges, and discards a tier that can no longer be trusted.
//!
//! Fills have another thread, so a purge never waits behind them. A purge is confirmed only once
//! the index has it, or once no restart would use the tier that lacks it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

use forestall_store::{Batch, Durability};

use super::index::Row;
use super::purge_queue::{PendingPurges, PurgeProgress, TierStatus};
use super::replacement::Replacement;
use super::shared::TICK;
use super::state::Witness;
use super::tier::DiskTier;
use super::writer::Writer;
use super::{Disk, Fault};
use crate::file_io::ReadMode;
use crate::purge_state::LatestPurges;
use crate::purges::{PurgeHistory, PurgeRecord};

/// If more purges than this are waiting, about 50 MB, the tier is discarded.
const PENDING_MAX: usize = 1 << 20;

impl Disk {
    /// Waits until the purge `sequence` would survive the death of the process, or for as long as
    /// the tier is open.
    pub(crate) async fn purge_written(&self, sequence: u64) {
        let is_done = |it: &PurgeProgress| it.written >= sequence || it.status != TierStatus::Open;
        let _ = self.purger.progress.subscribe().wait_for(is_done).await;
    }

    /// Waits until it would survive a power cut.
    pub(crate) async fn purge_synced(&self, sequence: u64) {
        self.purger.notify(|waiting| waiting.wants_sync = true);
        let _ = self.purger.progress.subscribe().wait_for(|it| it.synced >= sequence).await;
    }

    /// Waits until the tier has been released.
    pub(crate) async fn released(&self) {
        let is_released = |it: &PurgeProgress| it.status == TierStatus::Released;
        let _ = self.purger.progress.subscribe().wait_for(is_released).await;
    }

    /// Carries on from the purges of a tier that has just been opened.
    pub(super) fn resume_purges(&self, history: PurgeHistory) {
        let archived = history.sequence;
        self.purge_log.resume(history);
        // Another process may have used the tier, and its heads carry that one's sequences.
        let waiting = self.purger.resume(archived);
        self.purge_log.record_again(waiting, |records| self.archive_purges(records));
    }

    /// Whether so many purges have waited that later ones were not kept.
    pub(super) fn has_dropped_purges(&self) -> bool {
        self.purger.waiting.lock().records.len() >= PENDING_MAX
    }

    /// Queues purges for the disk. The caller holds the purge log's lock, so they come in order.
    pub(crate) fn archive_purges(&self, records: Vec<PurgeRecord>) {
        let Some(newest) = records.last().map(|record| record.sequence) else { return };
        let is_overrun = self.has_dropped_purges();
        if is_overrun && let Some(tier) = self.active_tier() {
            self.discard_tier(&tier, &Fault::Overrun);
        }
        self.purger.notify(|waiting| {
            if !is_overrun {
                waiting.records.extend(records);
            }
            waiting.newest = newest;
        });
    }

    pub(super) fn record_until_closed(&self) {
        let mut replacement = Replacement::default();
        loop {
            let PendingPurges { records, newest, wants_sync, is_closed, .. } =
                self.purger.take(TICK);
            if (wants_sync || !records.is_empty())
                && let Some(tier) = self.active_tier()
                && let Err(fault) = self.record(&tier, &records, newest, wants_sync)
            {
                self.discard_tier(&tier, &fault);
            }
            let is_safe = replacement.revoke(self);
            self.purger.written.store(newest, SeqCst);
            self.purger.progress.send_modify(|progress| {
                progress.written = newest;
                if is_safe && (wants_sync || self.tier.load().is_none()) {
                    progress.synced = newest;
                }
            });
            replacement.delete_old(self);
            if is_closed {
                return;
            }
            replacement.create_next(self);
        }
    }

    fn record(
        &self,
        tier: &DiskTier,
        records: &[PurgeRecord],
        newest: u64,
        sync: bool,
    ) -> Result<(), Fault> {
        let mut batch = Batch::new();
        let mut latest = HashMap::<u64, LatestPurges>::new();
        for record in records {
            let before = match latest.get(&record.name) {
                Some(purges) => *purges,
                None => tier.index.purge(record.name, ReadMode::Blocking)?,
            };
            latest.insert(record.name, before.after(record.purge, record.sequence));
            if let Some(length) = record.prefix_length {
                Row::PrefixLength.put(&mut batch, length as u64, &());
            }
        }
        for (name, LatestPurges { hard, soft, soft_time }) in latest {
            Row::Purge.put(&mut batch, name, &(hard, soft, soft_time.0));
        }
        if !records.is_empty() {
            let history = self.purge_log.history();
            Row::PurgeLog.put(&mut batch, 0, &(history.run, newest, history.newest_broad));
        }
        let durability = if sync { Durability::Synced } else { Durability::Written };
        let write = |tier: &DiskTier| tier.index.store.write_with(&batch, durability);
        write(tier).or_else(|error| Writer::new(self, tier).retry_index_write(error, write))?;
        self.index_needs_sync.fetch_or(!sync, SeqCst);
        if records.is_empty() {
            return Ok(());
        }
        if !sync {
            tier.state.note_unsynced_purges()?;
        }
        Ok(tier.state.witness(Witness::Purges, newest)?)
    }
}
