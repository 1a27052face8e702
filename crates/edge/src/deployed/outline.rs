//! Keeps each site's outline in the cache, for when storage is down.
//!
//! After a restart, or once a site has been evicted, its files may still be cached. Only its
//! manifest and rules say which is which. The outline is never used while storage answers.

use std::sync::Arc;

use bytes::Bytes;
use forestall_cache::{Claim, Key, Seek, Visit};
use forestall_policy::admission::Admit;
use forestall_site::{Deployment, SiteStore};
use http::HeaderMap;

use super::objects::{Content, admit};
use crate::edge::Edge;

fn key(site: &SiteStore) -> Key {
    Key::new(format!("outline {}", site.identity()).into())
}

/// Replaces what was kept. An empty outline stands for a site that has been deleted.
pub(super) fn keep(edge: &Edge, site: &SiteStore, outline: Bytes) {
    let claim = Claim { admit: Admit::Always, is_second: true };
    admit(&edge.cache, &key(site), &outline, claim, edge.cache.sequence());
}

/// The outline of the deployment that was last known to be live.
pub(super) async fn find(edge: &Edge, site: &SiteStore) -> Option<Bytes> {
    let (cache, key, request) = (&edge.cache, key(site), HeaderMap::new());
    let seek = Seek {
        key: &key,
        request: &request,
        generations: Default::default(),
        admit: Admit::Always,
    };
    let found = match cache.lookup(&key, &request) {
        Ok(found) => found,
        Err(_) => cache.read_disk(seek).await?,
    };
    Content::open(cache, &found, Visit::Again)?.into_bytes().await.ok()
}

/// That deployment, without its filter.
pub(super) async fn recall(edge: &Edge, site: &SiteStore) -> Option<Arc<Deployment>> {
    Deployment::of_outline(site, find(edge, site).await?).await.map(Arc::new)
}
