//! Reads a site's objects through the cache: its files, and the pieces of its index.
//!
//! An object never changes, and its key is its hash, so what is cached outlives deployments and
//! restarts and is never out of date.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_cache::{Access, AdmissionHint, Cache, DiskLookup, Join, Key, Leader, WouldBlock};
use forestall_http1::{Buffer, Headers};
use forestall_policy::Variant;
use forestall_policy::admission::Admit;
use forestall_policy::coding::Coding;
use forestall_site::{File, Object, PartHash, StorageError};
use tokio::sync::oneshot;

use super::content::{Content, FetchResult, FetchedObject, offer_to_cache};
use super::deployments::Deployments;
use super::site::Site;
use super::timeout::with_timeout;
use crate::context::Context;
use crate::message::{ForwardInfo, ForwardReason, Outcome};
use crate::metrics::Counter;

/// It includes the wait for one of the site's read permits.
const READ_TIMEOUT: Duration = Duration::from_secs(15);

/// A site's objects, as one request reads them.
#[derive(Clone, Copy)]
pub(super) struct ObjectReader<'a> {
    pub(super) cx: &'a Context,
    pub(super) deployments: &'a Arc<Deployments>,
    pub(super) site: &'a Arc<Site>,
    pub(super) admit: Admit,
}

/// An [`ObjectReader`] for a response's body, which outlives its handler.
#[derive(Clone)]
pub(super) struct OwnedObjectReader {
    cx: Context,
    deployments: Arc<Deployments>,
    site: Arc<Site>,
    admit: Admit,
}

/// Names what to read: an object, or a part of one.
#[derive(Clone, Copy, Debug)]
pub(super) enum ObjectRef {
    Whole(File, Coding),
    IndexPiece(Object),
    /// One mebibyte of a large file, uncompressed, and what that must hash to.
    Part {
        object: Object,
        index: u64,
        hash: Option<PartHash>,
    },
    /// The list of a large file's part hashes.
    PartHashes(Object),
}

impl OwnedObjectReader {
    pub(super) async fn get(self, wanted: ObjectRef) -> Result<Content, StorageError> {
        Ok(self.borrowed().get(wanted).await?.0)
    }

    pub(super) async fn get_part(self, file: File, index: u64) -> Result<Content, StorageError> {
        Ok(self.borrowed().get_part(file, index).await?.0)
    }

    fn borrowed(&self) -> ObjectReader<'_> {
        let OwnedObjectReader { cx, deployments, site, admit } = self;
        ObjectReader { cx, deployments, site, admit: *admit }
    }
}

impl ObjectReader<'_> {
    pub(super) fn owned(self) -> OwnedObjectReader {
        OwnedObjectReader {
            cx: self.cx.detached(),
            deployments: Arc::clone(self.deployments),
            site: Arc::clone(self.site),
            admit: self.admit,
        }
    }

    /// From the cache, or else from storage.
    pub(super) async fn get(self, wanted: ObjectRef) -> Result<(Content, Outcome), StorageError> {
        match self.get_cached(wanted).await {
            Some(hit) => Ok(hit),
            None => self.fetch_content(wanted).await,
        }
    }

    /// As [`Self::get`], for the part of a large file that begins `index` mebibytes in.
    pub(super) async fn get_part(
        self,
        file: File,
        index: u64,
    ) -> Result<(Content, Outcome), StorageError> {
        let object = file.object;
        if let Some(hit) = self.get_cached(ObjectRef::Part { object, index, hash: None }).await {
            return Ok(hit);
        }
        let mut hash = None;
        if file.has_part_hashes() {
            let (list, _) = self.get_bytes(ObjectRef::PartHashes(object)).await?;
            hash = Some(list.as_chunks().0.get(index as usize).copied().unwrap_or_default());
        }
        self.fetch_content(ObjectRef::Part { object, index, hash }).await
    }

    /// As [`Self::get`], in one slice, for what the edge parses itself.
    pub(super) async fn get_bytes(
        self,
        wanted: ObjectRef,
    ) -> Result<(Bytes, Outcome), StorageError> {
        if self.cx.dry_run().is_some() {
            let bytes = Box::pin(self.fetch_without_caching(wanted)).await?;
            return Ok((bytes, ForwardReason::Bypass.into()));
        }
        if let Some((content, outcome)) = self.get_cached(wanted).await
            && let Ok(bytes) = content.into_bytes().await
        {
            return Ok((bytes, outcome));
        }
        let (fetched, forward) = Box::pin(self.fetch(wanted)).await?;
        Ok((fetched.bytes, forward.into()))
    }

    /// From memory, or else from disk.
    pub(super) async fn get_cached(self, wanted: ObjectRef) -> Option<(Content, Outcome)> {
        let cache = &self.cx.edge().cache;
        let key = wanted.key(self.site);
        let no_headers = Headers::new();
        let on_disk = DiskLookup {
            key: &key,
            request_headers: &no_headers,
            settings_hashes: Default::default(),
            admit: self.admit,
        };
        let cached = match cache.lookup(&key, &no_headers) {
            Ok(cached) => cached,
            Err(_) => match cache.try_disk(on_disk) {
                Ok(cached) => cached?,
                Err(WouldBlock) => Box::pin(cache.read_disk(on_disk)).await?,
            },
        };
        Some((Content::open(cache, &cached, Access::Hit)?, Outcome::Hit(cached.tier)))
    }

    async fn fetch_content(self, wanted: ObjectRef) -> Result<(Content, Outcome), StorageError> {
        let (FetchedObject { bytes, cached }, forward) = Box::pin(self.fetch(wanted)).await?;
        let access = if forward.collapsed { Access::Hit } else { Access::Fill };
        let content = cached.and_then(|it| Content::open(&self.cx.edge().cache, &it, access));
        let uncached = || Content::Uncached(self.cx.client.account().charge_for(bytes));
        Ok((content.unwrap_or_else(uncached), forward.into()))
    }

    /// Joins the read of storage that is under way, or starts one.
    async fn fetch(self, wanted: ObjectRef) -> Result<(FetchedObject, ForwardInfo), StorageError> {
        let key = wanted.key(self.site);
        let collapsed = ForwardInfo { collapsed: true, ..ForwardReason::UriMiss.into() };
        let leader = match self.deployments.reads.join(&key, &Variant::default()) {
            Join::Leader(leader) => leader,
            Join::Waiter(waiter) => {
                let fetched = waiter.result().await.ok_or_else(shutting_down)??;
                return Ok((fetched, collapsed));
            }
        };
        // Another worker's read may have ended since this request missed the cache.
        if let Some(fetched) = find_in_memory(&self.cx.edge().cache, &key).await {
            leader.finish(Ok(fetched.clone()));
            return Ok((fetched, collapsed));
        }
        self.cx.count(Counter::StorageReads);
        let edge = Arc::clone(self.cx.edge());
        let site = Arc::clone(self.site);
        let admit = self.admit;
        let read = async move { read_and_cache(&edge.cache, &site, wanted, admit, leader).await };
        let fetched = self.on_storage_thread(read).await.inspect_err(|error| {
            self.cx.count(Counter::StorageErrors);
            self.deployments.warn(error);
        })?;
        let stored = fetched.cached.is_some();
        Ok((fetched, ForwardInfo { stored, ..ForwardReason::UriMiss.into() }))
    }

    /// For a dry run, which must neither count a hit nor store anything.
    async fn fetch_without_caching(self, wanted: ObjectRef) -> Result<Bytes, StorageError> {
        let site = Arc::clone(self.site);
        self.on_storage_thread(async move { wanted.read(&site).await }).await
    }

    /// The work goes on if the client leaves.
    async fn on_storage_thread<T: Send + 'static>(
        self,
        work: impl Future<Output = Result<T, StorageError>> + Send + 'static,
    ) -> Result<T, StorageError> {
        let (sender, receiver) = oneshot::channel();
        self.deployments.spawn(self.cx.edge(), async move |_, _| drop(sender.send(work.await)));
        receiver.await.map_err(|_| shutting_down())?
    }
}

fn shutting_down() -> StorageError {
    StorageError::Failed("the edge is stopping".into())
}

async fn find_in_memory(cache: &Arc<Cache>, key: &Key) -> Option<FetchedObject> {
    let cached = cache.lookup(key, &Headers::new()).ok()?;
    let bytes = Content::open(cache, &cached, Access::Fill)?.into_bytes().await.ok()?;
    Some(FetchedObject { bytes, cached: Some(cached) })
}

/// Reads storage, offers the bytes to the cache, and passes the result to the waiting requests.
async fn read_and_cache(
    cache: &Arc<Cache>,
    site: &Site,
    wanted: ObjectRef,
    admit: Admit,
    leader: Leader<FetchResult>,
) -> FetchResult {
    let purge_sequence = cache.latest_purge_sequence();
    let result = wanted.read(site).await.map(|bytes| {
        // These serve many paths or parts, so they are admitted on their first use.
        let is_shared = matches!(wanted, ObjectRef::IndexPiece(_) | ObjectRef::PartHashes(_));
        let hint =
            AdmissionHint { policy: admit, is_repeat_request: leader.has_waiters() || is_shared };
        let cached = offer_to_cache(cache, &wanted.key(site), &bytes, hint, purge_sequence);
        FetchedObject { bytes, cached }
    });
    leader.finish(result.clone());
    result
}

impl ObjectRef {
    async fn read(self, site: &Site) -> Result<Bytes, StorageError> {
        let read = async {
            let _permit = site.read_permits.acquire().await;
            match self {
                ObjectRef::Whole(file, coding) => site.store.file(file, coding).await,
                ObjectRef::IndexPiece(object) => site.store.object(object, Coding::Identity).await,
                ObjectRef::Part { object, index, hash } => {
                    site.store.part(object, index, hash).await
                }
                ObjectRef::PartHashes(object) => site.store.part_hashes(object).await,
            }
        };
        with_timeout(READ_TIMEOUT, read).await
    }

    /// The key includes the site, so that no site can detect or change what another has cached.
    fn key(self, site: &Site) -> Key {
        let (ObjectRef::Whole(File { object, .. }, _)
        | ObjectRef::IndexPiece(object)
        | ObjectRef::Part { object, .. }
        | ObjectRef::PartHashes(object)) = self;
        let mut key = Buffer::concat([b"object ", object.hash.to_hex().as_bytes(), b" "]);
        match self {
            ObjectRef::Whole(_, coding) => key.extend_from_slice(coding.name().as_bytes()),
            ObjectRef::IndexPiece(_) => key.extend_from_slice(b"index"),
            ObjectRef::Part { index, .. } => write!(key, "{index}").expect("a vector has room"),
            ObjectRef::PartHashes(_) => key.extend_from_slice(b"parts"),
        }
        key.push(b' ');
        key.extend_from_slice(site.store.location().as_bytes());
        Key::new(key)
    }
}
