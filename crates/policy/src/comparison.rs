//! What is known of whether a URL gives a client with credentials the same as an anonymous one.

use std::time::Duration;

use http::StatusCode;

use crate::Time;

/// How long a URL that was found to be personal is left alone before it is compared again.
const PERSONAL_FOR: Duration = Duration::from_secs(120);

/// The state of a URL's comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Its first anonymous response is being fetched, and may yet turn out to differ.
    Pending,
    /// The two had the same status and body.
    Matched {
        /// That status.
        status: StatusCode,
        /// The [names of the credentials](crate::Rules::credential_names) that were tried.
        names: u64,
        /// When the anonymous response goes stale. A match of an error or a redirect ends then.
        expiry: Time,
    },
    /// They differed. That holds until another comparison matches.
    Personal {
        /// When they may be compared again.
        until: Time,
    },
}

impl Comparison {
    /// The state after a difference was found at `now`.
    pub fn personal(now: Time) -> Comparison {
        Comparison::Personal { until: now + PERSONAL_FOR }
    }

    /// The state after a match, where it was `before`.
    pub fn matched(
        before: Option<Comparison>,
        status: StatusCode,
        names: u64,
        expiry: Time,
    ) -> Comparison {
        let earlier = match before {
            Some(Comparison::Matched { status: same, names, .. }) if same == status => names,
            _ => 0,
        };
        Comparison::Matched { status, names: names | earlier, expiry }
    }

    /// Whether a response with `status` was found to be the same for credentials with these
    /// `names`. A visitor's consent cookie proves nothing about a member's session.
    pub fn vouches_for(self, status: StatusCode, names: u64, now: Time) -> bool {
        let Comparison::Matched { status: matched, names: tried, expiry } = self else {
            return false;
        };
        matched == status && names & !tried == 0 && (status.is_success() || now < expiry)
    }

    /// Whether the URL must not be compared again yet.
    pub fn is_resting(self, now: Time) -> bool {
        matches!(self, Comparison::Personal { until } if now < until)
    }
}
