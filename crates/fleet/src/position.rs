//! A position in the stream of purges, and the file that saves it beside the cache.
//!
//! A sequence number alone is not enough. A recreated stream counts from 1 again, and a stream that
//! loses its newest messages reuses their numbers.

use std::cmp::Ordering;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

const FILE: &str = "fleet";
const TEMP_FILE: &str = "fleet.new";

/// Identifies one purge in one stream. An edge at this position has applied it and all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Position {
    /// When the stream says it was created. Both times are by NATS's clock, in nanoseconds since 1970.
    pub(crate) stream: u64,
    pub(crate) sequence: u64,
    /// When the purge was stored, or 0 if the stream no longer had it.
    pub(crate) stored: u64,
}

/// The range of purges that a stream holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamRange {
    pub(crate) first: u64,
    pub(crate) last: Position,
    /// Purges were deleted from its middle or its end.
    pub(crate) has_holes: bool,
}

/// Why an edge cannot know which purges it has missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Discontinuity {
    #[error("the stream of purges was made anew")]
    Recreated,
    #[error("the stream has lost purges that this edge had applied")]
    Rewound,
    #[error("the stream no longer has purges that this edge missed")]
    Missed,
}

impl Position {
    /// Whether an edge at this position has applied every purge that an edge at `other` has.
    pub(crate) fn covers(self, other: Position) -> bool {
        self.stream == other.stream
            && self.sequence >= other.sequence
            && (self.stored >= other.stored || self.stored == 0)
    }

    /// The one that the other covers, if either does.
    pub(crate) fn earlier(self, other: Position) -> Option<Position> {
        if self.covers(other) {
            Some(other)
        } else if other.covers(self) {
            Some(self)
        } else {
            None
        }
    }

    /// Whether these are different purges with the same sequence number.
    pub(crate) fn contradicts(self, other: Position) -> bool {
        self.sequence == other.sequence
            && self.stored != other.stored
            && self.stored.min(other.stored) > 0
    }

    /// Checks that the stream still has every purge after this position.
    pub(crate) fn check_resumable(
        self,
        StreamRange { first, last, has_holes }: StreamRange,
    ) -> Result<(), Discontinuity> {
        match self.sequence.cmp(&last.sequence) {
            _ if self.stream != last.stream => Err(Discontinuity::Recreated),
            Ordering::Greater => Err(Discontinuity::Rewound),
            Ordering::Equal if self.contradicts(last) => Err(Discontinuity::Rewound),
            Ordering::Less if first > self.sequence + 1 || has_holes => Err(Discontinuity::Missed),
            _ => Ok(()),
        }
    }

    /// Reads the position saved in a disk tier's folder. A damaged file counts as missing.
    pub(crate) fn load(tier: &Path) -> Option<Position> {
        Position::from_checksummed(&fs::read_to_string(tier.join(FILE)).ok()?)
    }

    pub(crate) fn from_checksummed(text: &str) -> Option<Position> {
        let position: Position = text.split(' ').next()?.parse().ok()?;
        if position.with_checksum() != text {
            return None;
        }
        Some(position)
    }

    /// Call this only after the tier has synced the purges. The file itself is not synced, since an
    /// old or damaged one only causes extra purging.
    pub(crate) fn save(self, tier: &Path) -> io::Result<()> {
        fs::write(tier.join(TEMP_FILE), self.with_checksum())?;
        fs::rename(tier.join(TEMP_FILE), tier.join(FILE))
    }

    pub(crate) fn with_checksum(self) -> String {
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
    use crate::VECTORS;

    fn at(sequence: u64, stored: u64) -> Position {
        Position { stream: 7, sequence, stored }
    }

    #[test]
    fn an_edge_reads_on_only_if_the_stream_has_all_that_it_missed() {
        let holds = |first, last| StreamRange { first, last, has_holes: false };
        for (range, outcome) in [
            (holds(1, at(10, 100)), Ok(())),
            (holds(11, at(10, 0)), Ok(())),
            (holds(11, at(20, 200)), Ok(())),
            (holds(12, at(20, 200)), Err(Discontinuity::Missed)),
            (holds(12, at(11, 0)), Err(Discontinuity::Missed)),
            (StreamRange { has_holes: true, ..holds(1, at(20, 200)) }, Err(Discontinuity::Missed)),
            (holds(1, at(9, 90)), Err(Discontinuity::Rewound)),
            (holds(1, at(10, 101)), Err(Discontinuity::Rewound)),
            (holds(1, Position { stream: 8, ..at(10, 100) }), Err(Discontinuity::Recreated)),
        ] {
            assert_eq!(at(10, 100).check_resumable(range), outcome, "{range:?}");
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
        let intact = fs::read(Path::new(VECTORS).join("position")).expect("the vector");
        let load = |bytes: &[u8]| {
            fs::write(tier.path().join(FILE), bytes).expect("a file");
            Position::load(tier.path())
        };

        let position = load(&intact).expect("it opens");
        assert_eq!(position.sequence, 42);
        for at in 0..intact.len() {
            let mut flipped = intact.clone();
            flipped[at] ^= 1;
            assert_eq!((load(&flipped), load(&intact[..at])), (None, None), "byte {at}");
        }
        position.save(tier.path()).expect("it is saved");
        assert_eq!(fs::read(tier.path().join(FILE)).expect("the file"), intact);
    }
}
