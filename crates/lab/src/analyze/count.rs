//! The first round: sums the requests by URL.

use std::sync::atomic::{AtomicU64, Ordering};

use forestall_filter::{KeyHash, SplitBlockFilter};

use super::groups::{Groups, PARTS_MAX, Room};
use super::parameters::{self, Names};
use super::survey::{self, Survey, Totals};
use super::url::{Url, UrlSum};
use super::{Analysis, Error, Limits};
use forestall_logs::{Logs, Method, Reading, Request};

/// Small enough to stay near the core. Past its keys a filter says "maybe" more often, which
/// only costs time.
const FILTER_KEYS: u64 = 1 << 17;
const FILTER_BITS_PER_KEY: f64 = 8.0;
const NOTES_AT_ONCE: usize = 128;
/// Plain files are cut into runs of lines, so that workers seldom wait for their turn to read.
const RUNS_A_WORKER: u64 = 16;
const RUN_BYTES_MIN: u64 = 4 << 20;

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

/// The earliest and the latest time.
pub(super) type Period = Option<(i64, i64)>;

/// What the first round leaves, with groups from each worker.
pub(super) struct Counts<'a> {
    pub(super) reading: Reading,
    pub(super) period: Period,
    pub(super) urls: Vec<Groups<'a, UrlSum>>,
    /// GETs by the name of each parameter.
    pub(super) names: Vec<Groups<'a, u64>>,
}

/// One worker's sums.
struct Counter<'a> {
    urls: Groups<'a, UrlSum>,
    names: Groups<'a, u64>,
    period: Period,
    /// Paths on their way to each filter.
    notes: [Vec<KeyHash>; 2],
    key: Vec<u8>,
}

impl Counted {
    /// What the count of steps reaches, from when the logs have been read: five groupings' parts.
    pub const STEPS: u64 = 5 * PARTS_MAX as u64;

    /// Reads the logs, calls `when_read`, and then adds them up, counting its `steps`.
    pub fn from_logs(
        logs: Logs,
        limits: &Limits,
        steps: &AtomicU64,
        when_read: impl FnOnce(),
    ) -> Result<Self, Error> {
        let (workers, budget) = limits.shares();
        let run_bytes = logs.stored_bytes().unwrap_or(0) / (workers as u64 * RUNS_A_WORKER);
        let logs = if workers > 1 { logs.split(run_bytes.max(RUN_BYTES_MIN))? } else { logs };
        let room = Room::new(limits.temp_dir.clone(), logs.text_bytes());
        let filter = |_| SplitBlockFilter::with_bits_per_key(FILTER_KEYS, FILTER_BITS_PER_KEY);
        let noted = std::array::from_fn(filter).map(|filter| filter.expect("the size is valid"));
        let Counts { reading, period, mut urls, names } =
            Counts::new(logs, workers, Some(&noted), &room, budget)?;
        let summary = reading.summarise()?;
        when_read();
        let budget = survey::close(&mut urls, budget)?;
        let names = Names::new(&survey::most_used(names, budget, steps)?);
        let (mut survey, regrouped) =
            Survey::of_urls(urls, Some(&noted), &names, &room, budget, steps)?;
        survey.merge(regrouped.add_up(budget, steps)?);
        let analysis = survey.into_analysis(summary, period, &names);
        Ok(Self { analysis, spilled_bytes: room.spilled_bytes.load(Ordering::Relaxed) })
    }
}

impl<'a> Counts<'a> {
    /// Reads the logs on so many threads, each with a budget of its own.
    pub(super) fn new(
        logs: Logs,
        workers: usize,
        noted: Option<&Noted>,
        room: &'a Room,
        budget: usize,
    ) -> Result<Self, Error> {
        let mut counters: Vec<_> = (0..workers).map(|_| Counter::new(room, budget)).collect();
        let reading =
            logs.share_out(&mut counters, |counter, request| counter.add(request, noted))?;
        if let Some(noted) = noted {
            counters.iter_mut().for_each(|counter| counter.note(noted));
        }
        let period = counters.iter().map(|counter| counter.period).fold(None, widen);
        let (urls, names) = counters.into_iter().map(|c| (c.urls, c.names)).unzip();
        Ok(Self { reading, period, urls, names })
    }
}

/// The period that covers both.
#[inline]
pub(super) fn widen(one: Period, other: Period) -> Period {
    one.zip(other).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).or(one).or(other)
}

impl<'a> Counter<'a> {
    /// Takes half of the budget, since it lasts into the second round.
    fn new(room: &'a Room, budget: usize) -> Self {
        let (urls, names) = (Groups::new(room, budget / 2), Groups::new(room, budget / 16));
        Self { urls, names, period: None, notes: Default::default(), key: Vec::new() }
    }

    #[inline]
    fn add(&mut self, request: &Request<'_>, noted: Option<&Noted>) -> Result<(), Error> {
        self.period = widen(self.period, request.time_ms.map(|time| (time, time)));
        let key = Url::key(&request.object, &mut self.key);
        let url = Url::new(key);
        let query = url.query().filter(|_| request.method == Method::Get);
        if let Some(query) = query {
            parameters::names(query).try_for_each(|name| self.names.add(name, &1))?;
        }
        self.urls.add(key, &UrlSum::of(request))?;
        let Some(noted) = noted else { return Ok(()) };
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
