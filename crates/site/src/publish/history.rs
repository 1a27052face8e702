//! A site's deployments: `forestall deployments list` and `forestall rollback`.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::claim::UNFINISHED;
use super::switch::{Change, Switch};
use super::{PARALLEL, PublishError, Report, pieces};
use crate::deployment::manifest::Manifest;
use crate::storage::optional;
use crate::{Id, Live, Shelf, SiteStore, StorageError};

/// A claim's purpose, for a command that stores no deployment.
const ROLLBACK: &str = "rollback";

/// One deployment in a list.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Record {
    /// Its id.
    pub id: Id,
    /// What it is to the site.
    pub state: Standing,
    /// In Unix seconds.
    pub created: u64,
    /// How many files it has, if that is known.
    pub files: Option<u64>,
    /// Their size.
    pub bytes: Option<u64>,
}

/// What a deployment is to its site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// Edges serve it.
    Live,
    /// A rollback can make it live.
    Ready,
    /// Its deploy is running, or was interrupted.
    Unfinished,
    /// Its manifest cannot be read.
    Damaged,
}

/// What a rollback did.
#[derive(Clone, Debug, serde::Serialize)]
pub struct RolledBack {
    /// What is live.
    pub id: Id,
    /// What was live, unless that is the same.
    pub replaced: Option<Id>,
}

/// A site's deployments, the newest first.
pub async fn list(site: &SiteStore) -> Result<Vec<Record>, PublishError> {
    let live = site.live().await?;
    let records = records(site, live.as_ref()).await?;
    if records.is_empty() {
        return Err(PublishError::NoSite(site.place().to_owned()));
    }
    Ok(records)
}

pub(super) async fn records(
    site: &SiteStore,
    live: Option<&Live>,
) -> Result<Vec<Record>, StorageError> {
    let mut found = BTreeMap::new();
    for (folder, state) in
        [(Shelf::Deployments.folder(), Standing::Ready), (UNFINISHED, Standing::Unfinished)]
    {
        for listed in site.list(folder).await? {
            let counts = match state {
                Standing::Ready => listed.key.ends_with(".manifest"),
                _ => !listed.key.contains(ROLLBACK),
            };
            let Some(id) = Id::of_key(&listed.key).filter(|_| counts) else { continue };
            let state = match live {
                Some(live) if live.live == id => Standing::Live,
                // Its command was stopped just after it had gone live.
                Some(live) if live.earlier.contains(&id) && found.contains_key(&id) => {
                    Standing::Ready
                }
                _ => state,
            };
            let created = listed.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            found.insert(id.clone(), Record { id, state, created, files: None, bytes: None });
        }
    }
    let describe = async |record: Record| match site.manifest(Shelf::Deployments, &record.id).await
    {
        Ok(Manifest { header, .. }) => Ok(Record {
            created: header.created,
            files: Some(header.files),
            bytes: Some(header.bytes),
            ..record
        }),
        Err(StorageError::Missing(_)) => Ok(record),
        Err(StorageError::Damaged(..)) => Ok(Record { state: Standing::Damaged, ..record }),
        Err(error) => Err(error),
    };
    let described = stream::iter(found.into_values()).map(describe).buffered(PARALLEL);
    let mut records: Vec<_> = described.try_collect().await?;
    records.sort_by_key(|record| std::cmp::Reverse(record.created));
    Ok(records)
}

/// Makes `to` live again, or else the deployment that the live one replaced.
pub async fn rollback(
    site: &SiteStore,
    to: Option<Id>,
    keep_assets: Duration,
    report: &Report,
) -> Result<RolledBack, PublishError> {
    let switch = Switch::begin(site, report).await?;
    let live = switch.live().ok_or_else(|| PublishError::NoSite(site.place().to_owned()))?;
    let from = live.live.clone();
    // A deploy that has not gone live may yet remove its manifest, and does that before its claim.
    let claims = site.list(UNFINISHED).await?;
    let is_unfinished = |id: &Id| {
        !live.earlier.contains(id)
            && claims.iter().any(|claim| Id::of_key(&claim.key).as_ref() == Some(id))
    };
    let stored = site.list(Shelf::Deployments.folder()).await?;
    let stored: HashSet<_> = stored.into_iter().map(|listed| listed.key).collect();
    let exists = |id: &Id| stored.contains(&Shelf::Deployments.manifest_key(id));
    let (to, earlier) = match to {
        Some(to) if to == from => return Ok(RolledBack { id: to, replaced: None }),
        Some(to) if is_unfinished(&to) => return Err(PublishError::Unfinished(to)),
        Some(to) if !exists(&to) => return Err(PublishError::NoSuch(to)),
        Some(to) => (to, [&from].into_iter().chain(&live.earlier).cloned().collect()),
        None => {
            let mut earlier = live.earlier.iter().filter(|&id| exists(id) && *id != from).cloned();
            (earlier.next().ok_or(PublishError::NoEarlier)?, earlier.collect())
        }
    };

    let mut claim = switch.claim(ROLLBACK.to_owned());
    claim.add(Some(to.clone()), std::iter::empty(), report).await?;
    // A prune may have taken it before the claim stood.
    let Some(target) = optional(site.manifest(Shelf::Deployments, &to).await)? else {
        claim.release().await?;
        return Err(PublishError::NoSuch(to));
    };
    let current = switch.unless_damaged(site.manifest(Shelf::Deployments, &from).await)?;
    let current = current.map(|manifest| manifest.pieces).unwrap_or_default();
    let only_in = |ours, theirs: &[crate::deployment::manifest::Row]| {
        pieces::read(site, pieces::differing(ours, theirs.iter().map(|row| row.fingerprint)))
    };
    let before =
        switch.unless_damaged(only_in(&current, &target.pieces).await)?.unwrap_or_default();
    let after = only_in(&target.pieces, &current).await?;
    let after = after.iter().map(|entry| &entry.name[..]).collect();
    let (dropped, draft) =
        switch.dropped(&claim.id, Change { before: &before, after, keep_assets }).await?;
    switch
        .finish(claim, Vec::from_iter(draft), (to.clone(), switch.time()), dropped, earlier)
        .await?;
    Ok(RolledBack { id: to, replaced: Some(from) })
}
