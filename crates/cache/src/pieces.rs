//! Large files that are fetched and kept piece by piece, so that a seek waits for one piece only.

use std::ops::Range;
use std::sync::Arc;

use forestall_policy::NoCacheReason;

use crate::body::Body;
use crate::entry::{Content, Entry, Place};
use crate::{
    Access, AdmissionHint, Cache, CachedResponse, Filler, Head, Key, NewHead, Reader, Tier,
};

/// The size of every piece but the last.
pub const PIECE_BYTES: u64 = 1 << 20;

/// The bytes of piece `index`, in a file of `length`.
pub fn piece_range(index: u64, length: u64) -> Range<u64> {
    let start = index * PIECE_BYTES;
    start..start.saturating_add(PIECE_BYTES).min(length)
}

impl Cache {
    /// Stores the head of a file of `length`, with none of its pieces yet, if admission lets it.
    pub fn admit_in_pieces(
        &self,
        key: &Key,
        draft: NewHead,
        length: u64,
        claim: AdmissionHint,
    ) -> Result<CachedResponse, NoCacheReason> {
        if self.limits.memory_bytes < 4 * PIECE_BYTES {
            return Err(NoCacheReason::TooLarge);
        }
        if self.is_overcommitted() {
            return Err(NoCacheReason::MemoryFull);
        }
        let (hash, tiers) = self.judge(key, PIECE_BYTES, claim);
        // A file that is stored is counted piece by piece.
        let refused = |_: &NoCacheReason| self.counts.judged(false, length.min(PIECE_BYTES));
        let standing = self.standing(hash, claim, tiers).inspect_err(refused)?;
        let head = Arc::new(Head::new(draft));
        let content = Content::Pieces(Default::default());
        let entry = Entry::new(key.clone(), Arc::clone(&head), content, Some(length));
        let entry = Arc::new(Entry { standing, ..entry });
        self.memory.insert(&entry);
        self.supersede(&entry);
        Ok(CachedResponse::in_memory(entry, head))
    }

    /// Opens a piece. If nobody has begun to fetch it, the caller gets its writer too, and must.
    pub fn open_piece(
        self: &Arc<Self>,
        found: &CachedResponse,
        index: u64,
        visit: Access,
    ) -> Option<(Reader, Option<Filler>)> {
        let (entry, place) = (&found.entry, Place::Piece(index));
        // The head must outlast the pieces that a long download pushes through the queues.
        entry.hits.record();
        let range = piece_range(index, found.length()?);
        let (length, held) = (range.end.checked_sub(range.start)?, &self.memory.held);
        let on_disk = || Some(Body::on_disk(entry.piece_on_disk(index)?, length, false, held));
        if let Some(body) = entry.body(place).or_else(on_disk) {
            if visit == Access::Hit {
                body.hits.record();
                entry.earn_piece(index, &body);
            }
            return Some((Reader::new(body)?, None));
        }
        let body = Body::new(Some(length), false, held);
        let reader = Reader::new(Arc::clone(&body))?;
        if let Some(first) = self.memory.add_body(entry, place, &body) {
            return Some((Reader::new(first)?, None));
        }
        entry.judge_piece(index, &body, visit);
        Some((reader, Some(Filler::new(self, entry, (place, body), false))))
    }
}

impl CachedResponse {
    /// The slower tier of the pieces that `range` touches, if each is here or on its way.
    pub fn has_pieces(&self, range: &Range<u64>) -> Option<Tier> {
        let tier = |index| match self.entry.body(Place::Piece(index)) {
            Some(_) => Some(Tier::Memory),
            None => self.entry.has_piece_on_disk(index).then_some(Tier::Disk),
        };
        (range.start / PIECE_BYTES..range.end.div_ceil(PIECE_BYTES))
            .try_fold(self.tier, |slowest, index| Some(slowest.max(tier(index)?)))
    }
}
