//! `live.json`: the one object of a site that ever changes.

use serde::{Deserialize, Serialize};

use super::id::Id;
use crate::storage::{SiteStore, StorageError, Versioned};

pub(crate) const LIVE: &str = "live.json";

/// Which deployment is live.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Live {
    pub(crate) version: u64,
    /// Goes up by one with each deploy or rollback.
    pub(crate) serial: u64,
    /// The deploy or rollback that wrote this.
    pub by: Id,
    /// When, in Unix seconds. Each switch has a later one, so no two versions of a file share a
    /// date.
    pub(crate) switched: u64,
    /// The deployment.
    pub live: Id,
    /// The assets that were dropped recently, if there are any.
    pub dropped: Option<Dropped>,
    /// The deployments that rollbacks go back to, the next one first.
    pub(crate) earlier: Vec<Id>,
    /// The store has been found to honour conditional writes.
    #[serde(default)]
    pub(crate) store_checked: bool,
}

/// Names an index of dropped assets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    /// Its id, of the kind [`crate::IndexKind::Dropped`].
    pub id: Id,
    /// The second from which all of them are gone.
    pub until: u64,
}

impl Live {
    /// Whether it relies on what the command with this id has stored.
    pub(crate) fn references(&self, id: &Id) -> bool {
        let dropped = self.dropped.iter().map(|dropped| &dropped.id);
        [&self.live].into_iter().chain(dropped).chain(&self.earlier).any(|named| named == id)
    }
}

impl SiteStore {
    /// `None` if nothing has been deployed.
    pub async fn live(&self) -> Result<Option<Live>, StorageError> {
        Ok(self.live_versioned().await?.map(|(live, _)| live))
    }

    pub(crate) async fn live_versioned(&self) -> Result<Option<(Live, Versioned)>, StorageError> {
        let Some(found) = self.get_versioned(LIVE).await? else { return Ok(None) };
        let live = self.read_json(LIVE, &found.bytes).map_err(|error| match error {
            StorageError::Damaged(what, why) => {
                StorageError::Damaged(what, format!("{why}; delete it and deploy again"))
            }
            other => other,
        })?;
        Ok(Some((live, found)))
    }
}
