//! Admission's state as bytes, to outlast a restart. `spec/admission.md` has the format.

use std::sync::Arc;

use forestall_filter::RotatingFilter;
use twox_hash::XxHash64;

use super::counts::{COUNT_MAX, Counts};
use super::{Admission, History};

/// The magic, then version 1.
const HEAD: [u8; 8] = *b"FSAD\x01\0\0\0";

impl Admission {
    /// The filters, the counts and the threshold, with a version and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (filters, recorded_bytes) = {
            let history = self.history.lock();
            (history.seen.clone(), history.recorded_bytes)
        };
        let filters = filters.to_bytes();
        let counts = self.counts.load_full();
        let counts = counts.words();
        let level = self.threshold.level.get().to_bits();
        let fields = [self.sizing.disk_bytes, recorded_bytes, level, counts.len() as u64];
        let mut bytes = Vec::with_capacity(8 * (2 + fields.len() + counts.len()) + filters.len());
        bytes.extend(HEAD);
        bytes.extend(fields.into_iter().chain(counts).flat_map(u64::to_le_bytes));
        bytes.extend(filters);
        bytes.extend(XxHash64::oneshot(0, &bytes).to_le_bytes());
        bytes
    }

    /// Resumes from what [`Self::to_bytes`] wrote. Returns `false`, and changes nothing, if the
    /// bytes are damaged or of an unknown version. A state too large for this cache is dropped.
    pub fn restore(&self, bytes: &[u8]) -> bool {
        let Some(stored) = SavedState::read(bytes) else { return false };
        if (stored.seen.size_bytes() + 8 * stored.counts.len()) as u64 > self.sizing.bytes_max() {
            return true;
        }
        let history = &mut *self.history.lock();
        *history = History::new(stored.seen, stored.recorded_bytes);
        let counts = stored.counts.iter().map(|word| u64::from_le_bytes(*word));
        self.counts.store(Arc::new(Counts::new(counts)));
        // A disk of another size may have room again.
        let is_same_disk = stored.disk_bytes == self.sizing.disk_bytes;
        self.threshold.level.set(if is_same_disk { stored.level } else { 0.0 });
        true
    }
}

struct SavedState<'a> {
    disk_bytes: u64,
    recorded_bytes: u64,
    level: f64,
    counts: &'a [[u8; 8]],
    seen: RotatingFilter,
}

impl<'a> SavedState<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        if XxHash64::oneshot(0, body) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let (words, []) = body.strip_prefix(&HEAD)?.as_chunks::<8>() else { return None };
        let (fields, rest) = words.split_first_chunk()?;
        let [disk_bytes, recorded_bytes, level, length] = fields.map(u64::from_le_bytes);
        let (counts, filters) = rest.split_at_checked(length.try_into().ok()?)?;
        let seen = RotatingFilter::from_bytes(filters.as_flattened()).ok()?;
        let level = f64::from_bits(level);
        if counts.is_empty() || !(0.0..=COUNT_MAX.into()).contains(&level) {
            return None;
        }
        Some(Self { disk_bytes, recorded_bytes, level, counts, seen })
    }
}
