//! The conditional write by which a deployment goes live.

use std::fs::File;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::{ObjectMeta, PutMode, UpdateVersion};

use super::{SiteStore, StorageError, blocking, optional};

const SWAPPED_BYTES_MAX: u64 = 1 << 20;

/// An object, and which version of it this is.
#[derive(Clone, Debug)]
pub(crate) struct Versioned {
    pub(crate) bytes: Bytes,
    meta: ObjectMeta,
}

impl Versioned {
    /// By the store's clock.
    pub(crate) fn modified(&self) -> SystemTime {
        self.meta.last_modified.into()
    }
}

impl SiteStore {
    pub(crate) async fn get_versioned(&self, key: &str) -> Result<Option<Versioned>, StorageError> {
        let Some(found) = optional(self.open(key, SWAPPED_BYTES_MAX).await)? else {
            return Ok(None);
        };
        let meta = found.0.meta.clone();
        Ok(Some(Versioned { bytes: self.read(found).await?, meta }))
    }

    /// Replaces `old` with `new`, unless something else has replaced it. Says whether it did.
    /// No two writers may offer the same bytes.
    pub(crate) async fn swap(
        &self,
        key: &str,
        old: Option<&Versioned>,
        new: Bytes,
    ) -> Result<bool, StorageError> {
        let lock = self.lock(key).await?;
        let current = async || Ok(self.get_versioned(key).await?.map(|found| found.bytes));
        // In a folder this is the whole condition. MinIO needs it too: it lets `If-Match` pass on
        // a key that is missing.
        if current().await?.as_ref() != old.map(|old| &old.bytes) {
            return Ok(false);
        }
        let mode = match old.map(|old| old.meta.clone()) {
            _ if lock.is_some() => PutMode::Overwrite,
            Some(ObjectMeta { e_tag, version, .. }) => {
                PutMode::Update(UpdateVersion { e_tag, version })
            }
            None => PutMode::Create,
        };
        let put =
            self.storage.client.put_opts(&self.key(key), new.clone().into(), mode.into()).await;
        match put {
            Ok(_) => Ok(true),
            // A write whose answer was lost is repeated, and then fails against itself.
            Err(_) if current().await? == Some(new) => Ok(true),
            Err(
                object_store::Error::Precondition { .. }
                | object_store::Error::AlreadyExists { .. },
            ) => Ok(false),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// A file system has no conditional write. This lock ends with its process, however that ends.
    async fn lock(&self, key: &str) -> Result<Option<File>, StorageError> {
        let Some(folder) = self.store_folder() else { return Ok(None) };
        let path = folder.join(self.name.as_str()).join(key).with_extension("lock");
        let locked = blocking(move || {
            let file = File::options().create(true).append(true).open(path)?;
            file.lock().map(|()| file)
        });
        locked.await.map(Some).map_err(|error| self.failure(&error))
    }
}
