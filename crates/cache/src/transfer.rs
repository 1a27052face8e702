//! Copies the responses in memory to the process that takes over. `spec/takeover.md` has the
//! format.
//!
//! An export has passes, and each takes what has been stored since the last. The receiver must be
//! sent every purge from before the first one begins.

use std::cmp::Reverse;
use std::mem::take;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use forestall_policy::admission::{Admit, Tiers};
use serde::{Deserialize, Serialize, Serializer};

use crate::body::{Body, BodyKind};
use crate::content::{BodySlot, Content};
use crate::disk::{CODINGS, decode_lone_head, encode_lone_head};
use crate::entry::{Entry, QUEUED};
use crate::id::next_id;
use crate::purge_state::PurgeState;
use crate::{AdmissionHint, Cache, Key, Sequence, piece_range};

/// A batch ends with the object that takes it past this size.
const BATCH_BYTES: usize = 256 << 10;

/// A policy is sent as its index here.
const POLICIES: [Admit; 3] = [Admit::Probation, Admit::SecondHit, Admit::Always];

/// Yields the batches of a pass, for [`Cache::import`]. It may block, so keep it off the workers.
#[derive(Debug)]
pub struct Export {
    cache: Arc<Cache>,
    is_wanted: fn(&[u8]) -> bool,
    /// Entries with lower ids were there when the export began.
    began_id: u64,
    /// Entries with lower ids were there for the last pass.
    first_id: u64,
    /// Those of them whose bodies had not arrived yet.
    incomplete: Vec<Weak<Entry>>,
    /// What is left of this pass, the newest first.
    chosen: Vec<Weak<Entry>>,
}

/// A batch could not be read.
#[derive(Debug, thiserror::Error)]
#[error("the cached objects are not in the format that was asked for")]
pub struct InvalidObjects;

/// The order and types of the fields, here and below, are the format.
#[derive(Serialize, Deserialize)]
struct Object<'a> {
    key: &'a [u8],
    head: &'a [u8],
    is_popular: bool,
    is_first_request: bool,
    incompressible: bool,
    was_decoded: bool,
    admission: Option<ObjectAdmission>,
    #[serde(borrow)]
    bodies: Vec<ObjectBody<'a>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct ObjectAdmission {
    policy: u8,
    is_admitted: bool,
    /// The key's hash in the sender's disk tier. It shows whether the receiver has the same one.
    hash: u64,
    /// The object's id there, and the oldest segment that it needs.
    on_disk: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
struct ObjectBody<'a> {
    slot: ObjectSlot,
    #[serde(borrow)]
    chunks: Vec<Chunk<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Chunk<'a>(#[serde(serialize_with = "serialize_in_one_copy")] &'a [u8]);

#[derive(Clone, Copy, Serialize, Deserialize)]
enum ObjectSlot {
    Whole { coding: u8, is_transcoded: bool },
    Piece(u64),
}

/// An entry that could be exported.
struct Candidate {
    entry: Weak<Entry>,
    id: u64,
    is_popular: bool,
    bytes: u64,
}

impl Cache {
    /// The responses in memory whose keys are wanted. Call [`Export::begin_pass`] next.
    pub fn export(self: &Arc<Self>, is_wanted: fn(&[u8]) -> bool) -> Export {
        Export {
            cache: Arc::clone(self),
            is_wanted,
            incomplete: Vec::new(),
            began_id: next_id(),
            first_id: 0,
            chosen: Vec::new(),
        }
    }

    /// Stores a batch from another process's [`Export`]. The sender had applied our purges up to
    /// `checked` when its pass began.
    pub fn import(&self, mut batch: &[u8], checked: Sequence) -> Result<(), InvalidObjects> {
        while !batch.is_empty() {
            let (object, rest) = postcard::take_from_bytes(batch).map_err(|_| InvalidObjects)?;
            self.insert_object(&object, checked).ok_or(InvalidObjects)?;
            batch = rest;
        }
        Ok(())
    }

    /// `None` if the object contradicts itself.
    fn insert_object(&self, object: &Object<'_>, checked: Sequence) -> Option<()> {
        let (mut head, length) = decode_lone_head(object.head)?;
        head.purge_state = PurgeState::resumed(checked.0, head.purge_state.soft_purged());
        let bodies = object.bodies.iter().map(|body| body.build(length));
        let bodies: Vec<_> = bodies.collect::<Option<_>>()?;
        let content = match bodies.first()? {
            (BodySlot::Encoding(coding), body) => Content::whole(*coding, Arc::clone(body)),
            (BodySlot::Piece(_), _) => Content::Pieces(Box::default()),
        };
        let is_in_pieces = content.pieces().is_some();
        if bodies.iter().any(|(slot, _)| matches!(slot, BodySlot::Piece(_)) != is_in_pieces) {
            return None;
        }
        if bodies.iter().any(|(_, body)| body.written() > self.limits.object_bytes) {
            return Some(());
        }

        let key = Key::new(object.key.to_vec());
        let mut entry = Entry::new(key, Arc::new(head), content, Some(length));
        *entry.is_first_request.get_mut() = object.is_first_request;
        *entry.incompressible.get_mut() = object.incompressible;
        *entry.was_decoded.get_mut() = object.was_decoded;
        self.import_admission(&mut entry, object.admission)?;
        if object.is_popular {
            entry.hits.record();
            bodies.iter().for_each(|(_, body)| body.hits.record());
        }
        let entry = Arc::new(entry);
        self.memory.insert(&entry);
        for (slot, body) in bodies.iter().skip(usize::from(!is_in_pieces)) {
            self.memory.add_body(&entry, *slot, body);
        }
        match &self.disk {
            Some(disk) if entry.object_id().is_none() => {
                self.supersede(&entry);
                disk.write_if_admitted(&entry);
            }
            _ => self.memory.supersede(&entry),
        }
        Some(())
    }

    fn import_admission(&self, entry: &mut Entry, sent: Option<ObjectAdmission>) -> Option<()> {
        let Some(disk) = &self.disk else { return Some(()) };
        let hash = disk.hash(entry.key.as_bytes());
        let policy = *POLICIES.get(sent.map_or(0, |sent| usize::from(sent.policy)))?;
        let is_admitted = sent.is_some_and(|sent| sent.is_admitted);
        let tiers = if is_admitted { Tiers::Both } else { Tiers::Memory };
        let hint = AdmissionHint { policy, is_repeat_request: false };
        entry.disk_state = self.new_disk_state(hash, hint, tiers);
        if let Some(sent) = sent
            && sent.hash == hash
            && let Some((object_id, oldest_segment)) = sent.on_disk
        {
            entry.set_stored_elsewhere(object_id, oldest_segment);
        }
        Some(())
    }
}

impl Iterator for Export {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES
            && let Some(entry) = self.chosen.pop()
        {
            if let Some(entry) = entry.upgrade() {
                self.encode(&entry, &mut batch);
            }
        }
        if batch.is_empty() { None } else { Some(batch) }
    }
}

impl Export {
    /// Chooses among the responses that no pass has sent: the most popular, if not all fit
    /// `bytes_max`.
    pub fn begin_pass(&mut self, mut bytes_max: u64) {
        let first_id = std::mem::replace(&mut self.first_id, next_id());
        let incomplete = take(&mut self.incomplete);
        let incomplete = incomplete.iter().filter_map(Weak::upgrade);
        let mut candidates: Vec<_> = incomplete.map(|entry| Candidate::new(&entry)).collect();
        self.cache.memory.for_each_key(|entries| {
            // As in a lookup, a purged response hides the older ones.
            for entry in entries.iter().take_while(|entry| !self.is_purged(entry)) {
                if (first_id..self.first_id).contains(&entry.id)
                    && (self.is_wanted)(entry.key.as_bytes())
                {
                    candidates.push(Candidate::new(entry));
                }
            }
        });
        candidates.sort_unstable_by_key(|it| Reverse((it.is_popular, it.id)));
        candidates.retain(|candidate| {
            let fits = candidate.bytes <= bytes_max;
            if fits {
                bytes_max -= candidate.bytes;
            }
            fits
        });
        candidates.sort_unstable_by_key(|candidate| Reverse(candidate.id));
        self.chosen = candidates.into_iter().map(|candidate| candidate.entry).collect();
    }

    fn is_purged(&self, entry: &Entry) -> bool {
        self.cache.purge_log.has_purged(&entry.key, &entry.head.load())
    }

    /// Adds nothing unless memory still has the entry, and a complete body of it.
    fn encode(&mut self, entry: &Arc<Entry>, batch: &mut Vec<u8>) {
        let head = entry.head.load_full();
        let bodies = complete_bodies(entry);
        if self.cache.purge_log.has_purged(&entry.key, &head) || !self.cache.memory.has(entry) {
            return;
        }
        let Some(length) = entry.length().filter(|_| !bodies.is_empty()) else {
            return self.incomplete.push(Arc::downgrade(entry));
        };
        let admission = entry.disk_state.as_ref().map(|state| {
            let segment = state.oldest_segment.load(SeqCst);
            // The receiver applies the takeover's purges to all that the disk has, however new.
            let is_usable = segment != QUEUED && (entry.id < self.began_id || state.is_from_disk);
            ObjectAdmission {
                policy: index_in(&POLICIES, &state.admit),
                is_admitted: state.is_admitted.load(SeqCst),
                hash: state.hash,
                on_disk: entry.object_id().filter(|_| is_usable).map(|id| (id, segment)),
            }
        });
        let object = Object {
            key: entry.key.as_bytes(),
            head: &encode_lone_head(&head, length),
            is_popular: is_popular(entry),
            is_first_request: entry.is_first_request.load(Relaxed),
            incompressible: entry.incompressible.load(Relaxed),
            was_decoded: entry.was_decoded.load(Relaxed),
            admission,
            bodies: bodies.iter().map(|(slot, chunks)| ObjectBody::new(*slot, chunks)).collect(),
        };
        *batch = postcard::to_extend(&object, take(batch)).expect("a vector has room");
    }
}

impl Candidate {
    fn new(entry: &Arc<Entry>) -> Candidate {
        let body_bytes: u64 = entry.bodies().iter().map(|body| body.memory_tier_bytes()).sum();
        Candidate {
            entry: Arc::downgrade(entry),
            id: entry.id,
            is_popular: is_popular(entry),
            bytes: entry.bytes() + body_bytes,
        }
    }
}

impl<'a> ObjectBody<'a> {
    fn new(slot: ObjectSlot, chunks: &'a [Bytes]) -> ObjectBody<'a> {
        ObjectBody { slot, chunks: chunks.iter().map(|chunk| Chunk(chunk)).collect() }
    }

    /// `length` is that of the origin's body.
    fn build(&self, length: u64) -> Option<(BodySlot, Arc<Body>)> {
        let bytes = self.chunks.iter().map(|chunk| chunk.0.len() as u64).sum();
        let (slot, kind, has_right_length) = match self.slot {
            ObjectSlot::Whole { coding, is_transcoded } => {
                let slot = BodySlot::Encoding(*CODINGS.get(usize::from(coding))?);
                let kind = if is_transcoded { BodyKind::Transcoded } else { BodyKind::Restored };
                (slot, kind, is_transcoded || bytes == length)
            }
            ObjectSlot::Piece(index) => {
                let range = piece_range(u32::try_from(index).ok()?.into(), length);
                (BodySlot::Piece(index), BodyKind::Piece, range.start + bytes == range.end)
            }
        };
        if !has_right_length {
            return None;
        }
        let body = Body::new(Some(bytes), kind);
        self.chunks.iter().for_each(|chunk| body.append_slice(chunk.0));
        body.end(Ok(()));
        Some((slot, body))
    }
}

fn is_popular(entry: &Entry) -> bool {
    entry.hits.any() || !entry.is_first_request.load(Relaxed)
}

fn complete_bodies(entry: &Entry) -> Vec<(ObjectSlot, Vec<Bytes>)> {
    let Some(pieces) = entry.content.pieces() else {
        let whole = |(coding, body): (_, Arc<Body>)| {
            let coding = index_in(&CODINGS, &coding);
            Some((
                ObjectSlot::Whole { coding, is_transcoded: body.is_transcoded() },
                body.chunks()?,
            ))
        };
        return entry.content.copies().filter_map(whole).collect();
    };
    // The receiver finds these on disk. A copy in its memory would hide the pieces that it lacks.
    if entry.object_id().is_some() {
        return Vec::new();
    }
    let piece = |(&index, body): (_, &Arc<Body>)| Some((ObjectSlot::Piece(index), body.chunks()?));
    pieces.in_memory.lock().iter().filter_map(piece).collect()
}

fn index_in<T: PartialEq>(all: &[T], wanted: &T) -> u8 {
    all.iter().take_while(|&other| other != wanted).count() as u8
}

fn serialize_in_one_copy<S: Serializer>(bytes: &[u8], output: S) -> Result<S::Ok, S::Error> {
    output.serialize_bytes(bytes)
}
