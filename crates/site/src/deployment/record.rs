//! What `live.json`, pins and manifests' headers share: a line of JSON with a version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::{SiteStore, StorageError};

/// The format of every record that this release writes.
pub(crate) const VERSION: u64 = 1;

/// One line of JSON.
pub(crate) fn to_json(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("our records have only strings for keys");
    line.push(b'\n');
    line
}

impl SiteStore {
    /// Reads a record, once its version is known to be ours.
    pub(crate) fn read_json<T: DeserializeOwned>(
        &self,
        key: &str,
        text: &[u8],
    ) -> Result<T, StorageError> {
        #[derive(Deserialize)]
        struct Any {
            version: u64,
        }
        match serde_json::from_slice(text).map_err(|error| self.damaged(key, error))? {
            Any { version: VERSION } => {
                serde_json::from_slice(text).map_err(|e| self.damaged(key, e))
            }
            Any { version } => Err(StorageError::TooNew(self.describe(key), version)),
        }
    }
}
