//! The jobs that workers queue for the writer. Nothing here waits for the disk.
//!
//! Fills are dropped when the queue is full. Removals never are, and until one is in the index its
//! key is not read from the disk.

use std::collections::{HashMap, hash_map};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};

use super::index::VariantHash;
use super::streaming_state::StreamingState;
use crate::body::Body;
use crate::content::BodySlot;
use crate::entry::Entry;

/// What a job counts against the queue's limit, beside any body that it holds.
const JOB_BYTES: u64 = 512;
/// If more jobs than this are waiting, about 100 MB, the tier is discarded.
const JOBS_MAX: usize = 1 << 20;
/// Fills wait this long for others, so that one write and one wake serve many.
const LINGER: Duration = Duration::from_millis(10);
pub(super) const BATCH_BYTES: u64 = 1 << 20;
const STRIPES: usize = 4096;

#[derive(Debug)]
pub(super) struct Job {
    pub(super) hash: u64,
    pub(super) work: Work,
}

#[derive(Debug)]
pub(super) enum Work {
    /// Write a body from memory, and its head, unless the disk has it.
    Fill(Arc<Entry>, BodySlot, Arc<Body>, Vec<Bytes>),
    /// Write a new head for a body that the disk has.
    Freshen(Arc<Entry>),
    /// Write the next chunks of a body that memory does not hold.
    Stream(Arc<StreamingState>, Vec<Bytes>),
    /// Write such a body's head, and then notify its sender.
    Finish(Arc<StreamingState>, oneshot::Sender<()>),
    /// Remove what a response of this variant replaces.
    Remove(VariantHash),
}

#[derive(Debug)]
pub(super) struct Queue {
    waiting: Mutex<PendingJobs>,
    arrived: Condvar,
    pub(super) drained: Notify,
    /// The size of the jobs that are waiting or running.
    bytes: AtomicU64,
    bytes_max: u64,
    /// The writer would drop any fill, for lack of budget or space.
    pub(super) is_paused: AtomicBool,
    /// How many removals of each key are not in the index yet.
    pending_removals: papaya::HashMap<u64, u32, foldhash::fast::RandomState>,
    /// Rises with each removal of a key in its stripe.
    versions: Box<[AtomicU32]>,
}

#[derive(Debug, Default)]
struct PendingJobs {
    jobs: Vec<(Job, JobSummary)>,
    /// How many jobs of each key are waiting or being done.
    by_key: HashMap<u64, u32, foldhash::fast::RandomState>,
    is_urgent: bool,
    is_closed: bool,
}

/// What [`Queue::done`] needs to know of a job.
#[derive(Debug)]
pub(super) struct JobSummary {
    hash: u64,
    pub(super) bytes: u64,
    is_removal: bool,
}

/// The queue could not take a removal.
#[derive(Debug)]
pub(super) struct Overrun;

impl Work {
    fn bytes(&self) -> u64 {
        let held = match self {
            Work::Fill(entry, _, body, _) => entry.bytes() + body.length().unwrap_or(0),
            Work::Stream(_, chunks) => chunks.iter().map(|chunk| chunk.len() as u64).sum(),
            _ => 0,
        };
        JOB_BYTES + held
    }
}

impl Queue {
    pub(super) fn new(bytes_max: u64) -> Queue {
        Queue {
            waiting: Mutex::default(),
            arrived: Condvar::new(),
            drained: Notify::new(),
            bytes: AtomicU64::new(0),
            bytes_max,
            is_paused: AtomicBool::new(true),
            pending_removals: papaya::HashMap::default(),
            versions: (0..STRIPES).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub(super) fn takes_fills(&self) -> bool {
        self.bytes() < self.bytes_max && !self.is_paused.load(SeqCst)
    }

    /// Whether a large body may add to it, and still leave half for the small ones.
    pub(super) fn is_under_half(&self) -> bool {
        self.bytes() < self.bytes_max / 2
    }

    /// Adds a job that writes, if `is_current`. That is called under the lock, so a removal of the
    /// same entry either comes first and is seen, or is queued after the job.
    pub(super) fn push(&self, job: Job, is_current: impl FnOnce() -> bool) -> bool {
        let mut waiting = self.waiting.lock();
        let is_taken = !waiting.is_closed && is_current();
        if is_taken {
            self.add(&mut waiting, job);
        }
        is_taken
    }

    /// Whether a job for this key is waiting or being done.
    pub(super) fn has_jobs_for(&self, hash: u64) -> bool {
        self.waiting.lock().by_key.contains_key(&hash)
    }

    pub(super) fn remove(&self, hash: u64, variant: VariantHash) -> Result<(), Overrun> {
        let mut waiting = self.waiting.lock();
        if waiting.jobs.len() >= JOBS_MAX {
            return Err(Overrun);
        }
        self.pending_removals.pin().update_or_insert(hash, |count| count + 1, 1);
        self.stripe(hash).fetch_add(1, SeqCst);
        self.add(&mut waiting, Job { hash, work: Work::Remove(variant) });
        Ok(())
    }

    /// A number that changes if the key is removed. `None` while a removal is under way.
    pub(super) fn version(&self, hash: u64) -> Option<u32> {
        let version = self.stripe(hash).load(SeqCst);
        if self.pending_removals.pin().contains_key(&hash) { None } else { Some(version) }
    }

    /// Waits up to `timeout` for jobs, and takes them all. `None` once it is closed and empty.
    pub(super) fn take(&self, timeout: Duration) -> Option<Vec<(Job, JobSummary)>> {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while_for(&mut waiting, |w| w.jobs.is_empty() && !w.is_closed, timeout);
        self.arrived.wait_while_for(&mut waiting, |w| !w.is_urgent && !w.is_closed, LINGER);
        waiting.is_urgent = false;
        if waiting.is_closed && waiting.jobs.is_empty() {
            return None;
        }
        Some(std::mem::take(&mut waiting.jobs))
    }

    /// Says that these jobs are in the index, or never will be.
    pub(super) fn done(&self, summaries: impl Iterator<Item = JobSummary>) {
        let mut waiting = self.waiting.lock();
        let pending_removals = self.pending_removals.pin();
        for JobSummary { hash, bytes, is_removal } in summaries {
            self.bytes.fetch_sub(bytes, SeqCst);
            if let hash_map::Entry::Occupied(mut count) = waiting.by_key.entry(hash) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            if is_removal && pending_removals.update(hash, |count| count - 1) == Some(&0) {
                pending_removals.remove(&hash);
            }
        }
        drop(waiting);
        self.drained.notify_waiters();
    }

    /// While it is closed it takes only removals, which wait until it is opened again.
    pub(super) fn set_closed(&self, is_closed: bool) {
        self.waiting.lock().is_closed = is_closed;
        self.arrived.notify_all();
    }

    fn add(&self, waiting: &mut PendingJobs, job: Job) {
        let bytes = job.work.bytes();
        let is_removal = matches!(job.work, Work::Remove(_));
        let is_urgent = self.bytes.fetch_add(bytes, SeqCst) + bytes >= BATCH_BYTES
            || matches!(job.work, Work::Remove(_) | Work::Finish(..));
        *waiting.by_key.entry(job.hash).or_default() += 1;
        let summary = JobSummary { hash: job.hash, bytes, is_removal };
        waiting.jobs.push((job, summary));
        if waiting.jobs.len() == 1 || (is_urgent && !waiting.is_urgent) {
            waiting.is_urgent |= is_urgent;
            self.arrived.notify_one();
        }
    }

    fn stripe(&self, hash: u64) -> &AtomicU32 {
        &self.versions[hash as usize % STRIPES]
    }
}
