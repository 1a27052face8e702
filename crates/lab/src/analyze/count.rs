//! The first round: sums the requests by URL.

use std::sync::atomic::{AtomicU64, Ordering};

use forestall_filter::{KeyHash, SplitBlockFilter};

use super::groups::{Groups, PARTS, Room};
use super::url::{Url, UrlSum};
use super::{Analysis, Error, Limits, parameters, survey};
use crate::logs::{Logs, Method, Request};

/// Small enough to stay near the core. Past its keys a filter says "maybe" more often, which
/// only costs time.
const FILTER_KEYS: u64 = 1 << 17;
const FILTER_BITS_PER_KEY: f64 = 8.0;
const NOTES_AT_ONCE: usize = 128;

/// An analysis, and what it took.
#[derive(Debug)]
pub struct Counted {
    /// What was found.
    pub analysis: Analysis,
    /// What did not fit in memory.
    pub spilled_bytes: u64,
}

/// The paths that had a 404, and those that had a query. The second round skips the others.
pub(super) type Noted = [SplitBlockFilter; 2];

/// One worker's sums.
pub(super) struct Counter<'a> {
    pub(super) urls: Groups<'a, UrlSum>,
    /// GETs by the name of each parameter.
    pub(super) names: Groups<'a, u64>,
    /// The earliest and the latest time.
    pub(super) period: Option<(i64, i64)>,
    /// Paths on their way to each filter.
    notes: [Vec<KeyHash>; 2],
    key: Vec<u8>,
}

impl Counted {
    /// What the count of steps reaches, from when the logs have been read: five groupings' parts.
    pub const STEPS: u64 = 5 * PARTS as u64;

    /// Reads the logs, calls `when_read`, and then adds them up, counting its `steps`.
    pub fn from_logs(
        logs: Logs,
        limits: &Limits,
        steps: &AtomicU64,
        when_read: impl FnOnce(),
    ) -> Result<Self, Error> {
        let (workers, budget) = limits.shares();
        let room = Room::new(limits.temp_dir.clone());
        let filter = |_| SplitBlockFilter::with_bits_per_key(FILTER_KEYS, FILTER_BITS_PER_KEY);
        let noted = std::array::from_fn(filter).map(|filter| filter.expect("the size is valid"));
        let mut counters: Vec<_> = (0..workers).map(|_| Counter::new(&room, budget)).collect();
        let summary =
            logs.share_out(&mut counters, |counter, request| counter.add(request, &noted))?;
        counters.iter_mut().for_each(|counter| counter.note(&noted));
        when_read();
        let analysis = survey::run(summary, counters, &noted, &room, budget, steps)?;
        Ok(Self { analysis, spilled_bytes: room.spilled_bytes.load(Ordering::Relaxed) })
    }
}

impl<'a> Counter<'a> {
    /// Takes half of the budget, since it lasts into the second round.
    fn new(room: &'a Room, budget: usize) -> Self {
        let (urls, names) = (Groups::new(room, budget / 2), Groups::new(room, budget / 16));
        Self { urls, names, period: None, notes: Default::default(), key: Vec::new() }
    }

    #[inline]
    fn add(&mut self, request: &Request<'_>, noted: &Noted) -> Result<(), Error> {
        if let Some(time) = request.time_ms {
            let (first, last) = self.period.unwrap_or((time, time));
            self.period = Some((first.min(time), last.max(time)));
        }
        let key = Url::key(&request.object, &mut self.key);
        let url = Url::new(key);
        let query = url.query().filter(|_| request.method == Method::Get);
        if let Some(query) = query {
            parameters::names(query).try_for_each(|name| self.names.add(name, &1))?;
        }
        self.urls.add(key, &UrlSum::of(request))?;
        for (kind, applies) in [request.status == 404, query.is_some()].into_iter().enumerate() {
            if applies {
                self.notes[kind].push(KeyHash::new(url.without_query()));
            }
        }
        if self.notes.iter().any(|notes| notes.len() == NOTES_AT_ONCE) {
            self.note(noted);
        }
        Ok(())
    }

    /// Looks first, since a write would take the block from the other cores' caches.
    fn note(&mut self, noted: &Noted) {
        for (notes, filter) in self.notes.iter_mut().zip(noted) {
            let answers = &mut [false; NOTES_AT_ONCE][..notes.len()];
            filter.may_contain_hash_batch(notes, answers);
            let new = notes.drain(..).zip(answers).filter(|(_, is_known)| !**is_known);
            new.for_each(|(path, _)| filter.insert_hash(path));
        }
    }
}
