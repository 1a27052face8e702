//! Builds an index's manifest and its filter, and stores them with the pieces that are new.

use forestall_filter::PortableFilter;
use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::PARALLEL;
use super::ignore_list::IgnoreList;
use super::pieces::fingerprint;
use super::routes::Routes;
use super::upload::UploadCounters;
use crate::deployment::index::{self, Entry};
use crate::deployment::manifest::{Header, Manifest, Row};
use crate::deployment::record::MANIFEST_VERSION;
use crate::path::{FALSE_POSITIVE_RATE, nfc};
use crate::rules::RuleFiles;
use crate::{Id, IndexKind, Object, SiteStore, StorageError};

/// An index that is yet to be stored.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) index_kind: IndexKind,
    pub(super) manifest: Manifest,
    filter: Vec<u8>,
    /// Its pieces and rules that the store does not have.
    pub(super) objects: Vec<(Object, Vec<u8>)>,
}

impl Draft {
    /// `kept` has a row for each piece that the store has as it is.
    pub(super) fn new(
        index_kind: IndexKind,
        id: Id,
        created: u64,
        pieces: &[Vec<Entry>],
        kept: &[Option<Row>],
        routes: Option<&Routes>,
    ) -> Draft {
        let mut rows = Vec::new();
        let mut objects = Vec::new();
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
        let keys = files + routes.map_or(0, |routes| routes.filter_keys().len() as u64);
        let filter = PortableFilter::with_capacity(keys, FALSE_POSITIVE_RATE, seed)
            .expect("the filter is smaller than the names, which are in memory");
        pieces.iter().flatten().for_each(|entry| filter.insert(&nfc(&entry.name)));
        routes.iter().flat_map(|routes| routes.filter_keys()).for_each(|key| filter.insert(&key));
        let header = Header {
            version: MANIFEST_VERSION,
            id,
            created,
            files,
            bytes,
            seed,
            redirects: None,
            headers: None,
            ignored: None,
            preview: false,
            message: None,
            commit: None,
            application: routes.map(Routes::for_manifest),
        };
        Draft {
            index_kind,
            manifest: Manifest { header, pieces: rows },
            filter: filter.to_bytes(),
            objects,
        }
    }

    /// Adds the rules files and the ignore list. Those that `base` has are not stored again.
    pub(super) fn add_rules(
        &mut self,
        files: RuleFiles,
        ignored: &IgnoreList,
        base: Option<&Manifest>,
    ) {
        let stored = base.map(|base| base.header.rule_objects()).unwrap_or_default();
        let mut add = |text: String| {
            let object = rules_object(&text)?;
            if !stored.contains(&Some(object)) {
                self.objects.push((object, text.into_bytes()));
            }
            Some(object)
        };
        let header = &mut self.manifest.header;
        header.redirects = add(files.redirects);
        header.headers = add(files.headers);
        header.ignored = add(ignored.encode());
    }

    /// Stores it. The manifest comes last, so one that exists is whole.
    pub(super) async fn store(
        self,
        site: &SiteStore,
        counters: &UploadCounters,
    ) -> Result<(), StorageError> {
        let id = &self.manifest.header.id;
        let objects =
            self.objects.into_iter().map(|(o, bytes)| (o.hash.key(Coding::Identity), bytes));
        stream::iter(objects.chain([(self.index_kind.filter_key(id), self.filter)]))
            .map(async |(key, bytes)| counters.put(site, &key, bytes).await)
            .buffer_unordered(PARALLEL)
            .try_collect::<()>()
            .await?;
        counters.put(site, &self.index_kind.manifest_key(id), self.manifest.encode()).await
    }
}

/// `None` for a rules file that the site does not have.
pub(super) fn rules_object(text: &str) -> Option<Object> {
    if text.is_empty() { None } else { Some(Object::of(text.as_bytes())) }
}
