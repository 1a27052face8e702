//! Ranks the reasons for misses, and the URLs that cost origins most.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::edge::Edge;
use crate::message::MissReason;
use crate::metrics::Counters;
use crate::worker::Worker;

const URLS_LISTED_MAX: usize = 20;

#[derive(Debug, Serialize)]
pub(super) struct RankedReason {
    reason: &'static str,
    explanation: &'static str,
    requests: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct RankedUrl {
    url: String,
    requests: u64,
    seconds: f64,
}

/// Since the start, the most common first.
pub(super) fn miss_reasons(workers: &[Arc<Worker>]) -> Vec<RankedReason> {
    let counters: Vec<_> = workers.iter().map(|worker| &worker.counters).collect();
    let rank = |&reason: &MissReason| RankedReason {
        reason: reason.name(),
        explanation: reason.explanation(),
        requests: Counters::misses(&counters, reason),
    };
    let mut ranked: Vec<_> = MissReason::ALL.iter().map(rank).collect();
    ranked.retain(|it| it.requests > 0);
    ranked.sort_by_key(|it| Reverse(it.requests));
    ranked
}

/// In the last five to ten minutes, by the time to their responses' heads. URLs that differ only in
/// a secret are one.
pub(super) fn costly_urls(workers: &[Arc<Worker>], edge: &Edge) -> Vec<RankedUrl> {
    let mut totals = HashMap::<_, (Duration, u64)>::new();
    for cost in workers.iter().flat_map(|worker| worker.origin_costs.recent(edge.clock.now())) {
        let url = String::from_utf8_lossy(&edge.log.live_redaction.url(&cost.url)).into_owned();
        let (time, requests) = totals.entry(url).or_default();
        *time += cost.time;
        *requests += cost.requests;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(_, total)| Reverse(total));
    totals.truncate(URLS_LISTED_MAX);
    let rank = |(url, (time, requests)): (String, (Duration, u64))| RankedUrl {
        url,
        requests,
        seconds: time.as_secs_f64(),
    };
    totals.into_iter().map(rank).collect()
}
