//! Keeps writes to so many bytes a day, for the sake of an SSD.

use forestall_policy::Time;

const DAY_MILLIS: i128 = 24 * 60 * 60 * 1000;

/// A balance that grows steadily up to an hour's share. Writing goes on while it is above zero, so
/// one object may overdraw it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    bytes_a_day: u64,
    balance: i64,
    at: Time,
}

impl Budget {
    /// Carries on from what [`Self::saved`] gave, so that a restart earns nothing.
    pub(super) fn new(bytes_a_day: u64, saved: Option<(i64, u64)>) -> Budget {
        let (balance, at) = saved.unwrap_or((i64::MAX, 0));
        let most = bytes_a_day as i64;
        Budget { bytes_a_day, balance: balance.clamp(-most, most / 24), at: Time(at) }
    }

    pub(super) fn saved(&self) -> (i64, u64) {
        (self.balance, self.at.0)
    }

    pub(super) fn advance(&mut self, now: Time) {
        let millis = i128::from(now.0.saturating_sub(self.at.0));
        let earned = millis * i128::from(self.bytes_a_day) / DAY_MILLIS;
        // A small budget earns nothing in a moment, and that moment must not be lost.
        if earned > 0 || now < self.at {
            let most = i128::from(self.bytes_a_day / 24);
            (self.balance, self.at) = ((i128::from(self.balance) + earned).min(most) as i64, now);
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
        let (mut budget, mut written) = (Budget::new(24_000_000, None), 0);
        for second in 1..=86_400 {
            budget = Budget::new(24_000_000, Some(budget.saved()));
            budget.advance(Time(second * 1000));
            while !budget.is_spent() {
                budget.spend(5000);
                written += 5000;
            }
        }
        assert!((24_000_000..=25_005_000).contains(&written), "{written}");
    }
}
