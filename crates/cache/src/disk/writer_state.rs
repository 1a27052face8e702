//! What the writer keeps between batches. Each tier has one, under a lock.

use std::collections::HashMap;
use std::sync::Arc;

use super::budget::WriteBudget;
use super::index::{IndexEntry, WriterProgress};
use super::layout::DiskLayout;
use super::segments::Segment;

/// The writer's state for one tier.
#[derive(Debug, Default)]
pub(super) struct WriterState {
    pub(super) progress: WriterProgress,
    pub(super) budget: Option<WriteBudget>,
    /// The segment that is appended to. A restart begins another.
    pub(super) open: Option<Arc<Segment>>,
    /// Records that follow what the open segment has.
    pub(super) buffer: Vec<u8>,
    /// Index entries that are not committed yet, by the key's hash.
    pub(super) changes: HashMap<u64, Vec<IndexEntry>, foldhash::fast::RandomState>,
    pub(super) has_removals: bool,
    /// Segments whose rows are out of date.
    pub(super) dirty_segments: Vec<Arc<Segment>>,

    /// The bytes that may be appended before the free space is measured again.
    pub(super) free_bytes: u64,
    pub(super) index_bytes_max: u64,
    pub(super) admission_bytes: u64,
    pub(super) has_reserve: bool,
    /// Evicted segments that a slow client may still be reading. They are closed here, since
    /// freeing a large file takes time that a worker does not have.
    pub(super) evicted_open: Vec<Arc<Segment>>,

    /// What the index had written when that was last counted.
    pub(super) index_written: u64,
    /// An error has been logged, and no write has succeeded since.
    pub(super) is_failing: bool,
}

impl WriterState {
    pub(super) fn new(progress: WriterProgress, layout: &DiskLayout) -> WriterState {
        let budget = layout.write_budget.map(|bytes| WriteBudget::new(bytes, progress.balance));
        WriterState { progress, budget, ..WriterState::default() }
    }
}
