//! The exact index: which file has which name, in pieces that are searched in place.
//!
//! All the names that one path may stand for are in one piece. `spec/deployments.md` has the bytes.

use forestall_policy::Time;
use forestall_policy::coding::Coding;
use twox_hash::XxHash64;

use super::object::{Hash, Object};
use super::pack::PackLocation;
use crate::asset::is_hashed_code;
use crate::path::nfc;
use crate::unpublished::is_worker_file;
use crate::{Action, Charset, RequestPath, Rules};

const MAGIC: &[u8; 4] = b"FSI1";
const FIXED_BYTES: usize = 32 + 8 + 8 + 8 + 1;

pub(crate) const BROTLI: u8 = 1;
pub(crate) const GZIP: u8 = 2;
/// Compression was tried, whether or not it saved enough.
pub(crate) const TEXT: u8 = 4;
/// It is still served for a grace period after a deploy drops it.
pub(crate) const KEEP_WHEN_DROPPED: u8 = 8;
/// The hashes of its parts are stored.
pub(crate) const PARTS: u8 = 16;
/// `_headers` marked it `immutable` when it was deployed.
pub(crate) const IMMUTABLE: u8 = 32;
/// It has a text type, but is not UTF-8.
pub(crate) const NOT_UTF8: u8 = 64;
/// A [`PackLocation`] follows the flags. Only stored entries have this flag.
const PACKED: u8 = 128;

/// A file's metadata in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File {
    /// Its bytes.
    pub object: Object,
    /// When these bytes were first deployed under its name, in Unix seconds.
    pub modified: u64,
    /// For an asset that has been dropped, the second from which it is gone. Otherwise 0.
    pub until: u64,
    pub(crate) flags: u8,
    /// `None` if it is an object of its own.
    pub(crate) packed: Option<PackLocation>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) name: Vec<u8>,
    pub(crate) file: File,
}

/// The file that decides what a path gets.
#[derive(Clone, Debug)]
pub struct Indexed {
    /// Its path in the site.
    pub name: Vec<u8>,
    /// What the index says of it.
    pub file: File,
    /// What the request gets.
    pub action: Action,
}

/// Bytes that have the right hash but are no piece of an index.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("a piece of the index cannot be read")]
pub struct BadPiece;

/// One piece, read in place.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    /// Where each entry ends in `entries`.
    ends: &'a [[u8; 4]],
    entries: &'a [u8],
}

impl File {
    /// Whether it may stay reachable under `name` once it is dropped.
    ///
    /// Release 0.1 set [`KEEP_WHEN_DROPPED`] on documents too, and had no [`IMMUTABLE`]. For its
    /// entries, `rules` say which are immutable.
    pub(crate) fn may_be_kept(&self, name: &[u8], rules: Option<&Rules>) -> bool {
        self.flags & KEEP_WHEN_DROPPED != 0
            && (self.flags & IMMUTABLE != 0
                || is_hashed_code(name)
                || rules.is_some_and(|rules| rules.edits_of(name).is_immutable()))
    }

    /// The hash under which its bytes are stored: its pack's, or its own.
    pub(crate) fn stored_as(&self) -> Hash {
        self.packed.map_or(self.object.hash, |location| location.pack)
    }

    /// The keys of all objects that it needs.
    pub(crate) fn keys(&self) -> Vec<String> {
        let mut keys = vec![self.stored_as().key(Coding::Identity)];
        if self.packed.is_none() {
            keys.extend(self.codings().map(|coding| self.object.hash.key(coding)));
        }
        if self.has_part_hashes() {
            keys.push(self.object.parts_key());
        }
        keys
    }

    /// Its character encoding, if it is text.
    pub fn charset(&self) -> Charset {
        if self.flags & NOT_UTF8 == 0 { Charset::Utf8 } else { Charset::Other }
    }

    /// Whether [`crate::SiteStore::part_hashes`] has a list for it.
    pub fn has_part_hashes(&self) -> bool {
        self.flags & PARTS != 0
    }

    /// The compressed copies that it has.
    pub fn codings(&self) -> impl Iterator<Item = Coding> + use<> {
        let flags = self.flags;
        [Coding::Brotli, Coding::Gzip].into_iter().filter(move |&c| flags & flag_of(c) != 0)
    }
}

impl Indexed {
    /// Whether it is served at `now`. `rules` are the live deployment's.
    pub fn is_served(&self, now: Time, rules: Option<&Rules>) -> bool {
        let Indexed { name, file, .. } = self;
        // A deployment of release 0.1 may hold these.
        if is_worker_file(name) {
            return false;
        }
        file.until == 0 || now.0 / 1000 < file.until && file.may_be_kept(name, rules)
    }
}

pub(crate) fn flag_of(coding: Coding) -> u8 {
    match coding {
        Coding::Brotli => BROTLI,
        Coding::Gzip => GZIP,
        Coding::Identity | Coding::Zstd => 0,
    }
}

/// Which of `count` pieces has a name, or the names that a path may stand for.
pub(crate) fn piece_of(name: &[u8], count: usize) -> usize {
    let normal = nfc(name);
    let mut stem = &*normal;
    while let Some(shorter) = stem.strip_suffix(b".html").or(stem.strip_suffix(b"/index")) {
        stem = shorter;
    }
    (XxHash64::oneshot(0, stem) % count as u64) as usize
}

/// Sorts a piece's entries by name in NFC, and then by the exact name.
pub(crate) fn sort<T>(entries: &mut [T], name: impl Fn(&T) -> &[u8]) {
    entries.sort_unstable_by(|a, b| (nfc(name(a)), name(a)).cmp(&(nfc(name(b)), name(b))));
}

/// Encodes a piece. The entries must be sorted.
pub(crate) fn encode<'a>(entries: impl ExactSizeIterator<Item = &'a Entry>) -> Vec<u8> {
    let mut piece = [*MAGIC, (entries.len() as u32).to_le_bytes()].concat();
    let mut body = Vec::new();
    for Entry { name, file } in entries {
        body.extend(file.object.hash.0);
        body.extend(
            [file.object.length, file.modified, file.until].map(u64::to_le_bytes).as_flattened(),
        );
        match file.packed {
            Some(location) => {
                body.push(file.flags | PACKED);
                location.encode(&mut body);
            }
            None => body.push(file.flags),
        }
        body.extend(name);
        piece.extend((body.len() as u32).to_le_bytes());
    }
    piece.extend(body);
    piece
}

impl<'a> Piece<'a> {
    /// Reads no more than its first bytes.
    pub fn new(bytes: &'a [u8]) -> Result<Piece<'a>, BadPiece> {
        let read = || {
            let (count, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
            let table_bytes = (u32::from_le_bytes(*count) as usize).checked_mul(4)?;
            let (ends, entries) = rest.split_at_checked(table_bytes)?;
            Some(Piece { ends: ends.as_chunks().0, entries })
        };
        read().ok_or(BadPiece)
    }

    /// Applies the path rules.
    pub fn locate(self, path: &RequestPath<'_>) -> Result<Option<Indexed>, BadPiece> {
        let mut name = Vec::new();
        for &candidate in path.candidates() {
            path.write_name(candidate, &mut name);
            if let Some((name, file)) = self.find(&name)? {
                return Ok(Some(Indexed { name: name.to_vec(), file, action: candidate.action }));
            }
        }
        Ok(None)
    }

    pub(crate) fn entries(self) -> Result<Vec<Entry>, BadPiece> {
        let entry = |at| self.entry(at).map(|(name, file)| Entry { name: name.to_vec(), file });
        (0..self.ends.len()).map(entry).collect()
    }

    /// As in a folder, the exact spelling of each segment wins; failing that, one equal in NFC.
    fn find(self, wanted: &[u8]) -> Result<Option<(&'a [u8], File)>, BadPiece> {
        let normal = nfc(wanted);
        let mut low = 0;
        let mut high = self.ends.len();
        while low < high {
            let middle = low.midpoint(high);
            if nfc(self.entry(middle)?.0) < normal { low = middle + 1 } else { high = middle }
        }
        let rank = |name: &'a [u8]| {
            let pairs = name.split(|&b| b == b'/').zip(wanted.split(|&b| b == b'/'));
            pairs.map(|(ours, theirs)| (ours != theirs, ours))
        };
        let mut best: Option<(&[u8], File)> = None;
        for at in low..self.ends.len() {
            let (name, file) = self.entry(at)?;
            if nfc(name) != normal {
                break;
            }
            if best.is_none_or(|(other, _)| rank(name).lt(rank(other))) {
                best = Some((name, file));
            }
        }
        Ok(best)
    }

    fn entry(self, at: usize) -> Result<(&'a [u8], File), BadPiece> {
        let end = |at: usize| u32::from_le_bytes(self.ends[at]) as usize;
        let bytes = self.entries.get(at.checked_sub(1).map_or(0, end)..end(at)).ok_or(BadPiece)?;
        let (fixed, mut name) = bytes.split_first_chunk::<FIXED_BYTES>().ok_or(BadPiece)?;
        let (hash, rest) = fixed.split_first_chunk().ok_or(BadPiece)?;
        let (&[length, modified, until], &[flags]) = rest.as_chunks() else { return Err(BadPiece) };
        let [length, modified, until] = [length, modified, until].map(u64::from_le_bytes);
        let mut packed = None;
        if flags & PACKED != 0 {
            let (location, rest) = PackLocation::decode(name).ok_or(BadPiece)?;
            packed = Some(location);
            name = rest;
        }
        let object = Object { hash: Hash(*hash), length };
        Ok((name, File { object, modified, until, flags: flags & !PACKED, packed }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_name_that_a_path_may_stand_for_is_in_its_piece(raw in r"(/(a|index|\.html|e\u{301}|é){1,3}){0,3}/?") {
            if let Ok(path) = RequestPath::parse(&raw) {
                let mut name = Vec::new();
                for &candidate in path.candidates() {
                    path.write_name(candidate, &mut name);
                    prop_assert_eq!(piece_of(&name, 1 << 20), piece_of(path.as_bytes(), 1 << 20));
                }
            }
        }

        #[test]
        fn a_changed_piece_never_panics(at in 0..180_usize, byte: u8, length in 0..240_usize) {
            let file = File { object: Object::of(b""), modified: 1, until: 0, flags: 0, packed: None };
            let location = PackLocation { pack: file.object.hash, offset: 1, brotli_length: 2, gzip_length: 3 };
            let entries = [("/a", None), ("/b", Some(location))]
                .map(|(name, packed)| Entry { name: name.into(), file: File { packed, ..file } });
            let mut bytes = encode(entries.iter());
            prop_assert_eq!(Piece::new(&bytes).unwrap().entries().unwrap(), entries);

            let at = at % bytes.len();
            bytes[at] = byte;
            bytes.truncate(length);
            if let Ok(piece) = Piece::new(&bytes) {
                let _ = (piece.entries(), piece.locate(&RequestPath::parse("/b").unwrap()));
            }
        }
    }
}
