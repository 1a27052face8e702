//! Encodes metrics in Prometheus's text format. **Internal:** this API may change in any release.
//!
//! Servers keep their own counters. For each scrape they read them into [`Sample`]s and call
//! [`encode`].

use std::collections::HashMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// The `Content-Type` of what [`encode`] returns.
pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// One metric's value at the time it was read.
#[derive(Debug)]
pub struct Sample {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    labels: Vec<(&'static str, String)>,
    value: Option<f64>,
    /// Empty unless this is a histogram.
    buckets: Vec<(f64, u64)>,
}

impl Sample {
    /// A count that only rises. Its name gains the suffix `_total`.
    pub fn counter(name: &'static str, help: &'static str, value: u64) -> Sample {
        Sample { kind: MetricType::Counter, ..Sample::gauge(name, help, value) }
    }

    /// A whole number that can rise and fall.
    pub fn gauge(name: &'static str, help: &'static str, value: u64) -> Sample {
        Sample::float_gauge(name, help, value as f64)
    }

    /// A gauge that need not be a whole number.
    pub fn float_gauge(name: &'static str, help: &'static str, value: f64) -> Sample {
        Sample::optional_gauge(name, help, Some(value))
    }

    /// A gauge that may have no value yet. Without one, only its description is encoded.
    pub fn optional_gauge(name: &'static str, help: &'static str, value: Option<f64>) -> Sample {
        Sample {
            name,
            help,
            kind: MetricType::Gauge,
            labels: Vec::new(),
            value,
            buckets: Vec::new(),
        }
    }

    /// A histogram. Each bucket is an upper bound and its own count, not a cumulative one. The last
    /// bound must be infinity, or Prometheus gives NaN for every quantile.
    pub fn histogram(
        name: &'static str,
        help: &'static str,
        sum: f64,
        buckets: Vec<(f64, u64)>,
    ) -> Sample {
        Sample { kind: MetricType::Histogram, buckets, ..Sample::float_gauge(name, help, sum) }
    }

    /// Adds a label.
    #[must_use]
    pub fn labelled(mut self, name: &'static str, value: &str) -> Sample {
        self.labels.push((name, value.to_owned()));
        self
    }

    /// The metric's name, without a prefix or suffix.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The value, if there is one. A histogram's is its sum.
    pub fn value(&self) -> Option<f64> {
        self.value
    }

    fn encode_value(&self, value: f64, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        match self.kind {
            MetricType::Counter => ConstCounter::new(value as u64).encode(encoder),
            MetricType::Histogram => {
                let count = self.buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(value, count, &self.buckets, None)
            }
            _ if value.fract() == 0.0 => ConstGauge::new(value as i64).encode(encoder),
            _ => ConstGauge::new(value).encode(encoder),
        }
    }
}

/// Encodes `samples`, with `prefix` and `_` before each name. Samples with the same name form one
/// family, and families are in the order in which their names first appear.
pub fn encode(prefix: &str, samples: Vec<Sample>) -> String {
    let mut families: Vec<Vec<Sample>> = Vec::new();
    let mut index_by_name = HashMap::new();
    for sample in samples {
        let index = *index_by_name.entry(sample.name).or_insert(families.len());
        if index == families.len() {
            families.push(Vec::new());
        }
        families[index].push(sample);
    }

    let mut registry = Registry::with_prefix(prefix);
    registry.register_collector(Box::new(Families(families)));
    let mut output = String::new();
    prometheus_text::encode(&mut output, &registry).expect("writing to a string cannot fail");
    output
}

/// Samples grouped by name. No group is empty.
#[derive(Debug)]
struct Families(Vec<Vec<Sample>>);

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for family in &self.0 {
            let Sample { name, help, kind, .. } = family[0];
            let mut encoder = encoder.encode_descriptor(name, help, None, kind)?;
            for sample in family {
                let Some(value) = sample.value else { continue };
                sample.encode_value(value, encoder.encode_family(&sample.labels)?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_grouped_by_name_and_a_missing_value_keeps_its_description() {
        let of_set = |set| {
            let samples =
                [Sample::counter("scans", "Scans", 2), Sample::optional_gauge("age", "Age", None)];
            samples.map(|sample| sample.labelled("set", set))
        };

        let text = encode("app", ["a", "b"].into_iter().flat_map(of_set).collect());

        let values: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(values, [r#"app_scans_total{set="a"} 2"#, r#"app_scans_total{set="b"} 2"#]);
        assert_eq!(text.matches("# TYPE").count(), 2);
        assert!(text.contains("# TYPE app_age gauge"));
    }
}
