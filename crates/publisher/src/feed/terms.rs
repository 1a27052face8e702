//! A set's guarantees, and the limits on its memory use.

use std::time::Duration;

use forestall_filter::KeyType;
use forestall_ids::Mode;

/// The default bound of a set that follows or watches its source.
pub(super) const LIVE_STALENESS: Duration = Duration::from_secs(2);

/// What a set promises.
#[derive(Clone, Debug)]
pub struct Terms {
    /// How it is kept current.
    pub mode: Mode,
    /// The type of its ids.
    pub key_type: KeyType,
    /// The false-positive rate that its filters are sized for.
    pub rate: f64,
    /// The pause between scans.
    pub every: Duration,
    /// The longest that a reader may trust one reply.
    pub lease: Duration,
    /// The staleness bound, if it is not the mode's default.
    pub staleness: Option<Duration>,
    /// Whether its source is checked between scans, and scanned when it has changed.
    pub is_watched: bool,
    /// Its limits.
    pub limits: Limits,
}

/// Upper bounds for one set.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Registered readers. Further ones get no claims.
    pub readers: usize,
    /// Ids in open tickets. Past this no claims are given, and past twice this some are forgotten.
    pub tickets: usize,
    /// When a ticket expires in a live set. Such a set finds a row that is committed later by
    /// itself.
    pub ticket_ttl: Duration,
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
            is_watched: false,
            limits: Limits {
                readers: 256,
                tickets: 100_000,
                ticket_ttl: Duration::from_secs(600),
                log: 1 << 21,
                additions_per_reply: 16_384,
            },
        }
    }

    /// How old its knowledge of the source may be before claims stop.
    pub fn staleness_bound(&self) -> Duration {
        self.staleness.unwrap_or(match self.mode {
            Mode::Follow => LIVE_STALENESS,
            _ => LIVE_STALENESS.max(self.lease),
        })
    }

    /// The staleness bound, or `None` if the set promises none.
    pub fn promised_staleness(&self) -> Option<Duration> {
        if self.mode != Mode::Strict && !self.misses_new_rows() {
            Some(self.staleness_bound())
        } else {
            None
        }
    }

    /// Whether it learns of each change to its source by itself.
    pub fn is_live(&self) -> bool {
        self.mode == Mode::Follow || self.is_watched
    }

    /// Whether new rows would be called absent until the next scan, and nobody has accepted that.
    pub fn misses_new_rows(&self) -> bool {
        self.mode == Mode::Scan && self.staleness.is_none() && !self.is_watched
    }
}
