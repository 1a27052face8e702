//! What a set promises, and the limits on what traffic can grow.

use std::time::Duration;

use forestall_filter::KeyType;
use forestall_ids::Mode;

const FOLLOW_STALENESS: Duration = Duration::from_secs(2);

/// What a set promises.
#[derive(Clone, Debug)]
pub struct Terms {
    /// How it is kept true.
    pub mode: Mode,
    /// What its ids spell.
    pub key_type: KeyType,
    /// The false-positive rate that its filters are sized for.
    pub rate: f64,
    /// The pause between scans.
    pub every: Duration,
    /// The longest that a reader may trust one reply.
    pub lease: Duration,
    /// The staleness bound, if it is not the mode's default.
    pub staleness: Option<Duration>,
    /// Its limits.
    pub limits: Limits,
}

/// The most of each thing.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Registered readers. Further ones get no claims.
    pub readers: usize,
    /// Ids in open tickets. Past this no claims are given, and past twice this some are forgotten.
    pub tickets: usize,
    /// Additions that are remembered. A reader that is further behind starts from a snapshot.
    pub log: usize,
    /// Additions in one reply.
    pub additions_per_reply: usize,
}

impl Terms {
    /// The defaults.
    pub fn new(key_type: KeyType) -> Terms {
        Terms {
            mode: Mode::Scan,
            key_type,
            rate: 0.001,
            every: Duration::from_secs(60),
            lease: Duration::from_secs(2),
            staleness: None,
            limits: Limits {
                readers: 256,
                tickets: 100_000,
                log: 1 << 21,
                additions_per_reply: 16_384,
            },
        }
    }

    /// The staleness bound, when the last scan took `scan`.
    pub fn staleness_after(&self, scan: Duration) -> Duration {
        self.staleness.unwrap_or(match self.mode {
            Mode::Follow => FOLLOW_STALENESS,
            _ => 2 * scan + 3 * self.every,
        })
    }
}
