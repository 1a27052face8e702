//! The conditional write by which a deployment goes live.

use std::fs::File;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::Error::{AlreadyExists, Precondition};
use object_store::{ObjectMeta, PutMode, UpdateVersion};

use super::{SiteStore, Storage, StorageError, TimeoutProfile, blocking, optional};

const SWAPPED_BYTES_MAX: u64 = 1 << 20;
const RETRIES_MAX: u32 = 6;
const FIRST_RETRY_AFTER: Duration = Duration::from_millis(50);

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
        let mut retries = 0;
        loop {
            let Err(error) = self.put_in_mode(key, new.clone(), mode.clone()).await else {
                return Ok(true);
            };
            let found = current().await?;
            // A write whose answer was lost is repeated, and then fails against itself.
            if found.as_ref() == Some(&new) {
                return Ok(true);
            }
            let is_refusal = matches!(error, Precondition { .. } | AlreadyExists { .. });
            if is_refusal && found.as_ref() != old.map(|old| &old.bytes) {
                return Ok(false);
            }
            if !is_refusal || retries == RETRIES_MAX {
                return Err(self.failure(&error));
            }
            // Nothing has replaced it. S3 answers 409 while another request for the key is under way.
            tokio::time::sleep(FIRST_RETRY_AFTER * (1 << retries)).await;
            retries += 1;
        }
    }

    /// Tests that the store refuses the writes that it must, on a `key` that nothing else uses.
    pub(crate) async fn check_conditional_writes(&self, key: &str) -> Result<(), StorageError> {
        if self.store_folder().is_some() {
            return Ok(());
        }
        let ignored = self.find_ignored_condition(key).await;
        let deleted = self.delete(&[key.to_owned()]).await;
        let Some(header) = ignored? else { return deleted };
        Err(StorageError::Failed(format!(
            "the store {} ignores {header} on writes, so two deploys at once could both go live; \
             upgrade its server, or use one that honours conditional writes",
            self.storage.url
        )))
    }

    async fn find_ignored_condition(
        &self,
        key: &str,
    ) -> Result<Option<&'static str>, StorageError> {
        let outdated = self.put_in_mode(key, "first".into(), PutMode::Overwrite).await;
        let outdated = outdated.map_err(|error| self.failure(&error))?;
        self.put(key, "second").await?;
        for (header, mode) in
            [("If-Match", PutMode::Update(outdated)), ("If-None-Match", PutMode::Create)]
        {
            // MinIO closes the connection after a refusal, unannounced. That could fail the next
            // request, so each of these has a client of its own.
            let storage = Storage::open(&self.storage.url, TimeoutProfile::Deploying)?;
            match storage.site(self.name.clone()).put_in_mode(key, "third".into(), mode).await {
                Ok(_) => return Ok(Some(header)),
                Err(Precondition { .. } | AlreadyExists { .. }) => {}
                Err(error) => return Err(self.failure(&error)),
            }
        }
        Ok(None)
    }

    async fn put_in_mode(
        &self,
        key: &str,
        bytes: Bytes,
        mode: PutMode,
    ) -> object_store::Result<UpdateVersion> {
        let put = self.storage.client.put_opts(&self.key(key), bytes.into(), mode.into()).await;
        put.map(UpdateVersion::from)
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
