//! Writes again what has earned it, as its segment is evicted.

use std::collections::HashSet;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::atomic::Ordering::SeqCst;

use super::entries::piece_hash;
use super::fault::Patience;
use super::object::{Extent, Object, PIECE_CHUNKS, Stored};
use super::record::{HEADER_BYTES, Header, Record};
use super::segments::{PREAMBLE, Segment};
use super::tier::read_chunk;
use super::writer::Writer;
use crate::counts::Count;
use crate::{Key, PIECE_BYTES};

/// No key is longer, so a header that says otherwise is damaged.
const KEY_BYTES_MAX: u64 = 1 << 20;

impl Writer<'_> {
    pub(super) fn rescue(&mut self, victim: &Segment) {
        let mut seen = HashSet::new();
        for (header, key) in headers(victim) {
            if self.log.budget.is_some_and(|budget| budget.is_spent()) {
                return;
            }
            let hash = self.disk.hash(&key);
            // Most objects are one record, and are decided without a look at the index.
            let is_alone = header.head_bytes > 0 && header.data_bytes > 0;
            let is_wanted = match is_alone {
                true => self.disk.admission.keep(hash, header.data_bytes),
                false => seen.insert(header.object),
            };
            if is_wanted {
                self.rescue_object(victim, (hash, &Key::new(key)), header.object, is_alone);
            }
        }
    }

    fn rescue_object(
        &mut self,
        victim: &Segment,
        (hash, key): (u64, &Key),
        id: u64,
        has_earned: bool,
    ) -> Option<()> {
        let Stored { head, object: old, spot, .. } = self.find(hash, key, id)?;
        let is_touched = |extent: &Extent| extent.spot.segment == victim.id;
        let admission = &self.disk.admission;
        let touched = old.extents.iter().filter(|extent| is_touched(extent));
        let part_bytes = touched.map(|extent| u64::from(extent.spot.bytes)).sum();
        let is_wanted = (spot.segment == victim.id || old.extents.iter().any(is_touched))
            && self.tier.is_whole(&old)
            && old.whole.is_none_or(|whole| {
                has_earned || admission.keep_part(hash, whole.bytes, part_bytes)
            })
            && !self.disk.is_purged(self.tier, key, &head, Patience::Wait).unwrap_or(true);
        is_wanted.then_some(())?;

        let (moving, mut staying): (Vec<_>, Vec<_>) =
            old.extents.iter().copied().partition(is_touched);
        staying.retain(|extent| self.tier.segments.holding(extent.spot).is_some());
        let mut new = Object { extents: staying, ..old };
        let (mut small, mut has_moved, mut last_piece) = (None, false, None);
        for (extent, chunk) in moving.iter().flat_map(|e| e.chunks().map(move |chunk| (e, chunk))) {
            let piece = u64::from(chunk / PIECE_CHUNKS);
            if new.whole.is_none() && last_piece.is_none_or(|(last, _)| last != piece) {
                last_piece = Some((piece, admission.keep(piece_hash(hash, piece), PIECE_BYTES)));
            }
            if last_piece.is_some_and(|(_, is_kept)| !is_kept) {
                continue;
            }
            let spot = extent.spot_of(chunk, key);
            let data = read_chunk(victim, spot, (key, id, chunk), Patience::Wait).ok()?;
            if new.is_small() {
                small = Some(data);
            } else {
                let record =
                    Record { object: id, chunk, key: key.as_bytes(), head: &[], data: &data };
                new.add(chunk, self.append(&record)?);
            }
            has_moved = true;
        }
        (has_moved || (spot.segment == victim.id && !new.extents.is_empty())).then_some(())?;
        let spot =
            self.append_head((hash, key, &head), &mut new, small.as_deref(), Self::append)?;
        self.disk.counts.add(Count::DiskRewrites, 1);
        for entry in self.disk.in_memory(key, id) {
            entry.standing.iter().for_each(|standing| standing.set_stored(new.clone(), spot));
        }
        Some(())
    }
}

/// Each record's header and key, unchecked, as far as they make sense. Bodies are skipped.
fn headers(segment: &Segment) -> impl Iterator<Item = (Header, Vec<u8>)> {
    let mut input = BufReader::with_capacity(64 << 10, &segment.file);
    let mut left = match input.seek(SeekFrom::Start(PREAMBLE.len() as u64)) {
        Ok(start) => segment.length.load(SeqCst).saturating_sub(start),
        Err(_) => 0,
    };
    std::iter::from_fn(move || {
        let mut bytes = [0; HEADER_BYTES];
        input.read_exact(&mut bytes).ok()?;
        let header = Some(Header::read(&bytes)).filter(|h| h.key_bytes <= KEY_BYTES_MAX)?;
        left = left.checked_sub(header.record_bytes())?;
        let mut key = vec![0; header.key_bytes as usize];
        input.read_exact(&mut key).ok()?;
        input.seek_relative((header.head_bytes + header.data_bytes) as i64).ok()?;
        Some((header, key))
    })
}
