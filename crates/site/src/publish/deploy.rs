//! `forestall deploy`. Its requests to the store grow with the change, not with the site.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::draft::Draft;
use super::gc_pin::{GcPin, PREVIEW, READING, hash_prefix};
use super::list::{State, records};
use super::plan::{Changes, Plan};
use super::source::{Hashed, Source};
use super::switch::{Change, Switch};
use super::upload::{ExistingObjects, Job, upload};
use super::{Event, KEEP_ASSETS, PublishError, Report, packs};
use crate::deployment::index::{BROTLI, Entry, GZIP, PARTS, TEXT};
use crate::{Id, IndexKind, SiteStore};

/// How to deploy.
#[derive(Clone, Copy, Debug)]
pub struct DeployOptions {
    /// Deploy a folder that has no files.
    pub allow_empty: bool,
    /// Trust nothing that the store has, and send it all again.
    pub repair: bool,
    /// Store the deployment, but do not make it live.
    pub preview: bool,
    /// How long dropped assets stay reachable.
    pub keep_assets: Duration,
}

/// A deployment that has been stored.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Deployed {
    /// Its id.
    pub id: Id,
    /// The store had an identical one, whose id this is, and nothing has changed.
    pub unchanged: bool,
    /// How many files it has.
    pub files: u64,
    /// How many of their contents the store did not have.
    pub uploaded_files: u64,
    /// All that was sent: files, their compressed copies, packs, pieces, rules, filters and manifests.
    pub uploaded_objects: u64,
    /// The size of that.
    pub uploaded_bytes: u64,
}

impl Default for DeployOptions {
    fn default() -> DeployOptions {
        DeployOptions {
            allow_empty: false,
            repair: false,
            preview: false,
            keep_assets: KEEP_ASSETS,
        }
    }
}

/// Stores `source`, and makes it live unless it is a preview.
pub async fn deploy(
    site: &SiteStore,
    source: Source,
    options: DeployOptions,
    report: &Report,
) -> Result<Deployed, PublishError> {
    check_source(site, &source, options)?;
    if let Some(store) = site.store_folder() {
        std::fs::create_dir_all(store).map_err(|error| site.failure(&error))?;
    }
    let switch = Switch::begin(site, report).await?;
    if !options.preview {
        return deploy_live(&switch, source, options).await;
    }
    // A preview builds on the newest deployment. That need not stay live, so it is pinned.
    let stored = records(site, switch.live()).await?;
    let is_whole = |state| matches!(state, State::Live | State::Ready | State::Preview);
    let base = stored.into_iter().find(|it| is_whole(it.state) && it.files.is_some());
    let created = switch.time().max(base.as_ref().map_or(0, |it| it.created.saturating_add(1)));
    let base_id = base.map(|record| record.id);
    let mut base_pin = switch.pin(READING.to_owned());
    base_pin.add(base_id.clone(), std::iter::empty(), report).await?;
    let result = deploy_preview(&switch, base_id.as_ref(), source, options, created).await;
    base_pin.release_after(result).await
}

/// What a deploy of `source` would change. It writes nothing.
pub async fn dry_run(
    site: &SiteStore,
    source: Source,
    options: DeployOptions,
    report: &Report,
) -> Result<Changes, PublishError> {
    check_source(site, &source, options)?;
    let switch = match site.store_folder() {
        Some(folder) if !folder.exists() => Switch::first(site, report),
        _ => Switch::begin(site, report).await?,
    };
    let live_id = switch.live().map(|live| &live.live);
    Ok(Plan::new(&switch, live_id, source, false).await?.changes())
}

async fn deploy_live(
    switch: &Switch<'_>,
    source: Source,
    options: DeployOptions,
) -> Result<Deployed, PublishError> {
    let keep_assets = options.keep_assets;
    let live_id = switch.live().map(|live| &live.live);
    let mut plan = Plan::new(switch, live_id, source, options.repair).await?;
    let files = plan.pieces.iter().map(Vec::len).sum();
    let mut pin = switch.pin(hash_prefix(blake3::hash(plan.fingerprints.as_flattened()).into()));
    let id = pin.id.clone();
    if let (Some(live), Some(_)) = (switch.live(), plan.identical_base()) {
        let unpublished = &plan.source.unpublished;
        let change = Change { before: &[], after: HashSet::new(), unpublished, keep_assets };
        // It may still be meant to withdraw dropped assets.
        if switch.dropped(&id, change).await?.0 == switch.current_dropped() {
            switch.clean_up(&pin.purpose, live).await;
            return Ok(Deployed { unchanged: true, ..summary(switch, live.live.clone(), files) });
        }
    }

    switch.check_store().await?;
    let created = switch.time();
    let (draft, pieces) = store_files(switch, &mut pin, &mut plan, options, created).await?;
    let changed = pieces.iter().zip(&plan.kept).filter(|(_, row)| row.is_none());
    let names = changed.flat_map(|(piece, _)| piece).map(|entry| &entry.name);
    let after = names.map(Vec::as_slice).collect();
    let unpublished = &plan.source.unpublished;
    let change = Change { before: &plan.before, after, unpublished, keep_assets };
    let (dropped, dropped_draft) = switch.dropped(&id, change).await?;
    let drafts = dropped_draft.into_iter().chain([draft]).collect();
    switch.finish(pin, drafts, (id.clone(), created), dropped, switch.history()).await?;
    Ok(summary(switch, id, files))
}

async fn deploy_preview(
    switch: &Switch<'_>,
    base_id: Option<&Id>,
    source: Source,
    options: DeployOptions,
    created: u64,
) -> Result<Deployed, PublishError> {
    let mut plan = Plan::new(switch, base_id, source, options.repair).await?;
    let files = plan.pieces.iter().map(Vec::len).sum();
    if let Some(id) = plan.identical_base() {
        return Ok(Deployed { unchanged: true, ..summary(switch, id.clone(), files) });
    }
    let mut pin = switch.pin(PREVIEW.to_owned());
    let id = pin.id.clone();
    let (draft, _) = store_files(switch, &mut pin, &mut plan, options, created).await?;
    switch.store(&mut pin, vec![draft]).await?;
    pin.release().await?;
    Ok(summary(switch, id, files))
}

fn summary(switch: &Switch<'_>, id: Id, files: usize) -> Deployed {
    Deployed {
        id,
        unchanged: false,
        files: files as u64,
        uploaded_files: switch.counters.files.load(Relaxed),
        uploaded_objects: switch.counters.objects.load(Relaxed),
        uploaded_bytes: switch.counters.bytes.load(Relaxed),
    }
}

/// Stores the contents that are new. Returns the index that is yet to be stored, and its entries,
/// which it takes out of `plan`.
async fn store_files(
    switch: &Switch<'_>,
    pin: &mut GcPin<'_>,
    plan: &mut Plan,
    options: DeployOptions,
    created: u64,
) -> Result<(Draft, Vec<Vec<Entry>>), PublishError> {
    let Switch { site, report, counters, .. } = switch;
    let changed = plan.pieces.iter_mut().zip(&plan.kept).filter(|(_, row)| row.is_none());
    let known = if plan.base.is_some() { &plan.before[..] } else { &[] };
    let mut fresh = carry_over(changed.flat_map(|(piece, _)| piece), known, created);
    let mut jobs = jobs(&fresh);
    let bytes = jobs.iter().map(|job| job.object.length).sum();
    let small = packs::take_small(&mut jobs);
    pin.add(None, jobs.iter().map(|job| job.object.hash), report).await?;
    let existing = if options.repair {
        ExistingObjects::Listed(HashMap::new())
    } else {
        let files_stored = plan.base.as_ref().map_or(0, |base| base.header.files);
        ExistingObjects::of(site, jobs.len(), files_stored).await?
    };
    report(Event::Uploading(bytes));
    let copies = upload(site, jobs, existing, counters, report).await?;
    let locations = packs::upload(switch, pin, small, options.repair).await?;
    for Entry { file, .. } in fresh.iter_mut().map(|hashed| &mut hashed.entry) {
        let mut stored = copies.get(&file.object.hash).copied().unwrap_or_default();
        file.packed = locations.get(&file.object.hash).copied();
        if let Some(location) = file.packed {
            stored |= if location.brotli_length > 0 { BROTLI } else { 0 };
            stored |= if location.gzip_length > 0 { GZIP } else { 0 };
        }
        file.flags |= stored & if file.flags & TEXT != 0 { BROTLI | GZIP | PARTS } else { PARTS };
    }

    let entries = |piece: Vec<Hashed>| piece.into_iter().map(|file| file.entry).collect();
    let pieces: Vec<Vec<Entry>> = plan.pieces.drain(..).map(entries).collect();
    let source = &mut plan.source;
    let routes = source.routes.as_ref();
    let id = pin.id.clone();
    let mut draft = Draft::new(IndexKind::Deployments, id, created, &pieces, &plan.kept, routes);
    let rule_files = std::mem::take(&mut source.rule_files);
    draft.add_rules(rule_files, &source.unpublished, plan.base.as_ref());
    let header = &mut draft.manifest.header;
    header.preview = options.preview;
    header.message = source.message.take();
    header.commit = source.commit.take();
    Ok((draft, pieces))
}

/// Rejects an empty site, or a store inside it.
fn check_source(
    site: &SiteStore,
    source: &Source,
    options: DeployOptions,
) -> Result<(), PublishError> {
    if source.files.is_empty() && source.routes.is_none() && !options.allow_empty {
        return Err(PublishError::Empty(source.root.clone()));
    }
    let Some(store) = site.store_folder() else { return Ok(()) };
    let own = store.join(site.name().as_str());
    let inside = source.root.canonicalize().ok().and_then(|root| {
        let rest = own.strip_prefix(root).ok()?;
        Some(rest.iter().all(|name| crate::path::is_servable(name.as_encoded_bytes())))
    });
    if inside == Some(true) { Err(PublishError::StoreInside) } else { Ok(()) }
}

/// Gives each file its date. Gives each whose content is `known`, under any name, the place and the
/// copies of that, and returns the others.
fn carry_over<'a>(
    files: impl Iterator<Item = &'a mut Hashed>,
    known: &[Entry],
    created: u64,
) -> Vec<&'a mut Hashed> {
    let by_name: HashMap<_, _> = known.iter().map(|it| (&it.name[..], &it.file)).collect();
    let by_content: HashMap<_, _> =
        known.iter().map(|it| ((it.file.object.hash, it.file.flags & TEXT), &it.file)).collect();
    let mut fresh = Vec::new();
    for hashed in files {
        let Entry { name, file } = &mut hashed.entry;
        let same = by_name.get(&name[..]).filter(|old| old.object == file.object);
        file.modified = same.map_or(created, |old| old.modified);
        match by_content.get(&(file.object.hash, file.flags & TEXT)) {
            Some(old) => {
                file.flags |= old.flags & (BROTLI | GZIP | PARTS);
                file.packed = old.packed;
            }
            None => fresh.push(hashed),
        }
    }
    fresh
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
