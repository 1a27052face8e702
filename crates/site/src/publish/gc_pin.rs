//! Keeps a prune from removing what a deploy or a rollback is about to rely on.
//!
//! A command first writes down what it needs, and then waits until no prune is running. A prune
//! first writes down that it is running, and then reads what is needed. Whichever comes second
//! sees the other.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Event, PARALLEL, PublishError, Report};
use crate::deployment::record::{VERSION, to_json};
use crate::storage::{Listed, optional};
use crate::{Hash, Id, SiteStore, StorageError};

pub(super) const UNFINISHED: &str = "unfinished";
pub(super) const PRUNING: &str = "pruning";
/// The purposes of pins whose commands store no deployment under the pin's id.
pub(super) const ROLLBACK: &str = "rollback";
pub(super) const READING: &str = "reading";
/// The purpose of a preview's pin. No other command cleans up after a preview, which may be running.
pub(super) const PREVIEW: &str = "preview";
/// A prune that has not renewed its mark for this long has ended.
pub(super) const PRUNE_LEASE: Duration = Duration::from_secs(60);
const PIN_BYTES_MAX: u64 = 1 << 30;

/// Pins the objects that one command needs, so that a prune does not collect them.
/// `spec/deployments.md` calls it a claim.
#[derive(Debug)]
pub(super) struct GcPin<'a> {
    site: &'a SiteStore,
    pub(super) id: Id,
    /// Equal for two runs of the same deploy, so that one can clean up after the other.
    pub(super) purpose: String,
    serial: u64,
    keys: Vec<String>,
}

/// One part of a pin, as it is stored.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PinRecord {
    version: u64,
    /// The `serial` of `live.json` that the command began from. Once that has moved on, the
    /// command can no longer go live.
    pub(super) serial: u64,
    pub(super) deployment: Option<Id>,
    pub(super) objects: Vec<String>,
}

/// The prefix of a hash that a pin stores. A collision only keeps an extra object.
pub(super) fn hash_prefix(hash: Hash) -> String {
    hash.to_hex()[..16].to_owned()
}

impl<'a> GcPin<'a> {
    pub(super) fn new(site: &'a SiteStore, serial: u64, purpose: String) -> GcPin<'a> {
        GcPin { site, id: Id::new(), purpose, serial, keys: Vec::new() }
    }

    /// Pins these. Once this returns, no prune deletes them, even if they are uploaded later.
    pub(super) async fn add(
        &mut self,
        deployment: Option<Id>,
        objects: impl Iterator<Item = Hash>,
        report: &Report,
    ) -> Result<(), StorageError> {
        let objects = objects.map(hash_prefix).collect();
        let pinned = PinRecord { version: VERSION, serial: self.serial, deployment, objects };
        let key = format!("{UNFINISHED}/{}.{}.{}", self.id, self.purpose, self.keys.len());
        self.site.put(&key, to_json(&pinned)).await?;
        self.keys.push(key.clone());
        self.wait_for_prunes(&key, report).await
    }

    async fn wait_for_prunes(&self, key: &str, report: &Report) -> Result<(), StorageError> {
        let mut marks = self.site.list(PRUNING).await?;
        if marks.is_empty() {
            return Ok(());
        }
        // The marks' times are the store's, so ours must be too.
        let written = self.site.head(key).await?;
        let written =
            written.ok_or_else(|| StorageError::Missing(self.site.describe(key)))?.modified;
        let began = Instant::now();
        let mut now = written;
        let mut has_warned = false;
        while marks.iter().any(|mark| now < mark.modified + PRUNE_LEASE) {
            if !has_warned {
                has_warned = true;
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

    /// Releases it however the work that needed it has ended, and returns the first error.
    pub(super) async fn release_after<T>(
        self,
        result: Result<T, PublishError>,
    ) -> Result<T, PublishError> {
        let released = self.release().await;
        let value = result?;
        released?;
        Ok(value)
    }
}

/// Every part of every pin.
pub(super) async fn all(site: &SiteStore) -> Result<Vec<(Id, Listed, PinRecord)>, StorageError> {
    let read = async |listed: Listed| {
        let Some(id) = Id::of_key(&listed.key) else { return Ok(None) };
        // Its command may have just finished.
        let Some(text) = optional(site.get(&listed.key, PIN_BYTES_MAX).await)? else {
            return Ok(None);
        };
        let pinned = site.read_json(&listed.key, &text)?;
        Ok(Some((id, listed, pinned)))
    };
    let parts = stream::iter(site.list(UNFINISHED).await?).map(read).buffer_unordered(PARALLEL);
    parts.try_filter_map(async |part| Ok(part)).try_collect().await
}
