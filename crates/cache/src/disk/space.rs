//! Keeps everything in the folder under the cap, and within what the file system has left.
//!
//! Room is made before it is used. The index, which also grows by itself as it compacts, has a cap
//! of its own inside ours, and that whole allowance counts as used.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use forestall_store::Error;

use super::record::{Record, Spot};
use super::segments::{BLOCK_BYTES, Segment};
use super::tier::{Tier, release_reserve};
use super::writer::Writer;
use crate::counts::Count;

/// For the folders themselves, the small files, and what they are rounded up to.
const OVERHEAD_BYTES: u64 = 64 << 10;
/// Left free after an eviction, since what is written again may have a longer head.
const SLACK_BYTES: u64 = 8 * BLOCK_BYTES;
/// If so many segments in a row made no room, as all in them had earned a stay, nothing more stays.
const RESCUES_MAX: usize = 16;
/// Each start begins a segment, and each segment takes a file descriptor.
const SHORT_SEGMENTS_MAX: u64 = 1024;

/// Whether what has earned it is written again as its segment is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rescue {
    Yes,
    No,
}

impl Writer<'_> {
    /// Appends a record, and first evicts what it must.
    pub(super) fn write(&mut self, record: &Record<'_>) -> Option<Spot> {
        let bytes = record.bytes() as u64;
        if self.log.room < bytes + SLACK_BYTES && !self.make_room(bytes, Rescue::Yes) {
            return self.fail("the file system has no room for the cache");
        }
        self.append(record)
    }

    /// Evicts until `bytes` more would fit, and says whether they do.
    pub(super) fn make_room(&mut self, bytes: u64, rescue: Rescue) -> bool {
        let (plan, wanted) = (&self.disk.plan, i128::from(bytes + SLACK_BYTES));
        let segments_max = plan.bytes_max / plan.segment_bytes + SHORT_SEGMENTS_MAX;
        // Some file systems give space back a while after a file has gone.
        let mut expected = i128::MIN;
        for evicted in 0.. {
            self.flush();
            let (under_cap, on_device) = self.measure();
            let on_device = on_device.max(expected);
            let room = under_cap.min(on_device);
            // A step at a time, since others write to the file system too.
            self.log.room = room.clamp(0, wanted + i128::from(plan.segment_bytes)) as u64;
            let is_crowded = self.tier.segments.all().len() as u64 > segments_max;
            if room >= wanted && !is_crowded {
                return true;
            }
            let is_futile = on_device + i128::from(self.tier.segments.bytes()) < wanted;
            let Some(victim) = self.tier.segments.oldest() else { break };
            if is_futile && under_cap >= wanted {
                break;
            }
            // Written again, it would need room on the device that its old copy still has.
            let is_rescued = rescue == Rescue::Yes
                && on_device > i128::from(victim.bytes())
                && evicted < RESCUES_MAX;
            expected = if is_rescued { i128::MIN } else { on_device + i128::from(victim.bytes()) };
            let room = (room + i128::from(victim.bytes())).max(0) as u64;
            if !self.evict(victim, is_rescued.then_some(room)) {
                break;
            }
        }
        false
    }

    /// Gives the index room to double, and says whether it has more than it had.
    pub(super) fn fit_index(&mut self, rescue: Rescue) -> bool {
        let (plan, store, had) =
            (&self.disk.plan, &self.tier.index.store, self.log.index_bytes_max);
        let needed = (plan.index_spare_bytes + 2 * store.disk_bytes()).min(plan.index_bytes_max);
        if (needed..needed * 3 / 2).contains(&had) {
            return false;
        }
        self.log.index_bytes_max = (needed + needed / 8).min(plan.index_bytes_max);
        self.make_room(0, rescue);
        store.set_disk_bytes_max(self.log.index_bytes_max);
        self.log.index_bytes_max > had
    }

    /// Tries a write to the index again, after `error`, for as long as room can be found for it.
    /// The last try comes when there was nothing more to give up, since compaction alone may do.
    pub(super) fn insist(
        &mut self,
        mut error: Error,
        write: impl Fn(&Tier) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut may_have_more = true;
        while error.is_full() && may_have_more {
            may_have_more = self.relieve(&error);
            match write(self.tier) {
                Ok(()) => return Ok(()),
                Err(next) => error = next,
            }
        }
        Err(error)
    }

    /// Takes the reserve back, once the file system has room for it and more.
    pub(super) fn restore_reserve(&mut self) {
        let bytes = self.disk.plan.reserve_bytes;
        if !self.log.has_reserve && self.make_room(0, Rescue::No) {
            self.log.has_reserve = self.tier.set_reserve_aside(bytes).is_ok();
        }
    }

    /// Makes room for the index, and says whether anything was given up for it. Nothing is written
    /// again here, since the caller may hold removals that the index lacks.
    fn relieve(&mut self, error: &Error) -> bool {
        let is_our_cap = matches!(error, Error::Full { .. });
        if is_our_cap && self.fit_index(Rescue::No) {
            return true;
        }
        if !is_our_cap && std::mem::take(&mut self.log.has_reserve) {
            release_reserve(&self.tier.dir);
            self.log.room = 0;
            return true;
        }
        let all = self.tier.segments.all();
        let oldest: Vec<_> = all.values().take(all.len().div_ceil(4)).cloned().collect();
        drop(all);
        let has_evicted = !oldest.is_empty() && oldest.into_iter().all(|s| self.evict(s, None));
        if is_our_cap {
            self.tier.advance_horizon(Some((self.log.progress.last_segment + 1, self.sequence)));
            // If this fails, so will the write, and more is evicted.
            let _ = self.tier.index.store.compact();
        }
        self.trim_lingering();
        has_evicted
    }

    /// Removes a segment. Given `room`, it first writes again what has earned that.
    fn evict(&mut self, victim: Arc<Segment>, room: Option<u64>) -> bool {
        self.log.open.take_if(|open| open.id == victim.id);
        if let Err(error) = self.tier.segments.unlink(victim.id) {
            return self.fail::<()>(error).is_some();
        }
        if let Some(room) = room {
            self.log.room = room;
            self.rescue(&victim);
            // Before the old copies go, so that there is no moment at which neither is found.
            self.commit();
        }
        self.tier.segments.forget(victim.id);
        self.note_oldest();
        self.disk.counts.add(Count::DiskEvictedSegments, 1);
        self.log.lingering.push(victim);
        true
    }

    pub(super) fn note_oldest(&self) {
        let oldest = self.tier.segments.oldest_id();
        self.disk.oldest.store(oldest.unwrap_or(self.log.progress.last_segment + 1), SeqCst);
    }

    /// The room under the cap, and on the file system. Either may be below zero.
    fn measure(&mut self) -> (i128, i128) {
        let (plan, lingering) = (&self.disk.plan, self.trim_lingering());
        let fixed = OVERHEAD_BYTES + plan.reserve_bytes + self.log.admission_bytes;
        let used = fixed + self.log.index_bytes_max + self.tier.segments.bytes();
        let free = self.disk.folder.free_bytes().unwrap_or(u64::MAX);
        let owed = if self.log.has_reserve { 0 } else { plan.reserve_bytes };
        let on_device = i128::from(free) + i128::from(lingering);
        (
            i128::from(plan.bytes_max) - i128::from(used),
            on_device - i128::from(owed + plan.index_spare_bytes / 2),
        )
    }

    /// What evicted segments still take on the device. Past a quarter of the cap, the slow clients
    /// who hold them lose their responses.
    pub(super) fn trim_lingering(&mut self) -> u64 {
        self.log.lingering.retain(|segment| Arc::strong_count(segment) > 1);
        let mut bytes = 0;
        for segment in self.log.lingering.iter().rev() {
            if bytes <= self.disk.plan.bytes_max / 4 {
                bytes += segment.bytes();
            } else if segment.length.swap(0, SeqCst) > 0 {
                let _ = segment.file.set_len(0);
            }
        }
        bytes
    }
}
