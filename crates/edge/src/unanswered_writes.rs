//! The schedule for purging again the URLs of writes that an origin never answered.
//!
//! Nobody knows when such a write is committed. A fetch before that would store the old page again,
//! so its purge is repeated for some minutes.

use std::collections::HashMap;
use std::time::Duration;

use forestall_policy::Time;
use parking_lot::Mutex;

use crate::throttle::Throttle;

/// The interval doubles from the first to the last, which makes 17 minutes in all.
const INTERVAL_MIN: Duration = Duration::from_secs(1);
const INTERVAL_MAX: Duration = Duration::from_secs(512);
/// For all URLs together, each with [`OVERHEAD_BYTES`] for its bookkeeping.
const BYTES_MAX: usize = 4 << 20;
const OVERHEAD_BYTES: usize = 128;

/// A host and a target.
type Url = (String, String);

/// The writes that an origin may yet commit.
#[derive(Debug, Default)]
pub(crate) struct UnansweredWrites(Mutex<Schedule>);

#[derive(Debug, Default)]
struct Schedule {
    repeats: HashMap<Url, Repeat>,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
struct Repeat {
    due: Time,
    interval: Duration,
}

impl UnansweredWrites {
    /// Starts the repeats for a URL, or starts them over.
    pub(crate) fn add(&self, host: &str, target: &str, now: Time) {
        static LOG: Throttle = Throttle::new();
        let url = (host.to_owned(), target.to_owned());
        let first = Repeat { due: now + INTERVAL_MIN, interval: INTERVAL_MIN };
        let mut schedule = self.0.lock();
        if let Some(repeat) = schedule.repeats.get_mut(&url) {
            *repeat = Repeat { due: repeat.due.min(first.due), ..first };
        } else if schedule.bytes + bytes_of(&url) <= BYTES_MAX {
            schedule.bytes += bytes_of(&url);
            schedule.repeats.insert(url, first);
        } else if LOG.allows() {
            tracing::warn!(
                "too many writes got no answer from their origin; further ones are purged only once"
            );
        }
    }

    /// The hosts and targets that have repeats left.
    pub(crate) fn all(&self) -> Vec<Url> {
        self.0.lock().repeats.keys().cloned().collect()
    }

    /// The hosts and targets to purge now. Each is scheduled again, until its last repeat.
    pub(crate) fn take_due(&self, now: Time) -> Vec<Url> {
        let Schedule { repeats, bytes } = &mut *self.0.lock();
        let mut due = Vec::new();
        repeats.retain(|url, repeat| {
            if now < repeat.due {
                return true;
            }
            due.push(url.clone());
            repeat.interval *= 2;
            repeat.due = now + repeat.interval;
            let is_finished = repeat.interval > INTERVAL_MAX;
            if is_finished {
                *bytes -= bytes_of(url);
            }
            !is_finished
        });
        due
    }
}

fn bytes_of((host, target): &Url) -> usize {
    OVERHEAD_BYTES + host.len() + target.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_thin_out_and_end_and_their_number_is_bounded() {
        let writes = UnansweredWrites::default();
        let target = |number: usize| format!("/{number:01000}");
        writes.add("a.test", &target(0), Time(0));

        let is_due = |&second: &u64| !writes.take_due(Time(second * 1000)).is_empty();
        let seconds: Vec<_> = (0..3600).filter(is_due).collect();
        assert_eq!(seconds, [1, 3, 7, 15, 31, 63, 127, 255, 511, 1023]);
        assert_eq!(writes.0.lock().bytes, 0);

        for number in 0..10_000 {
            writes.add("a.test", &target(number), Time(0));
        }
        let url_bytes = bytes_of(&("a.test".to_owned(), target(0)));
        assert_eq!(writes.0.lock().repeats.len(), BYTES_MAX / url_bytes);
    }
}
