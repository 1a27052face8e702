//! The memory tier: an index that is read without a lock, and the eviction queues that bound it.
//!
//! Everything that takes memory is counted in the eviction queues. An entry is one resident, with
//! its key, its head and its body. If it has several copies or is in pieces, each body is a resident
//! of its own instead. So is each marker. Writers take one lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_policy::admission::Admission;
use forestall_policy::layout;
use forestall_policy::queues::{Hits, Queues};
use parking_lot::Mutex;

use crate::body::{Body, Retention};
use crate::buffers::Account;
use crate::content::{BodySlot, Content};
use crate::entry::Entry;
use crate::footprint::{arc_bytes, box_bytes};
use crate::head::Head;
use crate::id::next_id;
use crate::index::{INDEXED_BYTES, Index};
use crate::marker::{Marker, MarkerKind, MarkerValue};

/// The memory for one resident of the queues: its item, and its table's slots of five bytes. When
/// residents come and go, the table may be only a fifth full.
const QUEUED_BYTES: u64 = 48 + 5 * 5;

/// Past this many variants of a URL, the oldest is evicted.
pub(crate) const VARIANTS_MAX: usize = 32;

#[derive(Debug)]
pub(crate) struct Memory {
    index: Index,
    /// By their key's hash and their kind.
    markers: papaya::HashMap<(u64, MarkerKind), Arc<Marker>, foldhash::fast::RandomState>,
    queues: Mutex<Queues<u64, Resident>>,
    /// The entries whose large bodies came into free room beside a disk tier, the oldest first.
    /// Locked after the queues.
    large_entries: Mutex<VecDeque<u64>>,
    /// Chooses the probation queue's share.
    admission: Arc<Admission>,
    pub(crate) bytes_max: u64,
    /// The bytes in the queues after the last change, for reading without the lock.
    used: AtomicU64,
    /// Pays for bodies that were evicted, but are still being read.
    pub(crate) shared_account: Account,
    /// The declared size of the bodies of several chunks that are being fetched into memory.
    pub(crate) filling_bytes: AtomicU64,
    pub(crate) entries: AtomicU64,
    pub(crate) evictions: AtomicU64,
}

#[derive(Debug)]
enum Resident {
    Entry(Arc<Entry>),
    Body(Box<ResidentBody>),
    Marker(Arc<Marker>),
}

/// A body that can be evicted without its entry.
#[derive(Debug)]
struct ResidentBody {
    entry: Arc<Entry>,
    slot: BodySlot,
    body: Arc<Body>,
}

impl AsRef<Hits> for Resident {
    fn as_ref(&self) -> &Hits {
        match self {
            Resident::Entry(entry) => &entry.hits,
            Resident::Body(resident) => &resident.body.hits,
            Resident::Marker(marker) => &marker.hits,
        }
    }
}

type EvictionQueues = Queues<u64, Resident>;

impl Memory {
    pub(crate) fn new(
        bytes_max: u64,
        shared_account: Account,
        admission: Arc<Admission>,
    ) -> Memory {
        Memory {
            index: Index::default(),
            markers: papaya::HashMap::default(),
            queues: Mutex::new(Queues::new(bytes_max)),
            large_entries: Mutex::default(),
            admission,
            bytes_max,
            used: AtomicU64::new(0),
            shared_account,
            filling_bytes: AtomicU64::new(0),
            entries: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    /// Calls `read` with the entries under `hash`, the newest first, if there are any.
    #[inline]
    pub(crate) fn read<T>(&self, hash: u64, read: impl FnOnce(&[Arc<Entry>]) -> T) -> Option<T> {
        self.index.read(hash, read)
    }

    /// Calls `action` with each key's entries, the newest first.
    pub(crate) fn for_each_key(&self, action: impl FnMut(&[Arc<Entry>])) {
        self.index.for_each(action);
    }

    pub(crate) fn has(&self, entry: &Entry) -> bool {
        self.read(entry.key.hash, |entries| entries.iter().any(|e| e.id == entry.id)) == Some(true)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.queues.lock().bytes()
    }

    /// Whether it is nearly full, so that adding more would soon evict something.
    pub(crate) fn is_full(&self) -> bool {
        layout::is_memory_full(self.used.load(Relaxed), self.current_bytes_max())
    }

    /// Whether it takes a body of `bytes` that the disk could hold instead. It has counted all but
    /// `new_bytes` of that already.
    pub(crate) fn takes_beside_disk(&self, bytes: u64, new_bytes: u64) -> bool {
        let others = (self.used.load(Relaxed) + new_bytes).saturating_sub(bytes);
        layout::memory_takes_beside_disk(bytes, others, self.current_bytes_max())
    }

    /// Evicts what no longer fits beside the buffers and connections.
    pub(crate) fn shrink_to_budget(&self) {
        if self.used.load(Relaxed) > self.current_bytes_max() {
            self.make_room(&mut self.queues.lock());
        }
    }

    fn current_bytes_max(&self) -> u64 {
        self.shared_account.budget().cache_bytes_max()
    }

    /// Adds a fetched entry, with the body that it has.
    pub(crate) fn insert(&self, entry: &Arc<Entry>) {
        self.insert_locked(&mut self.queues.lock(), entry);
    }

    /// Adds an entry from the disk, unless memory has one that replaces it.
    pub(crate) fn insert_from_disk(&self, entry: &Arc<Entry>) -> bool {
        let queues = &mut *self.queues.lock();
        let head = entry.head.load();
        let is_newer = |other: &Arc<Entry>| {
            other.key == entry.key && other.head.load().variant().replaces(head.variant())
        };
        let is_new =
            self.read(entry.key.hash, |entries| entries.iter().any(is_newer)) != Some(true);
        if is_new {
            self.insert_locked(queues, entry);
        } else {
            entry.bodies().iter().for_each(|body| body.evict(&self.shared_account));
        }
        is_new
    }

    fn insert_locked(&self, queues: &mut EvictionQueues, entry: &Arc<Entry>) {
        queues.insert(entry.id, Resident::Entry(Arc::clone(entry)), 0);
        recount(queues, entry);
        self.entries.fetch_add(1, Relaxed);
        entry.set_indexed(true);
        if self.is_large_beside_disk(entry) {
            let mut large_entries = self.large_entries.lock();
            large_entries.retain(|id| queues.contains(id));
            large_entries.push_back(entry.id);
        }
        let mut surplus = None;
        self.index.change(entry.key.hash, |entries| {
            let at = if entry.is_from_disk() { entries.len() } else { 0 };
            entries.insert(at, Arc::clone(entry));
            surplus = entries.get(VARIANTS_MAX).map(|oldest| oldest.id);
        });
        if let Some(id) = surplus {
            self.remove_locked(queues, id);
        }
        self.make_room(queues);
    }

    /// Puts `body` in its slot, or returns the body that is already there. If the entry is no
    /// longer stored, the body is only streamed to its readers.
    pub(crate) fn add_body(
        &self,
        entry: &Arc<Entry>,
        slot: BodySlot,
        body: &Arc<Body>,
    ) -> Option<Arc<Body>> {
        let queues = &mut *self.queues.lock();
        let existing = entry.body(slot);
        if existing.is_none() && queues.contains(&entry.id) {
            entry.content.set_body(slot, Some(Arc::clone(body)));
            match slot {
                BodySlot::Encoding(_) => recount(queues, entry),
                BodySlot::Piece(_) => enqueue_body(queues, entry, slot, body),
            }
            self.make_room(queues);
        } else {
            body.detach(Retention::Unread, &self.shared_account, 0);
        }
        existing
    }

    /// Swaps a body for another with the same id and bytes, unless it has gone meanwhile.
    pub(crate) fn replace_body(&self, entry: &Arc<Entry>, slot: BodySlot, body: Arc<Body>) {
        let queues = &mut *self.queues.lock();
        let Some(old) = stored_body(queues, entry, slot, body.id) else { return };
        entry.content.set_body(slot, Some(Arc::clone(&body)));
        if let Some(Resident::Body(resident)) = queues.get_mut(&body.id) {
            resident.body = body;
        }
        old.evict(&self.shared_account);
    }

    /// Counts a whole body of `entry` again, after it has grown or has become shared.
    pub(crate) fn resize(&self, entry: &Arc<Entry>) {
        let queues = &mut *self.queues.lock();
        recount(queues, entry);
        self.make_room(queues);
    }

    pub(crate) fn replace_head(&self, entry: &Arc<Entry>, head: Arc<Head>) {
        let queues = &mut *self.queues.lock();
        entry.head.store(head);
        recount(queues, entry);
        self.make_room(queues);
    }

    /// Removes the older responses that a complete `entry` replaces. They are kept until then, in
    /// case its fetch fails.
    pub(crate) fn supersede(&self, entry: &Entry) {
        let head = entry.head.load();
        let replaced = |other: &&Arc<Entry>| {
            (other.is_from_disk() || (other.id < entry.id && !entry.is_from_disk()))
                && other.key == entry.key
                && head.variant().replaces(other.head.load().variant())
        };
        let ids = self.read(entry.key.hash, |entries| {
            entries.iter().filter(replaced).map(|other| other.id).collect::<Vec<_>>()
        });
        for id in ids.unwrap_or_default() {
            self.remove(id);
        }
    }

    /// With `record_hit`, this use delays the marker's eviction.
    pub(crate) fn marker(
        &self,
        hash: u64,
        kind: MarkerKind,
        record_hit: bool,
    ) -> Option<MarkerValue> {
        let markers = self.markers.pin();
        let marker = markers.get(&(hash, kind))?;
        if record_hit {
            marker.hits.record();
        }
        Some(marker.value)
    }

    pub(crate) fn update_marker(
        &self,
        hash: u64,
        kind: MarkerKind,
        change: impl FnOnce(Option<MarkerValue>) -> Option<MarkerValue>,
    ) {
        let queues = &mut *self.queues.lock();
        let markers = self.markers.pin();
        let old = markers.get(&(hash, kind));
        let before = old.map(|marker| marker.value);
        let after = change(before);
        if after == before {
            return;
        }
        if let Some(old) = old {
            queues.remove(&old.id);
        }
        if let Some(value) = after {
            let id = next_id();
            let marker = Arc::new(Marker { id, hash, kind, value, hits: Hits::default() });
            let bytes = arc_bytes::<Marker>() + INDEXED_BYTES + QUEUED_BYTES;
            queues.insert(id, Resident::Marker(Arc::clone(&marker)), bytes);
            markers.insert((hash, kind), marker);
        } else {
            markers.remove(&(hash, kind));
        }
        self.make_room(queues);
    }

    /// Removes one body. A whole entry goes with it, unless it has another complete copy.
    pub(crate) fn remove_body(&self, entry: &Arc<Entry>, slot: BodySlot, id: u64) {
        let queues = &mut *self.queues.lock();
        if let Some(body) = stored_body(queues, entry, slot, id) {
            queues.remove(&id);
            self.unlink_body(queues, entry, slot, &body);
            self.used.store(queues.bytes(), Relaxed);
        }
    }

    /// Removes the entry with this id.
    pub(crate) fn remove(&self, id: u64) {
        let queues = &mut *self.queues.lock();
        self.remove_locked(queues, id);
        self.used.store(queues.bytes(), Relaxed);
    }

    fn remove_locked(&self, queues: &mut EvictionQueues, id: u64) {
        if let Some(resident) = queues.remove(&id) {
            self.unlink(queues, resident);
        }
    }

    fn is_large_beside_disk(&self, entry: &Entry) -> bool {
        entry.disk_state.is_some()
            && entry.content.pieces().is_none()
            && !entry.is_shared.load(Relaxed)
            && entry.length().is_some_and(|length| length > layout::large_bytes_min(self.bytes_max))
    }

    /// Large bodies took only free room. When buffers need that room they leave first, so that they
    /// still push out no small object.
    fn evict_large_entries(&self, queues: &mut EvictionQueues, bytes_max: u64) {
        while queues.bytes() > bytes_max
            && let Some(id) = self.large_entries.lock().pop_front()
        {
            if let Some(resident) = queues.remove(&id) {
                self.evictions.fetch_add(1, Relaxed);
                self.unlink(queues, resident);
            }
        }
    }

    fn make_room(&self, queues: &mut EvictionQueues) {
        let bytes_max = self.current_bytes_max();
        let has_lost_free_room = !layout::is_memory_full(bytes_max, self.bytes_max);
        if has_lost_free_room {
            self.evict_large_entries(queues, bytes_max);
        }
        queues.set_bytes_max(bytes_max);
        queues.set_probation_percent(self.admission.setting().probation_percent);
        while let Some(resident) = queues.evict() {
            self.evictions.fetch_add(1, Relaxed);
            self.unlink(queues, resident);
        }
        self.used.store(queues.bytes(), Relaxed);
    }

    /// Removes from the index a resident that has left the queues, and whatever depends on it.
    fn unlink(&self, queues: &mut EvictionQueues, resident: Resident) {
        match resident {
            Resident::Entry(entry) => {
                entry.set_indexed(false);
                // The bodies stay in the entry, for clients who have just found it.
                for body in entry.bodies() {
                    queues.remove(&body.id);
                    body.evict(&self.shared_account);
                }
                // But one slow download must not keep every piece of its file.
                if let Some(pieces) = entry.content.pieces() {
                    pieces.in_memory.lock().clear();
                }
                self.index.change(entry.key.hash, |entries| entries.retain(|e| e.id != entry.id));
                self.entries.fetch_sub(1, Relaxed);
            }
            Resident::Body(resident) => {
                self.unlink_body(queues, &resident.entry, resident.slot, &resident.body);
            }
            Resident::Marker(marker) => {
                self.markers.pin().remove(&(marker.hash, marker.kind));
            }
        }
    }

    fn unlink_body(
        &self,
        queues: &mut EvictionQueues,
        entry: &Arc<Entry>,
        slot: BodySlot,
        body: &Arc<Body>,
    ) {
        body.evict(&self.shared_account);
        let is_other_copy = |other: &Arc<Body>| other.id != body.id && other.is_complete();
        match entry.content {
            Content::Whole(_) if !entry.bodies().iter().any(is_other_copy) => {
                self.remove_locked(queues, entry.id);
            }
            _ => {
                entry.content.set_body(slot, None);
                recount(queues, entry);
            }
        }
    }
}

/// The body in `slot`, if it has this id and its entry is still stored.
fn stored_body(
    queues: &EvictionQueues,
    entry: &Entry,
    slot: BodySlot,
    id: u64,
) -> Option<Arc<Body>> {
    let body = entry.body(slot)?;
    if body.id == id && queues.contains(&entry.id) { Some(body) } else { None }
}

/// Brings the queues up to date with an entry's head and whole bodies, if it is stored.
fn recount(queues: &mut EvictionQueues, entry: &Arc<Entry>) {
    if !queues.contains(&entry.id) {
        return;
    }
    let mut bytes = entry.bytes() + INDEXED_BYTES + QUEUED_BYTES;
    let has_several = entry.content.copies().count() > 1;
    for (coding, body) in entry.content.copies() {
        if has_several {
            enqueue_body(queues, entry, BodySlot::Encoding(coding), &body);
        } else {
            queues.remove(&body.id);
            bytes += body.memory_tier_bytes();
        }
    }
    queues.resize(&entry.id, bytes);
}

/// Makes a body a resident of its own, or brings its size up to date if it is one.
fn enqueue_body(queues: &mut EvictionQueues, entry: &Arc<Entry>, slot: BodySlot, body: &Arc<Body>) {
    let bytes = body.memory_tier_bytes() + box_bytes::<ResidentBody>() + QUEUED_BYTES;
    if !queues.resize(&body.id, bytes) {
        let resident = ResidentBody { entry: Arc::clone(entry), slot, body: Arc::clone(body) };
        queues.insert(body.id, Resident::Body(Box::new(resident)), bytes);
    }
}
