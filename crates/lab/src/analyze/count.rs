//! The first round: sums the requests by URL.

use std::sync::atomic::{AtomicU64, Ordering};

use forestall_filter::{KeyHash, SplitBlockFilter};

use super::groups::{Groups, PARTS, Room};
use super::url::{Url, UrlSum};
use super::{Analysis, Error, Limits, parameters, survey};
use crate::logs::{Logs, Method, Request};

/// A mebibyte each. Past their keys the filters say "maybe" more often, which only costs time.
const FILTER_KEYS: u64 = 1 << 20;
const FILTER_BITS_PER_KEY: f64 = 8.0;

/// An analysis, and what it took.
#[derive(Debug)]
pub struct Counted {
    /// What was found.
    pub analysis: Analysis,
    /// What did not fit in memory.
    pub spilled_bytes: u64,
}

/// Which paths the second round has to look at. Most have neither a 404 nor a query.
pub(super) struct Noted {
    pub(super) with_404: SplitBlockFilter,
    pub(super) with_query: SplitBlockFilter,
}

/// One worker's sums.
pub(super) struct Counter<'a> {
    pub(super) urls: Groups<'a, UrlSum>,
    /// GETs by the name of each parameter.
    pub(super) names: Groups<'a, u64>,
    /// The earliest and the latest time.
    pub(super) period: Option<(i64, i64)>,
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
        let (room, noted) = (Room::new(limits.temp_dir.clone()), Noted::new());
        let mut counters: Vec<_> = (0..workers).map(|_| Counter::new(&room, budget)).collect();
        let summary =
            logs.share_out(&mut counters, |counter, request| counter.add(request, &noted))?;
        when_read();
        let analysis = survey::run(summary, counters, &noted, &room, budget, steps)?;
        Ok(Self { analysis, spilled_bytes: room.spilled_bytes.load(Ordering::Relaxed) })
    }
}

impl<'a> Counter<'a> {
    /// Takes half of the budget, since it lasts into the second round.
    fn new(room: &'a Room, budget: usize) -> Self {
        let (urls, names) = (Groups::new(room, budget / 2), Groups::new(room, budget / 16));
        Self { urls, names, period: None, key: Vec::new() }
    }

    #[inline]
    fn add(&mut self, request: &Request<'_>, noted: &Noted) -> Result<(), Error> {
        if let Some(time) = request.time_ms {
            let (first, last) = self.period.unwrap_or((time, time));
            self.period = Some((first.min(time), last.max(time)));
        }
        Url::write_key(&request.object, &mut self.key);
        let url = Url::new(&self.key);
        if request.status == 404 {
            note(&noted.with_404, url.without_query());
        }
        if request.method == Method::Get
            && let Some(query) = url.query()
        {
            note(&noted.with_query, url.without_query());
            parameters::names(query).try_for_each(|name| self.names.add(name, &1))?;
        }
        self.urls.add(url.key, &UrlSum::of(request))
    }
}

impl Noted {
    fn new() -> Self {
        let filter = || {
            SplitBlockFilter::with_bits_per_key(FILTER_KEYS, FILTER_BITS_PER_KEY)
                .expect("a mebibyte is a valid size")
        };
        Self { with_404: filter(), with_query: filter() }
    }
}

/// Looks first, since a write would take the block from the other cores' caches.
fn note(filter: &SplitBlockFilter, path: &[u8]) {
    let hash = KeyHash::new(path);
    if !filter.may_contain_hash(hash) {
        filter.insert_hash(hash);
    }
}
