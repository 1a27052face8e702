//! `forestall deployments prune`: removes old deployments, and then what only they needed.
//!
//! It stops if part of a kept deployment cannot be read, since that part might reference any
//! object.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use super::gc_pin::{self, PRUNE_LEASE, PRUNING, hash_prefix};
use super::list::{State, records};
use super::{PublishError, pieces, unix_seconds};
use crate::deployment::object::OBJECTS;
use crate::storage::{Listed, optional};
use crate::{Hash, Id, IndexKind, SiteStore, StorageError};

const RENEW_EVERY: Duration = Duration::from_secs(10);
/// Past half of the lease without a renewal nothing more is deleted. The other half is for the
/// deletions under way.
const HELD_SECONDS_MAX: u64 = PRUNE_LEASE.as_secs() / 2;
const DELETED_AT_ONCE: usize = 500;
/// How long the uploads of a deploy that can no longer go live are kept for its next run.
pub(super) const RESUMABLE: Duration = Duration::from_secs(24 * 60 * 60);
/// Edges serve the earlier deployment for two seconds after a switch. A store's times are whole
/// seconds.
const EDGES_LAG: Duration = Duration::from_secs(4);

/// What to prune.
#[derive(Clone, Copy, Debug)]
pub struct PruneOptions {
    /// How many deployments to keep, the live one among them.
    pub keep: usize,
    /// How many previews to keep beside those.
    pub keep_previews: usize,
    /// Only report what would be removed.
    pub dry_run: bool,
}

/// What was removed.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Pruned {
    /// The deployments.
    pub deployments: Vec<Id>,
    /// How many objects, records included.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
}

/// What must stay.
#[derive(Debug, Default)]
struct Needed {
    deployments: HashSet<Id>,
    dropped: Option<Id>,
    /// The commands whose pins are still valid.
    pin_owners: HashSet<Id>,
    objects: HashSet<String>,
}

/// The right to delete from a site. Commands that begin meanwhile wait for it to end.
pub(super) struct Prune<'a> {
    site: &'a SiteStore,
    dry_run: bool,
    mark: String,
    /// When the last renewal of the mark began. The wall clock runs on while a machine sleeps.
    renewed: AtomicU64,
}

/// Removes all but the newest deployments.
pub async fn prune(site: &SiteStore, options: PruneOptions) -> Result<Pruned, PublishError> {
    super::list(site).await?;
    Prune::with_mark(site, options.dry_run, async |prune| prune.run(options).await).await
}

impl Prune<'_> {
    /// Holds a mark in the store while `work` runs.
    pub(super) async fn with_mark(
        site: &SiteStore,
        dry_run: bool,
        work: impl AsyncFnOnce(&Prune<'_>) -> Result<Pruned, PublishError>,
    ) -> Result<Pruned, PublishError> {
        let mark = format!("{PRUNING}/{}", Id::new());
        let prune = Prune { site, dry_run, mark, renewed: unix_seconds().into() };
        prune.renew().await?;
        let result = tokio::select! {
            result = work(&prune) => result,
            error = prune.keep_renewing() => Err(error),
        };
        let released = site.delete(std::slice::from_ref(&prune.mark)).await;
        result.and_then(|pruned| Ok(released.map(|()| pruned)?))
    }

    /// The time by the store's clock, and the marks that killed prunes have left.
    pub(super) async fn store_time(&self) -> Result<(SystemTime, Vec<Listed>), PublishError> {
        let mut marks = self.site.list(PRUNING).await?;
        let own = marks.iter().find(|mark| mark.key == self.mark);
        let now = own.ok_or(PublishError::LeaseExpired)?.modified;
        marks.retain(|mark| mark.modified + PRUNE_LEASE < now);
        Ok((now, marks))
    }

    async fn run(&self, options: PruneOptions) -> Result<Pruned, PublishError> {
        let (now, expired_marks) = self.store_time().await?;
        let (needed, mut pruned) = self.needed(options, now).await?;

        // Manifests go first, so that a prune which is stopped leaves no deployment with holes.
        let mut records = Vec::new();
        for index_kind in [IndexKind::Deployments, IndexKind::Dropped] {
            let is_needed = |id: Id| match index_kind {
                _ if needed.pin_owners.contains(&id) => true,
                IndexKind::Deployments => needed.deployments.contains(&id),
                IndexKind::Dropped => needed.dropped == Some(id),
            };
            let listed = self.site.list(index_kind.folder()).await?.into_iter();
            records.extend(listed.filter(|listed| !Id::of_key(&listed.key).is_none_or(is_needed)));
        }
        self.delete(records, &mut pruned).await?;

        let mut rest = self.site.list(OBJECTS).await?;
        rest.retain(|o| {
            Hash::of_key(&o.key).is_some_and(|h| !needed.objects.contains(&hash_prefix(h)))
        });
        rest.extend(expired_marks);
        rest.extend(expired_pins(self.site, &needed, now).await?);
        self.delete(rest, &mut pruned).await?;
        Ok(pruned)
    }

    /// `now` is the store's.
    async fn needed(
        &self,
        options: PruneOptions,
        now: SystemTime,
    ) -> Result<(Needed, Pruned), PublishError> {
        // Read pins first: a command releases its pin only after it has gone live.
        let pins = gc_pin::all(self.site).await?;
        let found = self.site.live_versioned().await?;
        let live = found.as_ref().map(|(live, _)| live);
        let mut needed = Needed::default();
        for (id, listed, pinned) in pins {
            let can_go_live = pinned.serial == live.map_or(0, |live| live.serial);
            if can_go_live || now < listed.modified + RESUMABLE {
                needed.pin_owners.insert(id);
                needed.objects.extend(pinned.objects);
                needed.deployments.extend(pinned.deployment);
            }
        }
        needed.dropped = live.and_then(|live| live.dropped.clone()).map(|dropped| dropped.id);

        // Keep rollback targets in preference to deployments that were rolled back from.
        let records = records(self.site, live).await?;
        let ready = records.iter().filter(|r| r.state == State::Ready).map(|record| &record.id);
        let earlier = live.iter().flat_map(|live| &live.earlier);
        let earlier = earlier.filter(|&id| ready.clone().any(|ready| ready == id));
        let mut kept: HashSet<_> = live.iter().map(|live| live.live.clone()).collect();
        for id in earlier.chain(ready.clone()) {
            if kept.len() < options.keep {
                kept.insert(id.clone());
            }
        }
        needed.deployments.extend(kept);
        let previews = records.iter().filter(|record| record.state == State::Preview);
        needed.deployments.extend(previews.take(options.keep_previews).map(|it| it.id.clone()));
        self.add_objects(&mut needed, live.map(|live| &live.live)).await?;

        let gone = records.into_iter().map(|record| record.id);
        let gone =
            gone.filter(|id| !needed.deployments.contains(id) && !needed.pin_owners.contains(id));
        let pruned = Pruned { deployments: gone.collect(), ..Pruned::default() };
        if let Some((_, version)) = found
            && !self.dry_run
        {
            let lag = (version.modified() + EDGES_LAG).duration_since(now).unwrap_or_default();
            tokio::time::sleep(lag.min(EDGES_LAG)).await;
        }
        Ok((needed, pruned))
    }

    /// Adds all that the needed manifests name. A pinning command's manifest keeps its objects too,
    /// since a rollback may name it.
    async fn add_objects(
        &self,
        needed: &mut Needed,
        live: Option<&Id>,
    ) -> Result<(), StorageError> {
        let deployments = needed.deployments.union(&needed.pin_owners);
        let all = deployments.map(|id| (IndexKind::Deployments, id));
        let mut pieces = std::collections::HashMap::new();
        for (index_kind, id) in all.chain(needed.dropped.iter().map(|id| (IndexKind::Dropped, id)))
        {
            let read = self.site.manifest(index_kind, id).await;
            let must_exist = index_kind == IndexKind::Dropped || Some(id) == live;
            let Some(manifest) = (if must_exist { Some(read?) } else { optional(read)? }) else {
                continue;
            };
            needed.objects.extend(manifest.objects().map(hash_prefix));
            pieces.extend(manifest.pieces.iter().map(|row| (row.object.hash, row.object)));
        }
        pieces::read_each(self.site, pieces.into_values().collect(), |entries| {
            needed.objects.extend(entries.iter().map(|entry| hash_prefix(entry.file.stored_as())));
        })
        .await
    }

    pub(super) async fn delete(
        &self,
        objects: Vec<Listed>,
        pruned: &mut Pruned,
    ) -> Result<(), PublishError> {
        pruned.objects += objects.len() as u64;
        pruned.bytes += objects.iter().map(|object| object.length).sum::<u64>();
        if self.dry_run {
            return Ok(());
        }
        let keys: Vec<_> = objects.into_iter().map(|object| object.key).collect();
        for keys in keys.chunks(DELETED_AT_ONCE) {
            self.check_lease()?;
            self.site.delete(keys).await?;
        }
        Ok(())
    }

    /// Returns once the mark can no longer be relied on.
    async fn keep_renewing(&self) -> PublishError {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if let Err(error) = self.renew().await {
                return error;
            }
        }
    }

    async fn renew(&self) -> Result<(), PublishError> {
        let began = unix_seconds();
        let put = tokio::time::timeout(RENEW_EVERY, self.site.put(&self.mark, Vec::new()));
        put.await.map_err(|_| PublishError::LeaseExpired)??;
        self.check_lease()?;
        self.renewed.store(began, SeqCst);
        Ok(())
    }

    fn check_lease(&self) -> Result<(), PublishError> {
        let is_held = unix_seconds().abs_diff(self.renewed.load(SeqCst)) <= HELD_SECONDS_MAX;
        if is_held { Ok(()) } else { Err(PublishError::LeaseExpired) }
    }
}

/// The pins that have expired. One that was written since the prune began is not among them.
async fn expired_pins(
    site: &SiteStore,
    needed: &Needed,
    now: SystemTime,
) -> Result<Vec<Listed>, StorageError> {
    let mut parts = site.list(gc_pin::UNFINISHED).await?;
    parts.retain(|part| {
        part.modified + RESUMABLE <= now
            && Id::of_key(&part.key).is_some_and(|id| !needed.pin_owners.contains(&id))
    });
    Ok(parts)
}
