//! All of an edge's sets, and their figures.

use forestall_metrics::Sample;
use serde_json::{Map, json};

use super::set::{Count, Set};
use crate::StartError;
use crate::config::ids::SetSettings;
use crate::edge::Edge;

/// Each count's metric, which is `id_` and its key at `/ids`.
const COUNTS: [(Count, &str, &str); 9] = [
    (Count::Absent, "id_absent", "Requests for ids that the filter called absent"),
    (Count::Compared, "id_compared", "Absent ids that were forwarded, in the shadow or as audits"),
    (Count::Mismatched, "id_mismatched", "Absent ids that the origin gave no 404"),
    (Count::WrongAbsent, "id_wrong_absent", "Absent ids that the origin gave a 2xx or a 304"),
    (Count::Announced, "id_announced", "Ids that the edge announced"),
    (Count::AnnounceFailed, "id_announce_failures", "Announces that failed"),
    (Count::SyncFailed, "id_sync_failures", "Waits for a publisher after a write that failed"),
    (
        Count::Unsettled,
        "id_unsettled_writes",
        "Writes of unknown outcome, whose tickets stayed open",
    ),
    (Count::Unnamed, "id_unnamed_creates", "201s that named no id to announce"),
];

#[derive(Debug)]
pub(crate) struct Sets(pub(super) Vec<Set>);

impl Sets {
    pub(crate) fn new(settings: Vec<SetSettings>, workers: usize) -> Result<Sets, StartError> {
        let sets: Result<_, _> = settings.into_iter().map(|set| Set::start(set, workers)).collect();
        sets.map(Sets).map_err(|error| StartError::Source(error.to_string()))
    }

    pub(super) fn get(&self, index: usize) -> &Set {
        &self.0[index]
    }

    /// How many sets let every request pass.
    pub(crate) fn filters_unavailable(&self, edge: &Edge) -> usize {
        self.0.iter().filter(|set| trouble(set, edge).is_some()).count()
    }

    pub(crate) fn samples(&self, edge: &Edge) -> Vec<Sample> {
        let of_set = |set: &Set| {
            let (status, is_gating) = (set.reader.status(), trouble(set, edge).is_none());
            let counts =
                COUNTS.map(|(what, name, help)| Sample::counter(name, help, set.total(what)));
            let others = [
                Sample::gauge(
                    "id_claiming",
                    "1 while the set may call ids absent",
                    is_gating.into(),
                ),
                Sample::gauge("id_filter_bytes", "The filter's size", status.filter_bytes as u64),
                Sample::counter("id_downloads", "Snapshots that were downloaded", status.downloads),
                Sample::counter(
                    "id_feed_failures",
                    "Polls and downloads that failed",
                    status.failures,
                ),
            ];
            let all = counts.into_iter().chain(others);
            all.map(|sample| sample.labelled("set", &set.name)).collect::<Vec<_>>()
        };
        self.0.iter().flat_map(of_set).collect()
    }

    /// The JSON at `/ids`.
    pub(crate) fn report(&self, edge: &Edge) -> String {
        let mut all = Map::new();
        for set in &self.0 {
            let mismatches = set.mismatches.lock().clone().into_iter().map(
                |(path, (status, count))| json!({ "path": path, "status": status, "count": count }),
            );
            let status = set.reader.status();
            let mut object = json!({
                "mode": set.mode,
                "key": status.key_type.map(forestall_ids::KeyType::name),
                "publisher_mode": status.mode.map(forestall_ids::Mode::name),
                "trouble": trouble(set, edge),
                "mismatches": mismatches.collect::<Vec<_>>(),
            });
            for (what, name, _) in COUNTS {
                object[name.trim_start_matches("id_")] = set.total(what).into();
            }
            all.insert(set.name.clone(), object);
        }
        format!("{:#}\n", json!({ "sets": all }))
    }
}

/// Why the set lets every request pass.
fn trouble(set: &Set, edge: &Edge) -> Option<String> {
    let status = set.reader.status();
    if !edge.filters {
        Some("filters are off".to_owned())
    } else if let Some(why) = set.distrust() {
        Some(why.to_owned())
    } else {
        status
            .claim
            .is_zero()
            .then(|| status.trouble.unwrap_or("there is no live claim".to_owned()))
    }
}
