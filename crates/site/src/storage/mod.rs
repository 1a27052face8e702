//! Object storage, as far as deployments and shared certificates need it.
//!
//! The difference between "it is not there" and "storage failed" matters: the first can become a
//! 404, and the second never may.

mod aws_profile;
mod copy;
mod private;
mod site_names;
mod swap;
mod url;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListStore;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResult, ObjectStore, ObjectStoreExt, WriteMultipart};

pub use private::PrivateStore;
pub(crate) use swap::Versioned;
pub use url::{SiteName, StoreUrl, TimeoutProfile};

/// A store of sites.
#[derive(Debug)]
pub struct Storage {
    client: Arc<dyn ObjectStore>,
    /// The same client, if the store is a bucket.
    pager: Option<Arc<dyn BucketClient>>,
    prefix: Key,
    url: StoreUrl,
    folder: Option<PathBuf>,
}

/// A bucket's client, which can also list the keys that begin with any text.
trait BucketClient: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> BucketClient for T {}

/// One site's part of a store.
#[derive(Clone, Debug)]
pub struct SiteStore {
    storage: Arc<Storage>,
    name: SiteName,
    /// For messages and cache keys.
    location: Arc<str>,
}

/// Why something could not be read from a store, or written to it.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum StorageError {
    #[error("{0} is missing")]
    Missing(String),
    #[error("{0} is damaged: {1}")]
    Damaged(String, String),
    #[error("{0} has format {1}, which is too new; upgrade forestall to read it")]
    TooNew(String, u64),
    #[error("{0} is larger than the limit of {1} bytes")]
    TooLarge(String, u64),
    #[error("{0}")]
    Failed(String),
}

/// What a listing says of one object.
#[derive(Debug)]
pub(crate) struct Listed {
    /// Its key within the site.
    pub(crate) key: String,
    pub(crate) length: u64,
    /// By the store's clock.
    pub(crate) modified: SystemTime,
}

/// An object that has been found, and whose bytes take no memory yet.
#[derive(Debug)]
pub(crate) struct OpenedObject(GetResult);

impl OpenedObject {
    pub(crate) fn length(&self) -> u64 {
        self.0.meta.size
    }
}

impl Storage {
    /// Makes a client. Nothing is asked of the store yet.
    pub fn open(url: &StoreUrl, timeouts: TimeoutProfile) -> Result<Arc<Storage>, StorageError> {
        url.connect(timeouts).map(Arc::new).map_err(|why| failed(url, &why))
    }

    /// Where it is.
    pub fn url(&self) -> &StoreUrl {
        &self.url
    }

    /// One site's part, whether or not anything is in it.
    pub fn site(self: &Arc<Self>, name: SiteName) -> SiteStore {
        let location = format!("{}/{name}", self.url).into();
        SiteStore { storage: Arc::clone(self), name, location }
    }

    /// A folder that has gone, as when its disk is not mounted, is a store that is down.
    pub(crate) async fn check_folder(&self) -> Result<(), StorageError> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let found = blocking(move || folder.join(".").metadata()).await;
        found.map(drop).map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &dyn std::error::Error) -> StorageError {
        let mut text = error.to_string();
        // The cause that helps, such as a refused connection, is often the innermost.
        let deepest = std::iter::successors(error.source(), |cause| cause.source()).last();
        if let Some(cause) = deepest.map(ToString::to_string).filter(|cause| !text.contains(cause))
        {
            text = format!("{text}: {cause}");
        }
        failed(&self.url, &summarise_xml_error(&text).unwrap_or(text))
    }
}

/// Shortens an error that quotes a server's whole XML response to its code and message.
fn summarise_xml_error(text: &str) -> Option<String> {
    let element = |name: &str| {
        let (_, rest) = text.split_once(&format!("<{name}>"))?;
        rest.split(['<', '\n']).next()
    };
    let url = text.split_whitespace().find(|word| word.contains("://"))?;
    let code = element("Code")?;
    let message = element("Message")?.trim_end_matches('.');
    Some(format!("{message} ({code}, for {url})"))
}

fn failed(url: &StoreUrl, why: &str) -> StorageError {
    let why = why.replace(char::is_control, " ");
    StorageError::Failed(format!("the store {url} cannot be used: {why}; {}", url.advice()))
}

impl SiteStore {
    /// The site's name.
    pub fn name(&self) -> &SiteName {
        &self.name
    }

    /// The store's URL and the site's name.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Tells it from any site in any other store, from wherever the edge is started.
    pub fn identity(&self) -> String {
        match self.store_folder() {
            Some(folder) => folder.join(self.name.as_str()).display().to_string(),
            None => {
                format!("{} {}", self.location, self.storage.url.endpoint().unwrap_or_default())
            }
        }
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    /// In a folder store, removes what is left of a site whose objects are gone: these folders, the
    /// lock of `swapped_key`, and its own folder. Any folder that is not empty stays.
    pub(crate) fn remove_empty_folders(&self, folders: &[&str], swapped_key: &str) {
        let Some(store) = self.store_folder() else { return };
        let own = store.join(self.name.as_str());
        for folder in folders.iter().map(|folder| own.join(folder)) {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let _ = std::fs::remove_dir(entry.path());
            }
            let _ = std::fs::remove_dir(folder);
        }
        if own.read_dir().is_ok_and(|entries| entries.count() == 1) {
            let _ = std::fs::remove_file(own.join(swapped_key).with_extension("lock"));
        }
        let _ = std::fs::remove_dir(own);
    }

    /// The real path of the store, if it is a folder.
    pub(crate) fn store_folder(&self) -> Option<&PathBuf> {
        self.storage.folder.as_ref()
    }

    pub(crate) fn describe(&self, key: &str) -> String {
        format!("{}/{key}", self.location)
    }

    pub(crate) fn damaged(&self, key: &str, why: impl ToString) -> StorageError {
        StorageError::Damaged(self.describe(key), why.to_string())
    }

    pub(crate) async fn get(&self, key: &str, bytes_max: u64) -> Result<Bytes, StorageError> {
        self.read(self.open(key, bytes_max).await?).await
    }

    pub(crate) async fn open(
        &self,
        key: &str,
        bytes_max: u64,
    ) -> Result<OpenedObject, StorageError> {
        let found = self.checked(key, self.storage.client.get(&self.key(key)).await).await?;
        if found.meta.size > bytes_max {
            return Err(StorageError::TooLarge(self.describe(key), bytes_max));
        }
        Ok(OpenedObject(found))
    }

    pub(crate) async fn read(&self, found: OpenedObject) -> Result<Bytes, StorageError> {
        found.0.bytes().await.map_err(|error| self.failure(&error))
    }

    pub(crate) async fn get_range(
        &self,
        key: &str,
        range: Range<u64>,
    ) -> Result<Bytes, StorageError> {
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        let found = self.storage.client.get_opts(&self.key(key), options).await;
        self.read(OpenedObject(self.checked(key, found).await?)).await
    }

    pub(crate) async fn head(&self, key: &str) -> Result<Option<Listed>, StorageError> {
        let found = self.storage.client.head(&self.key(key)).await;
        optional(self.checked(key, found).await.map(|found| self.listed(found)))
    }

    pub(crate) async fn put(&self, key: &str, bytes: impl Into<Bytes>) -> Result<(), StorageError> {
        let put = self.storage.client.put(&self.key(key), bytes.into().into()).await;
        put.map(drop).map_err(|error| self.failure(&error))
    }

    /// Begins an object that is sent in parts. It appears once the writer is finished.
    pub(crate) async fn put_in_parts(
        &self,
        key: &str,
        part_bytes: usize,
    ) -> Result<WriteMultipart, StorageError> {
        let upload = self.storage.client.put_multipart(&self.key(key)).await;
        Ok(WriteMultipart::new_with_chunk_size(upload.map_err(|e| self.failure(&e))?, part_bytes))
    }

    /// Everything under `folder`, at any depth.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<Listed>, StorageError> {
        let listing = self.storage.client.list(Some(&self.key(folder)));
        let listed = listing.map_ok(|found| self.listed(found)).try_collect().await;
        listed.map_err(|error| self.failure(&error))
    }

    /// What is gone already counts as deleted.
    pub(crate) async fn delete(&self, keys: &[String]) -> Result<(), StorageError> {
        // MinIO's answer for a key that is named twice cannot be read.
        let keys = std::collections::BTreeSet::from_iter(keys);
        let keys: Vec<_> = keys.into_iter().map(|key| Ok(self.key(key))).collect();
        let mut results = self.storage.client.delete_stream(stream::iter(keys).boxed());
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure(&error)),
            }
        }
        Ok(())
    }

    pub(crate) fn failure(&self, error: &dyn std::error::Error) -> StorageError {
        self.storage.failure(error)
    }

    async fn checked<T>(
        &self,
        key: &str,
        result: object_store::Result<T>,
    ) -> Result<T, StorageError> {
        let lacks_bucket = |text: String| {
            ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| text.contains(code))
        };
        match result {
            Ok(value) => Ok(value),
            Err(object_store::Error::NotFound { source, .. })
                if !lacks_bucket(source.to_string()) =>
            {
                self.storage.check_folder().await?;
                Err(StorageError::Missing(self.describe(key)))
            }
            Err(error) => Err(self.failure(&error)),
        }
    }

    fn key(&self, key: &str) -> Key {
        let site = self.storage.prefix.clone().join(self.name.as_str());
        key.split('/').fold(site, Key::join)
    }

    fn listed(&self, found: object_store::ObjectMeta) -> Listed {
        let parts = found.location.parts().skip(self.storage.prefix.parts_count() + 1);
        let parts: Vec<_> = parts.map(|part| part.as_ref().to_owned()).collect();
        Listed { key: parts.join("/"), length: found.size, modified: found.last_modified.into() }
    }
}

/// `None` for what is missing.
pub(crate) fn optional<T>(result: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
    match result {
        Err(StorageError::Missing(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Runs blocking or CPU-heavy work on Tokio's blocking pool.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is stopping, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
