//! Says when each request is due.

use std::sync::Arc;
use std::time::Duration;

use crate::simulate::Trace;

/// When no pace is asked for, each request is given time for itself and for its body, at rates that
/// any cache on any machine should manage. Logged times will not do: sped up, a minute's downloads
/// come all at once, the cache drops writes, and the run says little about the logged traffic.
const GENTLE_REQUESTS_A_SECOND: f64 = 2000.0;
const GENTLE_BYTES_A_SECOND: f64 = 100e6;
/// A short log is stretched to this.
const GENTLE_SECONDS_MIN: f64 = 5.0;

/// How fast to send.
#[derive(Debug, Clone, Copy)]
pub enum Pace {
    /// By the logged times, this many times as fast.
    Speed(f64),
    /// This many requests a second, whatever the logged times.
    Rate(f64),
    /// With time for each body, but no slower in all than the log.
    Gentle,
}

/// A pace, laid over a trace.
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
    /// Requests logged at one time are spread over the finest step that the log shows.
    Logged {
        grain_ms: u64,
    },
    /// By step: the share of the run that is given to those before it.
    BySize(Arc<[f64]>),
}

impl Schedule {
    /// `None` if the pace needs logged times, and there are none.
    pub fn new(trace: &Trace, pace: Pace, ramp: f64) -> Option<Self> {
        let gaps = trace.ticks.windows(2).map(|pair| pair[1].milliseconds - pair[0].milliseconds);
        let grain_ms = gaps.fold(1000, u64::min);
        let logged = trace.milliseconds().saturating_add(grain_ms) as f64 / 1e3;
        let logged = Some(logged).filter(|_| !trace.ticks.is_empty());
        let (speed, seconds, spacing) = match pace {
            Pace::Speed(speed) => (Some(speed), logged? / speed, Spacing::Logged { grain_ms }),
            Pace::Rate(rate) => (None, trace.steps.len() as f64 / rate, Spacing::Even),
            Pace::Gentle => {
                let (needed, spacing) = Spacing::by_size(trace);
                let seconds = needed.max(GENTLE_SECONDS_MIN).min(logged.unwrap_or(f64::MAX));
                (logged.map(|logged| logged / seconds), seconds, spacing)
            }
        };
        Some(Self { speed, ramp, seconds: seconds * 2.0 / (1.0 + ramp), spacing })
    }

    /// How long one run takes, if the cache keeps up.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// When a step is due, from the run's start.
    pub(super) fn due(&self, trace: &Trace, step: usize) -> Duration {
        let done = match &self.spacing {
            Spacing::Even => step as f64 / trace.steps.len() as f64,
            Spacing::Logged { grain_ms } => logged_share(trace, step, *grain_ms),
            Spacing::BySize(shares) => shares[step],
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
        let needs = trace.steps.iter().map(|step| {
            let bytes = if step.is_head() { 0 } else { trace.sizes[step.object()] };
            1.0 / GENTLE_REQUESTS_A_SECOND + bytes as f64 / GENTLE_BYTES_A_SECOND
        });
        let (all, mut so_far) = (needs.clone().sum::<f64>(), 0.0);
        let shares = needs.map(|need| {
            so_far += need;
            (so_far - need) / all
        });
        (all, Self::BySize(shares.collect()))
    }
}

fn logged_share(trace: &Trace, step: usize, grain_ms: u64) -> f64 {
    let next = trace.ticks.partition_point(|tick| tick.step <= step);
    let tick = trace.ticks[next - 1];
    let end = trace.ticks.get(next).map_or(trace.steps.len(), |tick| tick.step);
    let within = (step - tick.step) as f64 / (end - tick.step) as f64;
    let grain = grain_ms as f64;
    (tick.milliseconds as f64 + within * grain) / (trace.milliseconds() as f64 + grain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn milliseconds(trace: &Trace, pace: Pace, ramp: f64) -> Vec<u64> {
        let schedule = Schedule::new(trace, pace, ramp).unwrap();
        let due = |step| (schedule.due(trace, step).as_secs_f64() * 1e3).round() as u64;
        (0..trace.steps.len()).map(due).collect()
    }

    #[test]
    fn requests_of_one_logged_second_are_spread_over_it() {
        let mut trace = Trace::of((0..6).map(|id| (id, 1)));
        trace.ticks.retain(|tick| tick.step == 0 || tick.step == 4);

        assert_eq!(milliseconds(&trace, Pace::Speed(10.0), 1.0), [0, 25, 50, 75, 400, 450]);
        assert_eq!(milliseconds(&trace, Pace::Rate(100.0), 1.0), [0, 10, 20, 30, 40, 50]);
    }

    #[test]
    fn by_default_a_large_body_is_given_time_to_pass_but_the_log_is_never_slowed() {
        let mut trace = Trace::of([(1, 50_000), (2, 599_950_000), (3, 50_000), (1, 50_000)]);
        assert_eq!(Schedule::new(&trace, Pace::Gentle, 1.0).unwrap().seconds(), 4.0);

        trace.ticks[3].milliseconds = 86_400_000;
        assert_eq!(milliseconds(&trace, Pace::Gentle, 1.0), [0, 1, 6001, 6002]);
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
        assert_eq!(milliseconds(&trace, Pace::Gentle, 1.0), [0, 2500]);
    }
}
