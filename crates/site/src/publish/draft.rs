//! Builds an index's manifest and its filter, and stores them with the pieces that are new.

use forestall_filter::PortableFilter;
use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::PARALLEL;
use super::pieces::fingerprint;
use super::upload::Tally;
use crate::deployment::index::{self, Entry};
use crate::deployment::manifest::{Header, Manifest, Row};
use crate::deployment::record::VERSION;
use crate::path::{FALSE_POSITIVE_RATE, nfc};
use crate::rules::RuleFiles;
use crate::{Id, Object, Shelf, SiteStore, StorageError};

/// An index that is yet to be stored.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) shelf: Shelf,
    pub(super) manifest: Manifest,
    filter: Vec<u8>,
    /// Its pieces and rules that the store does not have.
    pub(super) objects: Vec<(Object, Vec<u8>)>,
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

    /// Adds the rules files. Those that `base` has are not stored again.
    pub(super) fn add_rules(&mut self, files: RuleFiles, base: Option<&Manifest>) {
        let stored =
            base.map(|base| [base.header.redirects, base.header.headers]).unwrap_or_default();
        let mut add = |text: String| {
            let object = (!text.is_empty()).then(|| Object::of(text.as_bytes()))?;
            if !stored.contains(&Some(object)) {
                self.objects.push((object, text.into_bytes()));
            }
            Some(object)
        };
        let header = &mut self.manifest.header;
        (header.redirects, header.headers) = (add(files.redirects), add(files.headers));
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
