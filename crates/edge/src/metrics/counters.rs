//! The counters that workers keep, each defined once with its description.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use forestall_metrics::Sample;
use http::StatusCode;

use super::histogram::{Histogram, add, sum};
use crate::message::MissReason;

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal,)*) => {
        /// Something that workers count.
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Counter { $($variant),* }

        const COUNTERS: &[(&str, &str)] = &[$(($name, $help)),*];
    };
}

counters! {
    Requests "requests" "Requests from clients",
    Hits "cache_hits" "Requests answered from the cache alone",
    DiskHits "disk_hits" "Cache hits that came from the disk",
    Collapsed "collapsed_requests" "Requests that joined another's fetch",
    AnonymousFetches "anonymous_fetches" "Background fetches of what a client with credentials got",
    ComparisonsMatched "comparisons_matched" "Anonymous fetches that gave the same response",
    ComparisonsDiffered "comparisons_differed" "Anonymous fetches that showed a URL to be personal",
    ComparisonsSkipped "comparisons_skipped" "Anonymous fetches left out, as too many were running",
    StaleOnError "stale_on_error" "Stale responses that stood in for a failing origin",
    OriginRequests "origin_requests" "Requests sent to origins",
    OriginConnections "origin_connections" "Connections opened to origins",
    OriginRetries "origin_retries" "Requests that went on to another of an origin's servers",
    ResumedDownloads "resumed_downloads" "Downloads that the origin finished, as the cache lost them",
    OriginRedirects "origin_redirects" "Redirects from origins that the edge followed",
    WebSockets "websockets" "WebSockets and other upgraded connections that were opened",
    AccessRefusals "access_refusals" "Requests that an access rule refused",
    PasswordHashes "password_hashes" "Passwords that had to be hashed to be checked",
    TlsHandshakes "tls_handshakes" "TLS handshakes with clients that were completed",
    TlsFailures "tls_handshake_failures" "TLS handshakes with clients that failed",
    Stripped "stripped_headers" "Internal, forged and hop-by-hop headers removed as requests came in",
    OriginErrors "origin_errors" "Requests to origins that got no usable response, or a 5xx",
    Origin5xx "origin_5xx_responses" "Responses from origins with a 5xx status",
    StorageReads "storage_reads" "Times that a site's storage was asked for a path",
    StorageErrors "storage_errors" "Times that a site's storage failed",
    FilterRejections "filter_rejections" "Requests that a filter answered with a 404",
    FilterFalsePositives "filter_false_positives" "Missing paths that a working filter let pass",
    LogLinesDropped "access_log_dropped_lines" "Lines lost because the log could not keep up",
}

/// The upper bounds of the times to a response's head, in microseconds. Each is at most a fifth
/// above the one before, so a percentile is within 20% wherever in its bucket it lies.
#[rustfmt::skip]
const BOUNDS: [u64; 72] = [
    500, 600, 700, 840,
    1_000, 1_200, 1_400, 1_600, 1_800, 2_100, 2_500,
    3_000, 3_500, 4_200, 5_000, 6_000, 7_000, 8_400,
    10_000, 12_000, 14_000, 16_000, 18_000, 21_000, 25_000,
    30_000, 35_000, 42_000, 50_000, 60_000, 70_000, 84_000,
    100_000, 120_000, 140_000, 160_000, 180_000, 210_000, 250_000,
    300_000, 350_000, 420_000, 500_000, 600_000, 700_000, 840_000,
    1_000_000, 1_200_000, 1_400_000, 1_600_000, 1_800_000, 2_100_000, 2_500_000,
    3_000_000, 3_500_000, 4_200_000, 5_000_000, 6_000_000, 7_000_000, 8_400_000,
    10_000_000, 12_000_000, 14_000_000, 16_000_000, 18_000_000, 21_000_000, 25_000_000,
    30_000_000, 35_000_000, 42_000_000, 50_000_000, 60_000_000,
];
pub(super) const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

/// One worker's counters, on cache lines of their own.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Counters {
    named: [AtomicU64; COUNTERS.len()],
    classes: [AtomicU64; CLASSES.len()],
    misses: [AtomicU64; MissReason::ALL.len()],
    durations: Histogram<{ BOUNDS.len() }>,
}

impl Default for Counters {
    fn default() -> Counters {
        Counters {
            named: [const { AtomicU64::new(0) }; _],
            classes: [const { AtomicU64::new(0) }; _],
            misses: [const { AtomicU64::new(0) }; _],
            durations: Histogram::new(&BOUNDS),
        }
    }
}

impl Counters {
    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn add(&self, counter: Counter, count: usize) {
        add(&self.named[counter as usize], count as u64);
    }

    /// `wait` is `None` if there was none. Such a response takes microseconds, and is not timed.
    #[inline]
    pub(crate) fn count_response(&self, status: StatusCode, wait: Option<Duration>) {
        add(&self.classes[class_index(status)], 1);
        self.durations.record(wait);
    }

    pub(crate) fn count_miss(&self, reason: MissReason) {
        add(&self.misses[reason as usize], 1);
    }

    /// The sum over all `workers`.
    pub(crate) fn misses(workers: &[&Counters], reason: MissReason) -> u64 {
        sum(workers, |one| &one.misses[reason as usize])
    }

    /// The sums over all `workers`.
    pub(crate) fn samples(workers: &[&Counters]) -> Vec<Sample> {
        let mut samples = Vec::new();
        for (at, &(name, help)) in COUNTERS.iter().enumerate() {
            samples.push(Sample::counter(name, help, sum(workers, |one| &one.named[at])));
        }
        for (at, class) in CLASSES.iter().enumerate() {
            let count = sum(workers, |one| &one.classes[at]);
            let sample = Sample::counter("responses", "Responses by status", count);
            samples.push(sample.labelled("class", class));
        }
        for &reason in MissReason::ALL {
            let help = "Requests that needed an origin or storage, by why";
            let sample = Sample::counter("cache_misses", help, Counters::misses(workers, reason));
            samples.push(sample.labelled("reason", reason.name()));
        }
        let durations: Vec<_> = workers.iter().map(|one| &one.durations).collect();
        let help = "The time to a response's head; 0 if it needed no wait";
        samples.push(Histogram::sample("request_duration_seconds", help, &durations));
        samples
    }
}

#[inline]
pub(super) fn class_index(status: StatusCode) -> usize {
    usize::from(status.as_u16() / 100).min(CLASSES.len()) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bucket_is_so_wide_that_a_percentile_could_be_off_by_over_a_fifth() {
        for pair in BOUNDS.windows(2) {
            assert!(pair[0] < pair[1] && pair[1] * 5 <= pair[0] * 6, "{pair:?}");
        }
    }
}
