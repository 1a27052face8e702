//! What workers hand to the writer. Nothing here waits for the disk.
//!
//! Fills are dropped when the queue is full. Removals never are, and until one is in the index its
//! key is not read from the disk.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Place;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};

use super::index::Digest;
use super::spool_state::Spooled;
use crate::body::Body;
use crate::entry::{self, Entry};

/// A job's own weight, beside any body that it holds.
const JOB_BYTES: u64 = 512;
/// Past this many jobs, about 100 MB, the tier is given up.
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
    Fill(Arc<Entry>, entry::Place, Arc<Body>),
    /// Write a new head for a body that the disk has.
    Freshen(Arc<Entry>),
    /// Write the next chunks of a body that is too large for memory.
    Spool(Arc<Spooled>, Vec<Bytes>),
    /// Write its head, and then say so.
    Finish(Arc<Spooled>, oneshot::Sender<()>),
    /// Take away what a response of this variant replaces.
    Forget(Digest),
}

#[derive(Debug)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Condvar,
    pub(super) drained: Notify,
    /// The weight of the jobs that are waiting or being done.
    bytes: AtomicU64,
    bytes_max: u64,
    /// The writer would drop any fill, for lack of budget or room.
    pub(super) is_paused: AtomicBool,
    /// How many removals of each key are not in the index yet.
    forgetting: papaya::HashMap<u64, u32, foldhash::fast::RandomState>,
    /// Rises with each removal of a key in its stripe.
    versions: Box<[AtomicU32]>,
}

#[derive(Debug, Default)]
struct Waiting {
    jobs: Vec<(Job, Stub)>,
    /// How many jobs of each key are waiting or being done.
    by_key: HashMap<u64, u32, foldhash::fast::RandomState>,
    is_urgent: bool,
    is_closed: bool,
}

/// What [`Queue::done`] needs to know of a job.
#[derive(Debug)]
pub(super) struct Stub {
    hash: u64,
    pub(super) bytes: u64,
    is_removal: bool,
}

/// The queue could not take a removal.
#[derive(Debug)]
pub(super) struct Overrun;

impl Work {
    fn bytes(&self) -> u64 {
        JOB_BYTES
            + match self {
                Work::Fill(entry, _, body) => entry.bytes() + body.length().unwrap_or(0),
                Work::Spool(_, chunks) => chunks.iter().map(|chunk| chunk.len() as u64).sum(),
                _ => 0,
            }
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
            is_paused: AtomicBool::new(false),
            forgetting: papaya::HashMap::default(),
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
    pub(super) fn is_short(&self) -> bool {
        self.bytes() < self.bytes_max / 2
    }

    /// Adds a job that writes, if `is_current`. That is asked under the lock, so a removal that
    /// ends it either comes first and is seen, or comes after the job.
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

    pub(super) fn forget(&self, hash: u64, variant: Digest) -> Result<(), Overrun> {
        let mut waiting = self.waiting.lock();
        if waiting.jobs.len() >= JOBS_MAX {
            return Err(Overrun);
        }
        self.forgetting.pin().update_or_insert(hash, |count| count + 1, 1);
        self.stripe(hash).fetch_add(1, SeqCst);
        self.add(&mut waiting, Job { hash, work: Work::Forget(variant) });
        Ok(())
    }

    /// A number that changes if the key is removed. `None` while a removal is under way.
    pub(super) fn version(&self, hash: u64) -> Option<u32> {
        let version = self.stripe(hash).load(SeqCst);
        (!self.forgetting.pin().contains_key(&hash)).then_some(version)
    }

    /// The next jobs, or none after `patience`. `None` once it is closed and empty.
    pub(super) fn take(&self, patience: Duration) -> Option<Vec<(Job, Stub)>> {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while_for(&mut waiting, |w| w.jobs.is_empty() && !w.is_closed, patience);
        self.arrived.wait_while_for(&mut waiting, |w| !w.is_urgent && !w.is_closed, LINGER);
        waiting.is_urgent = false;
        Some(std::mem::take(&mut waiting.jobs))
            .filter(|jobs| !waiting.is_closed || !jobs.is_empty())
    }

    /// Says that these jobs are in the index, or never will be.
    pub(super) fn done(&self, stubs: impl Iterator<Item = Stub>) {
        let (mut waiting, forgetting) = (self.waiting.lock(), self.forgetting.pin());
        for Stub { hash, bytes, is_removal } in stubs {
            self.bytes.fetch_sub(bytes, SeqCst);
            if let Place::Occupied(mut count) = waiting.by_key.entry(hash) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            if is_removal && forgetting.update(hash, |count| count - 1) == Some(&0) {
                forgetting.remove(&hash);
            }
        }
        drop(waiting);
        self.drained.notify_waiters();
    }

    pub(super) fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.arrived.notify_all();
    }

    fn add(&self, waiting: &mut Waiting, job: Job) {
        let (bytes, is_removal) = (job.work.bytes(), matches!(job.work, Work::Forget(_)));
        let is_urgent = self.bytes.fetch_add(bytes, SeqCst) + bytes >= BATCH_BYTES
            || matches!(job.work, Work::Forget(_) | Work::Finish(..));
        *waiting.by_key.entry(job.hash).or_default() += 1;
        let stub = Stub { hash: job.hash, bytes, is_removal };
        waiting.jobs.push((job, stub));
        if waiting.jobs.len() == 1 || (is_urgent && !waiting.is_urgent) {
            waiting.is_urgent |= is_urgent;
            self.arrived.notify_one();
        }
    }

    fn stripe(&self, hash: u64) -> &AtomicU32 {
        &self.versions[hash as usize % STRIPES]
    }
}
