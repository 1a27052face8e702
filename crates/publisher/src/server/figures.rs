//! `/metrics` and `/healthz`, which give the same metrics. Each is defined once, here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_ids::protocol::clock;
use forestall_metrics::Sample;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::routes::json;
use super::{Response, ok};
use crate::set::Set;

/// Why the set gives no claims, if it does not, and its samples.
fn read(set: &Set) -> (Option<&'static str>, Vec<Sample>) {
    let health = set.feed().health(clock::now());
    let terms = &set.settings.terms;
    // What was added since the scan raises the fill as random keys would.
    let stats = set.scanned.lock().stats.map(|(stats, probes)| {
        let probes_per_bit = health.new_ids as f64 * f64::from(probes) / stats.bits as f64;
        let fill = 1.0 - (1.0 - stats.fill) * (-probes_per_bit).exp();
        (fill, stats.false_positive_rate.max(fill.powi(probes.into())))
    });
    let (fill, rate) = stats.unzip();
    let staleness = terms.promised_staleness().map(|bound| bound.as_secs_f64());
    let age = health.age.map(|age| age.as_secs_f64());
    let counters = &set.counters;
    let gauge = Sample::optional_gauge;
    let count = |name, help, value: usize| Sample::gauge(name, help, value as u64);
    let counter = |name, help, value: &AtomicU64| Sample::counter(name, help, value.load(Relaxed));
    let samples = vec![
        count("claiming", "1 while readers get claims", health.trouble.is_none().into()),
        gauge("age_seconds", "Since the filter was last known to have every row", age),
        gauge("staleness_seconds", "The age at which claims end", staleness),
        gauge("fill", "The share of the filter's bits that is set", fill),
        gauge("false_positive_rate", "The rate that follows from the fill", rate),
        count("rows", "Ids that the newest scan found", health.rows as usize),
        count("snapshot_bytes", "The newest snapshot's size", health.snapshot_bytes),
        gauge(
            "scan_seconds",
            "How long the newest scan took",
            Some(health.last_scan.as_secs_f64()),
        ),
        count("readers", "Registered readers with a lease", health.readers),
        count("ticket_ids", "Ids in open tickets", health.ticket_ids),
        counter("scans", "Scans that were published", &counters.scans),
        counter("source_failures", "Scans and streams that failed", &counters.failures),
        counter("read_rows", "Rows that scans have read", &counters.rows_read),
        counter("announces", "Announces that were taken", &counters.announces),
        counter("syncs", "Waits of writers for their commits to reach readers", &counters.syncs),
        counter("downloads", "Snapshots that were sent", &counters.downloads),
    ];
    (health.trouble, samples)
}

/// A 503 unless every set gives claims.
pub(super) fn health(sets: &[Arc<Set>]) -> Response {
    let mut all = Map::new();
    let mut is_healthy = true;
    for set in sets {
        let (trouble, samples) = read(set);
        let terms = &set.settings.terms;
        let mut object =
            json!({ "mode": terms.mode.name(), "key": terms.key_type.name(), "trouble": trouble });
        for sample in samples {
            object[sample.name()] = match sample.value() {
                Some(value) if value.fract() == 0.0 => json!(value as u64),
                value => json!(value),
            };
        }
        is_healthy &= trouble.is_none();
        all.insert(set.settings.name.clone(), object);
    }
    let mut response = json(&json!({ "sets": Value::Object(all) }));
    if !is_healthy {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response
}

pub(super) fn metrics(sets: &[Arc<Set>]) -> Response {
    let mut samples = Vec::new();
    for set in sets {
        let (_, of_set) = read(set);
        samples.extend(of_set.into_iter().map(|sample| sample.labelled("set", &set.settings.name)));
    }
    ok(forestall_metrics::CONTENT_TYPE, forestall_metrics::encode("forestall_publisher", samples))
}
