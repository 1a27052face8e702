//! Keeps a prune from removing what a deploy or a rollback is about to rely on.
//!
//! A command first writes down what it needs, and then waits until no prune is running. A prune
//! first writes down that it is running, and then reads what is needed. Whichever comes second
//! sees the other.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Event, PARALLEL, Report};
use crate::deployment::record::{VERSION, to_json};
use crate::storage::{Listed, optional};
use crate::{Hash, Id, SiteStore, StorageError};

pub(super) const UNFINISHED: &str = "unfinished";
pub(super) const PRUNING: &str = "pruning";
/// A prune that has not renewed its mark for this long has ended.
pub(super) const PRUNE_LEASE: Duration = Duration::from_secs(60);
const NEEDS_BYTES_MAX: u64 = 1 << 30;

/// One command's hold on objects.
#[derive(Debug)]
pub(super) struct Claim<'a> {
    site: &'a SiteStore,
    pub(super) id: Id,
    /// The same for two commands that do the same.
    pub(super) purpose: String,
    serial: u64,
    keys: Vec<String>,
}

/// One part of a claim, as it is stored.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Needs {
    version: u64,
    /// The `serial` of `live.json` that the command began from. Once that has moved on, the
    /// command can no longer go live.
    pub(super) serial: u64,
    pub(super) deployment: Option<Id>,
    pub(super) objects: Vec<String>,
}

/// Enough of a hash for a claim. A chance match keeps one object too many.
pub(super) fn shortened(hash: Hash) -> String {
    hash.to_hex()[..16].to_owned()
}

impl<'a> Claim<'a> {
    pub(super) fn new(site: &'a SiteStore, serial: u64, purpose: String) -> Claim<'a> {
        Claim { site, id: Id::new(), purpose, serial, keys: Vec::new() }
    }

    /// Once this returns, whichever of these exists, or comes to exist, stays.
    pub(super) async fn add(
        &mut self,
        deployment: Option<Id>,
        objects: impl Iterator<Item = Hash>,
        report: &Report,
    ) -> Result<(), StorageError> {
        let objects = objects.map(shortened).collect();
        let needs = Needs { version: VERSION, serial: self.serial, deployment, objects };
        let key = format!("{UNFINISHED}/{}.{}.{}", self.id, self.purpose, self.keys.len());
        self.site.put(&key, to_json(&needs)).await?;
        self.keys.push(key.clone());
        self.outwait_prunes(&key, report).await
    }

    async fn outwait_prunes(&self, key: &str, report: &Report) -> Result<(), StorageError> {
        let mut marks = self.site.list(PRUNING).await?;
        if marks.is_empty() {
            return Ok(());
        }
        // The marks' times are the store's, so ours must be too.
        let written = self.site.head(key).await?;
        let written =
            written.ok_or_else(|| StorageError::Missing(self.site.describe(key)))?.modified;
        let (began, mut now, mut has_told) = (Instant::now(), written, false);
        while marks.iter().any(|mark| now < mark.modified + PRUNE_LEASE) {
            if !std::mem::replace(&mut has_told, true) {
                report(Event::Warning("waiting for a prune of this site to end".to_owned()));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
            now = written + began.elapsed();
            marks = self.site.list(PRUNING).await?;
        }
        Ok(())
    }

    pub(super) async fn release(self) -> Result<(), StorageError> {
        self.site.delete(&self.keys).await
    }
}

/// Every part of every claim.
pub(super) async fn all(site: &SiteStore) -> Result<Vec<(Id, Listed, Needs)>, StorageError> {
    let read = async |listed: Listed| {
        let Some(id) = Id::of_key(&listed.key) else { return Ok(None) };
        // Its command may have just finished.
        let Some(text) = optional(site.get(&listed.key, NEEDS_BYTES_MAX).await)? else {
            return Ok(None);
        };
        let needs = site.read_json(&listed.key, &text)?;
        Ok(Some((id, listed, needs)))
    };
    let parts = stream::iter(site.list(UNFINISHED).await?).map(read).buffer_unordered(PARALLEL);
    parts.try_filter_map(async |part| Ok(part)).try_collect().await
}
