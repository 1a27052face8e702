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
    /// Its coding, if that is our work and not the origin's.
    pub recoded: Option<Coding>,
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
        let mut coding = match cached.head.recodable {
            None => Coding::Identity,
            Some(Coding::Identity) if !is_worth_compressing(entry) => Coding::Identity,
            Some(origin_coding)
                if origin_coding != Coding::Identity && accepted.allows(origin_coding) =>
            {
                origin_coding
            }
            Some(_) => accepted.best(Coding::ALL),
        };
        let mut present = entry.body(BodySlot::Encoding(coding));
        if present.is_none() && self.recoder.is_busy() {
            let stored =
                Coding::ALL.into_iter().filter(|&c| entry.body(BodySlot::Encoding(c)).is_some());
            coding = accepted.best(stored);
            present = entry.body(BodySlot::Encoding(coding));
        }
        if access == Access::Hit {
            entry.hits.record();
            cached.record_hit_for_disk_admission();
            if let Some(body) = &present {
                body.hits.record();
                self.consider_memfd(entry, BodySlot::Encoding(coding), body);
            }
        }
        let (recoded, reader) = match present {
            Some(body) => (body.recoded, Reader::new(body)?),
            None => self.make_copy(entry, cached.head.recodable?, coding)?,
        };
        Some(OpenedBody { reader, recoded: if recoded { Some(coding) } else { None } })
    }

    /// Counts a hit on `body`, and moves it to a memory file once it is popular enough. If that
    /// fails, it stays where it is.
    fn consider_memfd(self: &Arc<Self>, entry: &Arc<Entry>, slot: BodySlot, body: &Arc<Body>) {
        let is_eligible = body.hits_towards_memfd.load(Relaxed) < HITS_BEFORE_MEMFD
            && body.memfd.is_none()
            && body.complete.get().is_some()
            && body.length().is_some_and(|length| length >= MEMFD_BYTES_MIN)
            && self.memfd_pool.has_room()
            && !self.recoder.is_busy();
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
        self.recoder.run(move || {
            let Some(chunks) = body.complete.get() else { return };
            let Some(memfd) = cache.memfd_pool.store(chunks) else { return };
            let memfd = Arc::new(memfd);
            let bytes = memfd.to_bytes();
            let chunks = bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)).collect();
            cache.memory.replace_body(&entry, slot, body.moved_to(memfd, chunks));
        });
    }

    /// Starts a copy in `coding` from any other, and returns whether it counts as recoded.
    fn make_copy(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        origin_coding: Coding,
        coding: Coding,
    ) -> Option<(bool, Reader)> {
        let copies =
            Coding::ALL.into_iter().filter_map(|c| Some((c, entry.body(BodySlot::Encoding(c))?)));
        // Prefer a complete source, and then the origin's coding.
        let (from, source) =
            copies.min_by_key(|(c, b)| (b.complete.get().is_none(), *c != origin_coding))?;
        let source = Reader::new(source)?;
        // Decoding gives the origin's plain bytes back exactly. Nothing else does.
        let restored = coding == Coding::Identity && origin_coding == Coding::Identity;
        let kind = if restored { BodyKind::Restored } else { BodyKind::Recoded };
        let length = if restored { entry.length.get().copied() } else { None };
        let body = Body::new(length, kind, &self.memory.allocated_body_bytes);
        let reader = Reader::new(Arc::clone(&body))?;
        if let Some(first) = self.memory.add_body(entry, BodySlot::Encoding(coding), &body) {
            return Some((first.recoded, Reader::new(first)?));
        }
        let effort = if body.is_stream_only() { Effort::Streamed } else { Effort::Stored };
        let filler = Filler::new(self, entry, BodySlot::Encoding(coding), body, kind);
        self.recoder.spawn(source, from, coding, effort, |output| filler.fill_from(output));
        Some((!restored, reader))
    }

    /// Compresses fetched text even if no client has asked for that, so that memory holds more.
    pub(crate) fn compress_in_background(self: &Arc<Self>, entry: &Arc<Entry>) {
        let only_plain = || entry.bodies().iter().all(|body| !body.recoded);
        if entry.head.load().recodable == Some(Coding::Identity)
            && is_worth_compressing(entry)
            && only_plain()
            && self.memory.has(entry)
            && !self.recoder.is_busy()
        {
            self.make_copy(entry, Coding::Identity, Coding::Brotli);
        }
    }

    /// Once a plain and a compressed copy are complete, drops the compressed one if it saves too
    /// little, or else the plain one if it has had no hit.
    pub(crate) fn drop_redundant_copy(&self, entry: &Entry) {
        let complete =
            |c| entry.body(BodySlot::Encoding(c)).filter(|body| body.complete.get().is_some());
        let Some(plain) = complete(Coding::Identity) else { return };
        if plain.recoded {
            return;
        }
        let Some(compressed) = Coding::ALL[1..].iter().find_map(|&c| complete(c)) else { return };
        if !is_worth_compressing(entry) || compressed.written() > plain.written() / 10 * 9 {
            entry.incompressible.store(true, Relaxed);
            self.memory.remove(compressed.id);
        } else if !plain.hits.any() {
            self.memory.remove(plain.id);
        }
    }
}

fn is_worth_compressing(entry: &Entry) -> bool {
    !entry.incompressible.load(Relaxed)
        && entry.length.get().is_none_or(|&length| length >= COMPRESS_BYTES_MIN)
}
