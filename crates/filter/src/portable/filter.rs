//! The portable filter that owns its Base64, and takes keys while other threads read it.
//!
//! A character changes by compare-and-swap, and only ever gains bits. Relaxed ordering is enough:
//! a lookup that happens after an insert sees each character as the insert left it, or later.

use std::fmt;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::{KeyType, PortableHash, PortableHeader, PortableView, base64};
use crate::{Error, Stats, memory};

/// A Bloom filter that any language can read, held as the Base64 of its file.
///
/// Inserts and lookups take `&self` and no lock.
///
/// ```
/// use forestall_filter::PortableFilter;
///
/// let filter = PortableFilter::with_capacity(10_000, 1e-4, 0)?;
/// std::thread::scope(|scope| {
///     scope.spawn(|| filter.insert(b"/a"));
///     scope.spawn(|| filter.insert(b"/b"));
/// });
///
/// let loaded = PortableFilter::from_bytes(filter.to_bytes())?;
/// loaded.insert(b"/c");
/// assert!([b"/a", b"/b", b"/c"].iter().all(|path| loaded.may_contain(*path)));
/// # Ok::<(), forestall_filter::Error>(())
/// ```
pub struct PortableFilter {
    header: PortableHeader,
    /// The characters between the second line's quotes, from `text_offset` on.
    cells: Vec<AtomicU8>,
    /// A loaded filter keeps its file's buffer, header and all, to save moving the bits.
    text_offset: usize,
}

impl PortableFilter {
    /// An empty filter that has a false-positive rate of about `rate` once it holds `keys` keys.
    ///
    /// More keys than planned are never lost; they raise the rate. Filters have at least 2^15 bits.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, `seed` is 2^53 or more, or the filter is too large.
    pub fn with_capacity(keys: u64, rate: f64, seed: u64) -> Result<Self, Error> {
        let header = PortableHeader::plan(keys, rate, seed)?;
        let (unpadded, padded) = base64::encoded_len(header.bits());
        let mut cells = memory::allocate(padded, || AtomicU8::new(base64::EMPTY))?;
        cells[unpadded as usize..].fill_with(|| AtomicU8::new(b'='));
        Ok(Self { header, cells, text_offset: 0 })
    }

    /// Records in the header what the keys spell.
    #[must_use]
    pub fn with_key_type(mut self, key_type: KeyType) -> Self {
        self.header.set_key_type(key_type);
        self
    }

    /// Verifies a file, and takes over its buffer without decoding or copying it.
    ///
    /// # Errors
    ///
    /// As [`PortableView::new`].
    pub fn from_bytes(mut file: Vec<u8>) -> Result<Self, Error> {
        let view = PortableView::new(&file)?;
        let header = view.header().clone();
        let text = view.text_range();
        file.truncate(text.end);
        let (start, len, capacity) = file.into_raw_parts();
        // SAFETY: `AtomicU8` has the size, alignment and valid values of `u8`, and the allocation has
        // no other owner. Collecting an iterator would keep it too, but write every byte again.
        let cells = unsafe { Vec::from_raw_parts(start.cast::<AtomicU8>(), len, capacity) };
        Ok(Self { header, cells, text_offset: text.start })
    }

    /// The filter's file. It holds every key whose insert returned before this call.
    pub fn to_bytes(&self) -> Vec<u8> {
        // The checksum comes first but must cover the copy, since other threads may be inserting.
        let mut file = self.header.to_line(0);
        let line_len = file.len();
        file.reserve_exact(self.text().len() + 4);
        file.extend_from_slice(b"\n\"");
        file.extend(self.text().iter().map(|cell| cell.load(Relaxed)));
        let checksum = self.header.checksum(&file[line_len + 2..]);
        file[..line_len].copy_from_slice(&self.header.to_line(checksum));
        file.extend_from_slice(b"\"\n");
        file
    }

    /// The filter's parameters.
    pub fn header(&self) -> &PortableHeader {
        &self.header
    }

    /// Hashes `key` with this filter's seed.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> PortableHash {
        PortableHash::new(key, self.header.seed())
    }

    /// Adds a key. Every lookup that starts after this returns says "maybe" to it.
    #[inline]
    pub fn insert(&self, key: &[u8]) {
        self.insert_hash(self.hash(key));
    }

    /// Adds a key by its hash, which must have been made with this filter's seed.
    pub fn insert_hash(&self, hash: PortableHash) {
        for (cell, mask) in self.probes(hash) {
            set_bits(cell, mask);
        }
    }

    /// Returns `false` only if `key` was never inserted.
    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        // The first probe needs only the first hash, and turns away half of all absent keys.
        let seed = self.header.seed();
        let first = PortableHash::first_half(key, seed);
        let is_set = |(cell, mask): (&AtomicU8, u8)| base64::value(cell.load(Relaxed)) & mask != 0;
        self.probes(first).take(1).all(is_set)
            && self.probes(first.completed(key, seed)).skip(1).all(is_set)
    }

    /// Looks a key up by its hash, which must have been made with this filter's seed.
    #[inline]
    pub fn may_contain_hash(&self, hash: PortableHash) -> bool {
        self.probes(hash).all(|(cell, mask)| base64::value(cell.load(Relaxed)) & mask != 0)
    }

    /// Adds every key of `other`.
    ///
    /// # Errors
    ///
    /// [`Error::Incompatible`] unless both have the same size, probes, seed and key type.
    pub fn union_with(&self, other: &Self) -> Result<(), Error> {
        let ours = &self.header;
        let theirs = &other.header;
        Error::check_equal("size", ours.bits(), theirs.bits())?;
        Error::check_equal("probes", ours.probes(), theirs.probes())?;
        Error::check_equal("seed", ours.seed(), theirs.seed())?;
        Error::check_equal("key type", ours.key_type(), theirs.key_type())?;
        let used = base64::characters_used(ours.bits()) as usize;
        for (cell, source) in self.text()[..used].iter().zip(other.text()) {
            set_bits(cell, base64::value(source.load(Relaxed)));
        }
        Ok(())
    }

    /// The fill, and the count and rate that follow from it.
    pub fn stats(&self) -> Stats {
        let text = self.text();
        super::stats(&self.header, |index| text[index].load(Relaxed))
    }

    /// The memory that the bits take, in bytes: a third more than if they were packed.
    pub fn size_bytes(&self) -> usize {
        self.text().len()
    }

    #[inline]
    fn text(&self) -> &[AtomicU8] {
        &self.cells[self.text_offset..]
    }

    #[inline]
    fn probes(&self, hash: PortableHash) -> impl Iterator<Item = (&AtomicU8, u8)> {
        let text = self.text();
        hash.positions(self.header.bits(), self.header.probes()).map(|bit| {
            let (index, mask) = base64::locate(bit);
            (&text[index], mask)
        })
    }
}

#[inline]
fn set_bits(cell: &AtomicU8, mask: u8) {
    // An error means that the bits were set already.
    let _ = cell.fetch_update(Relaxed, Relaxed, |character| base64::with_bits(character, mask));
}

impl Clone for PortableFilter {
    fn clone(&self) -> Self {
        let cells = self.text().iter().map(|cell| AtomicU8::new(cell.load(Relaxed))).collect();
        Self { header: self.header.clone(), cells, text_offset: 0 }
    }
}

impl fmt::Debug for PortableFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortableFilter").field("header", &self.header).finish_non_exhaustive()
    }
}
