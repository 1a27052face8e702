//! Limits the bytes written each day, to spare an SSD.

use forestall_policy::Time;

const DAY_MILLIS: i128 = 24 * 60 * 60 * 1000;

/// A token bucket that holds up to an hour's share. Writing goes on while the balance is above
/// zero, so one object may overdraw it.
#[derive(Clone, Copy, Debug)]
pub(super) struct WriteBudget {
    bytes_a_day: u64,
    balance: i64,
    at: Time,
}

impl WriteBudget {
    /// Resumes from what [`Self::saved`] returned, so that restarting does not refill the budget.
    pub(super) fn new(bytes_a_day: u64, saved: Option<(i64, u64)>) -> WriteBudget {
        let (balance, at) = saved.unwrap_or((i64::MAX, 0));
        let balance_max = bytes_a_day as i64;
        WriteBudget {
            bytes_a_day,
            balance: balance.clamp(-balance_max, balance_max / 24),
            at: Time(at),
        }
    }

    pub(super) fn saved(&self) -> (i64, u64) {
        (self.balance, self.at.0)
    }

    pub(super) fn advance(&mut self, now: Time) {
        let millis = i128::from(now.0.saturating_sub(self.at.0));
        let refill = millis * i128::from(self.bytes_a_day) / DAY_MILLIS;
        // With a small budget a short interval refills nothing. Keep `at`, so that the interval
        // still counts.
        if refill > 0 || now < self.at {
            let balance_max = i128::from(self.bytes_a_day / 24);
            self.balance = (i128::from(self.balance) + refill).min(balance_max) as i64;
            self.at = now;
        }
    }

    pub(super) fn spend(&mut self, bytes: u64) {
        self.balance = self.balance.saturating_sub_unsigned(bytes);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.balance <= 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_pressure_writes_a_day_and_an_hour_at_most_however_often_it_restarts() {
        let mut budget = WriteBudget::new(24_000_000, None);
        let mut written = 0;
        for second in 1..=86_400 {
            budget = WriteBudget::new(24_000_000, Some(budget.saved()));
            budget.advance(Time(second * 1000));
            while !budget.is_spent() {
                budget.spend(5000);
                written += 5000;
            }
        }
        assert!((24_000_000..=25_005_000).contains(&written), "{written}");
    }
}
