//! Copies an object from one site of a store to another.

use object_store::{ObjectStoreExt, WriteMultipart};

use super::{SiteStore, StorageError};

/// S3 copies no more in one request.
const COPIED_BYTES_MAX: u64 = 5_000_000_000;
const PART_BYTES: u64 = 64 << 20;

impl SiteStore {
    /// The store makes the copy, which in a folder is a hard link. Only an object that is too large
    /// for that passes through this machine.
    pub(crate) async fn copy_from(
        &self,
        source: &SiteStore,
        key: &str,
        length: u64,
    ) -> Result<(), StorageError> {
        if length <= COPIED_BYTES_MAX || self.store_folder().is_some() {
            let copied = self.storage.client.copy(&source.key(key), &self.key(key)).await;
            return source.checked(key, copied).await;
        }
        let mut writer = self.put_in_parts(key, PART_BYTES as usize).await?;
        if let Err(error) = source.send_parts(key, length, &mut writer).await {
            // The first error is the one to report.
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.finish().await.map(drop).map_err(|error| self.failure(&error))
    }

    async fn send_parts(
        &self,
        key: &str,
        length: u64,
        writer: &mut WriteMultipart,
    ) -> Result<(), StorageError> {
        for start in (0..length).step_by(PART_BYTES as usize) {
            writer.wait_for_capacity(1).await.map_err(|error| self.failure(&error))?;
            writer.put(self.get_range(key, start..length.min(start + PART_BYTES)).await?);
        }
        Ok(())
    }
}
