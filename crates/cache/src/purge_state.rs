//! How purges are named and numbered, and what each head remembers of them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use forestall_policy::Time;
use twox_hash::XxHash3_64;

// Seeds for `hash`, which keep the kinds of purge apart. They are part of the disk format.
pub(crate) const URL: u64 = 1;
pub(crate) const PREFIX: u64 = 2;
pub(crate) const TAG: u64 = 3;
pub(crate) const ALL: u64 = 4;

/// A moment in the order of purges.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequence(pub(crate) u64);

/// What a purge does.
#[derive(Clone, Copy, Debug)]
pub enum Purge {
    /// Responses are gone.
    Hard,
    /// Responses are stale from this time on.
    Soft(Time),
}

/// What a head knows of purges.
#[derive(Debug)]
pub(crate) struct Stamp {
    purge_sequence: u64,
    /// Every purge up to this one has been applied to it.
    checked: AtomicU64,
    purged: AtomicBool,
    /// `u64::MAX` if it has not been.
    soft_purged: AtomicU64,
}

impl Stamp {
    pub(crate) fn new(Sequence(purge_sequence): Sequence) -> Stamp {
        Stamp {
            purge_sequence,
            checked: purge_sequence.into(),
            purged: false.into(),
            soft_purged: u64::MAX.into(),
        }
    }

    /// For a head that no hard purge up to `checked` covered.
    pub(crate) fn resumed(checked: u64, soft_purged: Option<Time>) -> Stamp {
        let soft_purged = soft_purged.map_or(u64::MAX, |time| time.0).into();
        Stamp { soft_purged, ..Stamp::new(Sequence(checked)) }
    }

    /// It is set before `checked` passes the purge, so ask this after that.
    pub(crate) fn is_purged(&self) -> bool {
        self.purged.load(SeqCst)
    }

    pub(crate) fn checked(&self) -> u64 {
        self.checked.load(SeqCst)
    }

    pub(crate) fn set_purged(&self) {
        self.purged.store(true, SeqCst);
    }

    pub(crate) fn set_checked(&self, sequence: u64) {
        self.checked.fetch_max(sequence, SeqCst);
    }

    pub(crate) fn apply(&self, record: &Newest) {
        if record.hard > self.purge_sequence {
            self.purged.store(true, SeqCst);
        } else if record.soft > self.purge_sequence {
            self.soft_purged.fetch_min(record.soft_time.0, SeqCst);
        }
    }

    pub(crate) fn soft_purged(&self) -> Option<Time> {
        Some(Time(self.soft_purged.load(SeqCst))).filter(|time| time.0 != u64::MAX)
    }
}

/// The newest purges of one thing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Newest {
    pub(crate) hard: u64,
    pub(crate) soft: u64,
    pub(crate) soft_time: Time,
}

impl Newest {
    pub(crate) fn after(self, purge: Purge, sequence: u64) -> Newest {
        match purge {
            Purge::Hard => Newest { hard: sequence, ..self },
            Purge::Soft(soft_time) => Newest { soft: sequence, soft_time, ..self },
        }
    }
}

/// The name under which a purge is recorded.
pub(crate) fn hash(seed: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}
