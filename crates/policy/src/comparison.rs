//! Records whether a URL gives a client with credentials the same response as an anonymous one.

use std::time::Duration;

use http::StatusCode;

use crate::Time;

/// How long a URL that was found to be personal is left alone before it is compared again.
const PERSONAL_FOR: Duration = Duration::from_secs(120);

/// The state of a URL's comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComparisonResult {
    /// Its first anonymous response is being fetched, and may yet turn out to differ.
    Pending,
    /// The two had the same status and body.
    Matched {
        /// That status.
        status: StatusCode,
        /// The [sets of credentials' names](crate::Rules::credential_names) that were tried last.
        names: [u64; 4],
        /// When the anonymous response goes stale. A match of an error or a redirect ends then.
        expiry: Time,
    },
    /// They differed. That holds until another comparison matches.
    Personal {
        /// When they may be compared again.
        until: Time,
    },
}

impl ComparisonResult {
    /// The state after a difference was found at `now`.
    pub fn personal(now: Time) -> ComparisonResult {
        ComparisonResult::Personal { until: now + PERSONAL_FOR }
    }

    /// The state after a match, where it was `before`.
    pub fn matched(
        before: Option<ComparisonResult>,
        status: StatusCode,
        names: u64,
        expiry: Time,
    ) -> ComparisonResult {
        let names = match before {
            Some(ComparisonResult::Matched { status: same, names: tried, .. })
                if same == status =>
            {
                if tried.contains(&names) {
                    tried
                } else {
                    [names, tried[0], tried[1], tried[2]]
                }
            }
            _ => [names; 4],
        };
        ComparisonResult::Matched { status, names, expiry }
    }

    /// The status of a response that was found to be the same for credentials with these `names`.
    /// A visitor's consent cookie proves nothing about a member's session.
    pub fn matched_status(self, names: u64, now: Time) -> Option<StatusCode> {
        let ComparisonResult::Matched { status, names: tried, expiry } = self else { return None };
        let is_current = status.is_success() || now < expiry;
        if is_current && tried.contains(&names) { Some(status) } else { None }
    }

    /// Whether the URL must not be compared again yet.
    pub fn is_too_recent_to_repeat(self, now: Time) -> bool {
        matches!(self, ComparisonResult::Personal { until } if now < until)
    }
}
