//! Stores a fetched response in the tiers that admit it.

use std::sync::Arc;

use forestall_policy::NoCacheReason;
use forestall_policy::admission::{Admit, Tiers};
use forestall_policy::coding::Coding;

use crate::body::{Body, BodyKind};
use crate::disk::Spool;
use crate::entry::{BodySlot, Content, DiskState, Entry};
use crate::{Cache, CachedResponse, Filler, Head, Key, NewHead};

/// What admission needs to know of a fetch.
#[derive(Clone, Copy, Debug)]
pub struct AdmissionHint {
    /// The route's admission policy.
    pub policy: Admit,
    /// This counts as a second request: another joined the fetch, or it replaces a stored response.
    pub is_repeat_request: bool,
}

impl Cache {
    /// Stores a head in memory only, and returns the writer of its body. Lookups find it at once.
    pub fn insert_in_memory(
        self: &Arc<Self>,
        key: &Key,
        new_head: NewHead,
        length: Option<u64>,
    ) -> Result<(CachedResponse, Filler), NoCacheReason> {
        self.insert_whole(key, new_head, length, None)
    }

    /// Like [`Self::insert_in_memory`], but subject to admission, which may also have it written to
    /// disk.
    ///
    /// A body that is too large for memory goes to the disk only, and lookups find it once it has
    /// all arrived. Open the client's reader before starting the filler, or early chunks are freed.
    pub fn insert_if_admitted(
        self: &Arc<Self>,
        key: &Key,
        new_head: NewHead,
        length: Option<u64>,
        hint: AdmissionHint,
    ) -> Result<(CachedResponse, Filler), NoCacheReason> {
        let (hash, tiers) = self.record_miss_and_choose_tiers(key, length.unwrap_or(0), hint);

        let is_admitted_to_every_tier =
            tiers == Tiers::Both || (tiers == Tiers::Memory && self.disk.is_none());
        self.counters.count_admission(is_admitted_to_every_tier, length.unwrap_or(0));
        require_admission(tiers)?;
        self.insert_whole(key, new_head, length, self.new_disk_state(hash, hint, tiers))
    }

    /// Records a request whose own response cannot be stored, and says whether its key was
    /// requested before.
    pub fn record_request_and_check_seen(&self, key: &Key, bytes: u64) -> bool {
        let hint = AdmissionHint { policy: Admit::SecondHit, is_repeat_request: false };
        self.record_miss_and_choose_tiers(key, bytes, hint).1 != Tiers::Neither
    }

    /// Records a miss. Returns the key's hash in the admission filters, and the tiers that admit
    /// it.
    pub(crate) fn record_miss_and_choose_tiers(
        &self,
        key: &Key,
        bytes: u64,
        hint: AdmissionHint,
    ) -> (u64, Tiers) {
        let hash = self.disk.as_ref().map_or(key.hash, |disk| disk.hash(key.as_bytes()));
        (hash, self.admission.miss(hint.policy, hash, bytes, hint.is_repeat_request))
    }

    pub(crate) fn new_disk_state(
        &self,
        hash: u64,
        hint: AdmissionHint,
        tiers: Tiers,
    ) -> Option<DiskState> {
        self.disk.as_ref().map(|disk| DiskState::new(disk.clone(), hash, hint.policy, tiers))
    }

    fn insert_whole(
        self: &Arc<Self>,
        key: &Key,
        new_head: NewHead,
        length: Option<u64>,
        disk_state: Option<DiskState>,
    ) -> Result<(CachedResponse, Filler), NoCacheReason> {
        let is_large = length.is_some_and(|length| length > self.limits.object_bytes);
        if self.is_overcommitted() && !is_large {
            return Err(NoCacheReason::MemoryFull);
        }
        // A body that is never transcoded takes the `Identity` slot, whatever its encoding.
        let slot = BodySlot::Encoding(new_head.transcode_from.unwrap_or(Coding::Identity));
        let head = Arc::new(Head::new(new_head));
        let entry =
            Entry::new(key.clone(), Arc::clone(&head), Content::Whole(Default::default()), length);
        let entry = Arc::new(Entry { disk_state, ..entry });
        let body = Body::new(length, BodyKind::Original, &self.memory.allocated_body_bytes);
        entry.set_body(slot, Some(Arc::clone(&body)));
        let spool = if is_large {
            body.set_stream_only();
            let spool = self.disk.as_ref().and_then(|disk| Spool::begin(disk, &entry));
            Some(spool.ok_or(NoCacheReason::TooLarge)?)
        } else {
            self.memory.insert(&entry);
            None
        };
        let filler = Filler::new(self, &entry, slot, body, BodyKind::Original).spooling(spool);
        Ok((CachedResponse::in_memory(entry, head), filler))
    }
}

/// Fails if no tier admits the response.
pub(crate) fn require_admission(tiers: Tiers) -> Result<(), NoCacheReason> {
    if tiers == Tiers::Neither { Err(NoCacheReason::NotYetAdmitted) } else { Ok(()) }
}
