//! The metrics that have a site and a route as their labels.
//!
//! Labels come from the configuration and never from a request, so no client can add a series.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use forestall_metrics::Sample;
use http::StatusCode;

use super::counters::{CLASSES, class_index};
use super::histogram::{CoarseHistogram, add, sum};
use crate::message::{CACHE_RESULTS, Outcome};

/// Later routes share their site's series for `other`.
const ROUTES_MAX: usize = 200;
/// Later sites share the series for `other`.
const SITES_MAX: usize = 200;
const OTHER: &str = "other";

/// One configuration's series.
#[derive(Debug)]
pub(crate) struct RouteMetrics {
    /// For each of the router's routes.
    by_route: Vec<Arc<Series>>,
    /// Each once, by its site and its route.
    by_labels: HashMap<(String, String), Arc<Series>>,
}

/// The counters of each worker that has had a request for it.
#[derive(Debug)]
struct Series(Box<[OnceLock<Arc<RouteCounters>>]>);

/// One worker's counters for one series.
#[derive(Debug, Default)]
pub(crate) struct RouteCounters {
    classes: [AtomicU64; CLASSES.len()],
    results: [AtomicU64; CACHE_RESULTS.len()],
    body_bytes: AtomicU64,
    durations: CoarseHistogram,
}

impl RouteMetrics {
    /// `labels` has each route's site and name. A series that `previous` has keeps its counts.
    pub(crate) fn new<'a>(
        labels: impl Iterator<Item = (&'a str, &'a str)>,
        workers: usize,
        previous: Option<&RouteMetrics>,
    ) -> RouteMetrics {
        let mut by_route = Vec::new();
        let mut by_labels = HashMap::new();
        let mut sites = HashSet::new();
        for (site, route) in labels {
            if sites.len() < SITES_MAX {
                sites.insert(site);
            }
            let (site, route) = match sites.contains(site) {
                true if by_route.len() < ROUTES_MAX => (site, route),
                true => (site, OTHER),
                false => (OTHER, OTHER),
            };
            let entry = by_labels.entry((site.to_owned(), route.to_owned()));
            let series = entry.or_insert_with_key(|labels| {
                match previous.and_then(|previous| previous.by_labels.get(labels)) {
                    Some(old) => Arc::clone(old),
                    None => Arc::new(Series((0..workers).map(|_| OnceLock::new()).collect())),
                }
            });
            by_route.push(Arc::clone(series));
        }
        RouteMetrics { by_route, by_labels }
    }

    pub(crate) fn counters(&self, route: usize, worker: usize) -> Arc<RouteCounters> {
        Arc::clone(self.by_route[route].0[worker].get_or_init(Arc::default))
    }

    /// A route has samples from its first request on. `unrouted` are the workers' counters for the
    /// requests that got no route, whose labels are empty.
    pub(crate) fn samples(&self, unrouted: &[&RouteCounters]) -> Vec<Sample> {
        let mut samples = RouteCounters::samples("", "", unrouted);
        let mut all: Vec<_> = self.by_labels.iter().collect();
        all.sort_by_key(|&(labels, _)| labels);
        for ((site, route), series) in all {
            let workers: Vec<_> = series.0.iter().filter_map(|it| Some(&**it.get()?)).collect();
            if !workers.is_empty() {
                samples.extend(RouteCounters::samples(site, route, &workers));
            }
        }
        samples
    }
}

impl RouteCounters {
    /// `wait` is `None` if there was none.
    #[inline]
    pub(crate) fn count(&self, status: StatusCode, outcome: Outcome, wait: Option<Duration>) {
        add(&self.classes[class_index(status)], 1);
        add(&self.results[outcome.result() as usize], 1);
        self.durations.record(wait);
    }

    #[inline]
    pub(crate) fn add_body_bytes(&self, bytes: u64) {
        add(&self.body_bytes, bytes);
    }

    fn samples(site: &str, route: &str, workers: &[&RouteCounters]) -> Vec<Sample> {
        let labelled = |sample: Sample| sample.labelled("site", site).labelled("route", route);
        let mut samples = Vec::new();
        for (at, class) in CLASSES.iter().enumerate() {
            let count = sum(workers, |one| &one.classes[at]);
            let sample = Sample::counter("route_responses", "A route's responses by status", count);
            samples.push(labelled(sample).labelled("class", class));
        }
        for (at, (result, _)) in CACHE_RESULTS.iter().enumerate() {
            let help = "A route's responses by what the cache did";
            let sample = Sample::counter("route_cache", help, sum(workers, |one| &one.results[at]));
            samples.push(labelled(sample).labelled("outcome", result));
        }
        let bytes = sum(workers, |one| &one.body_bytes);
        let help = "Bytes in the bodies of a route's finished responses";
        samples.push(labelled(Sample::counter("route_body_bytes", help, bytes)));
        let durations: Vec<_> = workers.iter().map(|one| &one.durations).collect();
        let help = "The time to the head of a route's response; 0 if it needed no wait";
        samples.push(labelled(CoarseHistogram::sample("route_duration_seconds", help, &durations)));
        samples
    }
}
