//! `forestall deploy`. Its requests to the store grow with the change, not with the site.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::draft::Draft;
use super::gc_pin::hash_prefix;
use super::pieces;
use super::source::{Hashed, Source};
use super::switch::{Change, Switch};
use super::upload::{ExistingObjects, Job, upload};
use super::{KEEP_ASSETS, PublishError, Report};
use crate::deployment::index::{BROTLI, Entry, GZIP, PARTS, TEXT};
use crate::deployment::manifest::{Manifest, Row};
use crate::storage::blocking;
use crate::{Id, IndexKind, SiteStore};

/// How to deploy.
#[derive(Clone, Copy, Debug)]
pub struct DeployOptions {
    /// Deploy a folder that has no files.
    pub allow_empty: bool,
    /// Trust nothing that the store has, and send it all again.
    pub repair: bool,
    /// How long dropped assets stay reachable.
    pub keep_assets: Duration,
}

/// A deployment that has gone live.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Deployed {
    /// Its id.
    pub id: Id,
    /// How many files it has.
    pub files: u64,
    /// How many of their contents the store did not have.
    pub uploaded_files: u64,
    /// All that was sent: files, their compressed copies, pieces, rules, filters and manifests.
    pub uploaded_objects: u64,
    /// The size of that.
    pub uploaded_bytes: u64,
}

impl Default for DeployOptions {
    fn default() -> DeployOptions {
        DeployOptions { allow_empty: false, repair: false, keep_assets: KEEP_ASSETS }
    }
}

/// Stores `source` and makes it live.
pub async fn deploy(
    site: &SiteStore,
    mut source: Source,
    options: DeployOptions,
    report: &Report,
) -> Result<Deployed, PublishError> {
    prepare(site, &source, options)?;
    let switch = Switch::begin(site, report).await?;
    let mut base = None;
    if let Some(live) = switch.live() {
        base = switch.unless_damaged(site.manifest(IndexKind::Deployments, &live.live).await)?;
    }

    // Hash the files, and find the pieces of the index that change.
    let count = base.as_ref().map(|base| base.pieces.len());
    let reporter = Arc::clone(report);
    let (rule_files, unpublished, mut pieces) = blocking(move || {
        let files = source.hash(&reporter)?;
        let pieces = pieces::partition(files, count, |file| &file.entry.name);
        Ok::<_, PublishError>((source.rule_files, source.unpublished, pieces))
    })
    .await?;
    let fingerprints: Vec<_> = pieces
        .iter()
        .map(|piece| pieces::fingerprint(piece.iter().map(|file| &file.entry)))
        .collect();
    let rows = base.as_ref().map_or(&[][..], |base| &base.pieces);
    let before = pieces::read(site, pieces::differing(rows, fingerprints.iter().copied())).await;
    let before = switch.unless_damaged(before)?;
    let base = if options.repair || before.is_none() { None } else { base };
    let before = before.unwrap_or_default();
    let kept = kept_rows(base.as_ref(), &fingerprints);

    // Store the contents that are new.
    let created = switch.time();
    let changed = pieces.iter_mut().zip(&kept).filter(|(_, row)| row.is_none());
    let known = if base.is_some() { &before[..] } else { &[] };
    let mut fresh = carry_over(changed.flat_map(|(piece, _)| piece), known, created);
    let jobs = jobs(&fresh);
    let mut pin = switch.pin(hash_prefix(blake3::hash(fingerprints.as_flattened()).into()));
    pin.add(None, jobs.iter().map(|job| job.object.hash), report).await?;
    let existing = if options.repair {
        ExistingObjects::Listed(HashMap::new())
    } else {
        ExistingObjects::of(site, jobs.len(), base.as_ref().map_or(0, |b| b.header.files)).await?
    };
    let copies = upload(site, jobs, existing, &switch.counters, report).await?;
    for Entry { file, .. } in fresh.iter_mut().map(|hashed| &mut hashed.entry) {
        let applicable = if file.flags & TEXT != 0 { BROTLI | GZIP | PARTS } else { PARTS };
        file.flags |= copies.get(&file.object.hash).copied().unwrap_or_default() & applicable;
    }

    // Store the index, the filter and the rules, and go live.
    let entries = |piece: Vec<Hashed>| piece.into_iter().map(|file| file.entry).collect();
    let pieces: Vec<Vec<Entry>> = pieces.into_iter().map(entries).collect();
    let id = pin.id.clone();
    let mut draft = Draft::new(IndexKind::Deployments, id.clone(), created, &pieces, &kept);
    draft.add_rules(rule_files, base.as_ref());
    let files = draft.manifest.header.files;
    let changed = pieces.iter().zip(&kept).filter(|(_, row)| row.is_none());
    let after = changed.flat_map(|(piece, _)| piece).map(|entry| &entry.name[..]).collect();
    let change = Change { before: &before, after, unpublished, keep_assets: options.keep_assets };
    let (dropped, dropped_draft) = switch.dropped(&id, change).await?;
    let earlier = switch.live().into_iter().flat_map(|l| [&l.live].into_iter().chain(&l.earlier));
    let drafts = dropped_draft.into_iter().chain([draft]).collect();
    switch.finish(pin, drafts, (id.clone(), created), dropped, earlier.cloned().collect()).await?;
    Ok(Deployed {
        id,
        files,
        uploaded_files: switch.counters.files.load(Relaxed),
        uploaded_objects: switch.counters.objects.load(Relaxed),
        uploaded_bytes: switch.counters.bytes.load(Relaxed),
    })
}

/// Rejects an empty site or a store inside it, and creates the store if it is a folder.
fn prepare(site: &SiteStore, source: &Source, options: DeployOptions) -> Result<(), PublishError> {
    if source.files.is_empty() && !options.allow_empty {
        return Err(PublishError::Empty(source.root.clone()));
    }
    let Some(store) = site.store_folder() else { return Ok(()) };
    let own = store.join(site.name().as_str());
    let inside = source.root.canonicalize().ok().and_then(|root| {
        let rest = own.strip_prefix(root).ok()?;
        Some(rest.iter().all(|name| crate::path::is_servable(name.as_encoded_bytes())))
    });
    if inside == Some(true) {
        return Err(PublishError::StoreInside);
    }
    Ok(std::fs::create_dir_all(store).map_err(|error| site.failure(&error))?)
}

/// For each new piece, the live deployment's row if that has the same files.
fn kept_rows(base: Option<&Manifest>, fingerprints: &[[u8; 16]]) -> Vec<Option<Row>> {
    let rows = base.iter().flat_map(|base| &base.pieces);
    let rows: HashMap<_, _> = rows.map(|row| (row.fingerprint, *row)).collect();
    fingerprints.iter().map(|fingerprint| rows.get(fingerprint).copied()).collect()
}

/// Gives each file that has not changed its date and its copies, and returns the others.
fn carry_over<'a>(
    files: impl Iterator<Item = &'a mut Hashed>,
    known: &[Entry],
    created: u64,
) -> Vec<&'a mut Hashed> {
    let known: HashMap<_, _> = known.iter().map(|entry| (&entry.name[..], entry.file)).collect();
    let fresh = |hashed: &'a mut Hashed| {
        let Entry { name, file } = &mut hashed.entry;
        let old = known.get(&name[..]).filter(|old| old.object == file.object);
        file.modified = old.map_or(created, |old| old.modified);
        match old.filter(|old| old.flags & TEXT == file.flags & TEXT) {
            Some(old) => file.flags |= old.flags & (BROTLI | GZIP | PARTS),
            None => return Some(hashed),
        }
        None
    };
    files.filter_map(fresh).collect()
}

/// One upload job for each distinct content.
fn jobs(files: &[&mut Hashed]) -> Vec<Job> {
    let mut jobs = HashMap::new();
    for hashed in files {
        let object = hashed.entry.file.object;
        let path = &hashed.path;
        let job = jobs.entry(object.hash).or_insert_with(|| Job {
            object,
            path: path.clone(),
            is_text: false,
        });
        job.is_text |= hashed.entry.file.flags & TEXT != 0;
    }
    jobs.into_values().collect()
}
