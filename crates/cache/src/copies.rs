//! Chooses the coding that a client gets, and makes each coding's copy once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_policy::coding::{AcceptEncoding, COMPRESS_BYTES_MIN, Coding};

use crate::body::Body;
use crate::entry::{Entry, Place};
use crate::sizes::CHUNK_BYTES;
use crate::{Access, Cache, CachedResponse, Effort, Filler, Reader};

/// Below this, a copy costs less than the second system call.
const SEALED_BYTES_MIN: u64 = 64 << 10;
/// The move costs about as much as this many copies.
const HITS_BEFORE_SEALING: u8 = 4;

/// A body, ready to be sent.
#[derive(Debug)]
pub struct OpenedBody {
    /// Its bytes.
    pub reader: Reader,
    /// Its coding, if that is our work and not the origin's.
    pub recoded: Option<Coding>,
}

impl Cache {
    /// Opens a whole body in the best coding for a client. `None` if it has just gone.
    pub fn open(
        self: &Arc<Self>,
        found: &CachedResponse,
        accepted: AcceptEncoding,
        visit: Access,
    ) -> Option<OpenedBody> {
        let entry = &found.entry;
        let mut coding = match found.head.recodable {
            None => Coding::Identity,
            Some(Coding::Identity) if !is_worth_compressing(entry) => Coding::Identity,
            Some(origins) if origins != Coding::Identity && accepted.allows(origins) => origins,
            Some(_) => accepted.best(Coding::ALL),
        };
        let mut present = entry.body(Place::Copy(coding));
        if present.is_none() && self.recoder.is_busy() {
            let stored = Coding::ALL.into_iter().filter(|&c| entry.body(Place::Copy(c)).is_some());
            coding = accepted.best(stored);
            present = entry.body(Place::Copy(coding));
        }
        if visit == Access::Hit {
            entry.hits.record();
            found.earn();
            if let Some(body) = &present {
                body.hits.record();
                self.consider_sealing(entry, Place::Copy(coding), body);
            }
        }
        let (recoded, reader) = match present {
            Some(body) => (body.recoded, Reader::new(body)?),
            None => self.make_copy(entry, found.head.recodable?, coding)?,
        };
        Some(OpenedBody { reader, recoded: recoded.then_some(coding) })
    }

    /// Counts a hit on `body`, and has it sealed once that pays. Where that fails it stays as it is.
    fn consider_sealing(self: &Arc<Self>, entry: &Arc<Entry>, place: Place, body: &Arc<Body>) {
        let is_due = body.sends.load(Relaxed) < HITS_BEFORE_SEALING
            && body.sealed.is_none()
            && body.complete.get().is_some()
            && body.length() >= Some(SEALED_BYTES_MIN)
            && self.sealer.has_room()
            && !self.recoder.is_busy()
            && body.sends.fetch_add(1, Relaxed) + 1 == HITS_BEFORE_SEALING;
        if !is_due {
            return;
        }
        let (cache, entry, body) = (Arc::clone(self), Arc::clone(entry), Arc::clone(body));
        self.recoder.run(move || {
            if let Some(sealed) = body.complete.get().and_then(|chunks| cache.sealer.seal(chunks)) {
                let sealed = Arc::new(sealed);
                let bytes = sealed.to_bytes();
                let chunks =
                    bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)).collect();
                cache.memory.replace_body(&entry, place, body.moved_to(sealed, chunks));
            }
        });
    }

    /// Starts a copy in `coding` from any other, and returns whether it counts as recoded.
    fn make_copy(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        origins: Coding,
        coding: Coding,
    ) -> Option<(bool, Reader)> {
        let copies = Coding::ALL.into_iter().filter_map(|c| Some((c, entry.body(Place::Copy(c))?)));
        let (from, source) =
            copies.min_by_key(|(c, b)| (b.complete.get().is_none(), *c != origins))?;
        let source = Reader::new(source)?;
        // Decoding gives the origin's plain bytes back exactly. Nothing else does.
        let restored = coding == Coding::Identity && origins == Coding::Identity;
        let length = entry.length.get().copied().filter(|_| restored);
        let body = Body::new(length, !restored, &self.memory.held);
        let reader = Reader::new(Arc::clone(&body))?;
        if let Some(first) = self.memory.add_body(entry, Place::Copy(coding), &body) {
            return Some((first.recoded, Reader::new(first)?));
        }
        let effort = if body.is_released() { Effort::Streamed } else { Effort::Stored };
        let filler = Filler::new(self, entry, (Place::Copy(coding), body), false);
        self.recoder.spawn(source, from, coding, effort, |output| filler.fill_from(output));
        Some((!restored, reader))
    }

    /// Compresses fetched text that no client has asked to have compressed, to hold more of it.
    pub(crate) fn compress_at_rest(self: &Arc<Self>, entry: &Arc<Entry>) {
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

    /// With a plain and a compressed copy complete, drops the one that has not earned its memory.
    pub(crate) fn drop_needless_copy(&self, entry: &Entry) {
        let complete = |c| entry.body(Place::Copy(c)).filter(|body| body.complete.get().is_some());
        let Some(plain) = complete(Coding::Identity).filter(|plain| !plain.recoded) else { return };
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
