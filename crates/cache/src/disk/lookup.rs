//! Finds a response on disk, and copies it to memory if it has earned that.
//!
//! A miss nearly always ends at the index's Bloom filters. A small body is read and checked before
//! anything is sent, so damage to it is only a miss.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forestall_http1::Headers;
use forestall_http1::name::RANGE;
use forestall_policy::admission::Admit;
use forestall_policy::coding::{AcceptEncoding, Coding};
use forestall_policy::generation::Generations;

use super::chunks::Chunks;
use super::fault::Patience;
use super::index::Digest;
use super::object::{Stored, chunks_of};
use super::tier::Tier;
use super::{Disk, Fault};
use crate::body::Body;
use crate::counts::Count;
use crate::entry::{Content, Entry, Place, Standing};
use crate::{Cache, CachedResponse, Filler, Key, Reader};

/// A lookup that takes longer than this is a miss.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// What a request seeks on disk.
#[derive(Clone, Copy, Debug)]
pub struct DiskLookup<'a> {
    /// The resource.
    pub key: &'a Key,
    /// The request's fields, which choose the variant.
    pub request: &'a Headers,
    /// What its [`NewHead`](crate::Draft) may have had.
    pub generations: Generations,
    /// The route's policy.
    pub admit: Admit,
}

/// The answer is not in the page cache. Ask [`Cache::read_disk`].
#[derive(Clone, Copy, Debug)]
pub struct WouldBlock;

/// A response that the disk has.
struct Hit {
    hash: u64,
    /// What [`super::queue::Queue::version`] said before it was looked for.
    version: u32,
    stored: Stored,
    /// For a whole body that is not small.
    chunks: Option<Chunks>,
}

impl Cache {
    /// Looks on disk, after [`Self::lookup`] has missed, if that takes no waiting.
    pub fn try_disk(
        self: &Arc<Self>,
        seek: DiskLookup<'_>,
    ) -> Result<Option<CachedResponse>, WouldBlock> {
        let Some(disk) = &self.disk else { return Ok(None) };
        Ok(disk.find(seek, Patience::GiveUp)?.map(|hit| self.take(disk, hit, seek)))
    }

    /// The same, on a thread that may wait.
    pub async fn read_disk(self: &Arc<Self>, seek: DiskLookup<'_>) -> Option<CachedResponse> {
        let disk = self.disk.as_ref()?;
        Some(self.take(disk, disk.find_elsewhere(seek).await?, seek))
    }

    /// What is on disk, for an explanation. It counts as no hit, and is not copied to memory.
    pub async fn peek_disk(&self, seek: DiskLookup<'_>) -> Option<CachedResponse> {
        let disk = self.disk.as_ref()?;
        Some(self.found(disk, disk.find_elsewhere(seek).await?, seek, false).0)
    }

    fn take(self: &Arc<Self>, disk: &Arc<Disk>, hit: Hit, seek: DiskLookup<'_>) -> CachedResponse {
        let (hash, version) = (hit.hash, hit.version);
        disk.admission.hit(hash);
        let is_wanted = hit.stored.object.whole.is_none_or(|whole| {
            // Only in memory is another coding made once for all.
            let needs_recoding = hit.stored.head.recodable.is_some()
                && !whole.incompressible
                && AcceptEncoding::read(seek.request).best(Coding::ALL) != whole.coding;
            whole.bytes <= self.limits.object_bytes
                && (hit.chunks.is_none() || !seek.request.contains(RANGE))
                && (needs_recoding
                    || disk.admission.copies_to_memory(hash, whole.bytes, self.memory.is_full()))
        });
        let is_copied = is_wanted && !self.is_overcommitted();
        let (found, copying) = self.found(disk, hit, seek, is_copied);
        if is_copied && self.memory.adopt(&found.entry) && disk.queue.version(hash) != Some(version)
        {
            // It was replaced while we read it. This request began before that, but no other may.
            self.memory.remove(found.entry.id);
        }
        if let Some((place, body, source)) = copying {
            let filler = Filler::new(self, &found.entry, (place, body), false);
            tokio::spawn(filler.fill_from(source));
        }
        found
    }

    /// With `is_copied`, a large body is one in memory, which the caller fills from the reader.
    fn found(
        &self,
        disk: &Arc<Disk>,
        Hit { hash, stored, chunks, .. }: Hit,
        seek: DiskLookup<'_>,
        is_copied: bool,
    ) -> (CachedResponse, Option<(Place, Arc<Body>, Reader)>) {
        let Stored { head, object, spot, data } = stored;
        let (whole, length, held) = (object.whole, object.length, &self.memory.held);
        let head = Arc::new(head);
        let content = match whole {
            Some(_) => Content::Whole(Default::default()),
            None => Content::Pieces(Default::default()),
        };
        let mut entry = Entry::new(seek.key.clone(), Arc::clone(&head), content, Some(length));
        entry.standing = Some(Standing::from_disk(disk.clone(), hash, seek.admit, object, spot));
        let mut copying = None;
        if let Some(whole) = whole {
            *entry.incompressible.get_mut() = whole.incompressible;
            let (place, recoded) = (Place::Copy(whole.coding), whole.recoded);
            let body = match chunks
                .map(|chunks| Body::on_disk(Arc::new(chunks), whole.bytes, recoded, held))
            {
                Some(on_disk) if is_copied => {
                    let body = Body::new(Some(whole.bytes), recoded, held);
                    copying = Reader::new(on_disk).map(|source| (place, Arc::clone(&body), source));
                    body
                }
                Some(on_disk) => on_disk,
                None => {
                    let data = data.unwrap_or_default();
                    // A copy, or it would keep the rest of its record alive, uncounted.
                    let data = if is_copied { Bytes::copy_from_slice(&data) } else { data };
                    Body::of(data, recoded, held)
                }
            };
            entry.set_body(place, Some(body));
        }
        (CachedResponse { entry: Arc::new(entry), head, tier: crate::Tier::Disk }, copying)
    }
}

impl Disk {
    async fn find_elsewhere(self: &Arc<Self>, seek: DiskLookup<'_>) -> Option<Hit> {
        let (disk, key, request) = (Arc::clone(self), seek.key.clone(), seek.request.clone());
        let DiskLookup { generations, admit, .. } = seek;
        // Behind a disk that has stalled, the origin is the quicker way.
        let place = Arc::clone(&self.readers).try_acquire_owned().ok()?;
        let find = move || {
            let _place = place;
            disk.find(
                DiskLookup { key: &key, request: &request, generations, admit },
                Patience::Wait,
            )
        };
        let found = tokio::time::timeout(READ_TIMEOUT, self.blocking.spawn_blocking(find));
        found.await.ok()?.ok()?.ok()?
    }

    fn find(
        self: &Arc<Self>,
        seek: DiskLookup<'_>,
        patience: Patience,
    ) -> Result<Option<Hit>, WouldBlock> {
        let (tier, hash) = (self.tier.load(), self.hash(seek.key.as_bytes()));
        let tier = tier.as_ref().filter(|tier| tier.condemned.get().is_none());
        let (Some(tier), Some(version)) = (tier, self.queue.version(hash)) else { return Ok(None) };
        let oldest = tier.segments.oldest_id();
        let mut chosen = self.choose(tier, hash, seek, patience);
        if matches!(chosen, Ok(None)) && tier.segments.oldest_id() != oldest {
            // It may have been written again, elsewhere, after its listing was read.
            chosen = self.choose(tier, hash, seek, patience);
        }
        match chosen {
            Ok(found) => Ok(found.map(|(stored, chunks)| Hit { hash, version, stored, chunks })),
            Err(Fault::WouldBlock) => Err(WouldBlock),
            Err(Fault::Damaged) => Ok(None),
            Err(fault) => {
                self.condemn(tier, &fault);
                Ok(None)
            }
        }
    }

    /// The newest variant that suits the request. Two heads are read at most.
    fn choose(
        self: &Arc<Self>,
        tier: &Tier,
        hash: u64,
        seek: DiskLookup<'_>,
        patience: Patience,
    ) -> Result<Option<(Stored, Option<Chunks>)>, Fault> {
        let mut wanted = None;
        for listing in tier.index.listings(hash, patience)? {
            if wanted.is_some_and(|wanted| wanted != listing.variant) {
                continue;
            }
            let stored = tier.head(listing.spot, seek.key, patience).inspect_err(|fault| {
                if matches!(fault, Fault::Damaged) {
                    self.heal(seek.key, listing.variant, None);
                }
            });
            let Some(mut stored) = stored? else { continue };
            self.counts.add(Count::DiskReads, 1);
            if stored.head.variant.mismatch(seek.request).is_some() {
                wanted = Some(Digest::of(&stored.head.variant.sibling(seek.request)));
                continue;
            }
            let is_gone = !seek.generations.accept(stored.head.generation, &stored.head.freshness)
                || self.is_purged(tier, seek.key, &stored.head, patience)?
                // Asked last, since its purges are forgotten once it is evicted.
                || tier.segments.holding(stored.spot).is_none();
            if is_gone {
                return Ok(None);
            }
            let Some(whole) = stored.object.whole.filter(|_| stored.data.is_none()) else {
                return Ok(Some((stored, None)));
            };
            let (object, all) = (&stored.object, 0..chunks_of(whole.bytes));
            let chunks = Chunks::pin(self, tier, (seek.key, listing.variant), object, all);
            let Some(chunks) = chunks else { return Ok(None) };
            if !object.is_small() {
                return Ok(Some((stored, Some(chunks))));
            }
            stored.data = Some(chunks.read(0, patience)?);
            return Ok(Some((stored, None)));
        }
        Ok(None)
    }
}
