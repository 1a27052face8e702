//! Lets ACME use the kinds of store that deployments use.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use forestall_site::{PrivateStore, Storage, StoreUrl, TimeoutProfile};
use forestall_tls::server::{AcmeStore, StoreFuture};

struct SharedStore(PrivateStore);

/// Makes a client. Nothing is asked of the store yet.
pub(super) fn open(url: &str, base: &Path) -> Result<Arc<dyn AcmeStore>, String> {
    let url = url.parse::<StoreUrl>()?.relative_to(base);
    let storage = Storage::open(&url, TimeoutProfile::Serving).map_err(|why| why.to_string())?;
    Ok(Arc::new(SharedStore(PrivateStore::new(&storage))))
}

impl AcmeStore for SharedStore {
    fn identity(&self) -> String {
        self.0.identity()
    }

    fn read<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            let bytes = self.0.read(key).await.map_err(|why| why.to_string())?;
            Ok(bytes.map(Vec::from))
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        old: Option<&'a [u8]>,
        new: &'a [u8],
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            self.0.swap(key, old, Bytes::copy_from_slice(new)).await.map_err(|why| why.to_string())
        })
    }
}

/// Leaves out the client, which holds the store's credentials.
impl std::fmt::Debug for SharedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.identity())
    }
}
