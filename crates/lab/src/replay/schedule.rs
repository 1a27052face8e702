//! Says when each request is due.

use std::sync::Arc;
use std::time::Duration;

use crate::simulate::Trace;

/// By default, each request gets time for itself and for its body, at rates that any cache on any
/// machine should manage. Speeding up the logged times would send a minute's downloads at once, and
/// the cache would drop writes that it keeps up with in production.
const AUTO_REQUESTS_PER_SECOND: f64 = 2000.0;
const AUTO_BYTES_PER_SECOND: f64 = 100e6;
/// A short log is stretched to this.
const AUTO_SECONDS_MIN: f64 = 5.0;

/// How fast to send.
#[derive(Debug, Clone, Copy)]
pub enum Pace {
    /// By the logged times, this many times as fast.
    Speed(f64),
    /// This many requests a second, whatever the logged times.
    Rate(f64),
    /// With time for each body, but no slower in all than the log.
    Auto,
}

/// A pace applied to a trace.
#[derive(Debug, Clone)]
pub struct Schedule {
    /// Over the logged times, on average. `None` for an even rate, or with no times.
    pub(super) speed: Option<f64>,
    /// The pace at the end, as a multiple of that at the start.
    pub(super) ramp: f64,
    /// When the last request has left.
    pub(super) seconds: f64,
    spacing: Spacing,
}

#[derive(Debug, Clone)]
enum Spacing {
    Even,
    /// Requests logged at one time are spread over the log's time resolution.
    Logged {
        resolution_ms: u64,
    },
    /// By request: the share of the run that is given to those before it.
    BySize(Arc<[f64]>),
}

impl Schedule {
    /// `None` if the pace needs logged times, and there are none.
    pub fn new(trace: &Trace, pace: Pace, ramp: f64) -> Option<Self> {
        let gaps = trace.ticks.windows(2).map(|pair| pair[1].milliseconds - pair[0].milliseconds);
        let resolution_ms = gaps.fold(1000, u64::min);
        let logged_ms = trace.milliseconds().saturating_add(resolution_ms);
        let logged = if trace.ticks.is_empty() { None } else { Some(logged_ms as f64 / 1e3) };
        let (speed, seconds, spacing) = match pace {
            Pace::Speed(speed) => (Some(speed), logged? / speed, Spacing::Logged { resolution_ms }),
            Pace::Rate(rate) => (None, trace.requests.len() as f64 / rate, Spacing::Even),
            Pace::Auto => {
                let (needed, spacing) = Spacing::by_size(trace);
                let seconds = needed.max(AUTO_SECONDS_MIN).min(logged.unwrap_or(f64::MAX));
                (logged.map(|logged| logged / seconds), seconds, spacing)
            }
        };
        Some(Self { speed, ramp, seconds: seconds * 2.0 / (1.0 + ramp), spacing })
    }

    /// How long one run takes, if the cache keeps up.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// When a request is due, from the run's start.
    pub(super) fn due(&self, trace: &Trace, index: usize) -> Duration {
        let done = match &self.spacing {
            Spacing::Even => index as f64 / trace.requests.len() as f64,
            Spacing::Logged { resolution_ms } => logged_share(trace, index, *resolution_ms),
            Spacing::BySize(shares) => shares[index],
        };
        // The pace grows evenly with time, so the share that is done grows with its square.
        let pace = (1.0 + (self.ramp * self.ramp - 1.0) * done).sqrt();
        let elapsed = done * (1.0 + self.ramp) / (1.0 + pace);
        Duration::from_secs_f64(self.seconds * elapsed)
    }
}

impl Spacing {
    /// With the seconds that all requests need.
    fn by_size(trace: &Trace) -> (f64, Self) {
        let needs = trace.requests.iter().map(|request| {
            let bytes = if request.is_head() { 0 } else { trace.sizes[request.object()] };
            1.0 / AUTO_REQUESTS_PER_SECOND + bytes as f64 / AUTO_BYTES_PER_SECOND
        });
        let all = needs.clone().sum::<f64>();
        let mut so_far = 0.0;
        let shares = needs.map(|need| {
            so_far += need;
            (so_far - need) / all
        });
        (all, Self::BySize(shares.collect()))
    }
}

fn logged_share(trace: &Trace, index: usize, resolution_ms: u64) -> f64 {
    let next = trace.ticks.partition_point(|tick| tick.index <= index);
    let tick = trace.ticks[next - 1];
    let end = trace.ticks.get(next).map_or(trace.requests.len(), |tick| tick.index);
    let within = (index - tick.index) as f64 / (end - tick.index) as f64;
    let resolution = resolution_ms as f64;
    (tick.milliseconds as f64 + within * resolution) / (trace.milliseconds() as f64 + resolution)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn milliseconds(trace: &Trace, pace: Pace, ramp: f64) -> Vec<u64> {
        let schedule = Schedule::new(trace, pace, ramp).unwrap();
        let due = |index| (schedule.due(trace, index).as_secs_f64() * 1e3).round() as u64;
        (0..trace.requests.len()).map(due).collect()
    }

    #[test]
    fn requests_of_one_logged_second_are_spread_over_it() {
        let mut trace = Trace::of((0..6).map(|id| (id, 1)));
        trace.ticks.retain(|tick| tick.index == 0 || tick.index == 4);

        assert_eq!(milliseconds(&trace, Pace::Speed(10.0), 1.0), [0, 25, 50, 75, 400, 450]);
        assert_eq!(milliseconds(&trace, Pace::Rate(100.0), 1.0), [0, 10, 20, 30, 40, 50]);
    }

    #[test]
    fn by_default_a_large_body_is_given_time_to_pass_but_the_log_is_never_slowed() {
        let mut trace = Trace::of([(1, 50_000), (2, 599_950_000), (3, 50_000), (1, 50_000)]);
        assert_eq!(Schedule::new(&trace, Pace::Auto, 1.0).unwrap().seconds(), 4.0);

        trace.ticks[3].milliseconds = 86_400_000;
        assert_eq!(milliseconds(&trace, Pace::Auto, 1.0), [0, 1, 6001, 6002]);
    }

    #[test]
    fn a_ramp_starts_at_the_pace_and_ends_at_its_multiple() {
        let due = milliseconds(&Trace::of((0..1000).map(|id| (id, 1))), Pace::Rate(10.0), 4.0);

        assert_eq!((due[1] - due[0], due[999] - due[998]), (100, 25));
    }

    #[test]
    fn a_log_without_times_has_no_speed() {
        let mut trace = Trace::of([(1, 1), (2, 1)]);
        trace.ticks.clear();

        assert!(Schedule::new(&trace, Pace::Speed(2.0), 1.0).is_none());
        assert_eq!(milliseconds(&trace, Pace::Auto, 1.0), [0, 2500]);
    }
}
