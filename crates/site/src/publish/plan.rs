//! Compares a folder with a stored deployment, for a deploy and for its dry run. It writes nothing.

use std::collections::HashMap;
use std::sync::Arc;

use super::draft::rules_object;
use super::source::{Hashed, Source};
use super::switch::Switch;
use super::{PublishError, pieces};
use crate::deployment::index::Entry;
use crate::deployment::manifest::{Manifest, Row};
use crate::storage::blocking;
use crate::{Id, IndexKind};

/// A hashed folder, and how it differs from its base.
pub(super) struct Plan {
    /// Its files have moved into `pieces`.
    pub(super) source: Source,
    /// The deployment whose objects may be reused.
    pub(super) base: Option<Manifest>,
    pub(super) pieces: Vec<Vec<Hashed>>,
    pub(super) fingerprints: Vec<[u8; 16]>,
    /// For each piece, the base's row if that has the same files.
    pub(super) kept: Vec<Option<Row>>,
    /// The base's entries, of the pieces that differ.
    pub(super) before: Vec<Entry>,
}

/// What a deploy would change on the live site.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Changes {
    /// The paths of new files, in order.
    pub added: Vec<String>,
    /// Those of files that differ.
    pub changed: Vec<String>,
    /// Those of files that would go.
    pub removed: Vec<String>,
    /// Whether the redirects, the headers, the ignore list or the application differ.
    pub rules_changed: bool,
}

impl Plan {
    /// With `repair`, nothing of the base is reused.
    pub(super) async fn new(
        switch: &Switch<'_>,
        base_id: Option<&Id>,
        mut source: Source,
        repair: bool,
    ) -> Result<Plan, PublishError> {
        let site = switch.site;
        let mut base = None;
        if let Some(id) = base_id {
            base = switch.unless_damaged(site.manifest(IndexKind::Deployments, id).await)?;
        }
        let count = base.as_ref().map(|base| base.pieces.len());
        let report = Arc::clone(switch.report);
        let (source, pieces) = blocking(move || {
            let files = source.hash(&report)?;
            let pieces = pieces::partition(files, count, |file| &file.entry.name);
            Ok::<_, PublishError>((source, pieces))
        })
        .await?;
        let fingerprints: Vec<_> = pieces
            .iter()
            .map(|piece| pieces::fingerprint(piece.iter().map(|file| &file.entry)))
            .collect();
        let rows = base.as_ref().map_or(&[][..], |base| &base.pieces);
        let differing = pieces::differing(rows, fingerprints.iter().copied());
        let before = switch.unless_damaged(pieces::read(site, differing).await)?;
        let base = if repair || before.is_none() { None } else { base };
        let kept = kept_rows(base.as_ref(), &fingerprints);
        Ok(Plan { source, base, pieces, fingerprints, kept, before: before.unwrap_or_default() })
    }

    /// The base's id, if that has the same files and rules.
    pub(super) fn identical_base(&self) -> Option<&Id> {
        let has_same_files = self.before.is_empty() && self.changed_files().next().is_none();
        let base = self.base.as_ref()?;
        if has_same_files && self.has_same_rules() { Some(&base.header.id) } else { None }
    }

    pub(super) fn changes(&self) -> Changes {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let mut before: HashMap<_, _> = self.before.iter().map(|it| (&it.name, it.file)).collect();
        let mut changes = Changes { rules_changed: !self.has_same_rules(), ..Changes::default() };
        for Entry { name, file } in self.changed_files() {
            match before.remove(name) {
                None => changes.added.push(text(name)),
                Some(old) if old.object != file.object => changes.changed.push(text(name)),
                Some(_) => {}
            }
        }
        changes.removed = before.into_keys().map(|name| text(name)).collect();
        for paths in [&mut changes.added, &mut changes.changed, &mut changes.removed] {
            paths.sort_unstable();
        }
        changes
    }

    /// The files of the pieces that differ.
    fn changed_files(&self) -> impl Iterator<Item = &Entry> {
        let changed = self.pieces.iter().zip(&self.kept).filter(|(_, row)| row.is_none());
        changed.flat_map(|(piece, _)| piece).map(|hashed| &hashed.entry)
    }

    fn has_same_rules(&self) -> bool {
        let header = self.base.as_ref().map(|base| &base.header);
        let files = &self.source.rule_files;
        let application = self.source.routes.as_ref().map(|routes| routes.for_manifest());
        header.and_then(|it| it.redirects) == rules_object(&files.redirects)
            && header.and_then(|it| it.headers) == rules_object(&files.headers)
            && header.and_then(|it| it.ignored) == rules_object(&self.source.unpublished.encode())
            && header.and_then(|it| it.application.as_ref()) == application.as_ref()
    }
}

fn kept_rows(base: Option<&Manifest>, fingerprints: &[[u8; 16]]) -> Vec<Option<Row>> {
    let rows = base.iter().flat_map(|base| &base.pieces);
    let rows: HashMap<_, _> = rows.map(|row| (row.fingerprint, *row)).collect();
    fingerprints.iter().map(|fingerprint| rows.get(fingerprint).copied()).collect()
}
