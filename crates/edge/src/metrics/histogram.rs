//! A histogram of times that one worker counts in, and any thread may read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forestall_metrics::Sample;

/// The buckets' upper bounds in microseconds, for the histograms that have labels. There are few,
/// since each is a series for every route or server.
#[rustfmt::skip]
const COARSE_BOUNDS: [u64; 13] = [
    1_000, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

pub(crate) type CoarseHistogram = Histogram<{ COARSE_BOUNDS.len() }>;

#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Histogram<const N: usize> {
    /// In microseconds.
    bounds: &'static [u64; N],
    micros: AtomicU64,
    counts: [AtomicU64; N],
    beyond_last: AtomicU64,
}

impl Default for CoarseHistogram {
    fn default() -> CoarseHistogram {
        Histogram::new(&COARSE_BOUNDS)
    }
}

impl<const N: usize> Histogram<N> {
    pub(super) fn new(bounds: &'static [u64; N]) -> Histogram<N> {
        let counts = [const { AtomicU64::new(0) }; N];
        Histogram { bounds, micros: 0.into(), counts, beyond_last: 0.into() }
    }

    /// `None` is a time too short to be worth measuring.
    #[inline]
    pub(crate) fn record(&self, time: Option<Duration>) {
        let Some(micros) = time.map(|time| time.as_micros() as u64) else {
            return add(&self.counts[0], 1);
        };
        let index = self.bounds.partition_point(|&bound| bound < micros);
        add(self.counts.get(index).unwrap_or(&self.beyond_last), 1);
        add(&self.micros, micros);
    }

    /// The sum of `all`, which have the same bounds.
    pub(crate) fn sample(name: &'static str, help: &'static str, all: &[&Histogram<N>]) -> Sample {
        let bounds = all.first().map_or(&[][..], |first| first.bounds).iter().enumerate();
        let mut buckets: Vec<_> = bounds
            .map(|(at, &micros)| (micros as f64 / 1e6, sum(all, |one| &one.counts[at])))
            .collect();
        // Without the `+Inf` bucket, Prometheus gives NaN for every quantile.
        buckets.push((f64::INFINITY, sum(all, |one| &one.beyond_last)));
        Sample::histogram(name, help, sum(all, |one| &one.micros) as f64 / 1e6, buckets)
    }
}

/// Only the worker's own thread counts, so the two steps need not be one.
#[inline]
pub(super) fn add(cell: &AtomicU64, count: u64) {
    cell.store(cell.load(Relaxed) + count, Relaxed);
}

/// The sum of one counter over all workers.
pub(super) fn sum<T>(workers: &[&T], cell: impl Fn(&T) -> &AtomicU64) -> u64 {
    workers.iter().map(|one| cell(one).load(Relaxed)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_counted_under_the_first_bound_that_it_does_not_pass() {
        let bound_of = |millis| {
            let histogram = CoarseHistogram::default();
            histogram.record(Some(Duration::from_millis(millis)));
            let at = histogram.counts.iter().position(|count| count.load(Relaxed) == 1);
            assert_eq!(histogram.beyond_last.load(Relaxed), u64::from(at.is_none()));
            at.map(|at| COARSE_BOUNDS[at] / 1000)
        };

        assert_eq!(bound_of(100), Some(100));
        assert_eq!(bound_of(101), Some(250));
        assert_eq!(bound_of(3_600_000), None);
    }
}
