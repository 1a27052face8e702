//! One stored response: a head that validation replaces, and bodies that never change.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use forestall_policy::admission::{Admit, Lifetime, Tiers};
use forestall_policy::queues::Hits;

use crate::body::Body;
use crate::content::{BodySlot, Content};
use crate::disk::{Object, RecordLocation};
use crate::footprint::{arc_bytes, box_bytes, slice_bytes};
use crate::{Head, Key};

/// Values of [`DiskState::oldest_segment`] that are no segment. The first is lower than every
/// segment's number, and the second higher.
pub(crate) const NOT_ON_DISK: u64 = 0;
pub(crate) const QUEUED: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) id: u64,
    pub(crate) key: Key,
    pub(crate) head: ArcSwap<Head>,
    pub(crate) content: Content,
    /// The length of the origin's body, once `has_length` is set.
    length: AtomicU64,
    has_length: AtomicBool,
    /// Compression was tried, and saved too little.
    pub(crate) incompressible: AtomicBool,
    /// Set once a body that the origin compressed is known to decode to its end.
    pub(crate) was_decoded: AtomicBool,
    /// Memory holds only its head: see the `shared` module.
    pub(crate) is_shared: AtomicBool,
    /// It has been asked for only once, so no compressed copy is stored yet.
    pub(crate) is_first_request: AtomicBool,
    pub(crate) hits: Hits,
    /// `None` if it is never written to disk.
    pub(crate) disk_state: Option<Box<DiskState>>,
}

/// Whether an entry is admitted to the disk, and where it is stored there.
#[derive(Debug)]
pub(crate) struct DiskState {
    pub(crate) disk: Arc<dyn DiskHandle>,
    /// The key's hash in the disk's index and in the admission filters.
    pub(crate) hash: u64,
    pub(crate) admit: Admit,
    /// The oldest segment that it needs. Until that is evicted, a hit has nothing to write.
    pub(crate) oldest_segment: AtomicU64,
    /// The id of its object on disk, while `has_object` is set.
    object_id: AtomicU64,
    has_object: AtomicBool,
    pub(crate) is_admitted: AtomicBool,
    /// Its last write to the disk was dropped, and that has been counted.
    pub(crate) was_disk_write_dropped: AtomicBool,
    /// It is in memory's index.
    pub(crate) is_indexed: AtomicBool,
    /// It was read from the disk, so any entry that was fetched is newer.
    pub(crate) is_from_disk: bool,
}

/// What an entry needs of the disk tier when the cache is not at hand.
pub(crate) trait DiskHandle: Debug + Send + Sync {
    /// Has a shared body written, if it is admitted and the disk can hold it.
    fn write_shared_if_admitted(&self, entry: &Entry);

    /// The number of the oldest segment that has not been evicted.
    fn oldest_segment(&self) -> u64;

    /// Whether the disk has this piece of the entry.
    fn has_piece(&self, entry: &Entry, index: u64) -> bool;
}

impl Entry {
    pub(crate) fn new(key: Key, head: Arc<Head>, content: Content, length: Option<u64>) -> Entry {
        Entry {
            id: crate::id::next_id(),
            key,
            head: ArcSwap::new(head),
            content,
            length: length.unwrap_or(0).into(),
            has_length: length.is_some().into(),
            incompressible: AtomicBool::new(false),
            was_decoded: AtomicBool::new(false),
            is_shared: AtomicBool::new(false),
            is_first_request: AtomicBool::new(false),
            hits: Hits::default(),
            disk_state: None,
        }
    }

    /// The length of the origin's body, once it is known.
    #[inline]
    pub(crate) fn length(&self) -> Option<u64> {
        if self.has_length.load(Acquire) { Some(self.length.load(Relaxed)) } else { None }
    }

    pub(crate) fn lifetime(&self) -> Lifetime {
        let head = self.head.load();
        Lifetime::of(&head.freshness, &head.validators())
    }

    pub(crate) fn set_length(&self, length: u64) {
        self.length.store(length, Relaxed);
        self.has_length.store(true, Release);
    }

    #[inline]
    pub(crate) fn body(&self, slot: BodySlot) -> Option<Arc<Body>> {
        self.content.body(slot)
    }

    pub(crate) fn bodies(&self) -> Vec<Arc<Body>> {
        self.content.bodies()
    }

    /// Whether it was copied from the disk, and so is older than any that was fetched.
    pub(crate) fn is_from_disk(&self) -> bool {
        self.disk_state.as_ref().is_some_and(|disk_state| disk_state.is_from_disk)
    }

    /// Records whether it is in memory's index.
    pub(crate) fn set_indexed(&self, is_indexed: bool) {
        if let Some(state) = &self.disk_state {
            state.is_indexed.store(is_indexed, SeqCst);
        }
    }

    /// Records that the disk has `object`, with its head at `head`.
    pub(crate) fn set_stored(&self, object: &Object, head: RecordLocation) {
        let Some(state) = &self.disk_state else { return };
        state.oldest_segment.store(object.oldest_segment(head), SeqCst);
        // A whole body is read from memory, so its entry needs only the object's id.
        if let Some(pieces) = self.content.pieces() {
            *pieces.on_disk.lock() = Some(object.clone());
        }
        state.object_id.store(object.id, SeqCst);
        state.has_object.store(true, SeqCst);
        state.was_disk_write_dropped.store(false, SeqCst);
    }

    /// Records that the disk has a whole body, as another process has said.
    pub(crate) fn set_stored_elsewhere(&self, object_id: u64, oldest_segment: u64) {
        let Some(state) = &self.disk_state else { return };
        state.oldest_segment.store(oldest_segment, SeqCst);
        state.object_id.store(object_id, SeqCst);
        state.has_object.store(true, SeqCst);
    }

    /// Records that its object has been removed from the disk.
    pub(crate) fn set_not_stored(&self) {
        let Some(state) = &self.disk_state else { return };
        state.has_object.store(false, SeqCst);
        if let Some(pieces) = self.content.pieces() {
            *pieces.on_disk.lock() = None;
        }
        state.oldest_segment.store(NOT_ON_DISK, SeqCst);
    }

    /// The id of its object on disk.
    pub(crate) fn object_id(&self) -> Option<u64> {
        let state = self.disk_state.as_ref()?;
        if state.has_object.load(SeqCst) { Some(state.object_id.load(SeqCst)) } else { None }
    }

    /// The memory that it takes, apart from its bodies.
    pub(crate) fn bytes(&self) -> u64 {
        let disk_state = if self.disk_state.is_some() { box_bytes::<DiskState>() } else { 0 };
        arc_bytes::<Entry>()
            + slice_bytes(self.key.as_bytes().len())
            + self.head.load().bytes()
            + self.content.heap_bytes()
            + disk_state
    }
}

impl DiskState {
    /// For a response that is being fetched.
    pub(crate) fn new(
        disk: Arc<dyn DiskHandle>,
        hash: u64,
        admit: Admit,
        tiers: Tiers,
    ) -> DiskState {
        DiskState {
            disk,
            hash,
            admit,
            oldest_segment: NOT_ON_DISK.into(),
            object_id: 0.into(),
            has_object: false.into(),
            is_admitted: (tiers == Tiers::Both).into(),
            was_disk_write_dropped: false.into(),
            is_indexed: false.into(),
            is_from_disk: false,
        }
    }

    /// For a response that was read from the disk. Call [`Entry::set_stored`] next.
    pub(crate) fn from_disk(disk: Arc<dyn DiskHandle>, hash: u64, admit: Admit) -> DiskState {
        DiskState { is_from_disk: true, ..DiskState::new(disk, hash, admit, Tiers::Memory) }
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        let oldest_live = self.disk.oldest_segment();
        let oldest_needed = self.oldest_segment.load(SeqCst);
        oldest_needed != QUEUED && oldest_needed >= oldest_live
    }
}
