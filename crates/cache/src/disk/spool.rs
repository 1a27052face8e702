//! Writes a body that is too large for memory to the disk, as it passes to its clients.
//!
//! A fetch may slow to the pace of a working disk. Behind one that stalls, the fill is given up and
//! the clients go on.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use forestall_policy::coding::Coding;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Disk;
use super::object::{Object, PIECE_CHUNKS, Whole};
use super::queue::{Job, Work};
use crate::body::CHUNK_BYTES;
use crate::counts::Count;
use crate::entry::Entry;

/// The longest that a fetch waits for the writer at any one time.
const PATIENCE: Duration = Duration::from_millis(500);
/// Each holds up to a megabyte that the queue does not count yet.
const SPOOLS_MAX: usize = 64;

/// The bodies that are being spooled, one for a key at most, by its hash.
#[derive(Debug, Default)]
pub(super) struct Spools(Mutex<HashMap<u64, Arc<Spooled>>>);

/// What the fetch and the writer share.
#[derive(Debug)]
pub(super) struct Spooled {
    pub(super) entry: Arc<Entry>,
    /// What has been written. `None` while the writer adds to it, and once it is given up.
    pub(super) object: Mutex<Option<Object>>,
    is_given_up: AtomicBool,
}

/// The fetch's end. Dropping it gives the fill up.
#[derive(Debug)]
pub(crate) struct Spool {
    disk: Arc<Disk>,
    hash: u64,
    shared: Arc<Spooled>,
    chunks: Vec<Bytes>,
    tail: Vec<u8>,
    bytes: u64,
}

impl Spools {
    /// Gives up the spooling of a response that `newer` replaces.
    pub(super) fn cancel_others(&self, hash: u64, newer: &Entry) {
        if let Some(spooled) = self.0.lock().get(&hash).filter(|s| s.entry.id != newer.id) {
            spooled.give_up();
        }
    }
}

impl Spooled {
    pub(super) fn give_up(&self) {
        let mut object = self.object.lock();
        *object = None;
        if !self.is_given_up.swap(true, SeqCst) {
            self.entry
                .standing
                .iter()
                .for_each(|s| _ = s.disk.counts.add(Count::DiskDroppedFills, 1));
        }
    }

    pub(super) fn resume(&self, written: Object) {
        let mut object = self.object.lock();
        *object = Some(written).filter(|_| !self.is_given_up.load(SeqCst));
    }
}

impl Spool {
    /// `None` unless the entry was admitted, and the disk can take it now.
    pub(crate) fn begin(entry: &Arc<Entry>) -> Option<Spool> {
        let standing = entry.standing.as_ref().filter(|s| s.is_admitted.load(SeqCst))?;
        let (disk, hash) = (Arc::clone(&standing.disk), standing.hash);
        let fits = entry.length.get().is_none_or(|&length| length <= disk.plan.object_bytes_max);
        let mut spools = standing.disk.spools.0.lock();
        (fits && !spools.contains_key(&hash)).then_some(())?;
        if spools.len() >= SPOOLS_MAX || !disk.queue.takes_fills() {
            disk.counts.add(Count::DiskDroppedFills, 1);
            return None;
        }
        let coding = entry.head.load().recodable.unwrap_or(Coding::Identity);
        let whole = Some(Whole { coding, bytes: 0, recoded: false, incompressible: false });
        let object = Some(Object { id: disk.next_object(), length: 0, whole, extents: Vec::new() });
        let (entry, object) = (Arc::clone(entry), Mutex::new(object));
        let shared = Arc::new(Spooled { entry, object, is_given_up: false.into() });
        spools.insert(hash, Arc::clone(&shared));
        Some(Spool { disk, hash, shared, chunks: Vec::new(), tail: Vec::new(), bytes: 0 })
    }

    /// Takes the next bytes. `None` if the fill has been given up.
    pub(crate) async fn push(&mut self, mut data: &[u8]) -> Option<()> {
        self.bytes += data.len() as u64;
        (self.bytes <= self.disk.plan.object_bytes_max).then_some(())?;
        while !data.is_empty() {
            let (now, later) = data.split_at(data.len().min(CHUNK_BYTES - self.tail.len()));
            self.tail.extend_from_slice(now);
            if self.tail.len() == CHUNK_BYTES {
                let full = std::mem::replace(&mut self.tail, Vec::with_capacity(CHUNK_BYTES));
                self.chunks.push(full.into());
            }
            if self.chunks.len() == PIECE_CHUNKS as usize {
                self.send_chunks().await?;
            }
            data = later;
        }
        Some(())
    }

    /// Has the head written, and waits a little for that, so that the next request is a hit.
    pub(crate) async fn finish(mut self) -> Option<()> {
        if !self.tail.is_empty() || self.bytes == 0 {
            self.chunks.push(std::mem::take(&mut self.tail).into());
        }
        self.send_chunks().await?;
        let (sender, written) = oneshot::channel();
        self.send(Work::Finish(Arc::clone(&self.shared), sender))?;
        timeout(PATIENCE, written).await.ok().map(drop)
    }

    async fn send_chunks(&mut self) -> Option<()> {
        let queue = &self.disk.queue;
        let room = async {
            loop {
                let drained = pin!(queue.drained.notified());
                if queue.is_short() {
                    break;
                }
                drained.await;
            }
        };
        if timeout(PATIENCE, room).await.is_err() {
            self.shared.give_up();
        }
        let chunks = std::mem::take(&mut self.chunks);
        self.send(Work::Spool(Arc::clone(&self.shared), chunks))
    }

    fn send(&self, work: Work) -> Option<()> {
        let is_wanted = || !self.shared.is_given_up.load(SeqCst);
        self.disk.queue.push(Job { hash: self.hash, work }, is_wanted).then_some(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.disk.spools.0.lock().remove(&self.hash);
    }
}
