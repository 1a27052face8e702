//! Stores a fetched response in the tiers that it has earned.

use std::sync::Arc;

use forestall_policy::NoCacheReason;
use forestall_policy::admission::{Admit, Tiers};
use forestall_policy::coding::Coding;

use crate::body::Body;
use crate::disk::Spool;
use crate::entry::{Content, Entry, Place, Standing};
use crate::{Cache, CachedResponse, Filler, Head, Key, NewHead};

/// What admission needs to know of a fetch.
#[derive(Clone, Copy, Debug)]
pub struct AdmissionHint {
    /// The route's policy.
    pub admit: Admit,
    /// A request joined the fetch, or it replaces a stored response.
    pub is_second: bool,
}

impl Cache {
    /// Stores a head in memory alone, and returns the writer of its body. Others can find it at once.
    pub fn store(
        self: &Arc<Self>,
        key: &Key,
        draft: NewHead,
        length: Option<u64>,
    ) -> Result<(CachedResponse, Filler), NoCacheReason> {
        self.store_whole(key, draft, length, None)
    }

    /// The same, if admission lets it, and on disk too once it has earned that.
    ///
    /// One that is too large for memory goes to the disk alone, and is found only when it has all
    /// arrived. Open it before the filler runs.
    pub fn admit(
        self: &Arc<Self>,
        key: &Key,
        draft: NewHead,
        length: Option<u64>,
        claim: AdmissionHint,
    ) -> Result<(CachedResponse, Filler), NoCacheReason> {
        let (hash, tiers) = self.judge(key, length.unwrap_or(0), claim);
        let best = if self.disk.is_some() { Tiers::Both } else { Tiers::Memory };
        self.counts.judged(tiers == Tiers::Both || tiers == best, length.unwrap_or(0));
        self.store_whole(key, draft, length, self.standing(hash, claim, tiers)?)
    }

    /// Records a request whose own response cannot be stored, and says whether there was another.
    pub fn was_requested_before(&self, key: &Key, bytes: u64) -> bool {
        let claim = AdmissionHint { admit: Admit::SecondHit, is_second: false };
        self.judge(key, bytes, claim).1 != Tiers::Neither
    }

    /// What the filters know a key by, and the tiers that it has earned.
    pub(crate) fn judge(&self, key: &Key, bytes: u64, claim: AdmissionHint) -> (u64, Tiers) {
        let hash = self.disk.as_ref().map_or(key.hash, |disk| disk.hash(key.as_bytes()));
        (hash, self.admission.miss(claim.admit, hash, bytes, claim.is_second))
    }

    pub(crate) fn standing(
        &self,
        hash: u64,
        claim: AdmissionHint,
        tiers: Tiers,
    ) -> Result<Option<Standing>, NoCacheReason> {
        if tiers == Tiers::Neither {
            return Err(NoCacheReason::FirstHit);
        }
        Ok(self.disk.as_ref().map(|disk| Standing::new(disk.clone(), hash, claim.admit, tiers)))
    }

    fn store_whole(
        self: &Arc<Self>,
        key: &Key,
        draft: NewHead,
        length: Option<u64>,
        standing: Option<Standing>,
    ) -> Result<(CachedResponse, Filler), NoCacheReason> {
        let is_large = length.is_some_and(|length| length > self.limits.object_bytes);
        if self.is_overcommitted() && !is_large {
            return Err(NoCacheReason::MemoryFull);
        }
        let place = Place::Copy(draft.recodable.unwrap_or(Coding::Identity));
        let head = Arc::new(Head::new(draft));
        let entry =
            Entry::new(key.clone(), Arc::clone(&head), Content::Whole(Default::default()), length);
        let entry = Arc::new(Entry { standing, ..entry });
        let body = Body::new(length, false, &self.memory.held);
        entry.set_body(place, Some(Arc::clone(&body)));
        let spool = if is_large {
            body.release();
            let spool = self.disk.as_ref().and_then(|disk| Spool::begin(disk, &entry));
            Some(spool.ok_or(NoCacheReason::TooLarge)?)
        } else {
            self.memory.insert(&entry);
            None
        };
        let filler = Filler::new(self, &entry, (place, body), true).spooling(spool);
        Ok((CachedResponse::in_memory(entry, head), filler))
    }
}
