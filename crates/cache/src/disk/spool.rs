//! Writes a body that is too large for memory to the disk, as it passes to its clients.
//!
//! A fetch may slow to the pace of a working disk. If the disk stalls, the spool is cancelled and
//! the clients go on.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use forestall_policy::coding::Coding;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Disk;
use super::object::{Object, PIECE_CHUNKS, WholeBody};
use super::queue::{Job, Work};
use super::spool_state::SpoolState;
use crate::counters::Counter;
use crate::entry::Entry;
use crate::sizes::CHUNK_BYTES;

/// The longest that a fetch waits for the writer at any one time.
const WRITER_TIMEOUT: Duration = Duration::from_millis(500);
/// Each holds up to a megabyte that the queue does not count yet.
const SPOOLS_MAX: usize = 64;

/// The fetch's side of a spool. Dropping it abandons the write.
#[derive(Debug)]
pub(crate) struct Spool {
    disk: Arc<Disk>,
    hash: u64,
    shared: Arc<SpoolState>,
    chunks: Vec<Bytes>,
    tail: Vec<u8>,
    bytes: u64,
}

impl Spool {
    /// `None` unless the entry was admitted, and the disk can take it now.
    pub(crate) fn begin(disk: &Arc<Disk>, entry: &Arc<Entry>) -> Option<Spool> {
        let state = entry.disk_state.as_ref()?;
        let is_too_large =
            entry.length.get().is_some_and(|&length| length > disk.layout.object_bytes_max);
        if !state.is_admitted.load(SeqCst) || is_too_large {
            return None;
        }
        let hash = state.hash;
        let mut spools = disk.spools.0.lock();
        if spools.contains_key(&hash) {
            return None;
        }
        if spools.len() >= SPOOLS_MAX || !disk.queue.takes_fills() {
            disk.counters.add(Counter::DiskDroppedFills, 1);
            return None;
        }
        let coding = entry.head.load().transcode_from.unwrap_or(Coding::Identity);
        let whole =
            Some(WholeBody { coding, bytes: 0, is_transcoded: false, incompressible: false });
        let object = Object { id: disk.next_object(), length: 0, whole, extents: Vec::new() };
        let shared = Arc::new(SpoolState::new(entry, object, &disk.counters));
        spools.insert(hash, Arc::clone(&shared));
        Some(Spool {
            disk: Arc::clone(disk),
            hash,
            shared,
            chunks: Vec::new(),
            tail: Vec::new(),
            bytes: 0,
        })
    }

    /// Takes the next bytes. `None` if the spool has been cancelled.
    pub(crate) async fn push(&mut self, mut data: &[u8]) -> Option<()> {
        self.bytes += data.len() as u64;
        if self.bytes > self.disk.layout.object_bytes_max {
            return None;
        }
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
        timeout(WRITER_TIMEOUT, written).await.ok().map(drop)
    }

    async fn send_chunks(&mut self) -> Option<()> {
        let queue = &self.disk.queue;
        let has_space = async {
            loop {
                let drained = pin!(queue.drained.notified());
                if queue.is_under_half() {
                    break;
                }
                drained.await;
            }
        };
        if timeout(WRITER_TIMEOUT, has_space).await.is_err() {
            self.shared.cancel();
        }
        let chunks = std::mem::take(&mut self.chunks);
        self.send(Work::Spool(Arc::clone(&self.shared), chunks))
    }

    fn send(&self, work: Work) -> Option<()> {
        let is_wanted = || !self.shared.is_cancelled();
        let job = Job { hash: self.hash, work };
        if self.disk.queue.push(job, is_wanted) { Some(()) } else { None }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.disk.spools.0.lock().remove(&self.hash);
    }
}
