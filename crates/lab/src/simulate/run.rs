//! Takes one cache through a trace, and counts what it does.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;

use super::{Policy, Tiers, Trace};

/// The points of a timeline.
const PERIODS: u64 = 50;

/// A request mostly waits for memory. Peeking at this many first lets their waits overlap.
const STRIDE: usize = 256;

/// A policy at one size.
pub(super) trait Cache {
    /// Handles a `GET`, counts its disk operations, and says whether it was a hit.
    fn get(&mut self, request: Get, disk: &mut DiskWork) -> bool;

    /// Handles a `HEAD`, which is not counted but may leave its mark.
    fn head(&mut self, _request: Get, _disk: &mut DiskWork) {}

    /// Reads any of what [`Self::get`] will read first, to bring that into the CPU's cache.
    fn peek(&self, _object: usize) -> u64 {
        0
    }

    /// What it holds now.
    fn usage(&self) -> Usage;
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Get {
    pub(super) step: usize,
    pub(super) object: usize,
    /// At least 1, so that no cache holds empty objects without end.
    pub(super) bytes: u64,
}

/// An operation is the reading or writing of one object.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct DiskWork {
    pub(super) reads: u64,
    pub(super) writes: u64,
    pub(super) bytes_written: u64,
}

impl DiskWork {
    pub(super) fn write(&mut self, bytes: u64) {
        self.writes += 1;
        self.bytes_written = self.bytes_written.saturating_add(bytes);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) memory_bytes: u64,
    pub(super) disk_bytes: u64,
    /// In memory too, beside the memory tier.
    pub(super) filter_bytes: u64,
}

/// The result for one policy at one size. Only the timeline and the peaks cover the warm-up.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Run {
    pub(crate) policy: Policy,
    #[serde(flatten)]
    pub(crate) tiers: Tiers,
    /// Whether the server's own bytes for each object were counted.
    pub(crate) bookkeeping: bool,
    pub(crate) requests: u64,
    pub(crate) hit_ratio: f64,
    pub(crate) byte_hit_ratio: f64,
    pub(crate) disk_bytes_written: u64,
    pub(crate) disk_reads: u64,
    pub(crate) disk_writes: u64,
    pub(crate) origin_requests: u64,
    pub(crate) origin_bytes: u64,
    pub(crate) memory_bytes_used: u64,
    pub(crate) filter_bytes: u64,
    pub(crate) disk_bytes_used: u64,
    pub(crate) timeline: Vec<Period>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Period {
    #[serde(flatten)]
    pub(crate) end: End,
    pub(crate) requests: u64,
    pub(crate) hit_ratio: f64,
    pub(crate) origin_requests: u64,
    pub(crate) origin_bytes: u64,
    pub(crate) disk_bytes_written: u64,
    pub(crate) memory_bytes_used: u64,
}

/// Where a period ends.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct End {
    #[serde(skip)]
    step: usize,
    /// Since the log's start, if it has times.
    pub(crate) seconds: Option<f64>,
}

/// What all runs share.
#[derive(Debug)]
pub(super) struct Course<'a> {
    pub(super) trace: &'a Trace,
    warm_step: usize,
    ends: Vec<End>,
    progress: &'a AtomicU64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    requests: u64,
    bytes: u64,
    origin_requests: u64,
    origin_bytes: u64,
    disk: DiskWork,
}

impl<'a> Course<'a> {
    pub(super) fn new(trace: &'a Trace, warmup: f64, progress: &'a AtomicU64) -> Self {
        let (steps, span) = (trace.steps.len(), trace.milliseconds());
        let end = |period: u64| {
            if span == 0 {
                return End { step: (steps as u64 * period / PERIODS) as usize, seconds: None };
            }
            let time = (u128::from(span) * u128::from(period) / u128::from(PERIODS)) as u64;
            let next = trace.ticks.partition_point(|tick| tick.milliseconds <= time);
            let step = trace.ticks.get(next).map_or(steps, |tick| tick.step);
            End { step, seconds: Some(time as f64 / 1e3) }
        };
        let mut ends: Vec<_> = (1..=PERIODS).map(end).collect();
        ends.dedup_by_key(|end| end.step);
        Self { trace, warm_step: trace.step_after(warmup), ends, progress }
    }

    pub(super) fn run(&self, mut cache: impl Cache, policy: Policy, tiers: Tiers) -> Run {
        let (mut warm, mut peak) = (Tally::default(), Usage::default());
        let mut timeline = Vec::new();
        let mut start = 0;
        for &end in &self.ends {
            let mut period = Tally::default();
            while start < end.step {
                let is_warm = start >= self.warm_step;
                let limit = if is_warm { end.step } else { end.step.min(self.warm_step) };
                let stop = limit.min(start + STRIDE);
                let tally = self.stretch(&mut cache, start..stop, &mut peak);
                period.add(&tally);
                if is_warm {
                    warm.add(&tally);
                }
                self.progress.fetch_add((stop - start) as u64, Relaxed);
                start = stop;
            }
            let usage = cache.usage();
            timeline.extend((period.requests > 0).then(|| Period {
                end,
                requests: period.requests,
                hit_ratio: saved(period.origin_requests, period.requests),
                origin_requests: period.origin_requests,
                origin_bytes: period.origin_bytes,
                disk_bytes_written: period.disk.bytes_written,
                memory_bytes_used: usage.memory_bytes + usage.filter_bytes,
            }));
        }
        Run {
            policy,
            tiers,
            bookkeeping: false,
            requests: warm.requests,
            hit_ratio: saved(warm.origin_requests, warm.requests),
            byte_hit_ratio: saved(warm.origin_bytes, warm.bytes),
            disk_bytes_written: warm.disk.bytes_written,
            disk_reads: warm.disk.reads,
            disk_writes: warm.disk.writes,
            origin_requests: warm.origin_requests,
            origin_bytes: warm.origin_bytes,
            memory_bytes_used: peak.memory_bytes + peak.filter_bytes,
            filter_bytes: peak.filter_bytes,
            disk_bytes_used: peak.disk_bytes,
            timeline,
        }
    }

    fn stretch(&self, cache: &mut impl Cache, steps: Range<usize>, peak: &mut Usage) -> Tally {
        let objects = self.trace.steps[steps.clone()].iter().map(|request| request.object());
        black_box(objects.fold(0, |all, at| all ^ cache.peek(at) ^ self.trace.sizes[at]));
        let mut tally = Tally::default();
        for (step, request) in steps.clone().zip(&self.trace.steps[steps]) {
            let object = request.object();
            let bytes = self.trace.sizes[object];
            let get = Get { step, object, bytes: bytes.max(1) };
            if request.is_head() {
                cache.head(get, &mut tally.disk);
                continue;
            }
            tally.requests += 1;
            tally.bytes += bytes;
            if !cache.get(get, &mut tally.disk) {
                tally.origin_requests += 1;
                tally.origin_bytes += bytes;
            }
            let usage = cache.usage();
            peak.memory_bytes = peak.memory_bytes.max(usage.memory_bytes);
            peak.disk_bytes = peak.disk_bytes.max(usage.disk_bytes);
            peak.filter_bytes = peak.filter_bytes.max(usage.filter_bytes);
        }
        tally
    }
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.origin_requests += other.origin_requests;
        self.origin_bytes = self.origin_bytes.saturating_add(other.origin_bytes);
        self.disk.reads += other.disk.reads;
        self.disk.writes += other.disk.writes;
        self.disk.bytes_written = self.disk.bytes_written.saturating_add(other.disk.bytes_written);
    }
}

/// The share of `all` that was not `fetched`.
pub(crate) fn saved(fetched: u64, all: u64) -> f64 {
    if all == 0 { 0.0 } else { all.saturating_sub(fetched) as f64 / all as f64 }
}
