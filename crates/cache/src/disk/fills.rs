//! The thread that does the queue's jobs, and the chores of each second.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use bytes::Bytes;
use forestall_policy::layout::ADMISSION_SAVE_SHARE;
use tokio::sync::oneshot;

use super::object::{Object, PIECE_CHUNKS, Whole};
use super::queue::{BATCH_BYTES, Job, Stub, Work};
use super::record::{Record, Spot};
use super::segments::BLOCK_BYTES;
use super::shared::TICK;
use super::space::Rescue;
use super::spool_state::Spooled;
use super::state::State;
use super::tier::ADMISSION_FILE;
use super::writer::Writer;
use super::{Disk, Fault};
use crate::body::Body;
use crate::counts::Count;
use crate::entry::{Entry, Place, Standing};
use crate::{Head, Key};

/// A file in pieces has no more runs of them on disk, since each new piece rewrites the list.
const EXTENTS_MAX: usize = 16_384;

/// The admission filters are saved at a stop, and whenever that is a small share of the bytes that
/// they have judged since, or else after this long.
const SAVE_AFTER: Duration = Duration::from_secs(600);

/// When the admission filters were last saved, and how many bytes they had judged by then.
struct Saved(Instant, u64);

impl Disk {
    pub(super) fn write_until_closed(&self) {
        let (mut ticked, mut saved) = (Instant::now(), Saved(Instant::now(), 0));
        while let Some(mut jobs) = self.queue.take(TICK.saturating_sub(ticked.elapsed())) {
            // Until a removal is written a crash undoes it, so its key's jobs go first.
            let removals = jobs.iter().filter(|(job, _)| matches!(job.work, Work::Forget(_)));
            let urgent: HashSet<_> = removals.map(|(job, _)| job.hash).collect();
            jobs.sort_by_key(|(job, _)| !urgent.contains(&job.hash));
            let mut jobs = jobs.into_iter().peekable();
            while jobs.peek().is_some() {
                let mut bytes = 0;
                let mut is_in_batch = |(_, stub): &(Job, Stub)| {
                    bytes += stub.bytes;
                    bytes - stub.bytes < 4 * BATCH_BYTES
                };

                let (batch, stubs): (Vec<_>, Vec<_>) =
                    std::iter::from_fn(|| jobs.next_if(&mut is_in_batch)).unzip();
                let waiting = self.do_batch(batch);
                self.queue.done(stubs.into_iter());
                waiting.into_iter().for_each(|fetch| _ = fetch.send(()));
            }
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.with_writer(|writer| {
                    writer.tick(Rescue::Yes);
                    writer.save_admission(&mut saved, SAVE_AFTER);
                });
            }
        }
        self.with_writer(|writer| writer.save_admission(&mut saved, Duration::ZERO));
    }

    pub(super) fn with_writer(&self, work: impl FnOnce(&mut Writer<'_>)) {
        if let Some(tier) = self.sound_tier() {
            let mut writer = Writer::new(self, &tier);
            work(&mut writer);
            writer.commit();
        }
    }

    /// Returns the fetches that wait to hear of it.
    fn do_batch(&self, jobs: Vec<Job>) -> Vec<oneshot::Sender<()>> {
        let mut jobs = jobs.into_iter();
        let mut waiting = Vec::new();
        self.with_writer(|writer| {
            writer.fit_index(Rescue::Yes);
            for Job { hash, work } in jobs.by_ref() {
                // One that has begun may overdraw the budget, or what it has spent would be wasted.
                let is_begun = matches!(work, Work::Spool(..) | Work::Finish(..));
                match &work {
                    Work::Forget(variant) => writer.forget(hash, *variant),
                    _ if (is_begun || writer.may_fill()) && writer.fill(hash, &work).is_some() => {}
                    _ => self.drop_job(&work),
                }
                if let Work::Finish(_, fetch) = work {
                    waiting.push(fetch);
                }
            }
        });
        jobs.for_each(|job| self.drop_job(&job.work));
        waiting
    }

    fn drop_job(&self, work: &Work) {
        match work {
            Work::Fill(entry, _, body) => {
                if let Some(state) = &entry.standing {
                    self.drop_fill(state, body);
                }
            }
            Work::Spool(spooled, _) | Work::Finish(spooled, _) => spooled.give_up(),
            Work::Freshen(_) | Work::Forget(_) => {}
        }
    }
}

impl Writer<'_> {
    /// Sees to the cap, the budget and the filters' size, and lets fills try again.
    pub(super) fn tick(&mut self, rescue: Rescue) {
        if !State::is_in(&self.tier.dir) {
            return self.disk.condemn(self.tier, &Fault::State);
        }
        // No lookup may ever meet that damage, and the index would grow until writes stall.
        if self.tier.index.store.stats().background_damage > 0 {
            return self.disk.condemn(self.tier, &Fault::Stuck);
        }
        self.trim_lingering();
        self.disk.admission.fit(self.tier.segments.objects());
        self.count_index_writes();
        if let Some(budget) = &mut self.log.budget {
            budget.advance((self.disk.now.0)());
        }
        self.disk.queue.is_paused.store(false, SeqCst);
        self.fit_index(rescue);
        self.restore_reserve();
        self.note_oldest();
        self.may_fill();
    }

    fn may_fill(&mut self) -> bool {
        let is_spent = self.log.budget.is_some_and(|budget| budget.is_spent());
        !(self.disk.queue.is_paused.fetch_or(is_spent, SeqCst) || is_spent)
    }

    /// `None` if it had to be dropped.
    fn fill(&mut self, hash: u64, work: &Work) -> Option<()> {
        match work {
            Work::Fill(entry, place, body) => self.store(hash, entry, *place, body),
            Work::Freshen(entry) => {
                let Some((mut object, _)) = self.current(hash, entry) else { return Some(()) };
                self.finish(hash, entry, &mut object, None)
            }
            Work::Spool(spooled, chunks) => self.spool(spooled, chunks),
            Work::Finish(spooled, _) => {
                self.flush()?;
                let mut object = spooled.object.lock().take()?;
                self.finish(hash, &spooled.entry, &mut object, None)
            }
            Work::Forget(_) => Some(()),
        }?;
        // So that the budget is known before the next.
        if self.log.budget.is_some() { self.flush() } else { Some(()) }
    }

    fn store(&mut self, hash: u64, entry: &Entry, place: Place, body: &Body) -> Option<()> {
        let (chunks, length) = (body.complete.get()?, *entry.length.get()?);
        let (id, current) = (self.disk.next_object(), self.current(hash, entry));
        match place {
            Place::Copy(coding) => {
                if let Some((object, spot)) = current {
                    return entry
                        .standing
                        .as_ref()
                        .map(|standing| standing.set_stored(object, spot));
                }
                let (bytes, recoded) = (body.length()?, body.recoded);
                let incompressible = entry.incompressible.load(SeqCst);
                let whole = Some(Whole { coding, bytes, recoded, incompressible });
                let mut object = Object { id, length, whole, extents: Vec::new() };
                if object.is_small() {
                    let data = chunks.first().map_or(&[][..], |chunk| chunk);
                    return self.finish(hash, entry, &mut object, Some(data));
                }
                self.write_chunks(&entry.key, &mut object, 0, chunks)?;
                self.flush()?;
                self.finish(hash, entry, &mut object, None)
            }
            Place::Piece(index) => {
                let new = || Object { id, length, whole: None, extents: Vec::new() };
                let mut object = current.map_or_else(new, |(object, _)| object);
                object.extents.retain(|extent| self.tier.segments.holding(extent.spot).is_some());
                (object.extents.len() < EXTENTS_MAX).then_some(())?;
                let first = u32::try_from(index).ok()?.checked_mul(PIECE_CHUNKS)?;
                self.write_chunks(&entry.key, &mut object, first, chunks)?;
                self.finish(hash, entry, &mut object, None)
            }
        }
    }

    fn spool(&mut self, spooled: &Spooled, chunks: &[Bytes]) -> Option<()> {
        // Taken out, so that a worker who gives it up never waits for this write.
        let mut object = spooled.object.lock().take()?;
        let first = object.extents.last().map_or(0, |last| last.chunks().end);
        self.write_chunks(&spooled.entry.key, &mut object, first, chunks)?;
        object.length += chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        object.whole.iter_mut().for_each(|whole| whole.bytes = object.length);
        spooled.resume(object);
        Some(())
    }

    /// Writes those of `chunks` that the object lacks.
    fn write_chunks(
        &mut self,
        key: &Key,
        object: &mut Object,
        first: u32,
        chunks: &[Bytes],
    ) -> Option<()> {
        for (at, data) in chunks.iter().enumerate() {
            let chunk = first.checked_add(at as u32).filter(|&chunk| chunk < u32::MAX)?;
            if object.covering(&(chunk..chunk + 1)).is_empty() {
                let record =
                    Record { object: object.id, chunk, key: key.as_bytes(), head: &[], data };
                object.add(chunk, self.write(&record)?);
            }
        }
        Some(())
    }

    /// Writes an entry's head, which makes its object one that can be found.
    fn finish(
        &mut self,
        hash: u64,
        entry: &Entry,
        object: &mut Object,
        data: Option<&[u8]>,
    ) -> Option<()> {
        let head: Arc<Head> = entry.head.load_full();
        if self.disk.ledger.covers(&entry.key, &head) {
            return Some(());
        }
        self.tier.is_whole(object).then_some(())?;
        let spot = self.append_head((hash, &entry.key, &head), object, data, Self::write)?;
        self.disk.counts.add(Count::DiskWrites, 1);
        entry.standing.as_ref().map(|standing| standing.set_stored(object.clone(), spot))
    }

    /// The entry's object as it is listed now, and where its head lies.
    fn current(&mut self, hash: u64, entry: &Entry) -> Option<(Object, Spot)> {
        let id = entry.standing.as_ref().and_then(Standing::object_id)?;
        let stored = self.find(hash, &entry.key, id)?;
        self.tier.is_whole(&stored.object).then_some((stored.object, stored.spot))
    }

    /// In place, since two copies would need room. One that is torn costs only first hits.
    fn save_admission(&mut self, saved: &mut Saved, after: Duration) {
        let judged = self.disk.counts.get(Count::JudgedBytes);
        let is_due = saved.0.elapsed() >= after
            || judged - saved.1 >= ADMISSION_SAVE_SHARE * self.disk.admission.size_bytes();
        if judged == saved.1 || !is_due {
            return;
        }
        *saved = Saved(Instant::now(), judged);
        let bytes = self.disk.admission.to_bytes();
        let room = (bytes.len() as u64).next_multiple_of(BLOCK_BYTES);
        self.log.admission_bytes = self.log.admission_bytes.max(room);
        if self.make_room(0, Rescue::Yes)
            && fs::write(self.tier.dir.join(ADMISSION_FILE), &bytes).is_ok()
        {
            self.log.admission_bytes = room;
            self.count_written(bytes.len() as u64);
        }
    }
}
