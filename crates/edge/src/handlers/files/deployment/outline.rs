//! Keeps each site's outline in the cache, for when storage is down.
//!
//! An outline is the live deployment's manifest, rules and 404 page. After a restart, or once a
//! site has been evicted, its files may still be cached, but cannot be found without these. The
//! outline is never used while storage answers.

use std::sync::Arc;

use bytes::Bytes;
use forestall_cache::{Access, AdmissionHint, Cache, DiskLookup, Key};
use forestall_http1::Headers;
use forestall_policy::admission::Admit;
use forestall_site::{Deployment, SiteStore};

use super::content::{Content, offer_to_cache};

fn key(site: &SiteStore) -> Key {
    Key::new(format!("outline {}", site.identity()).into_bytes())
}

/// Replaces the site's outline. An empty one stands for a site that has been deleted.
pub(super) fn save(cache: &Arc<Cache>, site: &SiteStore, outline: &Bytes) {
    let hint = AdmissionHint { policy: Admit::Always, is_repeat_request: true };
    offer_to_cache(cache, &key(site), outline, hint, cache.latest_purge_sequence());
}

/// The outline of the deployment that was last known to be live.
pub(super) async fn find(cache: &Arc<Cache>, site: &SiteStore) -> Option<Bytes> {
    let key = key(site);
    let no_headers = Headers::new();
    let on_disk = DiskLookup {
        key: &key,
        request_headers: &no_headers,
        settings_hashes: Default::default(),
        admit: Admit::Always,
    };
    let cached = match cache.lookup(&key, &no_headers) {
        Ok(cached) => cached,
        Err(_) => cache.read_disk(on_disk).await?,
    };
    Content::open(cache, &cached, Access::Hit)?.into_bytes().await.ok()
}

/// That deployment, without its filter.
pub(super) async fn restore(cache: &Arc<Cache>, site: &SiteStore) -> Option<Deployment> {
    Deployment::from_outline(site, find(cache, site).await?).await
}
