//! When a host's certificate is next ordered. It does no I/O. All times are in Unix seconds.
//!
//! The schedule is kept in the store, so a fleet makes no more tries than one edge would.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::server::Certificate;

const HOUR: u64 = 3600;
/// Doubled by each failure. That makes five tries in the first hour, as Let's Encrypt allows.
pub(super) const BACKOFF_MIN: u64 = 120;
const BACKOFF_MAX: u64 = 4 * HOUR;
/// Let's Encrypt's longest rate limits last a week.
pub(super) const PAUSE_MAX: u64 = 7 * 24 * HOUR;
/// How often renewal information is asked for, unless the authority says.
pub(super) const CHECK_INTERVAL: u64 = 6 * HOUR;
/// RFC 9773 §4.3.2
const CHECK_INTERVAL_MIN: u64 = 60;
const CHECK_INTERVAL_MAX: u64 = 24 * HOUR;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Schedule {
    /// No order starts earlier, even after a restart.
    not_before: u64,
    pub(super) failure: Option<Failure>,
    renewal: Option<Renewal>,
}

/// The last order, if it failed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Failure {
    /// How many have failed in a row.
    count: u32,
    at: u64,
    pub(super) reason: String,
}

/// What the authority has said about renewing one certificate (RFC 9773).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Renewal {
    serial: String,
    window: Option<Range<u64>>,
    /// Chosen at random in the window.
    renew_at: Option<u64>,
    check_at: u64,
}

impl Schedule {
    /// When `certificate` should be replaced, pauses aside.
    pub(super) fn renewal_time(&self, certificate: Option<&Certificate>) -> u64 {
        let Some(certificate) = certificate else { return 0 };
        match self.renewal_of(certificate).and_then(|renewal| renewal.renew_at) {
            // Leave time for retries, whatever the authority says.
            Some(time) => time.min(certificate.time_at_fraction(9, 10)),
            None => certificate.time_at_fraction(2, 3),
        }
    }

    /// When to ask the authority about renewing `certificate`.
    pub(super) fn check_time(&self, certificate: &Certificate, now: u64) -> u64 {
        self.renewal_of(certificate).map_or(0, |renewal| plausible(renewal.check_at, now))
    }

    /// When the next order may start. The back-off counts only up to `backoff_max`.
    pub(super) fn pause_end(&self, backoff_max: u64, now: u64) -> u64 {
        let backoff_end = self.failure.as_ref().map_or(0, |failure| {
            let doubled = BACKOFF_MIN << failure.count.saturating_sub(1).min(16);
            failure.at.saturating_add(doubled.min(BACKOFF_MAX).min(backoff_max))
        });
        plausible(backoff_end, now).max(plausible(self.not_before, now))
    }

    pub(super) fn record_success(&mut self, certificate: &Certificate, now: u64) {
        // Do not order in a loop if a new certificate is due at once, by a clock that is far ahead
        // or by the authority's advice.
        let pause = match certificate.time_at_fraction(2, 3).saturating_sub(now) {
            0 => BACKOFF_MAX,
            time_left => BACKOFF_MAX.min(time_left / 2),
        };
        *self = Schedule { not_before: now + pause, ..Schedule::default() };
    }

    pub(super) fn record_failure(&mut self, reason: String, retry_after: u64, now: u64) {
        let count = self.failure.as_ref().map_or(0, |failure| failure.count).saturating_add(1);
        self.failure = Some(Failure { count, at: now, reason });
        self.not_before = now + retry_after;
    }

    /// Without a usable `window`, an earlier one stays in force.
    pub(super) fn record_check(
        &mut self,
        certificate: &Certificate,
        window: Option<Range<u64>>,
        interval: u64,
        now: u64,
    ) {
        let check_at = now + interval.clamp(CHECK_INTERVAL_MIN, CHECK_INTERVAL_MAX);
        let serial = certificate.serial.clone();
        let mut renewal = match self.renewal_of(certificate) {
            Some(earlier) => Renewal { check_at, ..earlier.clone() },
            None => Renewal { serial, window: None, renew_at: None, check_at },
        };
        if let Some(window) = window
            && !window.is_empty()
            && renewal.window.as_ref() != Some(&window)
        {
            renewal.renew_at = Some(fastrand::u64(window.clone()));
            renewal.window = Some(window);
        }
        self.renewal = Some(renewal);
    }

    fn renewal_of(&self, certificate: &Certificate) -> Option<&Renewal> {
        self.renewal.as_ref().filter(|renewal| renewal.serial == certificate.serial)
    }
}

/// A time beyond the longest pause was written by a wrong clock, and must not hold the fleet up.
fn plausible(time: u64, now: u64) -> u64 {
    if time > now + PAUSE_MAX + HOUR { 0 } else { time }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/acme/v1/localhost-39005-dir");

    fn certificate() -> Certificate {
        let pem = std::fs::read(format!("{FIXTURE}/localhost.pem")).expect("the fixture");
        Certificate::from_pem(&pem).expect("a certificate")
    }

    #[test]
    fn pauses_double_and_a_restart_shortens_them_but_never_the_authoritys_own() {
        let mut schedule = Schedule::default();
        let mut pauses = Vec::new();
        for _ in 0..100 {
            schedule.record_failure(String::new(), 0, 1000);
            pauses.push(schedule.pause_end(u64::MAX, 1000) - 1000);
        }
        assert_eq!([pauses[0], pauses[1], pauses[2], pauses[99]], [120, 240, 480, 4 * HOUR]);
        assert_eq!(schedule.pause_end(900, 1000), 1900);

        schedule.record_failure(String::new(), 10_800, 1000);

        assert_eq!(schedule.pause_end(0, 1000), 11_800);
    }

    #[test]
    fn a_pause_from_a_clock_that_is_far_ahead_is_ignored() {
        let mut schedule = Schedule::default();

        schedule.record_failure(String::new(), 10_800, 100 * PAUSE_MAX);

        assert_eq!(schedule.pause_end(u64::MAX, 1000), 0);
    }

    #[test]
    fn renewal_follows_a_usable_window_of_this_certificate_but_not_to_its_expiry() {
        let certificate = certificate();
        let at = |tenths| certificate.time_at_fraction(tenths, 10);
        let mut schedule = Schedule::default();
        let mut advise = |window| {
            schedule.record_check(&certificate, window, 0, at(0));
            assert_eq!(schedule.check_time(&certificate, at(0)), at(0) + 60);
            schedule.renewal_time(Some(&certificate))
        };

        assert_eq!(advise(None), certificate.time_at_fraction(2, 3));
        let chosen = advise(Some(at(1)..at(2)));
        assert!((at(1)..at(2)).contains(&chosen));
        for unchanged in [Some(at(1)..at(2)), Some(at(4)..at(3)), None] {
            assert_eq!(advise(unchanged), chosen);
        }
        assert_eq!(advise(Some(at(20)..at(30))), at(9));

        let mut successor = certificate.clone();
        successor.serial = "01".to_owned();
        assert_eq!(schedule.renewal_time(Some(&successor)), successor.time_at_fraction(2, 3));
    }

    #[test]
    fn a_schedule_of_version_1_is_read() {
        let bytes = std::fs::read(format!("{FIXTURE}/localhost.schedule.json")).expect("a file");

        let schedule: Schedule = serde_json::from_slice(&bytes).expect("it is read");

        assert_eq!(schedule.pause_end(u64::MAX, 1_798_200_000), 1_798_210_800);
        assert_eq!(schedule.renewal.and_then(|renewal| renewal.renew_at), Some(1_798_150_000));
    }
}
