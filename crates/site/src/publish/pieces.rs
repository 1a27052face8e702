//! Cuts an index into pieces, builds its filter, and stores both.

use std::collections::HashSet;

use forestall_filter::PortableFilter;
use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::PARALLEL;
use super::upload::Tally;
use crate::deployment::index::{self, Entry, LASTING, TEXT};
use crate::deployment::manifest::{Header, Manifest, Row, VERSION};
use crate::path::{FALSE_POSITIVE_RATE, nfc};
use crate::{Id, Object, Piece, Shelf, SiteStore, StorageError};

/// Pieces of 128 to 256 entries are 14 to 28 KB: one quick read, and little to upload again.
const ENTRIES_A_PIECE: usize = 256;

/// An index that is yet to be stored.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) shelf: Shelf,
    pub(super) manifest: Manifest,
    filter: Vec<u8>,
    /// Its pieces and rules that the store does not have.
    pub(super) objects: Vec<(Object, Vec<u8>)>,
}

/// Deals `items` into pieces, each in its order. While a site keeps roughly its size it keeps its
/// `earlier` number of pieces, since another number changes them all.
pub(super) fn deal<T>(items: Vec<T>, earlier: Option<usize>, name: fn(&T) -> &[u8]) -> Vec<Vec<T>> {
    let best = items.len().div_ceil(ENTRIES_A_PIECE).next_power_of_two();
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
        bytes.push(file.flags & (TEXT | LASTING));
        bytes.extend(name);
        bytes.push(0);
    }
    let mut fingerprint = [0; 16];
    blake3::Hasher::new().update(&bytes).finalize_xof().fill(&mut fingerprint);
    fingerprint
}

impl Draft {
    /// `kept` has a row for each piece that the store has as it is.
    pub(super) fn new(
        (shelf, id): (Shelf, Id),
        created: u64,
        pieces: &[Vec<Entry>],
        kept: &[Option<Row>],
    ) -> Draft {
        let (mut rows, mut objects) = (Vec::new(), Vec::new());
        for (at, entries) in pieces.iter().enumerate() {
            rows.push(kept.get(at).copied().flatten().unwrap_or_else(|| {
                let bytes = index::encode(entries.iter());
                let object = Object::of(&bytes);
                objects.push((object, bytes));
                Row { object, fingerprint: fingerprint(entries.iter()) }
            }));
        }
        let files = pieces.iter().map(Vec::len).sum::<usize>() as u64;
        let bytes = pieces.iter().flatten().map(|entry| entry.file.object.length).sum();
        // A seed that nobody knows, so that nobody can work out the false positives.
        let seed = fastrand::u64(..1 << 52);
        let filter = PortableFilter::with_capacity(files, FALSE_POSITIVE_RATE, seed)
            .expect("the filter is smaller than the names, which are in memory");
        pieces.iter().flatten().for_each(|entry| filter.insert(&nfc(&entry.name)));
        let header = Header {
            version: VERSION,
            id,
            created,
            files,
            bytes,
            seed,
            redirects: None,
            headers: None,
        };
        Draft {
            shelf,
            manifest: Manifest { header, pieces: rows },
            filter: filter.to_bytes(),
            objects,
        }
    }

    /// Stores it. The manifest comes last, so one that exists is whole.
    pub(super) async fn store(self, site: &SiteStore, tally: &Tally) -> Result<(), StorageError> {
        let id = &self.manifest.header.id;
        let objects =
            self.objects.into_iter().map(|(o, bytes)| (o.hash.key(Coding::Identity), bytes));
        stream::iter(objects.chain([(self.shelf.filter_key(id), self.filter)]))
            .map(async |(key, bytes)| tally.put(site, &key, bytes).await)
            .buffer_unordered(PARALLEL)
            .try_collect::<()>()
            .await?;
        tally.put(site, &self.shelf.manifest_key(id), self.manifest.encode()).await
    }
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
