//! The part of a store that holds secrets: the folder `.acme` (`spec/acme.md`).
//!
//! No site's name can begin with a dot, so no deployment serves, lists or prunes that folder. A
//! route that serves the store's own folder hides it too.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use bytes::Bytes;

use super::{SiteName, SiteStore, Storage, StorageError, blocking};

const FOLDER: &str = ".acme";

/// Small objects that belong to no site.
#[derive(Clone, Debug)]
pub struct PrivateStore(SiteStore);

impl PrivateStore {
    /// Nothing is asked of the store yet.
    pub fn new(storage: &Arc<Storage>) -> PrivateStore {
        PrivateStore(storage.site(SiteName::reserved(FOLDER)))
    }

    /// Tells it from any other store.
    pub fn identity(&self) -> String {
        format!("{:?}", self.0.storage.url)
    }

    /// `None` if the store works and does not have the object.
    pub async fn read(&self, key: &str) -> Result<Option<Bytes>, StorageError> {
        Ok(self.0.get_versioned(key).await?.map(|found| found.bytes))
    }

    /// Writes `new` if the object still holds `old`, and returns whether it did.
    pub async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: Bytes,
    ) -> Result<bool, StorageError> {
        let current = self.0.get_versioned(key).await?;
        if current.as_ref().map(|found| &found.bytes[..]) != old {
            return Ok(false);
        }
        if current.is_none() {
            self.create_parents(key).await.map_err(|error| self.0.failure(&error))?;
        }
        self.0.swap(key, current.as_ref(), new).await
    }

    /// In a folder, only the owner may enter ours, unless the operator has made it with another mode.
    async fn create_parents(&self, key: &str) -> io::Result<()> {
        let Some(store) = self.0.store_folder() else { return Ok(()) };
        let private = store.join(FOLDER);
        let parent = private.join(key).with_file_name("");
        blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(private)?;
            std::fs::create_dir_all(parent)
        })
        .await
    }
}
