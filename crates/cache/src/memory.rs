//! The memory tier: an index that is read without a lock, and the books that bound it.
//!
//! Everything that takes memory is a resident of the policy's queues: an entry with its key and
//! head, each of its bodies, and each note about a URL. Writers take one lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use forestall_policy::coding::Coding;
use forestall_policy::layout::RESIDENT_OVERHEAD_BYTES;
use forestall_policy::queues::{Hits, Queues};
use forestall_policy::{Comparison, NoCacheReason};
use parking_lot::Mutex;

use crate::body::Body;
use crate::entry::{Content, Entry, Place};
use crate::head::Head;

/// The oldest of a URL's variants makes way past this many.
pub(crate) const VARIANTS_MAX: usize = 32;

#[derive(Debug)]
pub(crate) struct Memory {
    /// By the key's hash. The map frees its values late, so a removed slot is emptied first.
    index: papaya::HashMap<u64, ArcSwap<Slot>, foldhash::fast::RandomState>,
    queues: Mutex<Queues<u64, Resident>>,
    pub(crate) bytes_max: u64,
    /// What the queues held when room was last made.
    used: AtomicU64,
    /// The bytes in all bodies, with those that were evicted but are still being read.
    pub(crate) held: Arc<AtomicU64>,
    pub(crate) entries: AtomicU64,
    pub(crate) evictions: AtomicU64,
}

/// All that is known under one hash.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    /// The newest first.
    pub(crate) entries: Vec<Arc<Entry>>,
    /// One for each [`NoteKind`].
    notes: [Option<Arc<Note>>; 3],
}

/// Something that is remembered of a URL, apart from its responses.
#[derive(Debug)]
struct Note {
    id: u64,
    value: NoteValue,
    hits: Hits,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum NoteKind {
    AnonymousRefusal,
    CredentialedRefusal,
    Comparison,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoteValue {
    /// Why the last response was not stored.
    NoCacheReason(NoCacheReason),
    Comparison(Comparison),
}

impl NoteKind {
    pub(crate) fn refusal(credentials: bool) -> NoteKind {
        if credentials { NoteKind::CredentialedRefusal } else { NoteKind::AnonymousRefusal }
    }
}

impl NoteValue {
    pub(crate) fn comparison(self) -> Option<Comparison> {
        match self {
            NoteValue::Comparison(comparison) => Some(comparison),
            NoteValue::NoCacheReason(_) => None,
        }
    }
}

#[derive(Debug)]
enum Resident {
    Entry(Arc<Entry>),
    Body(Arc<Entry>, Place, Arc<Body>),
    Note(u64, NoteKind, Arc<Note>),
}

impl AsRef<Hits> for Resident {
    fn as_ref(&self) -> &Hits {
        match self {
            Resident::Entry(entry) => &entry.hits,
            Resident::Body(_, _, body) => &body.hits,
            Resident::Note(_, _, note) => &note.hits,
        }
    }
}

type Books = Queues<u64, Resident>;

impl Memory {
    pub(crate) fn new(bytes_max: u64) -> Memory {
        Memory {
            index: papaya::HashMap::default(),
            queues: Mutex::new(Queues::new(bytes_max)),
            bytes_max,
            used: AtomicU64::new(0),
            held: Arc::default(),
            entries: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    pub(crate) fn read<T>(&self, hash: u64, read: impl FnOnce(&Slot) -> T) -> Option<T> {
        self.index.pin().get(&hash).map(|slot| read(&slot.load()))
    }

    pub(crate) fn for_each_entry(&self, mut visit: impl FnMut(&Entry)) {
        for slot in self.index.pin().values() {
            slot.load().entries.iter().for_each(|entry| visit(entry));
        }
    }

    pub(crate) fn has(&self, entry: &Entry) -> bool {
        self.read(entry.key.hash, |slot| slot.entries.iter().any(|e| e.id == entry.id))
            == Some(true)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.queues.lock().bytes()
    }

    /// Whether something would soon have to go for anything more.
    pub(crate) fn is_full(&self) -> bool {
        self.used.load(Relaxed) > self.bytes_max / 8 * 7
    }

    /// Adds a fetched entry, with the body that it has.
    pub(crate) fn insert(&self, entry: &Arc<Entry>) {
        self.insert_locked(&mut self.queues.lock(), entry);
    }

    /// Adds an entry from the disk, unless memory has one that takes its place.
    pub(crate) fn adopt(&self, entry: &Arc<Entry>) -> bool {
        let (books, head) = (&mut *self.queues.lock(), entry.head.load());
        let is_rival = |other: &Arc<Entry>| {
            other.key == entry.key && other.head.load().variant.replaces(&head.variant)
        };
        let is_new =
            self.read(entry.key.hash, |slot| slot.entries.iter().any(is_rival)) != Some(true);
        if is_new {
            self.insert_locked(books, entry);
        } else {
            entry.bodies().iter().for_each(|body| body.release());
        }
        is_new
    }

    fn insert_locked(&self, books: &mut Books, entry: &Arc<Entry>) {
        books.insert(
            entry.id,
            Resident::Entry(Arc::clone(entry)),
            entry.bytes() + RESIDENT_OVERHEAD_BYTES,
        );
        self.entries.fetch_add(1, Relaxed);
        entry.set_listed(true);
        for place in Coding::ALL.map(Place::Copy) {
            entry.body(place).inspect(|body| count_in(books, entry, place, body));
        }
        let mut surplus = None;
        self.change(entry.key.hash, |slot| {
            let at = if entry.was_found() { slot.entries.len() } else { 0 };
            slot.entries.insert(at, Arc::clone(entry));
            surplus = slot.entries.get(VARIANTS_MAX).map(|oldest| oldest.id);
        });
        if let Some(id) = surplus {
            self.remove_locked(books, id);
        }
        self.make_room(books);
    }

    /// Puts `body` in its place, or returns the one that got there first. If the entry is no
    /// longer stored, the body is released to its readers.
    pub(crate) fn add_body(
        &self,
        entry: &Arc<Entry>,
        place: Place,
        body: &Arc<Body>,
    ) -> Option<Arc<Body>> {
        let books = &mut *self.queues.lock();
        let existing = entry.body(place);
        if existing.is_none() && books.contains(&entry.id) {
            entry.set_body(place, Some(Arc::clone(body)));
            count_in(books, entry, place, body);
            self.make_room(books);
        } else {
            body.release();
        }
        existing
    }

    /// Swaps a body for another with the same id and bytes, unless it has gone meanwhile.
    pub(crate) fn replace_body(&self, entry: &Arc<Entry>, place: Place, body: Arc<Body>) {
        let books = &mut *self.queues.lock();
        if let Some(resident) = books.get_mut(&body.id) {
            entry.set_body(place, Some(Arc::clone(&body)));
            *resident = Resident::Body(Arc::clone(entry), place, body);
        }
    }

    pub(crate) fn resize_body(&self, body: &Body, length: u64) {
        let books = &mut *self.queues.lock();
        books.resize(&body.id, length + RESIDENT_OVERHEAD_BYTES);
        self.make_room(books);
    }

    pub(crate) fn replace_head(&self, entry: &Entry, head: Arc<Head>) {
        let books = &mut *self.queues.lock();
        entry.head.store(head);
        books.resize(&entry.id, entry.bytes() + RESIDENT_OVERHEAD_BYTES);
        self.make_room(books);
    }

    /// Removes the older responses that a complete `entry` replaces. Until then they could still
    /// stand in for it, had its fetch failed.
    pub(crate) fn supersede(&self, entry: &Entry) {
        let head = entry.head.load();
        let replaced = |other: &&Arc<Entry>| {
            (other.was_found() || (other.id < entry.id && !entry.was_found()))
                && other.key == entry.key
                && head.variant.replaces(&other.head.load().variant)
        };
        let ids = self.read(entry.key.hash, |slot| {
            slot.entries.iter().filter(replaced).map(|other| other.id).collect::<Vec<_>>()
        });
        ids.into_iter().flatten().for_each(|id| self.remove(id));
    }

    /// With `counts`, the note is kept for longer.
    pub(crate) fn note(&self, hash: u64, kind: NoteKind, counts: bool) -> Option<NoteValue> {
        self.read(hash, |slot| {
            let note = slot.notes[kind as usize].as_ref()?;
            if counts {
                note.hits.record();
            }
            Some(note.value)
        })?
    }

    pub(crate) fn update_note(
        &self,
        hash: u64,
        kind: NoteKind,
        change: impl FnOnce(Option<NoteValue>) -> Option<NoteValue>,
    ) {
        let books = &mut *self.queues.lock();
        let old = self.read(hash, |slot| slot.notes[kind as usize].clone()).flatten();
        let before = old.as_ref().map(|note| note.value);
        let after = change(before);
        if after == before {
            return;
        }
        if let Some(old) = old {
            books.remove(&old.id);
        }
        let note = after
            .map(|value| Arc::new(Note { id: crate::id::next_id(), value, hits: Hits::default() }));
        if let Some(note) = &note {
            let resident = Resident::Note(hash, kind, Arc::clone(note));
            books.insert(note.id, resident, size_of::<Note>() as u64 + RESIDENT_OVERHEAD_BYTES);
        }
        self.change(hash, |slot| slot.notes[kind as usize] = note);
        self.make_room(books);
    }

    /// Removes an entry, a body or a note.
    pub(crate) fn remove(&self, id: u64) {
        let books = &mut *self.queues.lock();
        self.remove_locked(books, id);
        self.used.store(books.bytes(), Relaxed);
    }

    fn remove_locked(&self, books: &mut Books, id: u64) {
        if let Some(resident) = books.remove(&id) {
            self.see_off(books, resident);
        }
    }

    fn make_room(&self, books: &mut Books) {
        while let Some(resident) = books.evict() {
            self.evictions.fetch_add(1, Relaxed);
            self.see_off(books, resident);
        }
        self.used.store(books.bytes(), Relaxed);
    }

    /// Unlinks a resident that has left the queues, and what cannot stay without it.
    fn see_off(&self, books: &mut Books, resident: Resident) {
        match resident {
            Resident::Entry(entry) => {
                entry.set_listed(false);
                // The bodies stay in the entry, for clients who have just found it.
                for body in entry.bodies() {
                    books.remove(&body.id);
                    body.release();
                }
                self.change(entry.key.hash, |slot| slot.entries.retain(|e| e.id != entry.id));
                self.entries.fetch_sub(1, Relaxed);
            }
            Resident::Body(entry, place, body) => {
                body.release();
                let is_other_copy = |b: &Arc<Body>| b.id != body.id && b.complete.get().is_some();
                match entry.content {
                    Content::Whole(_) if !entry.bodies().iter().any(is_other_copy) => {
                        self.remove_locked(books, entry.id);
                    }
                    _ => entry.set_body(place, None),
                }
            }
            Resident::Note(hash, kind, _) => {
                self.change(hash, |slot| slot.notes[kind as usize] = None);
            }
        }
    }

    /// Replaces a slot with a changed copy. The caller holds the lock.
    fn change(&self, hash: u64, change: impl FnOnce(&mut Slot)) {
        let index = self.index.pin();
        let cell = index.get_or_insert_with(hash, ArcSwap::default);
        let mut slot = Slot::clone(&cell.load());
        change(&mut slot);
        let is_empty = slot.entries.is_empty() && slot.notes.iter().all(Option::is_none);
        cell.store(Arc::new(slot));
        if is_empty {
            index.remove(&hash);
        }
    }
}

fn count_in(books: &mut Books, entry: &Arc<Entry>, place: Place, body: &Arc<Body>) {
    let resident = Resident::Body(Arc::clone(entry), place, Arc::clone(body));
    books.insert(body.id, resident, body.declared_length.unwrap_or(0) + RESIDENT_OVERHEAD_BYTES);
}
