//! `forestall deployments list`: a site's deployments, and the state of each.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::gc_pin::{READING, ROLLBACK, UNFINISHED};
use super::{PARALLEL, PublishError};
use crate::deployment::manifest::Manifest;
use crate::{Id, IndexKind, Live, SiteStore, StorageError};

/// One deployment in a list.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Record {
    /// Its id.
    pub id: Id,
    /// Its state.
    pub state: State,
    /// In Unix seconds.
    pub created: u64,
    /// How many files it has, if that is known.
    pub files: Option<u64>,
    /// Their size.
    pub bytes: Option<u64>,
    /// What its author said of it.
    pub message: Option<String>,
    /// The commit that it was built from.
    pub commit: Option<String>,
}

/// A deployment's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Edges serve it.
    Live,
    /// A rollback can make it live.
    Ready,
    /// It was stored without going live. A promotion can make it live.
    Preview,
    /// Its deploy is running, or was interrupted.
    Unfinished,
    /// Its manifest cannot be read.
    Damaged,
}

/// A site's deployments, the newest first.
pub async fn list(site: &SiteStore) -> Result<Vec<Record>, PublishError> {
    let live = site.live().await?;
    let records = records(site, live.as_ref()).await?;
    if records.is_empty() {
        return Err(PublishError::NoSite(site.location().to_owned()));
    }
    Ok(records)
}

pub(super) async fn records(
    site: &SiteStore,
    live: Option<&Live>,
) -> Result<Vec<Record>, StorageError> {
    let mut found = BTreeMap::new();
    for (folder, state) in
        [(IndexKind::Deployments.folder(), State::Ready), (UNFINISHED, State::Unfinished)]
    {
        for listed in site.list(folder).await? {
            let is_deployment = match state {
                State::Ready => listed.key.ends_with(".manifest"),
                _ => !listed.key.contains(ROLLBACK) && !listed.key.contains(READING),
            };
            if !is_deployment {
                continue;
            }
            let Some(id) = Id::of_key(&listed.key) else { continue };
            let state = match live {
                Some(live) if live.live == id => State::Live,
                // Its command was stopped just after it had gone live.
                Some(live) if live.earlier.contains(&id) && found.contains_key(&id) => State::Ready,
                _ => state,
            };
            let created = listed.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            let record = Record {
                id: id.clone(),
                state,
                created,
                files: None,
                bytes: None,
                message: None,
                commit: None,
            };
            found.insert(id, record);
        }
    }
    let has_been_live = |id| live.is_some_and(|live| live.earlier.contains(&id));
    let describe =
        async |record: Record| match site.manifest(IndexKind::Deployments, &record.id).await {
            Ok(Manifest { header, .. }) => Ok(Record {
                state: match record.state {
                    State::Ready if header.preview && !has_been_live(header.id) => State::Preview,
                    state => state,
                },
                message: header.message,
                commit: header.commit,
                created: header.created,
                files: Some(header.files),
                bytes: Some(header.bytes),
                ..record
            }),
            Err(StorageError::Missing(_)) => Ok(record),
            Err(StorageError::Damaged(..)) => Ok(Record { state: State::Damaged, ..record }),
            Err(error) => Err(error),
        };
    let described = stream::iter(found.into_values()).map(describe).buffered(PARALLEL);
    let mut records: Vec<_> = described.try_collect().await?;
    records.sort_by_key(|record| std::cmp::Reverse(record.created));
    Ok(records)
}
