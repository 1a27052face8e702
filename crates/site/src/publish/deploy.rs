//! `forestall deploy`. What it asks of the store grows with the change, not with the site.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::claim::shortened;
use super::draft::Draft;
use super::pieces;
use super::source::{Hashed, Source};
use super::switch::{Change, Switch};
use super::upload::{Job, Stock, upload};
use super::{KEEP_ASSETS, PublishError, Report};
use crate::deployment::index::{BROTLI, Entry, GZIP, PARTS, TEXT};
use crate::deployment::manifest::{Manifest, Row};
use crate::storage::blocking;
use crate::{Id, Shelf, SiteStore};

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
        base = switch.unless_damaged(site.manifest(Shelf::Deployments, &live.live).await)?;
    }

    // Hash the files, and find the pieces of the index that change.
    let (count, reporter) = (base.as_ref().map(|base| base.pieces.len()), Arc::clone(report));
    let (rule_files, unpublished, mut pieces) = blocking(move || {
        let files = source.hash(&reporter)?;
        let pieces = pieces::deal(files, count, |file| &file.entry.name);
        Ok::<_, PublishError>((source.rule_files, source.unpublished, pieces))
    })
    .await?;
    let prints: Vec<_> = pieces
        .iter()
        .map(|piece| pieces::fingerprint(piece.iter().map(|file| &file.entry)))
        .collect();
    let rows = base.as_ref().map_or(&[][..], |base| &base.pieces);
    let before = pieces::read(site, pieces::differing(rows, prints.iter().copied())).await;
    let before = switch.unless_damaged(before)?;
    let base = base.filter(|_| !options.repair && before.is_some());
    let before = before.unwrap_or_default();
    let kept = kept_rows(base.as_ref(), &prints);

    // Store the contents that are new.
    let created = switch.time();
    let changed = pieces.iter_mut().zip(&kept).filter(|(_, row)| row.is_none());
    let known = if base.is_some() { &before[..] } else { &[] };
    let mut fresh = carry_over(changed.flat_map(|(piece, _)| piece), known, created);
    let jobs = jobs(&fresh);
    let mut claim = switch.claim(shortened(blake3::hash(prints.as_flattened()).into()));
    claim.add(None, jobs.iter().map(|job| job.object.hash), report).await?;
    let stock = match options.repair {
        true => Stock::Listed(HashMap::new()),
        false => Stock::of(site, jobs.len(), base.as_ref().map_or(0, |b| b.header.files)).await?,
    };
    let copies = upload(site, jobs, stock, &switch.tally, report).await?;
    for Entry { file, .. } in fresh.iter_mut().map(|hashed| &mut hashed.entry) {
        let fitting = if file.flags & TEXT != 0 { BROTLI | GZIP | PARTS } else { PARTS };
        file.flags |= copies.get(&file.object.hash).copied().unwrap_or_default() & fitting;
    }

    // Store the index, the filter and the rules, and go live.
    let entries = |piece: Vec<Hashed>| piece.into_iter().map(|file| file.entry).collect();
    let pieces: Vec<Vec<Entry>> = pieces.into_iter().map(entries).collect();
    let id = claim.id.clone();
    let mut draft = Draft::new((Shelf::Deployments, id.clone()), created, &pieces, &kept);
    draft.add_rules(rule_files, base.as_ref());
    let files = draft.manifest.header.files;
    let changed = pieces.iter().zip(&kept).filter(|(_, row)| row.is_none());
    let after = changed.flat_map(|(piece, _)| piece).map(|entry| &entry.name[..]).collect();
    let change = Change { before: &before, after, unpublished, keep_assets: options.keep_assets };
    let (dropped, dropped_draft) = switch.dropped(&id, change).await?;
    let earlier = switch.live().into_iter().flat_map(|l| [&l.live].into_iter().chain(&l.earlier));
    let drafts = dropped_draft.into_iter().chain([draft]).collect();
    switch
        .finish(claim, drafts, (id.clone(), created), dropped, earlier.cloned().collect())
        .await?;
    Ok(Deployed {
        id,
        files,
        uploaded_files: switch.tally.files.load(Relaxed),
        uploaded_objects: switch.tally.objects.load(Relaxed),
        uploaded_bytes: switch.tally.bytes.load(Relaxed),
    })
}

/// Refuses what is surely a mistake, and makes a store that is a folder.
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
fn kept_rows(base: Option<&Manifest>, prints: &[[u8; 16]]) -> Vec<Option<Row>> {
    let rows = base.iter().flat_map(|base| &base.pieces);
    let rows: HashMap<_, _> = rows.map(|row| (row.fingerprint, *row)).collect();
    prints.iter().map(|print| rows.get(print).copied()).collect()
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

/// One for each content.
fn jobs(files: &[&mut Hashed]) -> Vec<Job> {
    let mut jobs = HashMap::new();
    for hashed in files {
        let (object, path) = (hashed.entry.file.object, &hashed.path);
        let job = jobs.entry(object.hash).or_insert_with(|| Job {
            object,
            path: path.clone(),
            is_text: false,
        });
        job.is_text |= hashed.entry.file.flags & TEXT != 0;
    }
    jobs.into_values().collect()
}
