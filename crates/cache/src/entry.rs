//! One stored response: a head that validation replaces, and bodies that never change.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use forestall_policy::Time;
use forestall_policy::coding::Coding;
use forestall_policy::queues::Hits;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::body::Body;
use crate::disk::Standing;
use crate::{Access, Head, Key, NewHead};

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
    /// Set once a body that the origin compressed is known to decode to its end.
    pub(crate) was_decoded: OnceCell<()>,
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
            was_decoded: OnceCell::new(),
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

/// An entry, with its head as it was when it was found.
#[derive(Clone, Debug)]
pub struct CachedResponse {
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

impl CachedResponse {
    pub(crate) fn in_memory(entry: Arc<Entry>, head: Arc<Head>) -> CachedResponse {
        CachedResponse { entry, head, tier: Tier::Memory }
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
    pub fn record_access(&self, visit: Access) {
        if let (Access::Hit, Content::Whole(copies)) = (visit, &self.entry.content) {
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
    pub fn with_private_head(&self, draft: NewHead) -> CachedResponse {
        CachedResponse {
            entry: Arc::clone(&self.entry),
            head: Arc::new(Head::new(draft)),
            tier: self.tier,
        }
    }
}
