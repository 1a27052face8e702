//! Says when each request is due.

use std::time::Duration;

use crate::simulate::Trace;

/// The mean rate when none is asked for: one that any cache on any machine should manage.
const DEFAULT_RATE: f64 = 2000.0;
/// A short log is stretched to this, so that its requests do not all overlap.
const DEFAULT_SECONDS_MIN: f64 = 5.0;

/// How fast to send.
#[derive(Debug, Clone, Copy)]
pub enum Pace {
    /// By the logged times, this many times as fast.
    Speed(f64),
    /// This many requests a second, whatever the logged times.
    Rate(f64),
    /// By the logged times, at a gentle mean rate.
    Gentle,
}

/// A pace, laid over a trace.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    /// Over the logged times. `None` for an even rate.
    pub(super) speed: Option<f64>,
    /// The pace at the end, as a multiple of that at the start.
    pub(super) ramp: f64,
    /// When the last request has left.
    pub(super) seconds: f64,
    /// Requests logged at one time are spread over this long, the finest step that the log shows.
    grain_ms: u64,
}

impl Schedule {
    /// `None` if the pace needs logged times, and there are none.
    pub fn new(trace: &Trace, pace: Pace, ramp: f64) -> Option<Self> {
        let gaps = trace.ticks.windows(2).map(|pair| pair[1].milliseconds - pair[0].milliseconds);
        let grain_ms = gaps.fold(1000, u64::min);
        let logged = trace.milliseconds().saturating_add(grain_ms) as f64 / 1e3;
        let requests = trace.steps.len() as f64;
        let gentle = (requests / DEFAULT_RATE).max(DEFAULT_SECONDS_MIN);
        let (speed, seconds) = match pace {
            Pace::Speed(_) if trace.ticks.is_empty() => return None,
            Pace::Speed(speed) => (Some(speed), logged / speed),
            Pace::Rate(rate) => (None, requests / rate),
            Pace::Gentle if trace.ticks.is_empty() => (None, gentle),
            Pace::Gentle => (Some((logged / gentle).max(1.0)), gentle.min(logged)),
        };
        Some(Self { speed, ramp, seconds: seconds * 2.0 / (1.0 + ramp), grain_ms })
    }

    /// How long one run takes, if the cache keeps up.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// When a step is due, from the run's start.
    pub(super) fn due(&self, trace: &Trace, step: usize) -> Duration {
        let done = match self.speed {
            Some(_) => self.logged_share(trace, step),
            None => step as f64 / trace.steps.len() as f64,
        };
        // The pace grows evenly with time, so the share that is done grows with its square.
        let pace = (1.0 + (self.ramp * self.ramp - 1.0) * done).sqrt();
        let elapsed = done * (1.0 + self.ramp) / (1.0 + pace);
        Duration::from_secs_f64(self.seconds * elapsed)
    }

    fn logged_share(&self, trace: &Trace, step: usize) -> f64 {
        let next = trace.ticks.partition_point(|tick| tick.step <= step);
        let tick = trace.ticks[next - 1];
        let end = trace.ticks.get(next).map_or(trace.steps.len(), |tick| tick.step);
        let within = (step - tick.step) as f64 / (end - tick.step) as f64;
        let grain = self.grain_ms as f64;
        (tick.milliseconds as f64 + within * grain) / (trace.milliseconds() as f64 + grain)
    }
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
