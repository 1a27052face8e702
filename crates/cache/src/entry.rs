//! One stored response: a head that validation replaces, and bodies that never change.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use bytes::BytesMut;
use forestall_policy::coding::Coding;
use forestall_policy::conditional::Validators;
use forestall_policy::queues::Hits;
use forestall_policy::update::is_for_us;
use forestall_policy::{Freshness, Time, Variant};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;

use crate::body::Body;
use crate::disk::Standing;
use crate::purges::Stamp;
use crate::{Key, Sequence, Tags, Visit};

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) id: u64,
    pub(crate) key: Key,
    pub(crate) head: ArcSwap<Head>,
    pub(crate) content: Content,
    /// The length of the origin's body, once it is known.
    pub(crate) length: OnceLock<u64>,
    /// Compression was tried, and did not pay.
    pub(crate) incompressible: AtomicBool,
    pub(crate) hits: Hits,
    /// `None` if it is for memory alone.
    pub(crate) standing: Option<Standing>,
}

#[derive(Debug)]
pub(crate) enum Content {
    /// A copy for each [`Coding`], of which at least one is present. A body that we may not
    /// recode lies in the first place, whatever its coding. A place is made when it is first
    /// used, since dropping one has to look at every thread.
    Whole([OnceLock<ArcSwapOption<Body>>; 4]),
    /// Any number of the file's pieces, by index.
    Pieces(Mutex<HashMap<u64, Arc<Body>>>),
}

/// Where in its entry a body lies.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Copy(Coding),
    Piece(u64),
}

impl Entry {
    pub(crate) fn new(key: Key, head: Arc<Head>, content: Content, length: Option<u64>) -> Entry {
        Entry {
            id: crate::next_id(),
            key,
            head: ArcSwap::new(head),
            content,
            length: length.map_or_else(OnceLock::new, OnceLock::from),
            incompressible: AtomicBool::new(false),
            hits: Hits::default(),
            standing: None,
        }
    }

    pub(crate) fn body(&self, place: Place) -> Option<Arc<Body>> {
        match (&self.content, place) {
            (Content::Whole(copies), Place::Copy(coding)) => {
                copies[coding as usize].get()?.load_full()
            }
            (Content::Pieces(pieces), Place::Piece(index)) => pieces.lock().get(&index).cloned(),
            _ => None,
        }
    }

    pub(crate) fn set_body(&self, place: Place, body: Option<Arc<Body>>) {
        match (&self.content, place, body) {
            (Content::Whole(copies), Place::Copy(coding), body) => {
                let mut body = Some(body);
                let copy = copies[coding as usize].get_or_init(|| body.take().flatten().into());
                body.into_iter().for_each(|body| copy.store(body));
            }
            (Content::Pieces(pieces), Place::Piece(index), Some(body)) => {
                pieces.lock().insert(index, body);
            }
            (Content::Pieces(pieces), Place::Piece(index), None) => {
                pieces.lock().remove(&index);
            }
            _ => debug_assert!(false, "{place:?} is not a place in this entry"),
        }
    }

    pub(crate) fn bodies(&self) -> Vec<Arc<Body>> {
        match &self.content {
            Content::Whole(copies) => {
                copies.iter().filter_map(|copy| copy.get()?.load_full()).collect()
            }
            Content::Pieces(pieces) => pieces.lock().values().cloned().collect(),
        }
    }

    /// Whether it was copied from the disk, and so is older than any that was fetched.
    pub(crate) fn was_found(&self) -> bool {
        self.standing.as_ref().is_some_and(|standing| standing.was_found)
    }

    /// Notes whether it is in memory's index.
    pub(crate) fn set_listed(&self, is_listed: bool) {
        self.standing.iter().for_each(|standing| standing.is_listed.store(is_listed, SeqCst));
    }

    /// The memory that it holds, apart from its bodies.
    pub(crate) fn bytes(&self) -> u64 {
        (size_of::<Entry>() + self.key.as_bytes().len() + self.head.load().bytes()) as u64
    }
}

/// A response's head, on its way into the cache.
#[derive(Debug)]
pub struct Draft {
    /// Its status.
    pub status: StatusCode,
    /// The fields that every client may see.
    pub headers: HeaderMap,
    /// The policy's judgement of it.
    pub freshness: Freshness,
    /// The requests that it is for.
    pub variant: Variant,
    /// What it can be purged by.
    pub tags: Tags,
    /// The coding that it arrives in, if it may be served in others.
    pub recodable: Option<Coding>,
    /// What it was made under: the version of a site's folder, or of a route's rules.
    pub generation: u64,
    /// [`crate::Cache::sequence`] from before its fetch began.
    pub born: Sequence,
}

/// A stored response's head. The public fields are the [`Draft`]'s.
#[derive(Debug)]
#[allow(missing_docs, reason = "documented on Draft")]
pub struct Head {
    pub status: StatusCode,
    pub freshness: Freshness,
    pub variant: Variant,
    pub tags: Tags,
    pub recodable: Option<Coding>,
    pub generation: u64,
    pub validators: Validators,
    fields: Box<[(HeaderName, HeaderValue)]>,
    /// The fields from here on are addressed to us alone.
    fields_passed_on: usize,
    pub(crate) stamp: Stamp,
}

impl Head {
    pub(crate) fn new(mut draft: Draft) -> Head {
        let headers = &mut draft.headers;
        headers.remove(CONTENT_LENGTH);
        // The values point into a read buffer, all of which they would keep alive.
        let mut buffer = BytesMut::with_capacity(headers.values().map(HeaderValue::len).sum());
        for value in headers.values_mut() {
            buffer.extend_from_slice(value.as_bytes());
            *value = HeaderValue::from_maybe_shared(buffer.split().freeze())
                .expect("the bytes of a valid value");
        }
        let stamp = Stamp::new(draft.born);
        Head::in_place(draft, stamp)
    }

    /// The same head, with no hold on the record that it was read from.
    pub(crate) fn detached(self) -> Head {
        let headers = self.stored_headers();
        let Head { status, freshness, variant, tags, recodable, generation, stamp, .. } = self;
        let born = Sequence::default();
        let draft =
            Draft { status, headers, freshness, variant, tags, recodable, generation, born };
        Head { stamp, ..Head::new(draft) }
    }

    /// A head whose values stay where they are.
    pub(crate) fn in_place(draft: Draft, stamp: Stamp) -> Head {
        let headers = draft.headers;
        let mut fields = Vec::with_capacity(headers.len());
        fields.extend(headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        fields.sort_by_key(|(name, _)| is_for_us(name));
        Head {
            status: draft.status,
            freshness: draft.freshness,
            variant: draft.variant,
            tags: draft.tags,
            recodable: draft.recodable,
            generation: draft.generation,
            validators: Validators::of(&headers),
            fields_passed_on: fields.partition_point(|(name, _)| !is_for_us(name)),
            fields: fields.into(),
            stamp,
        }
    }

    /// The fields for a client, with room for the few that a response adds.
    pub fn headers(&self) -> HeaderMap {
        // hyper keeps the map for the connection's next request, which would outgrow a small one.
        let mut headers = HeaderMap::with_capacity((self.fields_passed_on + 4).max(12));
        for (name, value) in &self.fields[..self.fields_passed_on] {
            headers.append(name.clone(), value.clone());
        }
        headers
    }

    /// All stored fields, for validation.
    pub fn stored_headers(&self) -> HeaderMap {
        self.fields.iter().cloned().collect()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &(HeaderName, HeaderValue)> {
        self.fields.iter()
    }

    fn bytes(&self) -> usize {
        let text: usize = self.fields.iter().map(|(n, v)| n.as_str().len() + v.len() + 16).sum();
        let heap = text + size_of_val(&*self.fields) + self.variant.heap_bytes();
        size_of::<Head>() + heap + self.tags.heap_bytes()
    }
}

/// An entry, with its head as it was when it was found.
#[derive(Clone, Debug)]
pub struct Found {
    pub(crate) entry: Arc<Entry>,
    /// The head.
    pub head: Arc<Head>,
    /// Where it was found.
    pub tier: Tier,
}

/// Where a response lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Tier {
    Memory,
    Disk,
}

impl Found {
    pub(crate) fn in_memory(entry: Arc<Entry>, head: Arc<Head>) -> Found {
        Found { entry, head, tier: Tier::Memory }
    }

    /// Whether the disk has it, wherever it was found.
    pub fn is_on_disk(&self) -> bool {
        self.entry.standing.as_ref().is_some_and(Standing::is_on_disk)
    }

    /// Tells admission of a hit. One on disk was counted as it was found.
    pub(crate) fn earn(&self) {
        if self.tier == Tier::Memory {
            self.entry.earn();
        }
    }

    /// When a soft purge made it stale, if one did.
    pub fn soft_purged(&self) -> Option<Time> {
        self.head.stamp.soft_purged()
    }

    /// Counts a use that reads no body, such as a 304.
    pub fn visit(&self, visit: Visit) {
        if let (Visit::Again, Content::Whole(copies)) = (visit, &self.entry.content) {
            let bodies = copies.iter().filter_map(|copy| copy.get()?.load_full());
            bodies.for_each(|body| body.hits.record());
            self.entry.hits.record();
            self.earn();
        }
    }

    /// The length of the origin's body, once it is known.
    pub fn length(&self) -> Option<u64> {
        self.entry.length.get().copied()
    }

    /// Whether it is a large file that is held in pieces.
    pub fn is_in_pieces(&self) -> bool {
        matches!(self.entry.content, Content::Pieces(_))
    }

    /// The same bodies under a head for one client alone. The cache does not change.
    pub fn with_private_head(&self, draft: Draft) -> Found {
        Found { entry: Arc::clone(&self.entry), head: Arc::new(Head::new(draft)), tier: self.tier }
    }
}
