//! `forestall promote`: makes a stored deployment live, on its own site or on another.
//!
//! Sites share nothing, so that a prune or a removal of one cannot break another. A deployment of
//! another site is therefore copied first, by the store itself.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use forestall_policy::coding::Coding;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::gc_pin::{GcPin, READING};
use super::rollback::{Switched, check_finished, make_live};
use super::switch::Switch;
use super::{Event, PARALLEL, PublishError, Report, pieces};
use crate::deployment::manifest::Manifest;
use crate::deployment::object::OBJECTS;
use crate::storage::optional;
use crate::{Hash, Id, IndexKind, SiteName, SiteStore, StorageError};

/// Makes `id` live on `site`. If the site lacks it, it comes from the site `from`, or else from any
/// site of the store that has it.
pub async fn promote(
    site: &SiteStore,
    id: Id,
    from: Option<SiteName>,
    keep_assets: Duration,
    report: &Report,
) -> Result<Switched, PublishError> {
    let switch = Switch::begin(site, report).await?;
    if site.has_deployment(&id).await? {
        return make_live(&switch, id, switch.history(), keep_assets).await;
    }
    let source = find_source(site, &id, from).await?;
    let reader = Switch::begin(&source, report).await?;
    check_finished(&source, reader.live(), &id).await?;

    let mut source_pin = reader.pin(READING.to_owned());
    source_pin.add(Some(id.clone()), std::iter::empty(), report).await?;
    let mut pin = switch.pin(READING.to_owned());
    let copied = copy(&source, &switch, &mut pin, &id).await;
    let result = match source_pin.release_after(copied).await {
        Ok(()) => make_live(&switch, id, switch.history(), keep_assets).await,
        Err(error) => Err(error),
    };
    pin.release_after(result).await
}

async fn find_source(
    site: &SiteStore,
    id: &Id,
    from: Option<SiteName>,
) -> Result<SiteStore, PublishError> {
    let storage = site.storage();
    let names = match from {
        Some(name) => vec![name],
        None => storage.site_names().await?,
    };
    let check = async |name| {
        let other = storage.site(name);
        other.has_deployment(id).await.map(|has_it| (other, has_it))
    };
    let mut checked = stream::iter(names).map(check).buffer_unordered(PARALLEL);
    while let Some((other, has_it)) = checked.try_next().await? {
        if has_it {
            return Ok(other);
        }
    }
    Err(PublishError::NoSuch(id.clone()))
}

/// Copies what the switch's site lacks of a deployment. The manifest comes last, so one that exists
/// is whole.
async fn copy(
    source: &SiteStore,
    switch: &Switch<'_>,
    pin: &mut GcPin<'_>,
    id: &Id,
) -> Result<(), PublishError> {
    let Switch { site, report, .. } = switch;
    // A prune may have removed it before the pin was written.
    let manifest = optional(source.manifest(IndexKind::Deployments, id).await)?;
    let manifest = manifest.ok_or_else(|| PublishError::NoSuch(id.clone()))?;
    let keys = object_keys(source, &manifest).await?;
    pin.add(Some(id.clone()), keys.iter().filter_map(|key| Hash::of_key(key)), report).await?;

    let (theirs, ours) = tokio::try_join!(object_lengths(source), object_lengths(site))?;
    let mut missing = Vec::new();
    for key in &keys {
        let length = theirs.get(key).ok_or_else(|| StorageError::Missing(source.describe(key)))?;
        if ours.get(key) != Some(length) {
            missing.push((key, *length));
        }
    }
    report(Event::Copying(missing.len() as u64));
    let copy_one = async |(key, length): (&String, u64)| {
        site.copy_from(source, key, length).await.map(|()| report(Event::Advanced(1)))
    };
    stream::iter(missing).map(copy_one).buffer_unordered(PARALLEL).try_collect::<()>().await?;
    for key in [IndexKind::Deployments.filter_key(id), IndexKind::Deployments.manifest_key(id)] {
        let found = source.head(&key).await?;
        let found = found.ok_or_else(|| StorageError::Missing(source.describe(&key)))?;
        site.copy_from(source, &key, found.length).await?;
    }
    Ok(())
}

/// The keys of all objects that a deployment needs.
async fn object_keys(
    site: &SiteStore,
    manifest: &Manifest,
) -> Result<HashSet<String>, StorageError> {
    let mut keys: HashSet<_> = manifest.objects().map(|hash| hash.key(Coding::Identity)).collect();
    let pieces = manifest.pieces.iter().map(|row| row.object).collect();
    pieces::read_each(site, pieces, |entries| {
        keys.extend(entries.iter().flat_map(|entry| entry.file.keys()));
    })
    .await?;
    Ok(keys)
}

async fn object_lengths(site: &SiteStore) -> Result<HashMap<String, u64>, StorageError> {
    Ok(site.list(OBJECTS).await?.into_iter().map(|object| (object.key, object.length)).collect())
}
