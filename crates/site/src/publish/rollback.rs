//! `forestall rollback`. It stores no file: only the assets that it drops need a new index.

use std::collections::HashSet;
use std::time::Duration;

use super::gc_pin::UNFINISHED;
use super::switch::{Change, Switch};
use super::{PublishError, Report, pieces};
use crate::deployment::manifest::Row;
use crate::storage::optional;
use crate::unpublished::Unpublished;
use crate::{Id, IndexKind, SiteStore};

/// A pin's purpose, for a command that stores no deployment.
pub(super) const ROLLBACK: &str = "rollback";

/// What a rollback did.
#[derive(Clone, Debug, serde::Serialize)]
pub struct RolledBack {
    /// What is live.
    pub id: Id,
    /// What was live, unless that is the same.
    pub replaced: Option<Id>,
}

/// Makes `to` live again, or else the deployment that the live one replaced.
pub async fn rollback(
    site: &SiteStore,
    to: Option<Id>,
    keep_assets: Duration,
    report: &Report,
) -> Result<RolledBack, PublishError> {
    let switch = Switch::begin(site, report).await?;
    let live = switch.live().ok_or_else(|| PublishError::NoSite(site.location().to_owned()))?;
    let from = live.live.clone();
    // A deploy that has not gone live may yet remove its manifest, and does that before its pin.
    let pins = site.list(UNFINISHED).await?;
    let is_unfinished = |id: &Id| {
        !live.earlier.contains(id)
            && pins.iter().any(|pin| Id::of_key(&pin.key).as_ref() == Some(id))
    };
    let stored = site.list(IndexKind::Deployments.folder()).await?;
    let stored: HashSet<_> = stored.into_iter().map(|listed| listed.key).collect();
    let exists = |id: &Id| stored.contains(&IndexKind::Deployments.manifest_key(id));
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

    let mut pin = switch.pin(ROLLBACK.to_owned());
    pin.add(Some(to.clone()), std::iter::empty(), report).await?;
    // A prune may have removed it before the pin was written.
    let Some(target) = optional(site.manifest(IndexKind::Deployments, &to).await)? else {
        pin.release().await?;
        return Err(PublishError::NoSuch(to));
    };
    let current = switch.unless_damaged(site.manifest(IndexKind::Deployments, &from).await)?;
    let current = current.map(|manifest| manifest.pieces).unwrap_or_default();
    let only_in = |ours, theirs: &[Row]| {
        pieces::read(site, pieces::differing(ours, theirs.iter().map(|row| row.fingerprint)))
    };
    let before =
        switch.unless_damaged(only_in(&current, &target.pieces).await)?.unwrap_or_default();
    let after = only_in(&target.pieces, &current).await?;
    let after = after.iter().map(|entry| &entry.name[..]).collect();
    let change =
        Change { before: &before, after, unpublished: Unpublished::default(), keep_assets };
    let (dropped, draft) = switch.dropped(&pin.id, change).await?;
    switch
        .finish(pin, Vec::from_iter(draft), (to.clone(), switch.time()), dropped, earlier)
        .await?;
    Ok(RolledBack { id: to, replaced: Some(from) })
}
