//! Discards a tier that cannot be trusted, and starts an empty one in its place.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use forestall_store::Error;

use super::folder::Folder;
use super::index::WriterProgress;
use super::segments::BLOCK_BYTES;
use super::space::Rewrite;
use super::state::State;
use super::tier::{ADMISSION_FILE, DiskTier};
use super::writer::Writer;
use super::writer_state::WriterState;
use super::{Disk, Fault};
use crate::counters::{Counter, Counters};
use crate::purges::PurgeHistory;

/// A disk that keeps failing is not tried more often than this.
const RETRY: Duration = Duration::from_secs(5);

const INDEX_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The state of replacing a discarded tier.
#[derive(Debug, Default)]
pub(super) struct Replacement {
    old_tier: Option<Arc<DiskTier>>,
    /// What the next tier resumes from.
    progress: WriterProgress,
    tried: Option<Instant>,
    has_warned: bool,
}

impl Replacement {
    /// Makes sure that no restart would use a tier that has missed a purge. `false` if that failed.
    pub(super) fn revoke(&mut self, disk: &Disk) -> bool {
        if let Some(tier) = disk.tier.load_full()
            && let Some(why) = tier.discard_reason.get()
        {
            report_discard(&disk.folder, why, &disk.counters);
            disk.tier.store(None);
            self.old_tier = Some(tier);
        }
        if disk.tier.load().is_some() {
            return true;
        }
        let Ok(dirs) = disk.folder.tiers() else { return false };
        dirs.iter().all(|dir| State::revoke(dir).is_ok())
    }

    pub(super) fn delete_old(&mut self, disk: &Disk) {
        if let Some(tier) = self.old_tier.take() {
            // This waits until the writer has finished with it.
            let writer_state = tier.writer_state.lock();
            let balance = writer_state.budget.map(|budget| budget.saved());
            self.progress = WriterProgress { removals: 0, balance, ..writer_state.progress };
            disk.oldest.store(self.progress.last_segment + 1, SeqCst);
            drop(writer_state);
            let dir = tier.dir.clone();
            tier.close();
            let _ = fs::remove_dir_all(dir);
        }
    }

    pub(super) fn create_next(&mut self, disk: &Disk) {
        if disk.tier.load().is_some() {
            return;
        }
        // The old tier may have dropped removals, so no fill that is already queued may reach the
        // next.
        disk.queue.is_paused.store(true, SeqCst);
        if disk.queued_bytes() > 0 || self.tried.is_some_and(|tried| tried.elapsed() < RETRY) {
            return;
        }
        self.tried = Some(Instant::now());
        match disk.create_tier(self.progress) {
            Ok(()) => self.has_warned = false,
            Err(fault) if !std::mem::replace(&mut self.has_warned, true) => {
                let folder = disk.folder.path().display();
                tracing::warn!("{folder}: {fault}; caching in memory alone until that is fixed");
            }
            Err(_) => {}
        }
    }
}

impl Disk {
    pub(super) fn create_tier(&self, progress: WriterProgress) -> Result<(), Fault> {
        self.folder.relock()?;
        self.folder.tiers()?.iter().try_for_each(|dir| remove(dir))?;
        let dir = self.folder.create_tier(self.next_object())?;
        let writer_state = WriterState::new(progress, &self.layout);
        self.activate(DiskTier::create(
            &dir,
            &self.layout,
            self.secret,
            &self.purge_log.history(),
            writer_state,
        )?);
        Ok(())
    }

    /// Brings a tier under the cap, and starts to use it.
    pub(super) fn activate(&self, tier: DiskTier) {
        let mut writer = Writer::new(self, &tier);
        let saved = fs::metadata(tier.dir.join(ADMISSION_FILE));
        // Set aside from the start. Room made for the first save would leave none for rewrites.
        let expected_bytes = self.admission.saved_bytes() + BLOCK_BYTES;
        writer.state.admission_bytes = saved.map_or(0, |file| file.len()).max(expected_bytes);
        writer.state.index_written = tier.index.store.stats().written_bytes;
        writer.tick(Rewrite::No);
        drop(writer);
        self.tier.store(Some(Arc::new(tier)));
    }
}

impl Disk {
    /// Opens the folder's tier. If it cannot be used it must be discarded, since it would miss later
    /// purges.
    pub(super) fn reopen(&self) -> Option<(DiskTier, PurgeHistory)> {
        let dirs: Vec<PathBuf> = self.folder.tiers().ok()?;
        let released = self.tier.load_full();
        let has_failed = released.is_some_and(|tier| tier.discard_reason.get().is_some());
        let result = match &dirs[..] {
            [] => return None,
            _ if has_failed || self.has_dropped_purges() => Err(Fault::LostChanges),
            [dir] if State::is_in(dir) => self.open_tier(dir),
            [dir] if State::has_missed_purges(dir) => Err(Fault::MissedPurges),
            _ => Err(Fault::State),
        };
        let report =
            |fault: &Fault| report_discard(&self.folder, &fault.to_string(), &self.counters);
        result.inspect_err(report).ok()
    }

    fn open_tier(&self, dir: &Path) -> Result<(DiskTier, PurgeHistory), Fault> {
        let began = Instant::now();
        loop {
            match DiskTier::open(dir, &self.layout) {
                // A process that dies lets go of its locks one by one.
                Err(Fault::Index(Error::Locked { .. })) if began.elapsed() < INDEX_LOCK_TIMEOUT => {
                    std::thread::sleep(INDEX_LOCK_TIMEOUT / 100);
                }
                Ok((tier, _)) if tier.state.secret() != self.secret => return Err(Fault::State),
                result => return result,
            }
        }
    }
}

fn report_discard(folder: &Folder, why: &str, counters: &Counters) {
    counters.add(Counter::DiskDiscards, 1);
    tracing::error!("{}: discarding what is cached on disk, since {why}", folder.path().display());
}

fn remove(dir: &Path) -> std::io::Result<()> {
    State::revoke(dir)?;
    fs::remove_dir_all(dir)
}
