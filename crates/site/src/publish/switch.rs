//! Makes a deployment live, and keeps the assets that this drops reachable for a while.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::draft::Draft;
use super::gc_pin::{GcPin, UNFINISHED};
use super::ignore_list::IgnoreList;
use super::pieces;
use super::upload::UploadCounters;
use super::{Event, PublishError, Report, unix_seconds};
use crate::deployment::index::{Entry, IMMUTABLE, KEEP_WHEN_DROPPED};
use crate::deployment::live::LIVE;
use crate::deployment::record::{VERSION, to_json};
use crate::storage::Versioned;
use crate::{
    Deployment, DeploymentLoader, Dropped, File, Id, IndexKind, Live, SiteStore, StorageError,
};

/// How many steps a plain rollback can go back. `--to` reaches any deployment.
const EARLIER_MAX: usize = 50;

/// A deploy or a rollback, from the moment that it looked at what is live.
pub(super) struct Switch<'a> {
    pub(super) site: &'a SiteStore,
    pub(super) report: &'a Report,
    base: Option<(Live, Versioned)>,
    pub(super) counters: UploadCounters,
}

/// What differs between the live deployment and the next.
#[derive(Debug)]
pub(super) struct Change<'a> {
    /// The live one's entries, of the pieces that differ.
    pub(super) before: &'a [Entry],
    /// The next one's names, of the pieces that differ.
    pub(super) after: HashSet<&'a [u8]>,
    /// What the next one withholds on purpose, which is not kept either.
    pub(super) unpublished: &'a IgnoreList,
    pub(super) keep_assets: Duration,
}

impl<'a> Switch<'a> {
    pub(super) async fn begin(
        site: &'a SiteStore,
        report: &'a Report,
    ) -> Result<Switch<'a>, StorageError> {
        Ok(Switch { base: site.live_versioned().await?, ..Switch::first(site, report) })
    }

    /// For a site that is known to have nothing live.
    pub(super) fn first(site: &'a SiteStore, report: &'a Report) -> Switch<'a> {
        Switch { site, report, base: None, counters: UploadCounters::default() }
    }

    /// Refuses a store that ignores conditional writes. `live.json` remembers that it has passed,
    /// so this must come before [`Self::finish`].
    pub(super) async fn check_store(&self) -> Result<(), StorageError> {
        if self.live().is_some_and(|live| live.store_checked) {
            return Ok(());
        }
        self.site.check_conditional_writes(&format!("probes/{}", Id::new())).await
    }

    /// Where rollbacks lead once another deployment has replaced the live one.
    pub(super) fn history(&self) -> Vec<Id> {
        let Some(live) = self.live() else { return Vec::new() };
        [&live.live].into_iter().chain(&live.earlier).cloned().collect()
    }

    /// The dropped assets, unless all of them have gone by now.
    pub(super) fn current_dropped(&self) -> Option<Dropped> {
        self.live()?.dropped.clone().filter(|dropped| dropped.until > unix_seconds())
    }

    pub(super) fn live(&self) -> Option<&Live> {
        self.base.as_ref().map(|(live, _)| live)
    }

    pub(super) fn pin(&self, purpose: String) -> GcPin<'a> {
        GcPin::new(self.site, self.live().map_or(0, |live| live.serial), purpose)
    }

    /// The time for what goes live now.
    pub(super) fn time(&self) -> u64 {
        unix_seconds().max(self.live().map_or(0, |live| live.switched.saturating_add(1)))
    }

    /// Turns a missing or damaged object into a warning, so that a broken deployment can still be
    /// replaced.
    pub(super) fn unless_damaged<T>(
        &self,
        read: Result<T, StorageError>,
    ) -> Result<Option<T>, StorageError> {
        match read {
            Err(error @ (StorageError::Missing(_) | StorageError::Damaged(..))) => {
                (self.report)(Event::Warning(format!("{error}; going on without it")));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// The dropped assets as they will be, and their index if it has to be stored anew.
    pub(super) async fn dropped(
        &self,
        id: &Id,
        change: Change<'_>,
    ) -> Result<(Option<Dropped>, Option<Draft>), StorageError> {
        let now = unix_seconds();
        let current = self.current_dropped();
        let mut carried = None;
        if let Some(Dropped { id, .. }) = &current {
            let read = async {
                let rows = self.site.manifest(IndexKind::Dropped, id).await?.pieces;
                pieces::read(self.site, rows.iter().map(|row| row.object).collect()).await
            };
            carried = self.unless_damaged(read.await)?;
        }
        let until = now.saturating_add(change.keep_assets.as_secs());
        let fresh = change.before.iter().filter(|entry| entry.file.flags & KEEP_WHEN_DROPPED != 0);
        let mut files: HashMap<_, _> =
            carried.iter().flatten().map(|e| (&e.name, e.file)).collect();
        files.extend(fresh.map(|entry| (&entry.name, File { until, ..entry.file })));
        files.retain(|name, _| {
            !change.after.contains(&name[..]) && !change.unpublished.contains(name)
        });
        self.withdraw_documents(&mut files).await?;
        // A shorter time reaches the assets of earlier switches too, so that 0 withdraws them all.
        files.values_mut().for_each(|file| file.until = file.until.min(until));
        files.retain(|_, file| file.until > now);

        let is_unchanged = carried.as_ref().is_some_and(|carried| {
            carried.len() == files.len()
                && carried.iter().all(|e| files.get(&e.name) == Some(&e.file))
        });
        if is_unchanged {
            return Ok((current, None));
        }
        let Some(until) = files.values().map(|file| file.until).max() else {
            return Ok((None, None));
        };
        let entries = files.into_iter().map(|(name, file)| Entry { name: name.clone(), file });
        let pieces = pieces::partition(entries.collect(), None, |entry| &entry.name);
        let draft = Draft::new(IndexKind::Dropped, id.clone(), now, &pieces, &[], None);
        Ok((Some(Dropped { id: id.clone(), until }), Some(draft)))
    }

    /// Removes what release 0.1 marked to keep only for its name, which may be a document.
    async fn withdraw_documents(
        &self,
        files: &mut HashMap<&Vec<u8>, File>,
    ) -> Result<(), StorageError> {
        if files.iter().all(|(name, file)| file.may_be_kept(name, None)) {
            return Ok(());
        }
        let Some(live) = self.live() else { return Ok(()) };
        let load = async {
            let loader =
                DeploymentLoader::begin(self.site, IndexKind::Deployments, &live.live, None);
            Ok(loader.await?.finish().await?.0)
        };
        let outgoing = self.unless_damaged(load.await)?;
        let rules = outgoing.as_ref().and_then(Deployment::rules);
        files.retain(|name, file| file.may_be_kept(name, rules));
        for (name, file) in files {
            if !file.may_be_kept(name, None) {
                file.flags |= IMMUTABLE;
            }
        }
        Ok(())
    }

    /// Pins and stores indexes.
    pub(super) async fn store(
        &self,
        pin: &mut GcPin<'_>,
        drafts: Vec<Draft>,
    ) -> Result<(), StorageError> {
        if !drafts.is_empty() {
            let objects = drafts.iter().flat_map(|draft| &draft.objects);
            pin.add(None, objects.map(|(object, _)| object.hash), self.report).await?;
        }
        for draft in drafts {
            draft.store(self.site, &self.counters).await?;
        }
        Ok(())
    }

    /// Stores what is left to store, and then makes the one conditional write.
    pub(super) async fn finish(
        &self,
        mut pin: GcPin<'_>,
        drafts: Vec<Draft>,
        (live, switched): (Id, u64),
        dropped: Option<Dropped>,
        mut earlier: Vec<Id>,
    ) -> Result<(), PublishError> {
        self.store(&mut pin, drafts).await?;
        earlier.truncate(EARLIER_MAX);
        let serial = self.live().map_or(0, |live| live.serial).wrapping_add(1);
        let by = pin.id.clone();
        let next = Live {
            version: VERSION,
            serial,
            by,
            switched,
            live,
            dropped,
            earlier,
            store_checked: true,
        };
        let old = self.base.as_ref().map(|(_, version)| version);
        if self.site.swap(LIVE, old, to_json(&next).into()).await? {
            self.clean_up(&pin.purpose, &next).await;
            return Ok(());
        }
        let winner = self.site.live().await?;
        // If its own write went through unanswered and was replaced at once, it has been live.
        if !winner.as_ref().is_some_and(|winner| winner.references(&pin.id)) {
            self.site.delete(&records_of(&pin.id)).await?;
        }
        pin.release().await?;
        let winner = winner.map_or("another".to_owned(), |winner| winner.live.to_string());
        Err(PublishError::Conflict(format!("deployment {winner}")))
    }

    /// Removes its own pin, and what the interrupted runs that it resumed have left behind.
    pub(super) async fn clean_up(&self, purpose: &str, live: &Live) {
        if let Err(error) = self.remove_pins(purpose, live).await {
            (self.report)(Event::Warning(format!("{error}; a later prune will tidy up")));
        }
    }

    async fn remove_pins(&self, purpose: &str, live: &Live) -> Result<(), StorageError> {
        let mut records = Vec::new();
        let mut pins = Vec::new();
        for (id, listed, pinned) in super::gc_pin::all(self.site).await? {
            let is_ours = listed.key.starts_with(&format!("{UNFINISHED}/{id}.{purpose}."));
            // One that began after our write can still go live.
            if is_ours && pinned.serial < live.serial {
                if !live.references(&id) {
                    records.extend(records_of(&id));
                }
                pins.push(listed.key);
            }
        }
        self.site.delete(&records).await?;
        self.site.delete(&pins).await
    }
}

fn records_of(id: &Id) -> Vec<String> {
    let keys = |index_kind: IndexKind| [index_kind.manifest_key(id), index_kind.filter_key(id)];
    [IndexKind::Deployments, IndexKind::Dropped].into_iter().flat_map(keys).collect()
}
