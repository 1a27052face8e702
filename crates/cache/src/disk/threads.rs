//! Opens the tier and starts its threads, syncs it each second, and releases it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use forestall_policy::Time;

use super::purge_queue::TierStatus;
use super::shared::TICK;
use super::tier::{ADMISSION_FILE, DiskTier};
use super::{Disk, FolderError};
use crate::counters::Counter;
use crate::purges::PurgeHistory;
use crate::{Purge, Scope};

/// The tier's threads. Dropping it writes what is waiting, syncs, and unlocks the folder. The tier
/// can still be read then, as it was at that moment.
#[derive(Debug)]
pub(crate) struct DiskThreads {
    disk: Arc<Disk>,
    stop_syncing: Option<mpsc::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl DiskThreads {
    /// Locks the folder, and opens the tier that it has or makes one. Damage is not an error.
    pub(crate) fn start(disk: &Arc<Disk>, lock_timeout: Duration) -> Result<Self, FolderError> {
        disk.folder.acquire(lock_timeout)?;
        let (tier, history) = disk.reopen().unzip();
        disk.resume_purges(history.unwrap_or_else(|| PurgeHistory::default().next_run()));
        disk.queue.set_closed(false);
        match tier {
            Some(tier) => {
                if disk.purger.status() == TierStatus::NotOpened {
                    disk.restore(&tier);
                }
                disk.activate(tier);
            }
            None => {
                disk.tier.store(None);
                // If this fails the purger tries again, and says why.
                drop(disk.create_tier(Default::default()));
            }
        }
        disk.purger.open();
        DiskThreads::spawn_all(disk).map_err(FolderError::Threads)
    }

    fn spawn_all(disk: &Arc<Disk>) -> io::Result<DiskThreads> {
        let (stop_syncing, stopped) = mpsc::channel();
        let stop_syncing = Some(stop_syncing);
        let mut this = DiskThreads { disk: Arc::clone(disk), stop_syncing, threads: Vec::new() };
        this.spawn("disk-fills", Disk::write_until_closed)?;
        this.spawn("disk-purges", Disk::record_until_closed)?;
        this.spawn("disk-sync", move |disk| {
            while stopped.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                disk.sync();
            }
            disk.sync();
        })?;
        Ok(this)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Disk) + Send + 'static) -> io::Result<()> {
        let disk = Arc::clone(&self.disk);
        self.threads.push(thread::Builder::new().name(name.to_owned()).spawn(move || work(&disk))?);
        Ok(())
    }
}

impl Drop for DiskThreads {
    fn drop(&mut self) {
        let mut threads = self.threads.drain(..);
        // A panic has been printed already.
        let mut join_next = || threads.next().map(JoinHandle::join);
        self.disk.queue.set_closed(true);
        join_next();
        self.disk.purger.close();
        join_next();
        self.stop_syncing = None;
        join_next();
        self.disk.queue.is_paused.store(true, SeqCst);
        let mut is_synced = false;
        if let Some(tier) = self.disk.tier.load_full()
            && tier.index.store.release().is_ok()
            && tier.discard_reason.get().is_none()
        {
            is_synced = true;
            // If this fails, the price is revalidations.
            let _ = tier.state.note_clean_stop();
        }
        self.disk.purger.release(is_synced);
        self.disk.folder.unlock();
    }
}

impl Disk {
    /// Stops reading a tier that has been released, and closes its files.
    pub(crate) fn close_tier(&self) {
        if let Some(tier) = self.tier.swap(None) {
            tier.close();
        }
    }

    /// Takes up what the last process to use `tier` knew.
    fn restore(&self, tier: &DiskTier) {
        let saved = fs::read(tier.dir.join(ADMISSION_FILE));
        if saved.is_ok_and(|bytes| !self.admission.restore(&bytes)) {
            self.counters.add(Counter::DiskDamage, 1);
            tracing::warn!("the admission filters on disk are damaged, and start empty");
        }
        if tier.state.may_have_lost_purges() {
            tracing::warn!(
                "the system went down while the edge ran, and the last writes' purges may be lost; \
                 each response on disk is revalidated before its next use"
            );
            // Time 0 is so long ago that every stale window has passed.
            let purge = Purge::Soft(Time(0));
            self.purge_log.record(&[Scope::All], purge, |records| self.archive_purges(records));
        }
    }

    /// Limits what a power cut can lose. If a sync fails, checksums catch whatever is lost.
    fn sync(&self) {
        let Some(tier) = self.active_tier() else { return };
        for segment in tier.segments.all().values() {
            if segment.needs_sync.swap(false, SeqCst) && segment.file.sync_data().is_err() {
                self.counters.add(Counter::DiskErrors, 1);
            }
        }
        if self.index_needs_sync.swap(false, SeqCst) && tier.index.store.sync().is_err() {
            self.counters.add(Counter::DiskErrors, 1);
            self.index_needs_sync.store(true, SeqCst);
        }
        let idle = tier
            .writer_state
            .try_lock()
            .map(|writer_state| (writer_state.progress.last_segment + 1, self.purge_log.newest()));
        tier.advance_horizon(idle);
    }
}
