//! The thread that records purges, and discards a tier that can no longer be trusted.
//!
//! It is not the thread that writes fills, so a purge never stands in line behind them. A purge is
//! confirmed only once the index has it, or once no start would use the tier that lacks it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use forestall_store::{Batch, Durability};
use tokio::time::timeout;

use super::fault::Patience;
use super::index::Row;
use super::purge_queue::Waiting;
use super::replacement::Renewal;
use super::shared::TICK;
use super::state::Witness;
use super::tier::Tier;
use super::writer::Writer;
use super::{Disk, Fault};
use crate::purge_state::Newest;
use crate::purges::Noted;

/// Past this many waiting, about 50 MB, the tier is given up.
const WAITING_MAX: usize = 1 << 20;
/// How long a write's response waits for its invalidation to reach the kernel.
const WRITE_PATIENCE: Duration = Duration::from_millis(250);
const SYNC_PATIENCE: Duration = Duration::from_secs(20);

/// A purge that is in force, and on its way to the disk.
#[derive(Debug)]
pub struct PurgeReceipt(pub(crate) Option<(Arc<Disk>, u64)>);

/// The disk did not confirm a purge.
#[derive(Debug, thiserror::Error)]
#[error(
    "the purge is in force, but the cache's disk has not recorded it, so a restart could undo it; \
     purge again, or delete the cache folder before the next start"
)]
pub struct NotDurable;

impl PurgeReceipt {
    /// Waits, but not for long, until the purge would survive the death of the process.
    pub async fn written(self) {
        if let Some((disk, sequence)) = self.0 {
            let mut progress = disk.purger.progress.subscribe();
            let _ = timeout(WRITE_PATIENCE, progress.wait_for(|p| p.written >= sequence)).await;
        }
    }

    /// Waits until it would survive a power cut.
    pub async fn synced(self) -> Result<(), NotDurable> {
        let Some((disk, sequence)) = self.0 else { return Ok(()) };
        let mut progress = disk.purger.progress.subscribe();
        disk.purger.call(|waiting| waiting.wants_sync = true);
        let waited = timeout(SYNC_PATIENCE, progress.wait_for(|p| p.synced >= sequence)).await;
        if matches!(waited, Ok(Ok(_))) { Ok(()) } else { Err(NotDurable) }
    }
}

impl Disk {
    /// Hands purges over. The caller holds the ledger's lock, so they come in order.
    pub(crate) fn note_purges(&self, notes: Vec<Noted>) {
        let Some(newest) = notes.last().map(|note| note.sequence) else { return };
        let is_overrun = self.purger.waiting.lock().notes.len() >= WAITING_MAX;
        if is_overrun && let Some(tier) = self.sound_tier() {
            self.condemn(&tier, &Fault::Overrun);
        }
        self.purger.call(|waiting| {
            waiting.notes.extend(notes.into_iter().filter(|_| !is_overrun));
            waiting.newest = newest;
        });
    }

    pub(super) fn record_until_closed(&self) {
        let mut renewal = Renewal::default();
        loop {
            let Waiting { notes, newest, wants_sync, is_closed, .. } = self.purger.take(TICK);
            if let Some(tier) = self.sound_tier().filter(|_| wants_sync || !notes.is_empty())
                && let Err(fault) = self.record(&tier, &notes, newest, wants_sync)
            {
                self.condemn(&tier, &fault);
            }
            let is_safe = renewal.revoke(self);
            self.purger.written.store(newest, SeqCst);
            self.purger.progress.send_modify(|progress| {
                progress.written = newest;
                if is_safe && (wants_sync || self.tier.load().is_none()) {
                    progress.synced = newest;
                }
            });
            renewal.clear_away(self);
            if is_closed {
                return;
            }
            renewal.start_afresh(self);
        }
    }

    fn record(&self, tier: &Tier, notes: &[Noted], newest: u64, sync: bool) -> Result<(), Fault> {
        let (mut batch, mut records) = (Batch::new(), HashMap::<u64, Newest>::new());
        for note in notes {
            let before = match records.get(&note.name) {
                Some(record) => *record,
                None => tier.index.purge(note.name, Patience::Wait)?,
            };
            records.insert(note.name, before.after(note.purge, note.sequence));
            if let Some(length) = note.prefix_length {
                Row::PrefixLength.put(&mut batch, length as u64, &());
            }
        }
        for (name, Newest { hard, soft, soft_time }) in records {
            Row::Purge.put(&mut batch, name, &(hard, soft, soft_time.0));
        }
        if !notes.is_empty() {
            let history = self.ledger.history();
            Row::Ledger.put(&mut batch, 0, &(history.run, newest, history.newest_broad));
        }
        let durability = if sync { Durability::Synced } else { Durability::Written };
        let write = |tier: &Tier| tier.index.store.write_with(&batch, durability);
        write(tier).or_else(|error| Writer::new(self, tier).insist(error, write))?;
        self.index_needs_sync.fetch_or(!sync, SeqCst);
        if notes.is_empty() {
            return Ok(());
        }
        if !sync {
            tier.state.note_unsynced_purges()?;
        }
        Ok(tier.state.witness(Witness::Purges, newest)?)
    }
}
