//! Large files that are fetched and kept piece by piece, so that a seek waits for one piece only.

use std::ops::Range;
use std::sync::Arc;

use forestall_policy::Refusal;

use crate::body::Body;
use crate::entry::{Content, Entry, Place};
use crate::{Cache, Draft, Filler, Found, Head, Key, Reader, Visit};

/// The size of every piece but the last.
pub const PIECE_BYTES: u64 = 1 << 20;

/// The bytes of piece `index`, in a file of `length`.
pub fn piece_range(index: u64, length: u64) -> Range<u64> {
    let start = index * PIECE_BYTES;
    start..start.saturating_add(PIECE_BYTES).min(length)
}

impl Cache {
    /// Stores the head of a file of `length`, with none of its pieces yet.
    pub fn store_in_pieces(&self, key: &Key, draft: Draft, length: u64) -> Result<Found, Refusal> {
        if self.limits.memory_bytes < 4 * PIECE_BYTES {
            return Err(Refusal::TooLarge);
        }
        if self.memory.is_overcommitted() {
            return Err(Refusal::NoRoom);
        }
        let head = Arc::new(Head::new(draft));
        let content = Content::Pieces(Default::default());
        let entry = Arc::new(Entry::new(key.clone(), Arc::clone(&head), content, Some(length)));
        self.memory.insert(&entry, None);
        self.memory.supersede(&entry);
        Ok(Found { entry, head })
    }

    /// Opens a piece. If nobody has begun to fetch it, the caller gets its writer too, and must.
    pub fn open_piece(
        self: &Arc<Self>,
        found: &Found,
        index: u64,
        visit: Visit,
    ) -> Option<(Reader, Option<Filler>)> {
        let (entry, place) = (&found.entry, Place::Piece(index));
        // The head must outlast the pieces that a long download pushes through the queues.
        entry.hits.record();
        if let Some(body) = entry.body(place) {
            if visit == Visit::Again {
                body.hits.record();
            }
            return Some((Reader::new(body)?, None));
        }
        let range = piece_range(index, found.length()?);
        let body = Body::new(Some(range.end.checked_sub(range.start)?), false, &self.memory.held);
        let reader = Reader::new(Arc::clone(&body))?;
        if let Some(first) = self.memory.add_body(entry, place, &body) {
            return Some((Reader::new(first)?, None));
        }
        let filler =
            Filler { cache: Arc::clone(self), entry: Arc::clone(entry), body, is_first: false };
        Some((reader, Some(filler)))
    }
}

impl Found {
    /// Whether every piece that `range` touches is here or on its way.
    pub fn has_pieces(&self, range: &Range<u64>) -> bool {
        (range.start / PIECE_BYTES..range.end.div_ceil(PIECE_BYTES))
            .all(|index| self.entry.body(Place::Piece(index)).is_some())
    }
}
