//! Samples a run as it goes, on a thread of its own, since reading `/proc` can take milliseconds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use super::origin::OriginLog;
use super::recorder::{Latency, Recorder, RequestCounts};
use super::system::{MachineCounters, MachineUsage, ProcessUsage, machine_counters, process_usage};

const SAMPLES: f64 = 60.0;
const INTERVAL_MIN: Duration = Duration::from_millis(250);

/// What happened in one interval.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Sample {
    /// When it ended, since the run's start.
    pub(super) seconds: f64,
    /// How long it was.
    pub(super) interval: f64,
    /// Requests that fell due, and requests that ended.
    pub(super) due: u64,
    pub(super) ended: u64,
    /// The longest that the replay itself was late in sending.
    pub(super) lag_ms: f64,
    pub(super) hit_ratio: Option<f64>,
    pub(super) latency_ms: Option<Latency>,
    pub(super) origin_requests: u64,
    pub(super) origin_bytes: u64,
    pub(super) process: Option<ProcessUsage>,
    pub(super) machine: Option<MachineUsage>,
}

/// Counters that only grow, at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct CounterSnapshot {
    pub(super) time: Instant,
    origin_requests: u64,
    origin_bytes: u64,
    process: Option<ProcessUsage>,
    machine: Option<MachineCounters>,
}

impl CounterSnapshot {
    pub(super) fn now(origin_log: &OriginLog, pid: Option<u32>) -> Self {
        Self {
            process: pid.and_then(process_usage),
            machine: machine_counters(),
            origin_requests: origin_log.requests.load(Relaxed),
            origin_bytes: origin_log.bytes.load(Relaxed),
            time: Instant::now(),
        }
    }

    pub(super) fn process_since(&self, earlier: &Self) -> Option<ProcessUsage> {
        Some(self.process?.since(&earlier.process?))
    }

    pub(super) fn machine_since(&self, earlier: &Self) -> Option<MachineUsage> {
        Some(self.machine?.since(&earlier.machine?))
    }
}

/// Samples until it is finished or dropped.
pub(super) struct Sampler {
    stop: Sender<()>,
    thread: JoinHandle<Vec<Sample>>,
}

impl Sampler {
    pub(super) fn start(
        first: CounterSnapshot,
        planned_seconds: f64,
        recorder: Arc<Mutex<Recorder>>,
        origin_log: Arc<OriginLog>,
        pid: Option<u32>,
    ) -> Self {
        let interval = Duration::from_secs_f64(planned_seconds / SAMPLES).max(INTERVAL_MIN);
        let (stop, stopped) = channel();
        let thread = thread::spawn(move || {
            let mut samples = Vec::new();
            let mut earlier = first;
            loop {
                let is_last = stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
                let now = CounterSnapshot::now(&origin_log, pid);
                let fresh = RequestCounts::new();
                let counts = std::mem::replace(&mut recorder.lock().recent, fresh);
                samples.push(sample(&counts, first.time, &earlier, &now));
                if is_last {
                    return samples;
                }
                earlier = now;
            }
        });
        Self { stop, thread }
    }

    pub(super) fn finish(self) -> Vec<Sample> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn sample(
    counts: &RequestCounts,
    start: Instant,
    earlier: &CounterSnapshot,
    now: &CounterSnapshot,
) -> Sample {
    Sample {
        seconds: (now.time - start).as_secs_f64(),
        interval: (now.time - earlier.time).as_secs_f64(),
        due: counts.due,
        ended: counts.latencies.len(),
        lag_ms: counts.lag.as_secs_f64() * 1e3,
        hit_ratio: if counts.gets > 0 {
            Some(counts.hits as f64 / counts.gets as f64)
        } else {
            None
        },
        latency_ms: counts.latency(),
        origin_requests: now.origin_requests - earlier.origin_requests,
        origin_bytes: now.origin_bytes - earlier.origin_bytes,
        process: now.process_since(earlier),
        machine: now.machine_since(earlier),
    }
}

/// The offered rate at which the cache fell behind and never caught up: from then until the last
/// request was sent, over a quarter of a second's worth was always unanswered.
pub(super) fn fell_behind_at(samples: &[Sample], origin_delay: Duration) -> Option<f64> {
    const INTERVALS_MIN: usize = 3;
    let allowed = 0.25 + origin_delay.as_secs_f64();
    let last = samples.iter().rposition(|sample| sample.due > 0)?;
    let mut open = 0;
    let mut since = None;
    for (at, sample) in samples[..=last].iter().enumerate() {
        open = (open + sample.due).saturating_sub(sample.ended);
        let rate = sample.due as f64 / sample.interval;
        since = if open as f64 > rate * allowed { since.or(Some((at, rate))) } else { None };
    }
    let (first, rate) = since?;
    if last - first + 1 >= INTERVALS_MIN { Some(rate) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn behind_at(due_and_ended: &[(u64, u64)]) -> Option<f64> {
        let snapshot = CounterSnapshot::now(&OriginLog::default(), None);
        let empty = sample(&RequestCounts::new(), snapshot.time, &snapshot, &snapshot);
        let sample = |&(due, ended)| Sample { interval: 1.0, due, ended, ..empty.clone() };
        fell_behind_at(&due_and_ended.iter().map(sample).collect::<Vec<_>>(), Duration::ZERO)
    }

    #[test]
    fn a_cache_has_fallen_behind_only_if_it_never_catches_up() {
        let stall = [(100, 100), (200, 0), (300, 0), (400, 900), (500, 500)];
        let overload = [(100, 100), (200, 200), (300, 200), (400, 200), (500, 200), (0, 600)];

        assert_eq!((behind_at(&stall), behind_at(&overload)), (None, Some(300.0)));
    }
}
