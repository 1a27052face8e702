//! All of an edge's id sets, and their metrics.

use forestall_ids::{KeyType, Mode};
use forestall_metrics::Sample;
use serde_json::{Map, Value, json};

use super::set::{Set, SetCounter};
use crate::config::ids::SetSettings;
use crate::edge::Edge;
use crate::error::StartError;

/// Each counter's metric and its description. Its key at `/ids` is the name without `id_`.
#[rustfmt::skip]
const COUNTERS: [(SetCounter, &str, &str); 9] = [
    (SetCounter::Absent, "id_absent",
        "Requests for ids that the filter called absent"),
    (SetCounter::Compared, "id_compared",
        "Absent ids that were forwarded, in the shadow or as audits"),
    (SetCounter::Mismatched, "id_mismatched",
        "Absent ids that the origin gave no 404"),
    (SetCounter::WrongAbsent, "id_wrong_absent",
        "Absent ids that the origin gave a 2xx or a 304"),
    (SetCounter::Announced, "id_announced",
        "Ids that the edge announced"),
    (SetCounter::AnnounceFailures, "id_announce_failures",
        "Announces that failed"),
    (SetCounter::SyncFailures, "id_sync_failures",
        "Waits for a publisher after a write that failed"),
    (SetCounter::UnsettledWrites, "id_unsettled_writes",
        "Writes of unknown outcome, whose tickets stayed open"),
    (SetCounter::UnnamedCreates, "id_unnamed_creates",
        "201s that named no id to announce"),
];

#[derive(Debug)]
pub(crate) struct Sets(Vec<Set>);

impl Sets {
    pub(crate) fn new(settings: Vec<SetSettings>, workers: usize) -> Result<Sets, StartError> {
        let sets: Result<_, _> = settings.into_iter().map(|set| Set::start(set, workers)).collect();
        sets.map(Sets).map_err(|error| StartError::Source(error.to_string()))
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &Set {
        &self.0[index]
    }

    pub(super) fn iter(&self) -> std::slice::Iter<'_, Set> {
        self.0.iter()
    }

    /// How many sets let every request pass.
    pub(crate) fn filters_unavailable(&self, edge: &Edge) -> usize {
        self.iter().filter(|set| why_unavailable(set, edge).is_some()).count()
    }

    pub(crate) fn samples(&self, edge: &Edge) -> Vec<Sample> {
        self.iter().flat_map(|set| samples_of(set, edge)).collect()
    }

    /// The JSON at `/ids`.
    pub(crate) fn report(&self, edge: &Edge) -> String {
        let sets: Map<_, _> =
            self.iter().map(|set| (set.name.clone(), report_of(set, edge))).collect();
        format!("{:#}\n", json!({ "sets": sets }))
    }
}

fn samples_of(set: &Set, edge: &Edge) -> Vec<Sample> {
    let status = set.reader.status();
    let is_available = why_unavailable(set, edge).is_none();
    let counters =
        COUNTERS.map(|(counter, name, help)| Sample::counter(name, help, set.total(counter)));
    let others = [
        Sample::gauge("id_claiming", "1 while the set may call ids absent", is_available.into()),
        Sample::gauge("id_filter_bytes", "The filter's size", status.filter_bytes as u64),
        Sample::counter("id_downloads", "Snapshots that were downloaded", status.downloads),
        Sample::counter("id_feed_failures", "Polls and downloads that failed", status.failures),
    ];
    counters.into_iter().chain(others).map(|sample| sample.labelled("set", &set.name)).collect()
}

fn report_of(set: &Set, edge: &Edge) -> Value {
    let mut mismatches = Vec::new();
    for (path, mismatch) in set.mismatches.lock().iter() {
        mismatches
            .push(json!({ "path": path, "status": mismatch.status, "count": mismatch.count }));
    }
    let status = set.reader.status();
    let mut report = json!({
        "mode": set.mode,
        "key": status.key_type.map(KeyType::name),
        "publisher_mode": status.mode.map(Mode::name),
        "trouble": why_unavailable(set, edge),
        "mismatches": mismatches,
    });
    for (counter, name, _) in COUNTERS {
        report[name.trim_start_matches("id_")] = set.total(counter).into();
    }
    report
}

/// Why the set lets every request pass, if it does.
fn why_unavailable(set: &Set, edge: &Edge) -> Option<String> {
    if let Some(why) = set.why_suspended(edge) {
        return Some(why.to_owned());
    }
    let status = set.reader.status();
    if status.claim.is_zero() {
        return Some(status.trouble.unwrap_or_else(|| "there is no live claim".to_owned()));
    }
    None
}
