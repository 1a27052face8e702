//! What the writer keeps between batches. Each tier has one, under a lock.

use std::collections::HashMap;
use std::sync::Arc;

use super::budget::Budget;
use super::index::{Listing, Progress};
use super::layout::Plan;
use super::segments::Segment;

/// What changes as a tier is written to.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) progress: Progress,
    pub(super) budget: Option<Budget>,
    /// The segment that is appended to. A restart begins another.
    pub(super) open: Option<Arc<Segment>>,
    /// Records that follow what the open segment has.
    pub(super) buffer: Vec<u8>,
    /// Listings that the index does not have yet, by the key's hash.
    pub(super) changes: HashMap<u64, Vec<Listing>, foldhash::fast::RandomState>,
    pub(super) has_removals: bool,
    /// Segments whose rows are out of date.
    pub(super) touched: Vec<Arc<Segment>>,

    /// What may be appended before the room is measured again.
    pub(super) room: u64,
    pub(super) index_bytes_max: u64,
    pub(super) admission_bytes: u64,
    pub(super) has_reserve: bool,
    /// Evicted segments that a slow client may still be reading. They are closed here, since
    /// freeing a large file takes time that a worker does not have.
    pub(super) lingering: Vec<Arc<Segment>>,

    /// What the index had written when that was last counted.
    pub(super) index_written: u64,
    /// Trouble has been reported, and nothing has gone right since.
    pub(super) is_failing: bool,
}

impl Log {
    pub(super) fn new(progress: Progress, plan: &Plan) -> Log {
        let budget = plan.write_budget.map(|bytes| Budget::new(bytes, progress.balance));
        Log { progress, budget, ..Log::default() }
    }
}
