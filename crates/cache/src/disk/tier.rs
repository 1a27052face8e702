//! One life of the disk tier: an index and its segments, from their making to their discarding.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use forestall_store::{Batch, Durability};
use parking_lot::Mutex;

use super::Fault;
use super::fault::Patience;
use super::fsync::sync_dir;
use super::index::{Index, Row};
use super::layout::Plan;
use super::object::{Object, Stored};
use super::record::{Record, Spot};
use super::segments::{Segment, Segments};
use super::state::{Secret, State, Witness};
use super::writer_state::Log;
use crate::Key;
use crate::purges::History;

pub(super) const ADMISSION_FILE: &str = "admission";
const RESERVE: &str = "reserve";

#[derive(Debug)]
pub(super) struct Tier {
    pub(super) dir: PathBuf,
    pub(super) state: State,
    pub(super) index: Index,
    pub(super) segments: Segments,
    pub(super) log: Mutex<Log>,
    /// Why it must be discarded. From then on nothing is read from it.
    pub(super) condemned: OnceLock<String>,
}

impl Tier {
    /// Opens the tier in `dir`, without reading a segment, and begins a new run of its purges.
    pub(super) fn open(dir: &Path, plan: &Plan) -> Result<(Tier, History), Fault> {
        let state = State::open(dir)?;
        // Opening writes, and the disk may be full. The writer sets the room aside again.
        release_reserve(dir);
        let index = Index::open(&dir.join("index"), plan.index_spare_bytes, plan.cache_bytes)?;
        let (history, progress) = (index.history()?, index.progress()?);
        if history.run == 0
            || history.sequence < state.witnessed(Witness::Purges)
            || progress.removals < state.witnessed(Witness::Removals)
        {
            return Err(Fault::LostChanges);
        }
        let segments = Segments::open(dir, &index.all(Row::Segment)?)?;
        let history = history.next_run();
        let tier = Tier::begin(dir, state, index, segments, &history, Log::new(progress, plan))?;
        Ok((tier, history))
    }

    /// Makes a tier in the empty `dir`, which carries on from `history` and from `log`.
    pub(super) fn create(
        dir: &Path,
        plan: &Plan,
        (secret, history, log): (Secret, &History, Log),
    ) -> Result<Tier, Fault> {
        let index = Index::open(&dir.join("index"), plan.index_spare_bytes, plan.cache_bytes)?;
        let segments = Segments::open(dir, &Default::default())?;
        Tier::begin(dir, State::create(dir, secret)?, index, segments, history, log)
    }

    fn begin(
        dir: &Path,
        state: State,
        index: Index,
        segments: Segments,
        history: &History,
        log: Log,
    ) -> Result<Tier, Fault> {
        let mut batch = Batch::new();
        Row::Ledger.put(&mut batch, 0, &(history.run, history.sequence, history.newest_broad));
        index.store.write_with(&batch, Durability::Synced)?;
        let (dir, log) = (dir.to_owned(), Mutex::new(log));
        Ok(Tier { dir, state, index, segments, log, condemned: OnceLock::new() })
    }

    /// Closes it on this thread, once the lookups under way have let go. Closing waits for the disk.
    pub(super) fn close(self: Arc<Self>) {
        for _ in (0..1000).take_while(|_| Arc::strong_count(&self) > 1) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The head at `spot`. `None` if it was evicted, or is another key's with the same hash.
    pub(super) fn head(
        &self,
        spot: Spot,
        key: &Key,
        patience: Patience,
    ) -> Result<Option<Stored>, Fault> {
        let Some(segment) = self.segments.holding(spot) else { return Ok(None) };
        let bytes = segment.read(spot, patience)?;
        let record = Record::read(&bytes).ok_or(Fault::Damaged)?;
        if record.key != key.as_bytes() {
            return Ok(None);
        }
        Stored::read(&bytes, &record, spot).ok_or(Fault::Damaged).map(Some)
    }

    /// Whether every chunk that `object` must have is still here.
    pub(super) fn is_whole(&self, object: &Object) -> bool {
        object.whole.is_none()
            || object.extents.iter().all(|extent| self.segments.holding(extent.spot).is_some())
    }

    /// Lets compaction drop the rows that no segment needs. With no segment, `idle` has the next
    /// one's number and the newest purge, as read under the log's lock.
    pub(super) fn advance_horizon(&self, idle: Option<(u64, u64)>) {
        let oldest = self.segments.oldest().map(|oldest| (oldest.id, oldest.sequence));
        let (Some((segment, sequence)), horizon) = (oldest.or(idle), &self.index.horizon) else {
            return;
        };
        // A power cut must not bring a segment back once its purges are gone.
        if segment <= horizon.segment.load(SeqCst) || sync_dir(&self.dir).is_ok() {
            horizon.segment.fetch_max(segment, SeqCst);
            horizon.sequence.fetch_max(sequence, SeqCst);
        }
    }

    /// Takes room on the file system that only purges and removals get back.
    pub(super) fn set_reserve_aside(&self, bytes: u64) -> io::Result<()> {
        let outcome = allocate(&File::create(self.dir.join(RESERVE))?, bytes);
        outcome.inspect_err(|_| release_reserve(&self.dir))
    }
}

/// The data of one chunk of an object.
pub(super) fn read_chunk(
    segment: &Segment,
    spot: Spot,
    (key, object, chunk): (&Key, u64, u32),
    patience: Patience,
) -> Result<Bytes, Fault> {
    let bytes = segment.read(spot, patience)?;
    let is_ours = |r: &Record<'_>| (r.key, r.object, r.chunk) == (key.as_bytes(), object, chunk);
    let record = Record::read(&bytes).filter(is_ours).ok_or(Fault::Damaged)?;
    Ok(bytes.slice_ref(record.data))
}

pub(super) fn release_reserve(dir: &Path) {
    let _ = fs::remove_file(dir.join(RESERVE));
}

/// Takes blocks without wearing them, where the file system can.
fn allocate(mut file: &File, bytes: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP) => {
            io::copy(&mut io::Read::take(io::repeat(0xff), bytes), &mut file).map(drop)
        }
        outcome => Ok(outcome?),
    }
}
