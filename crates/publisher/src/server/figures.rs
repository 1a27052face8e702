//! `/metrics` and `/healthz`, which give the same figures. Each is defined once, here.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forestall_ids::protocol::clock;
use http::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Map, Value, json};

use super::routes::json;
use super::{Response, ok};
use crate::set::Set;

#[derive(Debug)]
struct Figure {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    /// `None` while it has no meaning.
    value: Option<f64>,
}

/// Why the set gives no claims, and its figures.
fn read(set: &Set) -> (Option<&'static str>, Vec<Figure>) {
    let (health, terms) = (set.feed().health(clock::now()), &set.settings.terms);
    // What was added since the scan raises the fill as random keys would.
    let stats = set.scanned.lock().stats.map(|(stats, probes)| {
        let probes_per_bit = health.new_ids as f64 * f64::from(probes) / stats.bits as f64;
        let fill = 1.0 - (1.0 - stats.fill) * (-probes_per_bit).exp();
        (fill, stats.false_positive_rate.max(fill.powi(probes.into())))
    });
    let (fill, rate) = stats.unzip();
    let staleness = terms.promised_staleness().map(|bound| bound.as_secs_f64());
    let gauge = |name, help, value| Figure { name, help, kind: MetricType::Gauge, value };
    let count = |name, help, value: usize| gauge(name, help, Some(value as f64));
    let counter = |name, help, value: &std::sync::atomic::AtomicU64| Figure {
        kind: MetricType::Counter,
        ..gauge(name, help, Some(value.load(Relaxed) as f64))
    };
    let (age, counters) = (health.age.map(|age| age.as_secs_f64()), &set.counters);
    let figures = vec![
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
    (health.trouble, figures)
}

/// A 503 unless every set gives claims.
pub(super) fn health(sets: &[Arc<Set>]) -> Response {
    let (mut all, mut is_well) = (Map::new(), true);
    for set in sets {
        let ((trouble, figures), terms) = (read(set), &set.settings.terms);
        let mut object =
            json!({ "mode": terms.mode.name(), "key": terms.key_type.name(), "trouble": trouble });
        for Figure { name, value, .. } in figures {
            let whole = value.filter(|value| value.fract() == 0.0).map(|value| json!(value as u64));
            object[name] = whole.unwrap_or(json!(value));
        }
        is_well &= trouble.is_none();
        all.insert(set.settings.name.clone(), object);
    }
    let mut response = json(&json!({ "sets": Value::Object(all) }));
    if !is_well {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response
}

pub(super) fn metrics(sets: &[Arc<Set>]) -> Response {
    let readings = sets.iter().map(|set| (set.settings.name.clone(), read(set).1));
    let mut registry = Registry::with_prefix("forestall_publisher");
    registry.register_collector(Box::new(Readings(readings.collect())));
    let mut output = String::new();
    prometheus_text::encode(&mut output, &registry).expect("a string takes any text");
    ok(prometheus_text::CONTENT_TYPE, output)
}

/// Each set's name and figures.
#[derive(Debug)]
struct Readings(Vec<(String, Vec<Figure>)>);

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some((_, first)) = self.0.first() else { return Ok(()) };
        for (at, &Figure { name, help, kind, .. }) in first.iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (set, figures) in &self.0 {
                let (labels, Some(value)) = ([("set", set.as_str())], figures[at].value) else {
                    continue;
                };
                let metric = family.encode_family(&labels)?;
                match kind {
                    MetricType::Counter => ConstCounter::new(value as u64).encode(metric)?,
                    _ if value.fract() == 0.0 => ConstGauge::new(value as i64).encode(metric)?,
                    _ => ConstGauge::new(value).encode(metric)?,
                }
            }
        }
        Ok(())
    }
}
