//! Collects every metric from its owner, for `/metrics`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_cache::Cache;
use forestall_metrics::Sample;
use forestall_policy::Time;

use super::admission_metrics;
use crate::edge::Edge;
use crate::metrics::Counters;
use crate::services::Services;
use crate::spans::SpanQueue;
use crate::upstream;
use crate::worker::Worker;

/// Every metric, in Prometheus's text format.
pub(super) fn render(services: &Services, workers: &[Arc<Worker>], started: Time) -> String {
    let edge = &services.edge;
    let mut samples = worker_samples(edge, workers);
    let [hits, responses] = ["cache_hits", "responses"].map(|name| total(&samples, name));
    samples.extend(admission_metrics::samples(&edge.cache.admission_report(), hits, responses));
    samples.extend(cache_samples(&edge.cache));
    samples.extend(services.files.samples());
    samples.extend(services.id_sets.samples(edge));
    samples.extend(upstream::samples(&services.origins));
    samples.extend(edge.process.samples());
    let unrouted: Vec<_> = workers.iter().map(|worker| &worker.unrouted).collect();
    samples.extend(services.route_metrics.samples(&unrouted));
    samples.extend(SpanQueue::samples(workers.iter().map(|worker| &*worker.log.spans)));
    let help = "Those who watch live requests, by `tail` or the status page";
    samples.push(Sample::gauge("tail_watchers", help, edge.tail.watcher_count() as u64));

    let unavailable =
        services.files.filters_unavailable() + services.id_sets.filters_unavailable(edge);
    let help = "Filters that let every request pass";
    samples.push(Sample::gauge("filters_unavailable", help, unavailable as u64));
    let help = "When this process started, in Unix time";
    samples.push(Sample::float_gauge("start_time_seconds", help, started.0 as f64 / 1e3));

    samples.sort_by_key(Sample::name);
    forestall_metrics::encode("forestall", samples)
}

fn total(samples: &[Sample], name: &str) -> u64 {
    let named = samples.iter().filter(|sample| sample.name() == name);
    named.filter_map(Sample::value).sum::<f64>() as u64
}

fn worker_samples(edge: &Edge, workers: &[Arc<Worker>]) -> Vec<Sample> {
    let counters: Vec<_> = workers.iter().map(|worker| &worker.counters).collect();
    let connections = workers.iter().map(|worker| worker.connections.load(Relaxed) as u64).sum();
    let rings = workers.iter().filter(|worker| worker.has_ring.load(Relaxed)).count() as u64;
    let mut samples = Counters::samples(&counters);
    samples.extend([
        Sample::gauge("connections", "Open connections from clients", connections),
        Sample::gauge("connections_limit", "The most connections", edge.connections_max as u64),
        Sample::gauge(
            "io_uring_workers",
            "Workers whose sockets are on io_uring, and not epoll",
            rings,
        ),
    ]);
    samples
}

fn cache_samples(cache: &Cache) -> Vec<Sample> {
    let usage = cache.usage();
    let admission = usage.admission;
    let disk = usage.disk;
    let buffers = cache.budget().usage();
    let mut samples = vec![
        Sample::counter("cache_evictions", "Things that left memory to make room", usage.evictions),
        Sample::gauge(
            "cache_bytes",
            "Bytes cached in memory, with keys and bookkeeping",
            usage.bytes,
        ),
        Sample::gauge(
            "cache_limit_bytes",
            "Bytes that memory may hold",
            cache.limits().memory_bytes,
        ),
        Sample::gauge(
            "buffer_bytes",
            "Memory in clients' buffers, beside the cache",
            buffers.buffer_bytes,
        ),
        Sample::gauge(
            "connection_bytes",
            "Memory in connections and streams, as an estimate",
            buffers.connection_bytes,
        ),
        Sample::gauge(
            "memory_pressure",
            "1 while the clients that hold the most get smaller buffers",
            cache.budget().is_under_pressure().into(),
        ),
        Sample::gauge("spool_bytes", "Bytes of bodies in spool files", buffers.spool_bytes),
        Sample::gauge("cache_entries", "Responses in memory", usage.entries),
        Sample::counter(
            "admission_rotations",
            "Swaps of the two admission filters",
            admission.rotations,
        ),
        Sample::float_gauge(
            "admission_fill",
            "How full admission's primary filter is, from 0 to 1",
            admission.fill,
        ),
        Sample::gauge(
            "admission_bytes",
            "Memory in admission's filters, counts and simulations",
            usage.admission_bytes,
        ),
        Sample::gauge("disk_bytes", "Bytes in the disk tier's segments and index", disk.bytes),
        Sample::gauge("disk_limit_bytes", "Bytes that the tier's folder may hold", disk.bytes_max),
        Sample::gauge(
            "disk_objects",
            "Responses on disk, with those replaced or purged",
            disk.objects,
        ),
        Sample::gauge("disk_queued_bytes", "Bytes that wait to be written", disk.queued_bytes),
        Sample::gauge(
            "disk_index_filter_bytes",
            "Memory in the index's filters",
            disk.index_filter_bytes,
        ),
        Sample::gauge(
            "disk_index_cache_bytes",
            "Memory in the index's block cache and memtables",
            disk.index_cache_bytes,
        ),
        Sample::counter(
            "disk_index_tables_skipped",
            "Reads that the index's filters saved",
            disk.index_tables_skipped,
        ),
        Sample::gauge("purge_records", "Purges that are remembered", usage.purge_records),
    ];
    samples.extend(cache.counts().map(|(name, help, total)| Sample::counter(name, help, total)));
    samples
}
