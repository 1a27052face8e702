//! `forestall sites`: lists a store's sites, and removes one.
//!
//! Both touch only what `spec/deployments.md` names. No site's name begins with a dot, so neither
//! can reach the private keys in `.acme`.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::gc_pin::{PRUNING, UNFINISHED};
use super::prune::{Prune, Pruned, RESUMABLE};
use super::{PARALLEL, PublishError};
use crate::deployment::live::LIVE;
use crate::deployment::object::OBJECTS;
use crate::{Hash, Id, IndexKind, SiteName, SiteStore, Storage, StorageError};

/// One site in a list.
#[derive(Clone, Debug, serde::Serialize)]
pub struct SiteRecord {
    /// Its name.
    pub name: String,
    /// Its live deployment, if it has one and `live.json` can be read.
    pub live: Option<Id>,
    /// When that went live, in Unix seconds.
    pub switched: Option<u64>,
    /// How many deployments it has, previews included.
    pub deployments: u64,
}

/// A store's sites, in the order of their names.
pub async fn list_sites(storage: &Arc<Storage>) -> Result<Vec<SiteRecord>, PublishError> {
    let names = storage.site_names().await?;
    let describe = async |name: SiteName| describe(&storage.site(name)).await;
    let described = stream::iter(names).map(describe).buffer_unordered(PARALLEL);
    let found: Vec<_> = described.try_collect().await?;
    let mut sites: Vec<_> = found.into_iter().flatten().collect();
    sites.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sites)
}

/// `None` for a folder that is no site.
async fn describe(site: &SiteStore) -> Result<Option<SiteRecord>, StorageError> {
    let live = match site.live().await {
        Err(StorageError::Damaged(..) | StorageError::TooNew(..)) => None,
        other => other?,
    };
    let deployments = site.deployment_ids().await?.len() as u64;
    if live.is_none() && deployments == 0 {
        let pins = site.list(UNFINISHED).await?;
        if pins.iter().all(|pin| Id::of_key(&pin.key).is_none()) {
            return Ok(None);
        }
    }
    Ok(Some(SiteRecord {
        name: site.name().to_string(),
        switched: live.as_ref().map(|live| live.switched),
        live: live.map(|live| live.live),
        deployments,
    }))
}

/// Takes a site down, and removes all its deployments. Without `force`, it refuses while another
/// command may be running on the site.
pub async fn remove_site(site: &SiteStore, force: bool) -> Result<Pruned, PublishError> {
    // A removal that was interrupted may have left only objects.
    if describe(site).await?.is_none() {
        let objects = site.list(OBJECTS).await?;
        if objects.iter().all(|object| Hash::of_key(&object.key).is_none()) {
            return Err(PublishError::NoSite(site.location().to_owned()));
        }
    }
    let removed = Prune::with_mark(site, false, async |prune| remove(site, prune, force).await);
    let removed = removed.await?;
    let folders = [IndexKind::Deployments.folder(), IndexKind::Dropped.folder()];
    site.remove_empty_folders(&[&folders[..], &[OBJECTS, UNFINISHED, PRUNING]].concat(), LIVE);
    Ok(removed)
}

async fn remove(site: &SiteStore, prune: &Prune<'_>, force: bool) -> Result<Pruned, PublishError> {
    let (now, expired_marks) = prune.store_time().await?;
    let mut pins = site.list(UNFINISHED).await?;
    pins.retain(|pin| Id::of_key(&pin.key).is_some());
    if !force && pins.iter().any(|pin| now < pin.modified + RESUMABLE) {
        return Err(PublishError::InUse(site.location().to_owned()));
    }
    let mut removed = Pruned { deployments: site.deployment_ids().await?, ..Pruned::default() };
    // In this order, so that a removal which is stopped leaves no deployment with holes.
    prune.delete(Vec::from_iter(site.head(LIVE).await?), &mut removed).await?;
    for index_kind in [IndexKind::Deployments, IndexKind::Dropped] {
        let mut records = site.list(index_kind.folder()).await?;
        records.retain(|record| Id::of_key(&record.key).is_some());
        prune.delete(records, &mut removed).await?;
    }
    let mut rest = site.list(OBJECTS).await?;
    rest.retain(|object| Hash::of_key(&object.key).is_some());
    rest.extend(pins.into_iter().chain(expired_marks));
    prune.delete(rest, &mut removed).await?;
    Ok(removed)
}
