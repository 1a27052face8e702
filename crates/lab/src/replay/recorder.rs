//! Counts a run's replies: in all, and since the last sample.

use std::time::Duration;

use hdrhistogram::Histogram;
use hyper::Uri;
use serde::Serialize;

use super::client::Failure;

const EXAMPLES_MAX: usize = 5;

#[derive(Debug)]
pub(super) struct Recorder {
    pub(super) all: RequestCounts,
    pub(super) recent: RequestCounts,
    warm_index: usize,
    pub(super) warm_gets: u64,
    pub(super) warm_hits: u64,
    pub(super) overlapping: u64,
    pub(super) failures: Failures,
}

#[derive(Debug)]
pub(super) struct RequestCounts {
    /// Requests that fell due.
    pub(super) due: u64,
    /// The scheduler's own greatest delay.
    pub(super) lag: Duration,
    pub(super) gets: u64,
    pub(super) hits: u64,
    pub(super) bytes: u64,
    /// In microseconds, of all requests that ended, including failures.
    pub(super) latencies: Histogram<u64>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Failures {
    pub(super) wrong_bodies: u64,
    pub(super) wrong_statuses: u64,
    pub(super) failed: u64,
    /// The first few of them.
    pub(super) problems: Vec<FailureExample>,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct FailureExample {
    pub(super) url: String,
    pub(super) problem: String,
}

#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) index: usize,
    pub(super) is_get: bool,
    pub(super) bytes: u64,
    pub(super) latency: Duration,
    pub(super) was_fetched: bool,
    pub(super) was_overlapping: bool,
    pub(super) failure: Option<(Uri, Failure)>,
}

/// In milliseconds.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Latency {
    pub(super) p50: f64,
    pub(super) p90: f64,
    pub(super) p99: f64,
    pub(super) p999: f64,
    pub(super) max: f64,
}

impl Recorder {
    pub(super) fn new(warm_index: usize) -> Self {
        let all = RequestCounts::new();
        let recent = RequestCounts::new();
        let failures = Failures::default();
        Self { all, recent, warm_index, warm_gets: 0, warm_hits: 0, overlapping: 0, failures }
    }

    pub(super) fn release(&mut self, requests: u64, lag: Duration) {
        for counts in [&mut self.all, &mut self.recent] {
            counts.due += requests;
            counts.lag = counts.lag.max(lag);
        }
    }

    pub(super) fn record(&mut self, reply: Outcome) {
        let gets = u64::from(reply.is_get);
        let hits = u64::from(reply.is_get && !reply.was_fetched && reply.failure.is_none());
        for counts in [&mut self.all, &mut self.recent] {
            counts.gets += gets;
            counts.hits += hits;
            counts.bytes = counts.bytes.saturating_add(reply.bytes);
            counts.latencies.saturating_record(reply.latency.as_micros() as u64);
        }
        self.overlapping += u64::from(reply.was_overlapping);
        if reply.index >= self.warm_index {
            self.warm_gets += gets;
            self.warm_hits += hits;
        }
        let Some((url, failure)) = reply.failure else { return };
        *match failure {
            Failure::Body(_) => &mut self.failures.wrong_bodies,
            Failure::Status(_) => &mut self.failures.wrong_statuses,
            Failure::NoReply(_) => &mut self.failures.failed,
        } += 1;
        if self.failures.problems.len() < EXAMPLES_MAX {
            self.failures
                .problems
                .push(FailureExample { url: url.to_string(), problem: failure.to_string() });
        }
    }
}

impl RequestCounts {
    pub(super) fn new() -> Self {
        const DAY: u64 = 86_400_000_000;
        let latencies = Histogram::new_with_max(DAY, 3).expect("the bounds are valid");
        Self { due: 0, lag: Duration::ZERO, gets: 0, hits: 0, bytes: 0, latencies }
    }

    /// `None` if no request ended.
    pub(super) fn latency(&self) -> Option<Latency> {
        let at = |quantile| self.latencies.value_at_quantile(quantile) as f64 / 1e3;
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(at);
        if self.latencies.is_empty() { None } else { Some(Latency { p50, p90, p99, p999, max }) }
    }
}

impl Failures {
    pub(super) fn count(&self) -> u64 {
        self.wrong_bodies + self.wrong_statuses + self.failed
    }
}
