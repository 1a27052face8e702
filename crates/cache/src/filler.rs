//! Writes a body into the cache, and keeps the books as it grows.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_policy::Refusal;
use futures_util::{Stream, StreamExt};
use tokio::time::Instant;

use crate::Cache;
use crate::body::{Body, CHUNK_BYTES};
use crate::entry::Entry;

/// A body of unknown length is kept up to this size. It may never end, and until it is given up
/// a slow client cannot slow its fetch.
const UNKNOWN_LENGTH_BYTES_MAX: u64 = 32 << 20;
/// It is given up once nobody has read it for this long.
const UNREAD_MAX: Duration = Duration::from_secs(60);

/// The one writer of a body. If it is dropped early, readers get an error and nothing is stored.
#[derive(Debug)]
pub struct Filler {
    pub(crate) cache: Arc<Cache>,
    pub(crate) entry: Arc<Entry>,
    pub(crate) body: Arc<Body>,
    /// The body is the one that its entry was made for.
    pub(crate) is_first: bool,
}

impl Filler {
    /// Copies from `source` until it ends, or until nobody wants the rest.
    pub async fn fill_from(self, source: impl Stream<Item = io::Result<Bytes>>) {
        let mut source = pin!(source);
        let (mut written, mut last_read) = (0, Instant::now());
        while poll_fn(|cx| self.body.poll_wanted(cx)).await {
            match source.next().await {
                Some(Ok(data)) => {
                    self.body.append(&data);
                    let chunks_before = written / CHUNK_BYTES as u64;
                    written += data.len() as u64;
                    if written / CHUNK_BYTES as u64 > chunks_before {
                        self.account_for(written);
                    }
                    if self.body.declared_length.is_some() || self.body.has_readers() {
                        last_read = Instant::now();
                    } else if last_read.elapsed() > UNREAD_MAX {
                        return;
                    }
                }
                Some(Err(error)) => {
                    if self.body.recoded {
                        // What cannot be decoded would fail every client that needs it to be.
                        self.cache.memory.remove(self.entry.id);
                    }
                    return self.fail(error);
                }
                None => {
                    if self.finish(written) {
                        self.cache.compress_at_rest(&self.entry);
                    }
                    return;
                }
            }
        }
    }

    /// Stores a body that is already here.
    pub fn fill_with(self, data: &[u8]) {
        self.body.append(data);
        self.finish(data.len() as u64);
    }

    /// Gives up. Readers get `error` after the bytes that did arrive.
    pub fn fail(&self, error: io::Error) {
        // First out of the cache, so that a client who retries at once cannot find it.
        self.forget();
        self.body.end(Err(error));
    }

    fn account_for(&self, written: u64) {
        let memory = &self.cache.memory;
        let limit = self.cache.limits.object_bytes.min(UNKNOWN_LENGTH_BYTES_MAX);
        let unknown = self.body.declared_length.is_none();
        if unknown && written <= limit {
            memory.resize_body(&self.body, written);
        }
        if unknown && written > limit && self.is_first {
            self.cache.note(&self.entry.key, false, Some(Refusal::TooLarge));
        }
        if (unknown && written > limit) || memory.is_overcommitted() {
            self.forget();
        }
    }

    fn finish(&self, written: u64) -> bool {
        if self.body.declared_length.is_some_and(|length| length != written) {
            self.fail(io::Error::other("the body does not have the length that was declared"));
            return false;
        }
        if self.body.declared_length.is_none() {
            self.account_for(written);
        }
        if self.is_first {
            let _ = self.entry.length.set(written);
            self.cache.memory.supersede(&self.entry);
        }
        self.body.end(Ok(()));
        if self.is_first || self.body.recoded {
            self.cache.drop_needless_copy(&self.entry);
        }
        true
    }

    fn forget(&self) {
        let id = if self.is_first { self.entry.id } else { self.body.id };
        self.cache.memory.remove(id);
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        if self.body.complete.get().is_none() {
            self.fail(io::Error::other("the fetch was given up"));
        }
    }
}
