//! Writes a body into the cache, and accounts for its memory as it grows.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use forestall_policy::NoCacheReason;
use futures_util::{Stream, StreamExt};
use tokio::time::Instant;

use crate::body::{Body, BodyKind};
use crate::disk::Spool;
use crate::entry::{BodySlot, Entry};
use crate::sizes::CHUNK_BYTES;
use crate::{Cache, Lagged};

/// A body of unknown length is kept up to this size. A cached body is fetched with no backpressure,
/// so an endless stream needs a cap.
const UNKNOWN_LENGTH_BYTES_MAX: u64 = 32 << 20;
/// The fetch of such a body is aborted once it has had no reader for this long.
const NO_READER_TIMEOUT: Duration = Duration::from_secs(60);

/// The one writer of a body. If it is dropped early, readers get an error and nothing is stored.
/// Dropping it after a complete fill queues the write to disk.
#[derive(Debug)]
pub struct Filler {
    cache: Arc<Cache>,
    entry: Arc<Entry>,
    slot: BodySlot,
    body: Arc<Body>,
    /// This is the body that the origin sent, not a transcoded copy or a piece.
    is_original: bool,
    /// Writes the body to disk, if it is too large for memory.
    spool: Option<Box<Spool>>,
    /// The spool has received the whole body.
    is_spooled: bool,
}

impl Filler {
    pub(crate) fn new(
        cache: &Arc<Cache>,
        entry: &Arc<Entry>,
        slot: BodySlot,
        body: Arc<Body>,
        kind: BodyKind,
    ) -> Filler {
        let is_original = kind == BodyKind::Original;
        let cache = Arc::clone(cache);
        let entry = Arc::clone(entry);
        Filler { cache, entry, slot, body, is_original, spool: None, is_spooled: false }
    }

    pub(crate) fn spooling(mut self, spool: Option<Spool>) -> Filler {
        self.spool = spool.map(Box::new);
        self
    }

    /// Copies from `source` until it ends, or until nobody wants the rest.
    pub async fn fill_from_stream(mut self, source: impl Stream<Item = io::Result<Bytes>>) {
        let mut source = pin!(source);
        let mut written = 0;
        let mut last_wanted = Instant::now();
        let length = self.body.declared_length;
        loop {
            let is_wanted_in_memory = poll_fn(|cx| self.body.poll_wanted(cx)).await;
            let is_wanted_by_disk = self.spool.is_some() && length.is_some();
            if !is_wanted_in_memory && !is_wanted_by_disk {
                return;
            }
            match source.next().await {
                Some(Ok(data)) => {
                    let chunks_before = written / CHUNK_BYTES as u64;
                    written += data.len() as u64;
                    if self.spool.is_some() {
                        // Spool before the client has the last byte, so that its next request is a
                        // hit.
                        Box::pin(self.spool(&data, length == Some(written))).await;
                    }
                    self.body.append(&data);
                    let crossed_chunk_boundary = written / CHUNK_BYTES as u64 > chunks_before;
                    if crossed_chunk_boundary {
                        Box::pin(self.account_for_growth(written)).await;
                    }
                    if length.is_some() || self.body.has_readers() {
                        last_wanted = Instant::now();
                    } else if last_wanted.elapsed() > NO_READER_TIMEOUT {
                        return;
                    }
                }
                Some(Err(error)) => {
                    if self.body.is_transcoded && !is_lagged(&error) {
                        // A body that cannot be decoded would fail every client that needs another
                        // coding.
                        self.cache.discard(&self.entry);
                    }
                    return self.fail(error);
                }
                None => {
                    if length.is_none() {
                        Box::pin(self.account_for_growth(written)).await;
                    }
                    if self.spool.is_some() && length.is_none_or(|length| length == written) {
                        Box::pin(self.spool(&[], true)).await;
                    }
                    if self.finish(written) {
                        self.cache.compress_in_background(&self.entry);
                        if self.is_original {
                            self.cache.check_decoding_in_background(&self.entry);
                        }
                    }
                    return;
                }
            }
        }
    }

    /// Stores a body that has fully arrived.
    pub fn fill_from_bytes(self, data: &[u8]) {
        self.body.append(data);
        if self.body.declared_length.is_none() {
            self.update_size_or_evict(data.len() as u64);
        }
        self.finish(data.len() as u64);
    }

    /// Aborts the fill. Readers get `error` after the bytes that did arrive.
    pub fn fail(&self, error: io::Error) {
        // Remove it from the cache first, so that a client that retries at once cannot find it.
        self.remove_from_memory();
        self.body.end(Err(error));
    }

    async fn spool(&mut self, data: &[u8], is_last: bool) {
        let Some(mut spool) = self.spool.take() else { return };
        if spool.push(data).await.is_none() {
            return;
        }
        if !is_last {
            self.spool = Some(spool);
            return;
        }
        // Queue the old copy's removal first, or it would remove this copy too.
        self.cache.supersede(&self.entry);
        self.is_spooled = true;
        spool.finish().await;
    }

    /// Accounts for a body that has grown, which may evict it. If its length is unknown and it
    /// passes the limit, it is spooled to the disk from here on.
    async fn account_for_growth(&mut self, written: u64) {
        let is_cached_in_memory = self.is_original && !self.body.is_stream_only();
        if is_cached_in_memory
            && self.exceeds_unknown_length_limit(written)
            && let Some(so_far) = self.body.so_far()
        {
            let spool = self.cache.disk.as_ref().and_then(|disk| Spool::begin(disk, &self.entry));
            self.spool = spool.map(Box::new);
            for data in so_far {
                self.spool(&data, false).await;
            }
        }
        self.update_size_or_evict(written);
    }

    fn exceeds_unknown_length_limit(&self, written: u64) -> bool {
        let limit = self.cache.limits.object_bytes.min(UNKNOWN_LENGTH_BYTES_MAX);
        self.body.declared_length.is_none() && written > limit
    }

    /// Updates the accounted size of a body of unknown length. Evicts the body if it passes the
    /// limit or memory is overcommitted. If it passes the limit and is not being spooled, sets a
    /// hit-for-miss marker.
    fn update_size_or_evict(&self, written: u64) {
        let memory = &self.cache.memory;
        let exceeds_unknown_length_limit = self.exceeds_unknown_length_limit(written);
        if self.body.declared_length.is_none() && !exceeds_unknown_length_limit {
            memory.resize_body(&self.body, written);
        }
        if exceeds_unknown_length_limit && self.is_original && self.spool.is_none() {
            let is_credentialed = false;
            self.cache.set_hit_for_miss(
                &self.entry.key,
                is_credentialed,
                Some(NoCacheReason::TooLarge),
            );
        }
        if exceeds_unknown_length_limit || self.cache.is_overcommitted() {
            self.remove_from_memory();
        }
    }

    /// Ends the body. Returns `false`, and fails it, if it does not have its declared length.
    fn finish(&self, written: u64) -> bool {
        if self.body.declared_length.is_some_and(|length| length != written) {
            self.fail(io::Error::other("the body does not have the length that was declared"));
            return false;
        }
        if self.is_original {
            let _ = self.entry.length.set(written);
            if self.body.declared_length.is_none()
                && let Some(state) = &self.entry.disk_state
            {
                // Its length was not known when admission was checked.
                self.cache.counters.add_bytes(state.is_admitted.load(SeqCst), written);
            }
            if !self.is_spooled {
                self.cache.supersede(&self.entry);
            }
        }
        self.body.end(Ok(()));
        if self.is_original || self.body.is_transcoded {
            self.cache.drop_redundant_copy(&self.entry);
        }
        true
    }

    fn remove_from_memory(&self) {
        let id = if self.is_original { self.entry.id } else { self.body.id };
        self.cache.memory.remove(id);
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        if self.body.complete.get().is_none() {
            self.fail(io::Error::other("the fetch was given up"));
        }
        let Some(disk) = &self.cache.disk else { return };
        match self.slot {
            BodySlot::Encoding(_) => disk.write_if_admitted(&self.entry),
            BodySlot::Piece(index) => disk.write_piece_if_admitted(&self.entry, index, &self.body),
        }
    }
}

fn is_lagged(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Lagged>())
}
