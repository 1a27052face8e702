//! How an entry stands with the disk: whether it has earned a place there, and whether it has one.
//!
//! Being wrong here brings back a response that was replaced. So only an entry that is still in
//! memory's index may be written: whatever replaces it takes it out first, and then tells the disk.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use forestall_policy::admission::{Admit, Tiers};
use forestall_policy::coding::Coding;
use parking_lot::Mutex;

use super::Disk;
use super::chunks::{Chunks, hold};
use super::index::Digest;
use super::object::{Object, PIECE_CHUNKS, anchor, chunks_of};
use super::queue::{Job, Work};
use super::record::Spot;
use crate::body::Body;
use crate::counts::Count;
use crate::entry::{Content, Entry, Place};
use crate::{Access, Head, PIECE_BYTES, piece_range};

/// Anchors that are no segment. The first is before every segment, and the second after.
const NOT_ON_DISK: u64 = 0;
const ON_ITS_WAY: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Standing {
    pub(super) disk: Arc<Disk>,
    pub(super) hash: u64,
    admit: Admit,
    /// The oldest segment that it needs. While that is there, a hit has nothing to do.
    anchor: AtomicU64,
    object: Mutex<Option<Object>>,
    pub(super) is_admitted: AtomicBool,
    was_dropped: AtomicBool,
    /// It is in memory's index.
    pub(crate) is_listed: AtomicBool,
    /// It was read from the disk, so whatever was fetched is newer.
    pub(crate) was_found: bool,
}

impl Standing {
    /// For a response that is being fetched.
    pub(crate) fn new(disk: &Arc<Disk>, hash: u64, admit: Admit, tiers: Tiers) -> Standing {
        Standing {
            disk: Arc::clone(disk),
            hash,
            admit,
            anchor: NOT_ON_DISK.into(),
            object: Mutex::new(None),
            is_admitted: (tiers == Tiers::Both).into(),
            was_dropped: false.into(),
            is_listed: false.into(),
            was_found: false,
        }
    }

    pub(super) fn found(
        disk: &Arc<Disk>,
        hash: u64,
        admit: Admit,
        (object, head): (Object, Spot),
    ) -> Standing {
        Standing {
            anchor: anchor(&object, head).into(),
            object: Mutex::new(Some(object)),
            was_found: true,
            ..Standing::new(disk, hash, admit, Tiers::Memory)
        }
    }

    pub(super) fn settle(&self, object: Object, head: Spot) {
        self.anchor.store(anchor(&object, head), SeqCst);
        *self.object.lock() = Some(object);
        self.was_dropped.store(false, Relaxed);
    }

    pub(super) fn object_id(&self) -> Option<u64> {
        self.object.lock().as_ref().map(|object| object.id)
    }

    /// A later hit tries again.
    pub(super) fn drop_fill(&self, body: &Body) {
        let _ = self.anchor.compare_exchange(ON_ITS_WAY, NOT_ON_DISK, SeqCst, SeqCst);
        body.is_admitted.store(false, SeqCst);
        if !self.was_dropped.swap(true, Relaxed) {
            self.disk.counts.add(Count::DiskDroppedFills, 1);
        }
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        (self.disk.oldest.load(SeqCst)..ON_ITS_WAY).contains(&self.anchor.load(SeqCst))
    }

    fn needs_place(&self, anchor: u64) -> bool {
        anchor < self.disk.oldest.load(Relaxed)
    }

    /// Asks whether a hit has earned a place on disk, and notes in `is_admitted` that it has.
    fn promotes(&self, hash: u64, bytes: u64, is_admitted: &AtomicBool) -> bool {
        let has_earned = self.disk.admission.promote(self.admit, hash, bytes);
        if has_earned && !is_admitted.swap(true, SeqCst) {
            self.disk.counts.add(Count::Admissions, 1);
        }
        has_earned
    }

    fn send(&self, entry: &Arc<Entry>, place: Place, body: &Arc<Body>) {
        let job =
            Job { hash: self.hash, work: Work::Fill(Arc::clone(entry), place, Arc::clone(body)) };
        let queue = &self.disk.queue;
        if !(queue.takes_fills() && queue.push(job, || self.is_listed.load(SeqCst))) {
            self.drop_fill(body);
        }
    }
}

impl Entry {
    /// Counts a hit in memory on a whole body, which may earn it a place on disk.
    pub(crate) fn earn(self: &Arc<Self>) {
        let Some(standing) = &self.standing else { return };
        standing.disk.admission.hit(standing.hash);
        if standing.needs_place(standing.anchor.load(Relaxed)) {
            let bytes = self.length.get().copied().unwrap_or(0);
            if matches!(self.content, Content::Whole(_))
                && standing.promotes(standing.hash, bytes, &standing.is_admitted)
            {
                self.offer();
            }
        }
    }

    /// Hands an admitted body to the writer, once it has arrived and any compression has ended.
    pub(crate) fn offer(self: &Arc<Self>) {
        let Some(standing) = self.standing.as_ref().filter(|s| s.is_admitted.load(SeqCst)) else {
            return;
        };
        let Some((coding, body)) = self.best_copy() else { return };
        let claim = |anchor| standing.needs_place(anchor).then_some(ON_ITS_WAY);
        if body.length() <= Some(standing.disk.plan.object_bytes_max)
            && standing.anchor.fetch_update(SeqCst, SeqCst, claim).is_ok()
        {
            standing.send(self, Place::Copy(coding), &body);
        }
    }

    /// The copy that most clients can take as it is: the origin's if that is compressed, and else
    /// a compressed one.
    fn best_copy(&self) -> Option<(Coding, Arc<Body>)> {
        let origins = self.head.load().recodable.filter(|&coding| coding != Coding::Identity);
        let order = [Coding::Brotli, Coding::Gzip, Coding::Zstd, Coding::Identity];
        let mut best = None;
        for coding in origins.into_iter().chain(order) {
            let Some(body) = self.body(Place::Copy(coding)) else { continue };
            body.complete.get()?;
            best = best.or(Some((coding, body)));
        }
        best
    }

    /// Tells the disk of a head that has taken the place of `old`. The body is not written again.
    pub(crate) fn freshened(self: &Arc<Self>, old: &Head) {
        let Some(standing) = &self.standing else { return };
        if self.head.load().tags.hashes() != old.tags.hashes() {
            // Even if the new head is dropped, the old one must not outlive a purge of a new tag.
            standing.disk.forget(standing.hash, Digest::of(&old.variant));
            *standing.object.lock() = None;
            standing.anchor.store(NOT_ON_DISK, SeqCst);
        } else if standing.object_id().is_some() && standing.disk.queue.takes_fills() {
            let job = Job { hash: standing.hash, work: Work::Freshen(Arc::clone(self)) };
            standing.disk.queue.push(job, || true);
        }
    }

    /// Has the disk forget what this entry stands for or replaces. `true` if there may be any.
    pub(crate) fn forget_on_disk(&self) -> bool {
        let Some(Standing { disk, hash, .. }) = &self.standing else { return false };
        disk.spools.cancel_others(*hash, self);
        disk.forget(*hash, Digest::of(&self.head.load().variant))
    }

    /// Counts the bytes of a body whose length was not known when it was judged.
    pub(crate) fn count_judged_bytes(&self, bytes: u64) {
        if let Some(Standing { disk, is_admitted, .. }) = &self.standing {
            disk.counts.add_bytes(is_admitted.load(SeqCst), bytes);
        }
    }

    /// Judges a piece that is about to be fetched. Each earns its place by itself, so one viewing
    /// of a film, in many ranges, is still one hit.
    pub(crate) fn judge_piece(&self, index: u64, body: &Body, visit: Access) {
        let Some(standing) = &self.standing else { return };
        let is_second = visit == Access::Fill && standing.is_admitted.load(SeqCst);
        let (disk, hash) = (&standing.disk, piece_hash(standing.hash, index));
        let bytes = body.length().unwrap_or(0);
        let tiers = disk.admission.miss(standing.admit, hash, bytes, is_second);
        disk.counts.judged(tiers == Tiers::Both, bytes);
        body.is_admitted.store(tiers == Tiers::Both, SeqCst);
    }

    /// Counts a hit on a piece, in either tier.
    pub(crate) fn earn_piece(self: &Arc<Self>, index: u64, body: &Arc<Body>) {
        let Some(standing) = &self.standing else { return };
        let hash = piece_hash(standing.hash, index);
        standing.disk.admission.hit(hash);
        if !body.is_admitted.load(SeqCst)
            && !self.has_piece_on_disk(index)
            && standing.promotes(hash, PIECE_BYTES, &body.is_admitted)
        {
            self.offer_piece(index, body);
        }
    }

    pub(crate) fn offer_piece(self: &Arc<Self>, index: u64, body: &Arc<Body>) {
        if let Some(standing) = &self.standing
            && body.is_admitted.load(SeqCst)
            && body.complete.get().is_some()
        {
            standing.send(self, Place::Piece(index), body);
        }
    }

    pub(crate) fn has_piece_on_disk(&self, index: u64) -> bool {
        let held = |standing: &Standing| {
            let (tier, object) = (standing.disk.sound_tier()?, standing.object.lock());
            hold(&tier, object.as_ref()?, &piece_chunks(index, *self.length.get()?)?)
        };
        self.standing.as_ref().and_then(held).is_some()
    }

    pub(crate) fn piece_on_disk(&self, index: u64) -> Option<Chunks> {
        let Standing { disk, object, .. } = self.standing.as_ref()?;
        let (tier, object) = (disk.sound_tier()?, object.lock());
        let name = (&self.key, Digest::of(&self.head.load().variant));
        Chunks::pin(disk, &tier, name, object.as_ref()?, piece_chunks(index, *self.length.get()?)?)
    }
}

fn piece_chunks(index: u64, length: u64) -> Option<Range<u32>> {
    let first = u32::try_from(index).ok()?.checked_mul(PIECE_CHUNKS)?;
    let bytes = piece_range(index, length);
    Some(first..first.checked_add(chunks_of(bytes.end.checked_sub(bytes.start)?))?)
}

/// What admission knows a piece by.
pub(super) fn piece_hash(hash: u64, index: u64) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(hash, &index.to_le_bytes())
}
