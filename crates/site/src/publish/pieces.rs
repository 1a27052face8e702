//! Cuts an index into pieces, tells which of them differ from another's, and reads those.

use std::collections::HashSet;

use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::PARALLEL;
use crate::deployment::index::{self, Entry, IMMUTABLE, KEEP_WHEN_DROPPED, NOT_UTF8, TEXT};
use crate::deployment::manifest::Row;
use crate::{Object, Piece, SiteStore, StorageError};

/// Pieces of 128 to 256 entries are 14 to 28 KB: one quick read, and little to upload again.
const ENTRIES_PER_PIECE: usize = 256;

/// Splits `items` into sorted pieces. While a site keeps roughly its size it keeps its
/// `earlier` number of pieces, since another number changes them all.
pub(super) fn partition<T>(
    items: Vec<T>,
    earlier: Option<usize>,
    name: fn(&T) -> &[u8],
) -> Vec<Vec<T>> {
    let best = items.len().div_ceil(ENTRIES_PER_PIECE).next_power_of_two();
    let count =
        earlier.filter(|count| (best.div_ceil(2)..=best * 2).contains(count)).unwrap_or(best);
    let mut pieces: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for item in items {
        pieces[index::piece_of(name(&item), count)].push(item);
    }
    pieces.iter_mut().for_each(|piece| index::sort(piece, name));
    pieces
}

pub(super) fn fingerprint<'a>(entries: impl Iterator<Item = &'a Entry>) -> [u8; 16] {
    let mut bytes = Vec::new();
    for Entry { name, file } in entries {
        bytes.extend(file.object.hash.0);
        bytes.push(file.flags & (TEXT | KEEP_WHEN_DROPPED | IMMUTABLE | NOT_UTF8));
        bytes.extend(name);
        bytes.push(0);
    }
    let mut fingerprint = [0; 16];
    blake3::Hasher::new().update(&bytes).finalize_xof().fill(&mut fingerprint);
    fingerprint
}

/// The pieces of `ours` that differ from all of `theirs`.
pub(super) fn differing(ours: &[Row], theirs: impl Iterator<Item = [u8; 16]>) -> Vec<Object> {
    let theirs: HashSet<_> = theirs.collect();
    ours.iter().filter(|row| !theirs.contains(&row.fingerprint)).map(|row| row.object).collect()
}

/// Reads pieces, and hands each one's entries to `take`.
pub(super) async fn read_each(
    site: &SiteStore,
    pieces: Vec<Object>,
    mut take: impl FnMut(Vec<Entry>),
) -> Result<(), StorageError> {
    let read = async |object: Object| {
        let bytes = site.object(object, Coding::Identity).await?;
        let entries = Piece::new(&bytes).and_then(Piece::entries);
        entries.map_err(|bad| site.damaged(&object.hash.key(Coding::Identity), bad))
    };
    let mut pieces = stream::iter(pieces).map(read).buffer_unordered(PARALLEL);
    while let Some(entries) = pieces.try_next().await? {
        take(entries);
    }
    Ok(())
}

/// The entries of these pieces.
pub(super) async fn read(
    site: &SiteStore,
    pieces: Vec<Object>,
) -> Result<Vec<Entry>, StorageError> {
    let mut all = Vec::new();
    read_each(site, pieces, |entries| all.extend(entries)).await?;
    Ok(all)
}
