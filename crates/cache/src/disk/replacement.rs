//! Gives up a tier that cannot be trusted, and starts an empty one in its place.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::folder::Folder;
use super::index::Progress;
use super::layout::Plan;
use super::space::Rescue;
use super::state::State;
use super::tier::{ADMISSION_FILE, Tier};
use super::writer::Writer;
use super::writer_state::Log;
use super::{Disk, Fault};
use crate::counts::{Count, Counts};
use crate::purges::History;

/// A disk that keeps failing is not tried more often than this.
const RETRY: Duration = Duration::from_secs(5);

/// How far the replacing of a tier has come.
#[derive(Debug, Default)]
pub(super) struct Renewal {
    condemned: Option<Arc<Tier>>,
    /// What the next tier carries on from.
    progress: Progress,
    tried: Option<Instant>,
    has_warned: bool,
}

impl Renewal {
    /// Makes sure that no start would use a tier that has missed a purge, and says whether it could.
    pub(super) fn revoke(&mut self, disk: &Disk) -> bool {
        if let Some(tier) = disk.tier.load_full()
            && let Some(why) = tier.condemned.get()
        {
            announce(&disk.folder, why, &disk.counts);
            disk.tier.store(None);
            self.condemned = Some(tier);
        }
        disk.tier.load().is_some()
            || disk
                .folder
                .tiers()
                .is_ok_and(|dirs| dirs.iter().all(|dir| State::revoke(dir).is_ok()))
    }

    pub(super) fn clear_away(&mut self, disk: &Disk) {
        if let Some(tier) = self.condemned.take() {
            // This waits for the writer to have done with it.
            let log = tier.log.lock();
            let balance = log.budget.map(|budget| budget.saved());
            self.progress = Progress { removals: 0, balance, ..log.progress };
            disk.oldest.store(self.progress.last_segment + 1, SeqCst);
            drop(log);
            let dir = tier.dir.clone();
            tier.close();
            let _ = fs::remove_dir_all(dir);
        }
    }

    pub(super) fn start_afresh(&mut self, disk: &Disk) {
        if disk.tier.load().is_some() {
            return;
        }
        // No fill may reach the next tier whose removal this one had no room for.
        disk.queue.is_paused.store(true, SeqCst);
        if disk.queued_bytes() > 0 || self.tried.is_some_and(|tried| tried.elapsed() < RETRY) {
            return;
        }
        self.tried = Some(Instant::now());
        match disk.create_tier(self.progress) {
            Ok(()) => self.has_warned = false,
            Err(fault) if !std::mem::replace(&mut self.has_warned, true) => {
                let folder = disk.folder.path().display();
                tracing::warn!("{folder}: {fault}; caching in memory alone until that is mended");
            }
            Err(_) => {}
        }
    }
}

impl Disk {
    pub(super) fn create_tier(&self, progress: Progress) -> Result<(), Fault> {
        self.folder.reclaim()?;
        self.folder.tiers()?.iter().try_for_each(|dir| remove(dir))?;
        let dir = self.folder.create_tier(self.next_object())?;
        let start = (self.secret, &self.ledger.history(), Log::new(progress, &self.plan));
        self.adopt(Tier::create(&dir, &self.plan, start)?);
        Ok(())
    }

    /// Brings a tier under the cap, and starts to use it.
    pub(super) fn adopt(&self, tier: Tier) {
        let mut writer = Writer::new(self, &tier);
        let saved = fs::metadata(tier.dir.join(ADMISSION_FILE));
        writer.log.admission_bytes = saved.map_or(0, |file| file.len());
        writer.log.index_written = tier.index.store.stats().written_bytes;
        writer.tick(Rescue::No);
        drop(writer);
        self.tier.store(Some(Arc::new(tier)));
    }
}

/// Opens the folder's tier. Whatever keeps it from being used, it must then be discarded, since
/// it would miss the purges to come.
pub(super) fn reopen(folder: &Folder, plan: &Plan, counts: &Counts) -> Option<(Tier, History)> {
    let dirs: Vec<PathBuf> = folder.tiers().ok()?;
    let outcome = match &dirs[..] {
        [] => return None,
        [dir] if State::is_in(dir) => Tier::open(dir, plan),
        [dir] if State::has_missed_purges(dir) => Err(Fault::MissedPurges),
        _ => Err(Fault::State),
    };
    outcome.inspect_err(|fault| announce(folder, &fault.to_string(), counts)).ok()
}

fn announce(folder: &Folder, why: &str, counts: &Counts) {
    counts.add(Count::DiskDiscards, 1);
    tracing::error!("{}: discarding what is cached on disk, since {why}", folder.path().display());
}

fn remove(dir: &Path) -> std::io::Result<()> {
    State::revoke(dir)?;
    fs::remove_dir_all(dir)
}
