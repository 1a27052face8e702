//! A site's objects, through the cache: its files, and the pieces of its index.
//!
//! An object never changes, and its key is its hash, so what is cached outlives deployments and
//! restarts and is never out of date.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_cache::{
    Cache, Claim, Draft, Found, Join, Key, Lead, Reader, Seek, Sequence, Tags, Visit, WouldWait,
};
use forestall_policy::admission::Admit;
use forestall_policy::coding::{Accepted, Coding};
use forestall_policy::{Freshness, Variant};
use forestall_site::{File, Object, PartHash, StorageError};
use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, StatusCode};

use super::site::Site;
use super::within;
use crate::body::Body;
use crate::connection::Client;
use crate::edge::Edge;
use crate::metrics::Counter;
use crate::present::site::Waiting;
use crate::reply::{Forward, Outcome, Reason};

/// With the wait for a turn.
const READ_TIMEOUT: Duration = Duration::from_secs(15);

/// What a read of storage ends with. It has been stored if there is a [`Found`].
pub(super) type Landing = Result<(Bytes, Option<Found>), StorageError>;

/// An object, or a part of one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Whole(Object, Coding),
    /// Of the index.
    Piece(Object),
    /// So many mebibytes into its plain bytes, and what those must hash to.
    Part(Object, u64, Option<PartHash>),
    /// The list of those hashes.
    PartHashes(Object),
}

/// Bytes in the cache, or bytes that it did not take.
#[derive(Debug)]
pub(super) enum Content {
    Stored(Reader),
    Loose(Bytes),
}

/// One request's way to a site's objects.
#[derive(Clone, Copy)]
pub(super) struct Objects<'a> {
    pub(super) client: &'a Arc<Client>,
    pub(super) site: &'a Arc<Site>,
    pub(super) admit: Admit,
    pub(super) waiting: Waiting,
}

impl Objects<'_> {
    /// From the cache, or else from storage.
    pub(super) async fn get(self, wanted: Wanted) -> Result<(Content, Outcome), StorageError> {
        if let Some(held) = self.cached(wanted).await {
            return Ok(held);
        }
        self.waiting.begin().await;
        self.fetch(wanted).await
    }

    /// As [`Self::get`], for the part of a large file that begins `at` mebibytes in.
    pub(super) async fn part(
        self,
        file: File,
        at: u64,
    ) -> Result<(Content, Outcome), StorageError> {
        if let Some(held) = self.cached(Wanted::Part(file.object, at, None)).await {
            return Ok(held);
        }
        self.waiting.begin().await;
        let mut hash = None;
        if file.has_part_hashes() {
            let (list, _) = self.in_one_slice(Wanted::PartHashes(file.object)).await?;
            hash = Some(list.as_chunks().0.get(at as usize).copied().unwrap_or_default());
        }
        self.fetch(Wanted::Part(file.object, at, hash)).await
    }

    async fn fetch(self, wanted: Wanted) -> Result<(Content, Outcome), StorageError> {
        let ((bytes, found), forward) = Box::pin(self.read(wanted)).await?;
        let visit = if forward.collapsed { Visit::Again } else { Visit::First };
        let stored =
            found.and_then(|found| Content::open(&self.client.edge().cache, &found, visit));
        Ok((stored.unwrap_or(Content::Loose(bytes)), forward.into()))
    }

    /// As [`Self::get`], for what the edge reads itself.
    pub(super) async fn in_one_slice(
        self,
        wanted: Wanted,
    ) -> Result<(Bytes, Outcome), StorageError> {
        if let Some((content, outcome)) = self.cached(wanted).await
            && let Ok(bytes) = content.into_bytes().await
        {
            return Ok((bytes, outcome));
        }
        self.waiting.begin().await;
        let ((bytes, _), outcome) = Box::pin(self.read(wanted)).await?;
        Ok((bytes, outcome.into()))
    }

    /// From memory, or else from disk.
    pub(super) async fn cached(self, wanted: Wanted) -> Option<(Content, Outcome)> {
        let (cache, key, request) =
            (&self.client.edge().cache, wanted.key(self.site), HeaderMap::new());
        let seek = Seek {
            key: &key,
            request: &request,
            generations: Default::default(),
            admit: self.admit,
        };
        let found = match cache.lookup(&key, &request).map(Some).or_else(|_| cache.try_disk(seek)) {
            Ok(found) => found?,
            Err(WouldWait) => {
                self.waiting.begin().await;
                Box::pin(cache.read_disk(seek)).await?
            }
        };
        Some((Content::open(cache, &found, Visit::Again)?, Outcome::Hit(found.tier)))
    }

    /// Joins the read that is under way, or starts one. It goes on if the client leaves.
    async fn read(self, wanted: Wanted) -> Result<((Bytes, Option<Found>), Forward), StorageError> {
        let (edge, key) = (self.client.edge(), wanted.key(self.site));
        let (landing, collapsed) = match edge.deployments.reads.join(&key, &Variant::default()) {
            Join::Wait(wait) => (wait.landed().await, true),
            Join::Lead(lead) => {
                // Another worker's read may have ended since this request missed the cache.
                if let Some(landing) = in_memory(&edge.cache, &key).await {
                    lead.land(Ok(landing.clone()));
                    return Ok((landing, Forward { collapsed: true, ..Reason::UriMiss.into() }));
                }
                self.client.count(Counter::StorageReads);
                let (landed, landing) = tokio::sync::oneshot::channel();
                let read =
                    lead_read(Arc::clone(edge), Arc::clone(self.site), (wanted, self.admit), lead);
                edge.deployments.spawn(async move { drop(landed.send(read.await)) });
                (landing.await.ok(), false)
            }
        };
        let landing =
            landing.unwrap_or_else(|| Err(StorageError::Failed("the edge is stopping".into())));
        let (bytes, found) = landing.inspect_err(|error| {
            if !collapsed {
                self.client.count(Counter::StorageErrors);
                edge.deployments.warn(error);
            }
        })?;
        let stored = found.is_some() && !collapsed;
        Ok(((bytes, found), Forward { stored, collapsed, ..Reason::UriMiss.into() }))
    }
}

async fn in_memory(cache: &Arc<Cache>, key: &Key) -> Option<(Bytes, Option<Found>)> {
    let found = cache.lookup(key, &HeaderMap::new()).ok()?;
    let bytes = Content::open(cache, &found, Visit::First)?.into_bytes().await.ok()?;
    Some((bytes, Some(found)))
}

async fn lead_read(
    edge: Arc<Edge>,
    site: Arc<Site>,
    (wanted, admit): (Wanted, Admit),
    lead: Lead<Landing>,
) -> Landing {
    let (cache, born) = (&edge.cache, edge.cache.sequence());
    let read = async {
        let _turn = site.reads.acquire().await;
        match wanted {
            Wanted::Whole(object, coding) => site.store.object(object, coding).await,
            Wanted::Piece(object) => site.store.object(object, Coding::Identity).await,
            Wanted::Part(object, at, hash) => site.store.part(object, at, hash).await,
            Wanted::PartHashes(object) => site.store.part_hashes(object).await,
        }
    };
    let landing = within(READ_TIMEOUT, read).await.map(|bytes| {
        // These stand for many paths or parts, so they need not prove themselves.
        let is_shared = matches!(wanted, Wanted::Piece(_) | Wanted::PartHashes(_));
        let claim = Claim { admit, is_second: lead.has_waiters() || is_shared };
        let found = self::admit(cache, &wanted.key(&site), &bytes, claim, born);
        (bytes, found)
    });
    lead.land(landing.clone());
    landing
}

/// Offers bytes to the cache. `None` if they are refused, or are on their way to the disk alone.
pub(super) fn admit(
    cache: &Arc<Cache>,
    key: &Key,
    bytes: &Bytes,
    claim: Claim,
    born: Sequence,
) -> Option<Found> {
    let draft = Draft {
        status: StatusCode::OK,
        headers: HeaderMap::new(),
        freshness: Freshness::default(),
        variant: Variant::default(),
        tags: Tags::default(),
        recodable: None,
        generation: 0,
        born,
    };
    let (found, filler) = cache.admit(key, draft, Some(bytes.len() as u64), claim).ok()?;
    if bytes.len() as u64 <= cache.limits().object_bytes {
        filler.fill_with(bytes);
        return Some(found);
    }
    // Such a body is written only while it has a reader.
    let reader = cache.open(&found, Accepted::default(), Visit::First)?.reader;
    tokio::spawn(filler.fill_from(stream::iter([Ok(bytes.clone())])));
    tokio::spawn(reader.try_for_each(async |_| Ok(())));
    None
}

impl Wanted {
    /// The site is part of it, so that no site can tell or change what another has cached.
    fn key(self, site: &Site) -> Key {
        let part;
        let (object, which) = match self {
            Wanted::Whole(object, coding) => (object, coding.name()),
            Wanted::Piece(object) => (object, "index"),
            Wanted::PartHashes(object) => (object, "parts"),
            Wanted::Part(object, at, _) => {
                part = at.to_string();
                (object, &*part)
            }
        };
        Key::new(
            ["object ", &object.hash.to_hex(), " ", which, " ", site.store.place()].concat().into(),
        )
    }
}

impl Content {
    pub(super) fn open(cache: &Arc<Cache>, found: &Found, visit: Visit) -> Option<Content> {
        Some(Content::Stored(cache.open(found, Accepted::default(), visit)?.reader))
    }

    pub(super) fn length(&self) -> u64 {
        match self {
            Content::Stored(reader) => reader.remaining().unwrap_or_default(),
            Content::Loose(bytes) => bytes.len() as u64,
        }
    }

    pub(super) fn into_body(self) -> Body {
        match self {
            Content::Stored(reader) => Body::Stored(reader),
            Content::Loose(bytes) => Body::Full(bytes),
        }
    }

    pub(super) fn slice(&self, range: Range<u64>) -> Option<Body> {
        match self {
            _ if range.end > self.length() => None,
            Content::Stored(reader) => reader.slice(range).map(Body::Stored),
            Content::Loose(bytes) => {
                Some(Body::Full(bytes.slice(range.start as usize..range.end as usize)))
            }
        }
    }

    pub(super) async fn into_bytes(self) -> std::io::Result<Bytes> {
        let mut reader = match self {
            Content::Stored(reader) => reader,
            Content::Loose(bytes) => return Ok(bytes),
        };
        let first = reader.try_next().await?.unwrap_or_default();
        if reader.remaining() == Some(0) {
            return Ok(first);
        }
        let mut all = first.to_vec();
        while let Some(chunk) = reader.try_next().await? {
            all.extend_from_slice(&chunk);
        }
        Ok(all.into())
    }
}
