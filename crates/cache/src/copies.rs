//! Chooses the coding that a client gets, and makes each coding's copy once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_policy::coding::{AcceptEncoding, COMPRESS_BYTES_MIN, Coding};

use crate::body::{Body, BodyKind};
use crate::entry::{BodySlot, Entry};
use crate::sizes::CHUNK_BYTES;
use crate::{Access, Cache, CachedResponse, Effort, Filler, Reader};

/// Below this size, copying a body costs less than the extra system call of `sendfile`.
const MEMFD_BYTES_MIN: u64 = 64 << 10;
/// Moving a body to a memory file costs about as much as copying it to a socket this many times.
const HITS_BEFORE_MEMFD: u8 = 4;

/// A body, ready to be sent.
#[derive(Debug)]
pub struct OpenedBody {
    /// Its bytes.
    pub reader: Reader,
    /// The encoding we converted it to; `None` for the origin's bytes.
    pub transcoded_to: Option<Coding>,
}

impl Cache {
    /// Opens a whole body in the best coding for a client. `None` if it has just been evicted.
    pub fn open(
        self: &Arc<Self>,
        cached: &CachedResponse,
        accepted: AcceptEncoding,
        access: Access,
    ) -> Option<OpenedBody> {
        let entry = &cached.entry;
        let mut coding = match cached.head.transcode_from {
            // A body that is never transcoded is in this slot, whatever its `Content-Encoding`.
            None => Coding::Identity,
            Some(Coding::Identity) if !is_worth_compressing(entry) => Coding::Identity,
            Some(origin_coding)
                if origin_coding != Coding::Identity && accepted.allows(origin_coding) =>
            {
                origin_coding
            }
            Some(_) => accepted.best(Coding::ALL),
        };
        let mut stored_body = entry.body(BodySlot::Encoding(coding));
        if stored_body.is_none() && self.transcoder.is_busy() {
            let stored = Coding::ALL
                .into_iter()
                .filter(|&coding| entry.body(BodySlot::Encoding(coding)).is_some());
            coding = accepted.best(stored);
            stored_body = entry.body(BodySlot::Encoding(coding));
        }
        if access == Access::Hit {
            entry.hits.record();
            cached.record_hit_for_disk_admission();
            if let Some(body) = &stored_body {
                body.hits.record();
                self.consider_memfd(entry, BodySlot::Encoding(coding), body);
            }
        }
        let (is_transcoded, reader) = match stored_body {
            Some(body) => (body.is_transcoded, Reader::new(body)?),
            None => self.make_copy(entry, cached.head.transcode_from?, coding)?,
        };
        Some(OpenedBody { reader, transcoded_to: if is_transcoded { Some(coding) } else { None } })
    }

    /// Counts a hit on `body`, and moves it to a memory file once it is popular enough. If that
    /// fails, it stays where it is.
    fn consider_memfd(self: &Arc<Self>, entry: &Arc<Entry>, slot: BodySlot, body: &Arc<Body>) {
        let is_eligible = body.hits_towards_memfd.load(Relaxed) < HITS_BEFORE_MEMFD
            && body.memfd.is_none()
            && body.complete.get().is_some()
            && body.length().is_some_and(|length| length >= MEMFD_BYTES_MIN)
            && self.memfd_pool.has_room()
            && !self.transcoder.is_busy();
        if !is_eligible {
            return;
        }
        let hits = body.hits_towards_memfd.fetch_add(1, Relaxed) + 1;
        if hits != HITS_BEFORE_MEMFD {
            return;
        }
        let cache = Arc::clone(self);
        let entry = Arc::clone(entry);
        let body = Arc::clone(body);
        self.transcoder.run(move || {
            let Some(chunks) = body.complete.get() else { return };
            let Some(memfd) = cache.memfd_pool.store(chunks) else { return };
            let memfd = Arc::new(memfd);
            let bytes = memfd.to_bytes();
            let chunks = bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)).collect();
            cache.memory.replace_body(&entry, slot, body.moved_to(memfd, chunks));
        });
    }

    /// Starts a copy in `coding` from any other. Returns whether its bytes differ from the
    /// origin's, and its reader.
    fn make_copy(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        origin_coding: Coding,
        coding: Coding,
    ) -> Option<(bool, Reader)> {
        let copies = Coding::ALL
            .into_iter()
            .filter_map(|coding| Some((coding, entry.body(BodySlot::Encoding(coding))?)));
        // Prefer a complete source, and then the origin's coding. `rev` makes the first win a tie.
        let (from, source) = copies.rev().max_by_key(|(coding, body)| {
            (body.complete.get().is_some(), *coding == origin_coding)
        })?;
        let source = Reader::new(source)?;
        // Decompressing our own compressed copy reproduces the origin's bytes, so the result is not
        // marked as transcoded.
        let is_restored = coding == Coding::Identity && origin_coding == Coding::Identity;
        let kind = if is_restored { BodyKind::Restored } else { BodyKind::Transcoded };
        let length = if is_restored { entry.length.get().copied() } else { None };
        let body = Body::new(length, kind, &self.memory.allocated_body_bytes);
        let reader = Reader::new(Arc::clone(&body))?;
        if let Some(first) = self.memory.add_body(entry, BodySlot::Encoding(coding), &body) {
            return Some((first.is_transcoded, Reader::new(first)?));
        }
        let effort = if body.is_stream_only() { Effort::Streamed } else { Effort::Stored };
        let filler = Filler::new(self, entry, BodySlot::Encoding(coding), body, kind);
        self.transcoder
            .spawn(source, from, coding, effort, |output| filler.fill_from_stream(output));
        Some((!is_restored, reader))
    }

    /// Compresses fetched text even if no client has asked for that, so that memory holds more.
    pub(crate) fn compress_in_background(self: &Arc<Self>, entry: &Arc<Entry>) {
        let has_only_uncompressed = || entry.bodies().iter().all(|body| !body.is_transcoded);
        if entry.head.load().transcode_from == Some(Coding::Identity)
            && is_worth_compressing(entry)
            && has_only_uncompressed()
            && self.memory.has(entry)
            && !self.transcoder.is_busy()
        {
            self.make_copy(entry, Coding::Identity, Coding::Brotli);
        }
    }

    /// Once an uncompressed and a compressed copy are complete, drops the compressed one if it
    /// saves too little, or else the uncompressed one if it has had no hit.
    pub(crate) fn drop_redundant_copy(&self, entry: &Entry) {
        let complete = |coding| {
            entry.body(BodySlot::Encoding(coding)).filter(|body| body.complete.get().is_some())
        };
        let Some(uncompressed) = complete(Coding::Identity) else { return };
        if uncompressed.is_transcoded {
            return;
        }
        let Some(compressed) = Coding::ALL[1..].iter().find_map(|&coding| complete(coding)) else {
            return;
        };
        if !is_worth_compressing(entry) || compressed.written() > uncompressed.written() / 10 * 9 {
            entry.incompressible.store(true, Relaxed);
            self.memory.remove(compressed.id);
        } else if !uncompressed.hits.any() {
            self.memory.remove(uncompressed.id);
        }
    }
}

fn is_worth_compressing(entry: &Entry) -> bool {
    !entry.incompressible.load(Relaxed)
        && entry.length.get().is_none_or(|&length| length >= COMPRESS_BYTES_MIN)
}
