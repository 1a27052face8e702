//! `forestall rollback`. It stores no file: only the assets that it drops need a new index.

use std::collections::HashSet;
use std::time::Duration;

use super::gc_pin::{ROLLBACK, UNFINISHED};
use super::ignore_list::IgnoreList;
use super::switch::{Change, Switch};
use super::{PublishError, Report, pieces};
use crate::deployment::manifest::Row;
use crate::storage::optional;
use crate::{Id, IndexKind, Live, SiteStore};

/// What a rollback or a promotion did.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Switched {
    /// What is live.
    pub id: Id,
    /// What was live, unless that is the same, or nothing was.
    pub replaced: Option<Id>,
    /// It was live already.
    pub unchanged: bool,
}

/// Makes `to` live again, or else the deployment that the live one replaced.
pub async fn rollback(
    site: &SiteStore,
    to: Option<Id>,
    keep_assets: Duration,
    report: &Report,
) -> Result<Switched, PublishError> {
    let switch = Switch::begin(site, report).await?;
    let live = switch.live().ok_or_else(|| PublishError::NoSite(site.location().to_owned()))?;
    if let Some(to) = to {
        return make_live(&switch, to, switch.history(), keep_assets).await;
    }
    let stored: HashSet<_> = site.deployment_ids().await?.into_iter().collect();
    let mut earlier = live.earlier.iter().filter(|&id| stored.contains(id) && *id != live.live);
    let to = earlier.next().ok_or(PublishError::NoEarlier)?.clone();
    make_live(&switch, to, earlier.cloned().collect(), keep_assets).await
}

/// Makes one of the site's stored deployments live. Rollbacks will then lead to `earlier`.
pub(super) async fn make_live(
    switch: &Switch<'_>,
    to: Id,
    earlier: Vec<Id>,
    keep_assets: Duration,
) -> Result<Switched, PublishError> {
    let site = switch.site;
    let from = switch.live().map(|live| live.live.clone());
    if from.as_ref() == Some(&to) {
        return Ok(Switched { id: to, replaced: None, unchanged: true });
    }
    check_finished(site, switch.live(), &to).await?;
    switch.check_store().await?;

    let mut pin = switch.pin(ROLLBACK.to_owned());
    pin.add(Some(to.clone()), std::iter::empty(), switch.report).await?;
    // A prune may have removed it before the pin was written.
    let Some(target) = optional(site.manifest(IndexKind::Deployments, &to).await)? else {
        return pin.release_after(Err(PublishError::NoSuch(to))).await;
    };
    let mut current = None;
    if let Some(from) = &from {
        current = switch.unless_damaged(site.manifest(IndexKind::Deployments, from).await)?;
    }
    let current = current.map(|manifest| manifest.pieces).unwrap_or_default();
    let only_in = |ours, theirs: &[Row]| {
        pieces::read(site, pieces::differing(ours, theirs.iter().map(|row| row.fingerprint)))
    };
    let before =
        switch.unless_damaged(only_in(&current, &target.pieces).await)?.unwrap_or_default();
    let after = only_in(&target.pieces, &current).await?;
    let after = after.iter().map(|entry| &entry.name[..]).collect();
    let ignored = switch.unless_damaged(IgnoreList::load(site, target.header.ignored).await)?;
    // Without its list, any asset may be one that it withholds.
    let keep_assets = if ignored.is_some() { keep_assets } else { Duration::ZERO };
    let unpublished = &ignored.unwrap_or_default();
    let change = Change { before: &before, after, unpublished, keep_assets };
    let (dropped, draft) = switch.dropped(&pin.id, change).await?;
    let switched = switch.time().max(target.header.created);
    switch.finish(pin, Vec::from_iter(draft), (to.clone(), switched), dropped, earlier).await?;
    Ok(Switched { id: to, replaced: from, unchanged: false })
}

/// A deploy that has not gone live may yet remove its manifest, and does that before its pin.
pub(super) async fn check_finished(
    site: &SiteStore,
    live: Option<&Live>,
    id: &Id,
) -> Result<(), PublishError> {
    if live.is_some_and(|live| live.references(id)) {
        return Ok(());
    }
    let pins = site.list(UNFINISHED).await?;
    if pins.iter().any(|pin| Id::of_key(&pin.key).as_ref() == Some(id)) {
        return Err(PublishError::Unfinished(id.clone()));
    }
    Ok(())
}
