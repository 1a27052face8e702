//! What `live.json`, pins and manifests' headers share: a line of JSON with a version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::{SiteStore, StorageError};

/// The format of `live.json` and of pins.
pub(crate) const VERSION: u64 = 1;
/// The format of the manifests that this release writes. It reads the earlier one too.
pub(crate) const MANIFEST_VERSION: u64 = 2;

/// One line of JSON.
pub(crate) fn to_json(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("our records have only strings for keys");
    line.push(b'\n');
    line
}

impl SiteStore {
    /// Reads a record, once its version is known to be [`VERSION`].
    pub(crate) fn read_json<T: DeserializeOwned>(
        &self,
        key: &str,
        text: &[u8],
    ) -> Result<T, StorageError> {
        self.read_json_up_to(key, text, VERSION)
    }

    /// The same for a record of any version up to `version_max`.
    pub(crate) fn read_json_up_to<T: DeserializeOwned>(
        &self,
        key: &str,
        text: &[u8],
        version_max: u64,
    ) -> Result<T, StorageError> {
        #[derive(Deserialize)]
        struct Any {
            version: u64,
        }
        match serde_json::from_slice(text).map_err(|error| self.damaged(key, error))? {
            Any { version } if (1..=version_max).contains(&version) => {
                serde_json::from_slice(text).map_err(|e| self.damaged(key, e))
            }
            Any { version } => Err(StorageError::TooNew(self.describe(key), version)),
        }
    }
}
