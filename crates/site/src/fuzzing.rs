//! What the targets in `fuzz/` check of private parsers. Each function panics at a fault.

use crate::deployment::index::{self, Entry};
use crate::deployment::record::to_json;
use crate::path::nfc;
pub use crate::rules::fuzzing::rules;
use crate::{File, Live, Object, Piece, RequestPath, SiteStore};

/// A manifest or a `live.json` that is accepted is written back as one that reads the same.
pub fn record(site: &SiteStore, bytes: &[u8]) {
    if let Ok(manifest) = site.read_manifest("manifest", bytes) {
        let again = site.read_manifest("manifest", &manifest.encode()).expect("we wrote it");
        assert!(!manifest.pieces.is_empty() && again.encode() == manifest.encode());
    }
    if let Ok(live) = site.read_json::<Live>("live", bytes) {
        assert_eq!(site.read_json("live", &to_json(&live)).ok(), Some(live));
    }
}

/// A search finds only what the piece lists, under a name that the path may stand for.
pub fn piece(bytes: &[u8], path: &RequestPath<'_>) {
    let Ok(piece) = Piece::new(bytes) else { return };
    let found = piece.locate(path);
    let Ok(entries) = piece.entries() else { return };
    assert!(bytes.starts_with(&index::encode(entries.iter())));
    if let Some(found) = found.expect("each entry can be read") {
        assert!(path.any_name(|name| *name == *nfc(&found.name)));
        assert!(entries.contains(&Entry { name: found.name, file: found.file }));
    }
}

/// An index of these names has a file for the path just if a search of them all finds one.
pub fn index(names: &[&[u8]], path: &RequestPath<'_>) {
    const PIECES: usize = 7;
    let file = File { object: Object::of(b""), modified: 0, until: 0, flags: 0, packed: None };
    let wanted = index::piece_of(path.as_bytes(), PIECES);
    let inside = names.iter().filter(|name| index::piece_of(name, PIECES) == wanted);
    let mut entries: Vec<_> = inside.map(|name| Entry { name: name.to_vec(), file }).collect();
    index::sort(&mut entries, |entry| &entry.name);
    let bytes = index::encode(entries.iter());
    let found = Piece::new(&bytes).and_then(|piece| piece.locate(path)).expect("we wrote it");

    let plainly = path.candidates().iter().find(|&&candidate| {
        let mut wanted = Vec::new();
        path.write_name(candidate, &mut wanted);
        names.iter().any(|name| nfc(name) == nfc(&wanted))
    });
    assert_eq!(found.map(|found| found.action), plainly.map(|candidate| candidate.action));
    let passes_filter = path.any_name(|key| names.iter().any(|name| *nfc(name) == *key));
    assert_eq!(passes_filter, plainly.is_some());
}
