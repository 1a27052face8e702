//! A cached response, as a lookup hands it to a request.

use std::sync::Arc;

use forestall_policy::Time;

use crate::entry::{Content, Entry, Standing};
use crate::{Head, NewHead};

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

/// Whether a read earns a response a longer stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is by the request that fetched it.
    Fill,
    /// It is a hit, or it joined the fetch.
    Hit,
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
        if self.tier == Tier::Memory
            && let Some(state) = &self.entry.standing
        {
            state.disk.record_hit(&self.entry);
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
