//! A site's objects, through the cache: its files, and the pieces of its index.
//!
//! An object never changes, and its key is its hash, so what is cached outlives deployments and
//! restarts and is never out of date. This is the one place where deployments touch the cache.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_cache::{Draft, Found, Join, Key, Lead, Reader, Tags, Visit, piece_range};
use forestall_policy::coding::{Accepted, Coding};
use forestall_policy::{Freshness, Variant};
use forestall_site::{Object, StorageError};
use futures_util::TryStreamExt;
use http::{HeaderMap, StatusCode};

use super::site::Site;
use super::within;
use crate::body::Body;
use crate::connection::Client;
use crate::edge::Edge;
use crate::metrics::Counter;
use crate::present::site::Waiting;
use crate::reply::{Forward, Outcome, Reason};

/// For each mebibyte or part of one, with the wait for a turn.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// What a read of storage ends with. It has been stored if there is a [`Found`].
pub(super) type Landing = Result<(Bytes, Option<Found>), StorageError>;

/// An object, or a part of one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Whole(Object, Coding),
    /// So many mebibytes into its plain bytes.
    Part(Object, u64),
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
    pub(super) waiting: Waiting,
}

impl Objects<'_> {
    /// From the cache, or else from storage.
    pub(super) async fn get(self, wanted: Wanted) -> Result<(Content, Outcome), StorageError> {
        if let Some(held) = self.cached(wanted).await {
            return Ok(held);
        }
        self.waiting.begin().await;
        Box::pin(self.read(wanted)).await
    }

    /// As [`Self::get`], in one slice.
    pub(super) async fn bytes(self, wanted: Wanted) -> Result<(Bytes, Outcome), StorageError> {
        let (content, outcome) = self.get(wanted).await?;
        let bytes = content.into_bytes().await;
        Ok((bytes.map_err(|error| StorageError::Failed(error.to_string()))?, outcome))
    }

    pub(super) async fn cached(self, wanted: Wanted) -> Option<(Content, Outcome)> {
        let found =
            self.client.edge().cache.lookup(&wanted.key(self.site), &HeaderMap::new()).ok()?;
        Some((self.open(&found, Visit::Again)?, Outcome::Hit))
    }

    /// Joins the read that is under way, or starts one. It goes on if the client leaves.
    async fn read(self, wanted: Wanted) -> Result<(Content, Outcome), StorageError> {
        let (edge, key) = (self.client.edge(), wanted.key(self.site));
        let (landing, collapsed) = match edge.deployments.reads.join(&key, &Variant::default()) {
            Join::Wait(wait) => (wait.landed().await, true),
            Join::Lead(lead) => {
                self.client.count(Counter::StorageReads);
                let (landed, landing) = tokio::sync::oneshot::channel();
                let read = lead_read(Arc::clone(edge), Arc::clone(self.site), wanted, lead);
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
        let visit = if collapsed { Visit::Again } else { Visit::First };
        let forward =
            Forward { stored: found.is_some() && !collapsed, collapsed, ..Reason::UriMiss.into() };
        let stored = found.and_then(|found| self.open(&found, visit));
        Ok((stored.unwrap_or(Content::Loose(bytes)), forward.into()))
    }

    fn open(self, found: &Found, visit: Visit) -> Option<Content> {
        let opened = self.client.edge().cache.open(found, Accepted::default(), visit)?;
        Some(Content::Stored(opened.reader))
    }
}

async fn lead_read(
    edge: Arc<Edge>,
    site: Arc<Site>,
    wanted: Wanted,
    lead: Lead<Landing>,
) -> Landing {
    let born = edge.cache.sequence();
    let read = async {
        let _turn = site.reads.acquire().await;
        match wanted {
            Wanted::Whole(object, coding) => site.store.object(object, coding).await,
            Wanted::Part(object, at) => {
                site.store.part(object, piece_range(at, object.length)).await
            }
        }
    };
    let turns = match wanted {
        Wanted::Whole(object, _) => 1 + (object.length >> 22).min(16) as u32,
        Wanted::Part(..) => 1,
    };
    let landing = within(READ_TIMEOUT * turns, read).await.map(|bytes| {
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
        let stored = edge.cache.store(&wanted.key(&site), draft, Some(bytes.len() as u64));
        let found = stored.ok().map(|(found, filler)| {
            filler.fill_with(&bytes);
            found
        });
        (bytes, found)
    });
    lead.land(landing.clone());
    landing
}

impl Wanted {
    /// The site is part of it, so that no site can tell or change what another has cached.
    fn key(self, site: &Site) -> Key {
        let (Wanted::Whole(object, _) | Wanted::Part(object, _)) = self;
        let part;
        let which = match self {
            Wanted::Whole(_, coding) => coding.name(),
            Wanted::Part(_, at) => {
                part = at.to_string();
                &part
            }
        };
        Key::new(
            ["object ", &object.hash.to_hex(), " ", which, " ", site.store.place()].concat().into(),
        )
    }
}

impl Content {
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
