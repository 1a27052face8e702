//! A place in the stream of purges, and the file that keeps it beside the cache.
//!
//! A sequence number alone would not do. A stream that is made anew counts from 1 again, and one
//! that loses its end gives the same numbers to other purges.

use std::cmp::Ordering;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

const FILE: &str = "fleet";
const DRAFT: &str = "fleet.new";

/// Every purge of one stream, up to one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Position {
    /// When the stream was made. Both times are NATS's, in nanoseconds since 1970.
    pub(super) stream: u64,
    pub(super) sequence: u64,
    /// When that purge was stored, or 0 if the stream could no longer say.
    pub(super) stored: u64,
}

/// What a stream holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) first: u64,
    pub(super) last: Position,
    /// Somebody has deleted purges from its middle or its end.
    pub(super) has_holes: bool,
}

/// Why an edge cannot know which purges it has missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Break {
    #[error("the stream of purges was made anew")]
    Remade,
    #[error("the stream has lost purges that this edge had applied")]
    Rewound,
    #[error("the stream no longer has purges that this edge missed")]
    Missed,
}

impl Position {
    /// Whether an edge that is here has applied all that one at `other` has.
    pub(super) fn covers(self, other: Position) -> bool {
        self.stream == other.stream
            && self.sequence >= other.sequence
            && (self.stored >= other.stored || self.stored == 0)
    }

    /// Whether these are different purges under one number.
    pub(super) fn contradicts(self, other: Position) -> bool {
        self.sequence == other.sequence
            && self.stored != other.stored
            && self.stored.min(other.stored) > 0
    }

    /// Whether reading on from here gives every purge since.
    pub(super) fn leads_into(self, Extent { first, last, has_holes }: Extent) -> Result<(), Break> {
        match self.sequence.cmp(&last.sequence) {
            _ if self.stream != last.stream => Err(Break::Remade),
            Ordering::Greater => Err(Break::Rewound),
            Ordering::Equal if self.contradicts(last) => Err(Break::Rewound),
            Ordering::Less if first > self.sequence + 1 || has_holes => Err(Break::Missed),
            _ => Ok(()),
        }
    }

    /// What was saved in a disk tier's folder. Anything doubtful counts as nothing.
    pub(super) fn load(tier: &Path) -> Option<Position> {
        let text = fs::read_to_string(tier.join(FILE)).ok()?;
        let position: Position = text.split(' ').next()?.parse().ok()?;
        (position.sealed() == text).then_some(position)
    }

    /// The tier must have synced the purges. This file need not be, since an older or a damaged
    /// one only purges more.
    pub(super) fn save(self, tier: &Path) -> io::Result<()> {
        fs::write(tier.join(DRAFT), self.sealed())?;
        fs::rename(tier.join(DRAFT), tier.join(FILE))
    }

    fn sealed(self) -> String {
        let text = self.to_string();
        format!("{text} {:016x}\n", XxHash64::oneshot(0, text.as_bytes()))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1-{}-{}-{}", self.stream, self.sequence, self.stored)
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Position, Self::Err> {
        let mut numbers = text.split('-').map(str::parse);
        match std::array::from_fn(|_| numbers.next()) {
            [Some(Ok(1)), Some(Ok(stream)), Some(Ok(sequence)), Some(Ok(stored)), None] => {
                Ok(Position { stream, sequence, stored })
            }
            _ => Err("not a position of version 1"),
        }
    }
}

impl From<Position> for String {
    fn from(position: Position) -> String {
        position.to_string()
    }
}

impl TryFrom<String> for Position {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Position, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::VECTORS;

    fn at(sequence: u64, stored: u64) -> Position {
        Position { stream: 7, sequence, stored }
    }

    #[test]
    fn an_edge_reads_on_only_if_the_stream_has_all_that_it_missed() {
        let holds = |first, last| Extent { first, last, has_holes: false };
        for (extent, outcome) in [
            (holds(1, at(10, 100)), Ok(())),
            (holds(11, at(10, 0)), Ok(())),
            (holds(11, at(20, 200)), Ok(())),
            (holds(12, at(20, 200)), Err(Break::Missed)),
            (holds(12, at(11, 0)), Err(Break::Missed)),
            (Extent { has_holes: true, ..holds(1, at(20, 200)) }, Err(Break::Missed)),
            (holds(1, at(9, 90)), Err(Break::Rewound)),
            (holds(1, at(10, 101)), Err(Break::Rewound)),
            (holds(1, Position { stream: 8, ..at(10, 100) }), Err(Break::Remade)),
        ] {
            assert_eq!(at(10, 100).leads_into(extent), outcome, "{extent:?}");
        }
    }

    #[test]
    fn a_higher_number_from_a_lost_end_or_another_stream_covers_nothing() {
        assert!(at(10, 100).covers(at(10, 100)) && at(11, 110).covers(at(10, 100)));
        assert!(!at(9, 90).covers(at(10, 100)));
        assert!(!at(11, 110).covers(at(10, 500)));
        assert!(!Position { stream: 8, ..at(11, 110) }.covers(at(10, 100)));
    }

    #[test]
    fn the_saved_file_of_version_1_opens_and_no_damaged_one_does() {
        let tier = tempfile::tempdir().expect("a folder");
        let sound = fs::read(Path::new(VECTORS).join("position")).expect("the vector");
        let load = |bytes: &[u8]| {
            fs::write(tier.path().join(FILE), bytes).expect("a file");
            Position::load(tier.path())
        };

        let position = load(&sound).expect("it opens");
        assert_eq!(position.sequence, 42);
        for at in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[at] ^= 1;
            assert_eq!((load(&flipped), load(&sound[..at])), (None, None), "byte {at}");
        }
        position.save(tier.path()).expect("it is saved");
        assert_eq!(fs::read(tier.path().join(FILE)).expect("the file"), sound);
    }
}
